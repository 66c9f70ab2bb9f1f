"""Write result files, whole or not at all."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import InvalidInput, KernelError
from tfl_run.schema.model import Tensor
from tfl_run.schema.types import VARIANT, TensorType

if TYPE_CHECKING:
    from pathlib import Path

OUTPUT_KINDS = (".npz", ".npy", ".jsonl", ".h", ".bin", ".csv", ".png")
Destination = tuple[str, "Path | None"]  # an option, and the file that it names

# For each option that takes any name: what it writes, that file's suffix, and how it starts.
_WRITTEN = {
    "--report": ("a report", ".html", rb"(?i)<!doctype html"),
    "--overlay": ("an overlay", ".json", rb"\{"),
    "--recipe": ("a recipe", ".json", rb"\["),
    "--save-state": ("a saved state", ".npz", rb"PK.{28}header\.npy"),
    "extract": ("a model", ".tflite", rb".{4}TFL3"),
    "quantize": ("a model", ".tflite", rb".{4}TFL3"),
}
# What would lead out of the folder in which a zip is unpacked: "..", a root, or a drive.
_ESCAPING = r"(?<![^/\\])\.\.(?=[/\\])|^[/\\]|(?<=^[A-Za-z]):(?=[/\\.])"


def type_of(value: Array, tensor: Tensor) -> TensorType:
    """The tensor's type, unless the value has been dequantised or taken out of a list."""
    is_own = value.dtype == tensor.type.dtype and tensor.type != VARIANT
    return tensor.type if is_own else TensorType.of(value.dtype)


def held_list(value: Array, tensor: Tensor) -> Any:
    """The `TensorList` in a variant tensor, or None. Only a model with list operators can have
    one, and those have imported its module."""
    lists = sys.modules.get("tfl_run.flex.tensor_list")
    if lists and tensor.type == VARIANT and value.dtype.hasobject and not value.ndim:
        with suppress(KernelError):  # a plug-in's variant may hold anything
            return lists.TensorList.of(value)
    return None


def without_lists(value: Array, tensor: Tensor) -> Array:
    """A list of tensors as one array, and any other value as it is."""
    items = held_list(value, tensor)
    return value if items is None else items.as_array()


def check_destinations(given: Iterable[Destination], sources: Sequence[Path]) -> None:
    """Refuse, before a run, a file that cannot be written, is read, or is written twice."""
    paths = [(flag, path) for flag, path in given if path]
    for number, (flag, path) in enumerate(paths):
        folder = os.path.dirname(os.path.realpath(path)) if path.is_symlink() else path.parent
        if not os.path.isdir(folder):
            raise InvalidInput(f"{path}: there is no folder {folder}")
        if path.exists() and not path.is_file():
            raise InvalidInput(f"{path} is {'a folder' if path.is_dir() else 'not a regular file'}")
        if path.exists() and any(_is_same_file(path, source) for source in sources):
            raise InvalidInput(f"{path} is the model or one of the inputs; it is not overwritten")
        if not os.access(folder, os.W_OK):
            raise InvalidInput(f"{path}: the folder cannot be written to")
        if path.exists() and flag in _WRITTEN:
            _require_kind(path, flag)
        for earlier_flag, earlier in paths[:number]:
            if _is_same_file(earlier, path):
                raise InvalidInput(f"{earlier} is given for both {earlier_flag} and {flag}")


def _require_kind(path: Path, flag: str) -> None:
    """An option whose own file was forgotten takes the next argument, such as a second model."""
    kind, suffix, start = _WRITTEN[flag]
    if path.resolve().suffix.lower() == suffix:
        return
    with path.open("rb") as file:
        if (head := file.read(64)) and not re.match(start, head, re.DOTALL):
            raise InvalidInput(
                f"{path} is not {kind}, so {flag} does not overwrite it; name a {suffix} file"
            )


def _is_same_file(one: Path, other: Path) -> bool:
    """Through links too, for files that are yet to be written, and for "-", standard input."""
    try:
        return os.path.samefile(one, 0 if str(other) == "-" else other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def output_kind(path: Path, output_count: int) -> str:
    """The suffix, if outputs can be saved under it."""
    suffix = path.suffix.lower()
    if suffix not in OUTPUT_KINDS:
        raise InvalidInput(f"{path}: outputs are saved as one of {', '.join(OUTPUT_KINDS)}")
    if suffix == ".npy" and output_count != 1:
        raise InvalidInput(f"{path}: the model has {output_count} outputs, so use a .npz file")
    return suffix


def companion(path: Path, role: str) -> Path:
    """A .bin or .csv file holds the outputs alone. Inputs and other tensors stand beside it."""
    return path if role == "output" else path.with_name(f"{path.stem}.{role}s{path.suffix}")


def write_npy(file: IO[bytes], value: Array) -> None:
    """Strings become NumPy's fixed-width bytes, which load without pickle."""
    np.save(file, value.astype(bytes) if value.dtype.hasobject else value, allow_pickle=False)


def save_npz(
    path: Path,
    arrays: Mapping[str, Any],
    write: Callable[[IO[bytes], Any], None] = write_npy,
    *,
    is_named: bool = True,
) -> None:
    """Unlike `np.savez`, this takes any name, "file" too."""
    import zipfile

    from tfl_run.files import replacing

    with replacing(path, is_named=is_named) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in arrays.items():
            key = re.sub(_ESCAPING, "_", name[:4096].replace("\0", "_"))  # a zip holds no more
            while f"{key}.npy" in archive.NameToInfo:
                key += "_"
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                write(member, value)
