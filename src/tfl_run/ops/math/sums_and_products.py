"""ADD, SUB, MUL, DIV and SQUARED_DIFFERENCE."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tfl_run.arithmetic import fixed_point
from tfl_run.arithmetic.fixed_point import rounding_shift, wide
from tfl_run.arithmetic.multiplier import Multiplier
from tfl_run.arithmetic.tables import every_value, look_up
from tfl_run.arrays import Array
from tfl_run.errors import UnsupportedOp
from tfl_run.ops.activation import fused_activation, quantized_range, real_range
from tfl_run.ops.kernel import builtin
from tfl_run.ops.math.elementwise import (
    QUANTIZED,
    Elementwise,
    refusing_zero_divisor,
    require_alike,
)
from tfl_run.ops.math.rescaling import (
    centring,
    multiplier_for,
    power_of_two,
    rescaling,
    scaling,
    storing,
)
from tfl_run.ops.math.tabulation import Function
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options
from tfl_run.schema.types import COMPLEX64, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT32


class Arithmetic(Elementwise):
    """Two operands and a fused activation."""

    stays_finite: ClassVar[bool] = False
    """LiteRT's kernels turn an infinite result into the largest float. That takes a second pass,
    which only DIV is given: there, ordinary operands can lead to one."""
    clamp: tuple[float, float]
    """The activation's range, in the output's stored values."""
    output_multiplier: Multiplier

    def init(self, options: Options) -> None:
        self.activation = fused_activation(options)

    def plain(self, node: Node) -> Function:
        self.clamp = low, high = real_range(self.activation)
        function, dtype = self.function, node.outputs[0].dtype
        if self.activation == "NONE" and not self.stays_finite:
            return function
        if dtype.kind == "c":
            raise UnsupportedOp(f"complex numbers have no fused activation {self.activation}")
        bounds: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        floor, ceiling = np.array([max(low, bounds.min), min(high, bounds.max)], dtype)

        def activated(a: Array, b: Array) -> Array:
            result = function(a, b)
            return result.clip(floor, ceiling, out=result)

        return activated

    def resolve_output(self, node: Node, factor: float) -> tuple[int, int]:
        """Settle what all quantised forms have, and return the clamp."""
        output = node.outputs[0]
        self.output_multiplier = multiplier_for(factor, output)
        self.clamp = clamp = quantized_range(self.activation, output)
        return clamp


class Additive(Arithmetic):
    """Both operands gain `left_shift` bits and move to a common scale: twice the larger one."""

    power: ClassVar[int] = 1
    """The result is in steps of the common scale to this power."""
    left_shifts: ClassVar[tuple[int, int]] = 20, 15
    """For 8 and 16-bit operands: as many bits as leave the result within 32."""
    left_shift: int
    input_multipliers: tuple[Multiplier, Multiplier]

    def init(self, options: Options) -> None:
        super().init(options)
        self.shifts_alone = options.flag("pot_scale_int16")

    def quantized(self, node: Node) -> Function:
        (a, b), output = node.inputs, node.outputs[0]
        self.left_shift, factor, factors = self.scales(node)
        self.input_multipliers = Multiplier.of(factors[0]), Multiplier.of(factors[1])
        clamp = self.resolve_output(node, factor)
        first = self._aligning(a, self.input_multipliers[0])
        second = self._aligning(b, self.input_multipliers[1])
        function, rescale = self.function, rescaling(self.output_multiplier, output, clamp)
        return lambda x, y: rescale(function(first(x), second(y)))

    def scales(self, node: Node) -> tuple[int, float, Sequence[float]]:
        """The left shift, the factor for the result, and those for the operands."""
        (a, b), output = node.inputs, node.outputs[0]
        if a.type == INT16 and self.shifts_alone and node.rounding != "micro":
            # Scales that are powers of two: only the finer operand is rounded, before the sum.
            first, second, result = map(power_of_two, (a, b, output))
            if first is not None and second is not None and result == max(first, second):
                return 1, 1.0, (2.0 ** (first - result - 1), 2.0 ** (second - result - 1))
        bits = self.left_shifts[a.type == INT16]
        common = 2 * max(a.scale, b.scale)
        factor = (common / 2**bits) ** self.power / output.scale
        return bits, factor, (a.scale / common, b.scale / common)

    def _aligning(self, x: TensorSpec, multiplier: Multiplier) -> Function:
        centre, scale, bits = centring(x), scaling(multiplier), self.left_shift

        def align(stored: Array) -> Array:
            return scale(centre(stored) << bits)

        if x.type == INT16:
            return align
        table = align(every_value(x.dtype))
        return lambda stored: look_up(table, stored)


@builtin("ADD", inputs=2, types=(FLOAT32, FLOAT16, *QUANTIZED, INT32, INT64))
class Add(Additive):
    function = np.add
    has_plain_int16 = True


@builtin("SUB", inputs=2, types=(FLOAT32, FLOAT16, *QUANTIZED, INT32, INT64))
class Sub(Additive):
    function = np.subtract
    has_plain_int16 = True


@builtin("SQUARED_DIFFERENCE", inputs=2, types=(FLOAT32, INT8, INT16, INT32))
class SquaredDifference(Additive):
    power = 2
    left_shifts = 7, 0

    @staticmethod
    def function(a: Array, b: Array) -> Array:
        difference: Array = a - b
        difference *= difference
        return difference


@builtin("MUL", inputs=2, types=(FLOAT32, FLOAT16, *QUANTIZED, INT32, UINT32, INT64, COMPLEX64))
class Mul(Arithmetic):
    function = np.multiply
    has_plain_int16 = True

    def check_types(self, inputs: Sequence[TensorSpec], output: TensorSpec) -> None:
        require_alike(*inputs)
        is_narrowing = inputs[0].type == INT16 and inputs[0].quantization is not None
        output.require(type=QUANTIZED if is_narrowing else inputs[0].type)

    def quantized(self, node: Node) -> Function:
        (a, b), output = node.inputs, node.outputs[0]
        first, second = centring(a), centring(b)
        if output.type != a.type:
            # A form from early LSTMs. Whatever the scales say, Q0.15 times Q0.15 gives Q0.7.
            store = storing(output, self.resolve_output(node, 2.0**-23))
            return lambda x, y: store(
                rounding_shift(np.minimum((wide(x) * wide(y) + 2**14) >> 15, 32767), 8)
            )
        clamp = self.resolve_output(node, a.scale * b.scale / output.scale)
        rescale = rescaling(self.output_multiplier, output, clamp)
        return lambda x, y: rescale(first(x) * second(y))


@builtin("DIV", inputs=2, types=(FLOAT32, FLOAT16, *QUANTIZED, INT32))
class Div(Arithmetic):
    stays_finite = True

    def plain(self, node: Node) -> Function:
        self.function = _divide_integers if node.inputs[0].type == INT32 else np.divide
        return super().plain(node)

    def quantized(self, node: Node) -> Function:
        """The dividend, shifted up as far as it goes, times the divisor's reciprocal."""
        (a, b), output = node.inputs, node.outputs[0]
        clamp = self.resolve_output(node, a.scale / (b.scale * output.scale))
        first, second, store = centring(a), centring(b), storing(output, clamp)
        significand, shift = self.output_multiplier

        def divide(x: Array, y: Array) -> Array:
            divisor = second(y)
            dividend = first(x) * np.sign(divisor)
            inverse, exponent = fixed_point.reciprocal(np.maximum(np.abs(divisor), 1), 31)
            headroom = fixed_point.leading_zeros(dividend ^ (dividend >> 63)) - 1
            quotient = fixed_point.multiply(dividend << headroom, inverse)
            bits = (exponent + headroom - shift).clip(0, 62)
            return store(rounding_shift(fixed_point.multiply(quotient, significand), bits))

        return divide

    def guarded(self, invoke: Function, node: Node) -> Function:
        divisor = node.inputs[1]
        if divisor.dtype.kind == "f":
            return invoke
        return refusing_zero_divisor(invoke, node, divisor.zero_point)


def _divide_integers(a: Array, b: Array) -> Array:
    """Towards zero. No float64 quotient of 32-bit integers is rounded across a whole number."""
    quotient: Array = np.divide(a, b, dtype=np.float64)
    return quotient.astype(np.int64).astype(np.int32)
