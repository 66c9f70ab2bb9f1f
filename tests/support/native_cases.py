"""Drawn cases that the native back end takes whole, with sizes that leave ragged vectors."""

import numpy as np

from support.layers import ACTIVATIONS, layer_operands
from support.models import const, fed, one_op, out
from tfl_run.arithmetic.windows import output_sizes, window
from tfl_run.schema.builder import quantization
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT8, UINT8

TYPES = (FLOAT32, INT8, UINT8)


def _odd(draw):
    return draw.choice(1, 2, 3, 5, 7, 9, 13, 17, 24, 31, 33, 67)


def _image(draw):
    return draw.choice(1, 1, 2), draw.choice(1, 2, 5, 11, 29), _odd(draw), _odd(draw)


def _activation(draw):
    return {"fused_activation_function": draw.choice(*ACTIVATIONS)}


def _layer(draw, type, x_shape, weights_shape, **keywords):
    return layer_operands(draw, (type, type), x_shape, weights_shape, may_feed=False, **keywords)


def _windows(draw, sizes, dilated=True):
    """Taps, and options, for windows that fit into an image of these sizes."""
    taps = [draw.choice(1, 2, 3, 3, 9) for _ in sizes] if draw.chance(0.8) else [1, 1]
    dilations = [draw.choice(1, 1, 2) if dilated else 1 for _ in sizes]
    fits = all((t - 1) * d < size for t, d, size in zip(taps, dilations, sizes))
    options = {"padding": draw.choice("SAME", "VALID") if fits else "SAME", **_activation(draw)}
    for name, count, dilation in zip("hw", taps, dilations):
        options[f"stride_{name}"] = min(draw.choice(1, 1, 2, 3), 3 if dilated else count)
        options |= {f"dilation_{name}_factor": dilation} if dilated else {}
    return taps, options


def convolution(draw, type):
    (*outer, depth), groups = _image(draw), draw.choice(1, 1, 1, 3)
    taps, options = _windows(draw, outer[1:])
    weights_shape = (groups * _odd(draw), *taps, depth)
    *inputs, output, _ = _layer(draw, type, (*outer, groups * depth), weights_shape)
    return one_op("CONV_2D", inputs, [output], Options.builtin("Conv2DOptions", **options))


def depthwise(draw, type):
    shape, multiplier = _image(draw), draw.choice(1, 1, 1, 2)
    taps, options = _windows(draw, shape[1:3])
    *inputs, output, _ = _layer(draw, type, shape, (1, *taps, shape[3] * multiplier), axis=3)
    options = Options.builtin("DepthwiseConv2DOptions", depth_multiplier=multiplier, **options)
    return one_op("DEPTHWISE_CONV_2D", inputs, [output], options)


def transposed(draw, type):
    shape = _image(draw)
    (taps, options), depth = _windows(draw, shape[1:3], dilated=False), _odd(draw)
    axes = window(options["padding"], shape[1:3], taps, [options[f"stride_{n}"] for n in "hw"])
    x_shape = (shape[0], *output_sizes(axes), depth)
    x, weights, bias, output, _ = _layer(draw, type, x_shape, (shape[3], *taps, depth))
    options = Options.builtin("TransposeConvOptions", **options)
    return one_op("TRANSPOSE_CONV", [const(np.int32(shape)), weights, x, bias], [output], options)


def dense(draw, type):
    rows, depth = draw.choice(1, 1, 3, 7, 301), draw.choice(_odd(draw), 333)
    *inputs, output, _ = _layer(draw, type, (rows, depth), (_odd(draw), depth))
    options = Options.builtin("FullyConnectedOptions", **_activation(draw))
    return one_op("FULLY_CONNECTED", inputs, [output], options)


def _operand(draw, type, shape, scaling=None, role=fed):
    return role(draw.values(type, shape), scaling or draw.quantization(type, 0.02, 0.2))


def _result(draw, type):
    return out(type, draw.quantization(type, 0.05, 0.5))


def pooling(draw, type):
    shape, scaling = _image(draw), draw.quantization(type, 0.02, 0.2)
    taps, options = _windows(draw, shape[1:3], dilated=False)
    taps = [min(count, 7) for count in taps]
    options = Options.builtin(
        "Pool2DOptions", filter_height=taps[0], filter_width=taps[1], **options
    )
    x, name = _operand(draw, type, shape, scaling), draw.choice("AVERAGE_POOL_2D", "MAX_POOL_2D")
    return one_op(name, [x], [out(type, scaling)], options)


def mean(draw, type):
    x = _operand(draw, type, _image(draw))
    x = fed(np.abs(x.value)) if type == FLOAT32 else x  # a mean near 0 has no digits to compare
    axes = const(np.int32(draw.choice([1, 2], [3], [2, 3], [0, 1])))
    options = Options.builtin("ReducerOptions", keep_dims=draw.chance())
    return one_op("MEAN", [x, axes], [_result(draw, type)], options)


def arithmetic(draw, type):
    shape, name = _image(draw), draw.choice("ADD", "SUB", "MUL", "PRELU")
    other = tuple(size if draw.chance(0.7) else 1 for size in shape)
    inputs = [_operand(draw, type, shape), _operand(draw, type, other, role=draw.fed_or_const)]
    if name == "PRELU":
        return one_op(name, inputs, [_result(draw, type)])
    options = Options.builtin(f"{name.title()}Options", **_activation(draw))
    return one_op(name, inputs[:: draw.choice(1, -1)], [_result(draw, type)], options)


def unary(draw, type):
    name = draw.choice("RELU", "RELU6", "HARD_SWISH", "LOGISTIC", "QUANTIZE", "DEQUANTIZE")
    source, result = type, _result(draw, type)
    if name == "LOGISTIC" and type != FLOAT32:
        result = out(type, quantization(1 / 256, np.iinfo(type.dtype).min))
    elif name == "QUANTIZE":
        result = _result(draw, draw.choice(INT8, UINT8))
    elif name == "DEQUANTIZE":
        source, result = draw.choice(INT8, UINT8), out(FLOAT32)
    return one_op(name, [_operand(draw, source, _image(draw))], [result])


def pad(draw, type):
    scaling = draw.quantization(type)
    margins = const(np.int32([[draw.choice(0, 0, 1, 5) for _ in "ab"] for _ in range(4)]))
    return one_op(
        "PAD", [_operand(draw, type, _image(draw), scaling), margins], [out(type, scaling)]
    )


def concatenation(draw, type):
    shape, axis, scaling = _image(draw), draw.integer(0, 3), draw.quantization(type, 0.02, 0.2)
    shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in (shape[axis], 1, 3)]
    parts = [_operand(draw, type, s, None if type == UINT8 else scaling) for s in shapes]
    options = Options.builtin("ConcatenationOptions", axis=axis)
    return one_op("CONCATENATION", parts, [out(type, scaling)], options)


def resize(draw, type):
    kind, scaling = draw.choice("Bilinear", "NearestNeighbor"), draw.quantization(type)
    name = {"Bilinear": "RESIZE_BILINEAR", "NearestNeighbor": "RESIZE_NEAREST_NEIGHBOR"}[kind]
    flag = {draw.choice("align_corners", "half_pixel_centers"): draw.chance()}
    inputs = [_operand(draw, type, _image(draw), scaling), const(np.int32(_image(draw)[1:3]))]
    options = Options.builtin(f"Resize{kind}Options", **flag)
    return one_op(name, inputs, [out(type, scaling)], options)


def softmax(draw, type):
    scaling = None if type == FLOAT32 else quantization(1 / 256, np.iinfo(type.dtype).min)
    x = _operand(draw, type, _image(draw))
    return one_op("SOFTMAX", [x], [out(type, scaling)], Options.builtin("SoftmaxOptions", beta=1.0))


LAYERS = (convolution, depthwise, transposed, dense)
FAMILIES = (*LAYERS, pooling, mean, arithmetic, unary, pad, concatenation, resize, softmax)
