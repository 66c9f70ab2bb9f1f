"""TFLite Micro's integer LSTM, which is also the only one with int16 inputs and outputs.

It is made of that runtime's ordinary operators: FULLY_CONNECTED, MUL, and the interpolated
LOGISTIC and TANH. It has all four gates and none of the optional parts.
"""

from functools import cache
from typing import Any

import numpy as np

from tfl_run.arithmetic.fixed_point import wide
from tfl_run.arithmetic.fixed_point16 import saturate
from tfl_run.arithmetic.multiplier import Multiplier
from tfl_run.arithmetic.sigmoid import UNIT, logistic_int16, tanh_int16
from tfl_run.arithmetic.tables import every_value
from tfl_run.arrays import Array
from tfl_run.ops.node import Node
from tfl_run.ops.recurrent.lstm_integer import SUM_SCALE, QuantizedLstmCell, specs
from tfl_run.ops.recurrent.recurrence import Settings
from tfl_run.ops.recurrent.rescaler import Rescaler
from tfl_run.ops.recurrent.slots import Slots
from tfl_run.schema.types import INT16


class MicroLstmCell(QuantizedLstmCell):
    scale_precision = np.float64

    @staticmethod
    def can_run(slots: Slots) -> bool:
        extras = slots.peepholes + slots.norm_weights + slots.projection
        return len(slots.input_weights) == 4 and not extras

    def __init__(self, node: Node, slots: Slots, settings: Settings) -> None:
        super().__init__(node, slots, settings)
        x, (previous, cell) = node.inputs[0], specs(node, slots.states)
        self.apply = Multiplier.apply_wide if x.type == INT16 else Multiplier.apply
        self.input_multiplier = Rescaler(self.input_scales / SUM_SCALE, x).multiplier
        self.recurrent_multiplier = Rescaler(self.recurrent_scales / SUM_SCALE, previous).multiplier
        self.rescale_forget = Rescaler(2.0**-15, cell)
        self.rescale_admit = Rescaler(2.0**-30 / cell.scale, cell)
        self.rescale_hidden = Rescaler(2.0**-30 / previous.scale, previous)
        if settings.cell_clip:  # even one that is less than a step
            limit = int(min(settings.cell_clip / cell.scale, 32767))
            self.cell_range = wide(-limit), wide(limit)
        self.logistic = _table(logistic_int16, 3)
        self.tanh = _table(tanh_int16, 3)
        self.tanh_of_cell = _table(tanh_int16, self.cell_bits)

    def drive(self, rows: Array, aux_rows: Any) -> Array:
        products = self.by_gate(self.input_weights(rows)) + self.biases
        return saturate(self.apply(self.input_multiplier, products))

    def sums(self, driven: Array, previous: Array) -> Array:
        products = self.by_gate(self.recurrent_weights(previous))
        return saturate(saturate(self.apply(self.recurrent_multiplier, products)) + driven)

    def gates(self, sums: Array, cell: Array) -> tuple[Array, Array]:
        return self.activated(sums)

    def to_cell(self, kept: Array, admitted: Array) -> Array:
        return wide(self.rescale_forget(kept) + self.rescale_admit(admitted))

    def emit(self, cell: Array, output_gate: Array) -> Array:
        return self.stored(self.rescale_hidden(output_gate * self.tanh_of_cell.take(cell)))


@cache
def _table(function: Any, integer_bits: int) -> Array:
    """For every int16 in Q`integer_bits`, rounded to the function's own unit with ties upward."""
    arguments = ((wide(every_value(np.int16)) * UNIT << integer_bits) + 2**14) >> 15
    table: Array = function(arguments).astype(np.int16)
    return table
