"""Products of activations and weight matrices: float, hybrid and integer.

Each takes the matrices of several gates at once, and gives their results side by side.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfl_run.arithmetic.hybrid import quantize_rows
from tfl_run.arithmetic.products import exact_dtype
from tfl_run.arrays import Array
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.types import FLOAT32, INT8, UINT8

FLOAT_OR_HYBRID = (FLOAT32, INT8, UINT8)


class FloatWeights:
    """For float32 rows. With 8-bit weights, each row is quantised and multiplied in integers."""

    def __init__(self, node: Node, positions: Sequence[int], asymmetric: bool) -> None:
        first = node.inputs[positions[0]].require(type=FLOAT_OR_HYBRID)
        specs = [node.inputs[position].require(type=first.type) for position in positions]
        self.asymmetric = asymmetric
        self.scales = None if first.type == FLOAT32 else scales_of(specs).repeat(first.shape[0])
        dtype = np.float32 if self.scales is None else exact_dtype(first.shape[1] * 255 * 128)
        self.matrix = _packed(node, positions, dtype, None)

    def __call__(self, rows: Array) -> Array:
        if self.scales is None:
            product: Array = rows.dot(self.matrix)
            return product
        steps, row_scales = quantize_rows(rows, self.asymmetric)
        scaled: Array = steps.dot(self.matrix).astype(np.float32, copy=False)
        scaled *= row_scales * self.scales
        return scaled


class IntegerWeights:
    """For quantised rows: the exact int64 product of `rows - zero_point` and the weights."""

    def __init__(
        self,
        node: Node,
        positions: Sequence[int],
        zero_point: int,
        row_bits: int = 8,
        weight_zero_point: int = 0,
    ) -> None:
        largest_weight = 255 if node.inputs[positions[0]].type == UINT8 else 128
        depth = node.inputs[positions[0]].shape[1]
        self.dtype = exact_dtype(depth * 2**row_bits * largest_weight)
        self.zero_point = np.array(zero_point, self.dtype)
        self.matrix = _packed(node, positions, self.dtype, weight_zero_point)

    def __call__(self, rows: Array) -> Array:
        steps = rows.astype(self.dtype)
        steps -= self.zero_point
        product: Array = steps.dot(self.matrix).astype(np.int64)
        return product


def stacked(node: Node, positions: Sequence[int], dtype: Any) -> Array:
    """One row for each of these vectors."""
    return np.array([node.value(position) for position in positions], dtype)


def scales_of(specs: Sequence[TensorSpec]) -> Array:
    return np.array([spec.scale for spec in specs], np.float32)


def real_values(node: Node, position: int) -> Array:
    """Weights that a float or hybrid operator uses as floats, whatever their type."""
    spec, values = node.inputs[position].require(type=FLOAT_OR_HYBRID), node.value(position)
    return values if spec.type == FLOAT32 else values.view(np.int8) * np.float32(spec.scale)


def _packed(node: Node, positions: Sequence[int], dtype: Any, zero_point: int | None) -> Array:
    units, depth = node.inputs[positions[0]].shape
    node.reserve((len(positions) * units, depth), dtype, node.inputs[positions[0]])
    return node.pack(_side_by_side, dtype, zero_point, *map(node.value, positions))


def _side_by_side(dtype: Any, zero_point: int | None, *matrices: Array) -> Array:
    joined = np.concatenate(matrices).T
    if zero_point is None and joined.dtype == np.uint8:  # hybrid weights are signed regardless
        joined = joined.view(np.int8)
    return np.asarray(np.subtract(joined, zero_point or 0, dtype=dtype, order="C"))
