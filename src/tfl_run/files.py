"""Write a file whole or not at all."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from tfl_run.errors import InvalidInput

PARTIAL = re.compile(r"\..*\.[0-9a-f]{8}\.partial", re.DOTALL)
"""The name of a file while it is written. Only a process that is killed leaves one behind."""


@contextmanager
def replacing(path: Path, mode: int | None = None, *, is_named: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is complete.

    A symbolic link stays, and its target is replaced. The new file has the old one's owner and
    permissions, unless `mode` gives others. A path that the user has not named takes the place of
    nothing but its own copy, so that the same command can be run twice.
    """
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.partial")
    try:
        with writing_to(path):
            old = target.stat() if mode is None and os.path.lexists(target) else None
            # Whoever opens a file keeps access to it, so it must be private from the start.
            first_mode = 0o600 if old else 0o666 if mode is None else mode
            with open(partial, "xb", opener=lambda p, flags: os.open(p, flags, first_mode)) as file:
                yield file
            if old and not is_named:
                _require_copy(partial, path)
            if old:
                _inherit(partial, old)
            os.replace(partial, target)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """A full disk is reported under the name that the user knows."""
    try:
        yield
    except OSError as error:
        # NumPy reports a short write in its own words, with no error number.
        reason = error.strerror or f"cannot be written, perhaps as the disk is full ({error})"
        raise OSError(error.errno, reason, os.fspath(path)) from error


def _require_copy(new: Path, path: Path) -> None:
    import filecmp

    if not filecmp.cmp(new, path, shallow=False):
        raise InvalidInput(
            f"{path} would be written beside the output, but it exists and holds something else; "
            "remove it, or give the output another name"
        )


def _inherit(path: Path, old: os.stat_result) -> None:
    """As far as it is allowed: only root gives files away, and FAT has no permissions."""
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(path, -1, old.st_gid)
            os.chown(path, old.st_uid, -1)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(old.st_mode))
