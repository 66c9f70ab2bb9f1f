"""Quantised operators on bytes, from their results at every possible input.

Fixed-point rescaling takes some twenty instructions, and has its factors in its code. Most sums
equal `(a * m + b * n + c) >> shift` for some integers. Those are searched for, and used only if
they give the definition's result for all 65,536 pairs. Other operators on one byte become tables.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from tfl_run.arithmetic.requantization import rescale, rescale_saturating
from tfl_run.arithmetic.tables import every_value
from tfl_run.arrays import Array
from tfl_run.backends.fingerprint import fingerprint
from tfl_run.backends.rewriting import table_of
from tfl_run.jit.codegen import fixed_point
from tfl_run.jit.codegen.ir import I8, I32, U8, DType
from tfl_run.jit.codegen.kernel import Machine
from tfl_run.jit.codegen.tracer import Tracer
from tfl_run.jit.passes.primitives import Lookup
from tfl_run.ops.forms.form import Constant, Form
from tfl_run.ops.forms.map import Map

_STEEPEST = 2**10
_Clamp = tuple[float, float]


def tabulated(form: Map, machine: Machine, is_long: Callable[[Map], bool]) -> Form | None:
    """For the last of an operator's Maps."""
    if form.dtype not in (I8, U8):
        return None
    parts = _maps_and_leaves(form)
    leaves = [x for x in parts if type(x) is not Map and not (x.size == 1 and x.is_constant)]
    if not 0 < len(leaves) <= (2 if form.slopes else 1) or {x.dtype for x in leaves} - {I8, U8}:
        return None
    maps = [x for x in parts if isinstance(x, Map)]
    if not any(x.function in (rescale, rescale_saturating) or is_long(x) for x in maps):
        return None
    slopes = [sum(slope for x, slope in form.slopes if x is leaf) for leaf in leaves]

    def described(x: Form) -> Any:
        """Without its shape."""
        if isinstance(x, Map):
            return x.dtype, fingerprint(x.function), *map(parts.index, x.operands)
        return x.dtype if x in leaves else fingerprint(x.value)

    key = tabulated, *map(described, parts)
    if (known := machine.memo.get(key)) is None:
        table = table_of(form, leaves)
        fitted = _fitted(table, leaves, slopes) if form.slopes else None
        machine.memo.add(key, known := (fitted, table if len(leaves) == 1 else None))
    fitted, entries = known
    if fitted:
        (line, clamp), shape = fitted, (1,) * form.rank
        numbers = [Constant(np.full(shape, n, np.int64).astype(I32)) for n in line]
        return Map(partial(_on_line, clamp, form.dtype), *numbers, *leaves, dtype=form.dtype)
    return None if entries is None or leaves[0].shape != form.shape else Lookup(leaves[0], entries)


def _maps_and_leaves(form: Form) -> list[Form]:
    parts = [form]
    for part in parts:
        parts += [x for x in dict.fromkeys(part.operands) if x not in parts and type(part) is Map]
    return parts


def _fitted(
    table: Array, leaves: Sequence[Form], slopes: Sequence[float]
) -> tuple[list[int], _Clamp] | None:
    """The shift, the addend and the factors; and the bounds. Those go into the code, so one that
    cuts nothing off is infinite."""
    if not all(abs(slope) < _STEEPEST for slope in slopes):
        return None
    axes = np.ix_(*(every_value(x.dtype).astype(np.int64) for x in leaves))
    y = table.reshape([256] * len(leaves)).astype(np.int64)
    reach = 256 + 256 * sum(map(abs, slopes))
    for shift in (32 - int(reach).bit_length(), 31 - int(reach).bit_length()):
        # The sum must reach its result's step, and stay below the next, unless it is clamped.
        least = np.where(y > y.min(), y << shift, -(2**40))
        most = np.where(y < y.max(), (y + 1 << shift) - 1, 2**40)
        for nudges in product((0, -1, 1), repeat=len(leaves)):
            factors = [round(slope * 2**shift) + n for slope, n in zip(slopes, nudges)]
            sums: Any = sum(x * factor for x, factor in zip(axes, factors))
            addend = int((least - sums).max())
            if not -(2**31) <= sums.min() + addend <= sums.max() + addend < 2**31:
                break
            if addend <= (most - sums).min():
                low = y.min() if sums.min() + addend >> shift < y.min() else -np.inf
                high = y.max() if sums.max() + addend >> shift > y.max() else np.inf
                return [shift, addend, *factors], (float(low), float(high))
        else:
            break
    return None


def _on_line(clamp: _Clamp, dtype: DType, shift: Tracer, addend: Tracer, *others: Tracer) -> Tracer:
    total, count = addend.value, len(others) // 2
    for factor, x in zip(others[:count], others[count:]):
        total += x.value.astype(I32) * factor.value
    steps = total >> shift.value
    return Tracer(fixed_point.stored(steps, None, clamp, dtype))
