"""LSTM's BASIC kernel: one matrix for all gates, on the input and previous output end to end.

Its outputs are the new output, the new cell state, that concatenation, and the gates' sums.
"""

from typing import Any

import numpy as np

from tfl_run.arithmetic import fixed_point16
from tfl_run.arithmetic.fixed_point import wide
from tfl_run.arithmetic.fixed_point16 import multiply, rounding_shift, saturate
from tfl_run.arithmetic.rounding import saturating_cast
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, UnsupportedOp
from tfl_run.ops.node import Node
from tfl_run.ops.recurrent.activation import sigmoid
from tfl_run.ops.recurrent.lstm_integer import SUM_SCALE, integer_bits
from tfl_run.ops.recurrent.rescaler import Rescaler
from tfl_run.ops.recurrent.weights import FloatWeights, IntegerWeights
from tfl_run.schema.types import FLOAT32, INT16, INT32, UINT8

_PREVIOUS, _WEIGHTS, _BIAS, _CELL = 1, 2, 3, 4
_INPUT, _CANDIDATE, _FORGET, _OUTPUT = range(4)  # the quarters of the matrix
_CELL_BITS = 4


class BasicLstm:
    """The uint8 form has fixed formats: inputs and outputs span -1..1, and the cell state is Q4."""

    def __init__(self, node: Node) -> None:
        counts = len(node.operator.inputs), len(node.outputs)
        if counts != (5, 4):
            raise InvalidModel(
                f"it has {counts[0]} inputs and {counts[1]} outputs; the BASIC kernel takes 5 and 4"
            )
        x = node.inputs[0].require(type=(FLOAT32, UINT8), rank=2)
        self.is_float = x.type == FLOAT32
        cell_type, bias_type = (FLOAT32, FLOAT32) if self.is_float else (INT16, INT32)
        batch, units = x.shape[0], node.inputs[_PREVIOUS].require(rank=2).shape[1]
        depth = x.shape[1] + units
        node.inputs[_PREVIOUS].require(type=x.type, shape=(batch, units))
        weights = node.inputs[_WEIGHTS].require(type=x.type, shape=(4 * units, depth))
        bias = node.inputs[_BIAS].require(type=bias_type, shape=(4 * units,))
        node.inputs[_CELL].require(type=cell_type, shape=(batch, units))
        for position, width in enumerate((units, units, depth, 4 * units)):
            node.outputs[position].require(type=cell_type if position % 2 else x.type)
            node.resize_output(position, (batch, width))
        self.gate_shape = batch, 4, units
        # The state may as well be plain inputs, which the caller then feeds from the outputs.
        self.fed_back = []
        for output, position in enumerate((_PREVIOUS, _CELL)):
            if node.inputs[position].tensor.is_variable:
                node.update_input(position)
                self.fed_back.append(output)
        self.weights: FloatWeights | IntegerWeights
        if self.is_float:
            self.weights = FloatWeights(node, [_WEIGHTS], asymmetric=False)
            return
        if integer_bits(cell := node.outputs[1]) != _CELL_BITS:
            raise UnsupportedOp(f"{cell} has the scale {cell.scale:g}; it must be 2**-11")
        self.rescale = Rescaler(bias.scale / SUM_SCALE, bias)
        self.weights = IntegerWeights(node, [_WEIGHTS], 128, weight_zero_point=weights.zero_point)

    def __call__(self, *inputs: Any) -> tuple[Array, ...]:
        joined = np.concatenate([inputs[0], inputs[_PREVIOUS]], axis=1)
        sums = self.weights(joined) + inputs[_BIAS]
        if self.is_float:
            state = _float_step(sums.reshape(self.gate_shape), inputs[_CELL])
        else:
            sums = saturating_cast(self.rescale.ties_upward(sums), np.int16)
            state = _fixed_point_step(sums.reshape(self.gate_shape), inputs[_CELL])
        return *state, joined, sums, *[state[output] for output in self.fed_back]


def _float_step(sums: Array, cell: Array) -> tuple[Array, Array]:
    gates = sigmoid(sums)
    cell = gates[:, _INPUT] * np.tanh(sums[:, _CANDIDATE]) + gates[:, _FORGET] * cell
    return gates[:, _OUTPUT] * np.tanh(cell), cell


def _fixed_point_step(sums: Array, cell: Array) -> tuple[Array, Array]:
    tanh = fixed_point16.tanh_table(3)
    gates = wide(fixed_point16.logistic_table().take(sums))
    admitted = multiply(gates[:, _INPUT], tanh.take(sums[:, _CANDIDATE]))
    cell = saturate(rounding_shift(admitted, _CELL_BITS) + multiply(gates[:, _FORGET], cell))
    hidden = multiply(gates[:, _OUTPUT], tanh.take(saturating_cast(2 * cell, np.int16)))
    return saturating_cast(rounding_shift(hidden, 8) + 128, np.uint8), cell.astype(np.int16)
