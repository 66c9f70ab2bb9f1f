"""The options that supply a model's inputs."""

from __future__ import annotations

import io
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any

import click

from tfl_run.arrays import Array
from tfl_run.commands.base import gathered
from tfl_run.commands.printing.terminal import note
from tfl_run.errors import InvalidInput
from tfl_run.inputs.conform import is_text
from tfl_run.inputs.feed import Sample as Sample
from tfl_run.inputs.feed import as_samples
from tfl_run.inputs.reading import BUFFER, STANDARD_INPUT, files_in, in_step, read_items
from tfl_run.inputs.real import is_quantized
from tfl_run.inputs.request import PIXEL_RANGES, Item, Reading, Request, Twin, merged
from tfl_run.interpreter.session import Session
from tfl_run.schema.entry import Entry, quoted
from tfl_run.schema.located import located
from tfl_run.schema.types import STRING

if TYPE_CHECKING:
    from pathlib import Path

    from tfl_run.text.encoder import Encoder


class Feed(Reading):
    """Its methods can be called again, for another model, and then start from the top."""

    files: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    random: bool = False
    seed: int = 0
    shapes: tuple[str, ...] = ()
    note: Callable[[str], None] = field(default=note, repr=False)
    _piped: list[bytes] = field(default_factory=list, repr=False)
    _noted: set[str] = field(default_factory=set, repr=False)

    @property
    def is_given(self) -> bool:
        return bool(self.files or self.texts or self.random)

    def sample(self, subject: Session) -> list[Array]:
        """One value for each of the model's inputs. Of several runs, those of the first."""
        samples = self.samples(subject)
        first = next(samples)
        if first.window is not None and not self.each:
            self.say("used only the first window of the recording")
        elif not self.each:
            next(samples, None)  # the notes come last
        return first.inputs

    def samples(
        self,
        subject: Session,
        compared: Sequence[Session] = (),
        *,
        as_given: bool = False,
    ) -> Iterator[Sample]:
        """The inputs of each run, read as they are needed, with where they came from. If it is
        one of several models that are `compared`, a quantised one may say what its inputs take."""
        twins = _twins(subject.entry, compared) if len(compared) > 1 else {}
        limits = subject.settings.limits
        request = Request(subject.model, subject.entry, limits, self, self.say, twins=twins)
        return as_samples(self._items(request), request, as_given=as_given)

    def paths(self, subject: Session) -> list[Path]:
        """Every file that would be read, the model's too."""
        from pathlib import Path

        paths = [Path(_split(argument, subject.entry)[1]) for argument in self.files]
        paths += [*map(Path, filter(None, [self.tokenizer])), *getattr(subject.model, "files", ())]
        return [file for path in paths for file in (files_in(path) if path.is_dir() else [path])]

    def say(self, text: str) -> None:
        """Each note once."""
        if text not in self._noted:
            self._noted.add(text)
            self.note(text)

    def _encoder(self, request: Request) -> Encoder | None:
        """Most runs have no use for one, and are spared its imports."""
        inputs = request.entry.inputs.values()
        has_ids = any(t.type.dtype.kind in "iu" and not is_quantized(t) for t in inputs)
        may_help = has_ids and (len(inputs) > 1 or request.model.is_described)
        lacks_taker = self.texts and all(tensor.type != STRING for tensor in inputs)
        if not (self.tokenizer or self.roles or may_help or lacks_taker):
            return None
        from tfl_run.text.encoder import Encoder

        tokenizer = None
        if self.tokenizer:
            from tfl_run.text.tokenizers import read_tokenizer

            tokenizer = read_tokenizer(self.tokenizer)
        encoder = Encoder(request.model, request.entry, request.limits, tokenizer, self.roles)
        if tokenizer and not self.texts:
            encoder.text_input()  # refuses a model that it cannot feed
        return encoder

    def _items(self, request: Request) -> Iterator[Item]:
        entry, encoder = request.entry, self._encoder(request)
        if encoder:
            tokenized = encoder.ids if encoder.reads_text else None
            request = replace(request, derivable=encoder.derivable, tokenized=tokenized)
        texts = [Item({name: text}, total=1) for name, text in self._texts(entry, encoder)]
        made_up: dict[str, Array] = {}
        for parts in in_step(self._streams(request, set(merged(texts).values)), request.note):
            item = merged([*parts, *texts])
            if encoder and (not self.random or any(map(is_text, item.values.values()))):
                cuts: list[str] = []
                with located(item.place):
                    values = encoder.completed(item.values, request.note, cuts.append)
                for cut in cuts:
                    request.note(cut)
                item = item._replace(values=values, is_cut=bool(cuts))
            missing = [name for name in entry.inputs if self.random and name not in item.values]
            if (self.shapes and not made_up) or list(made_up) != missing:
                from tfl_run.inputs.random_inputs import random_inputs

                shapes = [_split(argument, entry) for argument in self.shapes]
                made_up = random_inputs(request, missing, shapes, self.seed)
            yield item._replace(values=made_up | item.values)

    def _texts(self, entry: Entry, encoder: Encoder | None) -> Iterator[tuple[str, str]]:
        takers = [name for name, tensor in entry.inputs.items() if tensor.type == STRING]
        for argument in self.texts:
            name, text = _split(argument, entry)
            if name is None and encoder and (self.tokenizer or not takers):
                name = encoder.text_input()
            if name is None and len(takers) > 1:
                raise InvalidInput(
                    f"the model has the string inputs {quoted(takers)}; "
                    "say which with --text NAME=STRING"
                )
            yield name or takers[0], text

    def _streams(self, request: Request, supplied: set[str]) -> list[Iterator[Item]]:
        entry = request.entry
        sources = [_split(argument, entry) for argument in self.files]
        if sum(path == STANDARD_INPUT for _, path in sources) > 1:
            raise InvalidInput("standard input can supply only one --input")
        supplied = supplied | {name for name, _ in sources if name}
        unnamed = tuple(name for name in entry.inputs if name not in supplied)
        if sum(name is None for name, _ in sources) > 1:
            request = replace(request, derivable=())  # files are not matched by their order
        streams = []
        for name, path in sources:
            if name is None and "=" in path and not os.path.exists(path):
                entry.input_name(path.partition("=")[0])
            own = replace(request, candidates=(name,) if name else unnamed, is_named=bool(name))
            piped = self._standard_input() if path == STANDARD_INPUT else None
            streams.append(read_items(path, own, piped))
        return streams

    def _standard_input(self) -> io.BufferedReader[Any]:
        if sys.stdin is None:
            raise InvalidInput("standard input is closed")
        if not (self.each or self._piped):
            self._piped.append(sys.stdin.buffer.read())
        file: Any = sys.stdin.buffer if self.each else io.BytesIO(self._piped[0])
        return file if isinstance(file, io.BufferedReader) else io.BufferedReader(file, BUFFER)


def _twins(entry: Entry, compared: Sequence[Session]) -> dict[str, list[Twin]]:
    """Inputs go by name where the names agree, since converters reorder them."""
    twins: dict[str, list[Twin]] = {name: [] for name in entry.inputs}
    for other in compared:
        theirs = other.entry.inputs
        for name, own in zip(theirs if theirs.keys() == twins.keys() else twins, theirs):
            if entry.inputs[name].shape[1:] == theirs[own].shape[1:]:
                twins[name].append(Twin(other.model, theirs[own]))
    return twins


def _split(argument: str, entry: Entry) -> tuple[str | None, str]:
    """NAME=VALUE counts as such only if NAME is an input: texts and paths may hold "=" too."""
    for name, tensor in entry.inputs.items():
        for alias in (name, tensor.name):
            if alias and argument.startswith(f"{alias}="):
                return name, argument[len(alias) + 1 :]
    return None, argument


def _numbers(ctx: click.Context, parameter: click.Parameter, text: str | None) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, (text or "").replace(",", " ").split()))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise click.BadParameter("give one number, or one for each channel: 124,116,104")
    return numbers


def _roles(ctx: click.Context, parameter: click.Parameter, text: str | None) -> tuple[str, ...]:
    return tuple((text or "").replace(",", " ").split())


feed_options = gathered(
    "feed",
    Feed,
    click.option(
        "-i", "--input", "files", multiple=True, metavar="[NAME=]FILE",
        help="An input: .npy, .npz, .bin, JSON, CSV, text, an image or sound; - for standard "
        "input. Repeatable.",
    ),
    click.option(
        "--text", "texts", multiple=True, metavar="[NAME=]STRING",
        help="A string input, or a text to tokenise.",
    ),
    click.option(
        "--tokenizer", metavar="FILE",
        help="A tokenizer.json or SentencePiece model, to give text to a model that takes ids.",
    ),
    click.option(
        "--roles", callback=_roles, metavar="ids,mask",
        help="What each input is, if its name does not say: ids, mask, segments, positions "
        "or other.",
    ),
    click.option("--random", is_flag=True, help="Make up the inputs that are not given."),
    click.option(
        "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="For --random."
    ),
    click.option(
        "--shape", "shapes", multiple=True, metavar="[NAME=]N,N",
        help="The shape of a made-up input that has a free size.",
    ),
    click.option("--each", is_flag=True, help="Run every row, line, or file of a folder."),
    click.option(
        "--rate", type=click.IntRange(min=1), metavar="HZ",
        help="The model's sample rate, if its metadata has none. Sound is resampled to it.",
    ),
    click.option(
        "--hop", type=click.IntRange(min=1), metavar="SAMPLES",
        help="From one window of a recording to the next; by default, a window's length.",
    ),
    click.option(
        "--quantize", is_flag=True, help="Whole numbers for a quantised input are real values."
    ),
    click.option("--stored", is_flag=True, help="They are its stored values."),
    click.option(
        "--pixels", type=click.Choice(list(PIXEL_RANGES)), metavar="RANGE",
        help=f"What the model takes for an image: {', '.join(PIXEL_RANGES)}.",
    ),
    click.option(
        "--mean", callback=_numbers, metavar="M[,M,M]",
        help="Or subtract this from red, green and blue of 0..255.",
    ),
    click.option("--std", callback=_numbers, metavar="S[,S,S]", help="Then divide by this."),
    click.option("--bgr", is_flag=True, help="The model takes blue first and red last."),
    click.option("--background", metavar="COLOUR", help="What lies behind a transparent image."),
    click.option(
        "--column", "columns", multiple=True, metavar="NAME|N",
        help="The columns of a table to read, by heading or by number from 1: a,b or 2-5.",
    ),
    click.option(
        "--header/--no-header", default=None,
        help="Whether a table's first row holds headings, where it could be read either way.",
    ),
    click.option(
        "--decimal", type=click.Choice(["point", "comma"]),
        help="The decimal mark of a table that could be read either way.",
    ),
)  # fmt: skip
