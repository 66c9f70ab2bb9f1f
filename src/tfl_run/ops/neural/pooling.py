"""AVERAGE_POOL_2D, MAX_POOL_2D and L2_POOL_2D. Padding is left out of every window.

A window is a rectangle, so rows are pooled first and columns after.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from tfl_run.arithmetic.products import exact_dtype
from tfl_run.arithmetic.windows import PADDINGS, Axis, Window, output_sizes, window
from tfl_run.arrays import Array
from tfl_run.ops.activation import fused_activation, quantized_range, real_range
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT8, INT16, UINT8

Statistic = Literal["average", "max", "l2"]


@dataclass(frozen=True)
class Pool:
    """The `pool` of a prepared kernel: y = clamp(statistic of the window's values, low, high).

    Integer forms work on stored values and ignore scales. Their average is the sum over the
    number of positions inside the input, with ties away from zero. "l2" is the root mean square.
    """

    statistic: Statistic
    window: Window
    low: float
    high: float


class _Pooling(Kernel):
    statistic: ClassVar[Statistic]

    def init(self, options: Options) -> None:
        self.padding = options.text("padding", "SAME", choices=PADDINGS)
        self.strides = [options.integer(f"stride_{name}", 0, minimum=1) for name in "hw"]
        self.taps = [options.integer(f"filter_{n}", 0, minimum=1) for n in ("height", "width")]
        self.activation = fused_activation(options)

    def prepare(self, node: Node) -> None:
        x = node.inputs[0].require(rank=4)
        output = node.outputs[0].require(type=x.type)
        axes = window(self.padding, x.shape[1:3], self.taps, self.strides)
        node.resize_output(0, (x.shape[0], *output_sizes(axes), x.shape[3]))
        self.pool = Pool(self.statistic, axes, *self._clamp(output))
        area = math.prod(min(axis.taps, axis.input_size) for axis in axes)
        self.multiply_adds = output.size * area
        self.dtype = x.dtype
        if not output.size:
            node.set_output(0, np.empty(output.shape, output.dtype))
            return
        self._ends = np.array(self.pool.low, x.dtype), np.array(self.pool.high, x.dtype)
        self._is_global = output_sizes(axes) == (1, 1)
        self._region = (slice(None), *(slice(axis.taps - axis.before) for axis in axes))
        if self.statistic != "max":
            self._summed = (
                x.dtype if x.type == FLOAT32 else exact_dtype(area * 256**x.dtype.itemsize)
            )
            down, across = (np.subtract(*axis.inside()[::-1]) for axis in axes)
            counts = np.multiply.outer(down, across)[..., None]
            counts = counts[0, 0, 0, ...] if counts.min() == counts.max() else counts
            self._counts = counts.astype(np.float32 if x.type == FLOAT32 else np.float64)

    def _clamp(self, output: TensorSpec) -> tuple[float, float]:
        if output.type == FLOAT32:
            return real_range(self.activation)
        if self.activation == "NONE":
            return np.iinfo(output.dtype).min, np.iinfo(output.dtype).max
        return quantized_range(self.activation, output)

    def _reduce(self, x: Array, combine: np.ufunc, dtype: Any, initial: float) -> Array:
        if self._is_global:
            pooled: Array = combine.reduce(x[self._region], (1, 2), dtype, keepdims=True)
            return pooled
        for position, axis in enumerate(self.pool.window, 1):
            x = _reduce_along(x, position, axis, combine, dtype, initial)
        return x

    def _activated(self, y: Array) -> Array:
        return y if self.activation == "NONE" else y.clip(*self._ends, y)


def _reduce_along(
    x: Array, position: int, axis: Axis, combine: np.ufunc, dtype: Any, initial: float
) -> Array:
    leading = (slice(None),) * position
    y = np.empty((*x.shape[:position], axis.output_size, *x.shape[position + 1 :]), dtype)
    y.fill(initial)
    first = max(axis.before - (axis.output_size - 1) * axis.stride, 0)
    for tap in range(first, min(axis.taps, axis.before + axis.input_size)):
        windows, positions = axis.overlap(tap)
        part = y[(*leading, windows)]
        combine(part, x[(*leading, positions)], out=part)
    return y


@builtin("MAX_POOL_2D", inputs=1, types=(FLOAT32, INT8, UINT8, INT16))
class MaxPool2D(_Pooling):
    statistic = "max"

    def invoke(self, x: Array) -> Array:
        """As in LiteRT, a NaN never wins."""
        if self.dtype.kind == "f":
            return self._activated(self._reduce(x, np.fmax, self.dtype, np.finfo(self.dtype).min))
        return self._activated(self._reduce(x, np.maximum, self.dtype, self.pool.low))


@builtin("AVERAGE_POOL_2D", inputs=1, types=(FLOAT32, INT8, UINT8, INT16))
class AveragePool2D(_Pooling):
    statistic = "average"

    def invoke(self, x: Array) -> Array:
        sums = self._reduce(x.astype(self._summed, copy=False), np.add, self._summed, 0)
        if self.dtype.kind == "f":
            sums /= self._counts
            return self._activated(sums)
        # A float64 quotient of such integers is a tie only if the true one is.
        means = sums.astype(np.float64) / self._counts
        means += np.copysign(0.5, means)
        return self._activated(means.astype(self.dtype))


@builtin("L2_POOL_2D", inputs=1, types=(FLOAT32,))
class L2Pool2D(_Pooling):
    statistic = "l2"

    def invoke(self, x: Array) -> Array:
        return self._activated(np.sqrt(self._reduce(x * x, np.add, self.dtype, 0) / self._counts))
