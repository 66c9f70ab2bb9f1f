"""Operators that add values around a tensor's own, or between them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import KernelError
from tfl_run.ops.array.operands import (
    at_axis,
    filled,
    margins,
    moved,
    require_same_scaling,
    sizes,
    zero,
)
from tfl_run.ops.checks import require_single
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options

# Below this many bytes, filling all of the output is quicker than filling its borders one by one.
_FILL_WHOLE_BELOW = 1 << 16


class Frame:
    """Where a tensor lies within its padded form, and the borders around it."""

    def __init__(self, x: TensorSpec, paddings: Sequence[tuple[int, int]]) -> None:
        self.shape = tuple(size + sum(pair) for size, pair in zip(x.shape, paddings))
        spans = [slice(before, before + size) for size, (before, _) in zip(x.shape, paddings)]
        self.inside: tuple[Any, ...] = (*spans, ...)
        self.borders: list[tuple[Any, ...]] = [(...,)]
        is_large = math.prod(self.shape) * x.dtype.itemsize >= _FILL_WHOLE_BELOW
        # A border on the last axis is many short runs, and each run costs NumPy a call.
        if is_large and (paddings[-1] == (0, 0) or x.shape[-1] >= 256):
            self.borders = [
                (*spans[:axis], border)
                for axis, span in enumerate(spans)
                for border in (slice(0, span.start), slice(span.stop, self.shape[axis]))
                if border.start < border.stop
            ]

    def around(self, x: Array, fill: Array) -> Array:
        result = np.empty(self.shape, x.dtype)
        for border in self.borders:
            result[border] = fill
        result[self.inside] = x
        return result


@builtin("PAD", inputs=(2, 3))
@builtin("PADV2", inputs=(2, 3))
class Pad(Kernel):
    paddings: list[tuple[int, int]]
    """Before and after, for each axis."""
    fill: Array | None
    """The stored value, of rank 0. None when each run brings it as the third input."""

    def prepare(self, node: Node) -> None:
        x, value, output = moved(node), node.inputs.get(2), node.outputs[0]
        if value is None:
            self.fill = zero(output)
        else:
            require_single(value.require(type=x.type))
            if x.dtype.itemsize <= 2:
                require_same_scaling(value, output)
            self.fill = None if value.value is None else value.value.reshape(())
        self.paddings = margins(node, 1, x.rank)
        self.frame = Frame(x, self.paddings)
        node.resize_output(0, self.frame.shape)

    def invoke(self, x: Array, _paddings: Array, value: Any) -> Array:
        return self.frame.around(x, value.reshape(()) if self.fill is None else self.fill)


@builtin("MIRROR_PAD", inputs=2)
class MirrorPad(Kernel):
    """SYMMETRIC repeats the value at the edge; REFLECT does not."""

    def init(self, options: Options) -> None:
        self.mode = options.text("mode", "REFLECT", choices=("REFLECT", "SYMMETRIC"))

    def prepare(self, node: Node) -> None:
        x, skip = moved(node), int(self.mode == "REFLECT")
        require_same_scaling(x, node.outputs[0])
        self.paddings = margins(node, 1, x.rank)
        self.frame = Frame(x, self.paddings)
        self.copies = []  # within the output; inner axes first, so that the corners are filled
        spans = self.frame.inside
        for axis, (before, after) in reversed(list(enumerate(self.paddings))):
            most, end = max(x.shape[axis] - skip, 0), spans[axis].stop
            if max(before, after) > most:
                raise KernelError(
                    f"{node.inputs[1]} pads axis {axis} by {max(before, after)}, but {x} of shape "
                    f"{list(x.shape)} has only {most} to mirror in the mode {self.mode}"
                )
            outer, backwards = spans[:axis], at_axis(axis, slice(None, None, -1))
            for to, source, length in (
                (0, before + skip, before),
                (end, end - skip - after, after),
            ):
                if length:
                    target = (*outer, slice(to, to + length))
                    self.copies.append(
                        (target, (*outer, slice(source, source + length)), backwards)
                    )
        node.resize_output(0, self.frame.shape)

    def invoke(self, x: Array, _paddings: Array) -> Array:
        result = np.empty(self.frame.shape, x.dtype)
        result[self.frame.inside] = x
        for target, source, backwards in self.copies:
            result[target] = result[source][backwards]
        return result


@builtin("DILATE", inputs=3)
class Dilate(Kernel):
    """A dilation of n puts n - 1 padding values between neighbours."""

    def prepare(self, node: Node) -> None:
        x = moved(node)
        require_single(node.inputs[2].require(type=x.type))
        self.dilations = sizes(node, 1, x.rank, least=1)
        self.shape = [max((size - 1) * step + 1, 0) for size, step in zip(x.shape, self.dilations)]
        self.places: tuple[Any, ...] = (*[slice(None, None, step) for step in self.dilations], ...)
        node.resize_output(0, self.shape)

    def invoke(self, x: Array, _dilations: Array, value: Array) -> Array:
        result = filled(self.shape, value)
        result[self.places] = x
        return result
