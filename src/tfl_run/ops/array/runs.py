"""Quicker copies of many short runs of values.

NumPy spends a call of its inner loop on each run. Seen as one opaque element, a run is instead
moved by that loop, which is up to ten times as fast.
"""

from typing import Any

import numpy as np

from tfl_run.arrays import Array

_FEWEST_RUNS = 256
_LONGEST_RUN = 128  # bytes


def worth_viewing(count: int, longest: int, dtype: np.dtype[Any]) -> bool:
    """For `count` runs of up to `longest` values."""
    is_short = 1 < longest <= _LONGEST_RUN // dtype.itemsize
    return count >= _FEWEST_RUNS and is_short and not dtype.hasobject


def run_type(length: int, dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype((np.void, length * dtype.itemsize))


def as_runs(x: Array, run: np.dtype[Any]) -> Array:
    return x.ravel().view(run)
