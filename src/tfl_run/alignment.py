"""Arrays that start on a cache line, so that no vector load straddles two."""

from typing import Any

import numpy as np

from tfl_run.arrays import Array, Shape

CACHE_LINE = 64


def aligned_in(buffer: Array, shape: Shape, dtype: Any) -> Array:
    """`buffer` must have a line to spare."""
    return np.ndarray(shape, dtype, buffer, -address_of(buffer) % CACHE_LINE)


def allocate(size: int) -> Array:
    return aligned_in(np.zeros(size + CACHE_LINE, np.uint8), (size,), np.uint8)


def aligned(values: Array) -> Array:
    """A contiguous copy."""
    copy = aligned_in(np.empty(values.nbytes + CACHE_LINE, np.uint8), values.shape, values.dtype)
    copy[...] = values
    return copy


def address_of(values: Array) -> int:
    address: int = values.__array_interface__["data"][0]
    return address


def in_lines(size: int) -> int:
    return size + -size % CACHE_LINE
