"""The fixed-point arithmetic of `arithmetic/`, on vectors of int32."""

from collections.abc import Sequence

import numpy as np

from tfl_run.jit.codegen.ir import I16, I32, I64, U32, U64, DType, Operand, Value


def wide_products(x: Value, even: Value, odd: Value) -> tuple[Value, Value]:
    """The products of x's even lanes, and of its odd ones, with int64 factors that fit in int32.
    The shifts tell LLVM so, and it picks the CPU's widening multiplication."""

    def lower(value: Value) -> Value:
        extended: Value = value << 32 >> 32
        return extended

    pairs = x.view(I64)
    return lower(pairs) * lower(even), (pairs >> 32) * lower(odd)


def upper_halves(even: Value, odd: Value) -> Value:
    """Of the two results of `wide_products`, back in their order."""
    lanes = 2 * even.lanes
    return even.view(I32).pick(((i | 1) + i % 2 * lanes for i in range(lanes)), odd.view(I32))


def multiply(x: Value, even: Value, odd: Value) -> Value:
    """`fixed_point.multiply`, for factors that are not negative."""
    first, second = wide_products(x, even, odd)
    return upper_halves((first + 2**30).astype(U64) << 1, (second + 2**30).astype(U64) << 1)


def rounding_shift(x: Value, bits: Operand, half: Operand) -> Value:
    """`fixed_point.rounding_shift`, with half = 2**bits // 2. Unsigned, the sum always fits."""
    if bits == 0:
        return x
    magnitude: Value = (x.intrinsic("abs", flag="false").astype(U32) + half >> bits).astype(I32)
    return (0 - magnitude).where(x < 0, magnitude)


def shift_right(x: Value, bits: int) -> Value:
    return rounding_shift(x, bits, 2**bits // 2)


def rescale(x: Value, significand: Operand, left: Operand, right: Operand) -> Value:
    """`requantization.rescale`, with its shift as one to the left and one to the right."""
    x, factor = (x.astype(I32) << left).paired(significand)
    if significand == 2**30:  # a power of two, as one operand of each ADD has
        high = x - (x >> 1)
    elif x.lanes < 4:
        high = (x.astype(I64) * factor.astype(I64) + 2**30 >> 31).astype(I32)
    else:
        high = multiply(x, factor.view(I64), factor.view(I64) >> 32)
    if isinstance(right, Value):
        bits = right.astype(U32)
        return rounding_shift(high, bits, bits.like(1) << bits >> 1)
    return shift_right(high, int(right))


def stored(steps: Value, zero_point: Value | None, clamp: Sequence[Operand], dtype: DType) -> Value:
    """clamp(steps + zero_point) in 8 bits, by way of the saturating packs that CPUs have."""
    bounds = np.iinfo(dtype)
    words = steps.clip(-(2**15), 2**15 - 1).astype(I16)
    words = words.intrinsic("sadd.sat", zero_point) if zero_point else words
    result = words.clip(bounds.min, bounds.max).astype(dtype)
    low, high = clamp
    result = result.at_least(low) if isinstance(low, Value) or low > bounds.min else result
    return result.at_most(high) if isinstance(high, Value) or high < bounds.max else result


def round_half_away(x: Value) -> Value:
    """As int32. Far outside any 8-bit range, and for a NaN, the result is only some number."""
    below_half = float(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)))
    bounded = x.like(-(2**20)).at_least(x).at_most(2**20)
    rounded: Value = (bounded + x.like(below_half).intrinsic("copysign", x)).astype(I32)
    return rounded
