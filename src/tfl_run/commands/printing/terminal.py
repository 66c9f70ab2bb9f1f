"""Text for a terminal or a pipe. All text from a model passes through `printable`."""

import math
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

import click
import numpy as np

_GAP = "  "
_NARROWEST = 12
_LONGEST_PLAIN_LIST = 8
# Control characters but for line feed and tab, and those that reorder text. `printable` alone
# would also escape the joiners and spaces that emoji and many scripts need.
_UNSAFE = "[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"


def printable(text: str) -> str:
    """Control characters as escapes, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    """`printable`, for text whose line breaks and tabs stay."""
    return re.sub(_UNSAFE, lambda found: printable(found[0]), text)


def echo_traceback(error: BaseException) -> None:
    """Python's own would pass on the escape codes in a message."""
    import traceback

    click.echo(printable_lines("".join(traceback.format_exception(error))), nl=False, err=True)


def echo(text: str = "", *, bold: bool = False) -> None:
    """Print one line."""
    text = _encodable(printable(text))
    click.echo(click.style(text, bold=True) if bold and not os.environ.get("NO_COLOR") else text)


def echo_prose(text: str) -> None:
    """Print a part of a model's own text, with its line breaks."""
    click.echo(_encodable(printable_lines(text)), nl=False)


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def echo_named(about: str, name: str) -> None:
    """Print a line that ends in as much of a tensor's name as fits."""
    echo(about + shorten(name, width() - len(about)))


def echo_title(title: str) -> None:
    echo()
    echo(title, bold=True)


def echo_wrapped(text: str, indent: str = "", hanging: str | None = None) -> None:
    """Print a paragraph. Its further lines start with `hanging`, or else a little further in."""
    hanging = f"{indent}  " if hanging is None else hanging
    wrapper = textwrap.TextWrapper(width(), indent, hanging, break_on_hyphens=False)
    for line in wrapper.wrap(printable(text)):
        echo(line)


def note(text: str) -> None:
    wipe()
    click.echo(f"Note: {printable(text)}", err=True)


def wipe() -> None:
    """Blank the line that a progress bar may be on."""
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", nl=False, err=True)


def width() -> int:
    """The terminal's, or 80 for a pipe. COLUMNS overrides both."""
    return max(shutil.get_terminal_size((80, 24)).columns, 40)


def shorten(name: str, room: int) -> str:
    """Converters join fused layers' names with ";", and a name's end says the most."""
    name = printable(name)
    if len(name) > room and ";" in name:
        name = name.partition(";")[0] + ";.."
    scopes = name.split("/")
    for n, scope in enumerate(scopes[:-1]):  # a scope with a number tells layers apart, so it stays
        if len(name) > room and len(scopes) > 3 and not re.search(r"\d", scope):
            scopes[n] = ".."
            name = re.sub(r"(\.\./)+", "../", "/".join(scopes))
    if len(name) <= room:
        return name
    head = (room - 2) // 4
    return f"{name[:head]}..{name[len(name) - (room - 2 - head) :]}"


def group_alike(kinds: Mapping[str, Hashable], show_all: bool = False) -> dict[str, list[str]]:
    """The names in a long list, under headings such as "cache_{0..29}" or a lone name itself.

    Three or more are alike if they are of one kind, and differ only in their numbers.
    """
    if show_all or len(kinds) <= _LONGEST_PLAIN_LIST:
        return {name: [name] for name in kinds}
    families: dict[Hashable, list[str]] = {}
    for name, kind in kinds.items():
        families.setdefault((*re.split(r"[0-9]+", name), kind), []).append(name)
    groups: dict[str, list[str]] = {}
    for names in families.values():
        heading = "".join(map(_span, zip(*(re.split(r"([0-9]+)", name) for name in names))))
        is_group = len(names) >= 3 and heading not in groups and heading not in kinds
        groups |= {heading: names} if is_group else {name: [name] for name in names}
    return groups


def _span(parts: Sequence[str]) -> str:
    if len(set(parts)) == 1:
        return parts[0]
    first, *_, last = sorted(parts, key=lambda digits: (len(digits), digits))
    return f"{{{first}..{last}}}"


def echo_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[int] = (),
    elastic: Collection[int] = (),
    indent: str = "",
) -> None:
    """Columns in `right` are aligned to the right; those in `elastic` shrink to fit the width."""
    cells = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    excess = len(indent) + sum(widths) + len(_GAP) * (len(widths) - 1) - width()
    while excess > 0 and elastic:
        widest = max(elastic, key=widths.__getitem__)
        if widths[widest] <= _NARROWEST:
            break
        widths[widest] -= 1
        excess -= 1
    for number, row in enumerate(cells):
        fitted = (
            cell.rjust(room) if column in right else shorten(cell, room).ljust(room)
            for column, (cell, room) in enumerate(zip(row, widths))
        )
        echo(indent + _GAP.join(fitted).rstrip(), bold=number == 0)


def echo_json(document: Any) -> None:
    click.echo(json_line(document))


def json_line(document: Any) -> str:
    import json

    return json.dumps(jsonable(document), allow_nan=False)


def jsonable(value: Any) -> Any:
    """JSON has no bytes, complex numbers, NaN or infinity. They become strings or pairs."""
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind
        is_plain = kind in "biu" or (kind == "f" and np.isfinite(value).all())
        return value.tolist() if is_plain else jsonable(value.tolist())
    if isinstance(value, Mapping):
        return {str(jsonable(key)): jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if isinstance(value, complex):
        return [jsonable(value.real), jsonable(value.imag)]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def byte_size(count: float) -> str:
    for unit in ("B", "KB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.2f} GB"
