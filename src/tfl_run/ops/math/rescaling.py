"""The last step of a quantised operator: from a wide integer or a real value to a stored one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfl_run.arithmetic import tables
from tfl_run.arithmetic.fixed_point import wide, wrap
from tfl_run.arithmetic.multiplier import Multiplier
from tfl_run.arithmetic.rounding import round_half_away, saturating_cast
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel
from tfl_run.ops.math.tabulation import Function
from tfl_run.ops.node import TensorSpec
from tfl_run.schema.types import INT16


def scale32(x: TensorSpec) -> np.float32:
    return np.float32(x.scale)


def multiplier_for(real: Any, output: TensorSpec) -> Multiplier:
    if not 0 <= real < 2**30:
        raise InvalidModel(
            f"the scale of {output}, {output.scale:g}, asks for a factor of {real:g}"
        )
    return Multiplier.of(real)


def centring(x: TensorSpec) -> Function:
    """From stored values to their distance from the zero point, in a new int64 array."""
    zero_point = wide(x.zero_point)
    return lambda stored: np.subtract(stored, zero_point, dtype=np.int64)


def scaling(multiplier: Multiplier) -> Function:
    """`multiplier.apply` for int64 arrays of 32-bit values, in a third of the NumPy calls.

    The two roundings are one floor: with p = x * significand, and a right shift of s > 0, the
    result is (p + 2**30 + 2**(30 + s) - (2**31 if p < 0)) >> (31 + s).
    """
    significand, shift = multiplier.significand, int(multiplier.shift)
    if shift >= 0:
        return lambda x: (wrap(x << shift) * significand + 2**30) >> 31
    halves, bits = wide(2**30 + 2 ** (30 - shift)), wide(31 - shift)

    def scale(x: Array) -> Array:
        product: Array = x * significand
        below_zero = product >> _SIGN_BIT
        below_zero &= _MINUS_2_TO_31
        product += below_zero
        product += halves
        product >>= bits
        return product

    return scale


_SIGN_BIT, _MINUS_2_TO_31 = wide(63), wide(-(2**31))


def storing(output: TensorSpec, clamp: tuple[int, int] | None = None) -> Function:
    """From steps of the output's scale, in an int64 array that it may overwrite, to its values."""
    bounds, dtype = np.iinfo(output.dtype), output.dtype
    low, high = map(wide, clamp or (bounds.min, bounds.max))
    zero_point = wide(output.zero_point)

    def store(steps: Array) -> Array:
        steps += zero_point
        return steps.clip(low, high, out=steps).astype(dtype)

    return store


def rescaling(
    multiplier: Multiplier, output: TensorSpec, clamp: tuple[int, int] | None = None
) -> Function:
    scale, store = scaling(multiplier), storing(output, clamp)
    return lambda x: store(scale(x))


def requantizing(
    x: TensorSpec, multiplier: Multiplier, output: TensorSpec, clamp: tuple[int, int] | None = None
) -> Function:
    centre, rescale = centring(x), rescaling(multiplier, output, clamp)
    return lambda stored: rescale(centre(stored))


def power_of_two(x: TensorSpec) -> int | None:
    """The exponent of a scale that LiteRT takes for a power of two, which need not be exact."""
    exponent = float(np.log2(x.scale))
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def rounded_once(function: Callable[[Array], Array], x: Array) -> Array:
    """A float32 function that is the same on every CPU, which NumPy's own are not."""
    return function(x.astype(np.float64)).astype(np.float32)


def through_reals(function: Function, x: TensorSpec, output: TensorSpec) -> Function:
    """Apply a float32 function as LiteRT's tables do: at each 8-bit value, or along 512 lines."""
    if x.type == INT16:
        ends = tables.interpolation_table(
            function, x.scale, x.zero_point, output.scale, output.zero_point, np.float32
        )
        return lambda stored: tables.interpolate(ends, stored)

    def apply(stored: Array) -> Array:
        real = function((stored.astype(np.float32) - x.zero_point) * scale32(x))
        steps = round_half_away(real * (np.float32(1) / scale32(output)))
        return saturating_cast(steps + output.zero_point, output.dtype)

    return apply
