import numpy as np

from support.arrays import NUMBERS, Mover, assert_refused, ints, result
from support.differential import differential
from support.models import const, fed
from tfl_run.arrays import string_array
from tfl_run.schema.types import FLOAT32, INT8, INT16, INT32, INT64

X = fed(np.zeros((2, 3), np.float32))


@differential("PAD", "PADV2")
def test_pad(draw, name):
    m, shape = Mover(draw, name), draw.shape()
    paddings = draw.values(INT32, (len(shape), 2), 0, 2)
    inputs = [m.data(shape), m.integers(paddings, (INT8, INT16, INT32, INT64))]
    return m.case([*inputs, m.data(draw.choice((), (1,)))] if name == "PADV2" else inputs)


@differential("PAD")
def test_pad_of_large_tensors(draw, name):
    m, shape = Mover(draw, name, (FLOAT32, INT8)), draw.choice((1, 48, 48, 32), (2, 130, 260))
    paddings = [draw.choice((0, 0), (draw.integer(0, 2), draw.integer(0, 2))) for _ in shape]
    return m.case([m.data(shape), m.integers(paddings)])


@differential("MIRROR_PAD")
def test_mirror_pad(draw, name):
    m, shape, mode = Mover(draw, name, NUMBERS), draw.shape(1), draw.choice("REFLECT", "SYMMETRIC")
    most = [max(size - (mode == "REFLECT"), 0) for size in shape]
    paddings = m.integers([(draw.integer(0, n), draw.integer(0, n)) for n in most], (INT32, INT64))
    return m.case([m.data(shape), paddings], "MirrorPadOptions", mode=mode)


@differential("DILATE")
def test_dilate(draw, name):
    m, shape = Mover(draw, name), draw.shape(1, empty=0)
    return m.case([m.data(shape), m.integers([draw.integer(1, 3) for _ in shape]), m.data(())])


def test_strings_are_padded_with_empty_ones():
    x = fed(string_array([b"a\0"]))
    assert result("PAD", [x, ints([1, 1])]).tolist() == [b"", b"a\0", b""]


def test_bad_operands():
    assert_refused("none may be below 0", "PAD", [X, ints([0, 0], [0, -1])])
    assert_refused(r"it must be \[2, 2\]", "PAD", [X, ints([0, 0])])
    assert_refused("over the limit", "PAD", [X, ints([0, 2**30], [0, 0])])
    assert_refused("pads axis 1 by 3, .* only 2", "MIRROR_PAD", [X, ints([0, 0], [3, 0])])
    assert_refused("none may be below 1", "DILATE", [X, ints(1, 0), const(np.float32(0))])
