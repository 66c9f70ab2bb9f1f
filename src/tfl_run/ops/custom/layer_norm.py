"""seq_flow_lite's LayerNorm: (x - mean) / deviation * scale + offset, with scalar scale and offset.

Each float32 step is taken in the original's order, because a uint8 result can hang on the last bit.
"""

import math

import numpy as np

from tfl_run.arithmetic.rounding import round_half_away, saturating_cast
from tfl_run.arrays import Array
from tfl_run.ops.indexing import resolve_axis
from tfl_run.ops.kernel import Kernel, custom
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.types import FLOAT32, INT32, UINT8


@custom("LAYER_NORM", inputs=(3, 4), outputs=1, types=(UINT8, FLOAT32))
@custom("LayerNorm", inputs=(3, 4), outputs=1, types=(UINT8, FLOAT32))
class LayerNorm(Kernel):
    """Inputs: x, scale, offset, and the axes to normalise over (by default the last)."""

    def prepare(self, node: Node) -> None:
        self.x = x = node.inputs[0]
        self.output = node.outputs[0].require(type=x.type)
        node.resize_output(0, x.shape)
        for parameter in (node.inputs[1], node.inputs[2]):
            parameter.require(type=x.type, shape=(1,))
        self.scale, self.offset = (_real(node.value(i), node.inputs[i]) for i in (1, 2))
        listed = [-1]
        if axes := node.inputs.get(3):
            axes.require(type=INT32)
            listed = node.value(3).reshape(-1).tolist()
        self.axes = sorted({resolve_axis(axis, x.rank) for axis in listed}) if x.rank else []
        self.count = math.prod(x.shape[axis] for axis in self.axes)
        if x.size == 0:
            node.set_output(0, np.empty(x.shape, x.dtype))
        elif x.type == FLOAT32:
            self.invoke = self._float
        else:
            self.inverse_step = np.float32(1) / np.float32(self.output.scale)
            self.zero_point = np.float32(self.output.zero_point)
            self.real_values = _real(np.arange(256), x)
            # As in the original, naming the last axis twice takes the general path.
            is_last_axis = len(listed) == 1 and self.axes == [x.rank - 1]
            self.invoke = self._integer if is_last_axis else self._through_float

    def _float(self, x: Array, *_: Array | None) -> Array:
        mean = self._sum_in_order(x) / np.float32(self.count)
        mean_square = self._sum_in_order(x * x) / np.float32(self.count)
        inverse = _inverse_deviation(mean, mean_square)
        normalised = x * (inverse * self.scale) + (self.offset - mean * inverse * self.scale)
        return np.asarray(normalised).reshape(x.shape)

    def _through_float(self, q: Array, *_: Array | None) -> Array:
        steps = round_half_away(self._float(self.real_values.take(q)) * self.inverse_step)
        return saturating_cast(steps + self.zero_point, np.uint8)

    def _integer(self, q: Array, *_: Array | None) -> Array:
        """The input's scale and zero point cancel out, so the moments are those of q itself."""
        wide, share = q.astype(np.int64), np.float32(1) / np.float32(self.count)
        mean = wide.sum(axis=-1, keepdims=True).astype(np.float32) * share
        mean_square = (wide * wide).sum(axis=-1, keepdims=True).astype(np.float32) * share
        gain = _inverse_deviation(mean, mean_square) * (self.scale * self.inverse_step)
        bias = (self.zero_point + self.offset * self.inverse_step) - mean * gain
        steps = np.trunc(q.astype(np.float32) * gain + bias + np.float32(0.5))
        return saturating_cast(steps, np.uint8)

    def _sum_in_order(self, x: Array) -> Array:
        """`sum` adds pairwise; `cumsum` cannot."""
        kept = [1 if axis in self.axes else size for axis, size in enumerate(x.shape)]
        rows = np.moveaxis(x, self.axes, range(-len(self.axes), 0)).reshape(-1, self.count)
        return np.asarray(rows.cumsum(axis=1)[:, -1].reshape(kept))


def _inverse_deviation(mean: Array, mean_square: Array) -> Array:
    variance = np.asarray(mean_square - mean * mean, np.float64)
    return np.asarray(1 / np.sqrt(variance + 1e-6), np.float32)


def _real(values: Array, spec: TensorSpec) -> Array:
    if spec.type == FLOAT32:
        return values
    return (values.astype(np.float32) - np.float32(spec.zero_point)) * np.float32(spec.scale)
