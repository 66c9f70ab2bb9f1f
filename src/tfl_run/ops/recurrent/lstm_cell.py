"""One step of an LSTM, whatever its arithmetic, and the float and hybrid form of it.

    candidate = g(sum)          output, forget, input = sigmoid(sum + peephole * cell)
    cell = clip(forget * cell + input * candidate)
    h = clip(project(output * g(cell)))

Each of the four has its own sum of weighted inputs and previous output, which may be normalised.
Without an input gate ("CIFG"), 1 - forget takes its place.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfl_run.arithmetic.rounding import clamp
from tfl_run.arrays import Array
from tfl_run.ops.node import Node
from tfl_run.ops.recurrent.activation import activation_function, sigmoid
from tfl_run.ops.recurrent.float_sums import FloatSums
from tfl_run.ops.recurrent.recurrence import Settings
from tfl_run.ops.recurrent.slots import Slots
from tfl_run.ops.recurrent.weights import FloatWeights, real_values, stacked
from tfl_run.schema.types import FLOAT32

# Our order of the gates: the candidate, which has no peephole, comes first, and the optional
# input gate comes last.
CANDIDATE, OUTPUT, FORGET, INPUT = range(4)


class LstmCell(ABC):
    """Sums and gates have the shape [batch, gates, units]."""

    def __init__(self, node: Node, slots: Slots) -> None:
        self.gate_shape = len(slots.input_weights), slots.units(node)
        self.has_input_gate = len(slots.input_weights) > INPUT
        self.has_peepholes = bool(slots.peepholes)
        self.has_layer_norm = bool(slots.norm_weights)

    def step(self, driven: Array, state: Sequence[Array]) -> Sequence[Array]:
        previous, cell = state
        sums = self.sums(driven, previous)
        candidate, gates = self.gates(sums, cell)
        cell = self.next_cell(cell, candidate, gates)
        if self.has_peepholes:  # the output gate looks at the new cell
            _, gates = self.gates(sums, cell)
        return self.emit(cell, gates[:, OUTPUT]), cell

    @abstractmethod
    def drive(self, rows: Array, aux_rows: Any) -> Array:
        """The part of the sums that comes from the inputs."""

    @abstractmethod
    def sums(self, driven: Array, previous: Array) -> Array:
        """With the previous output's part added."""

    @abstractmethod
    def gates(self, sums: Array, cell: Array) -> tuple[Array, Array]:
        """Peepholes, normalisation and activations: the candidate, and all gates by number."""

    @abstractmethod
    def next_cell(self, cell: Array, candidate: Array, gates: Array) -> Array: ...

    @abstractmethod
    def emit(self, cell: Array, output_gate: Array) -> Array: ...

    def by_gate(self, rows: Array) -> Array:
        return rows.reshape(len(rows), *self.gate_shape)


class FloatLstmCell(LstmCell):
    def __init__(self, node: Node, slots: Slots, settings: Settings) -> None:
        super().__init__(node, slots)
        for position in slots.norm_weights + slots.projection[1:]:
            node.inputs[position].require(type=FLOAT32)
        self.weighted = FloatSums(node, slots, settings.asymmetric)
        self.activate = activation_function(settings.activation)
        self.clip_cell = clipper(settings.cell_clip, np.float32)
        self.clip_projection = clipper(settings.projection_clip, np.float32)
        if self.has_peepholes:
            self.peepholes = np.zeros(self.gate_shape, np.float32)
            self.peepholes[OUTPUT:] = [real_values(node, i) for i in slots.peepholes]
        if self.has_layer_norm:
            self.norm_weights = stacked(node, slots.norm_weights, np.float32)
            self.norm_biases = stacked(node, slots.biases, np.float32)
        self.projection = None
        if slots.projection:
            self.projection = FloatWeights(node, slots.projection[:1], settings.asymmetric)
            self.projection_bias = stacked(node, slots.projection[1:], np.float32).sum(axis=0)

    def drive(self, rows: Array, aux_rows: Any) -> Array:
        return self.weighted.drive(rows, aux_rows)

    def sums(self, driven: Array, previous: Array) -> Array:
        return self.by_gate(self.weighted.total(driven, previous))

    def gates(self, sums: Array, cell: Array) -> tuple[Array, Array]:
        if self.has_peepholes:
            sums = sums + self.peepholes * cell[:, None]
        if self.has_layer_norm:
            centred = sums - mean_in_order(sums)
            variance = mean_in_order(centred * centred) + np.float32(1e-8)
            sums = centred * (1 / np.sqrt(variance)) * self.norm_weights + self.norm_biases
        return self.activate(sums[:, CANDIDATE]), sigmoid(sums)

    def next_cell(self, cell: Array, candidate: Array, gates: Array) -> Array:
        forget = gates[:, FORGET]
        cell = cell * forget
        cell += candidate * (gates[:, INPUT] if self.has_input_gate else 1 - forget)
        return self.clip_cell(cell)

    def emit(self, cell: Array, output_gate: Array) -> Array:
        hidden: Array = output_gate * self.activate(cell)
        if self.projection is None:
            return hidden
        return self.clip_projection(self.projection(hidden) + self.projection_bias)


def clipper(limit: float, dtype: Any) -> Callable[[Array], Array]:
    """A limit of 0 stands for none."""
    if limit == 0:
        return np.asarray
    return partial(clamp, low=np.array(-limit, dtype), high=np.array(limit, dtype))


def mean_in_order(x: Array) -> Array:
    """Along the last axis, adding from first to last as a C loop does."""
    mean: Array = np.add.accumulate(x, axis=-1)[..., -1:] / np.float32(x.shape[-1])
    return mean
