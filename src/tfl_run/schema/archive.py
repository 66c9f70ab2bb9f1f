"""Zip files, read within limits: bundles, the files packed into a model, and .npz arrays.

A member's name is only ever a key. Nothing is extracted to disk.
"""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from tfl_run.errors import InvalidModel, TflRunError
from tfl_run.limits import Limits

_LARGEST_COPY = 2**26
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OverflowError,
    ValueError,
)


class Archive:
    """Damage is reported as a `fault`, since a zip may be a model or an input."""

    def __init__(
        self,
        content: memoryview | IO[bytes],
        limits: Limits,
        fault: type[TflRunError] = InvalidModel,
    ) -> None:
        self._content = content
        self._limits = limits
        self._fault = fault
        with self._reporting_damage():
            file: Any = _ViewFile(content) if isinstance(content, memoryview) else content
            self._zip = zipfile.ZipFile(file)
        self._members = {
            info.filename: info
            for info in self._zip.infolist()
            if not info.filename.endswith("/") and not info.filename.startswith("__MACOSX/")
        }
        self.sizes = {name: info.file_size for name, info in self._members.items()}

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Give `read` a size: without one, zipfile inflates past a member's stated length."""
        info = self._members[name]
        if info.compress_type != zipfile.ZIP_STORED:
            self._limits.check("unpacked_bytes", info.file_size, f"unpacked bytes of '{name}'")
        with self._open(info) as member:
            yield member

    def head(self, name: str, size: int) -> bytes:
        with self._open(self._members[name]) as member:
            return member.read(size)

    def read(self, name: str) -> memoryview:
        """A large stored member stays in place. Any other is copied, which checks its CRC."""
        info, content = self._members[name], self._content
        with self.open(name) as member:
            is_stored = info.compress_type == zipfile.ZIP_STORED
            if is_stored and info.file_size > _LARGEST_COPY and isinstance(content, memoryview):
                # The local header has 30 bytes, the last four being the lengths of what follows.
                lengths = struct.unpack_from("<HH", content, info.header_offset + 26)
                start = info.header_offset + 30 + sum(lengths)
                return content[start : start + info.file_size]
            return memoryview(member.read(info.file_size))

    @contextmanager
    def _open(self, info: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        if info.flag_bits & 1:
            raise self._fault(f"'{info.filename}' is encrypted")
        # zipfile puts no bound on what the other methods make of one block.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self._fault(f"'{info.filename}' is compressed by a method other than deflate")
        with self._reporting_damage():
            if info.header_offset < 0:
                raise ValueError("a member lies before the start of the file")
            with self._zip.open(info) as member:
                yield member

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise self._fault(f"the zip archive is truncated or damaged ({error})") from error


class _ViewFile(io.RawIOBase):
    """Unlike `BytesIO`, this does not copy a mapped file into memory."""

    def __init__(self, content: memoryview) -> None:
        self._content = content
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (0, self._position, len(self._content))[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        data = self._content[self._position : None if size < 0 else self._position + size]
        self._position += len(data)
        return bytes(data)
