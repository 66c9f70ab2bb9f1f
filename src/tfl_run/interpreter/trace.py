"""Keep the value of every tensor of one run."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

from tfl_run.arrays import Array
from tfl_run.interpreter.session import Session
from tfl_run.interpreter.step import Invoke, Step
from tfl_run.schema.entry import Entry
from tfl_run.schema.model import Subgraph


class Trace(Mapping[str | int, Array]):
    """Every tensor of the subgraph that was run: inputs, weights and what operators made.

    Look one up by its index, its name, or a signature's name for it. Iteration gives names, in
    index order; a tensor whose name is empty or taken appears under its index.
    """

    def __init__(self, entry: Entry, values: dict[int, Array]) -> None:
        self._values = values
        self._indices: dict[str | int, int] = {}
        for index in sorted(values):
            name = entry.subgraph.tensors[index].name
            self._indices[name if name and name not in self._indices else index] = index
        ports = {**entry.inputs, **entry.outputs}
        self._aliases = {name: tensor.index for name, tensor in ports.items()}

    def __getitem__(self, key: str | int) -> Array:
        if isinstance(key, Integral):
            return self._values[int(key)]
        return self._values[self._indices[key] if key in self._indices else self._aliases[str(key)]]

    def __iter__(self) -> Iterator[str | int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)

    def __repr__(self) -> str:
        return f"<Trace of {len(self)} tensors>"


def trace(session: Session, inputs: Sequence[Array]) -> Trace:
    traced = session.entry.subgraph
    values = {index: value.copy() for index, value in zip(traced.inputs, inputs)}

    def record(subgraph: Subgraph, step: Step, invoke: Invoke) -> Invoke:
        def recording(*arguments: Any) -> Any:
            results = invoke(*arguments)
            for index, value in zip(step.inputs, arguments):
                if value is not None:  # a weight, which is read-only and need not be copied
                    values.setdefault(index, value)
            values.update((index, value.copy()) for index, value in zip(step.outputs, results))
            return results

        return recording if subgraph is traced else invoke

    outputs = session.run(inputs, [record])
    values.update(zip(traced.outputs, outputs.values()))
    return Trace(session.entry, values)
