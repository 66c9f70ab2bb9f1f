import numpy as np
import pytest

from support.differential import differential, run
from support.elementwise import operand, scaling, shape, through_casts
from support.models import Case, const, fed, model_bytes, one_op, out
from tfl_run.errors import InvalidModel
from tfl_run.schema.builder import SubgraphBuilder, quantization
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
    INT8,
    INT16,
    INT32,
    INT64,
    UINT4,
    UINT8,
    UINT16,
    UINT32,
    TensorType,
)

CASTABLE = (
    BOOL,
    INT8,
    UINT8,
    INT16,
    UINT16,
    INT32,
    UINT32,
    INT64,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    COMPLEX64,
)


def per_axis(draw, type, size):
    axis = draw.integer(0, len(size) - 1)
    scales = [draw.scale() for _ in range(size[axis])]
    return quantization(scales, 0 if type == INT16 else draw.values(type, size[axis]), axis)


def near_ties(draw, size, scale, reach):
    halves = np.float32(draw.values(INT32, size, -2 * reach, 2 * reach) / 2 * scale)
    return np.asarray(np.nextafter(halves, halves + np.float32(draw.values(INT8, size, -1, 1))))


@differential("QUANTIZE")
def test_quantize(draw, name):
    type = draw.choice(INT8, UINT8, INT16)
    if draw.chance(0.3):
        size = draw.shape(min_rank=1, empty=0)
        scales = per_axis(draw, type, size)
    else:
        size, scales = shape(draw), draw.quantization(type)
    x = near_ties(draw, size, scales.scales[0], draw.choice(3, 2**type.bits))
    return one_op(name, [operand(draw, x)], [out(type, scales, size)]).but(tolerance=0)


@differential("QUANTIZE")
def test_quantize_to_four_bits(draw, name):
    type, size, scale = draw.choice(INT4, UINT4), draw.shape(empty=0), draw.scale()
    builder = SubgraphBuilder()
    x, y = builder.tensor(FLOAT32, size), builder.tensor(FLOAT32)
    packed = builder.tensor(type, size, quantization=quantization(scale, draw.values(type, ())))
    builder.operator(name, [x], [packed])
    builder.operator("DEQUANTIZE", [packed], [y])
    return Case(model_bytes(builder.finish([x], [y])), [[near_ties(draw, size, scale, 20)]], 0)


@differential("QUANTIZE")
def test_requantize(draw, name):
    source = draw.choice(INT8, UINT8, INT16, INT32)
    target = draw.choice(INT8, INT16, {INT16: INT32, INT32: INT16}.get(source, UINT8))
    before, after = (
        scaling(draw, t) or quantization(draw.scale(1e-5, 1e-3)) for t in (source, target)
    )
    if {source, target} == {INT8, UINT8} and draw.chance():
        after = quantization(before.scales, before.zero_points + (128 if source == INT8 else -128))
    x = draw.values(source, shape(draw), *((-(2**20), 2**20) if source == INT32 else ()))
    return one_op(name, [operand(draw, x, before)], [out(target, after)])


@differential("DEQUANTIZE")
def test_dequantize(draw, name):
    type = draw.choice(INT8, UINT8, INT16, INT4, UINT4, INT2, FLOAT16)
    size = draw.shape(empty=0) if type.bits < 8 else shape(draw)
    scales = draw.quantization(type)
    if type not in (INT16, FLOAT16) and size and all(size) and draw.chance():
        scales = per_axis(draw, type, size)
    x = (const if type.bits < 8 else fed)(draw.values(type, size), scales, type)
    return one_op(name, [x], [out(FLOAT32)]).but(tolerance=0)


@differential("CAST")
def test_cast(draw, name):
    source, target = draw.choice(*CASTABLE), draw.choice(*CASTABLE)
    x = draw.values(source, shape(draw))
    if source.dtype.kind in "fc":
        with np.errstate(all="ignore"):
            x = np.asarray(x * draw.choice(1, 100, 1e4, 1e9, 4e18), source.dtype)
        if x.size and draw.chance(0.3):
            x.flat[0] = draw.choice(0, np.nan, np.inf, -np.inf)
    return one_op(name, [operand(draw, x)], [out(target)]).but(tolerance=0)


@differential("CAST")
def test_cast_through_narrow_types(draw, name):
    x = draw.values(FLOAT32, draw.shape(empty=0), -20, 20)
    return through_casts(name, draw.choice(BFLOAT16, INT4, UINT4, INT2), [x], FLOAT32).but(
        tolerance=0
    )


@differential("FAKE_QUANT")
def test_fake_quant(draw, name):
    low, high = draw.choice(0.0, -draw.scale(0.1, 5)), draw.scale(0.1, 5)
    options = Options.builtin("FakeQuantOptions", min=low, max=high, num_bits=draw.integer(2, 16))
    x = fed(draw.values(FLOAT32, shape(draw)))
    return one_op(name, [x], [out(FLOAT32)], options).but(tolerance=0)


def test_quantize_saturates_beyond_32_bits():
    x = fed(np.float32([-np.inf, -1e20, 1e20, np.inf]))
    [[result]] = run(one_op("QUANTIZE", [x], [out(INT8, quantization(0.1, 5))]))
    assert result.tolist() == [-128, -128, 127, 127]


@pytest.mark.parametrize("type", [TensorType.FLOAT8_E4M3FN, TensorType.FLOAT8_E5M2])
def test_dequantize_widens_float8(type):
    [[result]] = run(one_op("DEQUANTIZE", [const([1.5, -448], type=type)], [out(FLOAT32)]))
    assert result.tolist() == [1.5, -448]


def test_scales_must_match_their_axis():
    x = fed(np.zeros((2, 3), "f4"))
    with pytest.raises(InvalidModel, match=r"'t1' has 2 scales for axis 1 of \[2, 3\]"):
        run(one_op("QUANTIZE", [x], [out(INT8, quantization([1, 2], 0, 1), (2, 2))]))
