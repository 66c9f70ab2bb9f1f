"""Tiny models whose every value can be worked out by hand."""

import numpy as np

from support.graphs import graphs_bytes
from tfl_run.schema.options import Options
from tfl_run.schema.types import BOOL, FLOAT32


def chain(offset=1.0, name="log"):
    """x is tensor 0 and the offset 1. Then come 2 = x - offset, 3 = log(2) and 4 = 3 + x."""

    def main(g):
        x = g.input(FLOAT32, (1, 3), name="x")
        weight = g.constant(np.full(3, offset, np.float32), name="offset")
        less = g.apply("SUB", [x, weight], FLOAT32, shape=(1, 3))
        logarithm = g.tensor(FLOAT32, (1, 3), name)
        g.operator("LOG", [less], [logarithm])
        return [g.apply("ADD", [logarithm, x], FLOAT32, shape=(1, 3))]

    return graphs_bytes(main)


def doubling_loop():
    """Multiplies by tensor 1 of subgraph 2, which is 2, for as long as the value is below 10."""

    def main(g):
        options = Options.builtin("WhileOptions", cond_subgraph_index=1, body_subgraph_index=2)
        return [g.apply("WHILE", [g.input(FLOAT32)], FLOAT32, options)]

    def condition(g):
        return [g.apply("LESS", [g.input(FLOAT32), g.constant(np.float32(10))], BOOL)]

    def body(g):
        return [g.apply("MUL", [g.input(FLOAT32), g.constant(np.float32(2))], FLOAT32)]

    return graphs_bytes(main, condition, body)


X = np.array([[2, 3, 5]], np.float32)
