"""Cases for operators that move values without changing them."""

import numpy as np
import pytest

from support.differential import run
from support.models import const, one_op, out
from tfl_run.errors import TflRunError
from tfl_run.schema.options import Options
from tfl_run.schema.types import BOOL, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, STRING, UINT8

NUMBERS = (FLOAT32, INT8, UINT8, INT16, INT32, INT64)
FIXED_SIZE = (*NUMBERS, FLOAT16, BOOL)
WITH_STRINGS = (*FIXED_SIZE, STRING)


class Mover:
    """Draws one type with its quantisation, for an operator's data and its outputs alike."""

    def __init__(self, draw, name, types=FIXED_SIZE):
        self.draw, self.name = draw, name
        self.type = draw.choice(*types)
        self.quantization = draw.quantization(self.type)

    def data(self, shape, **bounds):
        values = self.draw.values(self.type, tuple(shape), **bounds)
        if self.type == STRING and not values.ndim:  # LiteRT's set_tensor garbles a scalar string
            return const(values)
        return self.draw.fed_or_const(values, self.quantization)

    def integers(self, values, types=(INT32,)):
        return self.draw.fed_or_const(np.array(values, self.draw.choice(*types).dtype))

    def axis(self, axis, rank):
        """Counted from either end."""
        return axis - self.draw.choice(0, rank)

    def case(self, inputs, table=None, outputs=1, version=1, **options):
        results = [out(self.type, self.quantization)] * outputs
        options = Options.builtin(table, **options) if table else None
        return one_op(self.name, inputs, results, options, version=version).but(tolerance=0)


def ints(*values):
    return const(np.array(values, np.int32))


def result(name, inputs, options=None, type=None):
    """Our only output, which by default has the first input's type."""
    [[value]] = run(one_op(name, inputs, [out(inputs[0].type if type is None else type)], options))
    return value


def assert_refused(message, name, inputs, options=None, outputs=(FLOAT32,)):
    with pytest.raises(TflRunError, match=message) as caught:
        run(one_op(name, inputs, [out(type) for type in outputs], options))
    assert caught.value.__cause__ is None, "the kernel did not raise this on purpose"
