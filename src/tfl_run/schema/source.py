"""From a path or bytes to a `Model`."""

import os
from typing import TypeAlias

from tfl_run.errors import InvalidModel
from tfl_run.schema.model import Model
from tfl_run.schema.reader import parse_model

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview


def read_model(source: ModelSource) -> Model:
    """Read a model from a file, whose weights stay mapped and are not copied, or from bytes."""
    if isinstance(source, bytes | bytearray | memoryview):
        return parse_model(memoryview(bytes(source)))  # copies only what could change later
    try:
        return parse_model(map_file(source))
    except InvalidModel as error:
        error.locate(os.fspath(source))
        raise


def map_file(path: str | os.PathLike[str]) -> memoryview:
    try:
        with open(path, "rb") as file:
            try:
                import mmap

                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            except (ImportError, OSError, ValueError):  # no mmap here, a pipe, or an empty file
                return memoryview(file.read())
    except OSError as error:
        raise InvalidModel(f"cannot be read: {error.strerror}") from error
