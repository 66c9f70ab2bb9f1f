"""Errors that say which file, line or member they came from."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfl_run.errors import TflRunError


@contextmanager
def located(place: object) -> Iterator[None]:
    try:
        yield
    except TflRunError as error:
        if place:
            error.locate(str(place))
        raise
