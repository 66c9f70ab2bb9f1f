"""Call a list of steps in order, and let go of each value at its last use."""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from tfl_run.arrays import Array
from tfl_run.caching import cached_property, collector_paused
from tfl_run.errors import TflRunError, own_error
from tfl_run.interpreter import blas
from tfl_run.interpreter.backend import Backend, BadValue, Partition
from tfl_run.interpreter.contract import raise_at
from tfl_run.interpreter.partition import alone, compiled, partition, tensors_read
from tfl_run.interpreter.state import Stream
from tfl_run.interpreter.step import Invoke, Observer, Step
from tfl_run.limits import Limits
from tfl_run.schema.model import Operator, Subgraph

# Values stand in a list, by tensor index. Two more places follow: the call, and a None that the
# index of an absent input, -1, finds.
CALL = -2
_IS_NUMPY_2 = not np.__version__.startswith("1.")
# The values from which OpenBLAS shares out a dot product, and the multiply-adds for a matrix.
_THREADED, _THREADED_PRODUCTS = 10_000, 2**18 if _IS_NUMPY_2 else 9216


class Call:
    """One run of a model. No other run sees it."""

    is_quiet = holds_blas = False
    """Whether NumPy's floating-point warnings are off for it, and BLAS is held to `threads`."""
    iterations = calls = 0

    def __init__(
        self, state: dict[str, Array], observers: Sequence[Observer], limits: Limits, threads: int
    ) -> None:
        self.state, self.observers, self.limits, self.threads = state, observers, limits, threads
        self.observed: dict[Executor, Code] = {}

    def count_iteration(self) -> None:
        self.iterations += 1
        self.limits.check("loop_iterations", self.iterations, "loop iterations in one run")


Instruction: TypeAlias = tuple[Invoke, Any, Any, int | None, Sequence[int], Step]
"""`invoke`; the indices of its one or two inputs, or else a function that fetches them all; its
output, if it has exactly one; the values to release; and the step. A plain tuple is unpacked twice
as fast as a named one."""
Code: TypeAlias = tuple[list[Instruction], bool]
"""With whether they use BLAS."""


class ObserverFailure(BaseException):
    """Carries an observer's own exception out past the kernels that enclose it, unchanged."""


class Executor:
    """Runs prepared steps: as fast as the back end makes them, or one by one for observers.

    `keep` has the tensors that must outlive them. With a `key`, their partitions can be cached.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        steps: Sequence[Step],
        keep: Collection[int],
        backend: Backend,
        key: Hashable = None,
    ) -> None:
        self._subgraph, self._steps, self._keep = subgraph, steps, keep
        self._backend, self._key = backend, key

    def run(self, call: Call, values: list[Any]) -> None:
        instructions, uses_blas = self._observed_by(call) if call.observers else self.plain
        if uses_blas and not call.holds_blas:
            call.holds_blas = True
            blas.hold(call, call.threads)
        if call.is_quiet:
            return execute(self._subgraph, instructions, values)
        # Overflow and NaN are results like any other, as they are in C++. Saying so takes a
        # microsecond or two, so it is not said again for the subgraphs that are called.
        call.is_quiet = True
        _execute_quietly(self._subgraph, instructions, values)
        call.is_quiet = False

    @cached_property
    def working(self) -> list[Step]:
        """The steps that a plain run needs, by whose positions the partitions go."""
        return [step for step in self._steps if step.backend != "constant"]

    @cached_property
    def partitions(self) -> list[Partition]:
        if not (backend := self._backend).fallback:
            return []
        make = partial(partition, self.working, self._keep, backend)
        with np.errstate(all="ignore"), collector_paused():
            return backend.partitions(self._key, make)

    @cached_property
    def plain(self) -> Code:
        backend, keep, steps = self._backend, self._keep, [*self.working]
        for native in reversed(self.partitions):
            taken = steps[span := slice(native.steps.start, native.steps.stop)]
            operators, read = tuple(step.operator for step in taken), tensors_read(taken)
            fall_back = partial(self.fall_back, native)
            steps[span] = [partition_step(native, operators, read, backend.name, fall_back)]
        with np.errstate(all="ignore"), collector_paused():
            steps = [compiled(step, backend) for step in steps]
            return assemble(backend.joined(steps, keep), keep), any(map(_uses_blas, steps))

    def fall_back(self, native: Partition, values: list[Any]) -> None:
        """Run a partition's steps on the fallback, after a `BadValue`."""
        steps = self.working[native.steps.start : native.steps.stop]
        keep = {*native.outputs, *tensors_read(steps)}  # the caller releases the latter
        fallback = Executor(self._subgraph, steps, keep, self._backend.fallback or self._backend)
        execute(self._subgraph, fallback.plain[0], values)

    @cached_property
    def _separate(self) -> list[Instruction]:
        with np.errstate(all="ignore"):
            return assemble([alone(step, self._backend) for step in self._steps], self._keep)

    def _observed_by(self, call: Call) -> Code:
        if self not in call.observed:  # a loop's body is wrapped once
            subgraph = self._subgraph
            observed = [(_observed(subgraph, each[-1], call), *each[1:]) for each in self._separate]
            call.observed[self] = observed, any(map(_uses_blas, self._steps))
        return call.observed[self]


def partition_step(
    native: Partition,
    operators: tuple[Operator, ...],
    read: tuple[int, ...],
    backend: str,
    fall_back: Callable[[list[Any]], None],
) -> Step:
    fetch, outputs = _fetcher(native.inputs), tuple(native.outputs)
    run: Any = native.run

    def invoke(values: list[Any]) -> None:
        try:
            results = run(fetch(values), None, values[CALL])[0]
        except BadValue:
            return fall_back(values)
        for index, result in zip(outputs, results):
            values[index] = result

    def invoke_bound(values: list[Any]) -> None:
        """Half the overhead, so that one small operator takes hardly longer than on NumPy."""
        try:
            lead, given, made = buffers = idle.pop()
        except IndexError:
            bound: Any = native.bound_buffers(Stream())
            pairs = zip(native.inputs, bound.inputs), zip(outputs, bound.outputs)
            lead, given, made = buffers = bound.run, *map(list, pairs)
        for index, buffer in given:
            buffer[...] = values[index]
        if lead():
            return fall_back(values)
        for index, buffer in made:
            values[index] = buffer.copy()
        idle.append(buffers)

    idle: list[Any] = []
    chosen = invoke_bound if native.is_small else invoke
    return Step(operators[0], chosen, read, outputs, backend=backend, merged=operators)


def _uses_blas(step: Step) -> bool:
    """Perhaps, and on enough values for it to start threads. Holding it takes some microseconds."""
    if step.node is None:
        return False
    given = (x for x in step.node.inputs.specs if x and not (step.forms and x.is_constant))
    return step.multiply_adds >= _THREADED_PRODUCTS or any(x.size >= _THREADED for x in given)


def assemble(steps: Sequence[Step], keep: Collection[int]) -> list[Instruction]:
    instructions: list[Instruction] = []
    needed_later = {*keep, -1}
    for step in reversed(steps):
        release = tuple({*step.inputs, *step.outputs} - needed_later)
        needed_later.update(release)
        inputs = (CALL, *step.inputs) if step.takes_call else step.inputs
        output = step.outputs[0] if len(step.outputs) == 1 else None
        if step.merged:
            instructions.append((step.invoke, None, None, None, release, step))
        elif output is not None and 0 < len(inputs) <= 2:
            instructions.append((step.invoke, *(*inputs, None)[:2], output, release, step))  # type: ignore[arg-type]
        else:
            instructions.append((step.invoke, None, _fetcher(inputs), output, release, step))
    return instructions[::-1]


def execute(subgraph: Subgraph, instructions: Sequence[Instruction], values: list[Any]) -> None:
    try:
        for invoke, first, second, output, release, step in instructions:
            if output is None:
                if second is None:
                    invoke(values)
                else:
                    _store(values, step.outputs, invoke(*second(values)))
            elif first is None:
                values[output] = invoke(*second(values))
            elif second is None:
                values[output] = invoke(values[first])
            else:
                values[output] = invoke(values[first], values[second])
            for index in release:
                values[index] = None
    except Exception as error:
        if step.merged and isinstance(error, TflRunError):
            raise
        raise_at(subgraph.place(step.operator), error)


def _execute_quietly(*arguments: Any) -> None:
    with np.errstate(all="ignore"):
        execute(*arguments)


if _IS_NUMPY_2:  # twice as quick, and from then on thread-safe
    _execute_quietly = np.errstate(all="ignore")(execute)


def _store(values: list[Any], indices: Sequence[int], results: Any) -> None:
    for position, index in enumerate(indices):
        values[index] = results[position]


def _fetcher(indices: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(indices) > 1:
        return itemgetter(*indices)
    # With one index, itemgetter would give the value itself, not a sequence of one.
    return itemgetter(slice(indices[0], indices[0] + 1 or None) if indices else slice(0))


def _observed(subgraph: Subgraph, step: Step, call: Call) -> Invoke:
    """Observers see inputs in and a tuple out, whatever form the kernel has."""
    if step.merged:  # deferred operators, which are observed once they are prepared
        return step.invoke
    kernel = partial(step.invoke, call) if step.takes_call else step.invoke
    is_single = len(step.outputs) == 1

    def as_tuple(*inputs: Any) -> tuple[Array, ...]:
        try:
            result = kernel(*inputs)
        except Exception as error:
            raise own_error(error)  # noqa: B904 - own_error sets the cause
        return (result,) if is_single else tuple(result or ())

    invoke: Invoke = as_tuple
    for observer in call.observers:
        invoke = observer(subgraph, step, invoke)

    def as_kernel(*arguments: Any) -> Any:
        try:
            results = invoke(*arguments[step.takes_call :])
        except TflRunError:
            raise
        except Exception as error:
            raise ObserverFailure(error) from None
        return results[0] if is_single else results

    return as_kernel
