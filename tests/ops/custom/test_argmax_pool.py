import struct

import numpy as np
import pytest

from support.differential import run
from support.models import Case, fed, model_bytes, one_op, out
from support.other_runtimes import against, xnnpack
from tfl_run.errors import InvalidModel
from tfl_run.schema.builder import SubgraphBuilder
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32

SAME, VALID = 1, 2
POOL, UNPOOL = "MaxPoolingWithArgmax2D", "MaxUnpooling2D"


def parameters(padding, taps, strides, activation=0):
    return Options.custom(
        struct.pack("<10i", padding, *strides[::-1], *taps[::-1], activation, *[0] * 4)
    )


def image(rows):
    return fed(np.float32(rows)[None, :, :, None])


@against(xnnpack, POOL, UNPOOL)
def test_pool_then_unpool(draw, name):
    """XNNPACK has places of its own, so they stay inside. Its windows must tile the image."""
    batch, height, width, channels = draw.shape(4, 4, empty=0)
    taps = draw.choice((2, 2), (2, 3), (3, 2), (3, 3))
    x = draw.values(FLOAT32, (batch, height * taps[0], width * taps[1], channels))
    builder = SubgraphBuilder()
    source, restored = (builder.tensor(FLOAT32, x.shape) for _ in range(2))
    maxima, places = (builder.tensor(FLOAT32, (batch, height, width, channels)) for _ in range(2))
    builder.operator(
        POOL, [source], [maxima, places], parameters(draw.choice(SAME, VALID), taps, taps)
    )
    builder.operator(UNPOOL, [maxima, places], [restored], parameters(VALID, taps, taps))
    return Case(model_bytes(builder.finish([source], [maxima, restored])), [[x]], tolerance=0)


def test_places_count_padding_and_prefer_the_first():
    x = image([[1, 9, 9], [8, 2, -3]])
    case = one_op(POOL, [x], [out(FLOAT32)] * 2, parameters(SAME, (3, 3), (1, 2), activation=3))
    maxima, places = run(case)[0]
    assert maxima.ravel().tolist() == [6, 6, 6, 6]
    np.testing.assert_array_equal(places.ravel(), np.float32([5, 3, 2, 0]) + np.float32(0.1))


def test_unpooling_drops_places_outside_the_result():
    inputs = [image([[5, 6, 7, 8]]), image([[3.1, 4.1, -1, np.nan]])]
    case = one_op(UNPOOL, inputs, [out(FLOAT32)], parameters(SAME, (2, 2), (2, 2)))
    assert run(case)[0][0][0, :, :, 0].tolist() == [[0] * 8, [0, 5, *[0] * 6]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (Options.custom(b"abc"), "3 bytes of options are no TfLitePoolParams"),
        (parameters(SAME, (2, 2), (0, 2)), "must be positive"),
        (parameters(0, (2, 2), (2, 2)), "padding 0"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises(InvalidModel, match=message):
        run(one_op(POOL, [image([[1]])], [out(FLOAT32)] * 2, options))
