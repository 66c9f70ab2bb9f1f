"""A folder with a run's inputs and each operator's outputs as .npy files, and their manifest."""

import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tfl_run.arrays import Array, string_array
from tfl_run.errors import InvalidInput
from tfl_run.files import PARTIAL, replacing
from tfl_run.interpreter.observe import after
from tfl_run.interpreter.session import Session
from tfl_run.interpreter.step import Step
from tfl_run.outputs.writing import held_list, write_npy
from tfl_run.schema.describe import describe_quantization
from tfl_run.schema.located import reading
from tfl_run.schema.model import Subgraph, Tensor

FORMAT = 1
MANIFEST = "manifest.json"
_LISTS = ("tensors", "inputs")
_FILE_NAME = re.compile(r"(subgraph\d+_)?\d+(_iteration\d+)?\.npy")


class Dump:
    """A context manager. A failed run leaves what it made, marked incomplete."""

    def __init__(self, folder: Path, wanted: Collection[Tensor] = ()) -> None:
        self.observer = after(self._record)
        self._folder, self._wanted = folder, wanted
        self._earlier_dump = _replaceable_files(folder)
        self._is_started = False
        self._lists: dict[str, list[dict[str, Any]]] = {key: [] for key in _LISTS}
        self._is_fresh: list[bool] = []  # for each run, if the model has state
        self._times_made: Counter[Tensor] = Counter()
        self._waiting: list[tuple[Subgraph, str, Tensor, Array]] = []

    def __enter__(self) -> "Dump":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None or self._is_started:  # or nothing was made, and an earlier dump stays
            self._catch_up()
            if failure:  # an interrupt can fall between writing a file and listing it
                listed = {entry["file"] for entries in self._lists.values() for entry in entries}
                for name in set(filter(_FILE_NAME.fullmatch, os.listdir(self._folder))) - listed:
                    (self._folder / name).unlink()
            self._write_manifest(complete=failure is None)

    def begin(self, session: Session, inputs: Sequence[Array]) -> None:
        """A run is about to start on these. They are written along with its first result."""
        entry = session.entry
        if session.program.stateful:
            self._is_fresh.append(not session.stream.state)
        given = zip(entry.inputs.items(), inputs)
        self._waiting += [(entry.subgraph, *port, value) for port, value in given]

    def _record(self, subgraph: Subgraph, step: Step, _: object, results: Sequence[Array]) -> None:
        self._catch_up()
        origin = {"op": step.operator.name, "op_index": step.operator.index}
        for index, value in zip(step.operator.outputs, results):
            self._write("tensors", subgraph, subgraph.tensors[index], value, **origin)

    def _catch_up(self) -> None:
        if not self._is_started:
            self._folder.mkdir(parents=True, exist_ok=True)
            # From here on, even a process that is killed leaves a folder that is known as a dump.
            self._write_manifest(complete=False, writing=True)
            for path in self._earlier_dump:
                path.unlink(missing_ok=True)
            self._is_started = True
        while self._waiting:
            subgraph, name, tensor, value = self._waiting.pop(0)
            self._write("inputs", subgraph, tensor, value, input=name)

    def _write(
        self, key: str, subgraph: Subgraph, tensor: Tensor, value: Array, **origin: object
    ) -> None:
        if self._wanted and tensor not in self._wanted:
            return
        iteration = self._times_made[tensor]
        self._times_made[tensor] += 1
        name = f"subgraph{subgraph.index}_{tensor.index}" if subgraph.index else str(tensor.index)
        name += f"_iteration{iteration}.npy" if iteration else ".npy"
        if (items := held_list(value, tensor)) is not None:
            value = items.as_array()
        entry = {
            "subgraph": subgraph.index,
            "index": tensor.index,
            "name": tensor.name,
            **origin,
            "iteration": iteration,
            "dtype": str(tensor.type),
            "shape": list(value.shape),
            "quantization": describe_quantization(tensor),
            "file": name,
            **({} if items is None else {"list": items.describe()}),
        }
        if value.dtype.hasobject:  # .npy pads strings with NULs, which hides their own final ones
            entry["lengths"] = [len(string) for string in value.flat]
        with replacing(self._folder / name) as file:
            write_npy(file, value)
        self._lists[key].append(entry)

    def _write_manifest(self, **state: bool) -> None:
        manifest: dict[str, Any] = {"format": FORMAT, **state, **self._lists}
        if self._is_fresh:
            manifest["fresh_runs"] = [run for run, fresh in enumerate(self._is_fresh) if fresh]
        with replacing(self._folder / MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode())


def check_dump(folder: Path, read: Iterable[Path], written: Iterable[Path | None] = ()) -> None:
    """A dump empties its folder, so the command may neither read from it nor save over it."""
    home = folder.resolve()
    for path in read:
        is_piped = str(path) == "-"
        if home in Path("/dev/stdin" if is_piped else path).resolve().parents:
            raise InvalidInput(
                f"{'standard input' if is_piped else path} is read from {folder}, which the dump "
                "would replace; give --dump another folder"
            )
    for path in (path.resolve() for path in written if path):
        if path.parent == home and (path.name == MANIFEST or _FILE_NAME.fullmatch(path.name)):
            raise InvalidInput(
                f"{folder / path.name} is a name that the dump needs; choose another"
            )


def read_manifest(folder: Path, key: str = "tensors") -> list[dict[str, Any]]:
    """A dump's "tensors" or "inputs". Each entry's `file` is a plain name inside the folder."""
    manifest = _manifest(folder)
    if manifest.get("writing"):
        raise InvalidInput(f"the dump in {folder} was cut off, or is still being written")
    return list(manifest[key])


def read_fresh_runs(folder: Path) -> set[int] | None:
    """The runs that started from a fresh state, or None if the dump does not say."""
    runs = _manifest(folder).get("fresh_runs")
    return None if runs is None else set(runs)


def read_value(folder: Path, entry: dict[str, Any]) -> Array:
    """The value that an entry of the manifest stands for."""
    path = folder / entry["file"]
    with reading(str(path)):
        try:
            value: Array = np.load(path, allow_pickle=False)
            if value.dtype.kind in "biufc":
                return value
            strings = [s.encode() if isinstance(s, str) else s for s in value.ravel().tolist()]
            lengths = entry.get("lengths") or map(len, strings)
            return string_array((s.ljust(n, b"\0") for s, n in zip(strings, lengths)), value.shape)
        except (ValueError, EOFError, LookupError, TypeError, AttributeError) as error:
            raise InvalidInput("not a .npy file of plain values, or damaged") from error


def _manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    with reading(str(path)):
        content = path.read_bytes()
    try:
        manifest = {"inputs": [], **json.loads(content)}  # not every dump has inputs
        if (version := manifest["format"]) != FORMAT:
            raise InvalidInput(f"{path} has format {version!r}; this release reads format {FORMAT}")
        for entry in (entry for key in _LISTS for entry in manifest[key]):
            is_plain = Path(entry["file"]).name == entry["file"] and entry["file"].endswith(".npy")
            if not is_plain or not isinstance(entry["subgraph"] + entry["index"], int):
                raise ValueError(entry)
        if not all(isinstance(run, int) for run in manifest.get("fresh_runs", ())):
            raise ValueError(manifest)
    except (ValueError, LookupError, TypeError) as error:
        raise InvalidInput(f"{path} is not the manifest of a dump") from error
    return manifest


def _replaceable_files(folder: Path) -> list[Path]:
    """All that is in the folder but the manifest, provided that it is an earlier dump."""
    if not folder.exists():
        return []
    if not folder.is_dir():
        raise InvalidInput(f"{folder} is a file; a dump needs a new or empty folder")
    present = {path.name for path in folder.iterdir()}
    ours = set(filter(PARTIAL.fullmatch, present))
    with suppress(InvalidInput):
        manifest = _manifest(folder)
        ours |= {MANIFEST, *(entry["file"] for key in _LISTS for entry in manifest[key])}
        if manifest.get("writing"):
            ours |= set(filter(_FILE_NAME.fullmatch, present))
    if foreign := {name for name in present if name not in ours or (folder / name).is_symlink()}:
        raise InvalidInput(
            f"{folder} holds '{min(foreign)}', which is not part of a dump; "
            "choose a new or empty folder"
        )
    return [folder / name for name in present - {MANIFEST}]
