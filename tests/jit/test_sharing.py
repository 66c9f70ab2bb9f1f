"""What plans for other shapes, and other signatures, need not make again: code, weights, memory."""

import gc
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import tfl_run
from support.draw import Draw
from support.graphs import Graph
from support.models import model_bytes
from support.native import require_llvmlite
from support.shared import shared
from tfl_run import Options
from tfl_run.interpreter.session import Session
from tfl_run.interpreter.settings import Settings
from tfl_run.schema.builder import quantization
from tfl_run.schema.model import Model, Signature
from tfl_run.schema.types import FLOAT32, INT8

require_llvmlite()

from tfl_run.jit import compiler

STEPS = {"padding": "SAME", "stride_h": 1, "stride_w": 1}


@pytest.fixture
def compiled(monkeypatch):
    """The sources of the functions that are compiled, or fetched from the cache on disk."""
    sources, digest = [], compiler.digest
    compiler._functions.clear()
    monkeypatch.setattr(compiler, "digest", lambda x: note(x) or digest(x))

    def note(content):
        if isinstance(content, bytes) and b"@function(" in content:
            sources.append(content)

    return sources


def test_a_new_sequence_length_compiles_nothing(compiled):
    """Short rows take narrower vectors, so one length between each two powers of 2 comes first."""
    model = tfl_run.load(shared("models/minilm_any_length_int8.tflite"), backend="jit")

    def compilations(length):
        compiled.clear()
        model.run(*(np.ones((1, length), t.type.dtype) for t in model.inputs.values()))
        return len(compiled)

    first, *others = map(compilations, (40, 20, 10))
    assert max(others) < first / 2
    assert [*map(compilations, (9, 13, 17, 31, 33, 59))] == [0] * 6


def held_by(function):
    """The bytes that it leaves allocated, of NumPy's and Python's."""
    gc.collect()
    tracemalloc.start()
    try:
        function()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def layer(name, type):
    """A graph, the shape of its input for a size, and the bytes that its weights take."""
    g, shape = Graph(), (1024, 2048) if name == "FULLY_CONNECTED" else (512, 2, 2, 1024)
    values = Draw(0).values(type, shape)
    weights = g.constant(values, quantization=None if type == FLOAT32 else quantization(0.01))
    inner = shape[-1:] if name == "FULLY_CONNECTED" else (8, 1, shape[-1])
    x = g.input(FLOAT32, (1, *inner), shape_signature=(-1, *inner))
    options = Options.builtin("Conv2DOptions", **STEPS) if name == "CONV_2D" else None
    y = g.apply(name, [x, weights, g.constant(np.zeros(shape[0], "f4"))], FLOAT32, options)
    return g.finish([x], [y]), inner, values.nbytes


LAYERS = pytest.mark.parametrize(
    ("name", "type"),
    [(name, t) for name in ("FULLY_CONNECTED", "CONV_2D") for t in (FLOAT32, INT8)],
)


@LAYERS
def test_plans_share_their_packed_weights(name, type):
    graph, inner, size = layer(name, type)
    model = tfl_run.load(model_bytes(graph), backend="jit")

    def run(*counts):
        for count in counts:
            model.run(np.ones((count, *inner), np.float32))

    run(12)
    assert held_by(lambda: run(5, 7, 9)) < size / 2


@LAYERS
def test_signatures_share_their_packed_weights(name, type):
    """As in a converter's file, the two subgraphs have one buffer for their weights."""
    graph, inner, size = layer(name, type)
    names = {"x": graph.inputs[0]}, {"y": graph.outputs[0]}
    signatures = Signature("a", 0, *names), Signature("b", 1, *names)
    model = Model((graph, replace(graph, index=1)), signatures)
    session, x = (
        Session.of(model, Settings(backend="jit"), "a").open(),
        np.ones((5, *inner), np.float32),
    )
    session.run([x])
    assert held_by(lambda: session.through("b").run([x])) < size / 2


def test_plans_share_their_working_memory():
    g = Graph()
    y = x = g.input(FLOAT32, (1, 1, 1, 16), shape_signature=(1, -1, -1, 16))
    for _ in range(3):
        options = Options.builtin("Pool2DOptions", filter_height=2, filter_width=2, **STEPS)
        y = g.apply("MAX_POOL_2D", [y], FLOAT32, options)
    model = tfl_run.load(model_bytes(g.finish([x], [y])), backend="jit")

    def run(*heights):
        for height in heights:
            model.run(np.ones((1, height, 256, 16), np.float32))

    run(1)
    largest = 256 * 256 * 16 * 4
    assert held_by(lambda: run(*range(200, 257, 8))) < 3 * largest
