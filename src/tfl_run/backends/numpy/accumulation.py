"""The ways to form a layer's accumulators."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfl_run.alignment import aligned
from tfl_run.arithmetic.windows import output_sizes
from tfl_run.arrays import Array, Shape
from tfl_run.backends.numpy.blocks import Block, block_shape, blocks, footprint
from tfl_run.backends.numpy.epilogues import Epilogue
from tfl_run.backends.numpy.replay import Recorder
from tfl_run.ops.forms.linear import Linear
from tfl_run.ops.node import Node

# The sizes of blocks, in values. Larger ones leave the CPU's cache; smaller ones take more calls.
_SUMS_IN_BLOCK = 40_000
_INPUTS_IN_BLOCK = 150_000
_FEWEST_ROWS = 256  # BLAS packs the weights anew for each product, which takes rows to pay for
_MOST_INPUTS = 2**21
_WIDENED = 2**18  # of weights that stay stored

_OWN_PACKED_INPUT = 50_000  # this small, it is not shared, and padded only once
_SMALL_PRODUCT = 16384  # up to here `dot` is the quicker call, although it clears its result first
_EINSUM_RUN = 1024  # the length of axis at which `einsum` nears its full speed


class Accumulation:
    """A stage for a replay: the sums for a block of output pixels, then their epilogue, and so on.

    `weights` are [channel, depth]: of `dtype`, the type to sum in, or as they are stored.
    """

    grid: Shape
    """The output's axes without the channels."""
    most: int
    """How many pixels a block may have."""

    def __init__(
        self, node: Node, layer: Linear, weights: Array, dtype: Any, epilogue: Epilogue
    ) -> None:
        self._layer, self._dtype, self._epilogue = layer, dtype, epilogue
        self._output_shape = layer.shape
        self._prepare(node, layer.operands[0].shape, weights)

    def _prepare(self, node: Node, shape: Shape, weights: Array) -> None:
        """`shape` is the input's."""
        raise NotImplementedError

    def _sources(self, recorder: Recorder, x: Array) -> Iterator[tuple[Block, Array]]:
        """Record the readying of each block's input, as that block comes up."""
        raise NotImplementedError

    def _sum(self, recorder: Recorder, source: Array, shape: Shape, sums: Array) -> None:
        """`shape` is the block's, and `sums` is [pixel, channel]."""
        raise NotImplementedError

    def __call__(self, recorder: Recorder, x: Array) -> Array:
        y = recorder.result(self._output_shape, self._epilogue.dtype)
        channels = self._layer.channels
        by_pixel = y.reshape(*self.grid, channels)
        for block, source in self._sources(recorder, x.reshape(self._layer.operands[0].shape)):
            sums = results = by_pixel[block].reshape(-1)
            if y.dtype != self._dtype:
                sums = recorder.scratch("sums", results.shape, self._dtype)
            self._sum(recorder, source, block_shape(block), sums.reshape(-1, channels))
            self._epilogue.record(recorder, sums, results)
        return y

    def _multiply(self, recorder: Recorder, rows: Array, matrix: Array, sums: Array) -> None:
        if matrix.dtype != self._dtype:
            tile = max(_WIDENED // len(matrix), 64)
            for start in range(0, sums.shape[1], tile):
                part = recorder.cast("weights", matrix.T[start : start + tile], self._dtype)
                if zero_point := self._layer.weight_zero_point:
                    recorder.call(np.subtract, part, np.array(zero_point, self._dtype), part)
                recorder.call(np.matmul, rows, part.T, sums[:, start : start + tile])
        elif sums.size <= _SMALL_PRODUCT:
            recorder.call(rows.dot, matrix, sums)
        else:
            recorder.call(np.matmul, rows, matrix, sums)


def _rows_in_product(layer: Linear) -> int:
    inputs = layer.depth * layer.groups
    cached = min(_SUMS_IN_BLOCK // layer.channels, _INPUTS_IN_BLOCK // inputs)
    return max(cached, min(_FEWEST_ROWS, _MOST_INPUTS // max(inputs, layer.channels)), 1)


class Rows(Accumulation):
    """A dense layer, or a convolution with one tap and no stride: a matrix product."""

    def _prepare(self, node: Node, shape: Shape, weights: Array) -> None:
        self._matrix = weights.T
        self.grid = (math.prod(shape) // self._layer.depth,)
        self.most = _rows_in_product(self._layer)

    def _sources(self, recorder: Recorder, x: Array) -> Iterator[tuple[Block, Array]]:
        rows = x.reshape(*self.grid, -1)
        for block in blocks(self.grid, self.most):
            yield block, recorder.cast("inputs", rows[block], self._dtype)

    def _sum(self, recorder: Recorder, source: Array, shape: Shape, sums: Array) -> None:
        self._multiply(recorder, source, self._matrix, sums)


class _Windowed(Accumulation):
    """A block's source is a contiguous array with all that its windows cover, padding too."""

    def _plan(self, node: Node, shape: Shape, most: int, repeats: int = 1) -> Shape:
        """`repeats` says how often each input channel is painted. Return the largest block."""
        self.grid, self.most = (shape[0], *output_sizes(self._layer.window)), most
        self._repeats = repeats
        first = next(blocks(self.grid, most))
        packed_input = (*footprint(self._layer.window, first).shape, shape[-1] * repeats)
        node.reserve(packed_input, self._dtype, "the padded input")
        return block_shape(first)

    def _sources(self, recorder: Recorder, x: Array) -> Iterator[tuple[Block, Array]]:
        padded = None  # the layout whose padding is in place
        for block in blocks(self.grid, self.most):
            shape, inside, source = footprint(self._layer.window, block)
            part = x[source]
            is_padded = part.shape[:-1] != shape
            if not is_padded and self._repeats == 1:
                padded = None
                yield block, recorder.cast("inputs", part, self._dtype)
                continue
            canvas_shape, fill = (*shape, x.shape[-1], self._repeats), self._layer.input_zero_point
            if block_shape(block) == self.grid and math.prod(canvas_shape) <= _OWN_PACKED_INPUT:
                packed_input = aligned(np.full(canvas_shape, fill, self._dtype))
            else:
                packed_input = recorder.scratch("inputs", canvas_shape, self._dtype)
                if is_padded and padded != (shape, inside):
                    recorder.call(packed_input.fill, fill)
            padded = shape, inside
            recorder.copy(packed_input[inside], part[..., None])
            yield block, packed_input.reshape(*shape, -1)

    def _strides(self, packed_input: Array, shape: Shape) -> tuple[list[int], list[int]]:
        """The bytes from window to window along each of the block's axes, and from tap to tap.
        An axis of one entry gets 0, since its true stride may be too large for NumPy."""
        image, *steps = (
            packed_input.itemsize * math.prod(packed_input.shape[i:])
            for i in range(1, packed_input.ndim)
        )
        axes = list(zip(self._layer.window, steps, shape[1:]))
        return (
            [image, *(step * axis.stride * (size > 1) for axis, step, size in axes)],
            [step * axis.dilation * (axis.taps > 1) for axis, step, _ in axes],
        )

    def _gather(
        self, recorder: Recorder, packed_input: Array, axes: list[tuple[int, int]], run: int
    ) -> Array:
        """Copy `run` bytes from each point of a lattice, whose axes are (size, stride) pairs.
        Values that lie side by side go as one item, which is twice as fast."""
        axes = [axis for axis in axes if axis[0] > 1]
        while axes and axes[-1][1] == run:
            run *= axes.pop()[0]
        shape, strides = zip((1, 0), *axes)
        lattice = np.ndarray(shape, np.dtype((np.void, run)), packed_input, 0, strides)
        gathered: Array = (
            recorder.cast("gathered", lattice, lattice.dtype).reshape(-1).view(self._dtype)
        )
        return gathered


class Im2col(_Windowed):
    """Any convolution: each window is copied into a row of a matrix."""

    def _prepare(self, node: Node, shape: Shape, weights: Array) -> None:
        layer = self._layer
        self._matrices = weights.reshape(layer.groups, -1, layer.depth).transpose(0, 2, 1)
        self._plan(node, shape, _rows_in_product(layer))

    def _sum(self, recorder: Recorder, source: Array, shape: Shape, sums: Array) -> None:
        groups, pixels = self._layer.groups, len(sums)
        windows, taps = self._strides(source, shape)
        run = source.itemsize * source.shape[-1] // groups
        axes = [
            *zip(shape, windows),
            (groups, run),
            *zip(self._layer.operands[1].shape[1:-1], taps),
        ]
        patches = self._gather(recorder, source, axes, run).reshape(pixels, groups, -1)
        if groups == 1:
            self._multiply(recorder, patches[:, 0], self._matrices[0], sums)
        else:
            by_group = sums.reshape(pixels, groups, -1).swapaxes(0, 1)
            recorder.call(np.matmul, patches.swapaxes(0, 1), self._matrices, by_group)


class Depthwise(_Windowed):
    """One input channel to a group, in two dimensions.

    `einsum` is fast only along a long contiguous axis. So the channels of neighbouring pixels
    count as one axis, with the weights repeated to match. With a stride, the pixels that a tap
    reads are no neighbours until they have been gathered.
    """

    def _prepare(self, node: Node, shape: Shape, weights: Array) -> None:
        layer = self._layer
        rows, columns = layer.window
        inputs = rows.stride * (columns.stride + columns.taps * (columns.stride > 1))
        most = max(min(_SUMS_IN_BLOCK, _INPUTS_IN_BLOCK // inputs) // layer.channels, 1)
        images, height, width = self._plan(node, shape, most, layer.channels // layer.groups)
        extent = rows._replace(output_size=height).extent
        node.reserve((images, extent, columns.taps, width, layer.channels), weights.dtype)
        self._weights = weights.T.reshape(rows.taps, columns.taps, 1, -1)
        self._tiled: dict[int, Array] = {}

    def _sum(self, recorder: Recorder, source: Array, shape: Shape, sums: Array) -> None:
        (rows, columns), (images, height, width) = self._layer.window, shape
        channels, size = self._layer.channels, source.itemsize
        pixel = channels * size
        (image, row, _), taps = self._strides(source, shape)
        if columns.stride > 1 and width > 1:
            lines = (images * source.shape[1], source.shape[2] * pixel)
            axes = [lines, (columns.taps, taps[1]), (width, columns.stride * pixel)]
            line = columns.taps * width * pixel
            image, row = source.shape[1] * line, rows.stride * line * (height > 1)
            taps = [rows.dilation * line * (rows.taps > 1), width * pixel]
            source = self._gather(recorder, source, axes, pixel)
        fewest = min(-(-_EINSUM_RUN // channels), width)
        together = next(count for count in range(fewest, width + 1) if width % count == 0)
        if together not in self._tiled:
            tiled = self._weights.repeat(together, axis=2)
            self._tiled[together] = aligned(tiled.reshape(rows.taps, columns.taps, -1))
        weights, run = self._tiled[together], together * channels
        outer = [(images, image), (height, row), (width // together, together * pixel)]
        sizes, strides = zip(
            *(axis for axis in outer if axis[0] > 1), *zip(weights.shape, (*taps, size))
        )
        windows = np.ndarray(sizes, self._dtype, source, 0, strides)
        runs, letters = sums.reshape(*sizes[:-3], run), "nhw"[: len(sizes) - 3]
        subscripts = f"{letters}ijc,ijc->{letters}c"
        recorder.calls.append(lambda: np.einsum(subscripts, windows, weights, out=runs))


class Scatter(Accumulation):
    """A transposed convolution: each tap's product is added to the positions that it reaches.

    Positions get different numbers of terms, so the zero point is subtracted from the input first.
    """

    def _prepare(self, node: Node, shape: Shape, weights: Array) -> None:
        channels = self._layer.channels
        for pixels in (shape[:-1], self._output_shape[:-1]):
            node.reserve((*pixels, channels), weights.dtype, "the accumulators")
        self._matrices = weights.reshape(channels, -1, shape[-1]).transpose(1, 2, 0).copy()
        self.grid = (math.prod(self._output_shape[:-1]),)
        self.most = max(_SUMS_IN_BLOCK // channels, 1)

    def _sources(self, recorder: Recorder, x: Array) -> Iterator[tuple[Block, Array]]:
        layer, whole = self._layer, slice(None)
        rows = recorder.cast("inputs", x, self._dtype).reshape(-1, x.shape[-1])
        if layer.input_zero_point:
            recorder.call(np.subtract, rows, np.array(layer.input_zero_point, self._dtype), rows)
        totals = recorder.scratch("totals", self._output_shape, self._dtype)
        product = recorder.scratch("gathered", (*x.shape[:-1], layer.channels), self._dtype)
        recorder.call(totals.fill, 0)
        overlaps = [[axis.overlap(tap) for tap in range(axis.taps)] for axis in layer.window]
        for matrix, overlap in zip(self._matrices, itertools.product(*overlaps)):
            sources, targets = zip(*overlap)
            reached = totals[(whole, *targets)]
            self._multiply(recorder, rows, matrix, product.reshape(len(rows), -1))
            recorder.call(np.add, reached, product[(whole, *sources)], reached)
        for block in blocks(self.grid, self.most):
            yield block, totals.reshape(-1, layer.channels)[block]

    def _sum(self, recorder: Recorder, source: Array, shape: Shape, sums: Array) -> None:
        recorder.copy(sums, source)


def accumulation_for(layer: Linear) -> type[Accumulation]:
    if layer.transposed:
        return Scatter
    if layer.groups > 1:
        return Depthwise if layer.depth == math.prod(axis.taps for axis in layer.window) else Im2col
    is_pointwise = all(axis.taps == 1 and axis.stride == 1 for axis in layer.window)
    return Rows if is_pointwise else Im2col
