"""Compare our kernels with the oracle on drawn cases."""

import runpy
import zlib

import numpy as np

from support.draw import Draw
from support.oracle import Refused, litert
from support.shared import ROOT
from tfl_run.arrays import read_only
from tfl_run.backends import make_backend
from tfl_run.errors import TflRunError
from tfl_run.interpreter.program import Program
from tfl_run.ops.registry import Registry
from tfl_run.schema.source import read_model


def run(case, backend="numpy", ops=None, **settings):
    """Our outputs for each run. Also checks the contract, and that observing changes nothing."""
    model = read_model(case.content)
    program = Program(model, Registry(ops), backend=make_backend(backend), **settings)
    results, state = [], {}
    for inputs in case.runs:
        inputs = [read_only(value) for value in inputs]
        outputs, next_state = program.run(0, inputs, state)
        outputs = [value.copy() for value in outputs]
        observed, _ = program.run(0, inputs, state, [check_contract])
        for plain, seen in zip(outputs, observed, strict=True):
            assert_same(seen, plain, tolerance=0, label="observed against plain")
        results.append(outputs)
        state = next_state
    return results


def check_contract(subgraph, step, invoke):
    """An observer: inputs stay as they are, and outputs have the promised types and shapes."""

    def checked(*inputs):
        results = invoke(*[None if value is None else read_only(value) for value in inputs])
        for position, (index, value) in enumerate(zip(step.outputs, results, strict=True)):
            assert isinstance(value, np.ndarray), f"{step.operator.name} gave {type(value)}"
            assert value.dtype == subgraph.tensors[index].type.dtype, step.operator.name
            if step.node and (shape := step.node.output_shapes.get(position)) is not None:
                assert value.shape == shape, step.operator.name
        return results

    return checked


def assert_same(got, want, tolerance=1e-5, label=""):
    """Floats may be off by `tolerance` times the largest finite magnitude; the rest is equal."""
    assert got.shape == want.shape, f"{label}: shape {got.shape}, expected {want.shape}"
    if want.dtype.kind in "OS":
        assert got.tolist() == want.tolist(), label
        return
    assert got.dtype == want.dtype, f"{label}: {got.dtype}, expected {want.dtype}"
    if want.dtype.kind in "fc":
        allowed = tolerance * float(np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got, want, rtol=0, atol=allowed, err_msg=label)
    else:
        np.testing.assert_array_equal(got, want, err_msg=label)


def compare(case, backend="numpy"):
    """Raises `Refused` if LiteRT does not run the case."""
    expected = litert(case.content, case.runs, case.kernels)
    for number, (got, want) in enumerate(zip(run(case, backend), expected, strict=True)):
        for position, pair in enumerate(zip(got, want, strict=True)):
            assert_same(*pair, case.tolerance, f"run {number}, output {position}")


def differential(*operators):
    """Turn `make_case(draw, name)` into one test for each of these operators.

    Where LiteRT refuses a case we may run it or raise one of our own errors, but most must count.
    `pytest --draws N` sets how many cases each test draws.
    """
    import pytest

    def decorate(make_case):
        @pytest.mark.differential
        @pytest.mark.parametrize("name", operators)
        def test(name, draws, backend):
            refusals = []
            for number in range(draws):
                seed = [zlib.crc32(f"{make_case.__name__} {name}".encode()), number]
                case = make_case(Draw(seed), name)
                try:
                    try:
                        compare(case, backend)
                    except Refused as refusal:
                        refusals.append(str(refusal))
                        _ends_cleanly(case, backend)
                except Exception as error:
                    raise AssertionError(f"Draw({seed}): {_describe(case)}\n{error}") from error
            assert len(refusals) <= draws / 3, f"LiteRT refused too many: {set(refusals)}"

        test.operators, test.make_case = operators, make_case
        return test

    return decorate


def differential_tests():
    """Every test that has `operators` and a `make_case`."""
    for path in sorted((ROOT / "tests/ops").rglob("test_*.py")):
        yield from (t for t in runpy.run_path(str(path)).values() if hasattr(t, "make_case"))


def _ends_cleanly(case, backend):
    try:
        run(case, backend)
    except TflRunError as error:
        cause = error.__cause__
        assert cause is None or isinstance(cause, TflRunError), "an unchecked fault in a kernel"


def _describe(case):
    subgraph = read_model(case.content).subgraphs[0]
    tensors = [(str(t.type), t.shape, t.quantization) for t in subgraph.tensors]
    return f"{[(op.name, op.inputs, op.options) for op in subgraph.operators]} {tensors}"
