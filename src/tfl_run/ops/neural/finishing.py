"""What follows the sums of products: the bias, then the activation or the requantisation.

A finisher is made for sums of one shape, whose elements run through the channels again and again.
It may overwrite them. Its result has their shape, and gives the output when cast to its type.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from tfl_run.arithmetic.requantization import Requantization
from tfl_run.arithmetic.staircase import Staircase, staircase
from tfl_run.arrays import Array, Shape
from tfl_run.ops.activation import real_range

Finisher: TypeAlias = Callable[[Array], Array]
Finishers: TypeAlias = Callable[[Shape], Finisher]

_TILE = 8192  # NumPy copies a broadcast operand to a buffer if its rows are shorter than this
_FEW = 512  # up to here, the number of calls matters more than the work in each

_FLOAT64, _INTP = np.dtype(np.float64), np.dtype(np.intp)


def float_finishers(bias: Array, activation: str) -> Finishers:
    return partial(_float_finisher, bias, *real_range(activation))


def integer_finishers(requantization: Requantization, offsets: Array, reach: Array) -> Finishers:
    """For accumulators that are `offsets` plus sums of at most `reach`, channel by channel."""
    line = staircase(requantization, offsets, reach)
    if line is not None:
        return partial(_line_finisher, requantization, line)

    def by_definition(sums: Array) -> Array:
        accumulators = sums.reshape(-1, len(offsets)).astype(np.int64) + offsets
        return requantization.apply(accumulators).reshape(sums.shape)

    return lambda shape: by_definition


def _float_finisher(bias: Array, low: float, high: float, shape: Shape) -> Finisher:
    tile = _tile_shape(shape, len(bias))
    biases = _tiled(bias, tile) if bias.any() else None
    lows, highs = np.array(low, np.float32), np.array(high, np.float32)
    # `maximum` is quicker than `clip`, but only against a whole array.
    zeros = np.zeros(tile, np.float32) if high == np.inf and low == 0 else None
    is_whole, is_clamped = tile == shape, low > -np.inf

    def finish(sums: Array) -> Array:
        y = sums if is_whole else sums.reshape(-1, *tile)
        if biases is not None:
            np.add(y, biases, y)
        if zeros is not None:
            np.maximum(y, zeros, out=y)
        elif is_clamped:
            y.clip(lows, highs, y)
        return y if is_whole else y.reshape(shape)

    return finish


def _line_finisher(requantization: Requantization, line: Staircase, shape: Shape) -> Finisher:
    """Values are lifted above zero, where the cast to an integer type is a floor."""
    low, high, dtype = requantization.low, requantization.high, requantization.dtype
    tile = _tile_shape(shape, len(line.slope))
    is_whole = tile == shape
    holder: np.dtype[np.integer]
    if math.prod(shape) <= _FEW and dtype.itemsize == 1:
        # One look-up clamps and narrows.
        lift, holder, table = -low, _INTP, np.arange(low, high + 1).astype(dtype)
    else:
        # The cast to the output's type drops this lift.
        lift, table = 256**dtype.itemsize, None
        holder = np.dtype(np.int16 if line.peak + 2 * lift < 2**15 else np.int32)
    lows, highs = np.array(low + lift, holder), np.array(high + lift, holder)
    base = requantization.zero_point + lift
    slopes = _tiled(line.slope, tile)
    if line.second_slope is None:
        intercepts, second_slopes = _tiled(line.intercept + base, tile), None
    else:
        intercepts, second_slopes = _tiled(line.intercept, tile), _tiled(line.second_slope, tile)
    second_intercept = np.array(base + 0.5)

    def finish(sums: Array) -> Array:
        y = (sums if is_whole else sums.reshape(-1, *tile)).astype(_FLOAT64)
        np.multiply(y, slopes, y)
        np.add(y, intercepts, y)
        if second_slopes is not None:
            np.floor(y, y)
            np.multiply(y, second_slopes, y)
            np.add(y, second_intercept, y)
        lifted = y.astype(holder)
        if table is not None:
            return table.take(lifted, None, None, "clip")
        lifted.clip(lows, highs, lifted)
        return lifted if is_whole else lifted.reshape(shape)

    return finish


def _tile_shape(shape: Shape, channels: int) -> Shape:
    """The shape for per-channel constants: that of the sums, or a row that divides them."""
    pixels = math.prod(shape) // channels
    for repeats in range(min(pixels * channels // _TILE, pixels, 64), 1, -1):
        if pixels % repeats == 0:
            return (pixels // repeats * channels,)
    return shape if pixels * channels <= 8 * _TILE else (channels,)


def _tiled(values: Array, shape: Shape) -> Array:
    if values.min() == values.max():
        return np.array(values[0])
    tiled = np.empty(shape, values.dtype)
    tiled.reshape(-1, len(values))[:] = values
    return tiled
