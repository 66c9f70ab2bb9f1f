"""Numbers in CSV or plain text.

Every dialect is tried on the first lines. Those that read them all are narrowed down by the
input's type and shape, and if two still disagree the file is refused as ambiguous.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import Any

from tfl_run.errors import InvalidInput
from tfl_run.files.dialect import MARKS, SEPARATORS, Dialect, Number
from tfl_run.files.json_input import nested
from tfl_run.files.real import is_quantized
from tfl_run.files.request import Item, Request
from tfl_run.files.shapes import FREE, matches, pattern, shape_for_count, takes
from tfl_run.files.text import as_windows_text
from tfl_run.schema.model import Tensor

Line = tuple[int, str]
Row = tuple[int, list[Number]]  # with its line number

_LINES_SAMPLED = 100
_MOST_HEADINGS = 10


class _BadCell(InvalidInput):
    def __init__(self, line: int, column: int, cell: str) -> None:
        what = f"'{cell[:40]}' is not a number" if cell else "the cell is empty"
        super().__init__(f"line {line}, column {column + 1}: {what}")
        self.reached = line, column


@dataclass
class _Table:
    """The first lines, as one dialect reads them."""

    dialect: Dialect
    headings: list[Line]
    margin: int
    """Columns on the left that are empty or number the rows."""
    lines: list[Line]

    def __post_init__(self) -> None:
        self.rows = list(self.read(self.lines))
        self.cells = [self.dialect.cells(text)[self.margin :] for _, text in self.lines]
        self.header = self.dialect.cells(self.headings[-1][1]) if self.headings else []
        self.header = self.header[self.margin :]

    def read(self, lines: Iterable[Line]) -> Iterator[Row]:
        for number, text in lines:
            cells = self.dialect.cells(text)[self.margin :]
            row: list[Any] = list(map(self.dialect.number, cells))
            if None in row:
                column = row.index(None)
                raise _BadCell(number, self.margin + column, cells[column])
            yield number, row


def read_table(text: Iterable[str], request: Request) -> Iterator[Item]:
    lines = _filled(text)
    sample = list(islice(lines, _LINES_SAMPLED))
    if not sample:
        raise InvalidInput("it has no numbers")
    table = _choose(_readings(sample, request), request, len(sample) < _LINES_SAMPLED)
    rows = chain(table.rows, table.read(lines))
    named = request.named_inputs(table.header) if len(request.candidates) > 1 else {}
    if named:
        yield from _by_column(rows, table.header, request)
        return
    if table.headings:
        skipped = ", ".join(f"line {n} ('{line.strip()[:30]}')" for n, line in table.headings)
        request.note(f"skipped as headings: {skipped}")
    if not request.reading.each:
        yield Item({request.name: _shaped(list(rows), request)})
        return
    for row in rows:
        if not _is_sample(len(row[1]), request.tensor):
            raise InvalidInput(
                f"line {row[0]} has {len(row[1])} values but {takes(request.name, request.tensor)}"
            )
        yield Item({request.name: _shaped([row], request)}, f"line {row[0]}")


def _filled(text: Iterable[str]) -> Iterator[Line]:
    for number, line in enumerate(text, 1):
        line = as_windows_text(line)
        if line.lstrip().startswith(("//", "# ", "#\n")) or line.startswith("##"):
            continue
        line = line.partition(" # ")[0]
        if line.strip(' \t\n\xa0,;|"[]{}'):
            yield number, line


def _readings(sample: list[Line], request: Request) -> list[_Table]:
    decimal = request.reading.decimal
    tables, failures = [], []
    for separator in SEPARATORS:
        if separator != " " and not any(separator in text for _, text in sample[-2:]):
            continue
        for mark in MARKS[decimal] if decimal else MARKS.values():
            if decimal == "comma" and separator == "," and '"' not in sample[-1][1]:
                continue
            try:
                tables.append(_table(Dialect(separator, mark), sample))
            except _BadCell as failure:
                failures.append(failure)
    if not tables:
        raise InvalidInput(str(max(failures, key=lambda failure: failure.reached)))
    # No dialect may pass off as a heading a line that another one reads, even in part.
    fewest = min(len(table.headings) for table in tables)
    return [table for table in tables if len(table.headings) == fewest]


def _table(dialect: Dialect, sample: list[Line]) -> _Table:
    rows = [dialect.cells(text) for _, text in sample]
    width = len(rows[-1])
    candidates = rows[: min(_MOST_HEADINGS, len(rows) - 1)]
    count = len(list(takewhile(lambda cells: _is_heading(cells, width, dialect), candidates)))
    if count + 1 < len(rows) and _numbers_the_columns(rows[count], rows[count + 1]):
        count += 1
    margin = min(len(list(takewhile(lambda cell: not cell, cells))) for cells in rows[count:])
    if count and len(rows[count - 1]) == width > margin + 1 and not rows[count - 1][margin]:
        margin += 1  # pandas and R leave the heading of their index column empty
    return _Table(dialect, sample[:count], margin, sample[count:])


def _is_heading(cells: list[str], width: int, dialect: Dialect) -> bool:
    """A first row with a typing error in it is still a row, and so an error."""
    words = [word for cell in cells for word in cell.replace(";", " ").split()]
    if not any(c.isalpha() for word in words if dialect.number(word) is None for c in word):
        return False
    starts = [cell.lstrip("+-.")[:1].isdigit() for cell in cells if cell]
    if len(cells) == width and width > 1:
        return 2 * sum(starts) < len(starts) and all(dialect.number(c) is None for c in cells)
    digits_first = sum(word.lstrip("+-.")[:1].isdigit() for word in words)
    return not starts[0] or 2 * digits_first <= len(words)


def _numbers_the_columns(cells: list[str], below: list[str]) -> bool:
    """pandas heads unnamed columns 0, 1, 2..."""
    has_index = not cells[0]
    if cells[has_index:] != [str(column) for column in range(len(below) - has_index)]:
        return False
    return has_index or (len(cells) > 2 and not any(c.lstrip("-").isdigit() for c in below))


def _choose(tables: list[_Table], request: Request, is_whole_file: bool) -> _Table:
    tensor = request.tensor if len(request.candidates) == 1 else None

    def is_ordinary(table: _Table) -> bool:
        cells = chain.from_iterable(table.cells)
        return table.dialect.is_customary or not any(map(table.dialect.groups_thousands, cells))

    def suits_header(table: _Table) -> bool:
        return len(table.header) == len(table.rows[0][1]) > 1

    def suits_type(table: _Table) -> bool:
        takes_integers = tensor is not None and tensor.type.dtype.kind in "biu"
        if not takes_integers or (tensor and is_quantized(tensor) and request.reading.quantize):
            return True
        return all(isinstance(value, int) for _, row in table.rows for value in row)

    def suits_shape(table: _Table) -> bool:
        widths = [len(row) for _, row in table.rows]
        if tensor is None:
            return True
        if request.reading.each:
            return all(_is_sample(width, tensor) for width in widths)
        if len(set(widths)) == 1 and _is_batch(widths[0], len(widths), tensor, as_declared=True):
            return True
        return _is_sample(sum(widths), tensor) if is_whole_file else len(set(widths)) == 1

    tests: tuple[Callable[[_Table], bool], ...] = is_ordinary, suits_header, suits_shape, suits_type
    for test in tests:
        tables = list(filter(test, tables)) or tables
    first = tables[0]
    for other in tables[1:]:
        for (number, text), (_, one), (_, two) in zip(first.lines, first.rows, other.rows):
            if str(one) != str(two) and suits_shape(first):  # as text, since NaN is not NaN
                raise InvalidInput(
                    f"line {number} is ambiguous: '{text.strip()[:40]}' may be {one[:4]} or "
                    f"{two[:4]}; pass --decimal point or --decimal comma"
                )
    return first


def _is_sample(count: int, tensor: Tensor) -> bool:
    return shape_for_count(count, tensor) is not None


def _is_batch(width: int, height: int, tensor: Tensor, *, as_declared: bool = False) -> bool:
    """Whether each row is one sample."""
    if len(tensor.shape) < 2 or width != math.prod(tensor.shape[1:]):
        return False
    return not as_declared or pattern(tensor)[0] in (FREE, height)


def _shaped(rows: list[Row], request: Request) -> Any:
    tensor = request.tensor
    flat = [value for _, row in rows for value in row]
    height, width = len(rows), len(rows[0][1])
    uneven = next((row for row in rows if len(row[1]) != width), None)
    sample = shape_for_count(len(flat), tensor)
    if uneven:
        if sample != tensor.shape:  # a list that is merely wrapped over several lines is fine
            raise InvalidInput(
                f"line {uneven[0]} has {len(uneven[1])} values but line {rows[0][0]} has {width}"
            )
        return nested(flat, sample)
    if _is_batch(width, height, tensor):
        return nested(flat, (height, *tensor.shape[1:]))
    if 1 in (height, width):
        return nested(flat, (len(flat),) if sample is None else sample)
    axes = tuple(size for size in pattern(tensor) if size != 1)
    if height != width and axes == (width, height):
        raise InvalidInput(
            f"it has {height} rows of {width} but {takes(request.name, tensor)}; is it transposed?"
        )
    is_own_shape = matches((height, width), axes[-2:]) and FREE in axes[-2:]
    return nested(flat, (height, width) if sample is None or is_own_shape else sample)


def _by_column(rows: Iterable[Row], header: list[str], request: Request) -> Iterator[Item]:
    """A column for each input, under its name."""
    if repeated := [key for key in header if key and header.count(key) > 1]:
        raise InvalidInput(f"the heading '{repeated[0]}' appears twice")
    columns = {name: header.index(key) for name, key in request.select(header).items()}
    batch: dict[str, list[Number]] = {name: [] for name in columns}
    for number, row in rows:
        if len(row) != len(header):
            raise InvalidInput(f"line {number} has {len(row)} values for {len(header)} headings")
        if request.reading.each:
            yield Item({name: row[column] for name, column in columns.items()}, f"line {number}")
            continue
        for name, column in columns.items():
            batch[name].append(row[column])
    if not request.reading.each:
        yield Item(batch)
