import numpy as np
import pytest

from support.differential import differential, run
from support.layers import ACTIVATIONS
from support.models import fed, one_op, out
from tfl_run.errors import InvalidModel
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT8, INT16, UINT8


def pool(name, x, output, taps, strides=(1, 1), **options):
    options |= {"filter_height": taps[0], "filter_width": taps[1]}
    options |= {"stride_h": strides[0], "stride_w": strides[1]}
    return one_op(name, [x], [output], Options.builtin("Pool2DOptions", **options))


@differential("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def test_pooling(draw, name):
    type = FLOAT32 if name == "L2_POOL_2D" else draw.choice(FLOAT32, INT8, UINT8, INT16)
    sizes = draw.shape(2, 2, largest=draw.choice(4, 12, 30))
    values = draw.values(type, (draw.integer(1, 2), *sizes, draw.integer(1, 5)))
    if type == FLOAT32 and values.size and draw.chance(0.2):
        values.flat[draw.integer(0, values.size - 1)] = np.nan
    padding = draw.choice("SAME", "VALID")
    scaling = draw.quantization(type, 1e-2, 0.2)
    return pool(
        name,
        fed(values, scaling),
        out(type, scaling),
        # LiteRT empties both axes when a window overhangs one of them by more than a stride.
        [min(draw.choice(1, 2, 3, 5, 30), size + (padding == "SAME") * 9 + 1) for size in sizes],
        [draw.choice(1, 2, 3, 20) for _ in sizes],
        padding=padding,
        fused_activation_function=draw.choice(*ACTIVATIONS),
    )


def test_a_window_far_larger_than_the_image_costs_nothing():
    x = fed(np.arange(6, dtype=np.float32).reshape(1, 2, 3, 1))
    [[y]] = run(pool("AVERAGE_POOL_2D", x, out(FLOAT32), (2**31 - 1, 2**31 - 1)))
    assert y.ravel().tolist() == [2.5] * 6


def test_a_window_needs_a_size():
    x = fed(np.ones((1, 2, 2, 1), np.float32))
    with pytest.raises(InvalidModel, match="'filter_width' is 0"):
        run(pool("MAX_POOL_2D", x, out(FLOAT32), (1, 0)))
