"""Checks that the operators of this group share."""

from typing import Any

import numpy as np

from tfl_run.arrays import Array, Shape
from tfl_run.errors import KernelError
from tfl_run.ops.node import Call, TensorSpec


def require_single(spec: TensorSpec) -> TensorSpec:
    if spec.size != 1:
        raise KernelError(f"{spec} has shape {list(spec.shape)}; it must hold exactly one value")
    return spec


def stored(call: Call, key: str, dtype: np.dtype[Any], shape: Shape | None = None) -> Array | None:
    """An entry of the state, or None while it is fresh. A restored state can hold anything."""
    value = call.state.get(key)
    if value is None:
        return None
    if value.dtype != dtype:
        raise KernelError(f"the state's '{key}' is {_name(value.dtype)}, not {_name(dtype)}")
    if shape is not None and value.shape != shape:
        raise KernelError(f"the state's '{key}' has shape {list(value.shape)}, not {list(shape)}")
    return value


def _name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.hasobject else str(dtype)
