"""Hybrid operators have float inputs and integer weights, and quantise each input row on the fly.

The quantised values come back as whole numbers in float32, ready for a BLAS product.
"""

import math

import numpy as np

from tfl_run.arithmetic.rounding import clamp, round_half_away
from tfl_run.arrays import Array

# Rounding ties away from zero depends only on trunc(2x). A negative index counts from the end.
_ROUNDED = round_half_away(np.concatenate([np.arange(512), np.arange(-512, 0)]) / 2).astype(
    np.float32
)


def quantize_rows(rows: Array, asymmetric: bool) -> tuple[Array, Array]:
    """For a float32 matrix: `q - zero_point`, and each row's float32 scale as a column."""
    if len(rows) == 1 and rows.size:
        steps, scale = quantize_row(rows, asymmetric)
        return steps, np.array(scale, np.float32, ndmin=2)
    return _asymmetric(rows) if asymmetric else _symmetric(rows)


def quantize_row(row: Array, asymmetric: bool) -> tuple[Array, float]:
    """The same for one row that is not empty, in a third of the NumPy calls.

    A quotient of float32 values may be formed in float64: rounding it again does no harm.
    """
    low, high = min(row.item(row.argmin()), 0.0), max(row.item(row.argmax()), 0.0)
    if not 1e-30 < high - low < 1e30:  # zeros, or values that the table's indices cannot hold
        steps, scales = (_asymmetric if asymmetric else _symmetric)(row.reshape(1, -1))
        return steps.reshape(row.shape), scales.item()
    if not asymmetric:
        largest = max(high, -low)
        halves = row * (254 / largest)
        return _ROUNDED.take(halves.astype(np.intp)), float(np.float32(largest / 127))
    scale = float(np.float32(high - low)) / 255
    below, above = low / scale, high / scale
    exact = -128 - below if 128 - below < 127 + above else 127 - above
    zero_point = math.copysign((int(2 * abs(exact)) + 1) // 2, exact)
    scale = float(np.float32(scale))
    steps = _ROUNDED.take((row * (2 / scale)).astype(np.intp))
    if abs(exact - zero_point) > 0.499:  # only then can an end be rounded out of range
        steps = clamp(steps, np.float32(-128 - zero_point), np.float32(127 - zero_point))
    return steps, scale


def _symmetric(rows: Array) -> tuple[Array, Array]:
    """The largest magnitude becomes 127. A row of zeros gets the scale 1."""
    largest = np.abs(rows).max(axis=1, keepdims=True, initial=0)
    largest[largest == 0] = 127
    return clamp(round_half_away(rows * (127 / largest)), -127, 127), largest / 127


def _asymmetric(rows: Array) -> tuple[Array, Array]:
    """The range, widened to hold 0, becomes -128..127. The zero point is found in float64."""
    low = rows.min(axis=1, keepdims=True, initial=0).astype(np.float64)
    high = rows.max(axis=1, keepdims=True, initial=0).astype(np.float64)
    scale = np.where(low == high, 1, (high - low).astype(np.float32).astype(np.float64) / 255)
    below, above = low / scale, high / scale
    # Either end gives the zero point; the one with the smaller terms gives it more precisely.
    exact = np.where(128 - below < 127 + above, -128 - below, 127 - above)
    zero_point = round_half_away(clamp(exact, -128, 127)).astype(np.float32)
    scale = scale.astype(np.float32)
    steps = round_half_away(rows * np.where(scale == 0, scale, 1 / scale))
    return clamp(steps, -128 - zero_point, 127 - zero_point), scale
