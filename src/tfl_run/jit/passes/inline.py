"""From steps to one block of forms: subgraphs are inlined, and variables become values."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from tfl_run.backends.rewriting import value_of
from tfl_run.interpreter.step import Step
from tfl_run.interpreter.subgraph import BoundSubgraph, Plan
from tfl_run.jit.codegen.kernel import Machine, require
from tfl_run.jit.passes.clamps import drop_idle_clamp
from tfl_run.jit.passes.legalize import legalized
from tfl_run.jit.passes.legalize_linear import LinearLegalizer
from tfl_run.jit.passes.primitives import (
    Argument,
    Block,
    Copy,
    Elementwise,
    ScanLoop,
    Switch,
    While,
)
from tfl_run.ops.forms import control
from tfl_run.ops.forms.form import Constant, Form, Result
from tfl_run.ops.forms.gather import DynamicUpdateSlice
from tfl_run.ops.forms.linear import Linear
from tfl_run.ops.forms.scan import Scan
from tfl_run.ops.forms.view import Reshape, View
from tfl_run.ops.node import TensorSpec
from tfl_run.schema.calls import called_subgraphs

_NOT_NUMBERS = "a tensor is empty, or holds no numbers"
_MOST_STEPS = 50_000  # in one block, once subgraphs are inlined
_MOST_BYTES = 2**31  # of a form within an operator, which the planner has not checked
# A branch or a loop's body may never run, yet in native code its memory is set aside and its code
# is written. Past these sizes Python calls it, which takes no time beside its work.
_MOST_NESTED_BYTES = 2**28
_MOST_COPIES, _FEW_STEPS = 4, 100  # of the subgraphs within it, unless they make few steps


class Graph:
    """`state` has the variables' present values by key, or is None where they are Python's."""

    def __init__(
        self, machine: Machine, state: dict[str, Form] | None = None, outer: "Graph | None" = None
    ) -> None:
        self.machine, self.state, self.block = machine, state, Block()
        self.steps: Iterator[int] = outer.steps if outer else count(1)
        """Counts them, with those of nested blocks."""
        self.cells: dict[str, Form] = {}
        """The variables whose values come from outside."""

    def parameter(self, like: Form) -> Form:
        require(like.size and not like.dtype.hasobject, _NOT_NUMBERS)
        self.block.parameters.append(argument := Argument(like.shape, like.dtype))
        argument.is_donated = getattr(like, "is_donated", False)
        return argument

    def add(self, form: Form) -> Form:
        require(form.size and not form.dtype.hasobject, _NOT_NUMBERS)
        require(form.size * form.dtype.itemsize <= _MOST_BYTES, "a value within it is too large")
        self.block.forms.append(form)
        return form

    def variable(self, key: str, like: Form) -> Form:
        require(self.state is not None)
        assert self.state is not None
        if key not in self.state:
            self.state[key] = self.cells[key] = Argument(like.shape, like.dtype)
        value = self.state[key]
        require(value.dtype == like.dtype and value.size == like.size and not like.dtype.hasobject)
        require(like.shape or not value.shape, "a variable that is read as a scalar is none")
        return value if value.shape == like.shape else self.add(Reshape(value, like.shape))

    def inline(self, plan: Plan, arguments: Sequence[Form]) -> list[Form]:
        """The outputs of a subgraph."""
        subgraph, scope = plan.bound.subgraph, Scope(self)
        scope.values.update(zip(subgraph.inputs, arguments))
        for step in plan.steps:
            if step.backend != "constant":
                scope.add_step(step)
        return [scope.tensor(plan.specs[index]) for index in subgraph.outputs]


class Scope:
    """One pass through a subgraph's steps. `values` has what its tensors have become."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.machine = graph, graph.machine
        self.values: dict[int, Form] = {}
        self.taken: dict[int, Form] = {}
        """The tensors that came from outside, in the order of their parameters."""
        self._done: dict[Form, Form] = {}
        self._layers = LinearLegalizer(graph.machine)
        self._constants: dict[Form, bool] = {}

    def add_step(self, step: Step) -> None:
        require(next(self.graph.steps) <= _MOST_STEPS and (step.forms or step.control))
        results = [*map(self.lowered, step.forms)] if step.forms else self._control(step)
        self.values.update(zip(step.outputs, results))

    def tensor(self, spec: TensorSpec | None) -> Form:
        require(spec)
        assert spec is not None
        if spec.is_constant:
            return self.lowered(spec)
        index = spec.tensor.index
        if index not in self.values:  # in part of a plan, what earlier ones have made
            self.values[index] = self.taken[index] = self.graph.parameter(spec)
        return self.values[index]

    def lowered(self, form: Form) -> Form:
        if isinstance(form, TensorSpec) and not form.is_constant:
            return self.tensor(form)
        done = self._done.get(form)
        if done is None:
            done = self._done[form] = self._lower(form)
        return done

    def _lower(self, form: Form) -> Form:
        if self._is_fixed(form):
            return self.graph.add(
                Constant(self.machine.shared(value_of, form) if form.operands else form.value)
            )
        if isinstance(form, Scan):
            return self._scan(form)
        other = (
            self._layers.legalized(form)
            if isinstance(form, Linear)
            else legalized(form, self.machine)
        )
        if other is not form:
            return self.lowered(other)
        form = form.but(operands=(*map(self.lowered, form.operands),))
        if isinstance(form, Elementwise):
            drop_idle_clamp(form)
        return self.graph.add(form)

    def _is_fixed(self, form: Form) -> bool:
        """As the operator itself sees it, so that inlining it changes no bit."""
        if not form.operands:
            return form.is_constant
        if form not in self._constants:
            self._constants[form] = type(form) is not Copy and all(
                map(self._is_fixed, form.operands)
            )
        return self._constants[form]

    def _scan(self, scan: Scan) -> Form:
        inner = Scope(Graph(self.machine, None, self.graph))
        inner._done = {leaf: inner.graph.parameter(leaf) for leaf in scan.parameters}
        inner.graph.block.results = [*map(inner.lowered, scan.next_state)]
        operands = [*map(self.lowered, scan.operands)]
        return self.graph.add(ScanLoop([inner.graph.block], operands, scan.times))

    def _control(self, step: Step) -> Sequence[Form]:
        node, graph, what = step.node, self.graph, step.control
        assert node is not None
        if isinstance(what, control.Read):
            return [graph.variable(what.key, node.outputs[0])]
        if isinstance(what, control.Assign):
            require(graph.state is not None)
            graph.state[what.key] = self.tensor(node.inputs[1])  # type: ignore[index]
            return []
        require(not isinstance(what, control.Once) and None not in node.output_shapes.values())
        arguments = [*map(self.tensor, node.inputs)]

        def plan_of(index: int, given: Sequence[Form], donated: tuple[int, ...] = ()) -> Plan:
            bound = node.callee(index)
            assert isinstance(bound, BoundSubgraph)
            require(not bound.variables)
            return bound.plan(tuple(form.shape for form in given), donated)

        if isinstance(what, control.Inline):
            return graph.inline(plan_of(what.subgraph, arguments, what.donated), arguments)
        if isinstance(what, control.Loop):
            plans = [plan_of(index, arguments) for index in (what.condition, what.body)]
            return self._nested(While, plans, [], arguments, node.subgraph.place(node.operator))
        assert isinstance(what, control.Branch)
        plans = [plan_of(index, arguments[1:]) for index in what.subgraphs]
        return self._nested(Switch, plans, arguments[:1], arguments[1:], None)

    def _nested(
        self,
        kind: Any,
        plans: Sequence[Plan],
        first: list[Form],
        arguments: list[Form],
        detail: Any,
    ) -> list[Form]:
        """The variables that the subgraphs use are passed in and out beside the arguments."""
        graph = self.graph
        reached: dict[Plan, _Contents] = {}
        contents = [_contents(plan, reached) for plan in plans]
        distinct = sum(len(plan.steps) for plan in reached)
        require(sum(each.steps for each in contents) <= _MOST_COPIES * distinct + _FEW_STEPS)
        used = {key: like for each in contents for key, like in each.variables.items()}
        carried = [*arguments, *(graph.variable(key, like) for key, like in used.items())]
        blocks: list[Block] = []
        for plan in plans:
            inner = Graph(self.machine, {}, graph)
            parameters = [inner.parameter(Form(form.shape, form.dtype)) for form in carried]
            given = dict(zip(used, parameters[len(arguments) :]))
            inner.state = {**given}
            outputs = inner.inline(plan, parameters[: len(arguments)])
            inner.block.results = [*outputs, *(inner.variable(k, like) for k, like in used.items())]
            is_condition = kind is While and not blocks
            require(
                not inner.cells
                and (not is_condition or (inner.state == given and outputs[0].size == 1))
            )
            made = (
                f
                for f in inner.block.forms
                if not isinstance(f, Constant | View | DynamicUpdateSlice)
            )
            require(sum(f.size * f.dtype.itemsize for f in made) <= _MOST_NESTED_BYTES)
            blocks.append(inner.block)
        nested = graph.add(kind(blocks, [*first, *carried], detail))
        results = [graph.add(Result(nested, n, like)) for n, like in enumerate(blocks[-1].results)]
        if used and graph.state is not None:
            graph.state.update(zip(used, results[len(outputs) :]))
        return results[: len(outputs)]


class _Contents(NamedTuple):
    """Of a subgraph with those that it calls."""

    steps: int
    variables: dict[str, Form]
    """Those that it reads or assigns."""


def _contents(plan: Plan, known: dict[Plan, _Contents]) -> _Contents:
    if plan in known:
        return known[plan]
    steps = len(plan.steps)
    variables: dict[str, Form] = {}
    for step in plan.steps:
        if step.node and isinstance(what := step.control, control.Read | control.Assign):
            variables[what.key] = step.node.outputs[0] if step.outputs else step.node.inputs[1]
        elif step.node and what and not isinstance(what, control.Once):
            arguments = [*step.node.inputs][isinstance(what, control.Branch) :]
            for index in called_subgraphs(step.operator):
                bound: Any = step.node.callee(index)
                called = _contents(bound.plan(tuple(x.shape for x in arguments)), known)
                steps, variables = steps + called.steps, variables | called.variables
    known[plan] = _Contents(steps, variables)
    return known[plan]
