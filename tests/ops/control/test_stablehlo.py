import numpy as np
import pytest

from support.differential import differential, run
from support.graphs import graphs
from support.models import const, fed, one_op, out
from tfl_run import InvalidModel, KernelError, LimitExceeded, TensorType, UnsupportedOp
from tfl_run.schema.options import Options
from tfl_run.schema.types import BOOL, FLOAT32, INT32, INT64


def types(names):
    return [TensorType[name] for name in names.upper().split()]


REDUCIBLE = types("float32 float64 int8 uint8 int16 int32 int64 bool")
SCATTERED = REDUCIBLE + types("float16 uint16 uint32 uint64")
MOVED = SCATTERED + types("complex64")


def per_axis(draw, rank, low, high):
    return [draw.integer(low, high) for _ in range(rank)]


def some_axes(draw, rank, count):
    return draw.rng.permutation(rank)[:count].tolist()


def with_body(name, inputs, options, body):
    """One operator, and subgraph 1 with the operators that `body` names."""
    type = TensorType.of(inputs[0].dtype)

    def main(g):
        operands = [g.input(TensorType.of(x.dtype), x.shape) for x in inputs]
        return [g.apply(name, operands, type, options)]

    def combine(g):
        old, new = g.input(type), g.input(type)
        for operator in body.split():
            new = g.apply(operator, [old, new], type)
        return [new]

    return graphs(main, combine, runs=[inputs])


@differential("STABLEHLO_PAD")
def test_pad(draw, name):
    type, shape = draw.choice(*MOVED), draw.shape(1, 5, largest=5)
    low = draw.choice(0, -1, -4)
    options = Options.builtin(
        "StablehloPadOptions",
        edge_padding_low=per_axis(draw, len(shape), low, 3),
        edge_padding_high=per_axis(draw, len(shape), low, 3),
        interior_padding=per_axis(draw, len(shape), 0, 2),
    )
    filler = draw.fed_or_const(draw.values(type, draw.choice((), (1,))))
    return one_op(name, [fed(draw.values(type, shape)), filler], [out(type)], options)


@differential("REDUCE_WINDOW", "STABLEHLO_REDUCE_WINDOW")
def test_reduce_window(draw, name):
    type, shape = draw.choice(*REDUCIBLE), draw.shape(1, 5, largest=6, empty=0)
    rank = len(shape)
    x, initial = draw.values(type, shape), draw.values(type, ())
    if draw.chance(0.3):
        x[draw.rng.random(shape) < 0.5] = 0
    window = [min(size, draw.integer(1, 3)) for size in shape]
    strides, dilations = per_axis(draw, rank, 1, 3), per_axis(draw, rank, 1, draw.choice(1, 2))
    # LiteRT adds booleans as bytes, which makes values that are neither true nor false.
    functions = ["MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"] + ["ADD"] * (type != BOOL)
    function = draw.choice(*functions)
    if function == "MUL" and type.dtype.kind == "f":
        x = draw.values(type, shape, 0.5, 1.5)  # where a product overflows depends on its order
    if function == "ADD" and type == FLOAT32:
        x, initial = np.abs(x), np.abs(initial)  # a sum that cancels has no relative accuracy
    if name == "REDUCE_WINDOW":
        geometry = [const(np.int64(values)) for values in (window, strides, dilations)]
        options = Options.builtin("ReduceWindowOptions", reduce_function=function)
        return one_op(name, [fed(x), draw.fed_or_const(initial), *geometry], [out(type)], options)
    if function == "MUL" and type.dtype.kind == "f":
        initial = draw.values(type, (), 0.8, 1.2)
    # LiteRT reads out of bounds when an edge cuts off more than there is.
    edges = [draw.integer(-((size - 1) // 2), 2) for size in shape for _ in range(2)]
    options = Options.builtin(
        "StablehloReduceWindowOptions",
        window_dimensions=window,
        window_strides=strides,
        window_dilations=dilations,
        base_dilations=per_axis(draw, rank, 1, draw.choice(1, 3)),
        padding=draw.choice(edges, [0] * 2 * rank),
        body_subgraph_index=1,
    )
    body = {"ALL": "LOGICAL_AND", "ANY": "LOGICAL_OR"}.get(function, function)
    if function != "ANY" and draw.chance():
        body = "STABLEHLO_" + {"MUL": "MULTIPLY", "ALL": "AND"}.get(function, function)
    return with_body(name, [x, np.asarray(initial)], options, body)


@differential("STABLEHLO_GATHER", "STABLEHLO_SCATTER")
def test_slices(draw, name):
    gathers = name == "STABLEHLO_GATHER"
    type, shape = draw.choice(*(MOVED if gathers else SCATTERED)), draw.shape(1, 5, empty=0)
    rank = len(shape)
    dropped = sorted(some_axes(draw, rank, draw.integer(0, rank)))
    start_axes = some_axes(draw, rank, draw.integer(1, rank))
    sizes = [1 if axis in dropped else draw.integer(1, size) for axis, size in enumerate(shape)]
    window = [size for axis, size in enumerate(sizes) if axis not in dropped]
    batch = list(draw.shape(0, 2))
    vector_axis = draw.integer(0, len(batch))
    indices_shape = (*batch[:vector_axis], len(start_axes), *batch[vector_axis:])
    indices = draw.values(draw.choice(INT32, INT64), indices_shape, *draw.choice((0, 1), (-2, 5)))
    window_axes = sorted(some_axes(draw, len(batch) + len(window), len(window)))
    slices_shape = [
        (window if axis in window_axes else batch).pop(0) for axis in range(len(batch + window))
    ]
    x = draw.values(type, shape)
    if gathers:
        options = gather_options(window_axes, dropped, start_axes, vector_axis, sizes)
        inputs = [fed(x), draw.fed_or_const(indices) if indices.size else fed(indices)]
        return one_op(name, inputs, [out(type, shape=slices_shape)], options)
    function = draw.choice("", "ADD", "MULTIPLY", "MINIMUM", "MAXIMUM")
    updates = draw.values(type, tuple(slices_shape))
    if type == FLOAT32 and draw.chance(0.3):
        for values in (x, updates):
            values[draw.rng.random(values.shape) < 0.2] = np.nan
    options = scatter_options(window_axes, dropped, start_axes, vector_axis)
    body = function and f"STABLEHLO_{function}"
    return with_body(name, [x, indices, updates], options, body).but(tolerance=0)


def gather_options(window, dropped, starts, vector_axis, sizes):
    return Options.builtin(
        "StablehloGatherOptions",
        offset_dims=window,
        collapsed_slice_dims=dropped,
        start_index_map=starts,
        index_vector_dim=vector_axis,
        slice_sizes=sizes,
    )


def scatter_options(window, dropped, starts, vector_axis):
    return Options.builtin(
        "StablehloScatterOptions",
        update_window_dims=window,
        inserted_window_dims=dropped,
        scatter_dims_to_operand_dims=starts,
        index_vector_dim=vector_axis,
        update_computation_subgraph_index=1,
    )


MATRIX = np.arange(6, dtype=np.int32).reshape(3, 2)
FAR = np.int64([2, -(2**63), 2**63 - 1, 1])


def gather(indices, *options):
    inputs = [fed(MATRIX), fed(indices)]
    return run(one_op("STABLEHLO_GATHER", inputs, [out(INT32)], gather_options(*options)))[0][0]


def test_gather_clamps_starts_and_takes_an_implied_vector_axis():
    assert gather(FAR, [1], [0], [0], 1, [1, 2]).tolist() == [[4, 5], [0, 1], [4, 5], [2, 3]]


def test_scatter_leaves_out_far_starts_and_takes_an_implied_vector_axis():
    inputs, options = [MATRIX, FAR, np.full((4, 2), 9, np.int32)], scatter_options([1], [0], [0], 1)
    ((result,),) = run(with_body("STABLEHLO_SCATTER", inputs, options, ""))
    assert result.tolist() == [[0, 1], [9, 9], [9, 9]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        (([1], [2], [0], 1, [1, 2]), InvalidModel, r"'collapsed_slice_dims' is \[2\]"),
        (([5], [0], [0], 1, [1, 2]), InvalidModel, r"'offset_dims' is \[5\]"),
        (([], [0], [0], 1, [1, 2]), InvalidModel, "names 0 axes, but a slice of 't0' has 1"),
        (([1], [0], [0], 2, [1, 2]), InvalidModel, "'index_vector_dim' is 2"),
        (([1], [0], [0], 0, [1, 2]), KernelError, "has starts of 4 values"),
        (([1], [0], [0], 1, [1, 3]), KernelError, r"slices of \[1, 3\] do not fit"),
        (([1], [0], [0], 1, [0, 2]), KernelError, "empty along a collapsed axis"),
    ],
)
def test_gather_errors(options, error, message):
    with pytest.raises(error, match=message):
        gather(FAR, *options)


@pytest.mark.parametrize(
    ("body", "geometry", "error", "message"),
    [
        ("SUB", {}, UnsupportedOp, "subgraph 1, holds SUB;"),
        ("ADD ADD", {}, UnsupportedOp, "holds ADD, ADD;"),
        ("ADD", {"window_strides": [1, 0]}, InvalidModel, "each must be at least 1"),
        ("ADD", {"window_dimensions": [1]}, InvalidModel, "has 1 values, but 't0' has rank 2"),
        ("ADD", {"padding": [1, 1]}, InvalidModel, "'padding' has 2 values"),
        ("ADD", {"base_dilations": [2**62, 1]}, LimitExceeded, "the padded input"),
    ],
)
def test_reduce_window_errors(body, geometry, error, message):
    options = Options.builtin("StablehloReduceWindowOptions", body_subgraph_index=1, **geometry)
    case = with_body("STABLEHLO_REDUCE_WINDOW", [MATRIX, np.array(0, np.int32)], options, body)
    with pytest.raises(error, match=message):
        run(case)


def test_pad_with_huge_edges_that_cancel():
    edges = {"edge_padding_low": [-(2**62), 0], "edge_padding_high": [-(2**62), 0]}
    options = Options.builtin("StablehloPadOptions", interior_padding=[2**62 - 1, 0], **edges)
    case = one_op("STABLEHLO_PAD", [fed(MATRIX), fed(np.int32(7))], [out(INT32)], options)
    assert run(case)[0][0].tolist() == [[2, 3]]
