"""Turn a `Layer` into a function: pack its weights, and join a summation to a finisher."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tfl_run.arithmetic.hybrid import quantize_row, quantize_rows
from tfl_run.arithmetic.products import IntegerWeights, integer_weights
from tfl_run.arrays import Array, Shape
from tfl_run.ops.neural.finishing import Finishers, float_finishers, integer_finishers
from tfl_run.ops.neural.layer import Hybrid, Layer
from tfl_run.ops.neural.summing import Rows, Summation, block_sizes, blocks, summation_for
from tfl_run.ops.node import Node, TensorSpec

Evaluate: TypeAlias = Callable[..., Array]
"""Takes the input. It ignores further arguments, so it can serve as a kernel's `invoke`."""

_SMALL_PRODUCT = 4096  # sums; below this, `dot` is the quicker call although it clears its result
_CURVES: dict[str, Callable[[Array], Array]] = {
    "TANH": np.tanh,
    "SIGN_BIT": lambda y: np.signbit(y).astype(np.float32),
}


class _Packing:
    """For `node.pack`. All are equal, since an operator's layers differ only in their windows."""

    def __init__(self, layer: Layer, x: TensorSpec) -> None:
        self._layer, self._dtype = layer, x.dtype

    def __call__(self, *constants: Array) -> tuple[Array, Finishers]:
        layer = self._layer
        if layer.requantization is not None:
            bounds = np.iinfo(self._dtype)
            # The stored input is multiplied as it is, and its zero point's share joins the bias.
            subtracted = layer.input_zero_point if layer.transposed else 0
            packed = self._integers(bounds.min - subtracted, bounds.max - subtracted)
            offsets = layer.bias - (layer.input_zero_point - subtracted) * packed.totals
            return packed.steps, integer_finishers(layer.requantization, offsets, packed.reach)
        if layer.hybrid is not None:
            largest = 255 if layer.hybrid.asymmetric else 127
            return self._integers(-largest, largest).steps, lambda shape: np.asarray
        steps = np.require(layer.weights.reshape(layer.channels, -1), requirements=["C", "A"])
        return steps, float_finishers(layer.bias, layer.activation)

    def _integers(self, lowest: int, highest: int) -> IntegerWeights:
        return integer_weights(self._layer.weights, self._layer.weight_zero_point, lowest, highest)

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Packing)


def evaluator(node: Node, layer: Layer, x: TensorSpec) -> Evaluate:
    """The function from `x` to the node's first output, which must be resized and not empty."""
    output = node.outputs[0]
    constants = [spec.value for spec in node.inputs.specs if spec is not None and spec is not x]
    steps, finishers = node.pack(_Packing(layer, x), *constants)
    summation = summation_for(layer)(node, layer, x.shape, steps, layer.input_zero_point)
    if layer.hybrid is None:
        return _in_blocks(summation, finishers, layer.channels, output.shape, output.dtype)
    count = x.shape[0] if layer.window else x.size // layer.depth
    if count == 1 and not layer.window and steps.dtype == np.float32:
        return _hybrid_row(layer, layer.hybrid, steps.T, output.shape)
    shape = (count, output.size // count // layer.channels, layer.channels)
    accumulate = _in_blocks(summation, finishers, layer.channels, shape, output.dtype)
    return _hybrid(layer, layer.hybrid, accumulate, count, output.shape)


def _in_blocks(
    summation: Summation, finishers: Finishers, channels: int, shape: Shape, dtype: Any
) -> Evaluate:
    grid, most, load, sums = (
        summation.grid,
        summation.pixels_in_block,
        summation.load,
        summation.sums,
    )
    sizes = block_sizes(grid, most)
    by_shape = {s: finishers(s) for s in (summation.sums_shape(size, channels) for size in sizes)}

    def block_by_block(x: Array, *_: object) -> Array:
        source, y = load(x), np.empty(shape, dtype)
        flat, start = y.reshape(-1), 0
        for block in blocks(grid, most):
            values = sums(source[block])
            end = start + values.size
            flat[start:end] = by_shape[values.shape](values).reshape(-1)
            start = end
        return y

    if math.prod(grid) > most:
        return block_by_block
    ((sums_shape, finish),) = by_shape.items()

    def at_once(x: Array, *_: object) -> Array:
        return finish(sums(load(x))).astype(dtype, copy=False).reshape(shape)

    if not isinstance(summation, Rows) or math.prod(shape) > _SMALL_PRODUCT:
        return at_once
    matrix = summation.matrix
    rows, summed = (grid[0], len(matrix)), matrix.dtype

    def small_product(x: Array, *_: object) -> Array:
        x = x if x.shape == rows else x.reshape(rows)
        y = finish((x if x.dtype is summed else x.astype(summed)).dot(matrix))
        y = y if y.dtype is dtype else y.astype(dtype)
        return y if shape == sums_shape else y.reshape(shape)

    return small_product


def _activated(layer: Layer, shape: Shape) -> Callable[[Array], Array]:
    """Hybrid dense layers alone may end in a curve."""
    curve = None if layer.window else _CURVES.get(layer.activation)
    if curve is None:
        return float_finishers(layer.bias, layer.activation)(shape)
    finish = float_finishers(layer.bias, "NONE")(shape)
    return lambda sums: curve(finish(sums))


def _hybrid(
    layer: Layer, hybrid: Hybrid, accumulate: Evaluate, count: int, shape: Shape
) -> Evaluate:
    finish = _activated(layer, shape)

    def evaluate(x: Array, *_: object) -> Array:
        steps, scales = quantize_rows(x.reshape(count, -1), hybrid.asymmetric)
        y = accumulate(steps.reshape(x.shape))
        y *= scales[:, None] * hybrid.weight_scales
        return finish(y.reshape(shape))

    return evaluate


def _hybrid_row(layer: Layer, hybrid: Hybrid, matrix: Array, shape: Shape) -> Evaluate:
    finish, asymmetric = _activated(layer, shape), hybrid.asymmetric
    row, scales = (*shape[:-1], layer.depth), hybrid.weight_scales
    weight_scale = scales.item() if len(scales) == 1 else scales.reshape(shape)

    def evaluate(x: Array, *_: object) -> Array:
        steps, scale = quantize_row(x if x.shape == row else x.reshape(row), asymmetric)
        y = steps.dot(matrix) if len(row) <= 2 else steps @ matrix
        y *= weight_scale * scale
        return finish(y)

    return evaluate
