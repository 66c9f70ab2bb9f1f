"""A real factor as a Q0 significand and a power of two, which is how integer kernels rescale."""

from typing import Any, NamedTuple

import numpy as np

from tfl_run.arithmetic import fixed_point
from tfl_run.arithmetic.fixed_point import wide
from tfl_run.arithmetic.rounding import round_half_away
from tfl_run.arrays import Array


class Multiplier(NamedTuple):
    """significand / 2**31 * 2**shift. Both are int64 arrays: of rank 0, or one for each channel."""

    significand: Array
    shift: Array

    @classmethod
    def of(cls, real: Any) -> "Multiplier":
        """LiteRT's `QuantizeMultiplier`. A factor below 2**-32 becomes 0."""
        fraction, shift = np.frexp(np.asarray(real, np.float64))
        significand = wide(round_half_away(fraction * 2.0**31))
        carried = significand == 2**31
        significand, shift = significand >> carried, shift + carried
        vanishes = shift < -31
        return cls(wide(np.where(vanishes, 0, significand)), wide(np.where(vanishes, 0, shift)))

    @property
    def short_significand(self) -> Array:
        """Rounded to 16 bits, so that the factor is about this / 2**15 * 2**shift."""
        return wide(np.minimum((self.significand + 2**15) >> 16, 0x7FFF))

    def apply(self, x: Any) -> Array:
        """Scale int32 values with two roundings: after the high multiply and after the shift."""
        shifted = fixed_point.wrap(wide(x) << np.maximum(self.shift, 0))
        product = fixed_point.multiply(shifted, self.significand)
        return fixed_point.rounding_shift(product, np.maximum(-self.shift, 0))

    def apply_wide(self, x: Any) -> Array:
        """Scale 48-bit values, as 16x8 kernels do: a 16-bit significand, one rounding, ties up."""
        significand, bits = self.short_significand, 15 - self.shift
        return fixed_point.wrap((wide(x) * significand + (wide(1) << (bits - 1))) >> bits)
