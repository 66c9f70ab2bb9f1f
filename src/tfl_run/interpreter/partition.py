"""Split steps between a back end, which takes as many in a row as it can, and its fallback."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tfl_run.arrays import Array
from tfl_run.interpreter.backend import Backend, BadValue, Partition, Unsupported
from tfl_run.interpreter.contract import raise_at
from tfl_run.interpreter.step import Step
from tfl_run.ops.forms.form import in_order
from tfl_run.ops.forms.view import View


def partition(steps: Sequence[Step], keep: Collection[int], backend: Backend) -> list[Partition]:
    """`keep` has the tensors that must outlive the steps."""
    last_use = {index: position for position, step in enumerate(steps) for index in step.inputs}
    last_use.update(dict.fromkeys(keep, len(steps)))
    found: list[Partition] = []
    start = 0
    while start < len(steps):
        stop = start
        with suppress(Unsupported):
            builder = backend.builder()
            with suppress(Unsupported):
                while stop < len(steps):
                    builder.add(steps[stop])
                    stop += 1
            if _is_worth_a_call(taken := steps[start:stop]):
                made = dict.fromkeys(index for step in taken for index in step.outputs)
                kept = [index for index in made if last_use.get(index, -1) >= stop]
                found.append(builder.finish(range(start, stop), tensors_read(taken), kept))
        start = max(stop, start + 1)
    return found


def whole_partition(plan: Any, backend: Backend) -> list[Partition]:
    """All of a `Plan` as one, if the back end supports every step."""
    steps = [step for step in plan.steps if step.backend != "constant"]
    if all(step.forms or step.control for step in steps):
        with suppress(Unsupported):
            builder, subgraph = backend.builder(plan), plan.bound.subgraph
            for step in steps:
                builder.add(step)
            return [builder.finish(range(len(steps)), subgraph.inputs, subgraph.outputs)]
    return []


def alone(step: Step, backend: Backend) -> Step:
    """For observers: the step as a partition of its own, which gives the same bytes."""
    if step.backend == "constant" or step.merged:
        return step
    if not backend.fallback:
        return compiled(step, backend)
    if _only_views(step):  # which give the same bytes anywhere
        return replace(compiled(step, backend), backend=backend.name)
    if not step.forms:  # a loop stays in Python here, so that its operators are seen
        return step if step.control else replace(step, refusal="its kernel is NumPy code")
    try:
        (builder := backend.builder()).add(step)
        native = builder.finish(range(1), step.inputs, step.outputs)
    except Unsupported as reason:
        return replace(compiled(step, backend), refusal=str(reason))
    positions = [*map(step.inputs.index, native.inputs)]

    def invoke(*inputs: Array) -> Any:
        try:
            result: Any = native.run([inputs[position] for position in positions], {})
        except BadValue:
            return compiled(step, backend).invoke(*inputs)
        return result[0][0] if len(step.outputs) == 1 else result[0]

    return replace(step, invoke=invoke, backend=backend.name)


def compiled(step: Step, backend: Backend) -> Step:
    """A step that no partition has."""
    if not (step.node and step.forms):
        return step
    backend = backend.fallback or backend
    try:
        return replace(step, invoke=backend.compile(step.node), backend=backend.name)
    except Exception as error:
        raise_at(step.node.subgraph.place(step.operator), error)


def tensors_read(steps: Sequence[Step]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(index for step in steps for index in step.inputs))


def _is_worth_a_call(steps: Sequence[Step]) -> bool:
    """NumPy is done with a loop's counter before a native call has begun. It must give the bytes
    that an observer sees, though, and only integers are the same on every back end."""
    working = [step for step in steps if not _only_views(step)]
    if len(working) != 1 or not working[0].forms:
        return bool(working)
    forms = in_order(working[0].forms)
    return any(form.size > 1 or (form.operands and form.dtype.kind == "f") for form in forms)


def _only_views(step: Step) -> bool:
    """NumPy makes a view without a copy."""
    return bool(step.forms) and all(
        isinstance(form, View) or not form.operands for form in in_order(step.forms)
    )
