"""One expression for each element."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tfl_run.arrays import Array
from tfl_run.ops.forms.form import Form
from tfl_run.records import Record, ValueRecord

Function: TypeAlias = Callable[..., Any]


class Map(Form):
    """`function` of the operands, which broadcast. By default it keeps the first one's type.

    The function is written once, with NumPy's operators and ufuncs, `where`, `clip` and `astype`.
    It gets arrays, or the native back end's vectors. So it must not branch on its arguments, nor
    write to them, and an array that it needs must be an operand. A function of one integer of 8 or
    16 bits may do anything else, since it can become a table.
    """

    slopes: tuple[tuple[Form, float], ...] = ()
    """A hint. Rounding and clamping aside, the result is a constant plus these multiples."""

    def __init__(self, function: Function, *operands: Form, dtype: Any = None) -> None:
        shape = operands[0].shape
        for operand in operands[1:]:
            if operand.shape != shape:
                shape = broadcast_shapes(shape, operand.shape)
        self.shape, self.size = shape, math.prod(shape)
        self.operands, self.function = operands, function
        self.dtype = operands[0].dtype if dtype is None else np.dtype(dtype)

    def evaluate(self, *operands: Array) -> Array:
        if not self.shape:  # ufuncs would turn rank 0 into scalars, which promote by other rules
            operands = tuple(operand.reshape(1) for operand in operands)
        return np.asarray(self.function(*operands), self.dtype).reshape(self.shape)


class Cast(ValueRecord):
    """As a Map's function: integers wrap, and a float, which must fit, is cut towards zero."""

    dtype: Any

    def __call__(self, x: Array) -> Array:
        return x.astype(self.dtype)


def cast(x: Form, dtype: Any) -> Form:
    return x if x.dtype == dtype else Map(Cast(dtype), x, dtype=dtype)


class Clamped(Record):
    """As a Map's function: one value, or `function` of two, held within bounds of its own type."""

    low: Array
    high: Array
    function: Function | None = None

    def __call__(self, x: Array, *others: Array) -> Array:
        return (self.function(x, *others) if self.function else x).clip(self.low, self.high)


def leak(x: Array, slope: Array) -> Array:
    """As a Map's function: x from zero up, and slope * x below."""
    return np.where(x >= 0, x, x * slope)


class Checked(Form):
    """`result`, unless one of `faults` is true. Then `refuse` gets `watched`, and raises."""

    def __init__(
        self, result: Form, watched: Form, faults: Form, refuse: Callable[[Array], None]
    ) -> None:
        super().__init__(result.shape, result.dtype, result, watched, faults)
        self.refuse = refuse

    def evaluate(self, result: Array, watched: Array, faults: Array) -> Array:
        if faults.any():
            self.refuse(watched)
        return result


def broadcast_shapes(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    """For shapes that are known to fit together. NumPy's own takes several times as long."""
    if len(first) < len(second):
        first, second = second, first
    extra = len(first) - len(second)
    return (*first[:extra], *[b if a == 1 else a for a, b in zip(first[extra:], second)])
