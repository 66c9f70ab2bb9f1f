"""Turn a `Layer` into a function: pack its weights, and join a summation to a finisher."""

from collections.abc import Callable

import numpy as np

from tfl_run.arithmetic.hybrid import quantize_row, quantize_rows
from tfl_run.arithmetic.products import IntegerWeights, integer_weights
from tfl_run.arrays import Array, Shape
from tfl_run.ops.neural.finishing import (
    Finisher,
    Finishers,
    activator,
    float_finishers,
    integer_finishers,
)
from tfl_run.ops.neural.layer import Hybrid, Layer
from tfl_run.ops.neural.summing import summation_for
from tfl_run.ops.neural.tape import Tape, aligned
from tfl_run.ops.node import Node, TensorSpec

_SMALL_WEIGHTS = 2**18  # these are copied to the layout that BLAS packs fastest


class _Packing:
    """For `node.pack`. All are equal, since an operator's layers differ only in their windows."""

    def __init__(self, layer: Layer, x: TensorSpec) -> None:
        self._layer, self._dtype = layer, x.dtype

    def __call__(self, *constants: Array) -> tuple[Array, Finishers]:
        """Large weights keep the file's layout, and float ones its memory."""
        steps, finishers = self._pack()
        return (aligned(steps.T).T if steps.size <= _SMALL_WEIGHTS else steps), finishers

    def _pack(self) -> tuple[Array, Finishers]:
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
            return self._integers(-largest, largest).steps, lambda size: Finisher()
        steps = np.require(layer.weights.reshape(layer.channels, -1), requirements=["C", "A"])
        return steps, float_finishers(layer.bias, layer.activation)

    def _integers(self, lowest: int, highest: int) -> IntegerWeights:
        return integer_weights(self._layer.weights, self._layer.weight_zero_point, lowest, highest)

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Packing)


def evaluator(node: Node, layer: Layer, position: int = 0) -> Callable[..., Array]:
    """An `invoke` that takes the input at `position` to the node's first output, which must have
    been resized and must not be empty."""
    x, output = node.inputs[position], node.outputs[0]
    constants = [spec.value for spec in node.inputs.specs if spec is not None and spec is not x]
    steps, finishers = node.pack(_Packing(layer, x), *constants)
    if layer.hybrid and not layer.window and x.size == layer.depth and steps.dtype == np.float32:
        return _hybrid_row(layer, layer.hybrid, steps.T, output.shape)
    stage = summation_for(layer)(node, layer, x.shape, steps, finishers(output.size))
    if layer.hybrid is None:
        return Tape([stage], x.shape, x.dtype, output.dtype, position)
    return _hybrid(layer, layer.hybrid, Tape([stage], x.shape, x.dtype, output.dtype), position)


def _hybrid(layer: Layer, hybrid: Hybrid, accumulate: Tape, position: int) -> Callable[..., Array]:
    activate = activator(layer.bias, layer.activation, curves=not layer.window)

    def evaluate(*inputs: Array) -> Array:
        x = inputs[position]
        rows = x.reshape(len(x), -1) if layer.window else x.reshape(-1, layer.depth)
        steps, scales = quantize_rows(rows, hybrid.asymmetric)
        y = accumulate(steps.reshape(x.shape))
        by_row = y.reshape(len(rows), -1, layer.channels)
        by_row *= scales[:, None] * hybrid.weight_scales
        return activate(y)

    return evaluate


def _hybrid_row(layer: Layer, hybrid: Hybrid, matrix: Array, shape: Shape) -> Callable[..., Array]:
    """One row, as in text and streaming models, where only the number of calls matters."""
    activate = activator(layer.bias.reshape(shape), layer.activation, curves=True)
    row, scales, asymmetric = (*shape[:-1], layer.depth), hybrid.weight_scales, hybrid.asymmetric
    weight_scale = scales.item() if len(scales) == 1 else scales.reshape(shape)

    def evaluate(x: Array, *_: object) -> Array:
        steps, scale = quantize_row(x if x.shape == row else x.reshape(row), asymmetric)
        y = steps.dot(matrix) if len(row) <= 2 else steps @ matrix
        y *= weight_scale * scale
        return activate(y)

    return evaluate
