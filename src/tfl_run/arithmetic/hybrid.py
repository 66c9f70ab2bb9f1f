"""Hybrid operators have float inputs and integer weights, and quantise each input row on the fly.

The quantised values come back as whole numbers in float32, ready for a BLAS product.
"""

import numpy as np

from tfl_run.arithmetic.rounding import clamp, round_half_away
from tfl_run.arrays import Array


def quantize_rows(rows: Array, asymmetric: bool) -> tuple[Array, Array]:
    """For a float32 matrix: `q - zero_point`, and each row's float32 scale as a column."""
    return _asymmetric(rows) if asymmetric else _symmetric(rows)


def _symmetric(rows: Array) -> tuple[Array, Array]:
    """The largest magnitude becomes 127. A row of zeros gets the scale 1."""
    largest = np.abs(rows).max(axis=1, keepdims=True, initial=0)
    largest[largest == 0] = 127
    return clamp(round_half_away(rows * (127 / largest)), -127, 127), largest / 127


def _asymmetric(rows: Array) -> tuple[Array, Array]:
    """The range, widened to hold 0, becomes -128..127. The zero point is found in float64."""
    low = rows.min(axis=1, keepdims=True, initial=0).astype(np.float64)
    high = rows.max(axis=1, keepdims=True, initial=0).astype(np.float64)
    scale = np.where(low == high, 1, (high - low) / 255)
    below, above = low / scale, high / scale
    # Either end gives the zero point; the one with the smaller terms gives it more precisely.
    exact = np.where(128 - below < 127 + above, -128 - below, 127 - above)
    zero_point = round_half_away(clamp(exact, -128, 127)).astype(np.float32)
    scale = scale.astype(np.float32)
    quantized = clamp(round_half_away(zero_point + rows * (1 / scale)), -128, 127)
    return quantized - zero_point, scale
