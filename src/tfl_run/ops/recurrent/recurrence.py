"""What the RNN and LSTM operators share: stepping a cell through time, in one direction or two."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.ops.activation import fused_activation
from tfl_run.ops.kernel import Kernel
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.ops.recurrent.slots import Positions, Slots
from tfl_run.schema.options import Options


class Settings(NamedTuple):
    activation: str
    asymmetric: bool
    cell_clip: float
    projection_clip: float


class Cell(Protocol):
    def drive(self, rows: Array, aux_rows: Any) -> Array:
        """What the inputs contribute. It needs no state, so all time steps are rows of one call."""

    def step(self, driven: Array, state: Sequence[Array]) -> Sequence[Array]:
        """The next state of a batch. Its first part is also the output."""


class Direction(NamedTuple):
    cell: Cell
    source: int
    aux_source: int | None
    states: Positions
    state_shapes: list[tuple[int, int]]
    backward: bool


class Recurrence(Kernel):
    """A sequence is [time, batch, features] or [batch, time, features]. Rank 2 is a single step.

    A bidirectional operator may have a second sequence. If that has weights, both directions read
    both sequences. If not, it is the input of the backward direction.
    """

    rank: ClassVar[int] = 3
    slots: tuple[Slots, ...]
    aux_input: ClassVar[int | None] = None

    def slots_in_use(self, node: Node, slots: Slots) -> Slots:
        """Without the optional tensors that this node leaves out."""
        return slots

    def make_cell(self, node: Node, slots: Slots) -> Cell:
        raise NotImplementedError

    def init(self, options: Options) -> None:
        self.time_major = options.flag("time_major")
        self.merge_outputs = options.flag("merge_outputs")
        self.settings = Settings(
            fused_activation(options),
            options.flag("asymmetric_quantize_inputs"),
            _clip(options, "cell_clip"),
            _clip(options, "proj_clip"),
        )

    def prepare(self, node: Node) -> None:
        x = node.inputs[0].require(rank=self.rank)
        widths = [slots.width(node) for slots in self.slots]
        widths = [sum(widths)] if self.merge_outputs else widths
        if len(node.outputs) != len(widths):
            raise InvalidModel(f"it has {len(node.outputs)} outputs but makes {len(widths)}")
        for position, width in enumerate(widths):
            node.outputs[position].require(type=x.type)
            node.resize_output(position, (*x.shape[:-1], width))
        self.directions = [self._direction(node, slots) for slots in self.slots]
        self.invoke = self._sequences

    def _direction(self, node: Node, slots: Slots) -> Direction:
        x, backward = node.inputs[0], slots is not self.slots[0]
        source, aux_source, aux = 0, None, None
        if self.aux_input is not None:
            if any(map(node.inputs.get, slots.aux_weights)):
                aux_source, aux = self.aux_input, _alongside(node.inputs[self.aux_input], x)
            elif backward and (second := node.inputs.get(self.aux_input)):
                source, x = self.aux_input, _alongside(second, x)
        slots = self.slots_in_use(node, slots if aux else replace(slots, aux_weights=()))
        slots.check_shapes(node, x.shape[-1], aux.shape[-1] if aux else 0)
        units = slots.units(node)
        node.reserve((*x.shape[:-1], len(slots.input_weights), units), np.int64)
        batch = x.shape[-2] if self.time_major else x.shape[0]
        shapes = [(batch, slots.width(node)), (batch, units)][: len(slots.states)]
        for position, shape in zip(slots.states, shapes):
            if (state := node.inputs[position]).size != shape[0] * shape[1]:
                raise KernelError(
                    f"the state {state} has shape {list(state.shape)}; for {x} of shape "
                    f"{list(x.shape)} it must be {list(shape)}"
                )
            node.update_input(position)
        cell = self.make_cell(node, slots)
        return Direction(cell, source, aux_source, slots.states, shapes, backward)

    def _sequences(self, *inputs: Any) -> tuple[Array, ...]:
        outputs, states = [], []
        for direction in self.directions:
            output, state = self._run(direction, inputs)
            outputs.append(output)
            states += [new.reshape(inputs[i].shape) for new, i in zip(state, direction.states)]
        if self.merge_outputs:
            outputs = [np.concatenate(outputs, axis=-1)]
        return *outputs, *states

    def _run(self, direction: Direction, inputs: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        cell, source, aux_source, positions, shapes, backward = direction
        x = inputs[source]
        state: Sequence[Array] = [inputs[i].reshape(shape) for i, shape in zip(positions, shapes)]
        if x.ndim == 2:
            state = cell.step(cell.drive(x, None), state)
            return state[0], state
        driven = cell.drive(_rows(x), None if aux_source is None else _rows(inputs[aux_source]))
        driven = driven.reshape(*x.shape[:2], *driven.shape[1:])
        output = in_time = np.empty((*x.shape[:2], shapes[0][1]), x.dtype)
        if not self.time_major:
            driven, in_time = driven.swapaxes(0, 1), output.swapaxes(0, 1)
        times = range(len(driven) if driven.size else 0)
        for time in reversed(times) if backward else times:
            state = cell.step(driven[time], state)
            in_time[time] = state[0]
        return output, state


def _clip(options: Options, name: str) -> float:
    """0 stands for no limit."""
    if not (limit := options.number(name, 0.0)) >= 0:
        raise InvalidModel(f"option '{name}' is {limit:g} but must be at least 0")
    return limit


def _alongside(aux: TensorSpec, x: TensorSpec) -> TensorSpec:
    return aux.require(type=x.type, rank=3).require(shape=(*x.shape[:2], aux.shape[2]))


def _rows(sequence: Array) -> Array:
    first, second, features = sequence.shape
    return sequence.reshape(first * second, features)
