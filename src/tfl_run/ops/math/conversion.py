"""Operators that change how numbers are held: QUANTIZE, DEQUANTIZE, CAST and FAKE_QUANT."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tfl_run.arithmetic.affine import along
from tfl_run.arithmetic.narrow_floats import round_to_bfloat16
from tfl_run.arithmetic.rounding import clamp, round_half_away
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, UnsupportedOp
from tfl_run.ops.kernel import builtin
from tfl_run.ops.math.elementwise import FLOATS, QUANTIZED, Elementwise
from tfl_run.ops.math.rescaling import multiplier_for, requantizing
from tfl_run.ops.math.tabulation import Function
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options
from tfl_run.schema.types import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT2,
    INT4,
    INT32,
    INT64,
    UINT4,
    UINT16,
    UINT32,
    TensorType,
    integer_range,
)

_PACKED = (INT4, UINT4, INT2)
_FLOAT8 = (TensorType.FLOAT8_E4M3FN, TensorType.FLOAT8_E5M2)
_CASTABLE = (*FLOATS, FLOAT64, *QUANTIZED, UINT16, INT32, UINT32, INT64, *_PACKED, BOOL, COMPLEX64)


def _scales_and_zero_points(x: TensorSpec) -> tuple[Array, Array]:
    """Shaped to broadcast against the tensor."""
    scales = x.scales
    if x.quantization is None or not x.quantization.per_axis:
        return scales.reshape(()), np.array(x.zero_point, np.int64)
    axis, zero_points = x.quantization.axis, x.quantization.zero_points
    if not 0 <= axis < x.rank or x.shape[axis] != len(scales):
        raise InvalidModel(f"{x} has {len(scales)} scales for axis {axis} of {list(x.shape)}")
    bounds = np.iinfo(x.dtype)
    if zero_points.min() < bounds.min or zero_points.max() > bounds.max:
        raise InvalidModel(f"{x} has a zero point outside {x.type}")
    return along(scales, axis, x.rank), along(zero_points, axis, x.rank)


@builtin("QUANTIZE", inputs=1, types=(FLOAT32, *QUANTIZED, INT32))
class Quantize(Elementwise):
    quantized_types = (*QUANTIZED, INT32)

    def check_types(self, inputs: Sequence[TensorSpec], output: TensorSpec) -> None:
        output.require(
            type=(*QUANTIZED, *((INT4, UINT4) if inputs[0].type == FLOAT32 else (INT32,)))
        )

    def plain(self, node: Node) -> Function:
        """x / scale in float32, with ties away from zero.

        The whole halves t in a quotient decide its rounding: (t + 1) >> 1, or t >> 1 below zero.
        """
        output = node.outputs[0]
        scales, zero_points = _scales_and_zero_points(output)
        if not scales.all():
            raise InvalidModel(f"{output} has a scale of 0")
        counter = np.dtype(np.int16 if output.dtype.itemsize == 1 else np.int32)
        low, high = (
            np.asarray(2 * (end - zero_points), "f4") for end in integer_range(output.type)
        )
        half_scales = np.asarray(scales / 2, np.float32)
        offset = np.asarray(2 * zero_points + 1, counter)
        sign_bit, one = np.array(8 * counter.itemsize - 1, counter), np.array(1, counter)

        def quantize(x: Array) -> Array:
            quotient = x / half_scales
            halves: Array = quotient.clip(low, high, out=quotient).astype(counter)
            halves += halves >> sign_bit
            halves += offset
            halves >>= one
            return halves.astype(output.dtype)

        return quantize

    def quantized(self, node: Node) -> Function:
        x, output = node.inputs[0], node.outputs[0]
        self.multiplier = multiplier_for(x.scale / output.scale, output)
        return requantizing(x, self.multiplier, output)

    def guarded(self, invoke: Function, node: Node) -> Function:
        """Between int8 and uint8 at one scale, the table only flips the top bit."""
        if self.table is None or self.table.tobytes() != _TOP_BIT_FLIPPED:
            return invoke
        top_bit, dtype = np.array(128, np.uint8), self.table.dtype
        return lambda x: (x.view(np.uint8) ^ top_bit).view(dtype)


_TOP_BIT_FLIPPED = bytes(range(128, 256)) + bytes(range(128))


@builtin("DEQUANTIZE", inputs=1, types=(*QUANTIZED, *_PACKED, FLOAT16, *_FLOAT8))
class Dequantize(Elementwise):
    quantized_types = ()  # three float32 passes are quicker than a table

    def check_types(self, inputs: Sequence[TensorSpec], output: TensorSpec) -> None:
        output.require(type=FLOAT32)

    def plain(self, node: Node) -> Function:
        x = node.inputs[0]
        if x.dtype.kind == "f":
            return lambda stored: stored.astype(np.float32)
        scales, zero_points = _scales_and_zero_points(x)
        zeros = zero_points.astype(np.float32) if zero_points.any() else None

        # LiteRT's float64 product is exact, so narrowing it equals multiplying in float32.
        def dequantize(stored: Array) -> Array:
            real: Array = stored.astype(np.float32)
            if zeros is not None:
                real -= zeros
            real *= scales
            return real

        return dequantize


@builtin("CAST", inputs=1, types=_CASTABLE)
class Cast(Elementwise):
    """Scales play no part. Integers wrap; floats are cut towards zero and saturate."""

    quantized_types = ()

    def check_types(self, inputs: Sequence[TensorSpec], output: TensorSpec) -> None:
        output.require(type=_CASTABLE)
        if output.type in _PACKED:
            inputs[0].require(type=FLOAT32)

    def plain(self, node: Node) -> Function:
        source, target = node.inputs[0].type, node.outputs[0].type
        if source == target:
            return lambda x: x
        convert = _conversion(source.dtype.kind in "fc", target)
        return (lambda x: convert(x.real)) if source == COMPLEX64 else convert


def _conversion(from_float: bool, target: TensorType) -> Function:
    dtype = target.dtype
    if target == BFLOAT16:
        return lambda x: round_to_bfloat16(x.astype(np.float32))
    if target == FLOAT16:
        return lambda x: x.astype(np.float32, copy=False).astype(np.float16)
    if from_float and dtype.kind in "iu":
        return partial(_truncate, *integer_range(target), dtype)
    return lambda x: x.astype(dtype)


def _truncate(low: int, high: int, dtype: np.dtype[np.generic], x: Array) -> Array:
    """A NaN becomes the largest value, as in LiteRT."""
    if low <= float(x.min()) and float(x.max()) < high:
        return x.astype(dtype)
    exact = x.astype(np.float64)
    fits = exact < float(high)
    whole = np.where(fits, np.maximum(exact, float(low)), 0).astype(dtype)
    whole[~fits] = high
    return whole


@builtin("FAKE_QUANT", inputs=1, types=(FLOAT32,))
class FakeQuant(Elementwise):
    """Snaps to 2**num_bits levels across min..max, a range first moved so that 0 is a level."""

    def init(self, options: Options) -> None:
        if options.flag("narrow_range"):
            raise UnsupportedOp("option 'narrow_range' is for weights, which the converter folds")
        low, high = np.float32(options.number("min", 0)), np.float32(options.number("max", 0))
        if not -np.inf < low < high < np.inf:
            raise InvalidModel(
                f"options 'min' and 'max' are {low:g} and {high:g}, which is no range"
            )
        self.range = low, high
        self.steps = np.float32(2 ** options.integer("num_bits", 0, minimum=1, maximum=16) - 1)

    def plain(self, node: Node) -> Function:
        scale = (self.range[1] - self.range[0]) / self.steps
        zero_point = round_half_away(clamp(-self.range[0] / scale, np.float32(0), self.steps))
        low, high = -zero_point * scale, (self.steps - zero_point) * scale
        inverse = np.float32(1) / scale
        return lambda x: round_half_away((x.clip(low, high) - low) * inverse) * scale + low
