"""Run cases on one variant of the native back end, and see what it took over."""

import ctypes
import math
import mmap
import os
import re
import signal
from collections import defaultdict, deque
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

from support.differential import assert_same, check_contract
from support.oracle import litert
from support.programs import program_of
from support.shared import unavailable
from tfl_run.backends.numpy.backend import NumpyBackend
from tfl_run.errors import KernelError
from tfl_run.schema.source import read_model

# Their terms can cancel, so their error goes with the size of those and not of the result.
_SUMS = ("SUM", "MEAN", "AVERAGE_POOL_2D", "BATCH_MATMUL", "FULLY_CONNECTED", "CONV_2D")


def require_llvmlite():
    """Call it at the top of a test module, before importing `tfl_run.jit`."""
    if find_spec("llvmlite") is None:
        try:
            unavailable("llvmlite is not installed")
        except pytest.skip.Exception as skipped:
            pytest.skip(skipped.msg, allow_module_level=True)


def variants():
    """Those that this CPU can run, and the layouts of the others with their integer multiply-add
    spelled out. With $TESTED_VARIANT, only the one that this CPU gets, which must be that."""
    from tfl_run.jit.codegen.target import TARGETS
    from tfl_run.jit.runtime import loader

    own = [target for target in TARGETS if loader.host_features().issuperset(target.features)]
    if name := os.environ.get("TESTED_VARIANT"):
        assert own[0].name == name
        return own[:1]
    plain = {"features": own[0].features, "pair_instruction": "", "quad_instruction": ""}
    others = [target for target in TARGETS if target.quads is not None and target not in own]
    return own + [replace(t, name=f"like-{t.name}", **plain) for t in others]


def jit(target=None, threads=1, is_large=False):
    """A large model's dense weights are read where they lie, and a small one's are packed."""
    from tfl_run.jit.backend import JitBackend

    def create(model, settings):
        backend = JitBackend(NumpyBackend(), model, settings, target)
        backend.threads = threads
        backend.compiler.machine.model_bytes = 2**31 * is_large
        return backend

    return create


def program_for(case, backend, ops=None, **settings):
    return program_of(read_model(case.content), ops=ops, backend=backend, **settings)


def plain_steps(program, inputs):
    plan = program.subgraphs[0].plan(tuple(x.shape for x in inputs))
    return [step for *_, step in plan.executor.plain[0]]


def whole_of(program, inputs):
    return program.whole(0, tuple(x.shape for x in inputs))


def check_native(case, backend, native=True):
    """The outputs are LiteRT's, an observed run has the same bytes, and all of it is `native`."""
    program, state = program_for(case, backend), {}
    for inputs, expected in zip(case.runs, litert(case.content, case.runs, case.kernels)):
        observed, _ = program.run(0, inputs, state, [check_contract])
        outputs, state = program.run(0, inputs, state)
        for got, seen, want in zip(outputs, observed, expected, strict=True):
            assert_same(got, want, case.tolerance)
            assert seen.tobytes() == got.tobytes()
    assert (whole_of(program, inputs) is not None) == native
    return outputs


def check_against_reference(case, backend, native=True):
    """Each operator gives what the reference back end gives on the same inputs, so a float's last
    bit cannot grow into another integer. A plain run has the same bytes as that observed one, in
    its outputs and its state, and leaves its inputs alone. `native` is None for a random graph.
    """
    program, reference = program_for(case, backend), program_for(case, "reference")
    state, reference_state, outputs = {}, {}, None
    for inputs in case.runs:
        given, before = [x.copy() for x in inputs], _bytes_of(state.values())
        record = defaultdict(deque)
        try:
            observed, observed_state = program.run(0, given, state, [partial(_recording, record)])
        except KernelError as error:
            assert native is None, error  # only a random graph may divide by zero, say
            for other, its_state in ((program, state), (reference, reference_state)):
                with pytest.raises(KernelError, match=re.escape(str(error))):
                    other.run(0, inputs, its_state)
            continue
        following = partial(_following, record, case.tolerance)
        _, reference_state = reference.run(0, inputs, reference_state, [following])
        outputs, next_state = program.run(0, given, state)
        assert _bytes_of(outputs) == _bytes_of(observed)
        assert next_state.keys() == observed_state.keys()
        assert _bytes_of(map(next_state.get, observed_state)) == _bytes_of(observed_state.values())
        assert _bytes_of([*given, *state.values()]) == _bytes_of(inputs) + before
        if native is None:  # as a decoder runs, which gives its inputs up
            assert _bytes_of(program.run(0, given, state, overwrite=True)[0]) == _bytes_of(outputs)
        state = next_state
    assert native is None or (whole_of(program, inputs) is not None) == native
    return outputs


def _bytes_of(arrays):
    return [(x.dtype, x.shape, x.tobytes()) for x in arrays]


def _recording(record, subgraph, step, invoke):
    def recorded(*inputs):
        results = check_contract(subgraph, step, invoke)(*inputs)
        record[subgraph.index, step.operator.index].append([y.copy() for y in results])
        return results

    return recorded


def _following(record, tolerance, subgraph, step, invoke):
    """An observer that compares each step's results with the recorded ones, and hands those on."""

    def followed(*inputs):
        expected, results = invoke(*inputs), record[subgraph.index, step.operator.index].popleft()
        for got, want in zip(results, expected, strict=True):
            allowed = max(tolerance, 1e-3) if want.dtype == np.float16 else tolerance
            if step.operator.name in _SUMS and want.dtype.kind == "f":
                terms = math.prod(_largest(x) for x in inputs[:2] if x.dtype.kind == "f")
                if got.shape == want.shape and np.abs(got - want).max(initial=0) <= allowed * terms:
                    continue
            assert_same(got, want, allowed, subgraph.place(step.operator))
        return results

    return followed


def _largest(x):
    return float(np.abs(x[np.isfinite(x)]).max(initial=0))


@contextmanager
def interrupted(seconds=0.02):
    """Expects the body to be ended by Ctrl-C, which comes after this much of the CPU's time."""
    if not hasattr(signal, "setitimer"):
        pytest.skip("needs a timer that raises a signal")
    previous = signal.signal(signal.SIGPROF, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_PROF, seconds)
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def guard_everything(monkeypatch, side):
    """Give every input, output, constant, inner tensor and scratch space a guard page."""
    from tfl_run import alignment
    from tfl_run.jit.codegen import buffers
    from tfl_run.jit.runtime import executable, run
    from tfl_run.jit.schedule import link

    def blank(shape, dtype):
        return guarded(math.prod(shape) * np.dtype(dtype).itemsize, side).view(dtype).reshape(shape)

    def new_arrays(count, shape, dtype):
        return [blank(shape, dtype) for _ in range(count)]

    def contiguous(values, dtype=None):
        copy = blank(values.shape, values.dtype)
        copy[...] = values
        return copy

    def lay_out(shared):
        for buffer in shared:
            buffer.slot, buffer.values = executable.CONSTANT, guarded(buffer.size, side)
        return 0

    monkeypatch.setattr(run, "new_arrays", new_arrays)
    for module in (run, buffers):
        monkeypatch.setattr(module, "contiguous", contiguous)
    monkeypatch.setattr(alignment, "allocate", partial(guarded, side=side))
    monkeypatch.setattr(link, "lay_out", lay_out)
    for limit in ("_LARGEST_COPY", "_LARGEST_POOLED"):
        monkeypatch.setattr(link, limit, -1)


def guarded(size, side):
    """Bytes of all ones, with a page on this side, "start" or "end", that faults when touched."""
    page = mmap.PAGESIZE
    inner = size + -size % page
    block = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    block[:] = 255
    for offset in (0, page + inner):
        address = ctypes.c_void_p(block.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    return block[page if side == "start" else page + inner - size :][:size]
