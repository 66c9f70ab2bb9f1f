"""Neighbouring operators, linked into one native call."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import KernelError
from tfl_run.jit import memory
from tfl_run.jit.call import Buffer, Call, Machine
from tfl_run.jit.compiler import Library
from tfl_run.jit.driver import Counters, ask_for_help, driver, give_way_address
from tfl_run.ops.node import TensorSpec

_TASKS_WORTH_WAKING = 6  # beyond one for each call; waking a thread takes as long as a few of them


class _Workspace(NamedTuple):
    """The memory of one call in flight."""

    table: Any
    """The address of each buffer."""
    table_address: int
    scratch_addresses: list[int]
    """One for each thread."""
    blocks: list[Array]


class NativeRun:
    """Its `invoke` is on the kernel contract.

    `inputs` has None for an argument that is not needed. `origins` gives, for each tensor that is
    only another shape of an earlier one, the index of the tensor whose memory it shares.
    """

    def __init__(
        self,
        calls: Sequence[Call],
        inputs: Sequence[TensorSpec | None],
        outputs: Sequence[TensorSpec],
        origins: Mapping[int, int],
        machine: Machine,
    ) -> None:
        self._origins = origins
        self._slots: dict[object, int] = {}
        self._constants: dict[int, Array] = {}
        self._inputs = [
            (position, self._slot(spec), spec.dtype, spec.size, spec)
            for position, spec in enumerate(inputs)
            if spec is not None
        ]
        self._outputs = [(self._slot(spec), spec.shape, spec.dtype) for spec in outputs]
        self._lifetimes: dict[int, memory.Lifetime] = {}
        self._outer = len(self._slots)  # the slots of inputs and outputs come first
        self._buffers = [
            np.array([self._locate(buffer, number) for buffer in call.buffers], np.int64)
            for number, call in enumerate(calls)
        ]
        self._library = Library([call.source for call in calls], machine.target)
        schedule, tasks = [], 0
        for call, buffers in zip(calls, self._buffers):
            function = self._library.addresses[call.source]
            schedule += [function, buffers.ctypes.data, tasks, tasks + call.tasks]
            tasks += call.tasks
        self._schedule = np.array([tasks, give_way_address(), *schedule], np.int64)
        self._schedule_address = self._schedule.ctypes.data
        self._scratch_bytes = max(call.scratch_bytes for call in calls)
        self._threads = machine.threads if tasks - len(calls) >= _TASKS_WORTH_WAKING else 1
        self._drive = driver()
        self._idle: list[_Workspace] = []

    def invoke(self, *values: Array) -> Any:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = self._new_workspace()
        table, arrays, results = workspace.table, {}, []
        for position, slot, dtype, size, spec in self._inputs:
            x = arrays[slot] = np.ascontiguousarray(values[position], dtype)
            if x.size != size:
                raise KernelError(f"{spec} has shape {list(x.shape)}, not {list(spec.shape)}")
            table[slot] = _address(x)
        for slot, shape, dtype in self._outputs:
            if slot in arrays:
                y = arrays[slot].reshape(shape)
            else:
                y = arrays[slot] = np.empty(shape, dtype)
                table[slot] = _address(y)
            results.append(y)
        if self._threads == 1:
            scratch = workspace.scratch_addresses[0]
            self._drive(self._schedule_address, workspace.table_address, scratch, None)
        else:
            self._drive_together(workspace, arrays)
        self._idle.append(workspace)
        return results[0] if len(results) == 1 else results

    def _drive_together(self, workspace: _Workspace, arrays: object) -> None:
        counters = Counters()

        # Helpers hold on to `arrays`, in case an interrupt takes this thread away.
        def work(thread: int, _: object = arrays) -> None:
            scratch = workspace.scratch_addresses[thread]
            self._drive(self._schedule_address, workspace.table_address, scratch, counters)

        ask_for_help(work, self._threads)
        work(0)

    def _slot(self, spec: TensorSpec) -> int:
        index = spec.tensor.index
        return self._slots.setdefault(self._origins.get(index, index), len(self._slots))

    def _locate(self, buffer: Buffer, call: int) -> tuple[int, int]:
        """A slot in the table of addresses, and an offset in bytes."""
        if isinstance(buffer, np.ndarray):
            slot = self._slots[object()] = len(self._slots)
            self._constants[slot] = memory.aligned_copy(buffer)
            return slot, 0
        spec, slot = buffer.spec, self._slot(buffer.spec)
        if spec.value is not None:
            self._constants.setdefault(slot, np.ascontiguousarray(spec.value, spec.dtype))
        elif slot >= self._outer:
            first = self._lifetimes[slot].first if slot in self._lifetimes else call
            self._lifetimes[slot] = memory.Lifetime(spec.size * spec.dtype.itemsize, first, call)
        return slot, buffer.offset * spec.dtype.itemsize

    def _new_workspace(self) -> _Workspace:
        table = (ctypes.c_int64 * len(self._slots))()
        inner = memory.arena(self._lifetimes)
        for slot, block in (*inner.items(), *self._constants.items()):
            table[slot] = block.ctypes.data
        scratches = [memory.allocate(self._scratch_bytes) for _ in range(self._threads)]
        addresses = [scratch.ctypes.data for scratch in scratches]
        return _Workspace(table, ctypes.addressof(table), addresses, [*inner.values(), *scratches])


def _address(x: Any) -> int:
    """The first way takes a third of the time, but only works on what can be written."""
    if x.flags.writeable:
        return ctypes.addressof(ctypes.c_char.from_buffer(x))
    return int(x.ctypes.data)
