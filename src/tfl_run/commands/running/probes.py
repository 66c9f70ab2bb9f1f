"""The options that look inside a run. `analysis` is imported only when one of them is given."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import click

from tfl_run.arrays import Array
from tfl_run.commands.base import gathered, path_option
from tfl_run.commands.printing.summary import describe_value, echo_value
from tfl_run.errors import TflRunError
from tfl_run.inputs.real import real_values
from tfl_run.interpreter.session import Session
from tfl_run.interpreter.step import Observer, Step
from tfl_run.outputs.writing import Destination, without_lists
from tfl_run.records import ValueRecord
from tfl_run.schema.entry import Entry
from tfl_run.schema.model import Subgraph, Tensor

if TYPE_CHECKING:
    from pathlib import Path

    from tfl_run.analysis import Diff, Stats
    from tfl_run.analysis.statistics import Survey


class Reports(ValueRecord):
    report: Path | None = None
    overlay: Path | None = None

    @property
    def destinations(self) -> list[Destination]:
        return [("--report", self.report), ("--overlay", self.overlay)]

    def write(self, result: Diff | Stats, **about: Any) -> None:
        from tfl_run.analysis import write_overlay, write_report

        if self.report:
            write_report(result, self.report, **about)
        if self.overlay:
            write_overlay(result, self.overlay)


@dataclass(repr=False)
class Probes:
    """Runs take place inside `watching`, each between `begin` and `end`."""

    dump: Path | None = None
    patterns: tuple[str, ...] = ()
    stats: bool = False
    check_finite: bool = False
    dequantize: bool = False
    reports: Reports = field(default_factory=Reports)

    def __post_init__(self) -> None:
        self._names: dict[Tensor, str] = {}
        self._selected: dict[Tensor, Array] = {}
        self._beginners: list[Callable[[Entry, Sequence[Array]], None]] = []
        self._survey: Survey | None = None
        self._stats: Stats | None = None

    @contextmanager
    def watching(self, session: Session, **about: Any) -> Iterator[list[Observer]]:
        """Observers for all of the command's runs. `about` is for `write_report`."""
        observers = [self._selector(session)] if self.patterns else []
        survey = failure = None
        with ExitStack() as stack:
            if self.dump:
                from tfl_run.outputs.dump import Dump

                dump = stack.enter_context(Dump(self.dump, self._names))
                observers.append(dump.observer)
                self._beginners.append(lambda _, inputs: dump.begin(session, inputs))
            if self.stats or self.reports != Reports():
                from tfl_run.analysis.statistics import Survey

                survey = self._survey = Survey(session)
                observers.append(survey.observer)
            if self.check_finite:  # the outermost, so that the others get to see the NaN
                from tfl_run.analysis.finite import FiniteCheck

                check = FiniteCheck(session.program.model)
                observers.append(check)
                self._beginners.append(check.begin)
            try:
                yield observers
            except TflRunError as error:
                failure = error
            if survey and survey.samples:
                self._stats = survey.result(failure)
                self.reports.write(self._stats, **about)
            if failure:
                self._echo_stop(session, failure)
                raise failure

    def begin(
        self,
        session: Session,
        inputs: Sequence[Array],
        place: str = "",
        image_size: tuple[int, int] | None = None,
    ) -> None:
        """A run is about to start on these. The rest is as in `Sample`."""
        if self._survey:
            self._survey.begin(session.entry, inputs, place, image_size)
        for begin in self._beginners:
            begin(session.entry, inputs)

    def end(self) -> None:
        """It has finished, so a later error is no fault of its own."""
        if self._survey:
            self._survey.end()

    def shown(self, value: Array, tensor: Tensor) -> Array:
        """As it is to be printed and saved."""
        return without_lists(real_values(value, tensor) if self.dequantize else value, tensor)

    def selected(self) -> list[tuple[Tensor, Array]]:
        """The latest values of the tensors that --tensor names."""
        return [(tensor, self.shown(value, tensor)) for tensor, value in self._selected.items()]

    def findings(self) -> dict[str, Any]:
        """Further keys for the JSON document."""
        found: dict[str, Any] = {}
        if self._selected and not self.dump:
            found["tensors"] = [
                {"index": t.index, "name": t.name, **describe_value(value, t)}
                for t, value in self.selected()
            ]
        if self.stats and self._stats:
            found["stats"] = [row.as_dict() for row in self._stats.tensors]
        return found

    def echo_findings(self) -> None:
        if self.stats and self._stats:
            from tfl_run.commands.printing.findings import echo_stats

            echo_stats(self._stats)
        if not self.dump:
            for tensor, value in self.selected():
                echo_value(f"tensor {tensor.index} {self._names[tensor]}", value, tensor)

    def _echo_stop(self, session: Session, failure: TflRunError) -> None:
        if self.check_finite and not click.get_current_context().params["as_json"]:
            from tfl_run.analysis import NotFinite
            from tfl_run.commands.printing.findings import echo_not_finite

            if isinstance(failure, NotFinite):
                self.echo_findings()
                echo_not_finite(failure, session.program.model)

    def _selector(self, session: Session) -> Observer:
        from tfl_run.interpreter.observe import after
        from tfl_run.schema.names import matching_tensors, own_name

        chosen = self._names = {
            tensor: own_name(subgraph, tensor)
            for pattern in self.patterns
            for subgraph, tensor in matching_tensors(session.program.model, session.entry, pattern)
        }
        self._selected = {t: t.data for t in chosen if t.data is not None}

        def collect(graph: Subgraph, step: Step, given: Sequence[Any], made: Sequence[Any]) -> None:
            for index, value in zip(step.inputs + step.outputs, (*given, *made)):
                if value is not None and graph.tensors[index] in chosen:
                    self._selected[graph.tensors[index]] = value.copy()

        return after(collect)


report_options = gathered(
    "reports",
    Reports,
    path_option(
        "--report",
        metavar="FILE.html",
        help="Write a page with a chart, a table and pictures of every tensor.",
    ),
    path_option(
        "--overlay",
        metavar="FILE.json",
        help="Write a figure for every tensor, for Model Explorer.",
    ),
)
probe_options = gathered(
    "probes",
    Probes,
    path_option("--dump", metavar="DIR", help="Write every operator's outputs to a folder."),
    click.option(
        "--tensor", "patterns", multiple=True, metavar="GLOB",
        help="Print these tensors, by name or index; with --dump, write only these.",
    ),
    click.option(
        "--check-finite", is_flag=True,
        help="Stop at the first operator that makes a NaN or an infinity.",
    ),
    click.option(
        "--stats", is_flag=True, help="Print each tensor's range, mean, zeros and saturation."
    ),
    click.option("--dequantize", is_flag=True, help="Print and save real values."),
    report_options,
)  # fmt: skip
