"""Models with operators that stay on NumPy, from the cache. `pytest --draws N` draws N graphs."""

import zlib

import numpy as np
import pytest

import tfl_run
from support.draw import Draw
from support.graphs import graphs
from support.native import require_llvmlite
from support.native_graphs import random_graph
from support.programs import program_of
from support.recorded import check_recorded
from support.shared import shared
from tfl_run.interpreter.backend import Unsupported
from tfl_run.interpreter.binding import Binding
from tfl_run.schema.source import read_model
from tfl_run.schema.types import FLOAT32, INT32

require_llvmlite()

from tfl_run.jit.passes.inline import Scope


@pytest.fixture
def prepared(monkeypatch):
    """The names of the operators that have been prepared."""
    names, prepare = [], Binding.prepare
    monkeypatch.setattr(
        Binding, "prepare", lambda b, *a: names.append(b.operator.name) or prepare(b, *a)
    )
    return names


@pytest.fixture
def refusing(tmp_path, monkeypatch):
    """Call it with a test for the operators that are to stay on NumPy."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    add = Scope.add_step

    def install(is_refused):
        def add_step(scope, step):
            if is_refused(step.operator):
                raise Unsupported("refused by the test")
            add(scope, step)

        monkeypatch.setattr(Scope, "add_step", add_step)

    return install


def a_quarter(seed):
    return lambda operator: zlib.crc32(f"{seed} {operator.index}".encode()) % 4 == 0


def outcomes(source, runs, overwrite=False):
    """Of plain runs, and then of observed ones, which need the whole plan."""
    program, found = program_of(read_model(source, lazily=True), backend="jit"), []
    for observers in ([], [lambda subgraph, step, invoke: invoke]):
        state = {}
        for inputs in runs:
            given = [x.copy() for x in inputs]
            try:
                outputs, state = program.run(0, given, state, observers, overwrite=overwrite)
            except tfl_run.KernelError as error:
                found.append(str(error))
                continue
            arrays = {**dict(enumerate(outputs)), **state}
            found.append({key: (x.dtype, x.shape, x.tobytes()) for key, x in arrays.items()})
    return found


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--draws")))


def test_the_cache_changes_no_bit_of_a_random_graph(seed, refusing, tmp_path):
    """A model that is given as bytes has no outline."""
    case, overwrite = random_graph(Draw([23, seed])), seed % 2
    (path := tmp_path / "model.tflite").write_bytes(case.content)
    refusing(a_quarter(seed))
    expected = outcomes(case.content, case.runs, overwrite)
    for _ in range(2):
        assert outcomes(path, case.runs, overwrite) == expected


@pytest.mark.parametrize(
    ("name", "refused", "expected"),
    [
        ("published/ssd_mobilenet_v1_coco_uint8", "", {"TFLite_Detection_PostProcess"}),
        ("published/keyword_svdf", "SOFTMAX", {"SOFTMAX"}),  # with variable tensors
        ("converted/gru_float", "TANH", {"RESHAPE", "WHILE", "TANH"}),  # a view, and a loop
    ],
)
def test_a_second_load_prepares_only_what_stays(name, refused, expected, refusing, prepared):
    refusing(lambda operator: operator.name == refused)
    for _ in range(2):
        prepared.clear()
        check_recorded(shared(f"cases/{name}.tflite"), backend="jit")
    assert {*prepared} == expected


def test_constants_and_bad_indices(refusing, prepared, tmp_path):
    """SHAPE reads a tensor that exists only within the partition, and NEG folds from the file."""

    def main(g):
        x, picks = g.input(FLOAT32, (3, 2)), g.input(INT32, (2,))
        rows = g.apply("GATHER", [g.apply("ABS", [x], FLOAT32), picks], FLOAT32)
        size = g.apply("SHAPE", [rows], INT32)
        offsets = g.apply("NEG", [g.constant(np.float32([10, 20]))], FLOAT32)
        return [g.apply("ADD", [g.apply("SQUARE", [rows], FLOAT32), offsets], FLOAT32), size]

    (path := tmp_path / "model.tflite").write_bytes(graphs(main).content)
    refusing(lambda operator: operator.name == "ADD")
    x = np.float32([[-1, 2], [3, -4], [5, 6]])
    for _ in range(2):
        prepared.clear()
        model = tfl_run.load(path, backend="jit")
        sums, size = model.run(x, np.int32([2, 0])).values()
        assert (sums.tolist(), size.tolist()) == ([[15, 16], [-9, -16]], [2, 2])
    assert prepared == ["NEG", "ADD"]
    with pytest.raises(tfl_run.KernelError, match=r"^operator 1 \(GATHER\): .*3"):
        model.run(x, np.int32([3, 0]))
