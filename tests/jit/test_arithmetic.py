"""Both sides of each bound that chooses native arithmetic, and floats that are no numbers."""

import numpy as np
import pytest

from support.differential import run
from support.models import const, fed, one_op, out
from support.native import (
    check_native,
    jit,
    plain_steps,
    program_for,
    require_llvmlite,
    variants,
    whole_of,
)
from tfl_run.schema.builder import quantization
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT4, INT8, UINT8

require_llvmlite()

EVERY_INT8 = np.arange(-128, 128, dtype=np.int8)
STEPS = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1e-40, -88, 88, -1e30, 1e30, 0.5, -0.5])


def convolution(x, weights, bias, factors, zero_point, depthwise=False, weight_zero_point=0):
    type = UINT8 if x.dtype == np.uint8 else INT8
    inputs = [
        fed(x, quantization(1)),
        const(weights, quantization(factors, weight_zero_point, 3 * depthwise)),
        const(np.int32(bias), quantization(factors)),
    ]
    name, table = ("DEPTHWISE_CONV_2D", "Depthwise") if depthwise else ("CONV_2D", "")
    options = Options.builtin(f"{table}Conv2DOptions", **STEPS)
    return one_op(name, inputs, [out(type, quantization(1, zero_point))], options)


@pytest.mark.parametrize("zero_point", [-128, -127, 3], ids=["rectified", "nearly", "signed"])
@pytest.mark.parametrize(
    ("factors", "bias"),
    [
        ([1 / 4, 1 / 8, 3 / 16, 0.4999, 1 / 3], [0, 1, -7, 100, 0]),  # ties, in both roundings
        ([1 / 4, 0.5, 1, 1.5, 3], [0, 1, -7, 100, 0]),  # no right shift
        ([2**-24, 3 * 2**-26, 2**-31, 2**-40, 2**-25], [2**30, -(2**30), 2**31 - 2**17, 5, 2**24]),
        ([2**-24, 2**-25], [2**31 - 200, 200 - 2**31]),  # too near the end to rule out wrapping
    ],
)
def test_requantisation(factors, bias, zero_point):
    x, weights = EVERY_INT8.reshape(1, 1, -1, 1), np.ones((len(bias), 1, 1, 1), np.int8)
    check_native(convolution(x, weights, bias, factors, zero_point), "jit")


@pytest.mark.parametrize("taps", [256, 257, 300])
def test_depthwise_sums_at_the_end_of_float32(taps):
    """The bias takes away all but a little, so that an error of 1 in the sum shows."""
    x, weights = np.full((1, 1, taps, 2), 255, np.uint8), np.full((1, 1, taps, 2), 255, np.uint8)
    bias = [7 - taps * 255 * 255] * 2
    (y,) = check_native(convolution(x, weights, bias, 1, 0, depthwise=True), "jit")
    assert y.ravel().tolist() == [7, 7]


@pytest.mark.parametrize(("depth", "native"), [(33_025, True), (33_026, False)])
def test_sums_that_might_leave_int32_stay_on_numpy(depth, native):
    x = np.full((1, 1, 1, depth), 255, np.uint8)
    check_native(convolution(x, x, [-(2**30)], 2**-23, 0), "jit", native)


def test_windows_that_reach_far_past_the_image_stay_on_numpy():
    x, weights = np.ones((1, 2, 2, 1), np.float32), np.ones((1, 3, 3, 1), np.float32)
    far = {"padding": "SAME", "dilation_h_factor": 3000, "dilation_w_factor": 3000}
    options = Options.builtin("Conv2DOptions", **STEPS | far)
    case = one_op("CONV_2D", [fed(x), const(weights)], [out(FLOAT32)], options)
    (step,) = plain_steps(program_for(case, "jit"), [x])
    assert step.backend == "numpy"


BINARY = ("ADD", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE")
UNARY = ("RELU", "RELU6", "LOGISTIC", "HARD_SWISH", "ABS", "NEG", "SQUARE", "SQRT", "RSQRT")


@pytest.mark.parametrize("name", BINARY + UNARY)
def test_special_floats_come_out_as_on_numpy(name):
    inputs = [fed(SPECIAL[:, None]), fed(SPECIAL)] if name in BINARY else [fed(SPECIAL)]
    case = one_op(name, inputs, [out(FLOAT32)])
    np.testing.assert_allclose(run(case, "jit"), run(case), rtol=1e-6, atol=1e-37)


def test_an_infinite_weight_of_a_transposed_layer_reaches_only_its_own_outputs():
    x, weights = np.ones((1, 1, 1, 1), np.float32), np.float32([1, np.inf]).reshape(1, 1, 2, 1)
    inputs = [const(np.int32([1, 1, 2, 1])), const(weights), fed(x)]
    options = Options.builtin("TransposeConvOptions", **STEPS)
    ((y,),) = run(one_op("TRANSPOSE_CONV", inputs, [out(FLOAT32)], options), "jit")
    assert y.ravel().tolist() == [1, np.finfo(np.float32).max]


def test_logistic_keeps_its_digits_far_into_the_tail():
    x = np.linspace(-87, 30, 50_001, dtype=np.float32)
    ((y,),) = run(one_op("LOGISTIC", [fed(x)], [out(FLOAT32)]), "jit")
    np.testing.assert_allclose(y, 1 / (1 + np.exp(-x.astype(np.float64))), rtol=4e-7)


def test_softmax_of_masked_and_broken_rows():
    x = np.float32([[0, -np.inf, 0], [0, np.nan, 1], [np.inf, 0, 0]])
    options = Options.builtin("SoftmaxOptions", beta=1.0)
    ((y,),) = run(one_op("SOFTMAX", [fed(x)], [out(FLOAT32)], options), "jit")
    np.testing.assert_array_equal(y, [[0.5, 0, 0.5], [np.nan] * 3, [np.nan] * 3])


def test_quantize_gives_numpys_integers_for_any_float():
    x = np.concatenate([SPECIAL, np.arange(-70, 70, 0.125, np.float32)])
    case = one_op("QUANTIZE", [fed(x)], [out(INT8, quantization(0.5, 9))])
    np.testing.assert_array_equal(run(case, "jit"), run(case))


@pytest.mark.parametrize("name", ["SIN", "COS"])
def test_any_angle_keeps_its_digits_in_native_code(name):
    """Were a large one left to NumPy, the whole run would be, and would differ from its dump."""
    anywhere = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    near_zeros = np.float32(np.arange(-5000, 5000) * np.pi / 2)
    x = np.concatenate([SPECIAL, anywhere, near_zeros])
    program = program_for(one_op(name, [fed(x)], [out(FLOAT32)]), "jit")
    (y,), _ = whole_of(program, [x]).run([x], {})
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name.lower())(x.astype(np.float64))
    np.testing.assert_allclose(y, expected, rtol=1e-7)
    assert np.array_equal(np.signbit(y[x == 0]), np.signbit(expected[x == 0]))


@pytest.mark.parametrize("target", variants(), ids=lambda target: target.name)
@pytest.mark.parametrize(
    ("name", "function"), [("TANH", np.tanh), ("ELU", lambda x: np.expm1(x, x, where=x < 0))]
)
def test_curves_keep_their_digits(name, function, target):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 20_001), np.linspace(0, 12, 20_001)])
    x = np.concatenate([SPECIAL, sizes, -sizes], dtype=np.float32)
    ((y,),) = run(one_op(name, [fed(x)], [out(FLOAT32)]), jit(target))
    np.testing.assert_allclose(y, function(x.astype(np.float64)), rtol=2.5e-7, atol=1e-44)


@pytest.mark.parametrize("target", variants(), ids=lambda target: target.name)
@pytest.mark.parametrize("is_large", [False, True], ids=["packed", "in place"])
@pytest.mark.parametrize("depth", [32, 48, 64, 8192])
def test_int4_weights_at_their_largest_products(depth, is_large, target):
    """All inputs but one become the byte 255, and their scale is 1."""
    x, values = np.full((9, depth), 255, np.float32), np.int8([-8, 7] * 13)
    x[:, 0] = 0
    weights = const(np.repeat(values[:, None], depth, 1), quantization(1), INT4)
    options = Options.builtin("FullyConnectedOptions", asymmetric_quantize_inputs=True)
    case = one_op("FULLY_CONNECTED", [fed(x), weights], [out(FLOAT32)], options)
    (y,), _ = whole_of(program_for(case, jit(target, is_large=is_large)), [x]).run([x], {})
    assert y.tolist() == [[255 * (depth - 1) * int(value) for value in values]] * 9
