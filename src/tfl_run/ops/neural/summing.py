"""The ways to form a layer's sums of products, a block of output pixels at a time.

Blocks keep the scratch arrays small, whatever the size of the image, and within the CPU's cache.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from tfl_run.arithmetic.windows import Window, output_sizes
from tfl_run.arrays import Array, Shape
from tfl_run.ops.neural.layer import Layer
from tfl_run.ops.node import Node

Block: TypeAlias = tuple[int | slice, ...]

_SUMS_IN_BLOCK = 32768
_INPUTS_IN_BLOCK = 65536
_FEWEST_ROWS = 256  # BLAS packs the weights anew for each product, which takes rows to pay for
_MOST_INPUTS = 2**21


class Summation:
    """`load` readies a whole input, and `sums` works on what `load` gave or on a block of it.

    `steps` are the weights as [channel, depth] in the type to sum in. `fill` is the padding.
    """

    grid: Shape
    """The leading axes of what `load` gives, with one entry for each output pixel."""
    pixels_in_block: int

    def __init__(self, node: Node, layer: Layer, shape: Shape, steps: Array, fill: int) -> None:
        """`shape` is the input's."""

    def load(self, x: Array) -> Array:
        raise NotImplementedError

    def sums(self, source: Array) -> Array:
        """A contiguous array of the caller's own, of the shape that `sums_shape` gives."""
        raise NotImplementedError

    def sums_shape(self, pixels: int, channels: int) -> Shape:
        return (pixels, channels)


def blocks(grid: Shape, most: int) -> Iterator[Block]:
    """Runs of consecutive pixels that cover `grid`, as even as can be."""
    axis, length = _split(grid, most)
    runs = [slice(start, start + length) for start in range(0, grid[axis], length)]
    return itertools.product(*map(range, grid[:axis]), runs)


def block_sizes(grid: Shape, most: int) -> set[int]:
    axis, length = _split(grid, most)
    return {run * math.prod(grid[axis + 1 :]) for run in (length, grid[axis] % length) if run}


def _split(grid: Shape, most: int) -> tuple[int, int]:
    axis = next(i for i in range(len(grid)) if math.prod(grid[i + 1 :]) <= most)
    count = -(-grid[axis] // (most // math.prod(grid[axis + 1 :])))
    return axis, -(-grid[axis] // count)


def _rows_in_product(layer: Layer) -> int:
    inputs = layer.depth * layer.groups
    cached = min(_SUMS_IN_BLOCK // layer.channels, _INPUTS_IN_BLOCK // inputs)
    return max(cached, min(_FEWEST_ROWS, _MOST_INPUTS // max(inputs, layer.channels)), 1)


class Rows(Summation):
    """A dense layer, or a convolution with one tap and no stride: one matrix product."""

    def __init__(self, node: Node, layer: Layer, shape: Shape, steps: Array, fill: int) -> None:
        self.matrix = steps.T
        self._dtype = steps.dtype
        self._shape = (math.prod(shape) // layer.depth, layer.depth)
        self.grid = self._shape[:1]
        self.pixels_in_block = _rows_in_product(layer)

    def load(self, x: Array) -> Array:
        return x.reshape(self._shape)

    def sums(self, source: Array) -> Array:
        sums: Array = np.ascontiguousarray(source, self._dtype) @ self.matrix
        return sums


class _Canvas:
    """A contiguous copy of the input with its padding around it."""

    def __init__(self, node: Node, window: Window, shape: Shape, dtype: Any, fill: int) -> None:
        sizes = [axis.before + axis.input_size + axis.after for axis in window]
        self._shape = (shape[0], *sizes, shape[-1])
        node.reserve(self._shape, dtype, "the padded input")
        self._inside: tuple[Any, ...] = (
            ...,
            *(slice(a.before, a.before + a.input_size) for a in window),
            slice(None),
        )
        self._is_padded = self._shape != shape
        self._dtype, self._fill = np.dtype(dtype), fill
        size = self._dtype.itemsize
        strides = [size * math.prod(self._shape[i + 1 :]) for i in range(len(shape) - 1)]
        self.image_stride = strides[0]
        # An axis of one entry is never stepped along, and its stride may be too large for NumPy.
        pairs = list(zip(window, strides[1:]))
        self.window_strides = [s * a.stride * (a.output_size > 1) for a, s in pairs]
        self.tap_strides = [s * a.dilation * (a.taps > 1) for a, s in pairs]

    def __call__(self, x: Array) -> Array:
        if not self._is_padded:
            return np.ascontiguousarray(x, self._dtype)
        canvas = np.empty(self._shape, self._dtype)
        canvas.fill(self._fill)
        canvas[self._inside] = x
        return canvas


class Patches(Summation):
    """Any convolution: each window is copied into a row of a matrix."""

    def __init__(self, node: Node, layer: Layer, shape: Shape, steps: Array, fill: int) -> None:
        window, groups = layer.window, layer.groups
        self._canvas = canvas = _Canvas(node, window, shape, steps.dtype, fill)
        self.grid = (shape[0], *output_sizes(window))
        self.pixels_in_block = _rows_in_product(layer)
        self._depth, self._groups = layer.depth, groups
        # Values that lie side by side are copied as one item, which is twice as fast.
        run = steps.itemsize * shape[-1] // groups
        axes = [(groups, run), *zip((axis.taps for axis in window), canvas.tap_strides)]
        while len(axes) > 1 and (axes[-1][1] == run or axes[-1][0] == 1):
            run *= axes.pop()[0]
        self._item = np.dtype((np.void, run))
        self._shape = (*self.grid, *(size for size, _ in axes))
        self._strides = (canvas.image_stride, *canvas.window_strides, *(step for _, step in axes))
        self._dtype = steps.dtype
        self._matrices = steps.reshape(groups, -1, layer.depth).transpose(0, 2, 1)

    def load(self, x: Array) -> Array:
        return np.ndarray(self._shape, self._item, self._canvas(x), 0, self._strides)

    def sums(self, source: Array) -> Array:
        patches = source.copy().view(self._dtype)
        if self._groups == 1:
            sums: Array = patches.reshape(-1, self._depth) @ self._matrices[0]
            return sums
        by_group = patches.reshape(-1, self._groups, self._depth).transpose(1, 0, 2)
        sums = (by_group @ self._matrices).transpose(1, 0, 2)
        return np.ascontiguousarray(sums).reshape(len(sums), -1)


class Depthwise(Summation):
    """One input channel to a group, in two dimensions.

    `einsum` is fast only along a long contiguous axis, so a row's pixels and channels are merged
    into one, and the weights repeated to match. With a stride, the columns are gathered first.
    """

    def __init__(self, node: Node, layer: Layer, shape: Shape, steps: Array, fill: int) -> None:
        rows, columns = layer.window
        channels, size = layer.channels, steps.itemsize
        self._repeats = channels // layer.groups
        self._canvas = canvas = _Canvas(
            node, layer.window, (*shape[:3], channels), steps.dtype, fill
        )
        self._dtype = steps.dtype
        self._line = columns.output_size * channels
        node.reserve((layer.depth, self._line), steps.dtype, "a row of windows")
        taps = steps.T.reshape(rows.taps, columns.taps, 1, channels)
        self._weights = taps.repeat(columns.output_size, axis=2).reshape(*taps.shape[:2], -1)
        self.grid = (shape[0], rows.output_size)
        self.pixels_in_block = max(_SUMS_IN_BLOCK // self._line, 1)
        self._shape = (*self.grid, rows.taps, columns.taps, self._line)
        self._gathered: tuple[Any, ...] | None = None
        if columns.stride == 1 or columns.output_size == 1:
            self._strides = (
                canvas.image_stride,
                canvas.window_strides[0],
                *canvas.tap_strides,
                size,
            )
            return
        height = rows.extent
        width = (columns.before + columns.input_size + columns.after) * channels * size
        node.reserve((shape[0], height, columns.taps, self._line), steps.dtype, "gathered columns")
        self._gathered = (
            (shape[0], height, columns.taps, columns.output_size),
            np.dtype((np.void, channels * size)),
            (canvas.image_stride, width, canvas.tap_strides[1], canvas.window_strides[1]),
        )
        row = columns.taps * self._line * size
        self._strides = (
            height * row,
            rows.stride * row * (rows.output_size > 1),
            rows.dilation * row * (rows.taps > 1),
            self._line * size,
            size,
        )

    def load(self, x: Array) -> Array:
        canvas = self._canvas(x if self._repeats == 1 else x.repeat(self._repeats, axis=3))
        if self._gathered is not None:
            shape, pixel, strides = self._gathered
            canvas = np.ndarray(shape, pixel, canvas, 0, strides).copy()
        return np.ndarray(self._shape, self._dtype, canvas, 0, self._strides)

    def sums(self, source: Array) -> Array:
        sums: Array = np.einsum("...ijx,ijx->...x", source, self._weights)
        return np.ascontiguousarray(sums).reshape(-1, self._line)

    def sums_shape(self, pixels: int, channels: int) -> Shape:
        return (pixels, self._line)


class Scatter(Summation):
    """A transposed convolution: each tap's product is added to the positions that it reaches.

    Positions get different numbers of terms, so `fill` is subtracted from the input instead.
    """

    def __init__(self, node: Node, layer: Layer, shape: Shape, steps: Array, fill: int) -> None:
        self._window, self._zero_point, self._dtype = layer.window, fill, steps.dtype
        self._shape = (shape[0], *(axis.input_size for axis in layer.window), layer.channels)
        self._product_shape = (*shape[:-1], layer.channels)
        for scratch in (self._shape, self._product_shape):
            node.reserve(scratch, steps.dtype, "the accumulators")
        self._matrices = steps.reshape(layer.channels, -1, shape[-1]).transpose(1, 2, 0).copy()
        self._overlaps = [[axis.overlap(tap) for tap in range(axis.taps)] for axis in layer.window]
        self.grid = (math.prod(self._shape[:-1]),)
        self.pixels_in_block = max(_SUMS_IN_BLOCK // layer.channels, 1)

    def load(self, x: Array) -> Array:
        rows = np.ascontiguousarray(x, self._dtype).reshape(-1, x.shape[-1])
        if self._zero_point:
            rows = rows - self._zero_point
        sums, whole = np.zeros(self._shape, self._dtype), slice(None)
        for matrix, overlaps in zip(self._matrices, itertools.product(*self._overlaps)):
            sources, targets = zip(*overlaps)
            product = (rows @ matrix).reshape(self._product_shape)
            sums[(whole, *targets)] += product[(whole, *sources)]
        return sums.reshape(-1, self._shape[-1])

    def sums(self, source: Array) -> Array:
        return source


def summation_for(layer: Layer) -> type[Summation]:
    if layer.transposed:
        return Scatter
    if layer.groups > 1:
        return Depthwise if layer.weights.shape[-1] == 1 else Patches
    is_pointwise = all(axis.taps == 1 and axis.stride == 1 for axis in layer.window)
    return Rows if is_pointwise else Patches
