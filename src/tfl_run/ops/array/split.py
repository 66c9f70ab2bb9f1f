"""Operators that cut one tensor into several along an axis. The pieces are views."""

from operator import itemgetter

from tfl_run.errors import KernelError
from tfl_run.ops.array.operands import at_axis, moved, replaced
from tfl_run.ops.indexing import resolve_axis
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node
from tfl_run.schema.options import Options

SOME = (1, 2**31)


@builtin("UNPACK", inputs=1, outputs=SOME)
class Unpack(Kernel):
    def init(self, options: Options) -> None:
        self.axis = options.integer("axis", 0)

    def prepare(self, node: Node) -> None:
        x, count = moved(node), len(node.outputs)
        self.axis = resolve_axis(self.axis, x.rank)
        if x.shape[self.axis] != count:
            raise KernelError(
                f"{x} has shape {list(x.shape)}, so axis {self.axis} does not give {count} outputs"
            )
        shape = replaced(x.shape, self.axis)
        for position in range(count):
            node.resize_output(position, shape)
        self.invoke = itemgetter(*[at_axis(self.axis, i) for i in range(count)])
