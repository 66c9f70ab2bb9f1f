import math

import numpy as np

from support.arrays import NUMBERS, Mover, assert_refused, ints, result
from support.differential import differential
from support.models import fed
from tfl_run.schema.options import Options
from tfl_run.schema.types import (
    FLOAT32,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
)

X = fed(np.zeros((2, 3), np.float32))
IMAGE = fed(np.zeros((1, 3, 4, 1), np.float32))


@differential("TRANSPOSE")
def test_transpose(draw, name):
    # LiteRT leaves the output unwritten for a scalar.
    m, shape = Mover(draw, name), draw.shape(1, 6, largest=3)
    order = [m.axis(axis, len(shape)) for axis in draw.rng.permutation(len(shape))]
    return m.case([m.data(shape), m.integers(order)])


@differential("TRANSPOSE")
def test_transpose_of_many_short_runs(draw, name):
    m, order = Mover(draw, name), [*draw.rng.permutation(3), 3]
    return m.case([m.data((8, draw.integer(3, 5), 8, draw.choice(1, 2, 3, 32, 33))), ints(*order)])


@differential("REVERSE_V2")
def test_reverse(draw, name):
    m, shape = Mover(draw, name), draw.shape(1)
    first = draw.integer(0, len(shape) - 1)
    axes = draw.rng.permutation(range(first, draw.integer(first + 1, len(shape))))
    return m.case([m.data(shape), m.integers([m.axis(axis, len(shape)) for axis in axes])])


@differential("REVERSE_SEQUENCE")
def test_reverse_sequence(draw, name):
    m, shape = Mover(draw, name, (FLOAT32, UINT8, INT16, INT32, INT64)), draw.shape(2)
    batch, sequence = draw.rng.permutation(len(shape))[:2].tolist()
    lengths = m.integers(draw.values(INT32, (shape[batch],), 0, shape[sequence]), (INT32, INT64))
    return m.case(
        [m.data(shape), lengths], "ReverseSequenceOptions", batch_dim=batch, seq_dim=sequence
    )


@differential("SPACE_TO_DEPTH", "DEPTH_TO_SPACE")
def test_depth_shuffles(draw, name):
    m, block = Mover(draw, name, (FLOAT32, INT8, UINT8, INT32, INT64)), draw.integer(1, 3)
    factors = (1, block, block, 1) if name == "SPACE_TO_DEPTH" else (1, 1, 1, block * block)
    x = m.data(np.multiply(draw.shape(4, 4), factors))
    return m.case([x], name.title().replace("_", "") + "Options", block_size=block)


@differential("SPACE_TO_BATCH_ND")
def test_space_to_batch(draw, name):
    m, shape = Mover(draw, name, NUMBERS), draw.shape(3, 4, largest=5)
    block = [draw.integer(1, 3) for _ in shape[2:]]
    before = [draw.integer(0, 3) for _ in block]
    after = [-(size + i) % n + draw.choice(0, n) for size, i, n in zip(shape[1:], before, block)]
    return m.case([m.data(shape), m.integers(block), m.integers(list(zip(before, after)))])


@differential("BATCH_TO_SPACE_ND")
def test_batch_to_space(draw, name):
    m, (batch, *shape) = Mover(draw, name, NUMBERS), draw.shape(3, 4)
    block = [draw.integer(1, 3) for _ in shape[1:]]
    crops = [[draw.integer(0, size * n // 2) for _ in range(2)] for size, n in zip(shape, block)]
    return m.case(
        [m.data((batch * math.prod(block), *shape)), m.integers(block), m.integers(crops)]
    )


def test_transpose_of_a_scalar():
    assert result("TRANSPOSE", [fed(np.int32(7)), ints()]).tolist() == 7


def test_reverse_along_axes_that_are_not_neighbours():
    x = fed(np.arange(8, dtype=np.int32).reshape(2, 2, 2))
    assert result("REVERSE_V2", [x, ints(0, 2)]).ravel().tolist() == [5, 4, 7, 6, 1, 0, 3, 2]


def test_bad_operands():
    assert_refused(r"'t1' is \[0, 0\], not distinct axes", "TRANSPOSE", [X, ints(0, 0)])
    assert_refused(r"'t1' is \[2\], not distinct axes", "REVERSE_V2", [X, ints(2)])
    rows = Options.builtin("ReverseSequenceOptions", seq_dim=1)
    assert_refused(
        r"length 4 at position 1 of 't1' .* 0\.\.3", "REVERSE_SEQUENCE", [X, ints(3, 4)], rows
    )
    pairs = Options.builtin("SpaceToDepthOptions", block_size=2)
    assert_refused("axis 1 is no multiple of 2", "SPACE_TO_DEPTH", [IMAGE], pairs)
    margins = ints([0, 0], [5, 0])
    assert_refused(
        "axis 2, padded to 9, is no multiple of 2",
        "SPACE_TO_BATCH_ND",
        [IMAGE, ints(1, 2), margins],
    )
    assert_refused("'t2' crops", "BATCH_TO_SPACE_ND", [IMAGE, ints(1, 1), margins])
