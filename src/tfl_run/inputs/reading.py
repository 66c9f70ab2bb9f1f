"""From files, folders and standard input to the items of each run."""

from __future__ import annotations

import io
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tfl_run.errors import InvalidInput
from tfl_run.inputs.conform import Note, as_numbers
from tfl_run.inputs.formats.choosing import read_file
from tfl_run.inputs.request import Item, Request
from tfl_run.schema.located import reading

if TYPE_CHECKING:
    from pathlib import Path

STANDARD_INPUT = "-"

BUFFER = 2**20  # a table's encoding is judged by this much
_ROWS_HELD = 1000
_CLUTTER = ("thumbs.db", "desktop.ini")


def read_items(
    path: str, request: Request, standard_input: io.BufferedReader[Any] | None = None
) -> Iterator[Item]:
    """One item or, with --each, all that the file or folder has. Each place names its file."""
    if path != STANDARD_INPUT and os.path.isdir(path):
        from pathlib import Path

        yield from _folder(Path(path), request)
        return
    shown = "standard input" if path == STANDARD_INPUT else path
    with reading(shown), ExitStack() as opened:
        file: Any = standard_input or opened.enter_context(open(path, "rb", BUFFER))
        is_empty = True
        suffix = os.path.splitext(path)[1].lower()
        for item in _real_throughout(read_file(file, suffix, request), request):
            is_empty = False
            yield item._replace(place=f"{shown}, {item.place}" if item.place else shown)
        if is_empty:
            raise InvalidInput("it has no rows to run")


def _real_throughout(items: Iterator[Item], request: Request) -> Iterator[Item]:
    """Stored values have no decimal point, so one in a text shows that its whole numbers are real
    values too. Rows of whole numbers wait for one."""
    reading, inputs = request.reading, request.entry.inputs
    if reading.quantize or reading.stored or reading.states_range:
        return (yield from items)
    scaled = [name for name in inputs if request.scaled(name)]
    real: set[str] = set()
    held: list[Item] = []
    for item in itertools.chain(items, [None]):
        typed = {
            name: as_numbers(item.values[name], name, inputs[name])
            for name in scaled
            if item and not isinstance(item.values.get(name, np.empty(0)), np.ndarray)
        }
        real |= {name for name, array in typed.items() if array.dtype.kind == "f"}
        held += [item] if item else []
        if typed.keys() <= real or len(held) == _ROWS_HELD:
            for row in held:
                names = real & row.values.keys()
                floats = {name: np.asarray(row.values[name], float).tolist() for name in names}
                yield row._replace(values=row.values | floats)
            held = []


def in_step(streams: Sequence[Iterator[Item]], note: Note) -> Iterator[list[Item]]:
    """The next item of every stream. One that has a single item supplies it for every run."""
    current = [next(stream) for stream in streams]
    totals = {item.total: item for item in current if item.total not in (None, 1)}
    if len(totals) > 1:
        counts = " and ".join(f"{total:,} ({item.place})" for total, item in totals.items())
        raise InvalidInput(f"--each needs as many items for every input, but there are {counts}")
    for count in itertools.count(1):
        yield current
        following = [next(stream, None) for stream in streams]
        if not any(following):
            return
        for item, successor in zip(current, following):
            if successor is None and item.total != 1:
                raise InvalidInput(
                    f"--each needs as many items for every input, but one ends after {count:,} "
                    f"({item.place})"
                )
            if successor is None:
                note(f"{item.place} is given to every run")
        current = [successor or item for item, successor in zip(current, following)]


def files_in(folder: Path) -> list[Path]:
    """In the order of a file manager, "2" before "10", and without hidden files."""

    def order(path: Path) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", path.name.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name

    visible = (p for p in folder.iterdir() if p.name[0] != "." and p.name.lower() not in _CLUTTER)
    return sorted(visible, key=order)


def _folder(folder: Path, request: Request) -> Iterator[Item]:
    """Each file is one item, except that a recording is still run in windows."""
    if not request.reading.each:
        raise InvalidInput(f"{folder} is a folder; pass --each to run every file in it")
    entries = files_in(folder)
    paths = [path for path in entries if not path.is_dir()]
    if not paths:
        advice = "; its subfolders are not entered, except by `tfl-run eval`" * bool(entries)
        raise InvalidInput(f"{folder} has no files to run{advice}")
    if len(paths) < len(entries):
        request.note(f"skipped {len(entries) - len(paths)} folder(s) inside {folder}")
    whole = replace(request, reading=replace(request.reading, each=False))
    total: int | None = len(paths)
    for path in paths:
        for item in read_items(str(path), whole):
            total = total if item.window is None else None
            yield item._replace(total=total, file=str(path))
