"""The activations of recurrent operators on float32, which go beyond clamps."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tfl_run.arithmetic.rounding import clamp
from tfl_run.arrays import Array
from tfl_run.ops.activation import real_range

_ONE = np.ones((), np.float32)


def sigmoid(x: Array) -> Array:
    result: Array = np.exp(-x)
    result += _ONE
    np.divide(_ONE, result, out=result)
    return result


def _sign_bit(x: Array) -> Array:
    return np.asarray(np.signbit(x), np.float32)


_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "NONE": np.asarray,
    "TANH": np.tanh,
    "SIGN_BIT": _sign_bit,
}


def activation_function(name: str) -> Callable[[Array], Array]:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    low, high = np.array(real_range(name), np.float32)
    return partial(clamp, low=low, high=high)
