"""Kernels as lists of NumPy calls whose arguments are bound beforehand.

On small tensors, slicing, reshaping and allocating take as long as the arithmetic. So a layer does
all of that once, on scratch buffers, and records the calls; a run only plays them back. A run has
a scratch space to itself, which makes replays safe to share among threads. All replays share the
scratch spaces, which keeps the buffers few and in the CPU's cache.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from operator import setitem
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from tfl_run.alignment import CACHE_LINE, aligned_in
from tfl_run.arrays import Array, Shape
from tfl_run.interpreter.step import Step

_SMALLEST_BUFFER = 2**18  # bytes; pages that are never touched cost nothing


class _Scratch:
    """Buffers by name. Each lives for as long as a recording uses it."""

    def __init__(self) -> None:
        self._buffers: WeakValueDictionary[str, Array] = WeakValueDictionary()

    def array(self, name: str, shape: Shape, dtype: Any) -> Array:
        size = math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            # Older recordings keep the old buffer. Doubling bounds what they add up to.
            least = _SMALLEST_BUFFER if buffer is None else 2 * len(buffer)
            buffer = self._buffers[name] = np.zeros(max(size, least), np.uint8)
        return aligned_in(buffer, shape, dtype)


_idle_scratch_spaces: list[_Scratch] = []


class Recorder:
    def __init__(self, scratch_space: _Scratch) -> None:
        self.calls: list[Callable[[], object]] = []
        self.scratch = scratch_space.array
        """(name, shape, dtype) to an array with any content. Those of one name share memory."""
        self._results = 0

    def result(self, shape: Shape, dtype: Any) -> Array:
        """An array that keeps its content until the next result but one is written."""
        self._results += 1
        return self.scratch(f"result {self._results % 2}", shape, dtype)

    def call(self, function: Callable[..., object], *arguments: Any, **keywords: Any) -> None:
        self.calls.append(partial(function, *arguments, **keywords))

    def copy(self, target: Array, source: Array) -> None:
        """Casts as C does: floats are truncated, and integers keep their low bits."""
        self.call(setitem, target, ..., source)

    def cast(self, name: str, source: Array, dtype: Any) -> Array:
        """`source` itself if it is contiguous and of this type, or else a copy that is."""
        if source.dtype == dtype and source.flags.c_contiguous:
            return source
        target = self.scratch(name, source.shape, dtype)
        self.copy(target, source)
        return target


Stage: TypeAlias = Callable[[Recorder, Array], Array]
"""Records the way from a contiguous array to a new `result`. It may overwrite the former.
Either may hold its tensor's values in a wider type."""


class Replay:
    """An `invoke` that plays `stages` on its argument at `position`, which has the given `shape`
    and values that fit `source_dtype`. It returns a new array of `result_dtype`."""

    def __init__(
        self,
        stages: Sequence[Stage],
        shape: Shape,
        source_dtype: Any,
        result_dtype: Any,
        position: int = 0,
        result_shape: Shape | None = None,
    ) -> None:
        self.stages = stages
        self.shape = shape
        self.source_dtype = source_dtype
        self.result_dtype = result_dtype
        self.position = position
        self.result_shape = result_shape
        self._recordings: dict[_Scratch, tuple[Array, list[Callable[[], object]], Array]] = {}

    def then(self, following: "Replay") -> "Replay":
        """Both as one, without the copies out of and into the scratch space between them."""
        stages = (*self.stages, *following.stages)
        return Replay(
            stages,
            self.shape,
            self.source_dtype,
            following.result_dtype,
            self.position,
            following.result_shape,
        )

    def __call__(self, *inputs: Any) -> Array:
        try:
            scratch_space = _idle_scratch_spaces.pop()
        except IndexError:
            scratch_space = _Scratch()
        try:
            source, calls, result = self._recordings.get(scratch_space) or self._record(
                scratch_space
            )
            source[...] = inputs[self.position]
            for call in calls:
                call()
            return result.astype(self.result_dtype)
        finally:
            _idle_scratch_spaces.append(scratch_space)

    def _record(self, scratch_space: _Scratch) -> tuple[Array, list[Callable[[], object]], Array]:
        recorder = Recorder(scratch_space)
        source = result = recorder.result(self.shape, self.source_dtype)
        for stage in self.stages:
            result = stage(recorder, result)
        result = result.reshape(self.result_shape or result.shape)
        recording = self._recordings[scratch_space] = source, recorder.calls, result
        return recording


def joined(steps: Sequence[Step], needed: Collection[int]) -> list[Step]:
    """Layers that only feed one another become one replay, which makes a stack of small ones a
    fifth to a third quicker."""
    readers = Counter(index for step in steps for index in step.inputs)
    result: list[Step] = []
    for step in steps:
        last = result[-1] if result else None
        if last and isinstance(last.invoke, Replay) and isinstance(step.invoke, Replay):
            link = step.inputs[step.invoke.position]
            if last.outputs == (link,) and readers[link] == 1 and link not in needed:
                both = last.invoke.then(step.invoke)
                result[-1] = Step(last.operator, both, last.inputs, step.outputs)
                continue
        result.append(step)
    return result
