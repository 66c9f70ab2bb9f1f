"""Delegates are native libraries that plug into LiteRT's C++ runtime, so none can work here."""

from collections.abc import Mapping
from typing import Any

from tfl_run.litert.errors import InterpreterValueError

NO_DELEGATES = 'tfl-run uses no delegates; leave them out, and choose a back end with backend="..."'


class Delegate:
    """Creating one fails with the ValueError on which programs fall back to the CPU."""

    def __init__(self, library: str, options: Mapping[str, Any] | None = None) -> None:
        raise InterpreterValueError(f"Failed to load delegate from {library}: {NO_DELEGATES}")


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> Delegate:
    """Always raises ValueError."""
    return Delegate(library, options)
