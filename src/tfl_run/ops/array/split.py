"""Operators that cut one tensor into several along an axis. The pieces are views."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any

from tfl_run.arrays import Array
from tfl_run.errors import KernelError
from tfl_run.ops.array.operands import (
    at_axis,
    integer,
    integer_list,
    moved,
    replaced,
    require_same_scaling,
)
from tfl_run.ops.indexing import resolve_axis
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node, TensorSpec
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
            if x.quantization is not None:
                require_same_scaling(x, node.outputs[position])
        self.invoke = itemgetter(*[at_axis(self.axis, i) for i in range(count)])


def _cut(node: Node, x: TensorSpec, axis: int, lengths: list[int]) -> Callable[[Array], Any]:
    for position, length in enumerate(lengths):
        node.resize_output(position, replaced(x.shape, axis, length))
    bounds = pairwise(accumulate(lengths, initial=0))
    return itemgetter(*[at_axis(axis, slice(start, stop)) for start, stop in bounds])


@builtin("SPLIT", inputs=2, outputs=SOME)
class Split(Kernel):
    def prepare(self, node: Node) -> None:
        x, count = moved(node, 1), len(node.outputs)
        self.axis = resolve_axis(integer(node, 0), x.rank)
        length, rest = divmod(x.shape[self.axis], count)
        if rest:
            raise KernelError(
                f"{x} has shape {list(x.shape)}, so axis {self.axis} has no {count} equal parts"
            )
        cut = _cut(node, x, self.axis, [length] * count)
        self.invoke = lambda _axis, x: cut(x)


@builtin("SPLIT_V", inputs=3, outputs=SOME)
class SplitV(Kernel):
    """One of the lengths may be -1, for the rest."""

    def prepare(self, node: Node) -> None:
        x, wanted = moved(node), integer_list(node, 1, len(node.outputs))
        self.axis = resolve_axis(integer(node, 2), x.rank)
        total, lengths = x.shape[self.axis], wanted.copy()
        if -1 in wanted:
            lengths[wanted.index(-1)] = total - sum(wanted) - 1
        if min(lengths) < 0 or sum(lengths) != total:
            raise KernelError(
                f"{x} has shape {list(x.shape)}, so axis {self.axis} cannot be cut "
                f"into the lengths {wanted} of {node.inputs[1]}"
            )
        cut = _cut(node, x, self.axis, lengths)
        self.invoke = lambda x, _lengths, _axis: cut(x)
