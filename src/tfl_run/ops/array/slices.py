"""Operators that read or replace a box within a tensor."""

from collections.abc import Sequence
from typing import Any

from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.ops.array.operands import INDEX_TYPES, integer_list, moved, sizes
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node
from tfl_run.schema.options import Options
from tfl_run.schema.reader import MAX_RANK

_ALL = slice(None)
Subscript = tuple[Any, ...]


def _require_vectors(node: Node, positions: Sequence[int], length: int) -> None:
    for position in positions:
        node.inputs[position].require(type=INDEX_TYPES, shape=(length,))


@builtin("SLICE", inputs=3)
class Slice(Kernel):
    """A size of -1 reaches to the end."""

    def prepare(self, node: Node) -> None:
        self.x, self.begin, self.size = moved(node), node.inputs[1], node.inputs[2]
        _require_vectors(node, (1, 2), self.x.rank)
        lengths = sizes(node, 2, self.x.rank, least=-1)
        if self.begin.value is None and -1 not in lengths:
            # A window that moves, as in a loop, keeps its shape and needs no new `prepare`.
            node.resize_output(0, lengths)
            self.invoke = lambda x, begin, _size: x[self._box(begin.tolist(), lengths)]
            return
        box = self._box(integer_list(node, 1), lengths)
        node.resize_output(0, [span.stop - span.start for span in box])
        self.invoke = lambda x, _begin, _size: x[box]

    def _box(self, starts: list[int], lengths: list[int]) -> Subscript:
        box = []
        for start, length, size in zip(starts, lengths, self.x.shape):
            stop = size if length == -1 else start + length
            if not 0 <= start <= stop <= size:
                raise KernelError(
                    f"the slice from {starts} in {self.begin} of size {lengths} in {self.size} "
                    f"is outside {self.x}, which has shape {list(self.x.shape)}"
                )
            box.append(slice(start, stop))
        return tuple(box)


@builtin("STRIDED_SLICE", inputs=4)
class StridedSlice(Kernel):
    """A Python subscript. Bit i of each mask says what stands in place i of it."""

    def init(self, options: Options) -> None:
        self.begin_mask = options.integer("begin_mask", 0)
        self.end_mask = options.integer("end_mask", 0)
        self.ellipsis_mask = options.integer("ellipsis_mask", 0)
        self.new_axis_mask = options.integer("new_axis_mask", 0) & ~self.ellipsis_mask
        self.shrink_axis_mask = options.integer("shrink_axis_mask", 0)
        self.end_is_offset = options.flag("offset")

    def prepare(self, node: Node) -> None:
        self.x, self.begin, self.strides = moved(node), node.inputs[1], node.inputs[3]
        _require_vectors(node, (1, 2, 3), self.begin.size)
        if self.begin.size > MAX_RANK:
            raise KernelError(f"{self.begin} has {self.begin.size} entries, over {MAX_RANK}")
        self.places = self._places(self.begin.size)
        if len(self.places) > MAX_RANK:
            raise KernelError(f"{self.x} with its new axes would have a rank over {MAX_RANK}")
        if any(node.inputs[position].value is None for position in (1, 2, 3)):
            node.mark_dynamic(0)
            self.invoke = lambda x, *bounds: x[self._subscript(*bounds)]
            return
        self.subscript = subscript = self._subscript(node.value(1), node.value(2), node.value(3))
        shape = [
            1 if index is None else len(range(size)[index])
            for index, (_, size) in zip(subscript, self.places)
            if not isinstance(index, int)
        ]
        node.resize_output(0, shape)
        self.invoke = lambda x, _begin, _end, _strides: x[subscript]

    def _places(self, count: int) -> list[tuple[int | None, int]]:
        """For each axis, old or new: its place in the operands, if any, and its size."""
        ellipses = [i for i in range(count) if self.ellipsis_mask >> i & 1]
        if len(ellipses) > 1:
            raise InvalidModel(f"option 'ellipsis_mask' marks the places {ellipses}, not just one")
        remaining = list(self.x.shape)
        places: list[tuple[int | None, int]] = []
        for i in range(count):
            if i in ellipses:
                later = sum(not self.new_axis_mask >> j & 1 for j in range(i + 1, count))
                places += [(None, remaining.pop(0)) for _ in range(len(remaining) - later)]
            elif self.new_axis_mask >> i & 1:
                places.append((i, 1))
            elif remaining:  # LiteRT ignores entries beyond the rank
                places.append((i, remaining.pop(0)))
        return places + [(None, size) for size in remaining]

    def _subscript(self, *bounds: Array) -> Subscript:
        entries = list(zip(*[vector.tolist() for vector in bounds]))
        return tuple(
            [_ALL if i is None else self._index(i, size, *entries[i]) for i, size in self.places]
        )

    def _index(self, i: int, size: int, begin: int, end: int, stride: int) -> int | slice | None:
        if self.new_axis_mask >> i & 1:
            return None
        if stride == 0:
            raise KernelError(f"the stride at position {i} of {self.strides} is 0")
        first = None if self.begin_mask >> i & 1 else begin
        if self.shrink_axis_mask >> i & 1:
            index = slice(first, None).indices(size)[0]
            if index == size:
                raise KernelError(
                    f"index {begin} at position {i} of {self.begin} "
                    f"is outside the range {-size}..{size - 1}"
                )
            return index
        if self.end_mask >> i & 1:
            return slice(first, None, stride)
        if self.end_is_offset:
            end += slice(first, None, stride).indices(size)[0]
            if end < 0:  # before the first element; it must not count from the end
                return slice(first, None if stride < 0 else 0, stride)
        return slice(first, end, stride)


@builtin("DYNAMIC_UPDATE_SLICE", inputs=3)
class DynamicUpdateSlice(Kernel):
    """A start that would put the update outside the operand is moved in."""

    def prepare(self, node: Node) -> None:
        x = moved(node)
        update = node.inputs[1].require(type=x.type, rank=x.rank)
        _require_vectors(node, [2], x.rank)
        self.last_starts = [size - length for size, length in zip(x.shape, update.shape)]
        if min(self.last_starts, default=0) < 0:
            raise KernelError(
                f"{update} has shape {list(update.shape)} and does not fit into {x}, "
                f"which has {list(x.shape)}"
            )
        node.resize_output(0, x.shape)

    def invoke(self, x: Array, update: Array, starts: Array) -> Array:
        corner = [min(max(i, 0), last) for i, last in zip(starts.tolist(), self.last_starts)]
        box: Subscript = (*[slice(i, i + length) for i, length in zip(corner, update.shape)], ...)
        result = x.copy()
        result[box] = update
        return result
