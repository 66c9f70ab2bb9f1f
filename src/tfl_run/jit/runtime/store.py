"""One model's executables in the cache, with its packed weights shared among them."""

import os
import pickle
import sys
import weakref
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from tfl_run.alignment import allocate, in_lines
from tfl_run.arrays import Array
from tfl_run.digests import digest
from tfl_run.jit.runtime import cache as disk
from tfl_run.jit.runtime.executable import Executable
from tfl_run.schema.snapshot import file_content

_ENGINE = ("arithmetic", "backends", "flex", "interpreter", "jit", "ops", "schema")
# Packed weights are named by their content. These have the ones that are in memory.
_weights: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()
_names: dict[int, str] = {}


class Store:
    """`identity` has all that the compiler's results depend on, apart from our own source."""

    def __init__(self, identity: Hashable) -> None:
        self._identity = identity, _source_digest(), sys.version_info[:2]

    def load(self, key: Hashable) -> Any:
        """Plain data, or None."""
        content = disk.load(self._name(key))
        return None if content is None else pickle.loads(content.data)

    def save(self, key: Hashable, value: object) -> None:
        disk.store(self._name(key), pickle.dumps(value))

    def load_executables(self, key: Hashable) -> list[Executable] | None:
        if (found := self.load(key)) is None:
            return None
        weights = _load_weights({name: size for each in found for name, size in each.constants})
        if weights is None:
            return None
        return [each._replace(constants=[weights[n] for n, _ in each.constants]) for each in found]

    def save_executables(self, key: Hashable, executables: Sequence[Executable]) -> None:
        self.save(
            key,
            [
                each._replace(constants=[*map(_save_weights, each.constants)])
                for each in executables
            ],
        )

    def _name(self, key: Hashable) -> str:
        # NumPy 2 pickles arrays in a way that NumPy 1 may not read.
        return digest(repr((self._identity, np.__version__[0], key)).encode()) + ".plan"


def _load_weights(sizes: Mapping[str, int]) -> dict[str, Array] | None:
    """Those that are not in memory share one block, since a large one gets huge pages."""
    found = {name: array for name in sizes if (array := _weights.get(name)) is not None}
    missing = {name: size for name, size in sizes.items() if name not in found}
    block = allocate(sum(map(in_lines, missing.values())))
    for name, size in missing.items():  # all are tried, since that drops the damaged ones
        if (array := disk.load(name, block[:size])) is not None:
            found[name] = _weights[name] = array
        block = block[in_lines(size) :]
    return found if len(found) == len(sizes) else None


def _save_weights(array: Array) -> Any:
    if (name := _names.get(id(array))) is None:
        name = _names[id(array)] = digest(array.reshape(-1).view(np.uint8)) + ".weights"
        weakref.finalize(array, _names.pop, id(array), None)
        _weights[name] = array
    if not disk.touch(name):
        disk.store(name, array.reshape(-1).view(np.uint8))
    return name, array.nbytes


@cache
def _source_digest() -> bytes:
    """The version's number is not enough: a clone changes without it."""
    package, files = os.path.dirname(os.path.dirname(os.path.dirname(__file__))), []
    pending = [os.path.join(package, part) for part in _ENGINE]
    while pending:
        with suppress(FileNotFoundError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                if entry.name.endswith(".py"):
                    files.append(entry.path)
                elif entry.name != "__pycache__" and entry.is_dir():
                    pending.append(entry.path)
    files.sort()
    return disk.noted(files, lambda: digest(b"".join(map(file_content, files))).encode())
