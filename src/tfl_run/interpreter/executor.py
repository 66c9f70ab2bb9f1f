"""Call a list of steps in order, and let go of each value at its last use."""

from collections.abc import Callable, Collection, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from tfl_run.interpreter.checks import raise_at
from tfl_run.interpreter.step import Invoke, Step
from tfl_run.schema.model import Subgraph

# Values stand in a list, by tensor index. Two more places follow: the call, and a None that the
# index of an absent input, -1, finds.
CALL = -2


class Instruction(NamedTuple):
    invoke: Invoke
    fetch: Callable[[list[Any]], Sequence[Any]]
    output: int | None  # the usual case of exactly one
    release: Sequence[int]
    step: Step


class ObserverFailure(BaseException):
    """Carries an observer's own exception out past the kernels that enclose it, unchanged."""


def assemble(steps: Sequence[Step], keep: Collection[int]) -> list[Instruction]:
    """`keep` has the tensors that must outlive the steps."""
    instructions = []
    needed_later = {*keep, -1}
    for step in reversed(steps):
        release = tuple({*step.inputs, *step.outputs} - needed_later)
        needed_later.update(release)
        inputs = (CALL, *step.inputs) if step.takes_call else step.inputs
        output = step.outputs[0] if len(step.outputs) == 1 else None
        instructions.append(Instruction(step.invoke, _fetcher(inputs), output, release, step))
    return instructions[::-1]


def execute(subgraph: Subgraph, instructions: Sequence[Instruction], values: list[Any]) -> None:
    try:
        for invoke, fetch, output, release, step in instructions:
            if output is not None:
                values[output] = invoke(*fetch(values))
            else:
                _store(values, step.outputs, invoke(*fetch(values)))
            for index in release:
                values[index] = None
    except Exception as error:
        raise_at(subgraph.place(step.operator), error)


def _store(values: list[Any], indices: Sequence[int], results: Any) -> None:
    for position, index in enumerate(indices):
        values[index] = results[position]


def _fetcher(indices: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    if len(indices) > 1:
        return itemgetter(*indices)
    # With one index, itemgetter would give the value itself, not a sequence of one.
    return itemgetter(slice(indices[0], indices[0] + 1 or None) if indices else slice(0))
