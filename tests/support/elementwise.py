"""Drawn operands for operators that work element by element."""

import numpy as np

from support.models import Case, const, fed, model_bytes, one_op, out
from tfl_run.schema.builder import SubgraphBuilder
from tfl_run.schema.types import BFLOAT16, FLOAT16, FLOAT32


def shape(draw):
    """Often thousands of values: enough to bring in the large tables, and to show rare ties."""
    return (draw.integer(8, 16), 10, 32) if draw.chance(0.3) else draw.shape()


def broadcasting_shapes(draw):
    whole = shape(draw)

    def part():
        kept = whole[draw.integer(0, len(whole)) :]
        return tuple(1 if draw.chance(0.3) else size for size in kept)

    return draw.choice((whole, whole), (whole, part()), (part(), whole), (part(), part()))


def scaling(draw, type, low=1e-2, high=0.3):
    """A quantisation under which 8 and 16-bit tensors span the same real values."""
    steps = 256 if type.bits == 16 else 1
    return draw.quantization(type, low / steps, high / steps)


def operand(draw, values, quantization=None):
    """Sometimes a constant. LiteRT cannot hold an empty one."""
    return (const if values.size and draw.chance(0.3) else fed)(values, quantization)


def plain_case(draw, name, type, arrays, options=None, result=None):
    """For tensors without scales. 16-bit floats may be off by one of their steps."""
    result = type if result is None else result
    if type == BFLOAT16:
        return through_casts(name, type, arrays, result, options).but(tolerance=2**-7)
    case = one_op(name, [operand(draw, x) for x in arrays], [out(result)], options)
    return case.but(tolerance=2**-10) if type == FLOAT16 else case


def through_casts(name, type, arrays, result, options=None):
    """Float32 in and out, around an operator on types that LiteRT's Python interface lacks."""
    builder = SubgraphBuilder()

    def apply(operator, inputs, output_type, options=None):
        output = builder.tensor(output_type)
        builder.operator(operator, inputs, [output], options)
        return output

    feeds = [builder.tensor(FLOAT32, x.shape) for x in arrays]
    last = apply(name, [apply("CAST", [x], type) for x in feeds], result, options)
    subgraph = builder.finish(feeds, [apply("CAST", [last], FLOAT32)])
    return Case(model_bytes(subgraph), [[np.asarray(x, np.float32) for x in arrays]])
