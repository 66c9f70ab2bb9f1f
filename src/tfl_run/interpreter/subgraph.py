"""A subgraph as a function: its plans by input shape, and one run through them."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from typing import Any

import numpy as np

from tfl_run.arrays import Array, Shape, shape_of
from tfl_run.caching import BoundedCache, cached_property, collector_paused
from tfl_run.errors import InvalidModel, UnsupportedOp
from tfl_run.interpreter import blas
from tfl_run.interpreter.backend import Backend, Partition
from tfl_run.interpreter.binding import Binding
from tfl_run.interpreter.contract import raise_at
from tfl_run.interpreter.execute import CALL, Call, Executor, ObserverFailure
from tfl_run.interpreter.partition import tensors_read, whole_partition
from tfl_run.interpreter.planner import Fixed, Planner, Specs, Uses
from tfl_run.interpreter.settings import PLANS_KEPT, Settings
from tfl_run.interpreter.state import State, initial_value, variable_tensors
from tfl_run.interpreter.step import Observer, Step
from tfl_run.ops.kernel import Kernel, Pause
from tfl_run.ops.node import Environment, TensorSpec
from tfl_run.ops.registry import Registry
from tfl_run.schema.calls import called_subgraphs, check_calls
from tfl_run.schema.model import ABSENT, Model, Subgraph, Tensor


def bind_subgraphs(
    model: Model,
    settings: Settings,
    backend: Backend,
    frees: ExitStack,
    kind: "type[BoundSubgraph] | None" = None,
    refusals: Sequence[str] | None = None,
) -> "list[BoundSubgraph]":
    """Call each kernel's `init`, and add its `free` to `frees`. If an earlier process has done
    that and found the subgraphs' `refusals`, each operator waits until it is needed."""
    limits, registry, hybrid = settings.limits, settings.registry, settings.hybrid or "asymmetric"
    subgraphs: list[BoundSubgraph] = []
    environment = Environment(subgraphs, backend.compile, limits, settings.rounding, hybrid)
    own = frees.enter_context(ExitStack())
    for subgraph in model.subgraphs:
        subgraphs.append((kind or BoundSubgraph)(subgraph, backend, registry, environment, own))
    if refusals is not None:
        for bound, refusal in zip(subgraphs, refusals):
            bound.refusal = refusal
        return subgraphs
    innermost_first = check_calls(model, limits)
    try:
        for bound in subgraphs:
            bound.bind()
    except BaseException:
        own.close()
        raise
    _spread_refusals(subgraphs, innermost_first, registry)
    return subgraphs


class BoundSubgraph:
    def __init__(
        self,
        subgraph: Subgraph,
        backend: Backend,
        registry: Registry,
        environment: Environment,
        frees: ExitStack,
    ) -> None:
        self.subgraph, self.backend, self.limits = subgraph, backend, environment.limits
        self.environment, self._registry, self._frees = environment, registry, frees
        self.bindings: dict[int, Binding] = {}
        """Those that have been made, by position."""
        self.refusal = ""
        """Why it cannot run, if it or a subgraph that it calls has an operator that cannot."""
        self.fixed = Fixed({}, {})
        self.plans: BoundedCache[tuple[Any, ...], Plan] = BoundedCache(PLANS_KEPT)

    def bind(self) -> None:
        """All operators, or none if one of them has no kernel."""
        subgraph = self.subgraph
        for tensor in subgraph.tensors:
            if tensor.is_variable or tensor.sparsity:  # the file's size does not bound these
                size = math.prod(tensor.shape) * tensor.type.dtype.itemsize
                self.limits.check("tensor_bytes", size, f"bytes for {tensor}")
        try:
            if all(map(self._registry.find, subgraph.operators)):
                for position in range(len(subgraph.operators)):
                    self.binding(position)
        except UnsupportedOp as error:
            self.refusal = str(error)

    def binding(self, position: int) -> Binding:
        if position not in self.bindings:
            operator = self.subgraph.operator(position)
            registration: Any = self._registry.find(operator)
            trusted = self._registry.is_shipped(operator)
            try:
                made = Binding(self.subgraph, operator, registration, self.environment, trusted)
            except Exception as error:
                raise_at(self.subgraph.place(operator), error)
            if type(made.kernel).free is not Kernel.free:
                self._frees.callback(made.kernel.free)
            self.bindings.setdefault(position, made)  # another thread may have been first
        return self.bindings[position]

    @cached_property
    def variables(self) -> dict[str, Tensor]:
        return variable_tensors(self.subgraph)

    @property
    def stateful(self) -> bool:
        return bool(self.variables) or any(b.kernel.stateful for b in self.bindings.values())

    def forget(self) -> None:
        self.plans.clear()
        self.fixed = Fixed({}, {})

    @cached_property
    def uses(self) -> Uses:
        bindings = [*map(self.binding, range(len(self.subgraph.operators)))]
        return Uses(self.subgraph, bindings, self.variables)

    def plan(self, shapes: tuple[Shape, ...], donated: Shape = ()) -> "Plan":
        """`donated` has the positions of the inputs that a run may overwrite."""
        plan = self.plans.get((shapes, donated))
        if plan is None:
            if self.refusal:
                raise UnsupportedOp(self.refusal)
            self.plans.add((shapes, donated), plan := Plan(self, shapes, donated))
        return plan

    def plain_plan(self, shapes: tuple[Shape, ...], donated: Shape = ()) -> "Plan":
        """One that serves a run without observers."""
        return self.plans.get((shapes, donated)) or self.plan(shapes, donated)

    def whole(self, shapes: tuple[Shape, ...], donated: Shape) -> list[Partition]:
        """If there is one, plain runs have no more use for the plan, which is far larger."""
        with np.errstate(all="ignore"), collector_paused():
            if found := whole_partition(self.plan(shapes, donated), self.backend):
                self.plans.pop((shapes, donated), None)
        return found

    def output_shapes(
        self, input_shapes: Sequence[Shape], donated: Shape = ()
    ) -> list[Shape | None]:
        return self.plan(tuple(input_shapes), donated).output_shapes

    def __call__(self, call: Call, inputs: Sequence[Array], donated: Shape = ()) -> list[Array]:
        call.calls += 1
        if call.calls > call.limits.subgraph_calls:
            call.limits.check("subgraph_calls", call.calls, "calls of subgraphs in one run")
        shapes = (*map(shape_of, inputs),)
        if call.observers:
            return self.plan(shapes, donated).run(call, inputs)
        return self.plain_plan(shapes, donated).run(call, inputs)


class Plan:
    """A subgraph's operators, prepared for one set of input shapes as far as those decide.

    With an `outline`, it has only those nodes, and is given the `constants` that others made.
    """

    def __init__(
        self,
        bound: BoundSubgraph,
        shapes: Sequence[Shape],
        donated: Shape,
        outline: Uses | None = None,
        constants: Mapping[int, TensorSpec] = {},
    ) -> None:
        self.bound, subgraph, uses = bound, bound.subgraph, outline or bound.uses
        if len(shapes) != len(subgraph.inputs):
            raise InvalidModel(
                f"subgraph {subgraph.index} takes {len(subgraph.inputs)} inputs "
                f"but is given {len(shapes)}"
            )
        given: Specs = {**constants}
        for position, (index, shape) in enumerate(zip(subgraph.inputs, shapes)):
            if index != ABSENT:
                spec = given[index] = TensorSpec(subgraph.tensor(index), tuple(shape))
                spec.is_donated = position in donated and uses.readers[index] == 1
        planner = Planner(uses, given, bound.fixed, bound.limits)
        with np.errstate(all="ignore"), collector_paused():
            prepared = [planner.step(binding, n) for n, binding in enumerate(uses.bindings)]
        for index in subgraph.outputs:
            planner.spec(index)
        self.specs, bound.fixed = planner.specs, planner.fixed
        key = subgraph.index, tuple(shapes), donated
        self.steps: list[Step] = []
        """One for each operator, or for each row of those that are left to run time."""
        for is_deferred, group in groupby(range(len(prepared)), lambda n: prepared[n] is None):
            first, *_ = positions = list(group)
            if is_deferred:
                from tfl_run.interpreter.deferred import Deferred

                span = range(first, first + len(positions))
                deferred = Deferred(bound, uses, self.specs, span, (*key, bool(outline)))
                self.steps.append(deferred.as_step())
            else:
                self.steps += filter(None, map(prepared.__getitem__, positions))
        self._keep = uses.needed_from(len(prepared), self.steps) | {*subgraph.outputs}
        self._variables, self._held_outputs = [*uses.variables.items()], uses.held_outputs
        self.executor = (
            self._on_fallback
            if outline
            else Executor(subgraph, self.steps, self._keep, bound.backend, key)
        )

    @property
    def output_shapes(self) -> list[Shape | None]:
        specs = map(self.specs.get, self.bound.subgraph.outputs)
        return [spec.shape if spec else None for spec in specs]

    def start(
        self,
        inputs: Sequence[Array],
        state: State,
        observers: Sequence[Observer],
        threads: int,
        falls_back: bool,
    ) -> tuple[list[Array], State]:
        """A run of the model that begins with this subgraph."""
        call = Call({**state}, observers, self.bound.limits, threads)
        try:
            return self.run(call, inputs, self._on_fallback if falls_back else None), call.state
        except ObserverFailure as failure:
            raise failure.args[0] from failure.args[0].__cause__
        finally:
            if call.holds_blas:
                blas.release(call)
            call.observed.clear()  # it refers back to the call

    @cached_property
    def _on_fallback(self) -> Executor:
        backend = self.bound.backend
        return Executor(self.bound.subgraph, self.steps, self._keep, backend.fallback or backend)

    def run(
        self, call: Call, inputs: Sequence[Array], executor: Executor | None = None
    ) -> list[Array]:
        subgraph = self.bound.subgraph
        values = (self._every_constant if call.observers else self.constants).copy()
        values[CALL] = call
        for index, value in zip(subgraph.inputs, inputs):
            values[index] = value
        values[ABSENT] = None  # an argument for an absent input is dropped
        for key, tensor in self._variables:
            values[tensor.index] = call.state[key] if key in call.state else initial_value(tensor)
        try:
            (executor or self.executor).run(call, values)
        except Pause as pause:
            values[pause.args[0]] = pause.args[1]
        for key, tensor in self._held_outputs:
            if values[tensor.index] is None:
                values[tensor.index] = call.state.get(key, initial_value(tensor))
            call.state[key] = values[tensor.index]
        for key, tensor in self._variables:
            call.state[key] = values[tensor.index]
        return [*map(values.__getitem__, subgraph.outputs)]

    @cached_property
    def constants(self) -> list[Any]:
        """Lazy constants are not made for the steps that have forms."""
        plain = [step for step in self.steps if not (step.forms or step.backend == "constant")]
        return self._values({*self.bound.subgraph.outputs, *tensors_read(plain)})

    @cached_property
    def _every_constant(self) -> list[Any]:
        return self._values(set(self.specs))

    def _values(self, unpacked: set[int]) -> list[Any]:
        values: list[Any] = [None] * (self.bound.subgraph.tensor_count + 2)
        for index, spec in self.specs.items():
            if spec and (not spec.is_lazy or index in unpacked):
                values[index] = spec.value
        return values


def _spread_refusals(
    subgraphs: Sequence[BoundSubgraph], innermost_first: Sequence[int], registry: Registry
) -> None:
    """What stops a subgraph stops its callers. One message names all that lack a kernel."""
    missing: dict[int, dict[str, None]] = {}
    for index in innermost_first:
        bound, missing[index] = subgraphs[index], {}
        for operator in bound.subgraph.operators:
            if not bound.bindings and registry.find(operator) is None:
                missing[index][operator.name] = None
            for callee in called_subgraphs(operator):
                missing[index] |= missing[callee]
                bound.refusal = bound.refusal or subgraphs[callee].refusal
        if names := missing[index]:
            bound.refusal = (
                f"the model needs operators that have no kernel: {', '.join(names)}; "
                + registry.remedy(names)
            )
