"""Matrix products: [rows, depth] by [channels, depth], to float32 or int32 accumulators.

Large weights are read where they lie, in their stored type. `dots` suits a few rows: its lanes run
along the depth. `panels` suits many: its lanes are channels, and it transposes some channels at a
time into scratch space. Sizes are arguments, so a new number of rows needs no new code.

A lane takes in a word of 32 bits at a step: one float, two int16 or four bytes.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tfl_run.alignment import aligned
from tfl_run.arrays import Array
from tfl_run.jit.codegen.ir import F32, I8, I16, I32, U8, U32, DType, Index, Pointer, Value
from tfl_run.jit.codegen.kernel import Emitter
from tfl_run.jit.codegen.transpose import WORDS_AT_ONCE, columns

_AHEAD = 2048  # bytes; how far `dots` prefetches
SHORT_SUM = 32
"""So many products of uint8 and int4 can be summed in a lane's two int16: 16 * 255 * 8 < 2**15."""


class Weights(NamedTuple):
    """How they are stored."""

    dtype: DType
    bits: int
    zero_point: int = 0
    block: int = 0
    """How many share a scale, if they come in blocks. The accumulators are then floats."""
    scale_type: DType = F32
    fields: int = 1
    """4 if `dots` takes int4 weights out of 16-bit words as they lie. A step's inputs then come in
    the same order: every fourth from the first on, then from the second on, and so on."""
    has_short_sums: bool = False
    """Whether they meet bytes on a CPU without quads, in runs of `SHORT_SUM` products."""

    def gain(self, packed_input: DType) -> int:
        """Packed weights stay at the top of their bytes, which makes them 2**gain too large."""
        return 8 - self.bits if packed_input.itemsize == 1 and not self.has_short_sums else 0

    def widened(self, raw: Value, packed_input: DType) -> Any:
        """From stored bytes to the values that multiply inputs of this type, in their order."""
        dtype = I8 if packed_input.itemsize == 1 else packed_input
        if self.bits >= 8:
            values = raw.view(self.dtype).astype(dtype)
            return values - self.zero_point if self.zero_point else values
        fields, width = 8 // self.bits, 8 * dtype.itemsize
        if dtype == F32:  # each lane gets its word, and moves its own field to the top and back
            size, lanes, spare = min(raw.lanes, 4), raw.lanes * fields, 32 - self.bits
            words = raw.view(np.dtype(f"u{size}")).astype(I32 if self.dtype == I8 else U32)
            places = raw.code.lane_numbers(lanes) & size * fields - 1
            words = words.pick(i // (size * fields) for i in range(lanes))
            return (words << spare - places * self.bits >> spare).astype(I32).astype(F32)
        words, top = raw.astype(np.dtype(f"u{fields * dtype.itemsize}")), width - self.bits
        first, *others = (words << (top + j * top) for j in range(fields))
        for other in others:
            first |= other
        values = first.view(dtype)
        return values & -(1 << top) if self.gain(packed_input) else values >> top


class _Operands:
    """The arguments of both functions. Strides are in bytes, and the result is contiguous."""

    def __init__(self, code: Emitter, packed_input: DType, weights: Weights) -> None:
        self.code, self.packed_input, self.weights = code, packed_input, weights
        self.unit = 4 // packed_input.itemsize
        self.dtype = F32 if packed_input == F32 or weights.block else I32
        self._y, self._x, self._w = code.pointer(self.dtype), code.pointer(), code.pointer()
        self._inner_batch, self.rows, self.channels, self.depth, self.parts, items = code.numbers(6)
        self._batch_strides = code.numbers(4)
        self.row_stride, self.channel_stride, self.step_stride = code.numbers(3)
        self.scales = code.pointer(weights.scale_type) if weights.block else code.table
        self._range = code.own_range(items)

    def items(self) -> Iterator[tuple[Pointer, Pointer, Pointer, Value]]:
        """This task's share of the parts of all matrices: y, x, the weights, and which part."""
        for item in map(self.code.index, self.code.loop(self._range[1], start=self._range[0])):
            matrix = item // self.parts
            outer, inner = matrix // self._inner_batch, matrix % self._inner_batch
            x_outer, x_inner, w_outer, w_inner = self._batch_strides
            y = self._y + matrix * self.rows * self.channels
            x = self._x + (outer * x_outer + inner * x_inner)
            w = self._w + (outer * w_outer + inner * w_inner)
            yield y, x, w, item % self.parts

    def zeros(self, count: int, dtype: DType | None = None) -> list[Value]:
        dtype = dtype or (F32 if self.packed_input == F32 else I32)
        return [self.code.constant(0, dtype, self.code.target.lanes)] * count

    def bytes_of(self, count: Index) -> Index:
        """That so many weights take."""
        bits = self.weights.bits
        return count * (bits // 8) if bits >= 8 else count // (8 // bits)

    def scales_of(self, channel: Index) -> Any:
        return self.scales + self.depth // self.weights.block * channel

    def scaled(
        self, totals: Sequence[Value], sums: Sequence[Value], scales: Sequence[Value]
    ) -> list[Value]:
        """Add a block's integer sums to the totals. The scales repeat as the sums go on."""
        return [
            own.astype(F32).intrinsic("fmuladd", scales[n % len(scales)], total)
            for n, (total, own) in enumerate(zip(totals, sums))
        ]

    def finished(self, sums: Value) -> Value:
        gain = self.weights.gain(self.packed_input)
        return (sums * 2.0**-gain if self.weights.block else sums >> gain) if gain else sums


def dots(code: Emitter, packed_input: DType, weights: Weights, rows: int, together: int) -> str:
    """A part is a group of channels, `together` at a time. Those lie far apart, since a core
    reads several streams from memory half as fast again as one. The last channel stands in for any
    beyond it. The depth is at least one step's."""
    on, lanes = _Operands(code, packed_input, weights), code.target.lanes
    group, piece, fields = code.number(), lanes * on.unit, weights.fields
    step = piece * fields
    step_bytes = step * weights.bits // 8

    def accumulate(x: Pointer, sums: list[Value], at: Index, is_new: Value | None = None) -> None:
        def masked(value: Value) -> Value:
            if is_new is None:
                return value
            return value.where(is_new, 0)

        for row in sources:
            (row + on.bytes_of(at) + _AHEAD).prefetch()
        raws = [(row + on.bytes_of(at)).load(step_bytes) for row in sources]
        own = on.zeros(len(sums)) if weights.block else sums
        for field in range(fields):
            if fields > 1:
                factors = [raw.view(I16) << 12 - 4 * field >> 12 for raw in raws]
            else:
                factors = [weights.widened(raw, packed_input) for raw in raws]
            # A float that is not finite must not meet the 0 that stands in for the other factor.
            factors = [*map(masked, factors)] if packed_input == F32 else factors
            starts = ((x + on.row_stride * r).view(packed_input) + at for r in range(rows))
            inputs = [masked((start + field * piece).load(piece)) for start in starts]
            pairs = [(value, factor) for value in inputs for factor in factors]
            own = [code.target.add_products(total, *pair) for total, pair in zip(own, pairs)]
        if weights.block:
            count = max(step // weights.block, 1)
            scales = [(start + at // weights.block).load(count).astype(F32) for start in scale_rows]
            own = on.scaled(
                sums, own, [s.pick(i * count // lanes for i in range(lanes)) for s in scales]
            )
        sums[:] = own

    for y, x, w, part in on.items():
        first = part * group
        last = (first + group).at_most(on.channels) - 1
        apart = (last - first) // together + 1
        for start in code.loop(first + apart, start=first):
            channels = [(start + apart * n).at_most(last) for n in range(together)]
            sources = [w + on.channel_stride * channel for channel in channels]
            scale_rows = [on.scales_of(channel) for channel in channels if weights.block]
            sums, rest = on.zeros(rows * together, on.dtype), on.depth & step - 1
            for at in code.loop(on.depth - rest, sums, step=step):
                accumulate(x, sums, at)
            # The last step overlaps its neighbour, and leaves out what that one has counted.
            for _ in code.unless(rest.equals(0), sums) if fields == 1 else ():
                numbers = code.lane_numbers(step).astype(I8)
                accumulate(x, sums, on.depth - step, numbers >= (step - rest).astype(I8))
            for row in range(rows):
                totals = on.finished(_totals(sums[row * together : (row + 1) * together]))
                for n, channel in enumerate(channels):
                    (y + (on.channels * row + channel)).store(totals.pick([n]))
    return code.text()


def _totals(vectors: Sequence[Value]) -> Value:
    """The sum of each one's lanes, side by side. Each step halves what is left of every vector,
    and joins neighbours while there are any."""
    values, span = list(vectors), vectors[0].lanes
    while span > 1:
        is_joined = len(values) > 1
        count = values[0].lanes * (2 if is_joined else 1)
        lower = [i for i in range(count) if i % span < span // 2]
        upper = [i + span // 2 for i in lower]
        pairs = zip(values[::2], values[1::2]) if is_joined else [(values[0], None)]
        values, span = [a.pick(lower, b) + a.pick(upper, b) for a, b in pairs], span // 2
    return values[0]


Layout = Literal["rows", "columns", "copied columns", "packed"]
"""Which of the weights lie side by side: a channel's, a step's, or a panel's from `pack`. For many
rows, it pays to copy a panel's columns to scratch space, where they follow one another."""


def panels(
    code: Emitter, packed_input: DType, weights: Weights, rows: int, vectors: int, layout: Layout
) -> str:
    """A part is a panel of so many vectors of channels, which is taken through all rows, so many
    at a time. A last vector overlaps its neighbour, and the last row stands in for any beyond it.

    Each sum is added up in the order of its weights, whatever their layout. The last
    arguments are the bytes to prefetch at each step, and the weights of the next product.
    """
    on, lanes = _Operands(code, packed_input, weights), code.target.lanes
    ahead, upcoming, steps = code.number(), code.pointer(), on.depth // on.unit
    width = lanes * vectors
    word, factor_type = on.zeros(1)[0].dtype, I8 if packed_input.itemsize == 1 else packed_input
    read = weights if layout == "packed" else Weights(factor_type, 8 * factor_type.itemsize)
    # Eight sums of floats take no longer than four, since each waits for its last product.
    short = 4 if packed_input == F32 and vectors <= 2 and rows > 4 else 2
    size = on.unit * read.bits // 8  # of a lane's weights at a step

    def accumulate(sums: list[Value], step: Index) -> None:
        if (
            "columns" not in layout and rows > 2
        ):  # the next panel's weights come in while this one's are in use
            (fetched + ahead * step).prefetch(2)
        raws = [(source + stride * step).load(lanes * size) for source in sources]
        factors = [read.widened(raw, packed_input) for raw in raws]
        for r, row in enumerate(inputs):
            value = (row + step).load().spread(lanes)
            value = value if packed_input == F32 else value.view(packed_input)
            for n, factor in enumerate(factors, r * vectors):
                sums[n] = code.target.add_products(sums[n], value, factor)

    def add_run(sums: list[Value], start: Index, count: Index) -> None:
        """Of so many steps."""
        if weights.has_short_sums:
            zero, one = (code.constant(n, I16, 2 * lanes) for n in (0, 1))
            for first in code.loop(count, sums, step=SHORT_SUM // 4):
                for step in code.loop(SHORT_SUM // 4, halves := [zero] * len(sums)):
                    accumulate(halves, start + first + step)
                sums[:] = [code.target.add_products(*pair, one) for pair in zip(sums, halves)]
            return
        unrolled = next(n for n in (8, 4, 2, 1) if count % n == 0) if weights.block else 1
        for step in code.loop(count, sums, step=unrolled):
            for i in range(unrolled):
                accumulate(sums, start + step + i)

    for y, x, w, panel in on.items():
        firsts = [
            ((panel * vectors + v) * lanes).at_most(on.channels - lanes) for v in range(vectors)
        ]
        stride: Index = size * width
        if layout == "columns":
            sources, stride = [w + first * 4 for first in firsts], on.step_stride
        else:
            start = w + on.channel_stride * panel if layout == "packed" else code.scratch(U8)
            sources = [start + size * lanes * v for v in range(vectors)]
        scales = (code.scratch(U8) + steps * stride).view(F32)
        if layout == "rows":
            _transpose(on, w, panel, vectors, scales)
        for step in code.loop(steps) if layout == "copied columns" else ():
            for to, first in zip(sources, firsts):
                (to + stride * step).store(
                    (w + (on.step_stride * step + first * 4)).load(4 * lanes)
                )
        following = w + on.channel_stride * ((panel + 1) * (1 if layout == "packed" else width))
        following = following.where(panel + 1 < on.parts, upcoming)
        for top, count in _tiles(code, on.rows, rows, short):
            numbers = [code.index(top + r).at_most(on.rows - 1) for r in range(count)]
            inputs = [(x + on.row_stride * number).view(word) for number in numbers]
            fetched = following + code.index(top) // rows * steps * ahead
            sums = on.zeros(count * vectors, on.dtype)
            if weights.block:
                in_block = weights.block // on.unit
                for block in code.loop(on.depth // weights.block, sums):
                    add_run(own := on.zeros(len(sums)), block * in_block, in_block)
                    factors = [
                        (scales + (block * vectors + v) * lanes).load(lanes) for v in range(vectors)
                    ]
                    sums[:] = on.scaled(sums, own, factors)
            else:
                add_run(sums, 0, steps)
            for n, total in enumerate(sums):
                to = y + (on.channels * numbers[n // vectors] + firsts[n % vectors])
                to.store(on.finished(total))
    return code.text()


def _tiles(code: Emitter, rows: Value, tile: int, short: int) -> Iterator[tuple[Index, int]]:
    """The first row and the size of each. What does not nearly fill a tile goes in `short` ones."""
    if tile <= 2:
        yield from ((top, tile) for top in code.loop(rows, step=tile))
        return
    end = (rows + 1) // tile * tile
    for start, stop, size in ((0, end, tile), (end, rows, short)):
        for _ in code.unless(stop <= start, []):
            yield from ((top, size) for top in code.loop(stop, start=start, step=size))


def _transpose(on: _Operands, w: Pointer, panel: Value, vectors: int, scales: Pointer) -> None:
    """A panel's weights to scratch space as [step, channel], and then their scales likewise."""
    code, weights, lanes = on.code, on.weights, on.code.target.lanes
    piece = WORDS_AT_ONCE * on.unit * weights.bits // 8
    kind = np.dtype(f"u{min(piece, 8)}")

    def read(rows: Sequence[Pointer]) -> Value:
        raw = Value.joined(*(row.view(kind).load(piece // kind.itemsize) for row in rows))
        words: Value = weights.widened(raw.view(U8), on.packed_input).view(I32)
        return words

    for vector in code.loop(vectors):
        first = ((panel * vectors + vector) * lanes).at_most(on.channels - lanes)
        to = code.scratch(I32) + vector * lanes
        for step in code.cover(on.depth // on.unit, WORDS_AT_ONCE):
            start = w + on.channel_stride * first + on.bytes_of(step * on.unit)
            rows = [start + on.channel_stride * n for n in range(lanes)]
            for n, words in enumerate(columns(rows, read)):
                (to + (step + n) * (vectors * lanes)).store(words)
        if weights.block:
            blocks, start = on.depth // weights.block, on.scales_of(first)
            for block in code.loop(blocks):
                each = (
                    (start + (blocks * n + block)).view(np.dtype(f"u{start.dtype.itemsize}")).load()
                    for n in range(lanes)
                )
                real = Value.joined(*each).view(start.dtype).astype(F32)
                (scales + (block * vectors + vector) * lanes).store(real)


def pack(weights: Array, unit: int, lanes: int, vectors: int) -> Array:
    """[panel, step, channel], with `unit` weights in an entry, as `_transpose` would have them."""
    channels = len(weights)
    firsts = np.arange(0, channels + -channels % (lanes * vectors), lanes).clip(
        max=channels - lanes
    )
    words = np.ascontiguousarray(weights).view(f"i{unit * weights.itemsize}")
    words = words[firsts[:, None] + np.arange(lanes)]
    return aligned(words.reshape(-1, lanes * vectors, words.shape[-1]).transpose(0, 2, 1))
