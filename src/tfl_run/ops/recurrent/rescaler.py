"""`Multiplier.apply` in five array operations, for the small arrays of a single time step."""

from typing import Any

import numpy as np

from tfl_run.arithmetic.fixed_point import wide, wrap
from tfl_run.arithmetic.multiplier import Multiplier
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel
from tfl_run.ops.node import TensorSpec

_ZERO = wide(0)


class Rescaler:
    """Scales int64 arrays of 32-bit values. `subject` is the tensor to blame for a bad factor.

    Shifting twice is shifting once, so both roundings become one offset ahead of one shift: 2**30
    for the high multiply, and 2**31 times half of the final divisor, less one for a negative value.
    """

    def __init__(self, real: Any, subject: TensorSpec) -> None:
        if not (largest := np.max(real)) < 2**30:
            raise InvalidModel(f"the scales around {subject} give the factor {largest:g}")
        self.multiplier = Multiplier.of(real)
        left, right = np.maximum(self.multiplier.shift, 0), np.maximum(-self.multiplier.shift, 0)
        half = wide(1) << right >> 1
        self._left = wide(left) if left.any() else None
        self._offset = wide(2**30 + (half << 31))
        self._offset_if_negative = wide(2**30 + (np.maximum(half - 1, 0) << 31))
        self._bits = wide(31 + right)

    def __call__(self, x: Array) -> Array:
        if self._left is not None:
            x = wrap(x << self._left)
        scaled: Array = x * self.multiplier.significand
        scaled += np.where(x < _ZERO, self._offset_if_negative, self._offset)
        scaled >>= self._bits
        return scaled

    def ties_upward(self, x: Array) -> Array:
        """With the second rounding's ties upward, too, as LiteRT's vector code has them."""
        shifted = wrap(x if self._left is None else x << self._left)
        return wide((shifted * self.multiplier.significand + self._offset) >> self._bits)
