"""Turn a function of 8 or 16-bit stored values into a look-up, where that pays."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tfl_run.arithmetic.tables import every_value, look_up
from tfl_run.arrays import Array, Shape
from tfl_run.ops.node import TensorSpec

Function: TypeAlias = Callable[..., Array]

# A table of 65,536 entries is slower to build than a few runs on a smaller tensor than this.
LARGE_TABLE_FROM = 2048


def tabulate(
    function: Function, inputs: Sequence[TensorSpec], output: TensorSpec
) -> tuple[Array | None, Function]:
    """A table and the function that reads it, or None and `function` itself.

    An operand that is one constant number is built into the table. With two others, the first
    gives the upper byte of the index.
    """
    varying = [i for i, x in enumerate(inputs) if x.value is None or x.size > 1] or [0]
    index_bytes = sum(inputs[i].dtype.itemsize for i in varying)
    if index_bytes > 2 or (index_bytes == 2 and output.size < LARGE_TABLE_FROM):
        return None, function
    operands = [
        every_value(x.dtype) if i in varying or x.value is None else x.value.reshape(1)
        for i, x in enumerate(inputs)
    ]
    if len(varying) == 2:
        table = function(operands[0][:, None], operands[1]).reshape(-1)
        return table, lambda a, b: table.take(_pair_index(a, b))
    table, (position,), shape = function(*operands), varying, output.shape
    if index_bytes == table.itemsize == 1:
        return table, _translation(table, position, shape)
    return table, lambda *values: look_up(table, values[position]).reshape(shape)


def _pair_index(a: Array, b: Array) -> Array:
    index: Array = a.view(np.uint8).astype(np.uint16)
    index *= np.uint16(256)
    return index + b.view(np.uint8).astype(np.uint16)


def _translation(table: Array, position: int, shape: Shape) -> Function:
    """From bytes to bytes, Python's `translate` takes half the time of NumPy's `take`."""
    codes, dtype = table.tobytes(), table.dtype
    return lambda *values: np.ndarray(
        shape, dtype, bytearray(values[position].data).translate(codes)
    )
