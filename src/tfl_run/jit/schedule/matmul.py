"""The launch of a matrix product: how its operands lie, its tiles, and its tasks."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfl_run.alignment import CACHE_LINE
from tfl_run.jit.codegen import gemm
from tfl_run.jit.codegen.buffers import StridedView, common_shape
from tfl_run.jit.codegen.ir import F32
from tfl_run.jit.codegen.kernel import Launch, lanes_for, pieces
from tfl_run.jit.passes.primitives import MatMul
from tfl_run.jit.schedule.strided_loops import Schedule
from tfl_run.ops.forms.form import Constant

_MANY_ROWS = 128
_TALLEST_TILE, _TALLEST_IN_BLOCKS = 8, 6  # one more would spill, to make room for the scales


class _Matrices(NamedTuple):
    """Strides count elements."""

    starts: StridedView
    """The first value of each matrix in the batch."""
    row_stride: int
    step_stride: int


class MatMulScheduler:
    """For one block, so that each product can prefetch the weights of the next."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._machine = schedule, schedule.machine
        self._target = schedule.machine.target
        self._last_arguments: list[Any] = [None]

    def add(
        self, form: MatMul, xs: StridedView, ws: StridedView, *scales: StridedView
    ) -> StridedView:
        x, w, outer = self._operands(form, xs, ws)
        count, (rows, channels), packed_input = math.prod(outer), form.shape[-2:], xs.dtype
        depth, y = form.operands[0].shape[-1], StridedView.new(form.size, form.dtype)
        steps = depth * packed_input.itemsize // 4
        instructions = count * rows * channels * steps // self._target.lanes
        tasks, scratch = self._machine.tasks_for(instructions * (1 if form.vectors else 4)), 0
        details: tuple[Any, ...]
        further: list[Any]
        if form.vectors:
            layout = "packed" if form.is_packed else "rows" if w.step_stride == 1 else "columns"
            layout = "copied columns" if layout == "columns" and rows >= _MANY_ROWS else layout
            tile, width = self._tile(form), form.vectors * self._target.lanes
            details = gemm.panels, packed_input, form.weights, tile, form.vectors, layout
            parts, scratch = (
                pieces(channels, width),
                0 if layout in ("packed", "columns") else 8 * width * steps,
            )
            # While this panel is in use, the next one is asked for in even shares.
            share = pieces(width * depth * form.weights.bits // 8, pieces(rows, tile) * steps)
            further = [min(share, CACHE_LINE), w.starts]
        else:
            together = lanes_for(channels, 4 if 8 * rows <= self._target.registers else 2)
            group = pieces(channels, pieces(tasks, count))
            details = gemm.dots, packed_input, form.weights, rows, together
            parts, further = pieces(channels, group), [group]
        items = count * parts
        each = pieces(items, tasks)
        strides = [
            *(s * m.starts.dtype.itemsize for m in (x, w) for s in m.starts.strides(outer) or ()),
            x.row_stride * packed_input.itemsize,
            w.row_stride * ws.dtype.itemsize,
            w.step_stride * ws.dtype.itemsize,
        ]
        sizes = outer[1], rows, channels, depth, parts, items
        arguments: list[Any] = [y, x.starts, w.starts, *sizes, *strides, *scales, each, *further]
        if form.vectors and isinstance(form.operands[1], Constant):
            self._last_arguments[-1], self._last_arguments = w.starts, arguments
        source = self._machine.source(*details)
        self._schedule.add(Launch(source, arguments, pieces(items, each), scratch))
        return y

    def _tile(self, form: MatMul) -> int:
        """As many rows as have their sums in registers, beside a step's weights and an input.
        Blockwise weights need two sums for each. Beside short sums, the others may be spilled."""
        is_double = form.weights.block and not form.weights.has_short_sums
        rows, sums = form.shape[-2], form.vectors * (2 if is_double else 1)
        room = (self._target.registers - form.vectors - 2) // sums
        tallest = _TALLEST_IN_BLOCKS if form.weights.block else _TALLEST_TILE
        return rows if rows <= 2 else max(min(room, tallest), 1)

    def _operands(
        self, form: MatMul, xs: StridedView, ws: StridedView
    ) -> tuple[_Matrices, _Matrices, Sequence[int]]:
        """With the sizes of the two batch axes that the functions have."""
        batch, (x_shape, w_shape) = form.shape[:-2], (each.shape for each in form.operands[:2])
        x = self._matrices(xs, x_shape, batch, may_be_columns=False)
        if form.is_packed:  # its rows are panels
            w = _Matrices(ws.viewed([(math.prod(batch), 0)]), math.prod(w_shape[1:]), 1)
        else:
            is_direct = xs.dtype == ws.dtype == F32 and form.vectors > 0
            w = self._matrices(ws, w_shape, batch, may_be_columns=is_direct)
        outer = common_shape([x.starts, w.starts])
        if outer is None or len(outer) > 2:
            x, outer = self._copied(xs, x_shape, batch), (math.prod(batch),)
            w = w if w.starts.strides(outer) is not None else self._copied(ws, w_shape, batch)
        return x, w, (1, *outer)[-2:]

    def _matrices(
        self, view: StridedView, shape: Sequence[int], batch: Sequence[int], may_be_columns: bool
    ) -> _Matrices:
        """With neighbours along a row or a column, for which they may have to be copied."""
        view, (*own, row, step) = self._schedule.strided(view, shape)
        if shape[-1] == 1:
            step = 1
        if step != 1 and not (may_be_columns and row == 1):
            return self._matrices(self._schedule.copy(view), shape, batch, may_be_columns)
        return _Matrices(view.viewed(zip(batch, [0] * (len(batch) - len(own)) + own)), row, step)

    def _copied(self, view: StridedView, shape: Sequence[int], batch: Sequence[int]) -> _Matrices:
        """One after another, with a copy for each that is broadcast."""
        whole = (*batch, *shape[-2:])
        copy = self._schedule.copy(self._schedule.broadcast(view, shape, whole))
        return self._matrices(copy, whole, batch, may_be_columns=False)
