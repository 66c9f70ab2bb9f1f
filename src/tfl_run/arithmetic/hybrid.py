"""Hybrid operators have float inputs and integer weights, and quantise each input row on the fly.

The quantised values come back as whole numbers in float32, ready for a BLAS product.
"""

from array import array

import numpy as np

from tfl_run.arithmetic.rounding import clamp, round_half_away
from tfl_run.arrays import Array

# Rounding ties away from zero depends only on trunc(2x). A negative index counts from the end.
_ROUNDED = round_half_away(np.concatenate([np.arange(512), np.arange(-512, 0)]) / 2).astype(
    np.float32
)
_INTP = np.dtype(np.intp)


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
    low, high = row.item(row.argmin()), row.item(row.argmax())
    low, high = 0.0 if low > 0 else low, 0.0 if high < 0 else high
    if not 1e-30 < high - low < 1e30:  # zeros, or values that the table's indices cannot hold
        steps, scales = (_asymmetric if asymmetric else _symmetric)(row.reshape(1, -1))
        return steps.reshape(row.shape), scales.item()
    if not asymmetric:
        largest = max(high, -low)
        return _ROUNDED.take((row * (254 / largest)).astype(_INTP)), _narrowed(largest / 127)
    wide_scale = _narrowed(high - low) / 255
    scale, below = _narrowed(wide_scale), low / wide_scale
    steps = _ROUNDED.take((row * (2 / scale)).astype(_INTP))
    # The zero point matters only if an end is so near a tie that it may round out of range.
    if 0.499 < below % 1 < 0.501:
        steps = _asymmetric(row.reshape(1, -1))[0].reshape(row.shape)
    return steps, scale


def _narrowed(value: float) -> float:
    """`float(np.float32(value))`, only quicker."""
    return array("f", (value,))[0]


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
