"""The integer LSTM whose products are narrowed to 8 bits before they are added ("8x8_8").

Each gate has three intermediate tensors, which hold only scales and zero points: for its sum, for
the input's part and for the previous output's part. Normalisation and activations are in float32.
"""

from functools import cache
from typing import Any

import numpy as np

from tfl_run.arithmetic.fixed_point import wide
from tfl_run.arithmetic.fixed_point16 import INT16_RANGE, rounding_shift, saturate
from tfl_run.arithmetic.rounding import clamp, round_half_away
from tfl_run.arithmetic.tables import every_value
from tfl_run.arrays import Array
from tfl_run.errors import UnsupportedOp
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.ops.recurrent.lstm_cell import mean_in_order
from tfl_run.ops.recurrent.lstm_integer import (
    FILE_ORDER,
    SUM_SCALE,
    QuantizedLstmCell,
    gate_scales,
    intermediates,
    specs,
)
from tfl_run.ops.recurrent.recurrence import Settings
from tfl_run.ops.recurrent.rescaler import Rescaler
from tfl_run.ops.recurrent.slots import Slots
from tfl_run.ops.recurrent.weights import IntegerWeights, scales_of, stacked


class NarrowLstmCell(QuantizedLstmCell):
    def __init__(self, node: Node, slots: Slots, settings: Settings) -> None:
        super().__init__(node, slots, settings)
        previous, cell = specs(node, slots.states)
        is_complete = self.has_layer_norm and slots.projection
        if self.has_input_gate or self.has_peepholes or not is_complete:
            raise UnsupportedOp(
                "with 12 intermediate tensors it must have layer normalisation and a projection, "
                "and neither an input gate nor peepholes"
            )
        if self.cell_bits != 0:
            raise UnsupportedOp(f"{cell} has the scale {cell.scale:g}; it must be 2**-15")
        if settings.cell_clip >= 1:
            self.cell_range = tuple(map(wide, INT16_RANGE))
        tensors = intermediates(node)
        sums, inputs, recurrent = ([tensors[3 * i + k] for i in FILE_ORDER[:3]] for k in range(3))
        self.input_part = _Narrowing(self.input_scales, inputs, sums)
        self.recurrent_part = _Narrowing(self.recurrent_scales, recurrent, sums)
        self.norm_scales = gate_scales(node, slots.norm_weights)
        self.norm_weights = stacked(node, slots.norm_weights, np.float32)
        self.norm_biases = self.biases.astype(np.float32) * (self.norm_scales / 1024)
        self.logistic, self.tanh, self.tanh_of_cell = _tables()
        self.projection = IntegerWeights(node, slots.projection[:1], 0, row_bits=16)
        weights = node.inputs[slots.projection[0]]
        scale = np.float32(weights.scale * 2.0**-15 / previous.scale)
        self.rescale_projection = Rescaler(scale, weights)

    def drive(self, rows: Array, aux_rows: Any) -> Array:
        return self.input_part(self.by_gate(self.input_weights(rows)))

    def sums(self, driven: Array, previous: Array) -> Array:
        products = self.by_gate(self.recurrent_weights(previous))
        return saturate(self.recurrent_part(products) + driven)

    def gates(self, sums: Array, cell: Array) -> tuple[Array, Array]:
        real = sums.astype(np.float32)
        mean = mean_in_order(real)
        variance = mean_in_order(real * real) - mean * mean
        normal = (real - mean) * (1 / np.sqrt(np.where(variance > 0, variance, np.float32(1e-8))))
        weighted = normal * self.norm_weights * self.norm_scales + self.norm_biases
        return self.activated(saturate(wide(round_half_away(weighted / np.float32(SUM_SCALE)))))

    def emit(self, cell: Array, output_gate: Array) -> Array:
        hidden = rounding_shift(output_gate * self.tanh_of_cell.take(cell), 15)
        products = self.projection(hidden) + self.projection_bias
        steps = self.rescale_projection.multiplier.apply_wide(products)
        return self.clip_projection(self.stored(steps))


class _Narrowing:
    """Takes products to the int8 scale of their own intermediates, and on to that of the sums."""

    def __init__(self, scales: Array, parts: list[TensorSpec], sums: list[TensorSpec]) -> None:
        part_scales = scales_of(parts)[:, None]
        self.to_part = Rescaler(scales / part_scales, parts[0])
        self.to_sum = Rescaler(part_scales / scales_of(sums)[:, None], sums[0])
        zero_points = wide([[part.zero_point] for part in parts])
        self.bounds = -128 - zero_points, 127 - zero_points

    def __call__(self, products: Array) -> Array:
        return self.to_sum(clamp(self.to_part(products), *self.bounds))


@cache
def _tables() -> tuple[Array, ...]:
    """The logistic of Q3, and tanh of Q3 and of Q0: float32 results, cut towards zero to Q0.

    LiteRT takes `tanhf` from the platform's C library. These are the correctly rounded values.
    """
    raw = every_value(np.int16).astype(np.float64)
    logistic = 1 / (1 + np.exp(-raw * SUM_SCALE).astype(np.float32))
    reals = logistic, np.tanh(raw * SUM_SCALE), np.tanh(raw * 2.0**-15)
    return tuple(saturate(np.trunc(x.astype(np.float32) * 32768)).astype(np.int16) for x in reals)
