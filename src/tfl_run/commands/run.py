"""`tfl-run MODEL`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from tfl_run.api import LoadedModel, session_of
from tfl_run.commands.base import (
    Loader,
    all_option,
    json_option,
    loader_options,
    path_option,
    subcommand,
)
from tfl_run.commands.printing.answers import Answers
from tfl_run.commands.printing.terminal import note
from tfl_run.commands.running.feeding import Feed, Sample, feed_options
from tfl_run.commands.running.probes import Probes, probe_options
from tfl_run.commands.running.results import Results
from tfl_run.commands.running.state import fresh_starts, state_options
from tfl_run.errors import InvalidInput
from tfl_run.inputs.feed import run_sample
from tfl_run.interpreter.session import Session
from tfl_run.outputs.meaning import Meaning
from tfl_run.outputs.writing import Destination, check_destinations
from tfl_run.schema.located import located

if TYPE_CHECKING:
    from pathlib import Path


@subcommand(
    "tfl-run model.tflite --input tokens.npy --top 3",
    'tfl-run model.tflite --text "Bonjour" --dump tensors/',
    "tfl-run model.tflite --input photos/ --each --output scores.csv",
    "tfl-run detector.tflite --input photo.jpg --output boxes.png",
    "tfl-run model.tflite --random --output golden.h",
)
@click.argument("model")
@feed_options
@click.option(
    "--top", type=click.IntRange(min=1), metavar="K", help="Print the K best classes or boxes."
)
@click.option(
    "--min-score", type=float, metavar="X",
    help="Leave out classes or boxes that score less; by default the model's threshold.",
)  # fmt: skip
@path_option("--labels", help="Class names, one to a line; by default the model's.")
@path_option(
    "-o",
    "--output",
    help="Save the outputs: .npz, .npy or .jsonl; golden vectors as .h, .bin or .csv; "
    "or boxes or a mask as .png.",
)
@all_option
@json_option
@click.option(
    "--jobs", type=click.IntRange(min=1), default=1, metavar="N", help="Processes for --each."
)
@state_options
@path_option("--load-state", help="Start from a saved state.")
@path_option("--save-state", help="Save the state after the last run.")
@click.option(
    "--set", "overrides", multiple=True, metavar="TENSOR=FILE",
    help="Override any tensor, a weight too, from a .npy or .bin file. Repeatable.",
)  # fmt: skip
@click.option(
    "--until", multiple=True, metavar="TENSOR",
    help="Make this the output, and run only what it needs. Repeatable.",
)  # fmt: skip
@probe_options
@loader_options
def command(
    model: str,
    feed: Feed,
    top: int | None,
    min_score: float | None,
    labels: Path | None,
    output: Path | None,
    show_all: bool,
    as_json: bool,
    jobs: int,
    reset: bool | None,
    load_state: Path | None,
    save_state: Path | None,
    overrides: tuple[str, ...],
    until: tuple[str, ...],
    probes: Probes,
    loader: Loader,
) -> None:
    """Run a model and print its outputs."""
    (subject,) = loader.read(model, once=not feed.each)
    sources = [*filter(None, [labels])]
    values = {}
    if overrides:
        from tfl_run.commands.running.overrides import read_override

        given = [read_override(argument, subject) for argument in overrides]
        sources += [path for _, path, _ in given]
        values = {key: value for key, _, value in given}
    loaded = _opened(subject, values, until)
    samples = feed.samples(session_of(loaded))
    if not feed.each:
        first = next(samples)
        samples, feed = chain([first], samples), replace(feed, each=first.window is not None)
        if feed.each and subject.settings is not loader.settings:  # a recording with many windows
            subject = Session.of(subject.model, loader.settings, subject.entry.key)
            loaded = _opened(subject, values, until)
    with loaded:
        session, names = session_of(loaded), None
        if labels:
            from tfl_run.inputs.labels import read_label_file

            names = read_label_file(labels)
        meaning = Meaning(
            subject.model, session.entry, subject.settings.limits, names, top, note, min_score
        )
        if jobs > 1 and not feed.each:
            raise click.UsageError("--jobs needs --each")
        results = Results(Answers(meaning, show_all), output, as_json, feed.each, probes)
        written: list[Destination] = [("--output", path) for path in results.paths.values()]
        written += probes.reports.destinations
        if save_state or probes.dump or any(path for _, path in written):
            sources += feed.paths(subject)
        check_destinations([*written, ("--save-state", save_state)], sources)
        if probes.dump:
            from tfl_run.outputs.dump import check_dump

            saved = [save_state, *(path for _, path in written)]
            check_dump(probes.dump, [*sources, *filter(None, [load_state])], saved)
        if load_state:  # which only a state may replace
            check_destinations(written, [load_state])
            overridden = session.stream.state
            loaded.load_state(load_state)
            session.stream.state = {**session.stream.state, **overridden}

        shown = [*feed.texts, *map(_name, feed.files)]
        about: dict[str, Any] = {"title": _name(model), "sources": shown, "labels": names}
        about |= {"top": top, "min_score": min_score}
        about |= {"pixels": feed.pixels, "mean": feed.mean, "std": feed.std, "bgr": feed.bgr}
        with results:
            with probes.watching(session, **about) as observers:
                if jobs > 1:
                    from tfl_run.commands.running.jobs import run_in_processes

                    _require_independent_runs(session, bool(observers or overrides or until))
                    with closing(run_in_processes(subject, samples, jobs)) as runs:
                        for sample, outputs in runs:
                            results.add(sample, outputs)
                else:
                    if session.program.stateful:
                        is_stream = bool(load_state or save_state)
                        samples = _minding_state(samples, session, reset, is_stream)
                    for sample in samples:
                        with located(sample.place if feed.each else None):
                            probes.begin(session, sample.inputs, sample.place, sample.image_size)
                        outputs = run_sample(session, sample, feed.each, observers)
                        probes.end()
                        results.add(sample, outputs)
            results.save(subject, session, feed)
        if save_state:
            loaded.save_state(save_state)
    results.echo()


def _name(path: str) -> str:
    return os.path.basename(os.path.normpath(path))


def _opened(subject: Session, values: Mapping[str, Any], until: Sequence[str]) -> LoadedModel:
    if not (values or until):
        return LoadedModel(subject.open())
    from tfl_run.analysis.edits import edited

    return edited(subject, values, until)


def _minding_state(
    samples: Iterator[Sample], session: Session, reset: bool | None, is_stream: bool
) -> Iterator[Sample]:
    start = session.stream.state
    for sample, is_fresh in fresh_starts(samples, reset, is_stream):
        if is_fresh:
            session.stream.state = start
        yield sample


def _require_independent_runs(session: Session, looks_inside: bool) -> None:
    if session.program.stateful:
        raise InvalidInput(
            "the model keeps state from run to run, so its runs must be in order; leave out --jobs"
        )
    if looks_inside:
        raise InvalidInput("options that look inside a run need one process; leave out --jobs")
