"""Vectors that behave as NumPy's arrays do, so that a Map's own function can write its code."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tfl_run.interpreter.backend import Unsupported
from tfl_run.jit.codegen import vecmath
from tfl_run.jit.codegen.ir import BOOL, F16, F32, F64, I32, I64, DType, Value
from tfl_run.jit.codegen.kernel import Emitter, require


class Tracer(np.lib.mixins.NDArrayOperatorsMixin):
    """Whatever it cannot do as NumPy would, it refuses with `Unsupported`."""

    is_negative = False
    """Whether it is known to be at most 0."""

    def __init__(self, value: Value) -> None:
        self.value = value
        self.factors: list[Value] | None = None
        """Of a product in a function that is approximate anyway: a sum takes them unrounded."""

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def astype(self, dtype: Any, copy: bool = True) -> "Tracer":
        require_native(np.dtype(dtype), self.value.code)
        return Tracer(self.value.astype(np.dtype(dtype)))

    def view(self, dtype: Any) -> "Tracer":
        require(np.dtype(dtype).itemsize == self.dtype.itemsize and self.dtype != BOOL)
        return Tracer(self.value.view(np.dtype(dtype)))

    def clip(self, low: Any, high: Any, out: Any = None) -> Any:
        return np.minimum(np.maximum(self, low), high, out=out)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **more: Any) -> Any:
        name, out = ufunc.__name__, more.pop("out", None)
        dtype = np.dtype(more.pop("dtype", None) or _common_type(inputs))
        require(method == "__call__" and not more and dtype != F16)
        if name == "frexp":  # only its exponent, of an integer that is not negative
            require(dtype.kind in "iu")
            return None, Tracer(64 - self.value.astype(I64).intrinsic("ctlz", flag="false"))
        if name.startswith("logical"):
            dtype = BOOL
        elif dtype.kind != "f" and name in ("divide", "sqrt"):
            dtype = F64
        values, first = _as_values(inputs, dtype), inputs[0]
        is_loose = dtype == F32 and getattr(self.value.code, "is_approximate", False)
        if is_loose and name == "add" and isinstance(first, Tracer) and first.factors:
            result = first.factors[0].intrinsic("fmuladd", first.factors[1], values[1])
        else:
            name = "negative_expm1" if name == "expm1" and first.is_negative else name
            result = _applied(name, values, [not isinstance(x, Tracer) for x in inputs])
        element = out[0] if out else Tracer(result)
        element.value = result.astype(element.dtype)
        element.factors = values if is_loose and name == "multiply" else None
        element.is_negative = name == "minimum" and _is(values[1], 0)
        return element

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        require(function is np.where and len(arguments) == 3 and isinstance(arguments[0], Tracer))
        condition = arguments[0].value.astype(BOOL)
        a, b = _as_values(arguments[1:], _common_type(arguments[1:]), condition)
        return Tracer(a.where(condition, b))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Unsupported

    __array__ = __bool__ = __getattr__ = __getitem__ = __index__ = __float__ = _refuse


def require_native(dtype: DType, code: Any) -> None:
    require(dtype.kind in "biuf" and not (dtype == F16 and code.target.is_bare))


def _common_type(inputs: Any) -> DType:
    """Python's own numbers take the others' type, as far as their kind allows."""
    strong = [x.dtype for x in inputs if hasattr(x, "dtype")]
    dtype = np.result_type(*strong) if strong else BOOL
    if dtype.kind != "f" and any(type(x) is float for x in inputs):
        return F64
    return I64 if dtype == BOOL and any(type(x) is int for x in inputs) else dtype


def _as_values(inputs: Any, dtype: DType, *others: Value) -> list[Value]:
    given = [*others, *(x.value for x in inputs if isinstance(x, Tracer))]
    code, lanes = given[0].code, max(value.lanes for value in given)
    require(all(isinstance(x, Tracer) or np.size(x) == 1 for x in inputs))
    return [
        x.value.astype(dtype).spread(lanes)
        if isinstance(x, Tracer)
        else code.constant(np.asarray(x).item(), dtype, lanes)
        for x in inputs
    ]


def _applied(name: str, values: list[Value], are_constant: list[bool]) -> Any:
    a, b, kind = values[0], values[-1], values[0].dtype.kind
    assert isinstance(a.code, Emitter)
    if name in _OF_ANY:
        return _OF_ANY[name](*values)
    if kind == "b":
        require(name in _OF_BOOLEANS)
        return _OF_BOOLEANS[name](*values)
    if name in _OF_NUMBERS:
        return _OF_NUMBERS[name](*values)
    if name in _EXTREMES:
        if name[0] + kind == "mf" and _is(b, -np.inf if "max" in name else np.inf):
            return a
        result = a.at_least(b) if "max" in name else a.at_most(b)
        if kind != "f" or (are_constant[1] and name[0] != "f"):
            return result
        return b.where((a if name[0] == "f" else b).is_nan(), result)
    if kind != "f":
        require(name in _OF_INTEGERS)
        return _OF_INTEGERS[name](*values)
    if name in _OF_FLOATS:
        return _OF_FLOATS[name](*values)
    if name in ("floor", "ceil", "trunc", "rint"):
        return getattr(vecmath, name)(a) if a.code.target.is_bare else a.intrinsic(name)
    require(name in _APPROXIMATE and a.dtype == F32)
    a.code.is_approximate = True
    return getattr(vecmath, name)(*values)


def _is(x: Value, number: float) -> bool:
    return x.name == x.like(number).name


def _sign(x: Value) -> Value:
    return x.like(1).where(x > 0, x.like(-1).where(x < 0, x))


def _shift(x: Value, count: Value, right: bool) -> Any:
    """A count beyond the width moves all bits out."""
    unsigned, width = np.dtype(f"u{x.dtype.itemsize}"), 8 * x.dtype.itemsize
    if right and x.dtype.kind == "i":
        return x >> count.astype(unsigned).at_most(width - 1).astype(x.dtype)
    return (x >> count if right else x << count).where(count.astype(unsigned) < width, 0)


def _floor_divide(a: Value, b: Value) -> Any:
    """The CPU would trap on 0, and on the lowest number over -1."""
    if a.dtype.kind == "u":
        return (a // b.at_least(1)).where(b.differs(0), 0)
    is_safe = b.differs(0) & b.differs(-1)
    quotient = a.instruction("sdiv", b.where(is_safe, 1))
    is_raised = (quotient * b).differs(a) & ((a ^ b) < 0)
    return (quotient - is_raised.astype(a.dtype)).where(is_safe, a * b)


def _negated(x: Value) -> Value:
    return x.code.assign(x.dtype, x.lanes, f"fneg {x}")


_Table = dict[str, Callable[..., Any]]
_APPROXIMATE = ("exp", "expm1", "negative_expm1", "tanh", "log", "power", "sin", "cos")
_EXTREMES = ("maximum", "minimum", "fmax", "fmin")
_BITWISE: _Table = {
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": lambda x: x ^ -1,
}
_OF_ANY: _Table = {
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "positive": lambda x: x,
}
_OF_BOOLEANS: _Table = {
    **_BITWISE,
    **dict.fromkeys(("logical_and", "multiply", "minimum", "fmin"), operator.and_),
    **dict.fromkeys(("logical_or", "add", "maximum", "fmax"), operator.or_),
    "logical_not": _BITWISE["invert"],
}
_OF_NUMBERS: _Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "square": lambda x: x * x,
    "sign": _sign,
}
_OF_INTEGERS: _Table = {
    **_BITWISE,
    "negative": lambda x: 0 - x,
    "absolute": lambda x: x.intrinsic("abs", flag="false") if x.dtype.kind == "i" else x,
    "left_shift": lambda x, count: _shift(x, count, right=False),
    "right_shift": lambda x, count: _shift(x, count, right=True),
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: (a - _floor_divide(a, b) * b).where(b.differs(0), 0),
}
_OF_FLOATS: _Table = {
    "negative": _negated,
    "absolute": lambda x: x.intrinsic("fabs"),
    "divide": operator.truediv,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "copysign": lambda a, b: a.intrinsic("copysign", b),
    "isnan": Value.is_nan,
    "signbit": lambda x: x.view(I32 if x.dtype == F32 else I64) < 0,
}
