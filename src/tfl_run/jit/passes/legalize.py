"""Each form, rewritten in those that have native functions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tfl_run.arithmetic.requantization import rescale, rescale_saturating, store
from tfl_run.backends.fingerprint import fingerprint
from tfl_run.backends.rewriting import LARGEST_DECODED, bag_in_steps, is_fixed, table_of, value_of
from tfl_run.interpreter.backend import Unsupported
from tfl_run.jit.codegen import fixed_point, fourier, order, pool, resize
from tfl_run.jit.codegen.elementwise import Expression
from tfl_run.jit.codegen.ir import F16, F32, I16, I32, DType, Value
from tfl_run.jit.codegen.kernel import Emitter, Machine, require
from tfl_run.jit.codegen.tracer import Tracer, require_native
from tfl_run.jit.passes.primitives import (
    Concat,
    Copy,
    Elementwise,
    KernelCall,
    Lookup,
)
from tfl_run.jit.passes.tabulate import tabulated
from tfl_run.ops.forms.form import Constant, Form, Opaque, Result, in_order
from tfl_run.ops.forms.fourier import RealFourier
from tfl_run.ops.forms.gather import EmbeddingBag, Gather, ResizeBilinear, rows_of
from tfl_run.ops.forms.map import Checked, Map, cast
from tfl_run.ops.forms.order import ArgTopK, Cumulative
from tfl_run.ops.forms.pool import Pool
from tfl_run.ops.forms.reduce import ArgReduce, Reduce
from tfl_run.ops.forms.view import Broadcast, Concatenate, Pad, Slice
from tfl_run.ops.node import DequantizedSpec
from tfl_run.ops.rescaling import centre

_LONGEST_EXPRESSION = 24  # instructions; a longer function of a few bits is quicker as a table
_NOWHERE = 2**31 - 1
_SHIFTS = (lambda shift: np.maximum(shift, 0), lambda shift: np.maximum(-shift, 0))


def legalized(form: Form, machine: Machine) -> Form:
    """The form itself, if it needs no change."""
    source, position = (form.operands[0], form.position) if isinstance(form, Result) else (form, 0)
    if isinstance(source, Opaque):
        require(source.equivalents)
        return source.equivalents[position]
    if isinstance(form, Map):
        table = tabulated(form, machine, lambda x: _is_long(_expression(x, machine)))
        return table or _map(form, machine)
    if isinstance(form, Gather) and form.axis == 0 and (rows := form.operands[0]).narrow:
        assert isinstance(rows, DequantizedSpec)
        if not (machine.target.is_bare and any(x.dtype == F16 for x in in_order([rows.source]))):
            return rows_of(rows.source, form.operands[1], form.refuse)
    if isinstance(form, EmbeddingBag):
        return _bag(form, machine)
    if isinstance(form, Pool):
        return KernelCall(form, form.operands[0], pool.launches(form, machine))
    if isinstance(form, ResizeBilinear):
        return KernelCall(form, form.operands[0], resize.launches(form, machine))
    if isinstance(form, Cumulative):
        return KernelCall(form, form.operands[0], [order.cumulative(form, machine)])
    if isinstance(form, RealFourier):
        return KernelCall(form, form.operands[0], [fourier.transform(form, machine)])
    if isinstance(form, ArgTopK):
        return KernelCall(form, _sort_keys(form.operands[0]), [order.arg_top_k(form, machine)])
    legalize = _LEGALIZERS.get(type(form))
    return legalize(form) if legalize else form


def _map(form: Map, machine: Machine) -> Form:
    x = form.operands[0]
    if x.dtype == np.complex64 and form.function in fourier.PARTS and form.dtype == F32:
        return KernelCall(form, x, [fourier.part(form, machine)])
    if form.function is rescale:
        return _rescaling(*form.operands)
    if shared := _with_operands(form):
        return shared
    if form.function is rescale_saturating and _is_one(*form.operands[1:]):
        return cast(x, I32)
    if form.function is np.divide and isinstance(x, Map) and x.function is np.exp:
        divisor = form.operands[1]
        if isinstance(divisor, Reduce):  # one division for each row; exp's last bit is ours anyway
            return Map(np.multiply, x, Map(np.divide, Constant(1, x.dtype), divisor))
    expression = _expression(form, machine)
    if expression is None or (_can_be_table(form) and _is_long(expression)):
        require(_can_be_table(form) and form.dtype.kind in "biuf")
        return Lookup(x, machine.shared(table_of, form, [x], key=(form.function, x.dtype)))
    return Elementwise(form, expression)


def _with_operands(form: Map) -> Form | None:
    """A zero point becomes an operand, so that operators with other ones can share the code."""
    x, function = form.operands[0], form.function
    if not isinstance(function, partial) or len(form.operands) > 1:
        return None
    if function.func is centre:
        left_shift, zero_point = function.args
        return Map(partial(centre, left_shift), Constant(zero_point, I32), x)
    if function.func is store and x.dtype == I32 and form.dtype.itemsize == 1:
        zero_point, low, high = (function.keywords[name] for name in ("zero_point", "low", "high"))
        if low <= high:
            stored = partial(_store, (low, high), form.dtype)
            return Map(stored, x, Constant(zero_point, I16), dtype=form.dtype)
    return None


def _store(clamp: tuple[int, int], dtype: DType, steps: Tracer, zero_point: Tracer) -> Tracer:
    return Tracer(fixed_point.stored(steps.value, zero_point.value, clamp, dtype))


def _can_be_table(form: Map) -> bool:
    x, *others = form.operands
    return not others and x.dtype.kind in "iu" and x.dtype.itemsize <= 2


def _expression(form: Map, machine: Machine) -> Expression | None:
    """None if the function cannot write its own code."""
    key = fingerprint(form.function), form.dtype, *[operand.dtype for operand in form.operands]
    expression = machine.memo.get(key, False)
    if expression is False:
        machine.memo.add(key, expression := _tried(form, machine))
    return expression if isinstance(expression, Expression) else None


def _is_long(expression: Expression | None) -> bool:
    return not expression or expression.is_approximate or expression.length >= _LONGEST_EXPRESSION


def _tried(form: Map, machine: Machine) -> Expression | None:
    code = Emitter(machine.target)
    try:
        for dtype in (form.dtype, *(operand.dtype for operand in form.operands)):
            require_native(dtype, code)
        given = [Tracer(Value(code, x.dtype, 4, f"%x{n}")) for n, x in enumerate(form.operands)]
        require(isinstance(form.function(*given), Tracer))
    except (Unsupported, TypeError):
        return None
    return Expression(form.function, code.is_approximate, len(code.lines) - 1)


def _is_one(significand: Form, shift: Form) -> bool:
    """As the factor between uint8 and int8 is."""
    parts = (significand, 2**30), (shift, 1)
    return all(x.size == 1 and is_fixed(x) and value_of(x) == n for x, n in parts)


def _rescaling(x: Form, significand: Form, shift: Form) -> Form:
    """In 32-bit lanes. Only a shift of 0 or a factor of a half goes into the code."""
    parts: list[Any] = [cast(significand, I32), *(Map(f, shift, dtype=I32) for f in _SHIFTS)]
    for n, part in enumerate(parts):
        if is_fixed(part) and (values := value_of(part)).min() == values.max():
            number = int(values.flat[0])
            parts[n] = number if number in (0, 2**30) else Constant(number, I32)
    numbers = tuple(part if isinstance(part, int) else None for part in parts)
    varying = [part for part in parts if isinstance(part, Form)]
    return Map(partial(_rescale, numbers), cast(x, I32), *varying)


def _rescale(numbers: Sequence[int | None], x: Tracer, *others: Tracer) -> Tracer:
    varying = [other.value for other in others]
    return Tracer(
        fixed_point.rescale(x.value, *(varying.pop(0) if n is None else n for n in numbers))
    )


def _reduce(form: Reduce) -> Form:
    require(form.dtype.kind in "biuf" and F16 not in (form.dtype, form.operands[0].dtype))
    if form.count > 1:
        return form
    return Map(form.combine, Constant(form.initial, form.dtype), cast(form.operands[0], form.dtype))


def _arg_reduce(form: ArgReduce) -> Form:
    (x,), axis = form.operands, form.axis
    length, initial = x.shape[axis], np.nan if x.dtype.kind == "f" else None
    if initial is None:
        x = cast(x, np.uint8) if x.dtype == bool else x
        initial = np.iinfo(x.dtype).min if form.combine is np.fmax else np.iinfo(x.dtype).max
    views = Constant(np.arange(length, dtype=I32).reshape(-1, *[1] * (x.rank - 1 - axis)))
    best = Reduce(form.combine, x, [axis], initial=initial)
    found = Map(lambda v, b, i: np.where(v == b, i, np.int32(_NOWHERE)), x, best, views, dtype=I32)
    first = Reduce(np.minimum, found, [axis], initial=_NOWHERE)
    return cast(Map(lambda i: np.where(i == _NOWHERE, 0, i), first), form.dtype)


def _sort_keys(x: Form) -> Form:
    """int32 values in the same order, with a NaN below all others."""
    require(x.dtype.itemsize <= 4, "it sorts values of 64 bits")

    def key(real: Any) -> Any:
        size = np.abs(real).view(I32)
        return np.where(real == real, np.where(real < 0, -size, size), np.int32(-(2**31)))

    return Map(key, cast(x, F32), dtype=I32) if x.dtype.kind == "f" else cast(x, I32)


def _concatenate(form: Concatenate) -> Form:
    parts, start = [], 0
    for part in form.operands:
        end = start + part.shape[form.axis]
        parts.append((Copy(part), (*[slice(None)] * form.axis, slice(start, end))))
        start = end
    return Concat(form, parts)


def _pad(form: Pad) -> Form:
    x, fill = form.operands
    borders = [(Copy(Broadcast(fill, Slice(form, box).shape)), box) for box in form.borders()]
    padded = Concat(form, [(Copy(x), form.inside), *borders])
    padded.fill = value_of(fill) if is_fixed(fill) else None
    return padded


def _bag(form: EmbeddingBag, machine: Machine) -> Form:
    table, tokens = form.operands
    is_decoded = table.operands and table.size <= LARGEST_DECODED and is_fixed(table)
    return bag_in_steps(
        form, Constant(machine.shared(value_of, table)) if is_decoded else table, tokens
    )


def _checked(form: Checked) -> Form:
    result, watched, faults = form.operands
    if faults.size == 1:
        return form
    return Checked(result, watched, Reduce(np.logical_or, faults, range(faults.rank)), form.refuse)


_LEGALIZERS: dict[type, Any] = {
    Reduce: _reduce,
    ArgReduce: _arg_reduce,
    Concatenate: _concatenate,
    Pad: _pad,
    Checked: _checked,
}
