"""Functions of float32 vectors. Native code calls no library, so they are worked out here."""

import math
from collections.abc import Sequence
from typing import Any

from tfl_run.jit.codegen.ir import F32, F64, I32, I64, Value

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the low bits
_WIDE_ROUNDER = 1.5 * 2**52
_LN2 = 355 / 512, math.log(2) - 355 / 512  # the first is so short that its multiples are exact
_LOWEST, _HIGHEST = -86.6, 89.0  # of exponents: about ln(2**-125), and past the largest float
# Fitted to exp(r) on |r| <= ln(2) / 2, with a relative error below 1e-7.
_EXP = (1, 0.999999707, 0.499991495, 0.166676362, 0.0418979303, 0.00829031464)
# Likewise to (exp(r) - 1) / r, with an error below 2e-8.
_EXPM1 = (1, 0.499999981, 0.166665432, 0.0416672018, 0.00836658044, 0.00138825102)
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041F  # its first 196 bits
# In pieces so short that their products with a float32 are exact in float64.
_PIECES = [(_TWO_OVER_PI >> 196 - bits) % 2**28 / 2**bits for bits in range(28, 197, 28)]


def exp(x: Value) -> Any:
    """Within about 2e-7 of its value, and 0 for the smallest floats."""
    r, half_power = _reduced(x.at_most(_HIGHEST), _LN2)
    doubled = _polynomial(r, [2 * c for c in _EXP])
    return x.like(0).where(x < _LOWEST, doubled * half_power)


def expm1(x: Value) -> Any:
    return _half_expm1(x.at_most(_HIGHEST), is_negative=False) * 2


def negative_expm1(x: Value) -> Any:
    return _half_expm1(x, is_negative=True) * 2


def tanh(x: Value) -> Any:
    half = _half_expm1(x.intrinsic("fabs") * -2, is_negative=True)
    return (half / (half + 1)).intrinsic("copysign", x)


def _half_expm1(x: Value, is_negative: bool) -> Any:
    """Beside the -1, a small power needs few digits, so ln 2 can be taken in one part."""
    r, half_power = _reduced(x.at_least(_LOWEST), [math.log(2)] if is_negative else _LN2)
    return (_polynomial(r, _EXPM1) * r).intrinsic("fmuladd", half_power, half_power - 0.5)


def _reduced(x: Value, ln2: Sequence[float]) -> tuple[Value, Value]:
    """With x = n ln 2 + r and |r| <= ln(2) / 2: r, and 2**(n - 1), since 2**128 is no float.
    They mean nothing for an x beyond the lowest and the highest exponent."""
    lifted = x.intrinsic("fmuladd", 1 / math.log(2), _ROUNDER + 126)
    n = lifted - (_ROUNDER + 126)
    for part in ln2:
        x = n.intrinsic("fmuladd", -part, x)
    return x, (lifted.view(I32) << 23).view(F32)


def log(x: Value) -> Any:
    return _wide_log(x.astype(F64)).astype(F32)


def _wide_log(x: Value) -> Value:
    """With x = m * 2**n, m within a factor of sqrt(2) of 1: n ln 2 + 2 atanh((m - 1) / (m + 1))."""
    n = x.view(I64) - x.like(math.sqrt(0.5)).view(I64) >> 52
    m = (x.view(I64) - (n << 52)).view(F64)
    s = (m - 1) / (m + 1)
    result: Value = _polynomial(s * s, [2 / (2 * k + 1) for k in range(7)]) * s
    result = x.where(x.equals(math.inf), result + n.astype(I32).astype(F64) * math.log(2))
    return result.where(x > 0, x.like(-math.inf).where(x.equals(0), math.nan))


def power(x: Value, y: Value) -> Any:
    """exp(y log |x|) in float64. A negative x has a power only if y is a whole number."""
    wide = y.astype(F64)
    exponent = (wide * _wide_log(x.intrinsic("fabs").astype(F64))).clip(-150, 150)
    lifted = exponent * (1 / math.log(2)) + (_WIDE_ROUNDER + 1023)
    r = exponent - (lifted - (_WIDE_ROUNDER + 1023)) * math.log(2)
    series = _polynomial(r, [1 / math.factorial(k) for k in range(10)])
    size = (series * (lifted.view(I64) << 52).view(F64)).astype(F32)
    is_one = y.equals(0) | x.equals(1) | (x.equals(-1) & y.intrinsic("fabs").equals(math.inf))
    is_whole = rint(y).equals(y)
    signed = size.intrinsic("copysign", x).where(is_whole & rint(y * 0.5).differs(y * 0.5), size)
    is_real = is_whole | (x >= 0) | x.equals(-math.inf)
    return size.like(1).where(is_one, signed.where(is_real, math.nan))


def sin(x: Value, quarter_turns: int = 0) -> Any:
    """With x = n pi/2 + r: the sine or the cosine of r, by the last two bits of n. Whole turns
    are taken out of each piece's product, so that even the largest x keeps its digits."""
    circles = [x.astype(F64) * (piece / 4) for piece in _PIECES]
    first, *others = (each - rint(each) for each in circles)
    quarters = sum(others, first) * 4
    lifted = quarters + _WIDE_ROUNDER
    turns = lifted.view(I64) + quarter_turns
    r = (quarters - (lifted - _WIDE_ROUNDER)) * (math.pi / 2)
    cosine, sine = (
        _polynomial(r * r, [(-1) ** k / math.factorial(2 * k + odd) for k in range(6)])
        for odd in range(2)
    )
    size = cosine.where((turns & 1).differs(0), sine * r)
    result = (size * -1).where((turns & 2).differs(0), size).astype(F32)
    return result if quarter_turns else x.where(x.equals(0), result)  # -0 keeps its sign


def cos(x: Value) -> Any:
    return sin(x, 1)


def rint(x: Value) -> Any:
    """For float64 too. From this limit on, all floats are whole; adding it rounds the others."""
    size, limit = x.intrinsic("fabs"), 2.0 ** (23 if x.dtype == F32 else 52)
    return (size + limit - limit).where(size < limit, size).intrinsic("copysign", x)


def floor(x: Value) -> Any:
    nearest = rint(x)
    return (nearest - 1).where(nearest > x, nearest)


def ceil(x: Value) -> Any:
    return floor(x * -1) * -1


def trunc(x: Value) -> Any:
    return floor(x.intrinsic("fabs")).intrinsic("copysign", x)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """From the constant term up."""
    result = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result.intrinsic("fmuladd", x, coefficient)
    return result
