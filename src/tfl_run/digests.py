"""Names for contents."""

import mmap
from _blake2 import blake2b  # `hashlib` loads OpenSSL, which takes as long as hashing 4 MB
from typing import Any

_PART = 2**21


def digest(content: Any) -> str:
    """A mapping's pages are dropped again, so that weights that no run reads do not count as the
    process's memory."""
    view = memoryview(content)
    if len(view) <= 2 * _PART:
        return blake2b(view, digest_size=20).hexdigest()
    from hashlib import sha256  # twice as fast on most CPUs, which have instructions for it

    from tfl_run.parallel import shared_out

    def digest_from(start: int, worker: int) -> bytes:
        part = sha256(view[start : start + _PART]).digest()
        if isinstance(view.obj, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            view.obj.madvise(mmap.MADV_DONTNEED)
        return part

    return sha256(b"".join(shared_out(digest_from, range(0, len(view), _PART)))).hexdigest()
