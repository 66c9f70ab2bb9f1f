"""From a layer's accumulators to its stored outputs: the definition."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tfl_run.arithmetic import fixed_point
from tfl_run.arithmetic.multiplier import Multiplier
from tfl_run.arithmetic.rounding import clamp, round_half_away
from tfl_run.arrays import Array

RoundingKind = Literal["double", "wide", "float"]


@dataclass(frozen=True, eq=False)
class Requantization:
    """stored = clamp(round(accumulator * factor) + zero_point, low, high)

    An accumulator includes the bias. Its last axis is the channel. `rounding` is one of:

    - "double": `multiplier.apply`, on a 32-bit accumulator;
    - "wide": `multiplier.apply_wide`, on a 64-bit accumulator;
    - "float": the float64 product with `factor` itself, ties away from zero.
    """

    factor: Array
    """input scale * weight scale / output scale in float64: one, or one for each channel."""
    rounding: RoundingKind
    zero_point: int
    low: int
    high: int
    dtype: np.dtype[Any]

    @cached_property
    def multiplier(self) -> Multiplier:
        return Multiplier.of(self.factor)

    def scale(self, accumulators: Array) -> Array:
        """round(accumulator * factor), int64 to int64."""
        if self.rounding == "double":
            return self.multiplier.apply(accumulators)
        if self.rounding == "wide":
            return self.multiplier.apply_wide(accumulators)
        return fixed_point.wide(
            clamp(round_half_away(accumulators * self.factor), -(2.0**31), 2.0**31 - 1)
        )

    def apply(self, accumulators: Array) -> Array:
        stored = self.scale(accumulators) + self.zero_point
        return clamp(stored, self.low, self.high).astype(self.dtype)
