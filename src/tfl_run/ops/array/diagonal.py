"""Operators that write the main diagonals of a batch of matrices."""

import numpy as np

from tfl_run.arrays import Array
from tfl_run.ops.array.operands import filled, moved, resize_or_finish
from tfl_run.ops.checks import RANK_1_OR_MORE, RANK_2_OR_MORE
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node


def _write_diagonals(matrices: Array, diagonals: Array) -> Array:
    steps = np.arange(diagonals.shape[-1])
    matrices[..., steps, steps] = diagonals
    return matrices


@builtin("MATRIX_DIAG", inputs=1)
class MatrixDiag(Kernel):
    """The rest is a stored 0, whatever the zero point."""

    def prepare(self, node: Node) -> None:
        x = moved(node).require(rank=RANK_1_OR_MORE)
        self.shape = (*x.shape, x.shape[-1])
        self.fill = np.array(b"" if x.dtype.hasobject else 0, x.dtype)
        resize_or_finish(node, self.shape)

    def invoke(self, diagonals: Array) -> Array:
        return _write_diagonals(filled(self.shape, self.fill), diagonals)


@builtin("MATRIX_SET_DIAG", inputs=2)
class MatrixSetDiag(Kernel):
    def prepare(self, node: Node) -> None:
        x = moved(node).require(rank=RANK_2_OR_MORE)
        node.inputs[1].require(type=x.type, shape=(*x.shape[:-2], min(x.shape[-2:])))
        resize_or_finish(node, x.shape)

    def invoke(self, matrices: Array, diagonals: Array) -> Array:
        return _write_diagonals(matrices.copy(), diagonals)
