"""Operators that join several tensors along an axis."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tfl_run.arithmetic.rounding import round_half_away, saturating_cast
from tfl_run.arrays import Array
from tfl_run.errors import KernelError, UnsupportedOp
from tfl_run.ops.activation import fused_activation
from tfl_run.ops.array.operands import moved, replaced, require_same_scaling, scaling
from tfl_run.ops.array.runs import as_runs, run_type, worth_viewing
from tfl_run.ops.indexing import resolve_axis
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options
from tfl_run.schema.types import INT8, UINT8


@builtin("CONCATENATION")
class Concatenation(Kernel):
    tables: list[Array | None]
    """For each uint8 input on another scale than the output, what each value becomes."""

    def init(self, options: Options) -> None:
        self.axis = options.integer("axis", 0)
        self.activation = fused_activation(options)

    def prepare(self, node: Node) -> None:
        if self.activation != "NONE":
            raise UnsupportedOp(f"the fused activation {self.activation} is not available here")
        first, output, parts = moved(node), node.outputs[0], list(node.inputs)
        self.axis = axis = resolve_axis(self.axis, first.rank or 1)
        rank, others = first.rank, replaced(first.shape, axis)
        for part in parts:
            if part.type != first.type:
                part.require(type=first.type)
            if len(part.shape) != rank or replaced(part.shape, axis) != others:
                raise KernelError(
                    f"{first} has shape {list(first.shape)} and {part} has {list(part.shape)}, "
                    f"but only axis {axis} may differ"
                )
            if first.type == INT8:
                require_same_scaling(part, output)
        length = sum([part.shape[axis] for part in parts]) if rank else len(parts)
        node.resize_output(0, replaced(first.shape, axis, length))
        self.tables = [_rescaling(x, output) if first.type == UINT8 else None for x in parts]
        if any(table is not None for table in self.tables):
            self.invoke = self._rescaled
        elif rank == 0:
            self.invoke = lambda *scalars: np.concatenate(scalars, None)
        else:
            self.invoke = _joiner(parts, output, axis)

    def _rescaled(self, *values: Array) -> Array:
        parts = [x if table is None else table.take(x) for x, table in zip(values, self.tables)]
        return np.concatenate(parts, self.axis if values[0].ndim else None)


def _joiner(parts: Sequence[TensorSpec], output: TensorSpec, axis: int) -> Callable[..., Array]:
    if len(parts) == 1:
        return lambda x: x
    count, shape, dtype = math.prod(output.shape[:axis]), output.shape, output.dtype
    lengths = [math.prod(part.shape[axis:]) for part in parts] if count > 1 else [0]
    if not (min(lengths) and worth_viewing(count, max(lengths), dtype)):
        return lambda *values: np.concatenate(values, axis)
    fields = [(f"part{i}", run_type(length, dtype)) for i, length in enumerate(lengths)]
    record = np.dtype(fields)

    def join_runs(*values: Array) -> Array:
        records = np.empty(count, record)
        for (name, run), x in zip(fields, values):
            records[name] = as_runs(x, run)
        return records.view(dtype).reshape(shape)

    return join_runs


def _rescaling(part: TensorSpec, output: TensorSpec) -> Array | None:
    """LiteRT rescales here in float32, with the input's zero point as a bias."""
    if scaling(part) == scaling(output):
        return None
    ratio = np.float32(part.scale) * (np.float32(1) / np.float32(output.scale))
    steps = np.arange(256, dtype=np.float32) * ratio + np.float32(-part.zero_point) * ratio
    return saturating_cast(round_half_away(steps) + np.float32(output.zero_point), np.uint8)


@builtin("PACK")
class Pack(Kernel):
    def init(self, options: Options) -> None:
        self.axis = options.integer("axis", 0)

    def prepare(self, node: Node) -> None:
        first = moved(node)
        self.axis = axis = resolve_axis(self.axis, first.rank + 1)
        for part in node.inputs:
            require_same_scaling(part.require(type=first.type, shape=first.shape), node.outputs[0])
        before, after = first.shape[:axis], first.shape[axis:]
        node.resize_output(0, (*before, len(node.inputs), *after))
        part_shape = (*before, 1, *after)
        join = _joiner(list(node.inputs), node.outputs[0], axis)
        self.invoke = lambda *values: join(*[x.reshape(part_shape) for x in values])
