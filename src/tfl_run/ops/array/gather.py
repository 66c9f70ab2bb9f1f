"""Operators that pick values by index or by key."""

import math
from collections.abc import Sequence

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import KernelError
from tfl_run.ops.array.operands import (
    INDEX_TYPES,
    filled,
    moved,
    replaced,
)
from tfl_run.ops.checks import RANK_1_OR_MORE
from tfl_run.ops.indexing import check_indices, resolve_axis
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options
from tfl_run.schema.types import (
    INT32,
    UINT8,
)


class Coordinates:
    """Turns vectors of indices, along a tensor's last axis, into places in a flattened box."""

    def __init__(self, node: Node, source: TensorSpec, box: Sequence[int]) -> None:
        self.source = source.require(type=INDEX_TYPES)
        self.box = np.array(box, np.int64)
        self.strides = np.array([math.prod(box[i + 1 :]) for i in range(len(box))], np.intp)
        node.reserve(source.shape, np.intp)

    def flatten(self, indices: Array) -> Array:
        outside = (indices < 0) | (indices >= self.box)
        if outside.any():
            position = np.argwhere(outside)[0].tolist()
            raise KernelError(
                f"index {indices[tuple(position)]} at position {position} of {self.source} "
                f"is outside the range 0..{self.box[position[-1]] - 1}"
            )
        return np.asarray(indices.astype(np.intp) @ self.strides).reshape(-1)


def coordinate_count(indices: TensorSpec, target: TensorSpec, shape: Sequence[int]) -> int:
    """How many of the axes of `target`, which has `shape`, each vector in `indices` addresses."""
    count = indices.require(rank=RANK_1_OR_MORE).shape[-1]
    if count > len(shape):
        raise KernelError(
            f"{indices} has {count} coordinates for each element, "
            f"but {target} has shape {list(shape)}"
        )
    return count


@builtin("GATHER", inputs=2)
class Gather(Kernel):
    def init(self, options: Options) -> None:
        self.axis = options.integer("axis", 0)
        self.batch_dims = options.integer("batch_dims", 0)

    def prepare(self, node: Node) -> None:
        x, indices = moved(node), node.inputs[1].require(type=INDEX_TYPES)
        self.axis = axis = resolve_axis(self.axis, x.rank)
        shared = self.batch_dims + indices.rank if self.batch_dims < 0 else self.batch_dims
        if not 0 <= shared <= min(axis, indices.rank) or x.shape[:shared] != indices.shape[:shared]:
            raise KernelError(
                f"{x} of shape {list(x.shape)} and {indices} of shape {list(indices.shape)} "
                f"do not share {self.batch_dims} batch axes before axis {axis}"
            )
        self.indices, self.count = indices, x.shape[axis]
        self.shape = replaced(x.shape, axis, *indices.shape[shared:])
        node.resize_output(0, self.shape)
        if shared:
            batch, outer = math.prod(x.shape[:shared]), math.prod(x.shape[shared:axis])
            self.index_shape = (batch, 1, math.prod(indices.shape[shared:]))
            self.row_shape = (batch * outer * self.count, math.prod(x.shape[axis + 1 :]))
            node.reserve((outer, *self.index_shape), np.intp)
            self.first_rows = np.arange(batch * outer).reshape(batch, outer, 1) * self.count
            self.invoke = self._batched
        elif indices.value is None:
            self.invoke = self._checked
        else:
            check_indices(indices.value, self.count, indices)
            known = node.pack(_as_intp, indices.value)
            self.invoke = lambda x, _indices: x.take(known, axis)

    def _checked(self, x: Array, indices: Array) -> Array:
        check_indices(indices, self.count, self.indices)
        return x.take(_as_intp(indices), self.axis)

    def _batched(self, x: Array, indices: Array) -> Array:
        check_indices(indices, self.count, self.indices)
        rows = self.first_rows + indices.reshape(self.index_shape)
        return x.reshape(self.row_shape).take(_as_intp(rows).ravel(), 0).reshape(self.shape)


def _as_intp(indices: Array) -> Array:
    return indices.astype(np.intp, copy=False)


@builtin("GATHER_ND", inputs=2)
class GatherNd(Kernel):
    def prepare(self, node: Node) -> None:
        x, indices = moved(node), node.inputs[1]
        count = coordinate_count(indices, x, x.shape)
        self.coordinates = Coordinates(node, indices, x.shape[:count])
        self.row_shape = (math.prod(x.shape[:count]), math.prod(x.shape[count:]))
        self.shape = (*indices.shape[:-1], *x.shape[count:])
        node.resize_output(0, self.shape)
        self.rows = None if indices.value is None else self.coordinates.flatten(indices.value)

    def invoke(self, x: Array, indices: Array) -> Array:
        rows = self.coordinates.flatten(indices) if self.rows is None else self.rows
        return x.reshape(self.row_shape).take(rows, 0).reshape(self.shape)


@builtin("HASHTABLE_LOOKUP", inputs=3, outputs=2)
class HashtableLookup(Kernel):
    """For each query, the row of the equal key and a 1, or else a row of zeros and a 0."""

    def prepare(self, node: Node) -> None:
        queries, keys = (node.inputs[i].require(type=INT32, rank=1) for i in (0, 1))
        values = node.inputs[2].require(rank=RANK_1_OR_MORE)
        values.require(shape=replaced(values.shape, 0, keys.size))
        node.outputs[0].require(type=values.type)
        node.outputs[1].require(type=UINT8)
        self.shape = replaced(values.shape, 0, queries.size)
        self.fill = np.array(b"" if values.dtype.hasobject else 0, values.dtype)
        self.order = None if keys.value is None else node.pack(_sorting_order, keys.value)
        node.resize_output(0, self.shape)
        node.resize_output(1, queries.shape)

    def invoke(self, queries: Array, keys: Array, values: Array) -> tuple[Array, Array]:
        found = filled(self.shape, self.fill)
        if not len(keys):
            return found, np.zeros(len(queries), np.uint8)
        order = _sorting_order(keys) if self.order is None else self.order
        rows = order.take(keys.searchsorted(queries, sorter=order), mode="clip")
        hits = keys[rows] == queries
        found[hits] = values[rows[hits]]
        return found, hits.view(np.uint8)


def _sorting_order(keys: Array) -> Array:
    return keys.argsort(kind="stable")
