"""A private folder of files with checksums. Whatever goes wrong here only means compiling again."""

import os
import sys
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from tfl_run.alignment import CACHE_LINE, allocate
from tfl_run.arrays import Array
from tfl_run.digests import digest

_MAGIC = b"tfl-run 3\n".ljust(CACHE_LINE - 4)  # copying is far quicker from the start of a line
_MOST_BYTES = 2**31
_LEAST_CHARGED = 2**17  # bytes for each file, which also bounds their number
_SUFFIXES = (".code", ".weights", ".plan", ".partial")
_room: dict[str, int] = {}  # the bytes that may be added to a folder before it is looked over


def folder() -> str:
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        usual = {"win32": "AppData/Local", "darwin": "Library/Caches"}.get(sys.platform, ".cache")
        base = os.environ.get("LOCALAPPDATA", "") if os.name == "nt" else ""
        base = base or os.path.join(os.path.expanduser("~"), usual)
    if not os.path.isabs(base):
        raise FileNotFoundError("there is no home folder")
    return os.path.join(base, "tfl-run")


def load(name: str, into: Array | None = None) -> Array | None:
    """The bytes are read, not mapped, so that later damage cannot reach them."""
    with suppress(OSError):
        home = folder()
        if _is_private(os.stat(home)):
            with open(path := os.path.join(home, name), "rb") as file:
                header, status = file.read(CACHE_LINE), os.fstat(file.fileno())
                if _is_private(status) and status.st_size <= _MOST_BYTES:
                    size = max(status.st_size - CACHE_LINE, 0)
                    content = allocate(size) if into is None else into
                    if file.readinto(content.data) == size and header == _header(name, content):
                        touch(name)
                        return content
            os.unlink(path)
    return None


def store(name: str, content: Any) -> None:
    from pathlib import Path

    from tfl_run.files import replacing

    with suppress(OSError):
        home = folder()
        os.makedirs(home, 0o700, exist_ok=True)
        size = max(memoryview(content).nbytes, _LEAST_CHARGED)
        if not _is_private(os.stat(home)) or size > _MOST_BYTES // 2:
            return
        if _room.get(home, 0) < size:
            _room[home] = _make_room(home, size)
        _room[home] -= size
        with replacing(Path(home, name), mode=0o600) as file:
            file.write(_header(name, content))
            file.write(content)


def noted(files: Iterable[Any], find: Callable[[], bytes]) -> bytes:
    """What `find` says of these installed files. It is asked again once any of them has changed,
    or if it had no answer."""
    stamps = [(each.st_ino, each.st_size, each.st_ctime_ns) for each in map(os.stat, files)]
    name = digest(np.array(stamps, np.uint64).tobytes()) + ".plan"
    if (note := load(name)) is not None:
        return note.tobytes()
    if found := find():
        store(name, found)
    return found


def touch(name: str) -> bool:
    """Mark a file as used now, so that it is among the last to go. False if that cannot be."""
    try:
        os.utime(os.path.join(folder(), name))
    except OSError:
        return False
    return True


def _header(name: str, content: Any) -> bytes:
    return _MAGIC + zlib.crc32(content, zlib.crc32(name.encode())).to_bytes(4, "little")


def _is_private(status: os.stat_result) -> bool:
    """Whoever can write here can run code as the user. Windows has other means than these bits."""
    return not hasattr(os, "geteuid") or (
        status.st_uid == os.geteuid() and not status.st_mode & 0o022
    )


def _make_room(home: str, size: int) -> int:
    """Drop the files that were used longest ago, and return the bytes that are then free. It is
    a share of the bound at most, since other processes may be adding files too."""
    files = []
    for entry in os.scandir(home):
        with suppress(OSError):  # another process has dropped it
            if entry.name.endswith(_SUFFIXES):
                status = entry.stat()
                files.append((status.st_mtime, max(status.st_size, _LEAST_CHARGED), entry.path))
    wanted, total = max(size, _MOST_BYTES // 16), sum(charged for _, charged, _ in files)
    for _, charged, path in sorted(files):
        if total + wanted <= _MOST_BYTES:
            break
        with suppress(FileNotFoundError):
            os.unlink(path)
        total -= charged
    return wanted
