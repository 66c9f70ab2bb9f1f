"""Hold NumPy's BLAS to the threads that were asked for, while a model runs.

Left alone it spins on every core, and gains nothing at the sizes of most layers. Its setting
belongs to the whole process, so the last run to end puts back what the first one found.
"""

import os
from _thread import RLock  # `threading` is slow to import
from functools import cache
from typing import Any

_lock = RLock()
_runs: dict[object, int] = {}  # the threads of each run in progress
_found: dict[Any, int] = {}
_at_start: list[int] = []


def start_with_one_thread() -> None:
    """Before NumPy is imported, in a process that is ours. BLAS then starts no threads at all."""
    for library in ("OPENBLAS_NUM", "MKL_NUM", "BLIS_NUM", "VECLIB_MAXIMUM"):
        os.environ[f"{library}_THREADS"] = "1"
    _at_start.append(1)


def hold(run: object, threads: int) -> None:
    """Until `release`, which must follow even if this is interrupted."""
    if _runs or threads not in _at_start:
        with _lock:
            _runs[run] = threads
            most = max(_runs.values())
            for library in _libraries():
                if (now := library.get_num_threads()) != most:
                    _found.setdefault(library, now)
                    library.set_num_threads(most)


def release(run: object) -> None:
    with _lock:
        _runs.pop(run, None)
        if _found and not _runs:
            _restore()


def _restore() -> None:
    for library, threads in _found.items():
        library.set_num_threads(threads)
    _found.clear()


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _in_child() -> None:
    """The runs of other threads never end there."""
    _lock.release()
    _runs.clear()
    _restore()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_in_child
    )
