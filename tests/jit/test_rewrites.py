"""What the compiler works out in another way than the file says, and the cases that it must not."""

import os
import struct
import tracemalloc

import numpy as np
import pytest

from support.draw import Draw
from support.graphs import graphs
from support.models import const, fed, one_op, out
from support.native import (
    check_against_reference,
    guard_everything,
    jit,
    program_for,
    require_llvmlite,
    variants,
    whole_of,
)
from support.native_cases import dequantized, in_blocks
from support.programs import program_of
from tfl_run.arithmetic.tables import every_value
from tfl_run.errors import KernelError
from tfl_run.schema.builder import quantization
from tfl_run.schema.options import Options
from tfl_run.schema.source import read_model
from tfl_run.schema.types import FLOAT16, FLOAT32, INT4, INT8, INT32, UINT8

require_llvmlite()

from tfl_run.jit.passes import tabulate

CONVOLUTION = Options.builtin("Conv2DOptions", padding="SAME", stride_h=1, stride_w=1)


def on_both(case, inputs, state=None):
    """The native back end's outputs and state, which must be the reference's."""
    programs = program_for(case, jit()), program_of(read_model(case.content), backend="reference")
    (got, got_state), (want, want_state) = (p.run(0, inputs, state or {}) for p in programs)
    for a, b in zip([*got, *got_state.values()], [*want, *want_state.values()], strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
    return got, got_state


@pytest.mark.parametrize("type", [FLOAT16, INT8, INT4], ids=str)
@pytest.mark.parametrize(
    ("name", "x", "shape", "copies"),
    [
        ("FULLY_CONNECTED", np.ones((1, 1024), "f4"), (4096, 1024), 0),
        ("FULLY_CONNECTED", np.ones((9, 1024), "f4"), (4096, 1024), 0),
        ("GATHER", np.int32([5, 7]), (4096, 1024), 0),
        ("CONV_2D", np.ones((1, 6, 6, 512), "f4"), (910, 3, 3, 512), 1),
    ],
)
def test_weights_behind_a_dequantize_are_not_expanded(type, name, x, shape, copies):
    """A convolution keeps one packed copy, of at most two bytes for each weight."""

    def main(g):
        inputs = [g.input(INT32 if name == "GATHER" else FLOAT32, x.shape)]
        inputs.insert(name != "GATHER", dequantized(Draw(3), g, type, shape))
        return [g.apply(name, inputs, FLOAT32, CONVOLUTION if copies else None)]

    case = graphs(main)
    program_for(case, jit()).run(0, [x], {})  # which imports and compiles
    tracemalloc.start()
    (program := program_for(case, jit())).run(0, [x], {})
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert whole_of(program, [x])
    assert (kept if copies else peak) < (0.5 + 3 * copies) * 2**22


@pytest.mark.parametrize("target", variants(), ids=lambda target: target.name)
def test_the_layouts_of_decoders_and_of_long_attention(target, monkeypatch):
    """int4 weights on a few rows of whole steps, and many rows by a matrix that is given."""
    draw = Draw(2)

    def main(g):
        weights = in_blocks(draw, g, INT4, (19, 256), 32)
        x, scores, values = (g.input(FLOAT32, shape) for shape in shapes)
        return [
            g.apply("FULLY_CONNECTED", [x, weights], FLOAT32),
            g.apply("BATCH_MATMUL", [scores, values], FLOAT32),
        ]

    shapes = (3, 256), (130, 37), (37, 21)
    case = graphs(main, runs=[[draw.values(FLOAT32, shape) for shape in shapes]])
    if os.name == "posix":
        guard_everything(monkeypatch, "end")
    check_against_reference(case, jit(target))


def test_sums_of_bytes_are_exact_for_every_pair(draws, monkeypatch):
    found, fitted = [], tabulate._fitted
    monkeypatch.setattr(tabulate, "_fitted", lambda *a: found.append(fitted(*a)) or found[-1])
    for seed in range(draws):
        draw = Draw(seed)
        type, name = draw.choice(INT8, UINT8), draw.choice("ADD", "SUB")
        values, scaling = every_value(type.dtype), draw.quantization(type, 0.02, 0.2)
        other = scaling if draw.chance(0.1) else draw.quantization(type, 0.02, 0.2)
        inputs = [fed(values[:, None], scaling), fed(values[None], other)]
        activation = draw.choice("NONE", "RELU", "RELU6")
        options = Options.builtin(f"{name.title()}Options", fused_activation_function=activation)
        case = one_op(name, inputs, [out(type, draw.quantization(type, 0.03, 0.3))], options)
        on_both(case, case.runs[0])
    assert sum(map(bool, found)) >= len(found) // 2 > 0


def test_ties_away_from_zero_lie_on_no_line():
    x = fed(every_value(np.int8), quantization(1))
    case = one_op("ADD", [x, const(np.int8(0), quantization(1))], [out(INT8, quantization(2))])
    (y,), _ = on_both(case, case.runs[0])
    assert y[[1, 3, -1, -3]].tolist() == [1, 2, -1, -2]


def test_winograd_is_exact_at_the_ends_of_the_types():
    """The deepest layer that it takes, and the next. Each sum is 255 * 255 * 9 * depth."""
    for depth in (917, 918):
        x = fed(np.full((1, 6, 6, depth), 255, np.uint8), quantization(1, 0))
        weights = const(np.zeros((8, 3, 3, depth), np.uint8), quantization(1, 255))
        y = out(UINT8, quantization(2**22, 255))
        case = one_op("CONV_2D", [x, weights, const(np.zeros(8, np.int32))], [y], CONVOLUTION)
        assert on_both(case, case.runs[0])[0][0][0, 2, 2, 0] == 255 - 128


def test_a_place_beyond_its_window_is_unpooled_as_on_numpy():
    options = Options.custom(struct.pack("<6i", 1, 2, 2, 2, 2, 0))
    x, places = np.float32([3, 4]).reshape(1, 2, 1, 1), np.float32([5.1, 2.1]).reshape(1, 2, 1, 1)
    case = one_op("MaxUnpooling2D", [fed(x), fed(places)], [out(FLOAT32)], options)
    assert on_both(case, case.runs[0])[0][0].ravel().tolist() == [0, 0, 0, 0, 0, 3, 4, 0]


def set_item(g):
    items, item = g.input(FLOAT32, (4, 2)), g.input(FLOAT32, (1, 2))
    size, corner = g.input(INT32, (2,)), g.input(INT32, (2,))
    head = g.apply("SLICE", [items, g.constant(np.int32([0, 0])), size], FLOAT32)
    tail = g.apply("SLICE", [items, corner, g.constant(np.int32([-1, -1]))], FLOAT32)
    return [g.apply("CONCATENATION", [head, item, tail], FLOAT32)]


def test_a_list_is_set_in_one_native_call():
    case, items, item = graphs(set_item), np.zeros((4, 2), "f4"), np.ones((1, 2), "f4")
    for i in range(4):
        inputs = [items, item, np.int32([i, -1]), np.int32([i + 1, 0])]
        (y,), _ = whole_of(program_for(case, jit()), inputs).run(inputs, {})
        assert y.tolist() == [[float(row == i)] * 2 for row in range(4)]
    for stop, start, rows in ((-1, 0, 9), (1, 1, 5), (0, 2, 3)):  # these set no item
        inputs = [items, item, np.int32([stop, -1]), np.int32([start, 0])]
        assert on_both(case, inputs)[0][0].shape == (rows, 2)
    with pytest.raises(KernelError, match="is outside"):
        on_both(case, [items, item, np.int32([4, -1]), np.int32([5, 0])])


def test_a_variable_is_taken_for_a_scalar_only_while_it_is_one():
    def main(g):
        x, handle = g.input(FLOAT32), g.variable("last")
        before = g.apply("READ_VARIABLE", [handle], FLOAT32)
        g.apply("ASSIGN_VARIABLE", [handle, x])
        return [before]

    case, scalar, vector = graphs(main), np.array(2, "f4"), np.float32([3])
    assert whole_of(program_for(case, jit()), [scalar])
    for before in (scalar, vector):
        for x in (scalar, vector):
            assert on_both(case, [x], {"variable last": before})[0][0].shape == before.shape


def test_a_narrow_layer_and_its_expanded_twin_agree():
    """The same weights are read in place by a layer, and whole by another operator."""

    def main(g):
        weights = dequantized(Draw(0), g, FLOAT16, (128, 128))
        x = g.input(FLOAT32, (128, 128))
        return [weights, *(g.apply(n, [x, weights], FLOAT32) for n in ("FULLY_CONNECTED", "ADD"))]

    check_against_reference(graphs(main, runs=[[Draw(1).values(FLOAT32, (128, 128))]]), jit())


@pytest.mark.parametrize("name", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("constant", [0.5, 1, -1.0000001, 2, 1e32, -3e38, np.inf, np.nan])
def test_only_clamps_that_cannot_act_are_left_out(name, constant):
    largest = np.finfo(np.float32).max
    x = np.float32([np.inf, -np.inf, np.nan, largest, -largest, 1e38, 6, 0.5, 0, -7])

    def main(g):
        given, other = g.input(FLOAT32, x.shape), g.constant(np.float32([constant]))
        table = f"{name.title()}Options"
        finite = [g.apply("ADD", [given, given], FLOAT32), g.apply("RELU6", [given], FLOAT32)]
        return [
            g.apply(name, [y, other], FLOAT32, Options.builtin(table, fused_activation_function=f))
            for y in (given, *finite)
            for f in ("NONE", "RELU", "RELU_N1_TO_1")
        ]

    on_both(graphs(main), [x])
