"""The options that supply a model's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click
import numpy as np

from tfl_run.arrays import Array
from tfl_run.commands.base import Callback, with_options
from tfl_run.commands.terminal import note
from tfl_run.errors import InvalidInput
from tfl_run.files.conform import arrange, conform
from tfl_run.files.inputs import read_arrays
from tfl_run.files.random_inputs import random_input
from tfl_run.interpreter.session import Session
from tfl_run.schema.entry import Entry, quoted
from tfl_run.schema.types import STRING


@dataclass(frozen=True)
class Feed:
    files: tuple[str, ...]
    texts: tuple[str, ...]
    random: bool
    seed: int
    each: bool = False

    def samples(self, session: Session, quantize: bool | None = None) -> Iterator[list[Array]]:
        """The inputs of each run."""
        yield self.sample(session, quantize)

    def sample(self, session: Session, quantize: bool | None = None) -> list[Array]:
        """One value for each of the session's inputs."""
        entry = session.entry
        given: dict[str, Any] = {}
        for alias, value in self._values(entry):
            if (name := entry.input_name(alias)) in given:
                raise InvalidInput(f"input '{name}' is given twice")
            given[name] = value
        missing = [name for name in entry.inputs if name not in given]
        if missing and not self.random:
            raise InvalidInput(
                f"no value is given for input {quoted(missing)}; use --input, --text or --random"
            )
        if missing:
            generator = np.random.default_rng(self.seed)
            for name in missing:
                given[name] = random_input(entry.inputs[name], generator, session.program.limits)
        values = arrange(entry, (), given)
        return [conform(value, *port, note) for value, port in zip(values, entry.inputs.items())]

    def _values(self, entry: Entry) -> Iterator[tuple[str, Any]]:
        for argument in self.texts:
            name, text = _split(argument, entry)
            takers = [name for name, tensor in entry.inputs.items() if tensor.type == STRING]
            yield name or _only(takers, "--text NAME=STRING", "string inputs"), text
        for argument in self.files:
            name, path = _split(argument, entry)
            if name is None and "=" in path and not Path(path).exists():
                entry.input_name(path.partition("=")[0])
            content = read_arrays(Path(path))
            if isinstance(content, dict) and name is None and len(entry.inputs) > 1:
                yield from content.items()
                continue
            name = name or _only(list(entry.inputs), "--input NAME=FILE", "inputs")
            if isinstance(content, dict):
                if name not in content and len(content) != 1:
                    raise InvalidInput(f"{path} holds {quoted(list(content))} but no '{name}'")
                content = content[name if name in content else min(content)]
            yield name, content


def _split(argument: str, entry: Entry) -> tuple[str | None, str]:
    """NAME=VALUE counts as such only if NAME is an input: texts and paths may hold "=" too."""
    for name, tensor in entry.inputs.items():
        for alias in (name, tensor.name):
            if alias and argument.startswith(f"{alias}="):
                return name, argument[len(alias) + 1 :]
    return None, argument


def _only(names: list[str], form: str, kind: str) -> str:
    if not names:
        raise InvalidInput(f"the model has no {kind}")
    if len(names) > 1:
        raise InvalidInput(f"the model has the {kind} {quoted(names)}; say which with {form}")
    return names[0]


def feed_options(callback: Callback) -> Callback:
    """Adds the options that make a `Feed`, which the command gets as `feed`."""

    @with_options(
        click.option(
            "-i", "--input", "files", multiple=True, metavar="[NAME=]FILE",
            help="An input from a .npy or .npz file. Repeatable.",
        ),
        click.option(
            "--text", "texts", multiple=True, metavar="[NAME=]STRING", help="A string input."
        ),
        click.option("--random", is_flag=True, help="Make up the inputs that are not given."),
        click.option("--seed", type=click.IntRange(min=0), default=0, help="For --random."),
    )  # fmt: skip
    @wraps(callback)
    def with_feed(
        *, files: tuple[str, ...], texts: tuple[str, ...], random: bool, seed: int, **others: Any
    ) -> Any:
        return callback(feed=Feed(files, texts, random, seed), **others)

    return with_feed
