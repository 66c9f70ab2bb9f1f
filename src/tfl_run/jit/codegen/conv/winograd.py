"""Windows of 3 by 3, with 16 products for each square of four outputs in place of 36.

This is Winograd's minimal filtering F(2x2, 3x3). Along one axis, with inputs d and weights g:

    m0 = (d0 - d2) * g0                    m2 = (d2 - d1) * (g0 - g1 + g2) / 2
    m1 = (d1 + d2) * (g0 + g1 + g2) / 2    m3 = (d3 - d1) * g2

    y0 = m0 + m1 + m2                      y1 = m1 - m2 + m3

Each m is summed over the input channels, as a layer of 1 by 1 would. An output is made of its own
window's inputs alone. Integer weights are doubled on each axis in place of being halved, so their
results are exactly four times too large.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tfl_run.alignment import CACHE_LINE
from tfl_run.arithmetic.windows import Axis
from tfl_run.jit.codegen.conv.accumulation import Accumulation, Tile
from tfl_run.jit.codegen.conv.filters import Filters
from tfl_run.jit.codegen.conv.input_packing import Geometry, ImageBlock, InputPacking
from tfl_run.jit.codegen.ir import F32, I8, I16, I32, DType, Index, Pointer, Value
from tfl_run.jit.codegen.kernel import Emitter, lanes_for, pieces
from tfl_run.jit.codegen.target import Target

_LEAST_CHANNELS, _LEAST_SQUARES = 8, 9  # with fewer, the transforms take what the products save
_MOST_ROW_VALUES = 1 << 20
_PRODUCTS = 16


class WinogradAccumulation(Accumulation):
    """Its `geometry` has a window of 4 by 4 for each square, and a tile is made of squares."""

    @staticmethod
    def suits(plain: Accumulation) -> bool:
        """Products of bytes are quicker as they are, since the transforms need 16 bits."""
        layer, geometry = plain.layer, plain.geometry
        axes = geometry.down, geometry.across
        if layer.groups > 1 or any((a.taps, a.stride, a.dilation) != (3, 1, 1) for a in axes):
            return False
        rows, columns = (pieces(axis.output_size, 2) for axis in axes)
        is_exact = plain.dtype == I16 and not layer.is_wide and 4 * layer.depth * 255**2 < 2**31
        return (
            (plain.dtype == F32 or is_exact)
            and min(layer.channels, geometry.depth) >= _LEAST_CHANNELS
            and min(rows, columns) > 1
            and rows * columns >= _LEAST_SQUARES
            and columns * geometry.depth <= _MOST_ROW_VALUES
        )

    def __init__(self, layer: Filters, geometry: Geometry, target: Target) -> None:
        def squares(axis: Axis) -> Axis:
            return axis._replace(output_size=pieces(axis.output_size, 2), taps=4, stride=2)

        self._outputs = geometry.down.output_size, geometry.across.output_size
        geometry = replace(geometry, down=squares(geometry.down), across=squares(geometry.across))
        image, row, pixel = geometry.output_strides
        super().__init__(layer, replace(geometry, output_strides=(image, 2 * row, pixel)), target)
        self._steps_each = pieces(geometry.depth, self.unit)
        # One more line keeps what is read or written side by side out of one set of the cache.
        self._line = CACHE_LINE // self.dtype.itemsize
        self._square = _PRODUCTS * geometry.depth + self._line

    def _row_length(self) -> int:
        packing = InputPacking(self.geometry, F32, self.dtype, 0, self.geometry.depth, 1)
        return packing.size * self.geometry.across.output_size

    def _fits(self, pixels: int, vectors: int) -> bool:
        """Each vector has a transform of its own in the code."""
        return vectors <= self.target.registers // 8 and super()._fits(pixels, vectors)

    def _runs(self) -> tuple[int, int]:
        return 3, self.geometry.depth

    def _stored_type(self) -> DType:
        return I8 if self.dtype == I16 and self._fits_bytes() else super()._stored_type()

    def inputs(self, code: Emitter, packing: InputPacking, block: ImageBlock) -> Pointer:
        """[square, product, channel]. The last square is repeated to fill its tile."""
        packed, depth, tile = packing.pack(code, block), self.geometry.depth, packing.tile
        columns = self.geometry.across.output_size
        to = code.scratch(self.dtype, pieces(packing.size * columns, tile) * tile * self._square)
        count, row_stride = code.index(block.rows * block.pixels), code.size(packing.row_stride)
        step, each = code.size(depth), code.size(self._square)
        lanes = lanes_for(depth, self.target.lanes * self.unit)
        for square in code.loop((count + (tile - 1)) // tile * tile):
            own = code.index(square).at_most(count - 1)
            corner = packed + (own // block.pixels * row_stride + own % block.pixels * step) * 2
            for at in code.cover(step, lanes):
                rows = [corner + at + row_stride * i for i in range(4)]
                d = [[(row + step * j).load(lanes) for j in range(4)] for row in rows]
                first = to + (square * each + at)
                for value in _both_ways(_of_inputs, d):
                    first.store(value)
                    first += step
        return to

    def panel(self, code: Emitter, packed: Pointer, vectors: int) -> Pointer:
        """From [tap, step, channel] to [product, step, channel]."""
        lanes = self.target.lanes * self.unit
        size = self._steps_each * vectors * lanes
        to = code.scratch(self.dtype, _PRODUCTS * (size + self._line))
        for at in code.loop(step := code.size(size), step=lanes):
            taps = [(packed + at + step * n).load(lanes).astype(self.dtype) for n in range(9)]
            first = to + at
            for value in _both_ways(_of_weights, [taps[:3], taps[3:6], taps[6:]]):
                first.store(value)
                first += step + self._line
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
        lanes, tile, depth = self.target.lanes, packing.tile, self.geometry.depth
        columns, width = block.pixels, vectors * lanes
        count, dtype = code.index(block.rows * columns), F32 if self.dtype == F32 else I32
        products = code.scratch(dtype, tile * _PRODUCTS * width)
        for first in code.loop(count, step=tile):
            for n in code.loop(_PRODUCTS):
                sums = [code.constant(0, dtype, lanes)] * (tile * vectors)
                values = x + (first * code.size(self._square) + n * code.size(depth))
                factors = weights + n * code.size(self._steps_each * width * self.unit + self._line)
                self._add_run(code, sums, values, self._square, factors, vectors)
                for i, own in enumerate(sums):
                    at = i // vectors * _PRODUCTS * width + i % vectors * lanes
                    (products + n * width + at).store(own)
            for square in code.loop((count - first).at_most(tile)):
                start = products + square * (_PRODUCTS * width)
                y = [self._results(start + v * lanes, width) for v in range(vectors)]
                own = code.index(first + square)
                places = self._places(code, block.top, own // columns, own % columns)
                for output in (3, 2, 1, 0):
                    yield Tile([each[output] for each in y], places[output], 1)

    def _results(self, m: Pointer, stride: int) -> list[Value]:
        lanes = self.target.lanes
        grid = [[(m + (4 * i + j) * stride).load(lanes) for j in range(4)] for i in range(4)]
        return [y if self.dtype == F32 else y >> 2 for y in _both_ways(_of_products, grid)]

    def _places(self, code: Emitter, top: Index, row: Value, column: Value) -> list[Value]:
        """Of a square's four outputs. One beyond the image has the place of an earlier one, so
        they must be written from last to first."""
        _, two_rows, pixel_stride = self.geometry.output_strides
        down, right = (code.size(n) for n in (two_rows // 2, pixel_stride))
        corner = (row * down + column * right) * 2
        down, right = (
            step.where(at * 2 < code.size(size - 1), 0)
            for step, at, size in zip((down, right), (row + top, column), self._outputs)
        )
        return [corner, corner + right, corner + down, corner + down + right]


def _both_ways(
    transform: Callable[..., Sequence[Value]], grid: Sequence[Sequence[Value]]
) -> Iterator[Value]:
    """Down the columns, then along the rows. The results come row by row."""
    for row in zip(*map(transform, *grid)):
        yield from transform(*row)


def _of_inputs(d0: Value, d1: Value, d2: Value, d3: Value) -> Sequence[Value]:
    return d0 - d2, d1 + d2, d2 - d1, d3 - d1


def _of_weights(g0: Value, g1: Value, g2: Value) -> Sequence[Value]:
    if g0.dtype == F32:
        ends = (g0 + g2) * 0.5
        return g0, g1.intrinsic("fmuladd", 0.5, ends), g1.intrinsic("fmuladd", -0.5, ends), g2
    return g0 + g0, g0 + g2 + g1, g0 + g2 - g1, g2 + g2


def _of_products(m0: Value, m1: Value, m2: Value, m3: Value) -> Sequence[Value]:
    return m0 + m1 + m2, m1 - m2 + m3
