"""The LSTM on int8 inputs and weights with 16-bit gates and cell state ("8x8_16").

The sums enter the activations in Q3, the gates leave them in Q0, and the cell state's scale is a
power of two. The operator's intermediate tensors hold only scales: one for each gate's sum before
layer normalisation, and one for the hidden values before the projection.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfl_run.arithmetic import fixed_point16
from tfl_run.arithmetic.fixed_point import wide, wrap
from tfl_run.arithmetic.fixed_point16 import INT16_RANGE, rounding_shift, saturate
from tfl_run.arithmetic.inverse_sqrt import inverse_sqrt
from tfl_run.arithmetic.rounding import clamp
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, UnsupportedOp
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.ops.recurrent.lstm_cell import CANDIDATE, FORGET, INPUT, OUTPUT, LstmCell, clipper
from tfl_run.ops.recurrent.recurrence import Settings
from tfl_run.ops.recurrent.rescaler import Rescaler
from tfl_run.ops.recurrent.slots import Slots
from tfl_run.ops.recurrent.weights import IntegerWeights, scales_of, stacked
from tfl_run.schema.types import INT8, INT16, INT32, INT64

SUM_SCALE = 2.0**-12
FILE_ORDER = (2, 3, 1, 0)
"""For each of our gates, its place in the file's order: input, forget, candidate, output."""


class QuantizedLstmCell(LstmCell):
    """What the integer forms share. Subclasses supply the tables and everything about the sums."""

    scale_precision: Any = np.float32
    """What the scales of the two products are worked out in."""
    logistic: Array
    tanh: Array
    tanh_of_cell: Array

    def __init__(self, node: Node, slots: Slots, settings: Settings) -> None:
        super().__init__(node, slots)
        x, (previous, cell) = node.inputs[0], specs(node, slots.states)
        previous.require(type=x.type)
        for spec in specs(node, slots.input_weights + slots.recurrent_weights):
            spec.require(type=INT8, rank=2)
        for spec in specs(node, slots.projection[:1]):
            spec.require(type=INT8)
        for spec in specs(node, slots.peepholes + slots.norm_weights):
            spec.require(type=INT16)
        for spec in specs(node, slots.biases + slots.projection[1:]):
            spec.require(type=INT32 if x.type == INT8 else (INT32, INT64))
        self.cell_bits = integer_bits(cell.require(type=INT16))
        limit = _in_steps(settings.cell_clip, cell)
        self.cell_range = tuple(map(wide, (-limit, limit) if limit else INT16_RANGE))
        self.clip_projection = clipper(
            _in_steps(settings.projection_clip, node.outputs[0]), x.dtype
        )
        self.input_weights = IntegerWeights(node, slots.input_weights, x.zero_point, x.type.bits)
        self.recurrent_weights = IntegerWeights(
            node, slots.recurrent_weights, previous.zero_point, x.type.bits
        )
        real = self.scale_precision
        self.input_scales = gate_scales(node, slots.input_weights).astype(real) * real(x.scale)
        self.recurrent_scales = gate_scales(node, slots.recurrent_weights).astype(real)
        self.recurrent_scales *= real(previous.scale)
        self.biases = stacked(node, slots.biases, np.int64)
        self.projection_bias = stacked(node, slots.projection[1:], np.int64).sum(axis=0)
        self.output_zero_point = wide(previous.zero_point)
        self.output_dtype = x.dtype
        self.output_range = wide(np.iinfo(x.dtype).min), wide(np.iinfo(x.dtype).max)

    def activated(self, sums: Array) -> tuple[Array, Array]:
        sums = sums.astype(np.intp, copy=False)
        return self.tanh.take(sums[:, CANDIDATE]), self.logistic.take(sums).astype(np.int64)

    def next_cell(self, cell: Array, candidate: Array, gates: Array) -> Array:
        forget = gates[:, FORGET]
        admit = gates[:, INPUT] if self.has_input_gate else fixed_point16.ONE - forget
        cell = self.to_cell(forget * cell, admit * candidate)
        return clamp(cell, *self.cell_range).astype(np.int16)

    def to_cell(self, kept: Array, admitted: Array) -> Array:
        """The sum of two raw products, in the cell state's scale."""
        total: Array = rounding_shift(kept, 15) + rounding_shift(admitted, 15 + self.cell_bits)
        return total

    def stored(self, steps: Array) -> Array:
        """Steps from zero as a stored output."""
        return clamp(steps + self.output_zero_point, *self.output_range).astype(self.output_dtype)


class IntegerLstmCell(QuantizedLstmCell):
    def __init__(self, node: Node, slots: Slots, settings: Settings) -> None:
        super().__init__(node, slots, settings)
        previous, cell = specs(node, slots.states)
        if self.cell_bits > 6:
            raise UnsupportedOp(f"{cell} has the scale {cell.scale:g}; the largest is 2**-9")
        *gate_sums, hidden = intermediates(node)
        sum_scales = np.float32(SUM_SCALE) * np.ones_like(self.input_scales)
        if self.has_layer_norm:
            sum_scales = scales_of([gate_sums[i] for i in FILE_ORDER[: len(sum_scales)]])[:, None]
            self.layer_norm = LayerNorm(node, slots, self.biases)
        self.sum_biases = np.zeros_like(self.biases) if self.has_layer_norm else self.biases
        self.rescale_input = Rescaler(self.input_scales / sum_scales, node.inputs[0])
        self.rescale_recurrent = Rescaler(self.recurrent_scales / sum_scales, previous)
        if self.has_peepholes:
            self.peepholes = stacked(node, slots.peepholes, np.int64)
            ratios = gate_scales(node, slots.peepholes) / sum_scales[OUTPUT:]
            self.rescale_peephole = Rescaler(ratios / 2 ** (15 - self.cell_bits), cell)
        self.logistic = fixed_point16.logistic_table()
        self.tanh = fixed_point16.tanh_table(3)
        self.tanh_of_cell = fixed_point16.tanh_table(self.cell_bits)
        self.rescale_hidden = Rescaler(np.float32(2.0**-30 / hidden.scale), hidden)
        if not -128 <= hidden.zero_point <= 127:
            raise InvalidModel(f"{hidden} has the zero point {hidden.zero_point}, outside int8")
        # On the way into a projection, LiteRT stores hidden values with the opposite sign of zero
        # point. That decides where they saturate.
        zero_point = -hidden.zero_point if slots.projection else hidden.zero_point
        self.hidden_zero_point = wide(zero_point)
        self.projection = None
        if slots.projection:
            self.projection = IntegerWeights(node, slots.projection[:1], zero_point)
            weights = node.inputs[slots.projection[0]]
            scale = np.float32(weights.scale) * np.float32(hidden.scale)
            self.rescale_projection = Rescaler(scale / np.float32(previous.scale), weights)

    def drive(self, rows: Array, aux_rows: Any) -> Array:
        products = self.by_gate(self.input_weights(rows)) + self.sum_biases
        return saturate(self.rescale_input(wrap(products)))

    def sums(self, driven: Array, previous: Array) -> Array:
        products = self.by_gate(self.recurrent_weights(previous))
        return saturate(self.rescale_recurrent(products) + driven)

    def gates(self, sums: Array, cell: Array) -> tuple[Array, Array]:
        if self.has_peepholes:
            sums = sums.copy()
            sums[:, OUTPUT:] += self._peeped(cell)
            sums = saturate(sums)
        return self.activated(self.layer_norm(sums) if self.has_layer_norm else sums)

    def _peeped(self, cell: Array) -> Array:
        """LiteRT takes whole groups of 16 units with vector instructions, which round ties up."""
        products = self.peepholes * cell[:, None]
        grouped = cell.shape[1] // 16 * 16
        steps = self.rescale_peephole(products)
        steps[..., :grouped] = self.rescale_peephole.ties_upward(products[..., :grouped])
        return steps

    def emit(self, cell: Array, output_gate: Array) -> Array:
        steps = self.rescale_hidden(output_gate * self.tanh_of_cell.take(cell))
        hidden = clamp(steps + self.hidden_zero_point, *self.output_range).astype(np.int8)
        if self.projection is None:
            return hidden
        steps = self.rescale_projection(wrap(self.projection(hidden) + self.projection_bias))
        # The clip is around the stored value 0, whatever the zero point.
        return self.clip_projection(self.stored(steps))


class LayerNorm:
    """Normalises each gate's sums with ten fractional bits, then weights them into Q3."""

    def __init__(self, node: Node, slots: Slots, biases: Array) -> None:
        scales = gate_scales(node, slots.norm_weights)
        self.weights = stacked(node, slots.norm_weights, np.int64)
        self.biases = biases
        self.rescale = Rescaler(scales / SUM_SCALE, node.inputs[slots.norm_weights[0]])
        self.fallback_variance = np.maximum(wide(scales * np.float32(10000)), 1)

    def __call__(self, sums: Array) -> Array:
        units = sums.shape[-1]
        total = sums.sum(axis=-1, keepdims=True)
        mean = np.sign(total) * (1024 * np.abs(total) // units)
        # 2**20 / units is truncated, so the variance is a little low unless that is a whole number.
        mean_square = (sums * sums).sum(axis=-1, keepdims=True) * (2**20 // units)
        variance = (mean_square - mean * mean) >> 20
        inverse_deviation = inverse_sqrt(np.where(variance < 1, self.fallback_variance, variance))
        weighted = inverse_deviation.apply(1024 * sums - mean) * self.weights + self.biases
        return saturate(self.rescale(rounding_shift(weighted, 10)))


def specs(node: Node, positions: Sequence[int]) -> list[TensorSpec]:
    return [node.inputs[position] for position in positions]


def intermediates(node: Node) -> list[TensorSpec]:
    return [node.tensor(index) for index in node.operator.intermediates]


def gate_scales(node: Node, positions: Sequence[int]) -> Array:
    """As a column, to go with [batch, gates, units]."""
    return scales_of(specs(node, positions))[:, None]


def integer_bits(cell: TensorSpec) -> int:
    """The m for which an int16 tensor holds Qm."""
    bits = 15 + math.log2(cell.scale)
    if abs(bits - round(bits)) >= 1e-3 or not 0 <= round(bits) <= 15:
        raise UnsupportedOp(
            f"{cell} has the scale {cell.scale:g}; it must be a power of two from 2**-15 to 1"
        )
    return round(bits)


def _in_steps(limit: float, spec: TensorSpec) -> int:
    if limit == 0:
        return 0
    return int(min(float(np.float32(limit) / np.float32(spec.scale)), np.iinfo(spec.dtype).max))
