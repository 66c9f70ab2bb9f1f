"""What follows the sums of products: the bias, then the activation or the requantisation."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from tfl_run.alignment import aligned
from tfl_run.arithmetic.requantization import Requantization
from tfl_run.arrays import Array
from tfl_run.backends.numpy.maps import clamp_for
from tfl_run.backends.numpy.replay import Recorder
from tfl_run.backends.numpy.requantize import LinearRequantizer, requantizer
from tfl_run.ops.forms.linear import Clamp

_TILE = 8192  # NumPy copies a broadcast operand to a buffer if its rows are shorter than this
_FEW = 1024  # up to this many values, the number of calls matters more than the work in each


class Epilogue:
    """This one leaves the sums as they are."""

    dtype: np.dtype[Any] = np.dtype(np.float32)
    """The type that holds the results."""

    def record(self, recorder: Recorder, sums: Array, results: Array) -> None:
        """Both are flat, run through the channels again and again, and may be one array."""
        if sums is not results:
            recorder.copy(results, sums)

    def whole(self, recorder: Recorder, sums: Array) -> Array:
        """A stage that finishes all sums in one go."""
        results = recorder.result(sums.shape, self.dtype)
        self.record(recorder, sums.reshape(-1), results.reshape(-1))
        return results


Epilogues: TypeAlias = Callable[[int], Epilogue]
"""Makes an epilogue for an output of this many values."""


def integer_epilogues(requantization: Requantization, offsets: Array, bound: Array) -> Epilogues:
    """For accumulators that are `offsets` plus sums of at most `bound`, channel by channel."""
    line = requantizer(requantization, offsets, bound)
    if line is None:
        return lambda size: _Definition(requantization, offsets)
    return partial(_Line, requantization, line)


class _PerChannel:
    """A constant for each channel, repeated until NumPy works through it at full speed."""

    def __init__(self, values: Array) -> None:
        self._values = self._tiled = values
        self._is_uniform = values.min() == values.max()

    def record(self, recorder: Recorder, combine: np.ufunc, y: Array) -> None:
        """y = combine(y, constants)"""
        if self._is_uniform and y.size > _FEW:
            recorder.call(combine, y, self._values[0, ...], y)
            return
        channels = len(self._values)
        rows = max(y.size // max(_TILE, channels), 1)
        length = y.size // channels // rows * channels
        tiled = self._tiled
        if len(tiled) < length:
            tiled = self._tiled = aligned(np.tile(self._values, length // channels))
        body, rest = y[: rows * length], y[rows * length :]
        body = body.reshape(rows, length) if rows > 1 else body
        recorder.call(combine, body, tiled[:length], body)
        if rest.size:
            self.record(recorder, combine, rest)


def record_clamp(recorder: Recorder, y: Array, low: float, high: float) -> None:
    bounds = np.array(low, y.dtype), np.array(high, y.dtype)
    recorder.call(clamp_for(*bounds, y.size), y, *bounds, y)


class FloatEpilogue(Epilogue):
    def __init__(self, bias: Array | None, clamp: Clamp | None) -> None:
        self._bias = _PerChannel(bias) if bias is not None and bias.any() else None
        self._clamp = clamp

    def record(self, recorder: Recorder, sums: Array, results: Array) -> None:
        super().record(recorder, sums, results)
        if self._bias is not None:
            self._bias.record(recorder, np.add, results)
        if self._clamp:
            record_clamp(recorder, results, *self._clamp)


class _Definition(Epilogue):
    def __init__(self, requantization: Requantization, offsets: Array) -> None:
        self.dtype = requantization.dtype
        self._requantization, self._offsets = requantization, offsets

    def record(self, recorder: Recorder, sums: Array, results: Array) -> None:
        recorder.call(self._apply, sums.reshape(-1, len(self._offsets)), results)

    def _apply(self, sums: Array, results: Array) -> None:
        results[...] = self._requantization.apply(sums.astype(np.int64) + self._offsets).ravel()


class _Line(Epilogue):
    """Values are lifted above zero, where the cast to an integer type is a floor."""

    def __init__(self, requantization: Requantization, line: LinearRequantizer, size: int) -> None:
        low, high, bits = requantization.low, requantization.high, 8 * requantization.dtype.itemsize
        self._holder: np.dtype[Any]
        if size <= _FEW and bits == 8:
            # One look-up clamps, drops the lift, and gives the type that the next layer sums in.
            lift, self._holder = -low, np.dtype(np.intp)
            self._table: Array | None = np.arange(low, high + 1, dtype=self.dtype)
        else:
            # The cast to the output's type drops this lift.
            lift, self._table, self.dtype = 2**bits, None, requantization.dtype
            self._holder = np.dtype(np.int16 if line.peak + 2 * lift < 2**15 else np.int32)
        self._range = low + lift, high + lift
        base = requantization.zero_point + lift
        self._slope = _PerChannel(line.slope)
        self._second = None
        if line.second_slope is None:
            self._intercept = _PerChannel(line.intercept + base)
        else:
            self._intercept = _PerChannel(line.intercept)
            self._second = _PerChannel(line.second_slope), np.array(base + 0.5)

    def record(self, recorder: Recorder, sums: Array, results: Array) -> None:
        y = recorder.cast("line", sums, np.float64)
        self._slope.record(recorder, np.multiply, y)
        self._intercept.record(recorder, np.add, y)
        if self._second is not None:
            recorder.call(np.floor, y, y)
            self._second[0].record(recorder, np.multiply, y)
            recorder.call(np.add, y, self._second[1], y)
        lifted = recorder.cast("lifted", y, self._holder)
        if self._table is not None:
            recorder.call(self._table.take, lifted, None, results, "clip")
        else:
            record_clamp(recorder, lifted, *self._range)
            recorder.copy(results, lifted)
