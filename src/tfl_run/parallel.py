"""Share the work of loading a model among a few cores. Runs have threads of their own."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_WORKERS = 4


def shared_out(
    work: Callable[[Item, int], Result],
    items: Sequence[Item],
    progress: Callable[[], None] = lambda: None,
) -> list[Result]:
    """`work` for each item, from the last, given the number of the worker too. It gains only where
    `work` releases the GIL. The caller is worker 0, and alone calls `progress`."""
    results: dict[int, Result] = {}
    pending = list(range(len(items)))

    def serve(worker: int) -> None:
        with suppress(IndexError):
            while True:
                number = pending.pop()
                results[number] = work(items[number], worker)
                if not worker:
                    progress()

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    others = []
    try:
        with suppress(RuntimeError):  # no thread could start
            for worker in range(1, min(cores or 1, len(items) // 2, _MOST_WORKERS)):
                from threading import Thread

                others.append(Thread(target=serve, args=[worker], daemon=True))
                others[-1].start()
        serve(0)
    finally:
        pending.clear()
        for other in others:
            if other.ident is not None:
                other.join()
    # What failed on another thread fails here too, with its error.
    return [results[n] if n in results else work(item, 0) for n, item in enumerate(items)]
