import numpy as np
import pytest

from support.differential import assert_same, differential, run
from support.draw import Draw
from support.models import const, fed, one_op, out
from support.oracle import litert
from tfl_run.errors import KernelError
from tfl_run.schema.builder import quantization
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT8, INT16, INT32


def matmul(left, right, output, **options):
    return one_op(
        "BATCH_MATMUL", [left, right], [output], Options.builtin("BatchMatMulOptions", **options)
    )


@differential("BATCH_MATMUL")
def test_batch_matmul(draw, name):
    left_type, right_type, result = draw.choice(
        (FLOAT32, FLOAT32, FLOAT32),
        (FLOAT32, INT8, FLOAT32),
        (INT8, INT8, INT8),
        (INT8, INT8, INT32),
        (INT16, INT16, INT16),
        (INT16, INT8, INT16),
    )
    is_hybrid = (left_type, right_type) == (FLOAT32, INT8)
    # LiteRT's hybrid kernel mixes up the rows' scales when there are several batch axes.
    batch = draw.shape(max_rank=1 if is_hybrid else 3)
    batches = [
        [draw.choice(size, size, 1) for size in batch[draw.choice(0, draw.integer(0, 3)) :]]
        for _ in range(2)
    ]
    rows, depth, columns = draw.integer(1, 6), draw.choice(1, 4, 30, 600), draw.integer(1, 6)
    adj_x, adj_y = draw.chance(), draw.chance()
    left = draw.values(left_type, (*batches[0], *((depth, rows) if adj_x else (rows, depth))))
    right = draw.values(
        right_type, (*batches[1], *((columns, depth) if adj_y else (depth, columns)))
    )
    scalings = [draw.quantization(t, symmetric=left_type != INT8) for t in (left_type, right_type)]
    scaling = None
    if is_hybrid and draw.chance():
        scales = [draw.scale() for _ in range(columns)]
        scalings[1] = quantization(scales, axis=right.ndim - 1 - adj_y)
    elif result in (INT8, INT16):
        step = scalings[0].scales[0] * scalings[1].scales[0] * depth**0.5 * 2**right_type.bits
        scaling = draw.quantization(result, step / 8, step)
    return matmul(
        fed(left, scalings[0]),
        (draw.fed_or_const if right.size else fed)(right, scalings[1]),
        out(result, scaling),
        adj_x=adj_x,
        adj_y=adj_y,
        asymmetric_quantize_inputs=draw.chance(),
    )


def test_hybrid_batches_equal_their_matrices_one_by_one():
    draw = Draw(0)
    left, right = draw.values(FLOAT32, (2, 3, 4, 5)), draw.values(INT8, (3, 5, 6))
    [[got]] = run(matmul(fed(left), const(right, quantization(0.1)), out(FLOAT32)))
    for i, j in np.ndindex(2, 3):
        single = matmul(fed(left[i, j]), const(right[j], quantization(0.1)), out(FLOAT32))
        assert_same(got[i, j], litert(single.content, single.runs)[0][0])


@pytest.mark.parametrize("type", [INT8, INT16])
@pytest.mark.parametrize("adj_y", [False, True])
def test_a_scale_for_each_column_equals_the_columns_one_by_one(type, adj_y, backend):
    draw, scales = Draw(0), [0.011, 0.003, 0.007]
    left = fed(draw.values(type, (2, 5, 8)), draw.quantization(type, 0.01, 0.02))
    right, output = draw.values(INT8, (8, 3)), out(type, quantization(0.04))
    weights = const(right.T if adj_y else right, quantization(scales, axis=int(not adj_y)))
    [[got]] = run(matmul(left, weights, output, adj_y=adj_y), backend)
    for column, scale in enumerate(scales):
        single = matmul(left, const(right[:, [column]], quantization(scale)), output)
        assert_same(got[..., [column]], litert(single.content, single.runs)[0][0])


@pytest.mark.parametrize("shapes", [((2, 3), (2, 3)), ((2, 1, 1), (3, 1, 1))])
def test_shapes_must_fit(shapes):
    left, right = (fed(np.ones(shape, np.float32)) for shape in shapes)
    with pytest.raises(KernelError, match="cannot be multiplied by 't1'"):
        run(matmul(left, right, out(FLOAT32)))
