"""Statistics of every tensor, and the search for the first NaN."""

from typing import Any

import numpy as np

from tfl_run.analysis.measures import Summary, is_handle
from tfl_run.analysis.results import Stats, TensorStats
from tfl_run.analysis.subject import ModelLike, each_sample, inputs_of, session_of
from tfl_run.analysis.watching import Event, Watcher
from tfl_run.arrays import Array
from tfl_run.errors import TflRunError
from tfl_run.schema.entry import Entry
from tfl_run.schema.model import Tensor


def stats(model: ModelLike, samples: Any) -> Stats:
    """Range, mean, zeros and saturation of the inputs and of all that operators make."""
    session = session_of(model).fresh()
    survey = Survey(session.entry)
    observers = [Watcher(survey.see)]
    for sample in each_sample(session.entry, samples):
        session.run(inputs_of(session.entry, tuple(sample)), observers)
    return survey.result()


class Survey:
    """Gathers `Stats` from events."""

    def __init__(self, entry: Entry) -> None:
        self._rows: dict[Tensor, TensorStats] = {}
        self._samples = 0
        main = entry.subgraph
        self._first = (main.index, main.operators[0].index) if main.operators else None
        # An input is counted where it is first read, so once in each run.
        self._first_readers = {
            main.tensors[index]: operator.index
            for operator in reversed(main.operators)
            for index in operator.inputs
            if index in main.inputs
        }

    def see(self, event: Event) -> None:
        self._samples += (event.subgraph, event.op_index) == self._first
        for tensor, value in dict(zip(event.input_tensors, event.inputs)).items():
            if tensor and value is not None and self._first_readers.get(tensor) == event.op_index:
                self._add(event.subgraph, None, "input", tensor, value)
        for tensor, value in zip(event.output_tensors, event.outputs):
            self._add(event.subgraph, event.op_index, event.op, tensor, value)

    def result(self) -> Stats:
        rows = sorted(self._rows.values(), key=lambda row: row.op_index is not None)
        return Stats(rows, self._samples)

    def _add(self, subgraph: int, index: int | None, op: str, tensor: Tensor, value: Array) -> None:
        if not is_handle(tensor):
            if tensor not in self._rows:
                self._rows[tensor] = TensorStats(subgraph, index, op, tensor, value.copy())
            self._rows[tensor].values.add(value, tensor)


class NotFinite(TflRunError):
    """An operator made a NaN or an infinity. `event` has its inputs and outputs."""

    event: Event
    details: list[tuple[str, Tensor, Summary]]
    """The inputs, then the output at fault: such as ("input 0", its tensor, its statistics)."""


def check_finite(model: ModelLike, inputs: Any) -> dict[str, Array]:
    """Run, but raise `NotFinite` at the first operator whose output has a NaN or an infinity."""
    session = session_of(model)
    return session.run(inputs_of(session.entry, inputs), [Watcher(require_finite)])


def require_finite(event: Event) -> None:
    for position, (tensor, value) in enumerate(zip(event.output_tensors, event.outputs)):
        if value.dtype.kind in "fc" and not (finite := np.isfinite(value)).all():
            first = np.argwhere(~finite)[0].tolist()
            operands = [
                (f"input {n}", operand, Summary.of(given, operand))
                for n, (operand, given) in enumerate(zip(event.input_tensors, event.inputs))
                if operand is not None and given is not None
            ]
            kind = "NaN" if np.isnan(value[tuple(first)]) else "an infinity"
            when = f" in iteration {event.iteration}" if event.iteration else ""
            error = NotFinite(
                f"it gives {kind} at {first} of tensor {tensor.index}{when}"
                + "".join(f"; {role}: {summary}" for role, _, summary in operands)
            )
            error.event = event
            error.details = [*operands, (f"output {position}", tensor, Summary.of(value, tensor))]
            raise error
