import numpy as np
import pytest

from support.arrays import WITH_STRINGS, Mover, assert_refused, ints, result
from support.differential import differential
from support.models import const, fed
from tfl_run.schema.options import Options
from tfl_run.schema.types import (
    INT32,
    INT64,
    UINT32,
)

X = fed(np.arange(6, dtype=np.float32).reshape(2, 3))


@differential("SLICE")
def test_slice(draw, name):
    m, shape = Mover(draw, name, (*WITH_STRINGS, UINT32)), draw.shape(1, 6, largest=3)
    begin = [draw.integer(0, max(size - draw.chance(0.9), 0)) for size in shape]
    lengths = [draw.choice(-1, draw.integer(i < size, size - i)) for i, size in zip(begin, shape)]
    types = [draw.choice(INT32, INT64)]
    return m.case([m.data(shape), m.integers(begin, types), m.integers(lengths, types)])


@differential("STRIDED_SLICE")
def test_strided_slice(draw, name):
    m, shape = Mover(draw, name, (*WITH_STRINGS, UINT32)), draw.shape(1, empty=0)
    masks = dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    entries, left = [], list(shape)
    while left and (not entries or draw.chance(0.9)):
        bit = 1 << len(entries)
        kind = draw.choice("range", "range", "range", "ellipsis", "new_axis", "shrink_axis")
        entry = (draw.integer(-5, 5), draw.integer(-5, 5), draw.choice(1, 1, 2, 3, -1, -2))
        if kind == "ellipsis" and not masks[kind]:
            # LiteRT is wrong for an ellipsis that stands for no axis.
            del left[: draw.integer(1, len(left))]
        elif kind == "shrink_axis":
            size = min(shape)
            entry = (draw.integer(-size - 1, size - 1), 0, 1)
            left.pop()
        elif kind != "new_axis":
            kind = draw.choice("begin", "end")
            masks["begin"] |= bit * draw.chance()
            masks["end"] |= bit * draw.chance()
            left.pop()
        masks[kind] |= bit
        entries.append(entry)
    bounds = [draw.choice(const, m.integers)(np.int32(column)) for column in zip(*entries)]
    options = {f"{kind}_mask": mask for kind, mask in masks.items()}
    return m.case([m.data(shape), *bounds], "StridedSliceOptions", **options)


@differential("STRIDED_SLICE")
def test_strided_slice_by_offset(draw, name):
    m, shape = Mover(draw, name), draw.shape(1, largest=5, empty=0)
    # LiteRT sizes the output by the offset alone, so the end has to lie within the input.
    begin = [draw.integer(0, size - 1) for size in shape]
    offsets = [draw.integer(-i, size - i) for i, size in zip(begin, shape)]
    strides = [draw.integer(1, 2) * (-1 if offset < 0 else 1) for offset in offsets]
    inputs = [m.data(shape), m.integers(begin), ints(*offsets), ints(*strides)]
    return m.case(inputs, "StridedSliceOptions", offset=True)


@differential("DYNAMIC_UPDATE_SLICE")
def test_dynamic_update_slice(draw, name):
    m, shape = Mover(draw, name), draw.shape()
    update = m.data([draw.integer(min(size, draw.chance(0.95)), size) for size in shape])
    starts = m.integers([draw.integer(-2, 5) for _ in shape], (INT32, INT64))
    return m.case([m.data(shape), update, starts])


def test_ellipsis_may_stand_for_no_axis():
    options = Options.builtin("StridedSliceOptions", ellipsis_mask=1, shrink_axis_mask=4)
    inputs = [X, ints(0, 0, 2), ints(0, 2, 3), ints(1, 1, 1)]
    assert result("STRIDED_SLICE", inputs, options).tolist() == [2, 5]


def test_offset_reaches_back_to_the_first_element():
    options = Options.builtin("StridedSliceOptions", offset=True)
    inputs = [ints(5, 6, 7), ints(1), ints(-2), ints(-1)]
    assert result("STRIDED_SLICE", inputs, options).tolist() == [6, 5]


@pytest.mark.parametrize("role", [fed, const])
@pytest.mark.parametrize("start", [-1, 2])
def test_slice_outside_the_input(role, start):
    message = rf"from \[0, {start}\] in 't1' of size \[1, 2\] in 't2' is outside 't0'"
    assert_refused(message, "SLICE", [X, role(np.int32([0, start])), ints(1, 2)])


def test_bad_operands():
    shrink = Options.builtin("StridedSliceOptions", shrink_axis_mask=1)
    assert_refused(
        "index 2 at position 0 of 't1'", "STRIDED_SLICE", [X, ints(2), ints(3), ints(1)], shrink
    )
    assert_refused("stride at position 0 of 't3' is 0", "STRIDED_SLICE", [X, *[ints(0)] * 3])
    assert_refused("does not fit into", "DYNAMIC_UPDATE_SLICE", [X, fed(X.value.T), ints(0, 0)])
