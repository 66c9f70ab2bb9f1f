"""Give each buffer an offset in the arena, which those with disjoint lifetimes share."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence

from tfl_run.alignment import in_lines
from tfl_run.jit.codegen.buffers import Buffer

_HOLES_TRIED = 32  # which keeps the time linear when very many buffers live at once


def lay_out(buffers: Sequence[Buffer]) -> int:
    """Give each, in order of first use, the lowest offset that is free for its lifetime. Return
    the bytes that this takes."""
    holes: list[tuple[int, int]] = []  # starts and ends, in order
    leaving: dict[int, list[Buffer]] = defaultdict(list)
    top = peak = now = 0
    for buffer in buffers:
        while now < buffer.first:
            for gone in leaving.pop(now, ()):
                top = _free(holes, gone.offset, gone.offset + in_lines(gone.size), top)
            now += 1
        size = in_lines(buffer.size)
        for number, (start, end) in enumerate(holes[:_HOLES_TRIED]):
            if end - start >= size:
                holes[number : number + 1] = [(start + size, end)] if end - start > size else []
                break
        else:
            start, top = top, top + size
        buffer.offset, peak = start, max(peak, top)
        leaving[buffer.last].append(buffer)
    return peak


def _free(holes: list[tuple[int, int]], start: int, end: int, top: int) -> int:
    """Merge a hole with its neighbours. Return the new end of what is in use."""
    at = bisect(holes, (start, end))
    if at < len(holes) and holes[at][0] == end:
        end = holes.pop(at)[1]
    if at and holes[at - 1][1] == start:
        start = holes.pop(at := at - 1)[0]
    if end == top:
        return start
    holes.insert(at, (start, end))
    return top
