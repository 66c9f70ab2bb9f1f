"""Dense layers as matrix products, for those that no replay holds: with weights that come with each
run or stay in the file, with hybrid arithmetic, or without an epilogue."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfl_run.arithmetic.requantization import Requantization
from tfl_run.arrays import Array
from tfl_run.backends.numpy.context import SMALL_WEIGHTS, LoweringContext
from tfl_run.backends.numpy.epilogues import integer_epilogues
from tfl_run.backends.numpy.integer_gemm import exact_dtype, integer_weights
from tfl_run.backends.numpy.maps import clamp_for
from tfl_run.backends.numpy.quantizing import row_quantizer
from tfl_run.backends.numpy.replay import Replay
from tfl_run.backends.numpy.weight_tiles import WeightTiles
from tfl_run.interpreter.step import Invoke
from tfl_run.ops.forms.form import Form
from tfl_run.ops.forms.linear import Linear
from tfl_run.ops.forms.view import Permute, swapped


def matrix_layer(layer: Linear, context: LoweringContext) -> tuple[Invoke, Sequence[Form]]:
    x, weights = layer.operands
    largest = _largest_step(x, layer.input_zero_point)
    if layer.hybrid:
        largest = 255 if layer.hybrid.asymmetric else 127
    bound = layer.depth * largest * _largest_step(weights, layer.weight_zero_point)
    is_exact = weights.dtype.kind != "f" and _block_scales(layer) is None
    dtype = exact_dtype(bound) if is_exact else np.dtype(np.float32)
    context.node.reserve(layer.shape, dtype, "the accumulators")
    multiply: Invoke
    if weights not in context.fixed:
        multiply, operands = _by_any(layer, dtype), [x, _transposed(weights)]
    elif weights.size == layer.channels * layer.depth and context.stays_stored(weights):
        multiply, operands = WeightTiles(layer, context, _block_scales(layer)), [x]
    else:
        details = layer.weight_zero_point, _block_scales(layer), dtype, largest
        matrix = context.shared(_copied, context.constant(weights), *details)
        multiply, operands, dtype = _by_constant(x, matrix), [x], matrix.dtype
    if layer.hybrid:
        return hybrid(layer, multiply, float_ending(layer)), operands
    if x.dtype == np.float32:
        ending = float_ending(layer)
        return (lambda *values: ending(multiply(*values))) if ending else multiply, operands
    zero_point, store = (
        np.array(layer.input_zero_point, dtype),
        _integer_ending(layer, bound, dtype),
    )

    def on_integers(x: Array, *others: Array) -> Array:
        steps = x.astype(dtype)
        steps -= zero_point
        return store(multiply(steps, *others))

    return on_integers, operands


def _block_scales(layer: Linear) -> Array | None:
    scales = layer.hybrid.weight_scales if layer.hybrid else None
    return scales if scales is not None and scales.ndim == 2 else None


def _largest_step(form: Form, zero_point: int) -> int:
    if form.dtype.kind == "f":
        return 1
    ends = np.iinfo(form.dtype)
    return max(int(ends.max) - zero_point, zero_point - int(ends.min))


def _copied(
    stored: Array, zero_point: int, scales: Array | None, dtype: Any, largest: int
) -> Array:
    """The weights' own values may allow a narrower type than their worst case does."""
    if dtype != np.float32:
        rows = stored.reshape(-1, stored.shape[-1])
        dtype = integer_weights(rows, zero_point, -largest, largest).dtype
    return _widened(stored, zero_point, scales, dtype)


def _widened(stored: Array, zero_point: int, scales: Array | None, dtype: Any) -> Array:
    """[..., depth, channel], in the type to sum in. Blocks' scales go into the weights."""
    if stored.dtype == dtype and stored.size > SMALL_WEIGHTS:
        return stored.swapaxes(-1, -2)
    if scales is not None:
        real = stored.reshape(*scales.shape, -1) * scales.astype(np.float32)[..., None]
        stored = real.reshape(stored.shape)
    return np.asarray(np.subtract(stored.swapaxes(-1, -2), zero_point, dtype=dtype, order="C"))


def _by_constant(x: Form, matrix: Array) -> Invoke:
    if x.rank == 2 == matrix.ndim:
        return lambda rows: rows.dot(matrix)
    if matrix.size != matrix.shape[-2] * matrix.shape[-1]:
        return lambda rows: rows @ matrix
    # `matmul` takes matrices one by one, and does outer products without BLAS.
    depth, channels = matrix.shape[-2:]
    shape = (*(1,) * (matrix.ndim - x.rank), *x.shape[:-1], channels)
    return lambda rows: rows.reshape(-1, depth).dot(matrix.reshape(depth, channels)).reshape(shape)


def _transposed(weights: Form) -> Form:
    """Mostly they have only just been transposed."""
    turned = swapped(weights)
    is_undone = isinstance(weights, Permute) and turned.axes == weights.axes
    return weights.operands[0] if is_undone else turned


def _by_any(layer: Linear, dtype: Any) -> Invoke:
    """It takes the weights as [..., depth, channel]."""
    (x, weights), zero_point = layer.operands, layer.weight_zero_point
    if weights.dtype != dtype:
        scales = _block_scales(layer)
        return lambda rows, w: rows @ _widened(w.swapaxes(-1, -2), zero_point, scales, dtype)
    depth, shape, matrix = layer.depth, layer.shape, (layer.depth, layer.channels)
    if weights.size == layer.channels * depth and (depth == 1 or x.size > x.shape[-2] * depth):
        return lambda rows, w: rows.reshape(-1, depth).dot(w.reshape(matrix)).reshape(shape)
    return np.matmul


def hybrid(layer: Linear, multiply: Invoke, ending: Callable[[Array], Array] | None) -> Invoke:
    """`multiply` takes the quantised input as whole float32 numbers, and any other operand."""
    assert layer.hybrid is not None
    quantize, scales = row_quantizer(layer), layer.hybrid.weight_scales
    weight_scale = 1.0 if scales.ndim == 2 else scales.item() if len(scales) == 1 else scales

    def run(x: Array, *others: Array) -> Array:
        steps, scale = quantize(x)
        y: Array = multiply(steps, *others).astype(np.float32, copy=False)
        y *= scale * weight_scale
        return ending(y) if ending else y

    return run


def float_ending(layer: Linear) -> Callable[[Array], Array] | None:
    """Adds the bias and clamps, in place."""
    bias = layer.bias if layer.bias is not None and layer.bias.any() else None
    if not isinstance(layer.epilogue, tuple):
        return None if bias is None else lambda y: np.add(y, bias, y)
    low, high = (np.array(end, np.float32) for end in layer.epilogue)
    clamp = clamp_for(low, high, layer.size)
    if bias is None:
        return lambda y: clamp(y, low, high, y)
    return lambda y: clamp(np.add(y, bias, y), low, high, y)


def _integer_ending(layer: Linear, bound: int, dtype: Any) -> Callable[[Array], Array]:
    offsets = np.zeros(layer.channels, np.int64) + (0 if layer.bias is None else layer.bias)
    if isinstance(layer.epilogue, Requantization):
        epilogues = integer_epilogues(
            layer.epilogue, offsets, np.full(layer.channels, float(bound))
        )
        return Replay([epilogues(layer.size).whole], layer.shape, dtype, layer.dtype)
    if layer.bias is None and bound < 2**31:
        return lambda sums: sums.astype(layer.dtype)
    return lambda sums: (sums.astype(np.int64) + offsets).astype(layer.dtype)
