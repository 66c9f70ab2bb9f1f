import numpy as np
import pytest

from support.arrays import NUMBERS, Mover, assert_refused, ints, result
from support.differential import differential
from support.models import const, fed
from tfl_run.schema.options import Options
from tfl_run.schema.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    STRING,
    UINT8,
)

X = fed(np.zeros((2, 3), np.float32))


@differential("FILL")
def test_fill(draw, name):
    m = Mover(draw, name, (FLOAT32, FLOAT16, INT8, INT16, INT32, INT64, BOOL, STRING))
    return m.case([m.integers(draw.shape(), (INT32, INT64)), m.data(())])


@differential("ZEROS_LIKE")
def test_zeros_like(draw, name):
    m = Mover(draw, name, (FLOAT32, INT32, INT64))
    return m.case([m.data(draw.shape())])


@differential("RANGE")
def test_range(draw, name):
    m, sign = Mover(draw, name, (FLOAT32, INT32, INT64)), draw.choice(1, -1)
    start = draw.values(m.type, (), -100, 100)
    delta = draw.scale(0.05, 5) if m.type == FLOAT32 else draw.integer(1, 7)
    length = draw.choice(draw.integer(0, 30), delta * draw.integer(0, 30))
    values = (start, start + sign * length, sign * delta)
    return m.case([draw.fed_or_const(np.array(value, m.type.dtype)) for value in values])


@differential("ONE_HOT")
def test_one_hot(draw, name):
    m, shape = Mover(draw, name, (FLOAT32, INT8, UINT8, INT32, INT64, BOOL)), draw.shape(0, 4)
    indices = m.integers(draw.values(INT32, shape, -2, 5), (INT32, INT64))
    inputs = [indices, m.integers(draw.integer(0, 5)), m.data(()), m.data(())]
    return m.case(inputs, "OneHotOptions", axis=draw.integer(-1, len(shape)))


@differential("BROADCAST_TO")
def test_broadcast_to(draw, name):
    m, shape = Mover(draw, name), draw.shape(1, 6, largest=3)
    x = m.data([draw.choice(1, size) for size in shape[draw.integer(0, 2) :]])
    return m.case([x, m.integers(shape, (INT32, INT64))], version=2)


@differential("TILE")
def test_tile(draw, name):
    m, shape = Mover(draw, name, (*NUMBERS, BOOL, STRING)), draw.shape(1, largest=3)
    return m.case(
        [m.data(shape), m.integers(draw.shape(len(shape), len(shape), 3), (INT32, INT64))]
    )


@differential("MATRIX_DIAG")
def test_matrix_diag(draw, name):
    m = Mover(draw, name, NUMBERS)
    return m.case([m.data(draw.shape(1, 4))])


@differential("MATRIX_SET_DIAG")
def test_matrix_set_diag(draw, name):
    m, shape = Mover(draw, name, NUMBERS), draw.shape(2)
    return m.case([m.data(shape), m.data((*shape[:-2], min(shape[-2:])))])


def test_one_hot_index_does_not_wrap_at_32_bits():
    inputs = [fed(np.int64([2**32 + 1, 1])), ints(2), ints(1), ints(0)]
    assert result("ONE_HOT", inputs, Options.builtin("OneHotOptions", axis=-1), INT32).tolist() == [
        [0, 0],
        [0, 1],
    ]


@pytest.mark.parametrize("values", [(0, 5, 0), (0, 5, -1), (0, np.inf, 1), (np.nan, 5, 1)])
def test_range_that_never_ends(values):
    assert_refused("do not lead from", "RANGE", [fed(np.float32(value)) for value in values])


def test_bad_operands():
    assert_refused(r"'t0' is \[2, -1\]", "FILL", [ints(2, -1), const(np.float32(0))])
    assert_refused("must hold exactly one value", "FILL", [ints(2), X])
    assert_refused("over the limit", "TILE", [X, ints(2**20, 2**20)])
    assert_refused(r"does not stretch to the shape \[1, 3\]", "BROADCAST_TO", [X, ints(1, 3)])
    assert_refused(r"it must be \[2\]", "MATRIX_SET_DIAG", [X, X])
