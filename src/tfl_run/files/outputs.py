"""Write result files, whole or not at all."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import InvalidInput


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            yield file
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def without_objects(value: Array) -> Array:
    """Strings as NumPy's fixed-width bytes, which load without pickle."""
    return value.astype(bytes) if value.dtype.hasobject else value


def check_output_path(path: Path, output_count: int) -> None:
    """Refuse, before the run, what `save_outputs` could not do after it."""
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz"):
        raise InvalidInput(f"{path}: outputs are saved as .npz, or as .npy if there is only one")
    if suffix == ".npy" and output_count != 1:
        raise InvalidInput(f"{path}: the model has {output_count} outputs, so use a .npz file")


def save_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    check_output_path(path, len(outputs))
    if path.suffix.lower() == ".npz":
        save_npz(path, outputs)
        return
    with replacing(path) as file:
        np.save(file, without_objects(*outputs.values()), allow_pickle=False)


def save_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike `np.savez`, this takes any name, "file" too."""
    import zipfile

    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, without_objects(value), allow_pickle=False)
