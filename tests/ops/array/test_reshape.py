import math

import numpy as np

from support.arrays import NUMBERS, WITH_STRINGS, Mover, assert_refused, ints, result
from support.differential import differential
from support.models import Case, const, fed, model_bytes, one_op, out
from tfl_run.schema.builder import SubgraphBuilder
from tfl_run.schema.options import Options
from tfl_run.schema.sparsity import SparseLevel, Sparsity
from tfl_run.schema.types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT8,
    INT32,
    INT64,
    UINT16,
    UINT32,
)

X = fed(np.zeros((2, 3), np.float32))


@differential("RESHAPE")
def test_reshape(draw, name):
    m, shape = Mover(draw, name, WITH_STRINGS), draw.shape(empty=0.2)
    new = draw.rng.permutation([math.prod(shape[:2]), *shape[2:]]).tolist() if shape else []
    if new and draw.chance():
        new[draw.integer(0, len(new) - 1)] = -1
    if draw.chance(0.3) and new != [0]:
        return m.case([m.data(shape)], "ReshapeOptions", new_shape=new or [0])
    return m.case([m.data(shape), m.integers(new)], "ReshapeOptions")


@differential("SQUEEZE")
def test_squeeze(draw, name):
    m, shape = Mover(draw, name, WITH_STRINGS), draw.shape(largest=2)
    axes = [m.axis(i, len(shape)) for i, size in enumerate(shape) if size == 1 and draw.chance()]
    return m.case([m.data(shape)], "SqueezeOptions", squeeze_dims=axes + axes[:1])


@differential("EXPAND_DIMS")
def test_expand_dims(draw, name):
    m, shape = Mover(draw, name, WITH_STRINGS), draw.shape()
    axis = draw.integer(-len(shape) - 1, len(shape))
    return m.case([m.data(shape), m.integers(draw.choice(axis, [axis]), (INT32, INT64))])


@differential("BITCAST")
def test_bitcast(draw, name):
    source, target = (draw.choice(*NUMBERS, UINT16, UINT32) for _ in range(2))
    shape = draw.shape(max_rank=4)
    if target.bits > source.bits:
        shape += (target.bits // source.bits,)
    x = draw.fed_or_const(draw.values(source, shape))
    return one_op(name, [x], [out(target)]).but(tolerance=0)


@differential("SHAPE", "RANK")
def test_shape_and_rank(draw, name):
    x = Mover(draw, name, WITH_STRINGS).data(draw.shape())
    if name == "RANK":
        return one_op(name, [x], [out(INT32)])
    type = draw.choice(INT32, INT64)
    return one_op(name, [x], [out(type)], Options.builtin("ShapeOptions", out_type=type.name))


@differential("BROADCAST_ARGS")
def test_broadcast_args(draw, name):
    m, shape = Mover(draw, name, (INT32, INT64)), draw.shape()
    parts = [[draw.choice(1, size) for size in shape[draw.integer(0, 2) :]] for _ in range(2)]
    return m.case([m.integers(part, [m.type]) for part in parts])


def sparse_levels(mask, compressed):
    """The levels of a tensor whose axes are in traversal order, and the stored places."""
    levels, places = [], [()]
    for size, is_compressed in zip(mask.shape, compressed):
        children = [
            [i for i in range(size) if not is_compressed or mask[(*p, i)].any()] for p in places
        ]
        if is_compressed:
            segments = np.cumsum([0, *map(len, children)], dtype=np.int32)
            levels.append(
                SparseLevel(0, segments, np.concatenate([[], *children]).astype(np.int32))
            )
        else:
            levels.append(SparseLevel(size))
        places = [(*place, i) for place, indices in zip(places, children) for i in indices]
    return tuple(levels), places


@differential("DENSIFY")
def test_densify(draw, name):
    type, counts = draw.choice(FLOAT32, FLOAT16, INT8), draw.shape(1, 4, empty=0)
    rank = len(counts)
    blocks = {axis: draw.integer(1, 3) for axis in range(rank) if draw.chance(0.4)}
    order = (*draw.rng.permutation(rank).tolist(), *range(rank, rank + len(blocks)))
    mask = draw.rng.random((*counts, *blocks.values())).transpose(order) < 0.2
    mask.flat[draw.integer(0, mask.size - 1)] = True
    levels, places = sparse_levels(mask, [i < rank and draw.chance() for i in range(len(order))])
    graph = SubgraphBuilder()
    weights = graph.tensor(
        type,
        [count * blocks.get(axis, 1) for axis, count in enumerate(counts)],
        buffer=memoryview(draw.values(type, (len(places),)).tobytes()),
        sparsity=Sparsity(order, tuple(blocks), levels),
    )
    dense = graph.tensor(type)
    graph.operator(name, [weights], [dense])
    return Case(model_bytes(graph.finish([], [dense])), [[]], tolerance=0)


def test_fixed_shape_explains_itself():
    assert_refused(
        r"'t0' has shape \[2, 3\], which does not fit the shape \[1, 3\] in the constant 't1'; "
        "the model has this size fixed, so its inputs cannot be resized .* --each",
        "RESHAPE",
        [X, ints(1, 3)],
    )


def test_computed_shape_is_not_called_fixed():
    assert_refused(r"the shape \[-1, 4\] in 't1'$", "RESHAPE", [X, fed(np.int32([-1, 4]))])


def test_bad_operands():
    assert_refused(r"\[-1, -1\] .*is no shape", "RESHAPE", [X, ints(-1, -1)])
    assert_refused("axis 3 is outside", "EXPAND_DIMS", [X, ints(3)])
    assert_refused(
        "axis 1 is not of size 1",
        "SQUEEZE",
        [X],
        Options.builtin("SqueezeOptions", squeeze_dims=[1]),
    )
    assert_refused(r"it must be \[2, 2\]", "BITCAST", [X], outputs=[INT64])
    assert_refused("do not broadcast", "BROADCAST_ARGS", [ints(2), ints(3)], outputs=[INT32])


def test_bitcast_of_bfloat16_gives_its_16_bits():
    x = const(np.float32([1, -2]), type=BFLOAT16)
    assert result("BITCAST", [x], type=UINT16).tolist() == [0x3F80, 0xC000]
