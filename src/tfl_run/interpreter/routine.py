"""A subgraph as a function: its plans by input shape, and one run through them."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np

from tfl_run.arrays import Array, Shape
from tfl_run.errors import InvalidModel, TflRunError
from tfl_run.interpreter.binding import Binding
from tfl_run.interpreter.cache import BoundedCache
from tfl_run.interpreter.checks import own_error
from tfl_run.interpreter.executor import CALL, Instruction, ObserverFailure, assemble, execute
from tfl_run.interpreter.planner import Plan, initial_value, make_plan
from tfl_run.interpreter.step import Backend, Invoke, Observer, Step
from tfl_run.limits import Limits
from tfl_run.schema.model import Subgraph

_PLANS_KEPT = 16
_shape_of = attrgetter("shape")


class Call:
    """One run of a model. No other run sees it."""

    __slots__ = ("_iterations", "_limits", "is_quiet", "observed", "observers", "state")

    def __init__(
        self, state: dict[str, Array], observers: Sequence[Observer], limits: Limits
    ) -> None:
        self.state = state
        self.observers = observers
        self.observed: dict[int, tuple[Executable, list[Instruction]]] = {}
        self.is_quiet = False
        """Whether NumPy's floating-point warnings have been turned off for it."""
        self._limits = limits
        self._iterations = 0

    def count_iteration(self) -> None:
        self._iterations += 1
        self._limits.check("loop_iterations", self._iterations, "loop iterations in one run")


class Executable:
    """A plan as instructions: as fast as the back end makes them, or one for each operator."""

    def __init__(self, plan: Plan, backend: Backend | None, keep: frozenset[int]) -> None:
        self.plan = plan
        self.constants: list[Any] = [spec and spec.value for spec in plan.specs] + [None]
        self._backend = backend
        self._keep = keep

    @cached_property
    def plain(self) -> list[Instruction]:
        steps = [step for step in self.plan.steps if step.backend != "constant"]
        return assemble(self._lowered(steps, self._keep), self._keep)

    @cached_property
    def is_native(self) -> bool:
        """Whether a plain run does no arithmetic in NumPy."""
        return all(instruction.step.backend != "numpy" for instruction in self.plain)

    @cached_property
    def _separate(self) -> list[Instruction]:
        steps = [alone for step in self.plan.steps for alone in self._lowered([step], step.outputs)]
        return assemble(steps, self._keep)

    def _lowered(self, steps: Sequence[Step], needed: Collection[int]) -> Sequence[Step]:
        with np.errstate(all="ignore"):
            return self._backend(steps, needed) if self._backend else steps

    def observed_by(self, call: Call) -> list[Instruction]:
        subgraph = self.plan.subgraph
        latest = call.observed.get(subgraph.index)
        if latest is None or latest[0] is not self:  # a loop's body is wrapped once
            instructions = [
                entry._replace(invoke=_observed(subgraph, entry.step, call))
                for entry in self._separate
            ]
            latest = call.observed[subgraph.index] = self, instructions
        return latest[1]


class Routine:
    def __init__(self, subgraph: Subgraph, backend: Backend | None, limits: Limits) -> None:
        self.subgraph = subgraph
        for tensor in subgraph.tensors:
            if tensor.is_variable or tensor.sparsity:  # the file's size does not bound these
                size = math.prod(tensor.shape) * tensor.type.dtype.itemsize
                limits.check("tensor_bytes", size, f"bytes for {tensor}")
        self.bindings: list[Binding] = []
        used = set(subgraph.outputs).union(*(operator.inputs for operator in subgraph.operators))
        self.variables = {
            f"subgraph {subgraph.index} tensor {tensor.index}": tensor
            for tensor in subgraph.tensors
            if tensor.is_variable and tensor.index in used and tensor.index not in subgraph.inputs
        }
        """The variable tensors, by their keys in the state."""
        self._keep = frozenset([*subgraph.outputs, *(t.index for t in self.variables.values())])
        self._backend = backend
        self._executables: BoundedCache[tuple[Shape, ...], Executable] = BoundedCache(_PLANS_KEPT)

    def executable(self, input_shapes: tuple[Shape, ...]) -> Executable:
        executable = self._executables.get(input_shapes)
        if executable is None:
            subgraph = self.subgraph
            if len(input_shapes) != len(subgraph.inputs):
                raise InvalidModel(
                    f"subgraph {subgraph.index} takes {len(subgraph.inputs)} inputs "
                    f"but is given {len(input_shapes)}"
                )
            plan = make_plan(subgraph, self.bindings, input_shapes)
            executable = Executable(plan, self._backend, self._keep)
            self._executables.add(input_shapes, executable)
        return executable

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape | None]:
        specs = self.executable(tuple(input_shapes)).plan.specs
        return [spec.shape if (spec := specs[index]) else None for index in self.subgraph.outputs]

    def run(self, call: Call, inputs: Sequence[Array]) -> list[Array]:
        subgraph = self.subgraph
        shapes = (*map(_shape_of, inputs),)
        executable = self._executables.get(shapes) or self.executable(shapes)
        values = executable.constants.copy()
        values[CALL] = call
        for index, value in zip(subgraph.inputs, inputs):
            values[index] = value
        for key, tensor in self.variables.items():
            values[tensor.index] = call.state[key] if key in call.state else initial_value(tensor)
        instructions = executable.observed_by(call) if call.observers else executable.plain
        if call.is_quiet or (not call.observers and executable.is_native):
            execute(subgraph, instructions, values)
        else:
            # Overflow and NaN are results like any other, as they are in C++. Saying so takes a
            # microsecond or two, so it is done once a run.
            call.is_quiet = True
            with np.errstate(all="ignore"):
                execute(subgraph, instructions, values)
        if self.variables:
            call.state.update((key, values[tensor.index]) for key, tensor in self.variables.items())
        return [*map(values.__getitem__, subgraph.outputs)]

    __call__ = run  # for kernels; calling a method by its name is the quicker way

    def forget_plans(self) -> None:
        self._executables.clear()


def _observed(subgraph: Subgraph, step: Step, call: Call) -> Invoke:
    """Observers see inputs in and a tuple out, whatever form the kernel has."""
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
