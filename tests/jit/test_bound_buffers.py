"""`Interpreter` runs a small model on arrays that it keeps, and lends a large one's. Neither may
show: any series of calls gives what it gives on the reference back end."""

import copy

import numpy as np
import pytest

from support.draw import Draw
from support.graphs import graphs_bytes
from support.native import require_llvmlite
from tfl_run import Interpreter, Options, TflRunError
from tfl_run.schema.model import Signature
from tfl_run.schema.types import FLOAT32, INT32

require_llvmlite()

X, INDEX, MEMORY = 0, 1, 2
"""Tensors of both subgraphs."""


def model_bytes(size):
    """Two signatures that share one variable, which one of them only reads. Each has a recurrent
    state, and gives an input back, updated and as it is. The floats are small whole numbers."""
    outputs = {}

    def step(g, assigns):
        x = g.input(INT32, (size,), shape_signature=(-1,))
        index, memory = g.input(INT32, (1,)), g.tensor(FLOAT32, (1, 1), is_variable=True)
        g.apply("CALL_ONCE", [], options=Options.builtin("CallOnceOptions", init_subgraph_index=2))
        ones = [g.constant(np.ones(shape, np.float32)) for shape in [(1, 1)] * 3 + [1]]
        runs = g.apply("RNN", [*ones, memory], FLOAT32, Options.builtin("RNNOptions"))
        handle = g.variable("total")
        old = g.apply("READ_VARIABLE", [handle], INT32, shape=(1,))
        total = g.apply("ADD", [old, g.apply("GATHER", [x, index], INT32)], INT32)
        updated = g.apply("DYNAMIC_UPDATE_SLICE", [x, total, index], INT32)
        outputs.update(runs=runs, old=old, updated=updated, same=x, again=updated)
        if assigns:
            g.apply("ASSIGN_VARIABLE", [handle, total])
        return [*outputs.values()]

    def first(g):
        g.apply("ASSIGN_VARIABLE", [g.variable("total"), g.constant(np.int32([7]))])
        return []

    signatures = [Signature(k, n, {"x": X, "index": INDEX}, outputs) for n, k in enumerate("ab")]
    steps = (lambda g: step(g, True)), (lambda g: step(g, False))
    return graphs_bytes(*steps, first, signatures=signatures)


class Client:
    """Each method is one thing that a program may do. `kept` has all arrays that it was given, or
    that it has passed in, and none of them may change later."""

    def __init__(self, content, backend, seed):
        self.interpreter = Interpreter(model_content=content, backend=backend)
        self.interpreter.allocate_tensors()
        self.draw, self.kept = Draw(seed), []

    def keep(self, values):
        self.kept += [(value, value.copy()) for value in values]
        return values

    def inputs(self):
        size = self.interpreter.get_input_details()[0]["shape"][0]
        index = np.int32([self.draw.choice(0, 1, 2, 0, 1, 2, size)])
        return self.keep([self.draw.values(INT32, (size,), -9, 9), index])

    def set(self):
        for index, value in enumerate(self.inputs()):
            if self.draw.chance(0.8):
                self.interpreter.set_tensor(index, value)

    def invoke(self):
        self.interpreter.invoke()
        return self.get()

    def get(self):
        indices = [X, INDEX, MEMORY, *(d["index"] for d in self.interpreter.get_output_details())]
        return self.keep([*map(self.interpreter.get_tensor, indices)])

    def call(self):
        runner = self.interpreter.get_signature_runner(self.draw.choice("a", "b"))
        return self.keep([*runner(**dict(zip(("x", "index"), self.inputs()))).values()])

    def scribble(self):
        """What `get_tensor` or a runner gives belongs to the caller."""
        for value in self.draw.choice(self.get, self.call)():
            value += 1
            self.kept = [(held, held.copy() if held is value else was) for held, was in self.kept]

    def set_state(self):
        self.interpreter.set_tensor(MEMORY, np.float32([[self.draw.integer(0, 9)]]))

    def reset(self):
        self.interpreter.reset_all_variables()

    def resize(self):
        size = self.interpreter.get_input_details()[0]["shape"][0]
        self.interpreter.resize_tensor_input(X, [size ^ self.draw.choice(0, 1)])
        self.interpreter.allocate_tensors()

    def go_on_with_a_copy(self):
        old, self.interpreter = self.interpreter, copy.deepcopy(self.interpreter)
        old.invoke()

    def view(self):
        self.interpreter.tensor(self.draw.choice(X, MEMORY))()[0] = 3

    def act(self):
        usual = [self.set, self.invoke, self.invoke, self.call] * 4
        rare = [self.get, self.scribble, self.set_state, self.reset, self.resize]
        rare += [self.go_on_with_a_copy, self.draw.choice(self.view, *[self.get] * 5)]
        action = self.draw.choice(*usual, *rare)
        try:
            return action.__name__, action()
        except TflRunError as error:
            return action.__name__, str(error)


@pytest.mark.parametrize(("size", "calls"), [(4, 60), (300_000, 12)], ids=["resident", "lent"])
def test_any_series_of_calls(size, calls, draws):
    content = model_bytes(size)
    for seed in range(draws // 6):
        native, plain = (Client(content, backend, seed) for backend in ("jit", "reference"))
        done = []
        for _ in range(calls):
            got, want = native.act(), plain.act()
            done.append(got[0])
            np.testing.assert_equal(got, want, f"seed {seed}: {done}")
        assert all(np.array_equal(*pair) for pair in native.kept), f"seed {seed}: {done}"


@pytest.mark.parametrize("size", [3, 100_001], ids=["in the frame", "beside it"])
def test_repeated_runs_without_state(size):
    def main(g):
        x, index = g.input(INT32, (size,)), g.input(INT32, ())
        return [g.apply("NEG", [x], INT32), g.apply("GATHER", [x, index], INT32, shape=()), x]

    interpreter, kept = Interpreter(model_content=graphs_bytes(main), backend="jit"), []
    interpreter.allocate_tensors()
    outputs = [each["index"] for each in interpreter.get_output_details()]
    for turn, index in enumerate([0, 1, 2, 1, size, 2, 0]):
        x = np.arange(size, dtype=np.int32) + turn
        interpreter.set_tensor(X, given := x.copy())
        interpreter.set_tensor(INDEX, np.array(index, np.int32))
        given[:] = 0
        for wrong in (x[:1], x.astype(np.int64)):
            with pytest.raises(ValueError, match="Cannot set tensor"):
                interpreter.set_tensor(X, wrong)
        if index == size:
            with pytest.raises(RuntimeError, match="GATHER"):
                interpreter.invoke()
        else:
            interpreter.invoke()
            kept.append(([*map(interpreter.get_tensor, outputs)], [-x, x[index], x]))
    assert interpreter._main.bound_run
    for got, want in kept:
        np.testing.assert_equal(got, want)
        assert type(got[1]) is np.int32
