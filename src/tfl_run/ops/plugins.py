"""Operators from outside the package: Python files, and installed entry points."""

import os
import sys
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any

from tfl_run.errors import InvalidInput

ENTRY_POINT_GROUP = "tfl_run.ops"


def load_file(path: str | os.PathLike[str]) -> ModuleType:
    """Run a plug-in file as a module of its own."""
    from importlib.machinery import SourceFileLoader

    path = os.fspath(path)
    name = f"plug-in {path}"
    module = sys.modules[name] = ModuleType(name)  # dataclasses look their module up there
    module.__file__ = path
    loader = SourceFileLoader(name, path)
    try:
        exec(loader.source_to_code(loader.get_data(path), path), vars(module))
    except Exception as error:  # someone else's code can raise anything
        raise InvalidInput(f"{name} failed to load: {type(error).__name__}: {error}") from error
    return module


@cache
def installed() -> tuple[tuple[str, Any], ...]:
    """The name and the object of each entry point in our group."""
    if not any(map(_may_have_entry_points, sys.path)):
        return ()
    from importlib.metadata import entry_points

    found = []
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            found.append((entry.name, entry.load()))
        except Exception as error:
            raise InvalidInput(
                f"the installed plug-in {entry.name} ({entry.value}) failed to load: "
                f"{type(error).__name__}: {error}"
            ) from error
    return tuple(found)


def _may_have_entry_points(folder: str) -> bool:
    """A look that spares most runs the import of `importlib.metadata`, a tenth of start-up."""
    try:
        names = os.listdir(folder or ".")
    except OSError:
        return os.path.isfile(folder)  # a zip
    for name in names:
        if name.endswith((".dist-info", ".egg-info")):
            listing = os.path.join(folder, name, "entry_points.txt")
            with suppress(OSError), open(listing, "rb") as file:
                if ENTRY_POINT_GROUP.encode() in file.read():
                    return True
    return False
