"""What `set_tensor` accepts. Like LiteRT's, it casts nothing."""

from typing import Any

import numpy as np

from tfl_run.arrays import Array, Shape, string_array
from tfl_run.litert.errors import InterpreterValueError
from tfl_run.schema.model import Tensor
from tfl_run.schema.types import integer_range


def tensor_value(given: Any, tensor: Tensor, shape: Shape) -> Array:
    """A copy of `given` as the engine holds it, if it has the tensor's type and this shape."""
    try:
        value = np.asarray(given)
    except ValueError as error:
        raise InterpreterValueError(f"Cannot set {tensor}: {error}") from None
    dtype = tensor.type.dtype
    if value.dtype.isbuiltin == 2 and value.dtype.name == str(tensor.type):  # one of `ml_dtypes`
        value = value.astype(dtype)
    if not (
        value.dtype.kind in "OSUT" if dtype.hasobject else value.dtype.newbyteorder("=") == dtype
    ):
        raise InterpreterValueError(
            f"Cannot set tensor: Got value of type {value.dtype} "
            f"but expected type {tensor.type} for {tensor}"
        )
    if value.shape != shape:
        raise InterpreterValueError(
            f"Cannot set tensor: Dimension mismatch. Got {list(value.shape)} but expected "
            f"{list(shape)} for {tensor}; resize_tensor_input() changes an input's shape"
        )
    if dtype.hasobject:
        return _strings(value, tensor)
    if dtype.kind in "iu" and tensor.type.bits < 8:
        low, high = integer_range(tensor.type)
        if (outside := value[(value < low) | (value > high)]).size:
            raise InterpreterValueError(f"Cannot set {tensor}: {outside[0]} is no {tensor.type}")
    return value.astype(dtype, order="C")


def _strings(value: Array, tensor: Tensor) -> Array:
    # A lone string fills its item, so its final NULs are its own. Only b"" has one byte too many.
    if value.ndim == 0 and value.dtype.kind == "S" and value.itemsize > 1:
        return string_array([value.tobytes()], ())
    if value.dtype.kind == "S":
        return value.astype(object, order="C")
    items = value.ravel().tolist()
    for item in items:
        if not isinstance(item, str | bytes):
            raise InterpreterValueError(f"Cannot set {tensor}: {item!r:.60} is no string")
    return string_array(
        (s.encode() if isinstance(s, str) else bytes(s) for s in items), value.shape
    )
