"""Operators that give the same values another shape."""

import math

from tfl_run.errors import KernelError
from tfl_run.ops.array.operands import integer_list, moved
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node
from tfl_run.schema.options import Options
from tfl_run.schema.types import INT32


class Reshaping(Kernel):
    def output_shape(self, node: Node) -> list[int]:
        raise NotImplementedError

    def prepare(self, node: Node) -> None:
        moved(node)
        node.resize_output(0, self.output_shape(node))
        self.shape = node.outputs[0].shape
        self.invoke = lambda x, _=None, shape=self.shape: x.reshape(shape)


@builtin("RESHAPE", inputs=(1, 2))
class Reshape(Reshaping):
    """The new shape is the second input if that is an int32 vector, and otherwise an option."""

    def init(self, options: Options) -> None:
        self.options = options

    def output_shape(self, node: Node) -> list[int]:
        x, source = node.inputs[0], node.inputs.get(1)
        if source is not None and source.type == INT32 and source.rank == 1:
            wanted = integer_list(node, 1)
        else:
            source, wanted = None, list(self.options.integers("new_shape", ()))
            if wanted == [0]:  # how the oldest converters wrote a scalar's shape
                wanted = []
        shape = _fit(wanted, x.size)
        if shape is not None:
            return shape
        problem = f"{x} has shape {list(x.shape)}, which does not fit the shape {wanted}"
        if source is not None and source.tensor.buffer is None:
            raise KernelError(f"{problem} in {source}")
        origin = "the option 'new_shape'" if source is None else f"the constant {source}"
        raise KernelError(
            f"{problem} in {origin}; the model has this size fixed, so its inputs cannot be "
            "resized (a batch can be run sample by sample with --each)"
        )


def _fit(wanted: list[int], size: int) -> list[int] | None:
    """The shape of `size` elements that `wanted` describes, where one -1 stands for the rest."""
    if min(wanted, default=0) < -1 or wanted.count(-1) > 1:
        raise KernelError(f"{wanted} is no shape: one size may be -1, and none less")
    if -1 in wanted:
        rest = size // (-math.prod(wanted) or 1)
        wanted = [rest if length == -1 else length for length in wanted]
    return wanted if math.prod(wanted) == size else None
