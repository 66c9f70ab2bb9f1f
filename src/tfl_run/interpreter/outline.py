"""Plans from the cache, for a subgraph that is more than one partition.

An outline is what is left of a plan once each partition is a single node, as it is in LiteRT
under a delegate. A later process reads, binds and prepares only the operators between those.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tfl_run.arrays import Array, Shape, read_only
from tfl_run.caching import BoundedCache, cached_property, collector_paused
from tfl_run.interpreter.backend import Partition
from tfl_run.interpreter.binding import Binding
from tfl_run.interpreter.execute import partition_step
from tfl_run.interpreter.partition import tensors_read
from tfl_run.interpreter.planner import Uses
from tfl_run.interpreter.settings import PLANS_KEPT
from tfl_run.interpreter.step import Step
from tfl_run.interpreter.subgraph import BoundSubgraph, Plan
from tfl_run.ops.kernel import Kernel, Registration
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.model import Operator

Delegation = tuple[tuple[int, ...], dict[int, Shape]]
"""The tensors that a partition takes, and the shapes of those that it gives."""


class Outline(NamedTuple):
    nodes: list[int | Delegation]
    """Operators by index, and the partitions among them."""
    constants: dict[int, Array]
    """Those that were folded for these shapes. What follows from the file alone may be large,
    so it is folded again."""
    held: list[int]
    """Those of the latter that plans for other shapes will look for."""
    variables: dict[str, int]
    output_shapes: list[Shape | None]


class OutlinedSubgraph(BoundSubgraph):
    """Its plain runs follow outlines in the first process too, so the cache changes no bit."""

    @cached_property
    def _plain_plans(self) -> BoundedCache[tuple[Any, ...], Plan]:
        return BoundedCache(PLANS_KEPT)

    def forget(self) -> None:
        super().forget()
        self._plain_plans.clear()

    def plain_plan(self, shapes: tuple[Shape, ...], donated: Shape = ()) -> Plan:
        if (plan := self._plain_plans.get((shapes, donated))) is None:
            self._plain_plans.add((shapes, donated), plan := self._outlined(shapes, donated))
        return plan

    def output_shapes(
        self, input_shapes: Sequence[Shape], donated: Shape = ()
    ) -> list[Shape | None]:
        shapes = tuple(input_shapes)
        outline = None if (shapes, donated) in self.plans else self._recalled(shapes, donated)
        return outline.output_shapes if outline else super().output_shapes(shapes, donated)

    def _recalled(self, shapes: tuple[Shape, ...], donated: Shape) -> Outline | None:
        found: Outline | None = self.backend.recalled(
            ("outline", self.subgraph.index, shapes, donated)
        )
        return found

    @collector_paused()
    def _outlined(self, shapes: tuple[Shape, ...], donated: Shape) -> Plan:
        key, full = (self.subgraph.index, shapes, donated), partial(self.plan, shapes, donated)
        if outline := self._recalled(shapes, donated):
            partitions = self.backend.partitions(key, lambda: full().executor.partitions)
        elif partitions := full().executor.partitions:
            self.backend.remember(("outline", *key), outline := _outline(full(), partitions))
        else:
            return full()
        self.plans.pop((shapes, donated), None)
        tensor, natives = self.subgraph.tensor, iter(partitions)
        bindings = [
            self.binding(node)
            if isinstance(node, int)
            else _Delegate(self, node, next(natives), full)
            for node in outline.nodes
        ]
        variables = {name: tensor(index) for name, index in outline.variables.items()}
        constants = {
            index: TensorSpec(tensor(index), value.shape, read_only(value))
            for index, value in outline.constants.items()
        }
        uses = Uses(self.subgraph, bindings, variables, outline.held)
        return Plan(self, shapes, donated, uses, constants)


def _outline(plan: Plan, partitions: Sequence[Partition]) -> Outline:
    """From the last step back, so that it is known which constants are needed."""
    bound, specs, working = plan.bound, plan.specs, plan.executor.working
    delegations: dict[Step, list[Delegation]] = {}
    for native in partitions:
        steps = working[native.steps.start : native.steps.stop]
        made = {index for step in steps for index in step.operator.outputs}
        read = [i for i in tensors_read(steps) if (spec := specs[i]) and not spec.is_constant]
        given = {i: spec.shape for i in native.outputs if i in made and (spec := specs[i])}
        delegations |= {step: [] for step in steps}
        delegations[steps[0]] = [(tuple(i for i in read if i not in made), given)]
    outline = Outline(
        [], {}, [], {name: t.index for name, t in bound.variables.items()}, plan.output_shapes
    )
    needed, fixed = {*bound.subgraph.outputs}, {*bound.fixed.steps.values()}
    for step in reversed(plan.steps):
        if step in delegations:
            outline.nodes.extend(delegations[step])
        elif step.backend != "constant" or (step in fixed and needed.intersection(step.outputs)):
            outline.nodes.extend(each.index for each in reversed(step.merged or [step.operator]))
            outline.held.extend(i for i in step.outputs if (spec := specs[i]) and spec.is_constant)
            needed.update(step.inputs)
        else:
            folded: Any = {index: specs[index] for index in needed.intersection(step.outputs)}
            outline.constants.update({index: spec.value.copy() for index, spec in folded.items()})
    outline.nodes.reverse()
    return outline


class _Delegate(Binding):
    """Only a bad value calls for the `full` plan, which has the operators that it stands for."""

    def __init__(
        self, bound: BoundSubgraph, node: Delegation, native: Partition, full: Callable[[], Plan]
    ) -> None:
        inputs, self._shapes = node
        operator = Operator(-1, bound.backend.name, inputs, tuple(self._shapes))
        registration = Registration(operator.name, Kernel, is_custom=True)
        super().__init__(bound.subgraph, operator, registration, bound.environment, trusted=False)

        def fall_back(values: list[Any]) -> None:
            plan = full()
            values[:] = [y if x is None else x for x, y in zip(values, plan.constants)]
            plan.executor.fall_back(native, values)

        self._step = partition_step(native, (operator,), inputs, operator.name, fall_back)

    def prepare(self, inputs: Sequence[TensorSpec | None], values: Any = None) -> tuple[Step, Node]:
        node = Node(self.operator, self.subgraph, inputs, self._environment, {})
        for position, shape in enumerate(self._shapes.values()):
            node.resize_output(position, shape)
        return self._step, node
