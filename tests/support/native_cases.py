"""Drawn cases that the native back end takes whole, with sizes that leave ragged vectors."""

import struct

import numpy as np

from support.graphs import graphs
from support.layers import ACTIVATIONS, layer_operands
from support.models import add_operand, const, fed, one_op, out, variable
from support.recurrent import Weights, floats, signal, state, stream
from tfl_run.arithmetic.windows import output_sizes, window
from tfl_run.schema.builder import quantization
from tfl_run.schema.model import ABSENT, BlockQuantization
from tfl_run.schema.options import Options
from tfl_run.schema.types import (
    BOOL,
    COMPLEX64,
    FLOAT16,
    FLOAT32,
    INT2,
    INT4,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT4,
    UINT8,
)

FAMILIES = {}
"""Each function of a `Draw` and a kind, with its kinds: types, or those of an input and weights."""
TYPES = (FLOAT32, INT8, UINT8)
PLAIN, HYBRID, WIDE = [(type, type) for type in TYPES], (FLOAT32, INT8), (INT16, INT8)


def family(*kinds):
    def register(function):
        FAMILIES[function] = kinds
        return function

    return register


def _odd(draw):
    return draw.choice(1, 2, 3, 5, 7, 9, 13, 17, 24, 31, 33, 67)


def _image(draw):
    return draw.choice(1, 1, 2), draw.choice(1, 2, 5, 11, 29), _odd(draw), _odd(draw)


def _activation(draw):
    return {"fused_activation_function": draw.choice(*ACTIVATIONS)}


def _layer(draw, types, x_shape, weights_shape, **keywords):
    return layer_operands(draw, types, x_shape, weights_shape, may_feed=False, **keywords)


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


@family(*PLAIN, HYBRID, WIDE)
def convolution(draw, types):
    (*outer, depth), groups = _image(draw), draw.choice(1, 1, 1, 3)
    taps, options = _windows(draw, outer[1:])
    weights_shape = (groups * _odd(draw), *taps, depth)
    *inputs, output, declared = _layer(draw, types, (*outer, groups * depth), weights_shape)
    return one_op(
        "CONV_2D", inputs, [output], Options.builtin("Conv2DOptions", **options | declared)
    )


@family(*PLAIN, HYBRID)
def three_by_three(draw, types):
    """With enough pixels and channels for Winograd's transforms."""
    rows, columns = (draw.choice(7, 8, 11, 29) for _ in range(2))
    depth, channels = (draw.choice(8, 9, 17, 33) for _ in range(2))
    shape = draw.choice(1, 1, 2), rows, columns, depth
    *inputs, output, declared = _layer(draw, types, shape, (channels, 3, 3, depth))
    declared |= {"padding": draw.choice("SAME", "VALID"), "stride_h": 1, "stride_w": 1}
    options = Options.builtin("Conv2DOptions", **declared | _activation(draw))
    return one_op("CONV_2D", inputs, [output], options)


@family(*PLAIN, HYBRID, WIDE)
def depthwise(draw, types):
    shape, multiplier = _image(draw), draw.choice(1, 1, 1, 2)
    taps, options = _windows(draw, shape[1:3])
    bias = INT64 if types == WIDE else None
    *inputs, output, _ = _layer(
        draw, types, shape, (1, *taps, shape[3] * multiplier), axis=3, bias_type=bias
    )
    options = Options.builtin("DepthwiseConv2DOptions", depth_multiplier=multiplier, **options)
    return one_op("DEPTHWISE_CONV_2D", inputs, [output], options)


@family(*PLAIN, WIDE)
def transposed(draw, types):
    shape = _image(draw)
    (taps, options), depth = _windows(draw, shape[1:3], dilated=False), _odd(draw)
    axes = window(options["padding"], shape[1:3], taps, [options[f"stride_{n}"] for n in "hw"])
    x_shape = (shape[0], *output_sizes(axes), depth)
    x, weights, bias, output, declared = _layer(draw, types, x_shape, (shape[3], *taps, depth))
    options = Options.builtin("TransposeConvOptions", **options | declared)
    return one_op("TRANSPOSE_CONV", [const(np.int32(shape)), weights, x, bias], [output], options)


def _matrix_sizes(draw, unit, is_large):
    """Rows, channels and depth: a few rows or many."""
    rows = draw.choice(1, 1, 2, 3, 4, 5, 7, 37)
    channels, depth = (
        (draw.choice(401, 419), draw.choice(1031, 1056, 1152))
        if is_large
        else (_odd(draw), _odd(draw))
    )
    return rows, channels, depth + -depth % unit


@family(*PLAIN, HYBRID, WIDE, (FLOAT32, INT4), (FLOAT32, INT2), (INT8, INT4), (INT16, INT16))
def dense(draw, types, is_large=False):
    rows, channels, depth = _matrix_sizes(draw, 4 if is_large else draw.choice(1, 4), is_large)
    rows = 515 if not is_large and types == PLAIN[0] and draw.chance(0.3) else rows
    bias = INT64 if types[0] == INT16 else None
    *inputs, output, declared = _layer(
        draw, types, (rows, depth), (channels, depth), bias_type=bias
    )
    declared |= _activation(draw) | {"asymmetric_quantize_inputs": draw.chance()}
    options = Options.builtin("FullyConnectedOptions", **declared)
    return one_op("FULLY_CONNECTED", inputs, [output], options)


@family(*FAMILIES[dense])
def large_dense(draw, types):
    """Too large to be packed, in a large model."""
    return dense(draw, types, is_large=True)


def in_blocks(draw, g, type, shape, size):
    scales = g.constant(draw.values(FLOAT16, (shape[0], shape[1] // size), 0.01, 1))
    blocks = BlockQuantization(scales, ABSENT, size)
    return g.constant(draw.values(type, shape), type, block_quantization=blocks)


@family(INT4, INT4)
def blockwise(draw, type):
    rows, channels, depth = _matrix_sizes(
        draw, size := draw.choice(16, 32, 32, 96, 128), draw.chance(0.3)
    )

    def main(g):
        inputs = [
            g.input(FLOAT32, (rows, depth)),
            in_blocks(draw, g, type, (channels, depth), size),
        ]
        return [
            g.apply("FULLY_CONNECTED", inputs, FLOAT32, Options.builtin("FullyConnectedOptions"))
        ]

    return graphs(main, runs=[[draw.values(FLOAT32, (rows, depth))]])


def dequantized(draw, g, type, shape, axis=0):
    """Weights behind a DEQUANTIZE: with one scale, one along `axis`, or one for each block."""
    if type == INT4 and len(shape) == 2 and not axis and not shape[1] % 16 and draw.chance():
        stored = in_blocks(draw, g, type, shape, draw.choice(16, shape[1]))
    elif type == FLOAT16:
        stored = g.constant(draw.values(type, shape, -1, 1))
    else:
        count = draw.choice(1, shape[axis])
        zeros = draw.values(type, count) if draw.chance() else np.zeros(count, int)
        scaling = quantization(draw.values(FLOAT32, count, 0.005, 0.02), zeros, axis)
        stored = g.constant(draw.values(type, shape), type, quantization=scaling)
    return g.apply("DEQUANTIZE", [stored], FLOAT32)


NARROW = FLOAT16, INT8, INT4, UINT8, INT2, UINT4, INT4


@family(*NARROW)
def weight_only_dense(draw, type):
    """At least 2**14 weights, so that they are not expanded."""
    rows = draw.choice(1, 2, 3, 7, 37)
    channels, depth = draw.choice((3, 5504), (67, 272), (419, 44), (4099, 4), (131, 132))
    name, is_by_column = draw.choice("FULLY_CONNECTED", "BATCH_MATMUL"), draw.chance()

    def main(g):
        options, shape = Options.builtin("FullyConnectedOptions"), (channels, depth)
        if name == "BATCH_MATMUL":
            options = Options.builtin("BatchMatMulOptions", adj_y=is_by_column)
            shape = shape if is_by_column else (depth, channels + -channels % 4)
        axis = int(shape[0] == depth) ^ draw.chance(0.1)
        inputs = [g.input(FLOAT32, (rows, depth)), dequantized(draw, g, type, shape, axis)]
        return [g.apply(name, inputs, FLOAT32, options)]

    return graphs(main, runs=[[draw.values(FLOAT32, (rows, depth))]])


@family(*NARROW[:4])
def weight_only_convolution(draw, type):
    shape, taps = (1, draw.choice(1, 2, 7), draw.choice(1, 2, 9), 62), draw.choice(1, 3, 3)
    stride = draw.choice(1, 1, 2)
    options = Options.builtin("Conv2DOptions", padding="SAME", stride_h=stride, stride_w=stride)

    def main(g):
        weights = dequantized(draw, g, type, (299 // taps**2, taps, taps, shape[3]))
        return [g.apply("CONV_2D", [g.input(FLOAT32, shape), weights], FLOAT32, options)]

    return graphs(main, runs=[[draw.values(FLOAT32, shape)]])


@family(*NARROW[:3])
def weight_only_table(draw, type):
    def main(g):
        table = dequantized(draw, g, type, (521, 32), draw.choice(0, 0, 1))
        return [g.apply("GATHER", [table, g.input(INT32, (2,))], FLOAT32)]

    return graphs(main, runs=[[np.int32([520, 0])]])


@family((FLOAT32, FLOAT32), HYBRID, (INT8, INT8), WIDE, (INT16, INT16))
def matmul(draw, types):
    rows, depth = (draw.choice(_odd(draw), 131) for _ in range(2))
    columns = _odd(draw)
    batch, adj_x, adj_y = draw.shape(0, 3, 3, empty=0), draw.chance(), draw.chance()
    shapes = (rows, depth)[:: -1 if adj_x else 1], (depth, columns)[:: -1 if adj_y else 1]
    inputs = [
        role(
            draw.values(type, (*(draw.choice(n, n, 1) for n in batch), *shape)),
            draw.quantization(type, 0.01, 0.02, symmetric=types[0] != INT8),
        )
        for role, type, shape in zip((fed, draw.fed_or_const), types, shapes)
    ]
    step = 2 ** types[1].bits * depth**0.5 * 1e-4
    result = out(types[0], draw.quantization(types[0], step / 4, step))
    options = Options.builtin("BatchMatMulOptions", adj_x=adj_x, adj_y=adj_y)
    return one_op("BATCH_MATMUL", inputs, [result], options)


def _operand(draw, type, shape, scaling=None, role=fed):
    return role(draw.values(type, shape), scaling or draw.quantization(type, 0.02, 0.2))


def _result(draw, type):
    return out(type, draw.quantization(type, 0.05, 0.5))


@family(*TYPES, INT16)
def pooling(draw, type):
    shape, scaling = _image(draw), draw.quantization(type, 0.02, 0.2)
    taps, options = _windows(draw, shape[1:3], dilated=False)
    taps = [min(count, 7) for count in taps]
    options = Options.builtin(
        "Pool2DOptions", filter_height=taps[0], filter_width=taps[1], **options
    )
    x, name = _operand(draw, type, shape, scaling), draw.choice("AVERAGE_POOL_2D", "MAX_POOL_2D")
    return one_op(name, [x], [out(type, scaling)], options)


@family(*TYPES, INT16)
def mean(draw, type):
    x = _operand(draw, type, _image(draw))
    x = fed(np.abs(x.value)) if type == FLOAT32 else x  # a mean near 0 has no digits to compare
    axes = const(np.int32(draw.choice([1, 2], [3], [2, 3], [0, 1])))
    options = Options.builtin("ReducerOptions", keep_dims=draw.chance())
    return one_op("MEAN", [x, axes], [_result(draw, type)], options)


@family(*TYPES)
def arithmetic(draw, type):
    shape, name = _image(draw), draw.choice("ADD", "SUB", "MUL", "PRELU")
    other = tuple(size if draw.chance(0.7) else 1 for size in shape)
    inputs = [_operand(draw, type, shape), _operand(draw, type, other, role=draw.fed_or_const)]
    if name == "PRELU":
        return one_op(name, inputs, [_result(draw, type)])
    options = Options.builtin(f"{name.title()}Options", **_activation(draw))
    return one_op(name, inputs[:: draw.choice(1, -1)], [_result(draw, type)], options)


@family(*TYPES)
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


@family(*TYPES, INT16)
def pad(draw, type):
    scaling = draw.quantization(type)
    margins = const(np.int32([[draw.choice(0, 0, 1, 5) for _ in "ab"] for _ in range(4)]))
    return one_op(
        "PAD", [_operand(draw, type, _image(draw), scaling), margins], [out(type, scaling)]
    )


@family(*TYPES)
def concatenation(draw, type):
    shape, axis, scaling = _image(draw), draw.integer(0, 3), draw.quantization(type, 0.02, 0.2)
    shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in (shape[axis], 1, 3)]
    parts = [_operand(draw, type, s, None if type == UINT8 else scaling) for s in shapes]
    options = Options.builtin("ConcatenationOptions", axis=axis)
    return one_op("CONCATENATION", parts, [out(type, scaling)], options)


@family(*TYPES, INT16)
def resize(draw, type):
    kind, scaling = draw.choice("Bilinear", "NearestNeighbor"), draw.quantization(type)
    name = {"Bilinear": "RESIZE_BILINEAR", "NearestNeighbor": "RESIZE_NEAREST_NEIGHBOR"}[kind]
    flag = {draw.choice("align_corners", "half_pixel_centers"): draw.chance()}
    inputs = [_operand(draw, type, _image(draw), scaling), const(np.int32(_image(draw)[1:3]))]
    options = Options.builtin(f"Resize{kind}Options", **flag)
    return one_op(name, inputs, [out(type, scaling)], options)


@family(*TYPES, INT16)
def softmax(draw, type):
    scaling = {INT8: (2**-8, -128), UINT8: (2**-8, 0), INT16: (2**-15, 0)}.get(type)
    scaling, x = scaling and quantization(*scaling), _operand(draw, type, _image(draw))
    return one_op("SOFTMAX", [x], [out(type, scaling)], Options.builtin("SoftmaxOptions", beta=1.0))


@family(FLOAT32, INT8, INT64, BOOL)
def reduction(draw, type):
    x = _operand(draw, type, (*_image(draw)[:3], draw.choice(_odd(draw), 131)))
    names = (
        ("REDUCE_ANY",) if type == BOOL else ("SUM", "REDUCE_MAX", "ARG_MAX")[: 2 + (type != INT64)]
    )
    name, axes = draw.choice(*names), draw.choice([3], [3], [1], [0, 2], [2, 3])
    if name == "ARG_MAX":
        options = Options.builtin("ArgMaxOptions", output_type="INT32")
        return one_op(name, [x, const(np.int32(axes[0]))], [out(INT32)], options)
    result = out(type, x.fields["quantization"])
    return one_op(name, [x, const(np.int32(axes))], [result], Options.builtin("ReducerOptions"))


def _with_ties(draw, type, shape):
    """Few distinct values, with the type's ends, and for floats both zeros and NaN."""
    if type.dtype.kind == "f":
        rare = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45]
    else:
        rare = [np.iinfo(type.dtype).min, np.iinfo(type.dtype).max, 0]
    values = np.append(draw.values(type, draw.choice(3, 300)), np.array(rare, type.dtype))
    return draw.rng.choice(values, shape)


@family(FLOAT32, INT8, INT32, FLOAT32, UINT8, INT16)
def top_k(draw, type):
    shape, scaling = (
        (*draw.shape(0, 2, 3, empty=0), draw.choice(1, 7, 300)),
        draw.quantization(type),
    )
    k = min(draw.choice(1, 2, 3, 8, 300), shape[-1])
    inputs = [fed(_with_ties(draw, type, shape), scaling), const(np.int32(k))]
    return one_op("TOPK_V2", inputs, [out(type, scaling), out(draw.choice(INT16, INT32))])


@family(FLOAT32, FLOAT32, FLOAT32)
def fourier(draw, type):
    shape = *draw.shape(0, 2, 5, empty=0), draw.choice(1, 1, 3), draw.choice(1, 7, 64, 400)
    lengths = const(np.int32([1, draw.choice(2, 4, 64, 512)]))
    return one_op("RFFT2D", [fed(draw.values(type, shape)), lengths], [out(COMPLEX64)])


@family("REAL", "IMAG", "COMPLEX_ABS")
def complex_part(draw, name):
    pairs = _with_ties(draw, FLOAT32, (draw.choice(1, 3, 8, 77), 2))
    return one_op(name, [fed(pairs.view(np.complex64))], [out(FLOAT32)])


@family(FLOAT32, INT32, INT64, INT8)
def cumsum(draw, type):
    x = _operand(draw, type, _image(draw))
    options = Options.builtin("CumsumOptions", exclusive=draw.chance(), reverse=draw.chance())
    return one_op(
        "CUMSUM", [x, const(np.int32(draw.integer(0, 3)))], [_result(draw, type)], options
    )


@family(FLOAT32, FLOAT32)
def pooling_with_places(draw, type):
    taps = draw.choice(1, 2, 3), draw.choice(2, 3)
    shape = draw.choice(1, 2), taps[0] * draw.choice(1, 5), taps[1] * _odd(draw), _odd(draw)
    options = Options.custom(struct.pack("<6i", 1, *taps[::-1] * 2, draw.integer(0, 3)))

    def main(g):
        pooled = [g.tensor(type, ()) for _ in range(2)]
        g.operator("MaxPoolingWithArgmax2D", [g.input(type, shape)], pooled, options)
        return [*pooled, g.apply("MaxUnpooling2D", pooled, type, options)]

    return graphs(main, runs=[[_with_ties(draw, type, shape) + np.float32(0)]])


@family(FLOAT32, INT32, FLOAT32)
def transposition(draw, type):
    """Large enough to go in blocks, with the last axis moved."""
    x = _operand(draw, type, [draw.choice(4, 5, 7, 17, 33) for _ in range(4)])
    order = np.insert(draw.rng.permutation(3), draw.choice(0, 1, 2), 3)
    return one_op("TRANSPOSE", [x, const(np.int32(order))], [out(type)])


@family(FLOAT32, INT8, INT64)
def view(draw, type):
    x = _operand(draw, type, shape := _image(draw))
    result = out(type, x.fields["quantization"])
    if draw.chance():
        return one_op("TRANSPOSE", [x, const(np.int32(draw.rng.permutation(4)))], [result])
    steps = const(np.int32([draw.choice(1, -1, 2, -3) for _ in shape]))
    options = Options.builtin("StridedSliceOptions", begin_mask=15, end_mask=15)
    return one_op("STRIDED_SLICE", [x, steps, steps, steps], [result], options)


@family(FLOAT32, INT8, INT16)
def gather(draw, type):
    """The indices reach both ends."""
    x, axis = (
        _operand(draw, type, shape := _image(draw), role=draw.fed_or_const),
        draw.integer(0, 3),
    )
    picks = np.array([shape[axis] - 1, 0, shape[axis] // 2], draw.choice(np.int32, np.int64))
    inputs = [x, fed(picks[: draw.choice(1, 3)])]
    options = Options.builtin("GatherOptions", axis=axis)
    return one_op("GATHER", inputs, [out(type, x.fields["quantization"])], options)


@family(FLOAT32, INT8, INT4)
def embedding(draw, type):
    shape = (
        _odd(draw),
        16 * _odd(draw) if (is_blockwise := type == INT4 and draw.chance()) else 2 * _odd(draw),
    )

    def main(g):
        if is_blockwise:
            table = in_blocks(draw, g, type, shape, 16)
        else:
            scaling = (
                None if type == FLOAT32 else quantization(draw.values(FLOAT32, shape[0], 0.1, 1))
            )
            table = add_operand(g, const(draw.values(type, shape), scaling, type))
        return [g.apply("EMBEDDING_LOOKUP", [g.input(INT32, (2,)), table], FLOAT32)]

    return graphs(main, runs=[[np.int32([shape[0] - 1, 0])]])


@family(FLOAT32, INT8)
def moving_window(draw, type):
    """In the first or the last corner. An update from further out is moved in."""
    x = _operand(draw, type, shape := _image(draw))
    lengths, scaling = [draw.integer(1, size) for size in shape], x.fields["quantization"]
    corner = np.int32(np.subtract(shape, lengths) * draw.choice(0, 1, 1))
    if draw.chance(0.3):
        return one_op("SLICE", [x, fed(corner), const(np.int32(lengths))], [out(type, scaling)])
    inputs = [x, _operand(draw, type, lengths, scaling), fed(corner + draw.choice(0, -9, 9))]
    return one_op("DYNAMIC_UPDATE_SLICE", inputs, [out(type, scaling)])


def _sequence(draw):
    """Its shape, the batch, and the options."""
    batch, steps, time_major = draw.choice(1, 3), draw.choice(1, 5), draw.chance()
    shape = (*((steps, batch) if time_major else (batch, steps)), _odd(draw))
    return shape, batch, {"time_major": time_major, "asymmetric_quantize_inputs": draw.chance()}


@family(FLOAT32, INT8)
def rnn(draw, type):
    (shape, batch, options), weights, units = _sequence(draw), Weights(draw, type), _odd(draw)
    inputs = [signal(draw, shape), weights(units, shape[2]), weights(units, units)]
    inputs += [floats(draw, units), state(batch, units)]
    options = Options.builtin("SequenceRNNOptions", fused_activation_function="RELU", **options)
    return stream(draw, "UNIDIRECTIONAL_SEQUENCE_RNN", inputs, [out(FLOAT32)], options, runs=2)


@family(FLOAT32, INT8)
def lstm(draw, type):
    """With int8 weights, it is the integer one."""
    (shape, batch, options), weights, units = _sequence(draw), Weights(draw, type), _odd(draw)
    scaling, inner = draw.quantization(type, 0.005, 0.02), []
    inputs = [signal(draw, shape, type, scaling)]
    inputs += [weights(units, depth) for depth in [shape[2]] * 4 + [units] * 4] + [None] * 3
    if type == FLOAT32:
        inputs += [floats(draw, units) for _ in "ifco"]
        cell = state(batch, units)
    else:
        inputs += [const(draw.values(INT32, units, -9999, 9999)) for _ in "ifco"]
        cell = variable((batch, units), INT16, quantization(2**-11))
        inner = [*[out(INT16, quantization(2**-12), (0,))] * 4, out(INT8, scaling, (0,))]
    inputs += [None, None, variable((batch, units), type, scaling), cell]
    options = Options.builtin(
        "UnidirectionalSequenceLSTMOptions", fused_activation_function="TANH", **options
    )
    result = out(type, scaling, (*shape[:2], units))
    return stream(draw, "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result], options, inner, runs=2)


@family(FLOAT32, INT8)
def svdf(draw, type):
    batch, rank, features, units, memory = *draw.shape(2, 2, 3, 0), *(_odd(draw) for _ in range(3))
    weights = Weights(draw, type)
    inputs = [signal(draw, (batch, features)), weights(units * rank, features)]
    inputs += [
        weights(units * rank, memory),
        floats(draw, units),
        state(batch, units * rank * memory),
    ]
    return stream(draw, "SVDF", inputs, [out(FLOAT32)], Options.builtin("SVDFOptions", rank=rank))
