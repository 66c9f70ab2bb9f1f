"""MEAN, SUM and the REDUCE family: fold the axes that the second input names."""

import math
from functools import partial
from typing import Any

import numpy as np

from tfl_run.arithmetic import fixed_point
from tfl_run.arithmetic.fixed_point import wide
from tfl_run.arithmetic.multiplier import Multiplier
from tfl_run.arrays import Array, Shape
from tfl_run.errors import InvalidModel
from tfl_run.ops.indexing import resolve_axis
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.math.elementwise import QUANTIZED, require_alike, single
from tfl_run.ops.math.rescaling import multiplier_for, rescaling, storing
from tfl_run.ops.math.tabulation import Function
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options
from tfl_run.schema.types import BOOL, FLOAT32, INT32, INT64

_NUMBERS = (FLOAT32, *QUANTIZED, INT32, INT64)


class Reduction(Kernel):
    axes: tuple[int, ...]
    """Ascending, each once."""
    count: int
    """How many values go into each result."""

    def init(self, options: Options) -> None:
        self.keep_dims = options.flag("keep_dims")

    def prepare(self, node: Node) -> None:
        x, output = node.inputs[0], node.outputs[0]
        require_alike(x, output)
        node.inputs[1].require(type=INT32)
        named = set(node.value(1).reshape(-1).tolist()) if x.rank else set()
        self.axes = tuple(sorted({resolve_axis(axis, x.rank) for axis in named}))
        self.count = math.prod(x.shape[axis] for axis in self.axes)
        if self.keep_dims:
            shape = tuple(1 if i in self.axes else size for i, size in enumerate(x.shape))
        else:
            shape = tuple(size for i, size in enumerate(x.shape) if i not in self.axes)
        node.resize_output(0, shape)
        if x.size == 0:
            node.set_output(0, np.full(shape, self.of_nothing(node), output.dtype))
            return
        fold = self.folding(node)
        if x.rank:
            self.invoke = lambda values, _: fold(values).reshape(shape)
        else:
            self.invoke = lambda values, _: fold(values.reshape(1)).reshape(shape)

    def of_nothing(self, node: Node) -> Any:
        """The result for an empty input."""
        return 0

    def folding(self, node: Node) -> Function:
        """From the input to an array of the results in order, of any shape."""
        raise NotImplementedError

    def with_ufunc(self, ufunc: np.ufunc, dtype: Any, **keywords: Any) -> Function:
        return partial(ufunc.reduce, axis=self.axes, dtype=dtype, keepdims=True, **keywords)

    def summing(self, node: Node, dtype: Any) -> Function:
        """Neighbouring float32 axes go to BLAS, which short rows slow down far less than `add`."""
        shape, axes = node.inputs[0].shape, self.axes
        if dtype != np.float32 or not axes or axes[-1] - axes[0] >= len(axes):
            return self.with_ufunc(np.add, dtype)
        node.reserve((self.count,), np.float32)
        ones, inner = np.ones(self.count, np.float32), math.prod(shape[axes[-1] + 1 :])
        rows: Shape = (-1, self.count)
        if inner == 1:
            return lambda x: x.astype(np.float32, copy=False).reshape(rows).dot(ones)
        return lambda x: ones @ x.astype(np.float32, copy=False).reshape(*rows, inner)


@builtin("SUM", inputs=2, types=(*_NUMBERS, BOOL))
class Sum(Reduction):
    input_zero_point: int
    output_zero_point: int
    multiplier: Multiplier
    """From the sum of the values' distances from their zero point to the output's steps."""

    def folding(self, node: Node) -> Function:
        x, output = node.inputs[0], node.outputs[0]
        if x.type not in QUANTIZED:
            return self.plain(node)
        self.multiplier = self.adjusted(multiplier_for(x.scale / output.scale, output))
        is_exact_in_float32 = self.count * 2**x.type.bits <= 2**24
        add = self.summing(node, np.float32 if is_exact_in_float32 else np.int64)
        offset, rescale = wide(x.zero_point * self.count), rescaling(self.multiplier, output)
        return lambda values: rescale(add(values).astype(np.int64) - offset)

    def plain(self, node: Node) -> Function:
        return self.summing(node, node.inputs[0].dtype)

    def adjusted(self, multiplier: Multiplier) -> Multiplier:
        return multiplier


@builtin("MEAN", inputs=2, types=_NUMBERS)
class Mean(Sum):
    def of_nothing(self, node: Node) -> Any:
        return np.nan if node.inputs[0].type == FLOAT32 else 0

    def plain(self, node: Node) -> Function:
        dtype = node.inputs[0].dtype
        if dtype == np.float32:
            add, divisor = self.summing(node, dtype), single(self.count)
            return lambda x: add(x) / divisor
        add, count = self.summing(node, np.int64), wide(self.count)

        def mean_towards_zero(x: Array) -> Array:
            total = add(x)
            return np.asarray((total - np.fmod(total, count)) // count, dtype)

        return mean_towards_zero

    def adjusted(self, multiplier: Multiplier) -> Multiplier:
        """Divided by the count: the significand gains the count's bits, and the rest is cut off."""
        significand, shift = map(int, multiplier)
        bits = min(self.count.bit_length() - 1, 32, 31 + shift)
        return Multiplier(wide((significand << bits) // self.count), wide(shift - bits))


@builtin("REDUCE_PROD", inputs=2, types=(*_NUMBERS, BOOL))
class Product(Reduction):
    def of_nothing(self, node: Node) -> Any:
        output = node.outputs[0]
        if not _is_quantized(node.inputs[0]):
            return 1
        return storing(output)(wide([min(round(1 / output.scale), 2**31)]))[0]

    def folding(self, node: Node) -> Function:
        """Each of n quantised factors is scaled by input scale / (output scale)**(1/n).

        Every partial product is rounded, so the factors must be taken one after the other.
        """
        x, output = node.inputs[0], node.outputs[0]
        if not _is_quantized(x):
            return self.with_ufunc(np.multiply, x.dtype)
        multiplier = multiplier_for(x.scale / output.scale ** (1 / self.count), output)
        significand = int(multiplier.short_significand)
        bits = 15 - int(multiplier.shift)
        if bits < 1:
            raise InvalidModel(f"the scale of {output}, {output.scale:g}, is too small for {x}")
        zero_point, store, axes = x.zero_point, storing(output), self.axes

        def scale(product: Array) -> Array:
            return fixed_point.saturate((product * significand + 2 ** (bits - 1)) >> bits)

        def multiply(values: Array) -> Array:
            in_front = np.moveaxis(values, axes, range(len(axes)))
            factors = wide(in_front).reshape(self.count, -1) - zero_point
            product = factors[0]
            for factor in factors[1:]:
                product = scale(product * factor)
            return store(scale(product))

        return multiply


def _is_quantized(x: TensorSpec) -> bool:
    return x.type in QUANTIZED and x.quantization is not None


@builtin("REDUCE_MAX", inputs=2, types=(*_NUMBERS, BOOL))
@builtin("REDUCE_MIN", inputs=2, types=(*_NUMBERS, BOOL))
@builtin("REDUCE_ANY", inputs=2, types=(BOOL,))
@builtin("REDUCE_ALL", inputs=2, types=(BOOL,))
class Extreme(Reduction):
    """The search starts from the type's far finite end, and passes over NaNs."""

    def of_nothing(self, node: Node) -> Any:
        dtype, seeks_highest = node.inputs[0].dtype, _seeks_highest(node)
        if dtype.kind == "b":
            return not seeks_highest
        bounds = np.finfo(np.float32) if dtype.kind == "f" else np.iinfo(dtype)
        return bounds.min if seeks_highest else bounds.max

    def folding(self, node: Node) -> Function:
        x, output = node.inputs[0], node.outputs[0]
        if _is_quantized(x) and (x.scale, x.zero_point) != (output.scale, output.zero_point):
            raise InvalidModel(f"{output} must have the scale and the zero point of {x}")
        ufunc = np.fmax if _seeks_highest(node) else np.fmin
        if len(self.axes) == x.rank:  # here LiteRT starts from the first value
            return self.with_ufunc(ufunc, x.dtype)
        return self.with_ufunc(ufunc, x.dtype, initial=self.of_nothing(node))


def _seeks_highest(node: Node) -> bool:
    return node.name in ("REDUCE_MAX", "REDUCE_ANY")
