"""Activations made of straight pieces: the RELU family, LEAKY_RELU, PRELU and HARD_SWISH."""

from collections.abc import Sequence

import numpy as np

from tfl_run.arithmetic.fixed_point import rounding_shift
from tfl_run.arithmetic.fixed_point16 import multiply, saturate
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.ops.activation import range_in_steps
from tfl_run.ops.checks import broadcast_shape
from tfl_run.ops.kernel import builtin
from tfl_run.ops.math.elementwise import (
    QUANTIZED,
    Elementwise,
    require_alike,
    single,
)
from tfl_run.ops.math.rescaling import (
    centring,
    multiplier_for,
    requantizing,
    scale32,
    scaling,
    storing,
)
from tfl_run.ops.math.tabulation import Function
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT8, INT16, UINT8

_RANGES = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_ZERO, _THREE, _SIX, _INFINITY = map(single, (0, 3, 6, np.inf))


@builtin("RELU", inputs=1, types=(FLOAT32, *QUANTIZED))
@builtin("RELU6", inputs=1, types=(FLOAT32, *QUANTIZED))
@builtin("RELU_N1_TO_1", inputs=1, types=(FLOAT32, *QUANTIZED))
@builtin("RELU_0_TO_1", inputs=1, types=(FLOAT32, *QUANTIZED))
class Relu(Elementwise):
    clamp: tuple[float, float]
    """In the output's stored values."""

    def plain(self, node: Node) -> Function:
        self.clamp = _RANGES[node.name]
        low, high = map(single, self.clamp)
        return lambda x: x.clip(low, high)  # quicker than even one `maximum` with a scalar

    def quantized(self, node: Node) -> Function:
        x, output = node.inputs[0], node.outputs[0]
        if node.name == "RELU6" and node.rounding == "micro":  # which keeps the input's scale
            output = x
        self.clamp = low, high = range_in_steps(_RANGES[node.name], output)
        self.multiplier = multiplier_for(x.scale / output.scale, output)
        return requantizing(x, self.multiplier, output, (low, high))


def _leak(x: Array, slope: Array) -> Array:
    """x above zero, slope * x below. A `where` would take several times as long."""
    above = x.clip(_ZERO, _INFINITY)
    below: Array = x.clip(-np.inf, _ZERO)
    below *= slope
    below += above
    return below


def _leak_gently(x: Array, slope: Array) -> Array:
    """The same for slopes up to 1, where the wanted piece is the higher one."""
    sloped: Array = x * slope
    return np.maximum(sloped, x, out=sloped)


def _leaking(slopes: Array | None) -> Function:
    if slopes is None or not np.isfinite(slopes).all():  # the quick forms multiply 0 by the slope
        return lambda x, slope: np.where(x >= 0, x, x * slope)
    is_gentle = slopes.max() <= 1 and slopes.all()  # inf * 0 is no number
    return _leak_gently if is_gentle else _leak


@builtin("LEAKY_RELU", inputs=1, types=(FLOAT32, *QUANTIZED))
class LeakyRelu(Elementwise):
    def init(self, options: Options) -> None:
        self.alpha = options.number("alpha", 0.0)

    def plain(self, node: Node) -> Function:
        slope = single(self.alpha)
        leak = _leaking(slope)
        return lambda x: leak(x, slope)

    def quantized(self, node: Node) -> Function:
        x, output = node.inputs[0], node.outputs[0]
        slope = x.scale * abs(self.alpha) / output.scale
        above = scaling(multiplier_for(x.scale / output.scale, output))
        below = scaling(multiplier_for(slope, output))
        centre, store, sign = centring(x), storing(output), -1 if self.alpha < 0 else 1

        def leak(stored: Array) -> Array:
            value = centre(stored)
            return store(np.where(value >= 0, above(value), sign * below(value)))

        return leak


@builtin("PRELU", inputs=2, types=(FLOAT32, *QUANTIZED))
class Prelu(Elementwise):
    def check_types(self, inputs: Sequence[TensorSpec], output: TensorSpec) -> None:
        x, alpha = inputs
        require_alike(x, output)
        alpha.require(type=INT8 if x.type == INT16 else x.type)
        if broadcast_shape(inputs) != x.shape:
            raise KernelError(f"{alpha} has shape {list(alpha.shape)}, larger than {list(x.shape)}")

    def plain(self, node: Node) -> Function:
        return _leaking(node.inputs[1].value)

    def quantized(self, node: Node) -> Function:
        (x, alpha), output = node.inputs, node.outputs[0]
        above = scaling(multiplier_for(x.scale / output.scale, output))
        below = scaling(multiplier_for(x.scale * alpha.scale / output.scale, output))
        centre, centre_alpha, store = centring(x), centring(alpha), storing(output)

        def leak(stored: Array, slopes: Array) -> Array:
            value = centre(stored)
            return store(np.where(value >= 0, above(value), below(value * centre_alpha(slopes))))

        return leak


@builtin("HARD_SWISH", inputs=1, types=(FLOAT32, INT8, UINT8))
class HardSwish(Elementwise):
    """x times a gate that rises from 0 at x = -3 to 1 at x = 3."""

    @staticmethod
    def function(x: Array) -> Array:
        gate: Array = x + _THREE
        gate.clip(_ZERO, _SIX, out=gate)
        gate *= x
        gate /= _SIX
        return gate

    def quantized(self, node: Node) -> Function:
        """All in 16 bits, on an input that has gained seven."""
        x, output = node.inputs[0], node.outputs[0]
        # Unlike the other operators' factors, these two are worked out in float32.
        fine_scale = scale32(x) / np.float32(128)
        to_output, output_shift = _short_multiplier(fine_scale / scale32(output), output)
        to_gate, gate_shift = _short_multiplier(fine_scale / np.float32(3 / 32768), x)
        if output_shift > 0:
            raise InvalidModel(f"the scale of {output} must be above 1/128 of the scale of {x}")
        centre, store = centring(x), storing(output)

        def swish(stored: Array) -> Array:
            fine = centre(stored) << 7
            # x / 3 in Q0.15. The last bit of a left shift waits until after the product.
            third = multiply(saturate(fine << max(gate_shift - 1, 0)), to_gate)
            third = saturate(2 * third) if gate_shift > 0 else rounding_shift(third, -gate_shift)
            product = ((third + 2**15) >> 1) * multiply(fine, to_output)
            towards_zero = np.sign(product) * (np.abs(product) >> 15)
            return store(rounding_shift(towards_zero, -output_shift))

        return swish


def _short_multiplier(real: np.float32, subject: TensorSpec) -> tuple[int, int]:
    multiplier = multiplier_for(real, subject)
    return int(multiplier.short_significand), int(multiplier.shift)
