"""What follows a layer's sums of products: the bias, then the activation or the requantisation."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from tfl_run.alignment import aligned
from tfl_run.arithmetic.requantization import Requantization
from tfl_run.arrays import Array
from tfl_run.jit.codegen import fixed_point
from tfl_run.jit.codegen.conv.filters import Filters
from tfl_run.jit.codegen.ir import F32, F64, I16, I32, I64, U8, U32, DType, Index, Pointer, Value
from tfl_run.jit.codegen.kernel import Emitter, Operand
from tfl_run.jit.codegen.tracer import Tracer
from tfl_run.ops.forms.linear import Clamp
from tfl_run.ops.forms.map import Function


class Epilogue(NamedTuple):
    constants: Array
    """int32, [vector of channels, field, lane]."""
    scale: Callable[[Value, Callable[..., Value]], Value]
    """Takes a vector of sums, and a function that loads its field of a number and a type."""
    requantization: Requantization | None = None

    def results(
        self, sums: Sequence[Value], constants: Pointer, width: int, tile: int
    ) -> Iterator[tuple[int, int, Value]]:
        """`width` channels of a tile: a pixel, a channel, and the values from that one on."""
        (_, fields, lanes), r, scale = self.constants.shape, self.requantization, self.scale
        code, vectors = sums[0].code, len(sums) // tile
        assert isinstance(code, Emitter)

        def write(constants: Pointer, sums: Sequence[Value], *narrowing: Any) -> list[Value]:
            def scaled(vector: int) -> list[Value]:
                @cache
                def field(number: int, dtype: DType = I32) -> Value:
                    start: Pointer = constants + (vector * fields + number) * lanes
                    return start.view(dtype).load(4 * lanes // dtype.itemsize)

                return [scale(each, field) for each in sums[vector::vectors]]

            pixels = zip(*map(scaled, range(vectors)))
            if not narrowing:
                return [value for each in pixels for value in each]
            # Two vectors are narrowed for the price of one.
            pairs = (
                Value.joined(*each[v : v + 2]) for each in pixels for v in range(0, vectors, 2)
            )
            return [fixed_point.stored(pair, *narrowing) for pair in pairs]

        narrowing: Any = ()
        if r:  # a bound that the type has anyway costs no instruction
            ends = zip((r.low, r.high), (np.iinfo(r.dtype).min, np.iinfo(r.dtype).max))
            clamp = [end if n == end else code.size(n).astype(r.dtype) for n, end in ends]
            narrowing = code.size(r.zero_point).astype(I16), clamp, r.dtype
        values = code.pasted(write, constants, sums, *narrowing)
        firsts = range(0, vectors * lanes, values[0].lanes)
        for (pixel, first), value in zip(product(range(tile), firsts), values):
            yield pixel, first, value.spread(min(value.lanes, width - first))


class Follower(NamedTuple):
    """A Map that is worked out on a layer's results before they are stored."""

    function: Function
    dtype: DType
    operands: Sequence[tuple[Literal["result", "one", "channel", "each"], DType]]
    """The result so far, or a further operand of the launch: with one value, with one for each
    channel, or with one for each result. All take four bytes."""


def following(
    code: Emitter, followers: Sequence[Follower], y: Pointer
) -> Callable[[Value, Pointer, Index], Value]:
    """It takes some results, their place in y, and the channel of the first."""
    further = [dtype for each in followers for kind, dtype in each.operands if kind != "result"]
    pointers = [code.buffer(Operand(n, dtype)) for n, dtype in enumerate(further, 2)]

    def follow(value: Value, place: Pointer, channel: Index) -> Value:
        pending, lanes = iter(pointers), value.lanes

        def operand(kind: str) -> Value:
            if kind == "result":
                return value
            start = next(pending)
            if kind == "each":
                start = (place.view(U8) + (start.address() - y.address())).view(start.dtype)
            elif kind == "channel":
                start += channel
            return start.load(1 if kind == "one" else lanes)

        for function, dtype, operands in followers:
            given = [Tracer(operand(kind).spread(lanes)) for kind, _ in operands]
            value = function(*given).value.astype(dtype)
        return value

    return follow


def epilogue(layer: Filters, channels: Array, packed_zero: int) -> Epilogue:
    """`channels` is [vector, lane]. The sums are over packed inputs in which `packed_zero` stands
    for 0: that one's share is taken off here, with the bias."""
    r = layer.epilogue
    if layer.source == F32:
        assert not isinstance(r, Requantization)
        return _clamped(layer, channels, r)
    bound = layer.depth * 255 * 255
    totals = layer.weights.reshape(layer.channels, -1).sum(axis=1, dtype=np.int32)
    totals = totals.astype(np.int64) - layer.depth * layer.weight_zero_point
    offsets = (layer.bias - packed_zero * totals)[channels]
    if not isinstance(r, Requantization):
        return Epilogue(_fields(offsets.astype(np.int32)), lambda sums, field: sums + field(0))

    def each(values: Array) -> Array:
        return np.asarray(np.broadcast_to(values, layer.channels)[channels])

    if r.rounding == "float":
        return _in_float64(offsets, each(r.factor), r)
    significands, shifts = map(each, r.multiplier)
    shifts = np.where(significands == 0, -1, shifts)
    if r.low >= r.zero_point and shifts.max() < 0 and np.abs(offsets).max() + bound < 2**31:
        return _rectified(offsets, significands, -shifts, r)
    return _rounded_twice(offsets, significands, shifts, r)


def _fields(*fields: Array) -> Array:
    return aligned(np.stack([np.ascontiguousarray(f).view(np.int32) for f in fields], axis=1))


def _clamped(layer: Filters, channels: Array, clamp: Clamp | None) -> Epilogue:
    """The bounds are fields too, so that layers with other activations share their code."""
    has_scales = layer.scales is not None
    values = layer.bias, *(clamp or (-np.inf, np.inf)), *[layer.scales] * has_scales

    def scale(sums: Value, field: Callable[..., Value]) -> Value:
        bias = field(0, F32)
        y: Value = sums.intrinsic("fmuladd", field(3, F32), bias) if has_scales else sums + bias
        return y.at_least(field(1, F32)).at_most(field(2, F32))

    fields = (np.broadcast_to(np.asarray(x, np.float32), layer.channels)[channels] for x in values)
    return Epilogue(_fields(*fields), scale)


def _rectified(offsets: Array, significands: Array, bits: Array, r: Requantization) -> Epilogue:
    """Where negative results are clamped away, both roundings are ties upward and make one floor:
    (sum * significand + addend) >> (31 + bits). The addend holds the offset, too."""
    addends = offsets * significands + 2**30 + (np.int64(1) << 30 + bits)
    constants = _fields(
        significands[:, 0::2],
        significands[:, 1::2],
        addends[:, 0::2],
        addends[:, 1::2],
        (bits - 1).astype(np.int32),
    )

    def scale(sums: Value, field: Callable[..., Value]) -> Value:
        even, odd = fixed_point.wide_products(sums, field(0, I64), field(1, I64))
        steps: Value = fixed_point.upper_halves(even + field(2, I64), odd + field(3, I64)) >> field(
            4
        )
        return steps

    return Epilogue(constants, scale, r)


def _rounded_twice(
    offsets: Array, significands: Array, shifts: Array, r: Requantization
) -> Epilogue:
    left, right = np.maximum(shifts, 0), np.maximum(-shifts, 0)
    shifts_left = bool(left.any())
    words = (offsets, left, right, np.int64(1) << right >> 1)
    constants = _fields(
        significands[:, 0::2], significands[:, 1::2], *(word.astype(np.int32) for word in words)
    )

    def scale(sums: Value, field: Callable[..., Value]) -> Value:
        accumulators = sums + field(2) << (field(3) if shifts_left else 0)
        products = fixed_point.multiply(accumulators, field(0, I64), field(1, I64))
        return fixed_point.rounding_shift(products, field(4, U32), field(5, U32))

    return Epilogue(constants, scale, r)


def _in_float64(offsets: Array, factors: Array, r: Requantization) -> Epilogue:
    halves = (*np.hsplit(offsets.astype(np.float64), 2), *np.hsplit(factors, 2))

    def scale(sums: Value, field: Callable[..., Value]) -> Value:
        def both(first: int) -> Value:
            return field(first, F64).pick(range(sums.lanes), field(first + 1, F64))

        return fixed_point.round_half_away((sums.astype(F64) + both(0)) * both(2))

    return Epilogue(_fields(*halves), scale, r)
