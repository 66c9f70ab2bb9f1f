"""The innermost loops of a layer: sums of products for a tile of pixels by a panel of channels.

The sums stay in registers. Each is added up in the order of its weights, whatever the tile's shape,
so floats do not depend on how a layer is cut up.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfl_run.alignment import aligned
from tfl_run.arrays import Array
from tfl_run.caching import cached_property
from tfl_run.jit.codegen.conv.filters import Filters
from tfl_run.jit.codegen.conv.input_packing import Geometry, ImageBlock, InputPacking
from tfl_run.jit.codegen.ir import F32, I8, I16, I32, DType, Index, Pointer, Value
from tfl_run.jit.codegen.kernel import Emitter, pieces
from tfl_run.jit.codegen.target import Target

_LATENCY = 8  # independent sums that it takes to keep the multipliers busy
_NEAR_BYTES, _FAR_LOAD = 32 << 10, 3  # beyond the first cache, a load costs as many products
_MOST_PIXELS = 8  # in a tile; each takes a register for its address
_FEW_PIXELS = 4  # up to here, fetching the weights takes longer than widening them


class Tile(NamedTuple):
    sums: list[Value]
    """By pixel, then by vector."""
    start: Index
    """Of the first pixel, in its block of the output."""
    pixels: int


class Accumulation:
    """Any layer: a lane is an output channel, and each input value is spread over all lanes.

    A lane takes in 32 bits of input at a step: one float, two int16 or four bytes.
    """

    stages_panels = False
    """Whether each panel of output channels has input channels of its own."""

    def __init__(self, layer: Filters, geometry: Geometry, target: Target) -> None:
        self.layer, self.geometry, self.target = layer, geometry, target
        self.groups = layer.groups
        self.dtype = self._staged_type()
        self.unit = 4 // self.dtype.itemsize

    @cached_property
    def weights(self) -> Array:
        """[channel, depth], less their zero point."""
        layer = self.layer
        weights = layer.weights.reshape(layer.channels, -1)
        if layer.weight_zero_point.any() or (layer.source != F32 and weights.dtype != I8):
            return weights.astype(np.int16) - layer.weight_zero_point.astype(np.int16)
        return weights

    def _staged_type(self) -> DType:
        if self.layer.source.itemsize > 1:
            return self.layer.source
        return I16 if self.target.quads is None or not self._fits_bytes() else self.target.quads

    def _fits_bytes(self) -> bool:
        return self.weights.dtype == I8 or -128 <= self.weights.min() <= self.weights.max() < 128

    def tile(self) -> tuple[int, int]:
        """The pixels and vectors of a tile: what fits the registers and takes the fewest steps."""
        row = self._row_length()
        vectors = pieces(self.layer.channels // self.groups, self.target.lanes)

        def cost(tile: tuple[int, int]) -> float:
            return pieces(row, tile[0]) * pieces(vectors, tile[1]) * self._cost(*tile)

        tallest = min(row, _MOST_PIXELS)
        tiles = [(p, v) for p in range(1, tallest + 1) for v in range(1, min(vectors, 8) + 1)]
        return min((tile for tile in tiles if self._fits(*tile)), key=cost)

    def _row_length(self) -> int:
        """The pixels that are cut into tiles."""
        return self.geometry.across.output_size

    def _fits(self, pixels: int, vectors: int) -> bool:
        spare = (vectors if pixels > 1 else 1) + (2 if self.dtype == I16 else 1)
        return pixels * vectors + spare <= self.target.registers and pixels * vectors <= 24

    def _cost(self, pixels: int, vectors: int) -> float:
        loads = pixels + vectors
        panel_bytes = self.layer.depth * self.dtype.itemsize * vectors * self.target.lanes
        fetches = vectors * (_FAR_LOAD if panel_bytes > _NEAR_BYTES else 1)
        busy = max(pixels * vectors, loads, fetches, 0 if self.dtype == I16 else _LATENCY)
        is_packed_singly = self.dtype != F32 and vectors % 2
        return busy + 0.1 * loads + 0.5 + 4 * pixels * is_packed_singly / self.layer.depth

    def _runs(self) -> tuple[int, int]:
        """In each row of a window: how many runs of neighbouring values, and their length."""
        across, depth = self.geometry.across, self.geometry.depth // self.groups
        is_one = self.groups == 1 and across.dilation == 1
        return (1, across.taps * depth) if is_one else (across.taps, depth)

    def _stored_type(self) -> DType:
        """Of the packed weights."""
        if self.dtype == F32:
            return self.weights.dtype
        is_few = self.geometry.pixels <= _FEW_PIXELS
        return I8 if self.dtype.itemsize == 1 or (is_few and self._fits_bytes()) else self.dtype

    def layout(self) -> tuple[object, ...]:
        """All that `pack` depends on, beside the weights and the channels."""
        return type(self), self.dtype, self._runs(), self._stored_type()

    def pack(self, channels: Array) -> Array:
        """[panel, step, channel, the values of a step], for `channels` of [panel, channel]."""
        _, length = self._runs()
        runs = self.weights[channels].reshape(*channels.shape, -1, length)
        padded = np.zeros((*runs.shape[:3], length + -length % self.unit), self._stored_type())
        padded[..., :length] = runs
        steps = padded.reshape(*channels.shape, -1).view(f"u{self.unit * padded.itemsize}")
        return aligned(steps.transpose(0, 2, 1)).view(padded.dtype)

    def inputs(self, code: Emitter, packing: InputPacking, block: ImageBlock) -> Pointer:
        """What all panels read."""
        return packing.pack(code, block)

    def panel(self, code: Emitter, packed: Pointer, vectors: int) -> Pointer:
        """Its weights, as `tiles` reads them. Narrow floats are widened once for a whole block."""
        if self.dtype != F32 or packed.dtype == F32 or self.geometry.pixels <= _FEW_PIXELS:
            return packed
        width = vectors * self.target.lanes
        to = code.scratch(F32, self.layer.depth * width)
        for step in code.loop(code.size(self.layer.depth * width), step=width):
            for at in range(0, width, self.target.lanes):
                (to + step + at).store((packed + step + at).load(self.target.lanes).astype(F32))
        return to

    def tiles(
        self,
        code: Emitter,
        packing: InputPacking,
        block: ImageBlock,
        x: Pointer,
        weights: Pointer,
        vectors: int,
    ) -> Iterator[Tile]:
        """Loops over a block, for one panel."""
        geometry, (_, row_stride, pixel_stride) = self.geometry, self.geometry.output_strides
        for row in code.loop(block.rows):
            for pixel in code.cover(block.pixels, packing.tile):
                window = x + row * code.size(geometry.down.stride * packing.row_stride)
                window += pixel * code.size(geometry.across.stride * packing.pixel_stride)
                sums = self._sums(code, packing, window, weights, vectors)
                at = row * code.size(row_stride) + pixel * code.size(pixel_stride)
                yield Tile(sums, at, packing.tile)

    def _sums(
        self, code: Emitter, packing: InputPacking, x: Pointer, weights: Pointer, vectors: int
    ) -> list[Value]:
        down, across, lanes = self.geometry.down, self.geometry.across, self.target.lanes
        sums = [code.constant(0, F32 if self.unit == 1 else I32, lanes)] * (packing.tile * vectors)
        runs, length = self._runs()
        run_size = pieces(length, self.unit) * self.unit * vectors * lanes
        for tap in code.loop(down.taps, sums):
            for run in code.loop(runs, sums):
                start = x + tap * code.size(down.dilation * packing.row_stride)
                start += run * code.size(across.dilation * packing.pixel_stride)
                first = weights + (tap * runs + run) * code.size(run_size)
                self._add_run(
                    code, sums, start, across.stride * packing.pixel_stride, first, vectors
                )
        return sums

    def _add_run(
        self,
        code: Emitter,
        sums: list[Value],
        x: Pointer,
        pixel_stride: int,
        weights: Pointer,
        vectors: int,
    ) -> None:
        """Add the products of one run of neighbouring values, for each pixel."""
        lanes, unit = self.target.lanes, self.unit
        steps = pieces(self._runs()[1], unit)
        # With a single vector of channels, LLVM would spill a sum between two steps.
        unrolled = next(n for n in (2, 3, 1) if steps % n == 0) if vectors > 1 else 1
        unrolled = steps if steps == 3 else unrolled
        pixels = len(sums) // vectors
        # Were these multiples of one argument, LLVM would work each out again at every step.
        rows = [x + code.size(pixel_stride * pixel) if pixel else x for pixel in range(pixels)]
        for step in code.loop(code.size(steps) if steps > unrolled else steps, sums, step=unrolled):
            factors = weights + step * (vectors * lanes * unit)
            for i in range(unrolled):
                starts = (factors + (i * vectors + v) * lanes * unit for v in range(vectors))
                row = [start.load(lanes * unit) for start in starts]
                row = [w.astype(self.dtype) for w in row] if unit < 4 else row
                for pixel in range(pixels):
                    start = rows[pixel] + step * unit + i * unit
                    word = start.view(sums[0].dtype).load().spread(lanes)
                    value = word if unit == 1 else word.view(self.dtype)
                    for at, w in enumerate(row, pixel * vectors):
                        sums[at] = self.target.add_products(sums[at], value, w)


class DepthwiseAccumulation(Accumulation):
    """One output channel for each input channel, lane by lane.

    Integers are summed as float32, which is exact for up to 256 taps, and takes one instruction
    for a product where integers would take two.
    """

    stages_panels = True

    @staticmethod
    def suits(layer: Filters) -> bool:
        is_depthwise = layer.weights.shape[-1] == 1 and 1 < layer.groups == layer.channels
        return is_depthwise and layer.depth <= 256 and layer.source != I16

    def __init__(self, layer: Filters, geometry: Geometry, target: Target) -> None:
        super().__init__(layer, geometry, target)
        self.groups = 1

    def _staged_type(self) -> DType:
        return F32

    def _fits(self, pixels: int, vectors: int) -> bool:
        return vectors <= 3 and pixels * vectors <= min(self.target.registers - 6, 16)

    def _cost(self, pixels: int, vectors: int) -> float:
        return max(pixels * vectors, _LATENCY) + vectors + 1 + 0.4 * pixels * (vectors % 2)

    def inputs(self, code: Emitter, packing: InputPacking, block: ImageBlock) -> Pointer:
        return block.x

    def pack(self, channels: Array) -> Array:
        return aligned(self.weights[channels].transpose(0, 2, 1).astype(np.float32))

    def _sums(
        self, code: Emitter, packing: InputPacking, x: Pointer, weights: Pointer, vectors: int
    ) -> list[Value]:
        down, across, lanes = self.geometry.down, self.geometry.across, self.target.lanes
        sums = [code.constant(0, F32, lanes)] * (packing.tile * vectors)
        unrolled = across.taps if across.taps <= 7 else 1
        for row in code.loop(down.taps, sums):
            for column in code.loop(across.taps, sums, step=unrolled):
                start = x + row * code.size(down.dilation * packing.row_stride)
                start += column * (across.dilation * packing.pixel_stride)
                factors = weights + (row * across.taps + column) * (vectors * lanes)
                for v in range(vectors):
                    filled = min(packing.width - v * lanes, lanes)
                    loaded: dict[int, Value] = {}  # neighbouring windows share their pixels
                    for tap in range(unrolled):
                        w = (factors + (tap * vectors + v) * lanes).load(lanes)
                        for pixel in range(packing.tile):
                            view = pixel * across.stride + tap * across.dilation
                            if view not in loaded:
                                value = start + (view * packing.pixel_stride + v * lanes)
                                loaded[view] = value.load(filled).spread(lanes)
                            at = pixel * vectors + v
                            sums[at] = loaded[view].intrinsic("fmuladd", w, sums[at])
        return sums if self.layer.source == F32 else [s.astype(I32) for s in sums]
