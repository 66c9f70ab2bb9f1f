"""Operators that make a tensor from a few values, or by repeating a smaller one."""

import math

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import KernelError
from tfl_run.ops.array.operands import (
    INDEX_TYPES,
    filled,
    integer,
    moved,
    resize_or_finish,
    sizes,
    zero,
)
from tfl_run.ops.checks import broadcast, require_single
from tfl_run.ops.indexing import resolve_axis
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node
from tfl_run.schema.options import Options
from tfl_run.schema.types import (
    FLOAT32,
    INT32,
    INT64,
)


@builtin("FILL", inputs=2)
class Fill(Kernel):
    def prepare(self, node: Node) -> None:
        require_single(moved(node, 1))
        self.shape = sizes(node, 0)
        node.resize_output(0, self.shape)

    def invoke(self, _shape: Array, value: Array) -> Array:
        return filled(self.shape, value)


@builtin("ZEROS_LIKE", inputs=1)
class ZerosLike(Kernel):
    def prepare(self, node: Node) -> None:
        shape = moved(node).shape
        node.resize_output(0, shape)
        node.set_output(0, filled(shape, zero(node.outputs[0])))


@builtin("RANGE", inputs=3, types=(FLOAT32, INT32, INT64))
class Range(Kernel):
    def prepare(self, node: Node) -> None:
        first = moved(node)
        for spec in node.inputs:
            require_single(spec.require(type=first.type))
        start, limit, delta = (node.value(position).item() for position in range(3))
        count = math.inf
        if (delta > 0 and start <= limit) or (delta < 0 and start >= limit):
            if first.type == FLOAT32:
                count = float(np.ceil((np.float32(limit) - np.float32(start)) / np.float32(delta)))
            else:
                count = -((start - limit) // delta)
        if not math.isfinite(count):
            raise KernelError(
                f"steps of {delta} in {node.inputs[2]} do not lead from {start} to {limit}"
            )
        self.count = int(count)
        resize_or_finish(node, [self.count])

    def invoke(self, start: Array, _limit: Array, delta: Array) -> Array:
        """A running sum, as in LiteRT: in floats that differs from start + i * delta."""
        steps = filled([self.count], delta)
        steps[:1] = start.reshape(())
        return np.add.accumulate(steps, dtype=steps.dtype, out=steps)


@builtin("ONE_HOT", inputs=4)
class OneHot(Kernel):
    """An index outside the depth turns nothing on."""

    def init(self, options: Options) -> None:
        self.axis = options.integer("axis", 0)

    def prepare(self, node: Node) -> None:
        indices, on = node.inputs[0].require(type=INDEX_TYPES), require_single(moved(node, 2))
        require_single(node.inputs[3].require(type=on.type))
        self.axis = resolve_axis(self.axis, indices.rank + 1)
        before, after = indices.shape[: self.axis], indices.shape[self.axis :]
        depth = integer(node, 1)
        if not resize_or_finish(node, (*before, depth, *after)):
            node.reserve([depth], np.int64)
            self.classes = np.arange(depth, dtype=np.int64).reshape(depth, *[1] * len(after))
            self.index_shape = (*before, 1, *after)

    def invoke(self, indices: Array, _depth: Array, on: Array, off: Array) -> Array:
        is_hot = indices.reshape(self.index_shape) == self.classes
        return np.where(is_hot, on.reshape(()), off.reshape(()))


@builtin("BROADCAST_TO", inputs=2)
class BroadcastTo(Kernel):
    def prepare(self, node: Node) -> None:
        x, self.shape = moved(node), tuple(sizes(node, 1))
        if broadcast({x: x.shape, node.inputs[1]: self.shape}) != self.shape:
            raise KernelError(
                f"{x} has shape {list(x.shape)}, which does not stretch to "
                f"the shape {list(self.shape)} in {node.inputs[1]}"
            )
        node.resize_output(0, self.shape)

    def invoke(self, x: Array, _shape: Array) -> Array:
        # A view with strides of 0 would be free here, but slow in matrix products.
        result = np.empty(self.shape, x.dtype)
        result[...] = x
        return result


@builtin("TILE", inputs=2)
class Tile(Kernel):
    def prepare(self, node: Node) -> None:
        x = moved(node)
        self.multiples = sizes(node, 1, x.rank)
        self.shape = [size * multiple for size, multiple in zip(x.shape, self.multiples)]
        resize_or_finish(node, self.shape)
        # From the last axis to the first, so that the largest copies are of the longest runs.
        self.repeats = [
            (math.prod(x.shape[:axis]), multiple)
            for axis, multiple in reversed(list(enumerate(self.multiples)))
            if multiple != 1
        ]

    def invoke(self, x: Array, _multiples: Array) -> Array:
        for runs, multiple in self.repeats:
            x = x.reshape(runs, -1).repeat(multiple, 0)
        return x.reshape(self.shape)
