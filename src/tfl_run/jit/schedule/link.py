"""From a graph to an executable: schedule it, give each buffer a place, and list the launches."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfl_run.alignment import address_of, allocate, in_lines
from tfl_run.arrays import Array
from tfl_run.jit.codegen import driver
from tfl_run.jit.codegen.buffers import Buffer, StridedView
from tfl_run.jit.codegen.ir import U8
from tfl_run.jit.codegen.kernel import Launch
from tfl_run.jit.passes.inline import Graph
from tfl_run.jit.passes.row_tiling import tile_rows
from tfl_run.jit.runtime.executable import (
    ARENA,
    BAD_VALUE,
    CONSTANT,
    FINISHED_WELL,
    FRAME,
    LAUNCH_WORDS,
    Executable,
    Function,
    IOBuffer,
    Variable,
)
from tfl_run.jit.runtime.run import Host
from tfl_run.jit.schedule.memory_plan import lay_out
from tfl_run.jit.schedule.schedule import Scheduler
from tfl_run.jit.schedule.strided_loops import Schedule
from tfl_run.ops.forms.form import Form

_LARGEST_COPY = 32 << 10  # bytes; up to here, copying an array is quicker than finding its address
_LARGEST_POOLED = 16 << 10  # bytes; a larger constant is worth sharing among executables
_TASKS_WORTH_WAKING = 6  # beyond one for each launch; waking a thread takes as long as a few

_Side = list[tuple[Buffer, Form]]


def link(
    graph: Graph,
    schedule: Schedule,
    variables: Mapping[str, Variable],
    host: Host,
    compile_all: Callable[[Sequence[str]], list[Function]],
) -> Executable:
    """A graph's parameters are the inputs, and its results the outputs. Its last results are the
    variables that have an offset."""
    inputs, outputs = _scheduled(graph, schedule, variables, host.limits.loop_iterations)
    frame_bytes = _place_in_frame(schedule, inputs, outputs)
    launches = [*schedule.launches, Launch("", [], FINISHED_WELL), Launch("", [], BAD_VALUE)]
    schedule.failure.launch = len(launches) - 1
    extra_tasks = sum(launch.tasks - 1 for launch in launches if launch.source)
    threads = graph.machine.threads if extra_tasks >= _TASKS_WORTH_WAKING else 1
    tensor_bytes = lay_out([buffer for buffer in schedule.buffers if buffer.slot == ARENA])
    scratch_bytes = in_lines(max(launch.scratch_bytes for launch in launches))
    made = {buffer for buffer, _ in outputs} - {buffer for buffer, _ in inputs}
    live = tensor_bytes + threads * scratch_bytes + sum(buffer.size for buffer in made)
    host.limits.check("live_bytes", live, "bytes of tensors that live at once")

    sources = [driver.LEAD, *filter(None, (launch.source for launch in launches))]
    numbers = {text: n for n, text in enumerate(dict.fromkeys(sources))}
    bases, constants = _place_constants(schedule.buffers, host.files)
    table, arguments, relocations = _tables(launches, numbers, bases)
    return Executable(
        functions=compile_all([*numbers, driver.HELP] if threads > 1 else [*numbers]),
        launches=table,
        arguments=arguments,
        relocations=relocations,
        constants=constants,
        inputs=[_described(*each) for each in inputs],
        outputs=[_described(*each) for each in outputs],
        slots=schedule.slots,
        frame_bytes=frame_bytes,
        tensor_bytes=tensor_bytes,
        scratch_bytes=scratch_bytes,
        threads=threads,
        loops=schedule.loops,
        variables=variables,
    )


def _scheduled(
    graph: Graph, schedule: Schedule, variables: Mapping[str, Variable], most_passes: int
) -> tuple[_Side, _Side]:
    """The inputs and the outputs, each of which fills a buffer of its own."""
    block, changed = graph.block, [key for key, x in variables.items() if x.offset is not None]
    if graph.machine.threads == 1:  # a tile has too few panels to share out
        tile_rows(block)
    given = {form: StridedView.new(form.size, form.dtype) for form in block.parameters}
    inputs = [(view.buffer, form) for form, view in given.items()]
    count = len(block.results) - len(changed)
    size = sum(in_lines(form.size * form.dtype.itemsize) for form in block.results[count:])
    old, new = Buffer(size), Buffer(size)

    def variable(buffer: Buffer, key: str, like: Form) -> StridedView:
        return StridedView(buffer, variables[key].offset or 0, like.dtype, ()).viewed(
            [(like.size, 1)]
        )

    given |= {form: variable(old, k, form) for k, form in graph.cells.items() if k in changed}
    views = Scheduler(schedule, block, given, min(most_passes, 2**62)).results
    taken = {old, *(buffer for buffer, form in inputs if not getattr(form, "is_donated", False))}
    outputs = []
    for form, view in zip(block.results[:count], views):
        buffer = view.buffer
        is_whole = view.is_contiguous and buffer.size == form.size * form.dtype.itemsize
        if not is_whole or buffer.slot != ARENA or buffer in taken:
            buffer = schedule.copy(view).buffer
        taken.add(buffer)
        outputs.append((buffer, Form(form.shape, form.dtype)))
    for key, form, view in zip(changed, block.results[count:], views[count:]):
        schedule.copy(view, variable(new, key, form))
    if changed:
        inputs.append((old, Form((size,), U8)))
        outputs.append((new, Form((size,), U8)))
    return inputs, outputs


def _place_in_frame(schedule: Schedule, inputs: _Side, outputs: _Side) -> int:
    """Small inputs and outputs lie after the table, and the others get a slot in it. Return the
    frame's size."""
    given, made = ([buffer for buffer, _ in side] for side in (inputs, outputs))
    buffers, in_place = dict.fromkeys(given + made), {*given} & {*made}
    # If all lie in the frame, a run needs no Python at all, which pays for larger copies.
    is_small = not in_place and sum(buffer.size for buffer in buffers) <= 8 * _LARGEST_COPY
    for buffer in buffers:
        is_copied = is_small or (buffer.size <= _LARGEST_COPY and buffer not in in_place)
        buffer.slot = FRAME if is_copied else schedule.new_slot()
    size = in_lines(8 * schedule.slots)
    for buffer in buffers:
        if buffer.slot == FRAME:
            buffer.offset, size = size, size + in_lines(buffer.size)
    return size


def _place_constants(
    buffers: Sequence[Buffer], files: Sequence[Array]
) -> tuple[dict[Buffer, int], list[Array]]:
    """Set each one's offset from a base. Return the bases' numbers, and those that are no files."""
    spans = [range(start := address_of(file), start + file.size) for file in files]
    bases: dict[Buffer, int] = {}
    packed: dict[int, tuple[int, Array]] = {}
    pool: dict[bytes, int] = {}
    pool_bytes = 0
    for buffer in buffers:
        if buffer.slot != CONSTANT or (values := buffer.values) is None:
            continue
        address = address_of(values)
        if homes := [n for n, span in enumerate(spans) if address in span]:
            bases[buffer], buffer.offset = homes[0], address - spans[homes[0]].start
        elif buffer.size > _LARGEST_POOLED:
            bases[buffer], _ = packed.setdefault(id(values), (len(files) + 1 + len(packed), values))
        else:
            if (content := values.tobytes()) not in pool:
                pool[content], pool_bytes = pool_bytes, pool_bytes + in_lines(len(content))
            bases[buffer], buffer.offset = len(files), pool[content]
    small = allocate(pool_bytes)
    for content, offset in pool.items():
        small.data[offset : offset + len(content)] = content
    return bases, [small, *(values for _, values in packed.values())]


def _tables(
    launches: Sequence[Launch], numbers: Mapping[str, int], bases: Mapping[Buffer, int]
) -> tuple[Array, Array, Array]:
    table: list[int] = []
    words: list[Any] = []
    relocations: list[int] = []
    for source, arguments, tasks, _, jump in launches:
        table += numbers.get(source, -1), len(words), tasks, jump.launch if jump else 0
        for each in arguments:
            if type(each) is not StridedView:
                words.append(each)
                continue
            buffer = each.buffer
            words += buffer.slot, buffer.offset + each.offset
            if buffer.slot == CONSTANT:
                relocations += len(words) - 1, bases[buffer]
    return (
        np.array(table, np.int64).reshape(-1, LAUNCH_WORDS),
        np.array(words, np.int64),
        np.array(relocations, np.int32).reshape(-1, 2),
    )


def _described(buffer: Buffer, like: Form) -> IOBuffer:
    is_donated = getattr(like, "is_donated", False)
    return IOBuffer(buffer.slot, buffer.offset, like.shape, like.dtype.str, is_donated)
