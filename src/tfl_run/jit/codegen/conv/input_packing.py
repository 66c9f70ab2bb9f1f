"""Cut a layer's image into blocks, and pack each block's input in scratch space.

Packed values have the type that the sums need and their padding written out, so that the loops
over taps have no edge cases. A block is small enough to be read back from the cache.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tfl_run.arithmetic.windows import Axis
from tfl_run.jit.codegen.ir import I8, U8, DType, Index, Pointer, Value
from tfl_run.jit.codegen.kernel import Emitter, lanes_for, pieces

_BLOCK_BYTES = 24 << 10
_LEAST_PIXELS = 48  # in a block, to pay for fetching the weights
_COPY_WIDTH = 32
_SLACK = 4  # elements: a row's last products may take in up to three more, with zero weights


@dataclass(frozen=True)
class Geometry:
    batch: int
    down: Axis
    across: Axis
    depth: int
    """Of an input pixel."""
    output_strides: tuple[int, int, int]
    """Elements from one image, row and pixel to the next."""

    @property
    def is_flat(self) -> bool:
        """Whether it is one row in which each output pixel has its own input pixel."""
        size = self.across.input_size
        plain = Axis(1, 1, 1, 1, 1, 0), Axis(size, size, 1, 1, 1, 0)
        return self.batch == 1 and (self.down, self.across) == plain

    @property
    def pixels(self) -> int:
        return self.batch * self.down.output_size * self.across.output_size


class ImageBlock(NamedTuple):
    x: Pointer
    """The image, or in a flat layer the block's first pixel."""
    y: Pointer
    top: Index
    """The first output row."""
    rows: Index
    pixels: Index
    """In each row: at least a tile's."""


class InputPacking:
    """Packs `width` channels of each pixel as `dtype`, with `zero` for padding."""

    def __init__(
        self, geometry: Geometry, source: DType, dtype: DType, zero: int, width: int, tile: int
    ) -> None:
        self.geometry, self.dtype, self.zero, self.width, self.tile = (
            geometry, dtype, zero, width, tile
        )  # fmt: skip
        down, across = geometry.down, geometry.across
        is_padded = any(axis.before or axis.after for axis in (down, across))
        self.is_needed = is_padded or not source == dtype == "f4"
        self.pixel_stride = width if self.is_needed else geometry.depth
        self.row_stride = self.pixel_stride * (
            across.extent if self.is_needed else across.input_size
        )
        # Blocks are made of whole rows, or in a flat layer of whole tiles.
        pixel_bytes = width * dtype.itemsize
        if geometry.is_flat:
            self.units = pieces(across.output_size, tile)
            self.size = pieces(max(_BLOCK_BYTES // pixel_bytes, _LEAST_PIXELS), tile)
        else:
            self.units = down.output_size
            shared = max(self._rows_for(1) - down.stride, 0)  # packed again by the next block
            fitting = (_BLOCK_BYTES // (across.extent * pixel_bytes) - shared) // down.stride
            least = max(2 * shared // down.stride, pieces(_LEAST_PIXELS, across.output_size))
            self.size = max(fitting, least)
        self.size = pieces(self.units, pieces(self.units, self.size))

    @property
    def blocks(self) -> int:
        return self.geometry.batch * pieces(self.units, self.size)

    def block(self, code: Emitter, number: Value, x: Pointer, y: Pointer) -> ImageBlock:
        geometry, size = self.geometry, code.size
        down, across, depth = geometry.down, geometry.across, geometry.depth
        image_stride, row_stride, pixel_stride = geometry.output_strides
        width = size(across.output_size)
        if geometry.is_flat:
            most = size(self.size * self.tile)
            first = (number * most).at_most(width - self.tile)
            pixels = (width - first).at_most(most)
            return ImageBlock(x + first * size(depth), y + first * size(pixel_stride), 0, 1, pixels)
        if geometry.batch > 1:
            each = size(pieces(self.units, self.size))
            x += number // each * size(down.input_size * across.input_size * depth)
            y += number // each * size(image_stride)
            number %= each
        top = number * (rows := size(self.size))
        rows = (size(down.output_size) - top).at_most(rows)
        return ImageBlock(x, y + top * size(row_stride), top, rows, width)

    def pack(self, code: Emitter, block: ImageBlock, channel: Index = 0) -> Pointer:
        """The address of the first tap of the block's first window, from `channel` on."""
        down, across, width, size = self.geometry.down, self.geometry.across, self.width, code.size
        x, input_row = block.x + channel, size(across.input_size * self.geometry.depth)
        if not self.is_needed:
            return x + code.index(block.top * down.stride * input_row)
        if self.geometry.is_flat:
            packed_input = code.scratch(self.dtype, self.size * self.tile * width + _SLACK)
            self._copy(code, x, packed_input, block.pixels, self.tile)
            return packed_input
        packed_input = code.scratch(
            self.dtype, self._rows_for(self.size) * self.row_stride + _SLACK
        )
        left = min(max(across.before, 0), across.extent)
        skipped = max(-across.before, 0)
        inside = max(min(across.input_size - skipped, across.extent - left), 0)
        for row in code.loop((block.rows - 1) * down.stride + self._rows_for(1)):
            to = packed_input + row * size(self.row_stride)
            source = code.index(block.top * down.stride + row - down.before)
            for is_inside in code.when((source > -1) & (source < size(down.input_size))):
                if is_inside and inside:
                    start = x + (source * input_row + skipped * self.geometry.depth)
                    self._pad(code, to, left)
                    self._copy(code, start, to + size(left * width), size(inside), inside)
                    after = to + size((left + inside) * width)
                    self._pad(code, after, across.extent - left - inside)
                else:
                    self._pad(code, to, across.extent)
        return packed_input

    def _rows_for(self, output_rows: int) -> int:
        return self.geometry.down._replace(output_size=output_rows).extent

    def _copy(self, code: Emitter, x: Pointer, to: Pointer, pixels: Index, fewest: int) -> None:
        def convert(source: Pointer, destination: Pointer, lanes: int) -> None:
            value = source.load(lanes)
            is_moved = {value.dtype, self.dtype} == {I8, U8}  # by 128
            destination.store((value ^ 128 if is_moved else value).astype(self.dtype))

        width, depth = self.width, self.geometry.depth
        if width < depth:
            for pixel in code.loop(pixels):
                convert(x + pixel * code.size(depth), to + pixel * width, width)
        else:
            lanes = lanes_for(fewest * width, _COPY_WIDTH)
            for at in code.cover(pixels * code.size(width), lanes):
                convert(x + at, to + at, lanes)

    def _pad(self, code: Emitter, to: Pointer, pixels: int) -> None:
        if count := pixels * self.width:
            lanes = lanes_for(self.width if pixels < 8 else count, _COPY_WIDTH)
            zeros = code.size(self.zero).astype(self.dtype).spread(lanes)
            for at in code.cover(count if count == lanes else code.size(count), lanes):
                (to + at).store(zeros)
