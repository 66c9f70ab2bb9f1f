"""Fit what a caller supplied to a model's inputs, without changing what it means."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfl_run.arrays import Array, string_array
from tfl_run.errors import InvalidInput
from tfl_run.schema.entry import Entry, quoted
from tfl_run.schema.model import Tensor
from tfl_run.schema.types import STRING

Note = Callable[[str], None]


def arrange(entry: Entry, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
    """One value for each input, in order. Positional values fill those that are not named."""
    if not named and len(positional) == len(entry.inputs):
        return list(positional)
    given: dict[str, Any] = {}
    for alias, value in named.items():
        if (name := entry.input_name(alias)) in given:
            raise InvalidInput(f"input '{name}' is given twice")
        given[name] = value
    open_names = [name for name in entry.inputs if name not in given]
    if len(positional) > len(open_names):
        raise InvalidInput(
            f"{len(positional) + len(given)} inputs are given "
            f"but the model has {len(entry.inputs)}: {quoted(list(entry.inputs))}"
        )
    if missing := open_names[len(positional) :]:
        raise InvalidInput(f"no value is given for input {quoted(missing)}")
    given.update(zip(open_names, positional))
    return [given[name] for name in entry.inputs]


def conform(value: Any, name: str, tensor: Tensor, note: Note | None = None) -> Array:
    """`value` as an array of the input's type. Its shape is its own."""
    if tensor.type == STRING:
        return _strings(value, name, tensor)
    array = np.asarray(value)
    dtype = tensor.type.dtype
    if array.dtype == dtype:
        return array
    takes = f"input '{name}' takes {tensor.type} {list(tensor.shape)}"
    if array.dtype.kind not in "biuf":
        raise InvalidInput(f"{takes} but is given {array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    changed = np.isinf(converted) != np.isinf(array) if dtype.kind in "fc" else converted != array
    if changed.any():
        position = np.argwhere(changed)[0].tolist()
        raise InvalidInput(f"{takes} but is given {array[tuple(position)]} at position {position}")
    if note:
        note(f"converted input '{name}' from {array.dtype} to {tensor.type}")
    return converted


def _strings(value: Any, name: str, tensor: Tensor) -> Array:
    if isinstance(value, str | bytes):
        items, shape = [value], (1,) * len(tensor.shape)
    else:
        array = np.asarray(value, object)
        items, shape = list(array.flat), array.shape
    if not all(isinstance(item, str | bytes) for item in items):
        raise InvalidInput(f"input '{name}' takes text but is given something else")
    encoded = (
        s.encode(errors="surrogateescape") if isinstance(s, str) else bytes(s) for s in items
    )
    return string_array(encoded, shape)
