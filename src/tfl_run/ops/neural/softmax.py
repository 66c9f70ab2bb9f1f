"""SOFTMAX and LOG_SOFTMAX along the last axis.

Every form works on each value's distance below its row's maximum, which keeps exp() within 0..1.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tfl_run.arithmetic import fixed_point, tables
from tfl_run.arithmetic.fixed_point import INT32_MAX, INT32_MIN, rounding_shift, wide
from tfl_run.arithmetic.multiplier import Multiplier
from tfl_run.arithmetic.rounding import clamp, saturating_cast
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel
from tfl_run.ops.checks import RANK_1_OR_MORE
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT16, FLOAT32, INT8, INT16, UINT8

EXPONENT_BITS = 5  # exponents are Q5, so they reach down to -32
SUM_BITS = 12  # a row's sum is Q12
_NEWTON_START, _NEWTON_SLOPE = fixed_point.to_raw(48 / 17, 2), fixed_point.to_raw(-32 / 17, 2)


class Exponentials(NamedTuple):
    """Tables by an 8-bit value's distance below the maximum, 0..255."""

    multiplier: Multiplier  # from a difference of stored values to Q5
    reach: int  # the greatest distance whose exponent fits; beyond it, exp() counts as 0
    exponents: Array  # Q5
    values: Array  # Q0
    summands: Array  # the same in Q12


def exponentials(scale_times_beta: float) -> Exponentials:
    real = min(scale_times_beta * 2 ** (31 - EXPONENT_BITS), INT32_MAX)
    if not real > 1:
        raise InvalidModel(f"the input's scale times beta, {scale_times_beta:g}, is too small")
    multiplier = Multiplier.of(real)
    reach = ((2**EXPONENT_BITS - 1) << (31 - EXPONENT_BITS)) >> int(multiplier.shift)
    distances = np.arange(256)
    exponents = multiplier.apply(-np.minimum(distances, reach))
    values = np.where(distances <= reach, fixed_point.exp_of_negative(exponents, EXPONENT_BITS), 0)
    return Exponentials(multiplier, reach, exponents, values, rounding_shift(values, SUM_BITS))


def _distances(x: Array) -> Array:
    return np.asarray(np.subtract(x.max(axis=-1, keepdims=True), x, dtype=np.intp))


def _inverse_mantissa(total: Any, length: Any) -> Any:
    """The first result of `fixed_point.reciprocal` for positive totals of `length` bits.

    Only the last step can saturate, so plain operators do, on integers and arrays alike.
    """
    half = total << 31 - length
    estimate = _NEWTON_START + (half * _NEWTON_SLOPE + 2**30 >> 31)
    for _ in range(3):
        shortfall = 2**29 - (half * estimate + 2**30 >> 31)
        estimate += 4 * (estimate * shortfall + 2**30 >> 31)
    return 2 * estimate - (estimate >= 2**30) * (2 * estimate - INT32_MAX)


@cache
def _ascending_values(dtype: np.dtype[Any]) -> Array:
    return np.sort(tables.every_value(dtype))


def _prepare_shape(node: Node) -> tuple[TensorSpec, TensorSpec]:
    x = node.inputs[0].require(rank=RANK_1_OR_MORE)
    node.resize_output(0, x.shape)
    if x.size == 0:
        node.set_output(0, np.empty(x.shape, node.outputs[0].dtype))
    return x, node.outputs[0]


def _require_quantization(output: TensorSpec, scale: float, zero_point: int) -> None:
    if output.zero_point != zero_point or not math.isclose(output.scale, scale, rel_tol=1e-3):
        raise InvalidModel(f"{output} must have scale 1/{1 / scale:g} and zero point {zero_point}")


@builtin("SOFTMAX", inputs=1, types=(FLOAT32, FLOAT16, INT8, UINT8, INT16))
class Softmax(Kernel):
    def init(self, options: Options) -> None:
        self.beta = options.number("beta", 0.0)

    def prepare(self, node: Node) -> None:
        x, output = _prepare_shape(node)
        self.dtype = output.dtype
        if x.type in (FLOAT32, FLOAT16):
            output.require(type=x.type)
            is_plain_row = x.type == FLOAT32 and x.size == x.shape[-1] and self.beta == 1
            self.invoke = self._float_row if is_plain_row else self._float
        elif x.type == INT16:
            _require_quantization(output.require(type=INT16), 2**-15, 0)
            # The table's inputs -65535..0 stand for -10..0.
            self.multiplier = Multiplier.of(x.scale * self.beta / (10 / 65535))
            self.invoke = self._int16
        else:
            if output.require(type=(x.type, INT16)).type == INT8:
                _require_quantization(output, 2**-8, -128)
            self.exponentials = node.pack(exponentials, x.scale * self.beta)
            self.bits, self.stored = output.type.bits, _ascending_values(output.dtype)
            self.invoke = self._fixed_point

    def _float(self, x: Array) -> Array:
        x = x.astype(np.float32, copy=False)
        powers: Array = x - np.maximum.reduce(x, axis=-1, keepdims=True)
        if self.beta != 1:
            powers *= np.float32(self.beta)
        np.exp(powers, out=powers)
        powers /= np.add.reduce(powers, axis=-1, keepdims=True)
        return powers.astype(self.dtype, copy=False)

    def _float_row(self, x: Array) -> Array:
        """A classifier's last step, where reductions along an axis would take half of the time."""
        powers: Array = np.exp(x - x.item(x.argmax()))
        powers /= np.add.reduce(powers, None)
        return powers

    def _fixed_point(self, x: Array) -> Array:
        """The output's whole range stands for 0..1, whatever its scale says."""
        total: Any
        if x.size == x.shape[-1]:  # for one row, Python's integers are quicker than arrays
            distances = np.subtract(x.item(x.argmax()), x, dtype=np.intp)
            summands = self.exponentials.summands.take(distances)
            total = min(int(np.add.reduce(summands, None)), INT32_MAX)
            length = total.bit_length()
        else:
            distances = _distances(x)
            total = self.exponentials.summands.take(distances).sum(axis=-1, keepdims=True)
            total = np.minimum(total, INT32_MAX)
            length = 32 - fixed_point.leading_zeros(total)
        # Nothing is negative, so the roundings of the product and of the shift are one floor.
        shift = length - 1 + SUM_BITS - self.bits
        shares: Array = self.exponentials.values.take(distances)
        shares *= _inverse_mantissa(total, length)
        shares >>= 30
        shares += 1 + (1 << shift)
        shares >>= shift + 1
        return self.stored.take(shares.astype(np.intp, copy=False), None, None, "clip")

    def _int16(self, x: Array) -> Array:
        exp_table, inverse_table = _int16_tables()
        exponents = self.multiplier.apply(-_distances(x)) + 32767
        powers = wide(tables.interpolate(exp_table, saturating_cast(exponents, np.int16)))
        total = powers.sum(axis=-1, keepdims=True)
        # total = (1 + f) * 2**top_bit, and the table's inputs -32768..32767 stand for f in 0..1.
        top_bit = 31 - fixed_point.leading_zeros(total)
        one_plus_f = rounding_shift(total << np.maximum(30 - top_bit, 0), 14)
        f = saturating_cast(one_plus_f - 2**16 - 2**15, np.int16)
        shares = rounding_shift(powers * tables.interpolate(inverse_table, f), top_bit)
        return clamp(shares, 0, 32767).astype(np.int16)


@cache
def _int16_tables() -> tuple[Array, Array]:
    """exp(x) on -10..0 and 1 / (1 + x) on 0..1, both with 15 fractional bits."""
    return (
        tables.interpolation_table(np.exp, 10 / 65535, 32767, 2 / 65535),
        tables.interpolation_table(lambda x: 1 / (1 + x), 1 / 65535, -32768, 2 / 65535),
    )


@builtin("LOG_SOFTMAX", inputs=1, types=(FLOAT32, INT8, UINT8))
class LogSoftmax(Kernel):
    def prepare(self, node: Node) -> None:
        x, output = _prepare_shape(node)
        output.require(type=x.type)
        if x.type == FLOAT32:
            self.invoke = self._float
            return
        self.bounds = np.iinfo(x.dtype)
        _require_quantization(output, 1 / 16, self.bounds.max)
        self.exponentials = node.pack(exponentials, x.scale)
        significand, shift = map(int, self.exponentials.multiplier)
        self.back_to_stored = Multiplier.of(2 ** (31 - shift) / significand)
        self.invoke = self._fixed_point

    def _float(self, x: Array) -> Array:
        shifted: Array = x - x.max(axis=-1, keepdims=True)
        shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
        return shifted

    def _fixed_point(self, x: Array) -> Array:
        distances = _distances(x)
        total = self.exponentials.summands.take(distances).sum(axis=-1, keepdims=True)
        log_total = fixed_point.log(np.minimum(total, INT32_MAX), SUM_BITS, EXPONENT_BITS)
        logs = self.exponentials.exponents.take(distances) - log_total
        # One output step is 1/16, four fractional bits.
        steps = rounding_shift(logs, 31 - EXPONENT_BITS - 4) + self.bounds.max
        # From this distance on, the subtraction above would leave Q5.
        overflow = -self.back_to_stored.apply(log_total + INT32_MIN)
        fits = distances < np.minimum(overflow, self.exponentials.reach + 1)
        return saturating_cast(np.where(fits, steps, self.bounds.min), x.dtype)
