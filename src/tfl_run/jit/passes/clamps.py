"""Float arithmetic holds each result within the finite floats, which takes two instructions for
one of work. Where the operands' sizes rule an overflow out, that clamp is left out."""

import math

import numpy as np

from tfl_run.jit.codegen.elementwise import Expression
from tfl_run.jit.codegen.ir import F32
from tfl_run.jit.passes.primitives import Elementwise
from tfl_run.ops.forms.form import Constant, Form
from tfl_run.ops.forms.map import Clamped

_PLAIN: dict[object, Expression] = {
    function: Expression(function, False, 1) for function in (np.add, np.subtract, np.multiply)
}


def drop_idle_clamp(form: Elementwise) -> None:
    """And note its `reach`, from those of its operands."""
    function = form.expression.function
    if function is np.tanh:
        form.reach = 1
    elif isinstance(function, Clamped) and form.dtype == F32:
        low, high = function.low.item(), function.high.item()
        form.reach = max(-low, high)
        if plain := _PLAIN.get(function.function):
            reach = (math.prod if plain.function is np.multiply else sum)(
                map(_reach, form.operands)
            )
            if reach <= min(-low, high):
                form.expression, form.reach = plain, float(np.float32(reach))


def _reach(x: Form) -> float:
    if isinstance(x, Constant) and x.size == 1:
        return abs(float(x.value.item()))
    return x.reach if isinstance(x, Elementwise) else math.inf
