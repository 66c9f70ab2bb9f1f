"""A layer with weights, resolved: what it computes, apart from how."""

from dataclasses import dataclass

import numpy as np

from tfl_run.arithmetic.requantization import Requantization, RoundingKind
from tfl_run.arithmetic.windows import Window
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, KernelError, UnsupportedOp
from tfl_run.ops.activation import quantized_range
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.types import FLOAT32, INT2, INT4, INT8, INT16, INT32, INT64, UINT8

WEIGHT_TYPES = {
    FLOAT32: (FLOAT32, INT8, UINT8, INT4, INT2),
    UINT8: (UINT8,),
    INT8: (INT8, INT4, INT2),
    INT16: (INT8, INT4, INT2, INT16),
}
"""By the input's type."""


@dataclass(frozen=True, eq=False)
class Hybrid:
    """The input is float and is quantised on each call: row by row, or image by image."""

    weight_scales: Array
    """float32: one, or one for each output channel."""
    asymmetric: bool


@dataclass(frozen=True, eq=False)
class Layer:
    """The `layer` of a prepared dense or convolution kernel. With d inputs to a group:

        accumulator[n, *o, c] = bias[c] + the sum over taps t and i < d of
            (x[n, *position(o, t), group(c) * d + i] - input_zero_point)
            * (weights[c, *t, i] - weight_zero_point)

    `window` gives the positions, and padding adds nothing. A dense layer has no window and reads
    x as rows of d values. In a transposed layer, o and position(o, t) change places.

    An integer layer has a `requantization`, which includes the activation. A hybrid layer
    multiplies the sum by both scales before it adds the bias.
    """

    weights: Array
    """[output channel, *taps, input channel of the group]: a view of the stored values."""
    bias: Array
    """int64 or float32, for each output channel; zeros if the model has none."""
    activation: str
    window: Window = ()
    groups: int = 1
    """A depthwise layer has one for each input channel."""
    transposed: bool = False
    input_zero_point: int = 0
    weight_zero_point: int = 0
    requantization: Requantization | None = None
    hybrid: Hybrid | None = None

    @property
    def channels(self) -> int:
        return len(self.weights)

    @property
    def depth(self) -> int:
        """How many products there are in a sum."""
        return self.weights.size // self.channels


def check_operands(
    x: TensorSpec, weights: TensorSpec, bias: TensorSpec | None, channels: int
) -> None:
    weights.require(type=WEIGHT_TYPES[x.type])
    if bias is not None:
        bias.require(type=FLOAT32 if x.type == FLOAT32 else (INT32, INT64))
        if bias.size != channels:
            raise KernelError(f"{bias} has {bias.size} values for {channels} output channels")


def bias_values(node: Node, position: int, channels: int, x: TensorSpec) -> Array:
    dtype = np.float32 if x.type == FLOAT32 else np.int64
    if node.inputs.get(position) is None:
        return np.zeros(channels, dtype)
    return node.value(position).reshape(-1).astype(dtype)


def weight_scales(weights: TensorSpec, axis: int) -> Array:
    """One scale, or one for each output channel, which lies along `axis`."""
    scales, quantization = weights.scales, weights.quantization
    if len(scales) > 1 and quantization is not None:
        if quantization.axis != axis:
            raise UnsupportedOp(
                f"{weights} has scales along axis {quantization.axis}; they must be along {axis}"
            )
        if len(scales) != weights.shape[axis]:
            raise InvalidModel(
                f"{weights} has {len(scales)} scales for {weights.shape[axis]} channels"
            )
    return scales


def weight_zero_point(weights: TensorSpec) -> int:
    """Weights with a scale for each channel are symmetric."""
    quantization = weights.quantization
    if quantization is not None and quantization.per_axis and quantization.zero_points.any():
        raise UnsupportedOp(f"{weights} has a scale for each channel, so its zero points must be 0")
    return weights.zero_point


def fixed_point_rounding(node: Node, x: TensorSpec, bias: TensorSpec | None) -> RoundingKind:
    """16-bit inputs have a 64-bit accumulator unless the bias, or the option for it, is int32."""
    declared = node.operator.options.get("quantized_bias_type")
    is_narrow = declared == "INT32" if bias is None else bias.type == INT32
    return "wide" if x.type == INT16 and not is_narrow else "double"


def requantization(
    x: TensorSpec,
    scales: Array,
    output: TensorSpec,
    activation: str,
    rounding: RoundingKind,
) -> Requantization:
    """`scales` are the weights'."""
    factor = scales.astype(np.float64) * x.scale / output.scale
    low, high = quantized_range(activation, output)
    return Requantization(factor, rounding, output.zero_point, low, high, output.dtype)
