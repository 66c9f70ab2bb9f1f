"""AVERAGE_POOL_2D, MAX_POOL_2D and L2_POOL_2D. Padding is left out of every window.

A window is a rectangle, so rows are pooled first and columns after.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from tfl_run.arithmetic.products import exact_dtype
from tfl_run.arithmetic.windows import PADDINGS, Axis, Window, output_sizes, window
from tfl_run.arrays import Array
from tfl_run.ops.activation import fused_activation, quantized_range, real_range
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.neural.finishing import record_clamp
from tfl_run.ops.neural.tape import Recorder, Tape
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
        if not output.size:
            node.set_output(0, np.empty(output.shape, output.dtype))
            return
        self._shape, self._dtype = output.shape, x.dtype
        self._summed = x.dtype if x.type == FLOAT32 else exact_dtype(area * 256**x.dtype.itemsize)
        self.invoke = Tape([self._record], x.shape, x.dtype, x.dtype)

    def _clamp(self, output: TensorSpec) -> tuple[float, float]:
        if output.type == FLOAT32:
            return real_range(self.activation)
        if self.activation == "NONE":
            return np.iinfo(output.dtype).min, np.iinfo(output.dtype).max
        return quantized_range(self.activation, output)

    def _record(self, recorder: Recorder, x: Array) -> Array:
        y = recorder.result(self._shape, self._dtype)
        self._record_statistic(recorder, x, y)
        if self.activation != "NONE":
            record_clamp(recorder, y.reshape(-1), self.pool.low, self.pool.high)
        return y

    def _record_statistic(self, recorder: Recorder, x: Array, y: Array) -> None:
        raise NotImplementedError

    def _record_mean(self, recorder: Recorder, x: Array, means: Array) -> None:
        sums = recorder.scratch("sums", means.shape, x.dtype)
        down, across = (end - start for start, end in map(Axis.inside, self.pool.window))
        counts = np.multiply.outer(down, across).astype(means.dtype)[..., None]
        if counts.size == 1 and counts.item() == x.shape[1] * x.shape[2]:
            pixels = x.reshape(len(x), -1, x.shape[3])
            recorder.call(np.matmul, np.ones((1, pixels.shape[1]), x.dtype), pixels, sums[:, 0])
        else:
            self._record_reduction(recorder, np.add, 0, x, sums)
        divisor = counts[0, 0, 0, ...] if counts.min() == counts.max() else counts
        recorder.call(np.divide, recorder.cast("line", sums, means.dtype), divisor, means)

    def _record_reduction(
        self, recorder: Recorder, combine: np.ufunc, neutral: float, x: Array, y: Array
    ) -> None:
        down, across = self.pool.window
        rows = recorder.scratch("gathered", (*y.shape[:2], *x.shape[2:]), y.dtype)
        _record_along(recorder, combine, neutral, down, x, rows)
        _record_along(recorder, combine, neutral, across, rows.swapaxes(1, 2), y.swapaxes(1, 2))


def _record_along(
    recorder: Recorder, combine: np.ufunc, neutral: float, axis: Axis, x: Array, y: Array
) -> None:
    """Pool along the second axis, by the taps that fall inside the input at all."""
    recorder.call(y.fill, neutral)
    first = max(axis.before - (axis.output_size - 1) * axis.stride, 0)
    for tap in range(first, min(axis.taps, axis.before + axis.input_size)):
        windows, positions = axis.overlap(tap)
        recorder.call(combine, y[:, windows], x[:, positions], out=y[:, windows])


@builtin("MAX_POOL_2D", inputs=1, types=(FLOAT32, INT8, UINT8, INT16))
class MaxPool2D(_Pooling):
    statistic = "max"

    def _record_statistic(self, recorder: Recorder, x: Array, y: Array) -> None:
        """As in LiteRT, a NaN never wins."""
        lowest = float(np.finfo(y.dtype).min) if y.dtype.kind == "f" else self.pool.low
        self._record_reduction(recorder, np.fmax, lowest, recorder.cast("inputs", x, y.dtype), y)


@builtin("AVERAGE_POOL_2D", inputs=1, types=(FLOAT32, INT8, UINT8, INT16))
class AveragePool2D(_Pooling):
    statistic = "average"

    def _record_statistic(self, recorder: Recorder, x: Array, y: Array) -> None:
        if y.dtype.kind == "f":
            self._record_mean(recorder, x, y)
            return
        # A float64 quotient of such integers is a tie only if the true one is.
        means, halves = (recorder.scratch(name, y.shape, np.float64) for name in ("line", "lifted"))
        self._record_mean(recorder, recorder.cast("inputs", x, self._summed), means)
        recorder.call(np.copysign, np.array(0.5), means, halves)
        recorder.call(np.add, means, halves, means)
        recorder.copy(y, means)


@builtin("L2_POOL_2D", inputs=1, types=(FLOAT32,))
class L2Pool2D(_Pooling):
    statistic = "l2"

    def _record_statistic(self, recorder: Recorder, x: Array, y: Array) -> None:
        recorder.call(np.square, x, x)
        self._record_mean(recorder, x, y)
        recorder.call(np.sqrt, y, y)
