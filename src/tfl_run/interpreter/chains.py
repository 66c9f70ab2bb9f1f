"""The NumPy back end: operators that only feed one another play as one tape."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from tfl_run.interpreter.step import Step
from tfl_run.ops.neural.tape import Tape


def join_tapes(steps: Sequence[Step], needed: Collection[int]) -> list[Step]:
    readers = Counter(index for step in steps for index in step.inputs)
    joined: list[Step] = []
    for step in steps:
        last = joined[-1] if joined else step
        if last is not step and isinstance(last.invoke, Tape) and isinstance(step.invoke, Tape):
            link = step.inputs[step.invoke.position]
            if last.outputs == (link,) and readers[link] == 1 and link not in needed:
                joined[-1] = replace(
                    last,
                    invoke=last.invoke.then(step.invoke),
                    outputs=step.outputs,
                    node=None,
                    kernel=None,
                    merged=(*(last.merged or [last.operator]), step.operator),
                )
                continue
        joined.append(step)
    return joined
