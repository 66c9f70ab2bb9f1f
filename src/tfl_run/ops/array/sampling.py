"""Which input pixels, along one axis, each pixel of a resized image is made from."""

from typing import Any, NamedTuple

import numpy as np

from tfl_run.arithmetic.rounding import clamp, round_half_away
from tfl_run.arrays import Array

FIXED_POINT_BITS = 10
_HALF = np.float32(0.5)


class Taps(NamedTuple):
    """For each output pixel, the indices of its two neighbours in the input, and their weights."""

    lower: Array
    upper: Array
    lower_weight: Array
    upper_weight: Array

    def fraction_bits(self) -> int:
        """How many bits after the point the weights need, or 32 for that many or more."""
        scaled = self.upper_weight.astype(np.float64) * 2**32
        if (scaled % 1).any():
            return 32
        used = int(np.bitwise_or.reduce(scaled.astype(np.int64))) | 2**32
        return 33 - (used & -used).bit_length()

    def as_integers(self, bits: int, dtype: np.dtype[Any]) -> "Taps":
        """With weights that lie in 0..2**bits and add up to that."""
        share = np.where(self.lower == self.upper, 0, self.upper_weight) * 2**bits
        return Taps(self.lower, self.upper, (2**bits - share).astype(dtype), share.astype(dtype))

    def as_matrices(self, height: int) -> list[tuple[slice, slice, Array]]:
        """For each `height` outputs: those, the inputs they draw on, and the weights between."""
        bands = []
        for start in range(0, len(self.lower), height):
            band = slice(start, start + height)
            lower, upper = self.lower[band], self.upper[band]
            first, outputs = lower[0], np.arange(len(lower))
            matrix = np.zeros((len(lower), upper[-1] + 1 - first), np.float32)
            matrix[outputs, lower - first] = self.lower_weight[band]
            matrix[outputs, upper - first] += self.upper_weight[band]
            bands.append((band, slice(int(first), int(upper[-1]) + 1), matrix))
        return bands


class Sampling(NamedTuple):
    """Each method takes the axis's size in the input and in the output."""

    align_corners: bool
    half_pixel_centers: bool

    def nearest(self, old: int, new: int) -> Array:
        positions = self._centres(old, new)
        indices = round_half_away(positions) if self.align_corners else np.floor(positions)
        return np.asarray(np.minimum(indices.astype(np.intp), old - 1))

    def float_taps(self, old: int, new: int) -> Taps:
        centres = self._centres(old, new)
        return _taps(centres - _HALF if self.half_pixel_centers else centres, old)

    def fixed_taps(self, old: int, new: int) -> Taps:
        """The step between pixels is rounded to 10 bits, so its error grows along the axis."""
        one = 1 << FIXED_POINT_BITS
        old_span, new_span = self._spans(old, new)
        step = (one * old_span + new_span // 2) // new_span
        start = step // 2 - one // 2 if self.half_pixel_centers else 0
        return _taps((np.arange(new, dtype=np.int64) * step + start) / one, old)

    def _spans(self, old: int, new: int) -> tuple[int, int]:
        return (old - 1, new - 1) if self.align_corners and new > 1 else (old, new)

    def _centres(self, old: int, new: int) -> Array:
        old_span, new_span = self._spans(old, new)
        pixels = np.arange(new).astype(np.float32)
        if self.half_pixel_centers:
            pixels += _HALF
        return pixels * (np.float32(old_span) / np.float32(new_span))


def _taps(positions: Array, size: int) -> Taps:
    lower, upper = (
        clamp(nearby(positions).astype(np.intp), 0, size - 1) for nearby in (np.floor, np.ceil)
    )
    share = positions - lower.astype(positions.dtype)
    return Taps(lower, upper, 1 - share, share)
