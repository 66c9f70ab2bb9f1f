"""The options that look inside a run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import wraps
from pathlib import Path
from typing import Any

import click

from tfl_run.arrays import Array
from tfl_run.commands.base import Callback, with_options
from tfl_run.commands.summary import describe_value, echo_value
from tfl_run.errors import InvalidInput
from tfl_run.interpreter.session import Session
from tfl_run.interpreter.step import Invoke, Observer, Step
from tfl_run.schema.model import Model, Subgraph, Tensor


@dataclass
class Probes:
    """`run` calls the methods in the order in which they stand here."""

    dump: Path | None
    patterns: tuple[str, ...]
    _selected: dict[Tensor, Array] = field(default_factory=dict)

    def edit(self, model: Model, signature: str | None) -> Model:
        """The model as it is to be run."""
        return model

    @contextmanager
    def watching(self, session: Session) -> Iterator[list[Observer]]:
        """Observers for all of the command's runs."""
        chosen = self._chosen(session)
        with ExitStack() as stack:
            observers: list[Observer] = []
            if self.dump:
                from tfl_run.files.dump import Dump

                wanted = (lambda _, tensor: tensor in chosen) if self.patterns else None
                observers.append(stack.enter_context(Dump(self.dump, wanted)))
            elif self.patterns:
                self._selected = {t: t.data for t in chosen if t.data is not None}
                observers.append(self._collector(chosen))
            yield observers

    def present(self, session: Session, outputs: dict[str, Array]) -> dict[str, Array]:
        """One run's outputs as they are to be printed and saved."""
        return outputs

    def findings(self) -> dict[str, Any]:
        """Further keys for the JSON document."""
        tensors = [
            {"index": tensor.index, "name": tensor.name, **describe_value(value, tensor)}
            for tensor, value in self._selected.items()
        ]
        return {"tensors": tensors} if tensors else {}

    def echo_findings(self) -> None:
        for tensor, value in self._selected.items():
            echo_value(f"tensor {tensor.index} {tensor.name}", value, tensor)

    def _chosen(self, session: Session) -> dict[Tensor, None]:
        """A number is an index in the subgraph that is run. Names match in every subgraph."""
        chosen: dict[Tensor, None] = {}
        ports = {**session.entry.inputs, **session.entry.outputs}
        for pattern in self.patterns:
            named = [
                (t.name, t) for graph in session.program.model.subgraphs for t in graph.tensors
            ]
            named += ports.items()
            found = [t for name, t in named if name == pattern or fnmatchcase(name, pattern)]
            found += [t for t in session.entry.subgraph.tensors if str(t.index) == pattern]
            if not found:
                raise InvalidInput(f"no tensor matches '{pattern}'; `tfl-run inspect` lists them")
            chosen |= dict.fromkeys(found)
        return chosen

    def _collector(self, chosen: dict[Tensor, None]) -> Observer:
        def observe(subgraph: Subgraph, step: Step, invoke: Invoke) -> Invoke:
            def collecting(*inputs: Any) -> Any:
                results = invoke(*inputs)
                for index, value in zip(step.inputs + step.outputs, inputs + results):
                    if value is not None and subgraph.tensors[index] in chosen:
                        self._selected[subgraph.tensors[index]] = value
                return results

            return collecting

        return observe


def probe_options(callback: Callback) -> Callback:
    """Adds the options that make a `Probes`, which the command gets as `probes`."""

    @with_options(
        click.option(
            "--dump", type=click.Path(path_type=Path), metavar="DIR",
            help="Write every operator's outputs to a folder.",
        ),
        click.option(
            "--tensor", "patterns", multiple=True, metavar="GLOB",
            help="Print these tensors, by name or index; with --dump, write only these.",
        ),
    )  # fmt: skip
    @wraps(callback)
    def with_probes(*, dump: Path | None, patterns: tuple[str, ...], **others: Any) -> Any:
        return callback(probes=Probes(dump, patterns), **others)

    return with_probes
