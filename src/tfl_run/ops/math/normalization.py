"""Operators that scale each value by the energy along the last axis."""

import numpy as np

from tfl_run.arithmetic.fixed_point import wrap
from tfl_run.arithmetic.inverse_sqrt import inverse_sqrt
from tfl_run.arithmetic.multiplier import Multiplier
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, UnsupportedOp
from tfl_run.ops.activation import fused_activation
from tfl_run.ops.checks import RANK_1_OR_MORE
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.math.elementwise import require_alike, single
from tfl_run.ops.math.rescaling import centring, storing
from tfl_run.ops.node import Node
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT8, UINT8

_SMALLEST_NORM = single(1e-6)


def _prepare_shape(node: Node) -> None:
    x = node.inputs[0].require(rank=RANK_1_OR_MORE)
    require_alike(x, node.outputs[0])
    node.resize_output(0, x.shape)


@builtin("L2_NORMALIZATION", inputs=1, types=(FLOAT32, INT8, UINT8))
class L2Normalization(Kernel):
    def init(self, options: Options) -> None:
        if (activation := fused_activation(options)) != "NONE":
            raise UnsupportedOp(f"the fused activation {activation} is not available here")

    def prepare(self, node: Node) -> None:
        _prepare_shape(node)
        x, output = node.inputs[0], node.outputs[0]
        if x.type == FLOAT32:
            self.invoke = self._float
            return
        middle = 128 if x.type == UINT8 else 0
        if (output.scale, output.zero_point) != (1 / 128, middle):
            raise InvalidModel(f"{output} must have scale 1/128 and zero point {middle}")
        # The factor 128 goes into a uint8 value, but into the shift for int8, which rounds less.
        self.value_bits = 7 if x.type == UINT8 else 0
        self.centre, self.store = centring(x), storing(output)
        self.invoke = self._fixed_point

    def _float(self, x: Array) -> Array:
        norm = np.sqrt(np.einsum("...i,...i->...", x, x)[..., None])
        normalized: Array = x / np.maximum(norm, _SMALLEST_NORM)
        return normalized

    def _fixed_point(self, x: Array) -> Array:
        values = self.centre(x)
        significand, shift = inverse_sqrt(wrap((values * values).sum(axis=-1, keepdims=True)))
        multiplier = Multiplier(significand, shift + 7 - self.value_bits)
        return self.store(multiplier.apply(values << self.value_bits))


@builtin("LOCAL_RESPONSE_NORMALIZATION", inputs=1, types=(FLOAT32,))
class LocalResponseNormalization(Kernel):
    """x / (bias + alpha * the sum of squares within `radius` channels on either side)**beta."""

    def init(self, options: Options) -> None:
        self.radius = options.integer("radius", 0, minimum=0)
        self.bias, self.alpha, self.beta = (
            single(options.number(name, 0.0)) for name in ("bias", "alpha", "beta")
        )

    def prepare(self, node: Node) -> None:
        _prepare_shape(node)

    def invoke(self, x: Array) -> Array:
        squares = x * x
        energy: Array = squares.copy()
        for distance in range(1, min(self.radius + 1, x.shape[-1]) if x.size else 0):
            energy[..., distance:] += squares[..., :-distance]
            energy[..., :-distance] += squares[..., distance:]
        energy *= self.alpha
        energy += self.bias
        energy **= -self.beta
        energy *= x
        return energy
