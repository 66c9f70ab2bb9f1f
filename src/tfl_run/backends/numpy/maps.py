"""Maps: as look-ups where their operands have few values, and with long rows for NumPy's loops."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tfl_run.arithmetic.affine import quantize
from tfl_run.arithmetic.requantization import store
from tfl_run.arithmetic.rounding import clip
from tfl_run.arithmetic.tables import look_up
from tfl_run.arrays import Array, Shape
from tfl_run.backends.numpy.context import LoweringContext
from tfl_run.backends.numpy.rescaling import is_rescaling, lowered_rescaling, quickest
from tfl_run.backends.rewriting import table_of
from tfl_run.ops.forms.form import Constant, Form
from tfl_run.ops.forms.map import Cast, Clamped, Function, Map, leak
from tfl_run.ops.forms.reduce import Reduce

_LARGE_FROM = 2048  # elements of a result, to pay for a table of 65,536 entries or for long rows
_LARGEST_ROW = 16384  # elements of a repeated constant, which should stay in the cache
_LONG_ROW = 256  # one of this length gains too little to be repeated for each plan
_BYTE = np.array(256, np.uint16)
_MANY = 8192  # values, on which one pass costs more than two calls
_LARGEST = np.finfo(np.float32).max
_ZERO, _INFINITY = np.array(0, np.float32), np.array(np.inf, np.float32)


def lowered(form: Map, context: LoweringContext) -> tuple[Function, Sequence[Form]]:
    if form.dtype.kind != "f" and (leaves := _table_leaves(form, context)):
        function = _looking_up(context.shared(table_of, form, leaves, quickest), leaves, form.shape)
        return function, _with_long_rows(leaves, form, context)
    function, (x, *others) = form.function, form.operands
    if not form.shape:
        return _on_scalars(form), form.operands
    if form.size == 1 and form.dtype == x.dtype == np.int64 and not others:
        # Arithmetic on one int64 is ten times as quick on a NumPy scalar as on an array.
        rank = form.rank
        return lambda x: np.array(function(x.flat[0]), np.int64, ndmin=rank), [x]
    if isinstance(function, partial):
        if function.func is quantize:
            from tfl_run.backends.numpy.quantizing import quantizer

            function = quantizer(**function.keywords)
        elif function.func is store and is_rescaling(x) and context.readers[x] == 1:
            return lowered_rescaling(x, context.shared, **function.keywords)
    elif is_rescaling(form):
        return lowered_rescaling(form, context.shared)
    elif function is leak and (slope := others[0].value) is not None and np.isfinite(slope).all():
        function = _leak_gently if slope.max() <= 1 and slope.all() else _leak  # inf * 0 is NaN
    if isinstance(function, Clamped):
        function = _clamping(function, form)
    operands = _with_long_rows(form.operands, form, context)
    if _may_overwrite(form, context):
        return lambda x, *others: form.function(x, *others, out=x), operands
    return function, operands


def _may_overwrite(form: Map, context: LoweringContext) -> bool:
    """Whether the first operand is a large new array that nothing reads after this ufunc."""
    x, last = form.operands[0], form.operands[-1]
    if not (isinstance(x, Map) and x.size >= _MANY and x not in context.fixed):
        return False
    are_ufuncs = isinstance(x.function, np.ufunc) and isinstance(form.function, np.ufunc)
    is_folded_first = isinstance(last, Reduce) and last.operands[0] is x
    fits = x.shape == form.shape and x.dtype == form.dtype == np.float32
    return are_ufuncs and fits and context.readers[x] == 1 + is_folded_first


def _table_leaves(form: Map, context: LoweringContext) -> list[Form]:
    """The integers, of one or two bytes in all, from which Maps alone lead to this one."""
    leaves: dict[Form, None] = {}
    inner, pending = [], [form]
    while pending:
        inner.append(part := pending.pop())
        for x in part.operands:
            if x in context.fixed and x.size <= 1:
                continue
            if isinstance(x, Map) and context.readers[x] == 1:
                pending.append(x)
            elif x.dtype.kind in "iu" and x.dtype.itemsize <= 2:
                leaves[x] = None
            else:
                return []
    width = sum(x.dtype.itemsize for x in leaves)
    is_one_call = len(inner) == 1 and isinstance(form.function, np.ufunc | Cast)
    if is_one_call or width > (2 if form.size >= _LARGE_FROM else 1):
        return []
    return list(leaves)


def _looking_up(table: Array, leaves: Sequence[Form], shape: Shape) -> Function:
    if len(leaves) == 2:
        return lambda a, b: table.take(_pair_index(a, b)).reshape(shape)
    if not leaves[0].dtype.itemsize == table.itemsize == 1:
        if leaves[0].shape == shape != ():
            return table.take  # a negative index counts from the end, just as its bits do
        return lambda x: np.asarray(look_up(table, x)).reshape(shape)
    codes, dtype = table.tobytes(), table.dtype
    if codes == bytes(range(128, 256)) + bytes(range(128)) and leaves[0].shape == shape != ():
        top_bit = np.array(128, np.uint8)  # between int8 and uint8 at one scale
        return lambda x: (x.view(np.uint8) ^ top_bit).view(dtype)
    # From bytes to bytes, Python's `translate` takes half the time of NumPy's `take`.
    return lambda x: np.ndarray(shape, dtype, bytearray(x.data).translate(codes))


def _pair_index(a: Array, b: Array) -> Any:
    index = np.multiply(a.view(np.uint8), _BYTE, dtype=np.uint16)
    return index + b.view(np.uint8)


def _on_scalars(form: Map) -> Function:
    """A ufunc gives a scalar at rank 0. Other functions need arrays for their later steps."""
    function, dtype, (x, *others) = form.function, form.dtype, form.operands
    if isinstance(function, np.ufunc) and [x.dtype] == [other.dtype for other in others]:
        return lambda a, b: np.asarray(function(a, b), dtype)
    return form.evaluate


def _clamping(clamped: Clamped, form: Map) -> Function:
    low, high, function = clamped.low, clamped.high, clamped.function
    if function is None:
        return lambda x: clip(x, low, high)
    hold = clamp_for(low, high, form.size)
    return lambda a, b: hold(y := function(a, b), low, high, y)


def clamp_for(low: Array, high: Array, size: int) -> Function:
    """`clip`, for use in place on so many values, which lie side by side in any order."""
    is_widest = low.dtype == np.float32 and -low == high == _LARGEST if size >= _MANY else False
    return _clip_if_infinite if is_widest else clip


def _clip_if_infinite(y: Array, low: Array, high: Array, out: Array) -> Any:
    """BLAS sums the squares in half the time that clipping takes."""
    flat = y.ravel("K")
    return y if flat.dot(flat) < np.inf else clip(y, low, high, out)


def _leak(x: Array, slope: Array) -> Array:
    """`leak` for finite slopes. Its `where` takes several times as long."""
    below: Array = clip(x, -_INFINITY, _ZERO)
    below *= slope
    below += clip(x, _ZERO, _INFINITY)
    return below


def _leak_gently(x: Array, slope: Array) -> Array:
    """The same for slopes up to 1, where the wanted piece is the higher one."""
    sloped: Array = x * slope
    return np.maximum(sloped, x, out=sloped)


def _with_long_rows(
    operands: Sequence[Form], form: Map, context: LoweringContext
) -> Sequence[Form]:
    """Repeat a constant for each channel along the width, so that NumPy's inner loop is long."""
    if form.rank < 3 or form.size < _LARGE_FROM:
        return operands
    width, channels = row = form.shape[-2:]
    if not 1 < channels < _LONG_ROW or width * channels > _LARGEST_ROW:
        return operands
    return [
        Constant(context.shared(_tiled, x.value, row))
        if x.is_constant and x.shape[-1:] == (x.size,) == (channels,)
        else x
        for x in operands
    ]


def _tiled(channels: Array, row: Shape) -> Array:
    return np.broadcast_to(channels, channels.shape[:-2] + row).copy()
