"""Drawn operands for layers with weights, in each quantisation scheme."""

from typing import NamedTuple

import numpy as np

from support.models import Operand, const, fed, out
from tfl_run.schema.builder import quantization
from tfl_run.schema.types import FLOAT32, INT8, INT16, INT32, INT64, UINT8, TensorType

ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


class LayerOperands(NamedTuple):
    x: Operand
    weights: Operand
    bias: Operand
    output: Operand
    options: dict
    """What the options must say about the bias."""


def layer_operands(
    draw, types, x_shape, weights_shape, axis=0, per_channel=None, bias_type=None, may_feed=True
):
    """`types` are the input's and the weights'. The output channels lie along `axis`."""
    x_type, weights_type = types
    channels = weights_shape[axis]
    is_packed = weights_type.bits < 8
    role = fed if may_feed and not is_packed and draw.chance(0.15) else const
    x, weights = draw.values(x_type, x_shape), draw.values(weights_type, weights_shape)
    if per_channel is None:
        per_channel = weights_type != UINT8 and draw.chance()
    scales = np.array([draw.scale(2e-3, 2e-2) for _ in range(channels if per_channel else 1)])
    if x_type == FLOAT32:
        if weights_type in (INT8, UINT8):
            # The format forbids -128, and LiteRT's x86 hybrid product gives it the wrong sign.
            weights[weights.view(np.int8) == -128] = 127
        elif weights_type == FLOAT32:
            # Short fractions sum exactly in any order, so cancellation cannot pass for a fault.
            x, weights = np.round(x * 16) / 16, np.round(weights * 16) / 256
        scaling = None if weights_type == FLOAT32 else quantization(scales, 0, axis)
        bias = draw.choice(const, role)(draw.values(FLOAT32, (channels,)))
        return LayerOperands(fed(x), role(weights, scaling, weights_type), bias, out(FLOAT32), {})

    x_scaling = draw.quantization(x_type, 1e-3, 0.1)
    zero_point = draw.integer(90, 170) if weights_type == UINT8 else 0
    products = x_scaling.scales * scales.astype(np.float32)
    # Most outputs should land inside their range, but all sizes of multiplier must come up.
    spread = (
        2 ** (x_type.bits + weights_type.bits - 4) * max(weights.size / max(channels, 1), 1) ** 0.5
    )
    step = products.max() * spread / 2 ** (x_type.bits - 2)
    step *= draw.scale(1 / 512, 512) if draw.chance(0.2) else draw.scale(0.5, 2)
    step = 2 ** np.round(np.log2(step)) if draw.chance(0.3) else step
    output_zero_point = 0 if x_type == INT16 else int(draw.values(x_type, ()))
    output = out(x_type, quantization(step, output_zero_point))
    if bias_type is None:
        bias_type = draw.choice(INT32, INT64) if x_type == INT16 else INT32
    largest = min(int(spread), 2**30)
    values = draw.values(bias_type, (channels,), -largest, largest)
    return LayerOperands(
        fed(x, x_scaling),
        role(weights, quantization(scales, zero_point, axis), weights_type),
        draw.choice(const, role)(values, quantization(products)),
        output,
        {"quantized_bias_type": TensorType(bias_type).name} if x_type == INT16 else {},
    )
