"""What all element-by-element operators share: broadcasting, types, and the choice of a method."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from tfl_run.arithmetic.narrow_floats import round_to_bfloat16
from tfl_run.arrays import Array, Shape
from tfl_run.errors import KernelError, UnsupportedOp
from tfl_run.ops.checks import broadcast_shape
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.math.tabulation import Function, tabulate
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.types import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, UINT8, TensorType

FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
QUANTIZED = (INT8, UINT8, INT16)
_LONG_ROWS_FROM = 2048  # elements of an output
_LARGEST_ROW = 16384  # elements of a repeated constant, which should stay in the cache


class Elementwise(Kernel):
    """A subclass gives a function for plain numbers and one for quantised ones.

    Neither is called on an empty tensor, nor on scalars alone, so both may work in place on what
    they have computed. The plain one sees float32 in place of the 16-bit floats.
    """

    function: Function
    """What `plain` returns, unless a subclass has more to decide."""
    quantized_types: ClassVar[Sequence[TensorType]] = QUANTIZED
    has_plain_int16: ClassVar[bool] = False
    """Whether an int16 tensor without a scale holds ordinary integers."""
    table: Array | None = None
    """The quantised function at `every_value` of its operands, if `tabulate` made a table."""

    def prepare(self, node: Node) -> None:
        inputs, output = list(node.inputs), node.outputs[0]
        self.check_types(inputs, output)
        node.resize_output(0, broadcast_shape(inputs))
        if 0 in output.shape:
            node.set_output(0, np.empty(output.shape, output.dtype))
            return
        if self.is_quantized(inputs[0]):
            self.table, invoke = tabulate(self.quantized(node), inputs, output)
        else:
            invoke = _in_precision(self.plain(node), inputs[0].type, output.type)
            if len(inputs) == 2 and output.size >= _LONG_ROWS_FROM and output.rank > 2:
                invoke = _with_long_rows(invoke, node)
        if not output.shape and not isinstance(invoke, np.ufunc):
            invoke = partial(_on_scalars, invoke)
        self.invoke = self.guarded(invoke, node)

    def check_types(self, inputs: Sequence[TensorSpec], output: TensorSpec) -> None:
        require_alike(*inputs, output)

    def is_quantized(self, x: TensorSpec) -> bool:
        if x.type == INT16 and self.has_plain_int16 and x.quantization is None:
            return False
        return x.type in self.quantized_types

    def plain(self, node: Node) -> Function:
        return self.function

    def quantized(self, node: Node) -> Function:
        """A function from the inputs' stored values to the output's."""
        raise UnsupportedOp(f"{node.inputs[0]} is quantised")

    def guarded(self, invoke: Function, node: Node) -> Function:
        """`invoke`, behind any check that its operands' values need."""
        return invoke


def elementwise(
    name: str, function: Function, types: Sequence[TensorType], inputs: int = 1
) -> type[Kernel]:
    """Declare an operator that applies `function` to stored values, whatever their scale."""
    members = {"function": staticmethod(function), "quantized_types": ()}
    kernel: type[Kernel] = type(name.title().replace("_", ""), (Elementwise,), members)
    return builtin(name, inputs=inputs, types=types)(kernel)


def require_alike(first: TensorSpec, *others: TensorSpec) -> None:
    for other in others:
        if other.type != first.type:
            raise UnsupportedOp(f"{other} is {other.type}; it must be {first.type}, like {first}")


def refusing(
    invoke: Function, node: Node, position: int, is_bad: Callable[[Array], Array], reason: str
) -> Function:
    """`invoke`, behind a check of one operand. A constant that passes is not checked again."""
    spec = node.inputs[position]
    if spec.value is not None and not is_bad(spec.value).any():
        return invoke

    def checked(*values: Array) -> Array:
        bad = is_bad(values[position])
        if bad.any():
            where = [int(i) for i in np.unravel_index(bad.argmax(), bad.shape)]
            raise KernelError(f"{spec} holds {values[position][tuple(where)]} at {where}: {reason}")
        return invoke(*values)

    return checked


def refusing_zero_divisor(invoke: Function, node: Node, zero: int = 0) -> Function:
    return refusing(invoke, node, 1, lambda divisor: divisor == zero, "division by zero")


def single(value: float) -> Array:
    """A float32 operand. A ufunc takes an array of rank 0 faster than any kind of scalar."""
    return np.array(value, np.float32)


def _in_precision(function: Function, source: TensorType, result: TensorType) -> Function:
    if source == result == BFLOAT16:
        return lambda *values: round_to_bfloat16(function(*values))
    if source == result == FLOAT16:
        return lambda *values: function(*[x.astype(np.float32) for x in values]).astype(np.float16)
    return function


def _with_long_rows(function: Function, node: Node) -> Function:
    """Repeat a constant for each channel along the width, so that NumPy's inner loop is long."""
    row = node.outputs[0].shape[-2:]
    if row[0] * row[1] > _LARGEST_ROW:
        return function
    for position, x in enumerate(node.inputs):
        if x.value is not None and x.shape[-1:] == (x.size,) and x.size > 1:
            tiled = node.pack(_tiled, x.value, row)
            if position == 0:
                return lambda _, b: function(tiled, b)
            return lambda a, _: function(a, tiled)
    return function


def _tiled(channels: Array, row: Shape) -> Array:
    return np.broadcast_to(channels, channels.shape[:-2] + row).copy()


def _on_scalars(function: Function, *values: Array) -> Array:
    return function(*[x.reshape(1) for x in values]).reshape(())
