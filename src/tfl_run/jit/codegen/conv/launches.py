"""Convolutions: plain, grouped, depthwise and transposed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from tfl_run.arithmetic.windows import Axis
from tfl_run.jit.codegen.conv.accumulation import Accumulation, DepthwiseAccumulation
from tfl_run.jit.codegen.conv.epilogues import Follower, epilogue, following
from tfl_run.jit.codegen.conv.filters import Filters
from tfl_run.jit.codegen.conv.input_packing import Geometry, InputPacking
from tfl_run.jit.codegen.conv.winograd import WinogradAccumulation
from tfl_run.jit.codegen.ir import I8, U8, DType
from tfl_run.jit.codegen.kernel import Emitter, Launch, Machine, Operand, pieces, require
from tfl_run.ops.forms.linear import Linear

_MOST_PHASES = 64
_MOST_PADDED = 16 << 20  # values
_ONE = Axis(1, 1, 1, 1, 1, 0)


def require_supported(form: Linear, layer: Filters) -> None:
    x, (down, across) = form.operands[0], form.window
    if form.transposed:
        require(all(axis.stride <= axis.taps and axis.dilation == 1 for axis in form.window))
        require(down.stride * across.stride <= _MOST_PHASES)
        require(np.isfinite(layer.weights).all())  # the padding's zeros would make NaN of any other
    else:  # the padding is written out
        padded = _simplified(down).extent * _simplified(across).extent * x.shape[-1]
        require(padded <= max(_MOST_PADDED, 4 * x.size))


def launches(
    form: Linear, layer: Filters, followers: Sequence[Follower], dtype: DType, machine: Machine
) -> list[Launch]:
    x, channels = form.operands[0], layer.channels
    if form.transposed:
        return [
            _launch(phase, geometry, (), Operand(1, dtype, start), machine)
            for phase, geometry, start in _phases(form, layer)
        ]
    down, across = map(_simplified, form.window)
    batch, depth = x.shape[0], x.shape[-1]
    if all(axis == Axis(axis.input_size, axis.input_size, 1, 1, 1, 0) for axis in (down, across)):
        geometry = _flat(form.size // channels, depth, channels)
    else:
        if across == _ONE:  # tiles lie along rows, so a column is better seen as one
            down, across = across, down
        strides = (form.size // batch, across.output_size * channels, channels)
        geometry = Geometry(batch, down, across, depth, strides)
    return [_launch(layer, geometry, followers, Operand(1, dtype), machine)]


def _simplified(axis: Axis) -> Axis:
    """Without a stride or a dilation that is never taken, and so may be of any size."""
    stride = axis.stride if axis.output_size > 1 else 1
    return axis._replace(stride=stride, dilation=axis.dilation if axis.taps > 1 else 1)


def _flat(pixels: int, depth: int, channels: int) -> Geometry:
    return Geometry(1, _ONE, Axis(pixels, pixels, 1, 1, 1, 0), depth, (0, 0, channels))


def _phases(form: Linear, layer: Filters) -> Iterator[tuple[Filters, Geometry, int]]:
    """The outputs of a transposed layer that lie whole strides apart share their taps. So each
    such phase is a plain convolution, written with gaps from some first element on."""
    (down, across), x = form.window, form.operands[0]
    row = across.input_size * layer.channels
    strides = (down.input_size * row, down.stride * row, across.stride * layer.channels)
    for (top, rows, first), (left, columns, second) in product(*map(_axis_phases, form.window)):
        phase = replace(layer, weights=layer.weights[:, rows, columns])
        geometry = Geometry(x.shape[0], first, second, x.shape[-1], strides)
        yield phase, geometry, top * row + left * layer.channels


def _axis_phases(axis: Axis) -> Iterator[tuple[int, slice, Axis]]:
    """Output j * stride + phase takes input j + lead - m through tap m * stride + first."""
    for phase in range(min(axis.stride, axis.input_size)):
        lead, first = divmod(phase + axis.before, axis.stride)
        taps = pieces(axis.taps - first, axis.stride)
        backwards = slice(first + (taps - 1) * axis.stride, None, -axis.stride)
        size = pieces(axis.input_size - phase, axis.stride)
        yield phase, backwards, Axis(axis.output_size, size, taps, 1, 1, taps - 1 - lead)


def _launch(
    layer: Filters, geometry: Geometry, followers: Sequence[Follower], y: Operand, machine: Machine
) -> Launch:
    """A task packs one block of pixels, and takes some or all panels of channels through it."""
    accumulation, lanes = Accumulation(layer, geometry, machine.target), machine.target.lanes
    if DepthwiseAccumulation.suits(layer):
        accumulation = DepthwiseAccumulation(layer, geometry, machine.target)
    elif WinogradAccumulation.suits(accumulation):
        accumulation = WinogradAccumulation(layer, geometry, machine.target)
    tile, vectors = accumulation.tile()

    # A group's last panel overlaps the one before it, rather than being narrower.
    in_group = layer.channels // accumulation.groups
    width = min(vectors * lanes, in_group)
    starts = np.minimum(np.arange(0, in_group, width), in_group - width)
    firsts = np.add.outer(np.arange(accumulation.groups) * in_group, starts).reshape(-1, 1)
    channels = firsts + np.minimum(np.arange(vectors * lanes), width - 1)
    panels = len(channels)

    x = Operand(0, layer.source)
    moved = {(I8, U8): 128, (U8, I8): -128}.get((x.dtype, accumulation.dtype), 0)
    zero = layer.input_zero_point + moved
    staged_width = width if accumulation.stages_panels else geometry.depth
    packing = InputPacking(
        accumulation.geometry, x.dtype, accumulation.dtype, zero, staged_width, tile
    )
    ending = epilogue(layer, channels.reshape(-1, lanes), zero)
    order = channels.shape, channels.tobytes()  # the same channels may be cut into other panels
    key = layer.weights, layer.weight_zero_point, order, accumulation.layout()
    packed = machine.shared(type(accumulation).pack, accumulation, channels, key=key)
    work = geometry.pixels * layer.channels * (layer.depth + 16) // lanes
    parts = min(pieces(machine.tasks_for(work), packing.blocks), panels)

    code = Emitter(machine.target)
    code.hides_counters = machine.target.has_scaled_indices
    size, weights, constants = code.size, code.buffer(packed), code.buffer(ending.constants)
    source, result = code.buffer(x), code.buffer(y)
    follow = following(code, followers, result)
    block = packing.block(
        code, code.task // (shares := 1 if parts == 1 else size(parts)), source, result
    )
    packed_input = accumulation.inputs(code, packing, block)
    first, end = code.share(size(panels), shares, code.task % shares)
    for panel in map(code.index, code.loop(end, start=first)):
        group = panel // len(starts) if accumulation.groups > 1 else 0
        channel = ((panel - group * len(starts)) * width).at_most(size(in_group) - width)
        if accumulation.stages_panels:
            inputs = packing.pack(code, block, channel)
        else:
            inputs = packed_input + group * (geometry.depth // accumulation.groups)
        channel += group * in_group
        own = accumulation.panel(code, weights + panel * size(packed.size // panels), vectors)
        own_constants = constants + panel * (ending.constants.size // panels)
        for sums, at, pixels in accumulation.tiles(code, packing, block, inputs, own, vectors):
            to, step = block.y + (channel + at), size(geometry.output_strides[2])
            for pixel, start, value in ending.results(sums, own_constants, width, pixels):
                place = to + step * pixel + start
                place.store(follow(value, place, channel + start))
    return code.launch(packing.blocks * parts)
