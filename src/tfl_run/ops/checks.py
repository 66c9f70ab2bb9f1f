"""Checks on operands and state that several groups of operators make."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfl_run.arrays import Array, Shape
from tfl_run.errors import KernelError
from tfl_run.ops.node import Call, TensorSpec
from tfl_run.schema.reader import MAX_RANK

RANK_1_OR_MORE = range(1, MAX_RANK + 1)
RANK_2_OR_MORE = range(2, MAX_RANK + 1)


def require_single(spec: TensorSpec) -> TensorSpec:
    if spec.size != 1:
        raise KernelError(f"{spec} has shape {list(spec.shape)}; it must hold exactly one value")
    return spec


def broadcast(shapes: Mapping[TensorSpec, Sequence[int]]) -> Shape:
    """The shape that all of these, each named by its tensor, stretch to."""
    distinct = set(map(tuple, shapes.values()))
    if len(distinct) == 1:
        return distinct.pop()
    result = []
    for place in range(-max(map(len, distinct)), 0):
        lengths = {shape[place] for shape in distinct if len(shape) >= -place} - {1}
        if len(lengths) > 1:
            listed = " and ".join(f"{list(shape)} of {spec}" for spec, shape in shapes.items())
            raise KernelError(f"the shapes {listed} do not broadcast together")
        result.append(max(lengths, default=1))
    return tuple(result)


def broadcast_shape(inputs: Sequence[TensorSpec]) -> Shape:
    return broadcast({spec: spec.shape for spec in inputs})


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
