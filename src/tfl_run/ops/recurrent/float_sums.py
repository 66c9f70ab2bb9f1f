"""The weighted sums that enter the gates of a float or hybrid cell."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfl_run.arrays import Array
from tfl_run.ops.node import Node
from tfl_run.ops.recurrent.slots import Slots
from tfl_run.ops.recurrent.weights import FloatWeights, stacked
from tfl_run.schema.types import FLOAT32


class FloatSums:
    """Bias, inputs and previous output, weighted and added in LiteRT's order. Gates lie in a row.

    The order matters to a hybrid cell, where a sum's last bit can move a quantised value a step.
    """

    def __init__(self, node: Node, slots: Slots, asymmetric: bool) -> None:
        for position in slots.biases + slots.states:
            node.inputs[position].require(type=FLOAT32)
        weights = partial(FloatWeights, node, asymmetric=asymmetric)
        self.input_weights = weights(slots.input_weights)
        self.aux_weights = weights(slots.aux_weights) if slots.aux_weights else None
        self.recurrent_weights: Callable[[Array], Array]
        if all(node.inputs[position].rank == 2 for position in slots.recurrent_weights):
            self.recurrent_weights = weights(slots.recurrent_weights)
        else:
            each = [
                weights([i]) if node.inputs[i].rank == 2 else _diagonal(node, i)
                for i in slots.recurrent_weights
            ]
            self.recurrent_weights = partial(_gate_by_gate, each)
        biases = stacked(node, slots.biases, np.float32).ravel()
        # Layer normalisation would undo a bias that came before it.
        self.bias = np.zeros_like(biases) if slots.norm_weights else biases

    def drive(self, rows: Array, aux_rows: Any) -> Array:
        sums = self.input_weights(rows)
        sums += self.bias
        if self.aux_weights is not None:
            sums += self.aux_weights(aux_rows)
        return sums

    def total(self, driven: Array, previous: Array) -> Array:
        sums = self.recurrent_weights(previous)
        sums += driven
        return sums


def _diagonal(node: Node, position: int) -> Callable[[Array], Array]:
    node.inputs[position].require(type=FLOAT32)  # in a hybrid operator, too
    return partial(np.multiply, node.value(position))


def _gate_by_gate(weights: Sequence[Callable[[Array], Array]], rows: Array) -> Array:
    return np.concatenate([gate(rows) for gate in weights], axis=1)
