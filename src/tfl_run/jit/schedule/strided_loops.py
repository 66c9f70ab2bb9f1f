"""Launches that move or combine values at strided views, and the memory that they need."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tfl_run.jit.codegen import buffers, control, elementwise, transpose
from tfl_run.jit.codegen.buffers import Buffer, StridedView
from tfl_run.jit.codegen.elementwise import STRIDED, Term
from tfl_run.jit.codegen.kernel import Label, Launch, Machine, lanes_for, pieces
from tfl_run.jit.runtime.executable import FIRST_FREE_SLOT

_LONG_ROW = 64
_SHORT_ROW = 4
_LEAST_TRANSPOSED = 256  # values
_MOST_SCRATCH = 8 << 20  # bytes; a longer row would not stay in the cache between its passes


class Schedule:
    """Launches in order. `failure` is where a run goes that meets a bad value."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.launches: list[Launch] = []
        self.buffers: list[Buffer] = []
        """In order of first use."""
        self.slots = FIRST_FREE_SLOT
        self.failure = Label()
        self.loops: list[str] = []
        """The view of each loop that counts its passes."""

    def add(self, launch: Launch) -> None:
        now = len(self.launches)
        for argument in launch.arguments:
            if type(argument) is StridedView:
                buffer = argument.buffer.owner or argument.buffer
                if buffer.first < 0:
                    buffer.first = now
                    self.buffers.append(buffer)
                buffer.last = now
        self.launches.append(launch)

    def call(
        self,
        write: Any,
        details: Sequence[Any],
        arguments: Sequence[Any],
        jump: Label | None = None,
    ) -> None:
        self.add(Launch(self.machine.source(write, *details), arguments, jump=jump))

    def mark(self, label: Label | None = None) -> Label:
        """Have a label stand for the next launch."""
        label = label or Label()
        label.launch = len(self.launches)
        return label

    def close_loop(self, head: Label) -> None:
        """What a loop uses from before it must last through all of its passes."""
        for launch in self.launches[head.launch :]:
            for argument in launch.arguments:
                if type(argument) is StridedView:
                    buffer = argument.buffer.owner or argument.buffer
                    buffer.last = len(self.launches) if buffer.first < head.launch else buffer.last

    def new_slot(self) -> int:
        self.slots += 1
        return self.slots - 1

    def window(
        self,
        view: StridedView,
        axes: Sequence[tuple[int, int]],
        corner: StridedView | None = None,
        bounds: Sequence[tuple[int, int]] = (),
        moves_in: bool = False,
    ) -> StridedView:
        """A view of `view` from a corner that a run brings. `bounds` has the last start and the
        stride for each of the corner's axes."""
        moving = Buffer(0, self.new_slot(), view.buffer)
        steps = [n for last, stride in bounds for n in (last, stride * view.dtype.itemsize)]
        arguments = [moving.slot, view, *([self.contiguous(corner)] if corner else []), *steps]
        self.call(
            control.aim,
            (corner.dtype if corner else None, len(bounds), moves_in),
            arguments,
            self.failure,
        )
        return StridedView(moving, 0, view.dtype, ()).viewed(axes)

    def copy(self, source: StridedView, to: StridedView | None = None) -> StridedView:
        to = to or StridedView.new(source.count, source.dtype)
        self.loop([Term("load", source.dtype, stored=source.dtype)], {0: (source, ())}, to)
        return to

    def contiguous(self, view: StridedView) -> StridedView:
        return view if view.is_contiguous else self.copy(view)

    def strided(self, view: StridedView, shape: Sequence[int]) -> tuple[StridedView, list[int]]:
        """With its strides for this shape: the view itself, or if need be a copy."""
        strides = view.strides(shape)
        return self.strided(self.copy(view), shape) if strides is None else (view, strides)

    def broadcast(
        self, view: StridedView, shape: Sequence[int], wider: Sequence[int]
    ) -> StridedView:
        view, strides = self.strided(view, shape)
        return view.viewed(zip(wider, [0] * (len(wider) - len(shape)) + strides))

    def loop(
        self,
        terms: list[Term],
        sources: dict[int, tuple[Any, ...]],
        to: StridedView,
        length: int = 0,
    ) -> None:
        """`sources` has, by term, the view that it walks, if any, and its further arguments.
        `length` is that of the rows, if a term reduces them."""
        walked = {n: view for n, (view, _) in sources.items() if view}
        shape = buffers.common_shape([to, *walked.values()], length or 1)
        if shape is None or (length and shape[-1] != length):
            return self._loop_on_copies(terms, sources, to, length)
        if to.dtype.kind == "c":  # it is only copied, and so can go as its bits
            return self._copy_bits(walked[0], to)
        for number, view in walked.items():
            if terms[number].kind == "load" and _is_transposed(view, shape):
                is_all = len(terms) == 1 and to.axes[-1][1] == 1
                flat = to if is_all else StridedView.new(view.count, view.dtype)
                self._transpose(view, flat, shape)
                return (
                    None if is_all else self.loop(terms, sources | {number: (flat, ())}, to, length)
                )
        order = list(range(len(shape)))
        if not length and shape[-1] < min(_SHORT_ROW, max(shape)):
            order.append(order.pop(shape.index(max(shape))))
        sizes = [shape[axis] for axis in order]
        arguments: list[Any] = []

        def walk(view: StridedView) -> int:
            strides: Any = view.strides(shape)
            *outer, inner = [strides[axis] for axis in order]
            arguments.extend((view, *outer) if inner in (0, 1) else (view, *outer, inner))
            return inner if inner in (0, 1) else STRIDED

        stride = walk(to)
        for number, (view, more) in sources.items():
            if view:
                terms[number] = terms[number]._replace(stride=walk(view))
            arguments += more
        lanes = lanes_for(sizes[-1], self._widest(terms, stride, length))
        is_one_row = length and len(sizes) == 1  # which a Reduce cannot share out
        tasks = 1 if is_one_row else self.machine.tasks_for(math.prod(sizes) * len(terms) // 4)
        each = pieces(sizes[0], tasks)
        saved = len(elementwise.saved_terms(terms)) if length else 0
        scratch = 8 * lanes * pieces(length, lanes) * saved
        if scratch > _MOST_SCRATCH:
            scratch = 0
        details = tuple(terms), len(sizes) - 1, lanes, stride, scratch > 0
        source = self.machine.source(elementwise.write, *details)
        self.add(Launch(source, [*sizes, each, *arguments], pieces(sizes[0], each), scratch))

    def _transpose(self, source: StridedView, to: StridedView, shape: Sequence[int]) -> None:
        *outer, (height, _, source_stride) = zip(
            shape, *(p.strides(shape) or () for p in (to, source))
        )
        width, stride, _ = outer.pop([step for _, _, step in outer].index(1))
        details = len(outer), lanes_for(height, self.machine.target.lanes)
        arguments = [to, source, *chain(*outer), height, source_stride, width, stride]
        self.call(transpose.copy, details, arguments)

    def _widest(self, terms: Sequence[Term], stride: int, length: int) -> int:
        """Several vectors side by side keep the CPU busy through a long chain of steps."""
        lanes, vectors = self.machine.target.lanes, max(self.machine.target.registers // 8, 2)
        if length:  # by nothing else, since it decides the order of a sum
            return lanes * (1 if length < _LONG_ROW else vectors if length >= 4 * _LONG_ROW else 2)
        if stride == STRIDED or any(t.stride == STRIDED or t.kind == "table" for t in terms):
            return min(lanes, 8)
        vectors = vectors if len(terms) > 1 else 1
        if any(term.kind == "map" and term.detail.is_approximate for term in terms):
            vectors = 4  # their chains are the longest
        return max(vectors * 4 * lanes // max([term.dtype.itemsize for term in terms]), 16)

    def _loop_on_copies(
        self, terms: list[Term], sources: dict[int, tuple[Any, ...]], to: StridedView, length: int
    ) -> None:
        """For views whose strides break at different sizes."""
        for number, (view, more) in sources.items():
            if view and len(view.axes) > 1 and not (length and _is_by_row(view, length)):
                if terms[number].kind == "column":
                    count, stride = more
                    flat = self.copy(view.viewed([(count, stride), *view.axes]))
                    sources[number] = flat.viewed([(view.count, 1)]), (count, view.count)
                else:
                    sources[number] = self.copy(view), more
        if len(to.axes) > 1 and length and not _is_by_row(to, length):
            self.loop(terms, sources, flat := StridedView.new(to.count, to.dtype), length)
            self.copy(flat, to)
        else:
            self.loop(terms, sources, to, length)

    def _copy_bits(self, source: StridedView, to: StridedView) -> None:
        words = source.dtype.itemsize // 8
        source, to = (
            view._replace(dtype=np.dtype(np.int64)).viewed(
                [*((n, words * s) for n, s in view.axes), (words, 1)]
            )
            for view in (source, to)
        )
        self.copy(source, to)


def _is_transposed(view: StridedView, shape: Sequence[int]) -> bool:
    """Whether it has neighbours along another axis than the last, and is worth a pass that brings
    them there. Without that pass, a loop would load them one by one."""
    if view.dtype.itemsize != 4 or view.count < _LEAST_TRANSPOSED or len(shape) < 2:
        return False
    strides: Any = view.strides(shape)
    if 0 in strides or strides[-1] == 1 or 1 not in strides:
        return False
    return min(shape[-1], shape[strides.index(1)]) >= transpose.WORDS_AT_ONCE


def _is_by_row(view: StridedView, length: int) -> bool:
    """Whether it has one stride between rows of this length, and one along them."""
    return view.strides((view.count // length, length)) is not None
