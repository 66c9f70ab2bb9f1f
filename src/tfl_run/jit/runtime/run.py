"""An executable, loaded and given memory: one native call."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tfl_run import alignment
from tfl_run.alignment import address_of
from tfl_run.arrays import Array, Shape
from tfl_run.errors import KernelError, LimitExceeded
from tfl_run.interpreter.backend import BadValue, BoundBuffers
from tfl_run.interpreter.state import State, Stream
from tfl_run.jit.runtime import loader
from tfl_run.jit.runtime.executable import (
    ARENA,
    BAD_VALUE,
    FRAME,
    GIVE_WAY,
    ITERATIONS,
    LAUNCH_WORDS,
    RESUME,
    SCRATCH,
    SCRATCH_BYTES,
    START,
    Executable,
    IOBuffer,
)
from tfl_run.limits import Limits

_LARGEST_OWN_ARENA = 128 << 10  # a larger one is borrowed from those that all plans share
_MOST_BOUND = 64 << 20  # bytes; moving to bound buffers holds each array twice for a moment
# A bound buffer often follows the caller's array in memory, a whole number of pages and a few bytes
# on. At that distance a copy takes nine times as long on AMD's CPUs.
_SKEW = 2048
contiguous = np.ascontiguousarray  # tests put guard pages around this, and around `new_arrays`


class Host(NamedTuple):
    """What the executables of one loaded model share."""

    files: Sequence[Array]
    """The bytes of the model, and of any further files of weights."""
    limits: Limits
    load: loader.Load
    arenas: list[tuple[Array, int]]
    """Working memory, with its address: as many as there have been runs at once."""


class _Frame(NamedTuple):
    """The memory of one call in flight: the table of addresses, and small arrays after it."""

    table: Any
    reference: Any
    """To the table. ctypes passes it on as it is, which is the quickest call that it has."""
    inputs: list[Any]
    """For each, where it is copied to. None for a large one, which is read where it lies."""
    outputs: list[Any]
    arena: Array | None
    """None for a large one, which is borrowed for each run."""


class LoadedExecutable:
    """A `Partition` that leaves the state alone. An output may be the array of a donated input."""

    def __init__(self, executable: Executable, host: Host) -> None:
        self.executable, self._host = executable, host
        self.steps = executable.steps
        self.inputs, self.outputs = executable.input_tensors, executable.output_tensors
        self._code = loader.load_once(executable.functions, host.load)
        self._lead = entry_point(self._code[0])
        if executable.threads > 1:
            self._help = entry_point(self._code[-1], ctypes.c_void_p, ctypes.c_int64)
        self._link()
        self._arena_bytes = executable.arena_bytes
        self._idle: list[_Frame] = []
        given = {each.slot for each in executable.inputs} | {FRAME}
        self._alike: dict[tuple[Shape, str], list[int]] = {}
        for each in executable.outputs:
            if each.slot not in given:
                self._alike.setdefault((each.shape, each.dtype), []).append(each.slot)
        self._fits_frame = given == {FRAME} and not self._alike
        needs_python = self._arena_bytes > _LARGEST_OWN_ARENA or executable.threads > 1
        self._is_one_call = not (needs_python or executable.loops)
        self.is_small = self._fits_frame and self._is_one_call
        self.run = self._run_small if self.is_small else self._run_any

    def _link(self) -> None:
        """Turn indices into addresses."""
        executable = self.executable
        self._launches, self._arguments = executable.launches.copy(), executable.arguments.copy()
        self._start = address_of(self._launches)
        bases = np.array([*map(address_of, (*self._host.files, *executable.constants))], np.int64)
        self._arguments[executable.relocations[:, 0]] += bases[executable.relocations[:, 1]]
        function, first_argument, _, target = self._launches.T
        function[:] = np.array([*(code.address for code in self._code), 0], np.int64)[function]
        first_argument[:] = address_of(self._arguments) + 8 * first_argument
        target[:] = self._start + 8 * LAUNCH_WORDS * target

    def _run_small(
        self, inputs: Sequence[Array], state: State, call: Any = None
    ) -> tuple[list[Array], State]:
        """On a small model, this is most of the time that a run takes."""
        idle = self._idle
        try:
            frame = idle.pop()
        except IndexError:
            frame = self._new_frame()
        for buffer, value in zip(frame[2], inputs):
            buffer[...] = value
        if self._lead(frame[1]):
            raise BadValue
        outputs = [*map(_copy, frame[3])]
        idle.append(frame)
        return outputs, state

    def _run_any(
        self, inputs: Sequence[Array], state: State, call: Any = None
    ) -> tuple[list[Array], State]:
        """`call` counts the passes of loops, if there are others than ours."""
        frame = _taken(self._idle) or self._new_frame()
        large = self._placed(frame, inputs)
        if self._drive(frame, call.iterations if call else 0):
            raise BadValue
        outputs = [
            _shaped(large[each.slot], each.shape) if buffer is None else buffer.copy()
            for each, buffer in zip(self.executable.outputs, frame.outputs)
        ]
        if call:
            call.iterations = frame.table[ITERATIONS]
        self._idle.append(frame)
        return outputs, state

    def bound_buffers(self, stream: Stream) -> BoundBuffers | None:
        executable = self.executable
        if not self._fits_frame and (
            executable.variables  # each run would copy them
            or any(each.is_donated for each in executable.inputs)
            or sum(map(_bytes, (*executable.inputs, *executable.outputs))) > _MOST_BOUND
        ):
            return None
        frame = self._new_frame()
        for side, arrays in (executable.inputs, frame.inputs), (executable.outputs, frame.outputs):
            for n, each in enumerate(side):
                if each.slot != FRAME:
                    block = alignment.allocate(_bytes(each) + _SKEW)
                    arrays[n] = np.ndarray(each.shape, each.dtype, block, _SKEW)
                    frame.table[each.slot] = address_of(arrays[n])
        run: Any = partial(self._drive, frame)
        if self._is_one_call:
            run = partial(self._lead, frame.reference)
        vars(run)["held"] = self, frame  # the code and the memory must last as long as their caller
        return BoundBuffers(frame.inputs, frame.outputs, run)

    def _drive(self, frame: _Frame, iterations: int = 0) -> int:
        """To the end or to a bad value."""
        table, threads = frame.table, self.executable.threads
        if frame.arena is None:
            borrowed = _taken(self._host.arenas)
            if borrowed is None or len(borrowed[0]) < self._arena_bytes:
                borrowed = (arena := alignment.allocate(self._arena_bytes)), address_of(arena)
            self._enter_arena(table, borrowed[1])
        table[START], table[ITERATIONS] = self._start, iterations
        while True:
            if threads > 1:
                from tfl_run.jit.runtime import thread_pool

                thread_pool.ask_for_help(self._help, table, threads)
            if (status := self._lead(frame.reference)) <= BAD_VALUE:
                break
            try:  # coming back here has let Python see an interrupt, too
                limits = self._host.limits
                limits.check("loop_iterations", table[ITERATIONS], "loop iterations in one run")
            except LimitExceeded as error:
                error.locate(self.executable.loops[status - 2])
                raise
            table[START] = table[RESUME]
        if frame.arena is None:
            self._host.arenas.append(borrowed)
        return status

    def _placed(self, frame: _Frame, inputs: Sequence[Array]) -> dict[int, Array]:
        """By slot: the large inputs, and new arrays for the large outputs."""
        large = {}
        for each, buffer, value in zip(self.executable.inputs, frame.inputs, inputs):
            if value.shape != each.shape:
                raise KernelError(f"an input has shape {list(value.shape)}, not {list(each.shape)}")
            if buffer is not None:
                buffer[...] = value
            elif each.is_donated and not value.flags.writeable:
                large[each.slot] = np.array(value, each.dtype, order="C")
            else:
                large[each.slot] = contiguous(value, each.dtype)
        for (shape, dtype), slots in self._alike.items():
            large.update(zip(slots, new_arrays(len(slots), shape, dtype)))
        for slot, array in large.items():
            frame.table[slot] = address_of(array)
        return large

    def _new_frame(self) -> _Frame:
        executable = self.executable
        block = alignment.allocate(executable.frame_bytes)
        table = (ctypes.c_int64 * executable.slots).from_buffer(block.data)
        table[:] = [0] * executable.slots
        table[FRAME], table[START] = address_of(block), self._start
        table[SCRATCH_BYTES], table[GIVE_WAY] = executable.scratch_bytes, loader.give_way_address()
        arena = None
        if self._arena_bytes <= _LARGEST_OWN_ARENA:
            arena = alignment.allocate(self._arena_bytes)
            self._enter_arena(table, address_of(arena))
        inputs, outputs = (
            [
                np.ndarray(b.shape, b.dtype, block, b.offset) if b.slot == FRAME else None
                for b in side
            ]
            for side in (executable.inputs, executable.outputs)
        )
        return _Frame(table, ctypes.byref(table), inputs, outputs, arena)

    def _enter_arena(self, table: Any, address: int) -> None:
        table[ARENA] = address
        table[SCRATCH] = address + self.executable.tensor_bytes


def entry_point(code: loader.Code, *parameters: Any) -> Callable[..., int]:
    """ctypes releases the GIL during a call."""
    function = ctypes.CFUNCTYPE(ctypes.c_int)(code.address)
    function.argtypes = parameters or None  # type: ignore[assignment]
    vars(function)["code"] = code  # which must last as long as its caller
    return function


def new_arrays(count: int, shape: Shape, dtype: Any) -> list[Array]:
    """Made at once. One by one, the allocator would give the pages of a decoder's caches back to
    the system after each run, and then fault them in again."""
    block = np.empty((count, *shape), dtype)
    return [block[n, ...] for n in range(count)]


_copy = np.ndarray.copy


def _bytes(each: IOBuffer) -> int:
    return math.prod(each.shape) * np.dtype(each.dtype).itemsize


def _shaped(array: Array, shape: Shape) -> Array:
    return array if array.shape == shape else array.reshape(shape)


def _taken(pool: list[Any]) -> Any:
    try:
        return pool.pop()
    except IndexError:
        return None
