import numpy as np

from support.arrays import FIXED_SIZE, NUMBERS, Mover, assert_refused, ints
from support.differential import differential
from support.models import fed, one_op, out
from tfl_run.schema.options import Options
from tfl_run.schema.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT32,
)

X = fed(np.zeros((2, 3), np.float32))


@differential("SELECT")
def test_select(draw, name):
    m, shape = Mover(draw, name, (*FIXED_SIZE, UINT32)), draw.shape()
    condition = draw.values(BOOL, draw.choice(shape, shape[:1], ()))
    return m.case([draw.fed_or_const(condition), m.data(shape), m.data(shape)])


@differential("SELECT_V2")
def test_select_v2(draw, name):
    m, shape = Mover(draw, name, (*FIXED_SIZE, UINT32)), draw.shape()
    first, *others = ([draw.choice(1, n, n) for n in shape[draw.integer(0, 2) :]] for _ in range(3))
    return m.case([draw.fed_or_const(draw.values(BOOL, first)), *map(m.data, others)])


@differential("WHERE")
def test_where(draw, name):
    type = draw.choice(BOOL, FLOAT32, INT8, UINT8, INT32, UINT32, INT64)
    shape = draw.shape(1)
    condition = draw.values(type, shape) * draw.values(BOOL, shape)
    return one_op(name, [draw.fed_or_const(condition)], [out(INT64)])


def with_ties(draw, type, shape):
    pool = draw.values(type, (draw.choice(2, 5, 500),))
    return draw.rng.choice(pool, shape)


@differential("TOPK_V2")
def test_top_k(draw, name):
    m, length = Mover(draw, name, NUMBERS), draw.choice(1, 5, 40, 255, 256, 700)
    x = with_ties(draw, m.type, (*draw.shape(0, 3, largest=3), length))
    if m.type == FLOAT32 and draw.chance():
        x[draw.rng.random(x.shape) < draw.choice(0.1, 0.99)] = draw.choice(np.nan, np.inf, -np.inf)
    k = m.integers(draw.integer(0, draw.choice(length, length // 8 + 1)), (INT16, INT32))
    outputs = [out(m.type, m.quantization), out(draw.choice(INT16, INT32))]
    return one_op(name, [draw.fed_or_const(x, m.quantization), k], outputs).but(tolerance=0)


@differential("UNIQUE")
def test_unique(draw, name):
    type, index_type = draw.choice(*NUMBERS), draw.choice(INT32, INT64)
    x = draw.fed_or_const(with_ties(draw, type, draw.integer(0, 40)))
    options = Options.builtin("UniqueOptions", idx_out_type=index_type.name)
    return one_op(name, [x], [out(type), out(index_type)], options).but(tolerance=0)


@differential("BUCKETIZE")
def test_bucketize(draw, name):
    type, centre = draw.choice(FLOAT32, FLOAT64, INT32, INT64), draw.choice(0, 2**25)
    boundaries = np.sort(np.float32(centre + draw.values(INT32, (draw.integer(1, 5),), -9, 9)))
    x = draw.fed_or_const(draw.values(type, draw.shape(), centre - 9, centre + 9))
    return one_op(
        name, [x], [out(INT32)], Options.builtin("BucketizeOptions", boundaries=boundaries.tolist())
    )


def test_bad_operands():
    condition = fed(np.ones(3, bool))
    assert_refused(r"'t0' has shape \[3\]; it must be \[2\]", "SELECT", [condition, X, X])
    assert_refused("do not broadcast", "SELECT_V2", [condition, X, fed(X.value.T)])
    assert_refused(
        "asks for 4 values, but 't0' has rows of 3",
        "TOPK_V2",
        [X, ints(4)],
        outputs=[FLOAT32, INT32],
    )
    unsorted = Options.builtin("BucketizeOptions", boundaries=[2.0, 1.0])
    assert_refused("is not sorted", "BUCKETIZE", [X], unsorted, [INT32])
