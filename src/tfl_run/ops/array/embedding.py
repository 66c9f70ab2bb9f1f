"""EMBEDDING_LOOKUP: rows of a table, dequantised on the way if the output is a float."""

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, UnsupportedOp
from tfl_run.ops.array.operands import moved
from tfl_run.ops.checks import RANK_2_OR_MORE
from tfl_run.ops.indexing import check_indices
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.model import ABSENT, BlockQuantization
from tfl_run.schema.types import FLOAT16, FLOAT32, INT2, INT4, INT8, INT32, UINT8


@builtin("EMBEDDING_LOOKUP", inputs=2)
class EmbeddingLookup(Kernel):
    scales: Array
    """Of a quantised table, as [rows, blocks in a row, 1]."""

    def prepare(self, node: Node) -> None:
        self.ids = node.inputs[0].require(type=INT32, rank=1)
        table, output = node.inputs[1].require(rank=RANK_2_OR_MORE), node.outputs[0]
        node.resize_output(0, (self.ids.size, *table.shape[1:]))
        if table.type == output.type or output.type not in (FLOAT32, FLOAT16):
            moved(node, 1)
            self.invoke = self._rows
            return
        table.require(type=(INT8, UINT8, INT4, INT2))
        blocks = table.tensor.block_quantization
        self.scales = _row_scales(table) if blocks is None else _block_scales(node, table, blocks)
        self.dtype = output.dtype
        self.invoke = self._dequantized_rows if output.size else self._no_values

    def _rows(self, ids: Array, table: Array) -> Array:
        check_indices(ids, len(table), self.ids, within="the table's rows")
        return table.take(ids, 0)

    def _no_values(self, ids: Array, table: Array) -> Array:
        return self._rows(ids, table).astype(self.dtype)

    def _dequantized_rows(self, ids: Array, table: Array) -> Array:
        rows = self._rows(ids, table).view(np.int8)  # a table typed uint8 holds int8 values
        scales = self.scales[ids]
        real: Array = rows.reshape(*scales.shape[:2], -1) * scales
        return real.reshape(rows.shape).astype(self.dtype, copy=False)


def _row_scales(table: TensorSpec) -> Array:
    scales, rows = table.scales, table.shape[0]
    assert table.quantization is not None
    if table.quantization.zero_points.any():
        raise UnsupportedOp(f"{table} has a zero point other than 0")
    if len(scales) > 1 and (table.quantization.axis != 0 or len(scales) != rows):
        raise UnsupportedOp(f"{table} must have one scale, or one for each of its {rows} rows")
    return np.broadcast_to(scales.reshape(-1, 1, 1), (rows, 1, 1))


def _block_scales(node: Node, table: TensorSpec, blocks: BlockQuantization) -> Array:
    rows, columns = table.require(rank=2).shape
    if blocks.axes is not None:
        raise UnsupportedOp(f"{table} has blocks along several axes")
    if blocks.zero_points != ABSENT:
        zero_points = node.tensor(blocks.zero_points).value
        if zero_points is None or zero_points.any():
            raise UnsupportedOp(f"{table} has a zero point other than 0")
    if blocks.block_size < 1 or columns % blocks.block_size:
        raise InvalidModel(f"{table} has rows of {columns}, not blocks of {blocks.block_size}")
    scales = node.tensor(blocks.scales).require(type=(FLOAT16, FLOAT32))
    shape = (rows, columns // blocks.block_size, 1)
    if scales.value is None or scales.size != shape[0] * shape[1]:
        raise InvalidModel(f"{scales} must be a constant with a scale for each block of {table}")
    return node.pack(_as_float32, scales.value).reshape(shape)


def _as_float32(values: Array) -> Array:
    return values.astype(np.float32, copy=False)
