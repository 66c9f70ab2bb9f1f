"""Errors that a handler written for LiteRT catches, and so does one for `TflRunError`."""

from tfl_run.errors import TflRunError


class InterpreterValueError(TflRunError, ValueError):
    """The model cannot be loaded, or an argument does not fit it."""


class InterpreterRuntimeError(TflRunError, RuntimeError):
    """Resizing, allocating or running failed."""
