"""A file's bytes, as they were at one moment.

A mapping follows its file: overwriting it changes the weights, and truncating it ends the process
with SIGBUS, even in the middle of a run. So a small file is read, and a large one is copied to a
temporary file that has no name, and that is mapped. Copying takes twice as long as reading, but
only the pages that are used come into the process's memory.
"""

import errno
import os
import stat
from contextlib import suppress
from io import BufferedReader, FileIO

from tfl_run.alignment import allocate
from tfl_run.errors import InvalidModel
from tfl_run.schema.located import reading

_LARGEST_READ = 2**27
_CHUNK = 2**19


def file_content(path: str | os.PathLike[str], glance: bool = False) -> memoryview:
    """For a `glance`, which is over in a moment, a large file is mapped without a copy."""
    if os.path.isdir(path):
        is_saved_model = os.path.exists(os.path.join(path, "saved_model.pb"))
        kind = "a TensorFlow SavedModel" if is_saved_model else "a folder"
        raise InvalidModel(f"this is {kind}, not a .tflite model")
    with reading(None, InvalidModel), FileIO(path) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return memoryview(file.read())
        # Renaming another file over it also changes its stamp, but only once.
        for _ in range(2):
            before = _stamp(file)
            content = _content(file, glance)
            if _stamp(file) == before:
                return content
        raise InvalidModel("the file kept changing while it was read")


def _stamp(file: FileIO) -> tuple[int, int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _content(file: FileIO, glance: bool) -> memoryview:
    if (size := os.fstat(file.fileno()).st_size) > _LARGEST_READ:
        with suppress(ImportError, OSError):  # no mmap on this system, or no room for the copy
            import mmap
            from tempfile import TemporaryFile

            if glance:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            with TemporaryFile() as copy:
                offset = 0
                while (offset := _seek_data(file, offset, size)) < size:
                    copy.seek(offset)
                    offset += copy.write(file.read(_CHUNK)) or size  # nothing: it has shrunk
                copy.truncate(size)
                return memoryview(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ))
    file.seek(0)
    # Into `bytes` it takes three times as long: their pages are small, and they start off a line.
    content, reader = allocate(size).data, BufferedReader(file)
    count = reader.readinto(content)
    reader.detach()
    return content[:count].toreadonly()


def _seek_data(file: FileIO, offset: int, size: int) -> int:
    """Pass over a sparse file's hole, so that its copy takes no more room than it does."""
    try:
        return file.seek(offset, getattr(os, "SEEK_DATA", os.SEEK_SET))
    except OSError as error:
        return file.seek(size if error.errno == errno.ENXIO else offset)
