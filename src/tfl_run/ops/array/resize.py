"""RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR, on [batch, rows, columns, depth]."""

from collections.abc import Callable

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.ops.array.operands import moved, resize_or_finish, sizes
from tfl_run.ops.array.sampling import Sampling, Taps
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT8, INT16, UINT8

_BAND_BYTES = 1 << 17  # of intermediate values at a time, so that they stay in the cache
_MATRIX_HEIGHT = 16  # more would spend the time on multiplying by zeros
_LARGEST_MATRIX_SIDE = 4096


class Resize(Kernel):
    def init(self, options: Options) -> None:
        self.sampling = Sampling(options.flag("align_corners"), options.flag("half_pixel_centers"))

    def resize(self, node: Node) -> bool:
        """Settle the output's shape, and say whether it has any values."""
        x = moved(node).require(rank=4)
        height, width = sizes(node, 1, 2)
        self.shape = (x.shape[0], height, width, x.shape[3])
        if resize_or_finish(node, self.shape):
            return False
        if x.size == 0:
            raise KernelError(f"{x} has shape {list(x.shape)}, so there are no pixels to resize")
        node.reserve((4, height + width), np.int64)
        return True


@builtin("RESIZE_NEAREST_NEIGHBOR", inputs=2)
class ResizeNearestNeighbor(Resize):
    rows: Array
    """The input row for each output row."""
    columns: Array

    def prepare(self, node: Node) -> None:
        if self.resize(node):
            _, height, width, _ = node.inputs[0].shape
            self.rows = self.sampling.nearest(height, self.shape[1])
            self.columns = self.sampling.nearest(width, self.shape[2])

    def invoke(self, x: Array, _size: Array) -> Array:
        # Columns are the slow part, so they are picked while there are the fewest rows.
        if len(self.rows) < x.shape[1]:
            return x.take(self.rows, 1).take(self.columns, 2)
        return x.take(self.columns, 2).take(self.rows, 1)


@builtin("RESIZE_BILINEAR", inputs=2, types=(FLOAT32, UINT8, INT8, INT16))
class ResizeBilinear(Resize):
    """Stored values are blended as they are, whatever their scales.

    int8 and int16 have weights of 10 bits and round ties away from zero. uint8 adds the four
    corners' float32 terms in order, and 0.5, and truncates.
    """

    rows: Taps
    columns: Taps
    shift: int | None
    """For int8 and int16 the weights are integers, and a sum has this many fractional bits."""

    def prepare(self, node: Node) -> None:
        if self.sampling.align_corners and self.sampling.half_pixel_centers:
            raise InvalidModel("options 'align_corners' and 'half_pixel_centers' are both set")
        if not self.resize(node):
            return
        x = node.inputs[0]
        batch, height, width, depth = self.shape
        taps = self.sampling.fixed_taps if x.type in (INT8, INT16) else self.sampling.float_taps
        self.rows, self.columns = taps(x.shape[1], height), taps(x.shape[2], width)
        self.shift, self.work_dtype = None, np.dtype(np.float32)
        if x.type in (INT8, INT16):
            self._use_integers(x)
        widest = max(width, x.shape[2]) * depth
        node.reserve((batch, widest), self.work_dtype)
        self.band = max(_BAND_BYTES // (batch * widest * self.work_dtype.itemsize), 1)
        # One weight for each value of a row, so that NumPy's inner loops span whole rows.
        self.left, self.right = (
            weights.repeat(depth).reshape(width, depth)
            for weights in (self.columns.lower_weight, self.columns.upper_weight)
        )
        self.columns_first = x.shape[1] <= height
        if self.columns_first:
            node.reserve((batch, x.shape[1], widest), self.work_dtype)
        self.invoke = self._choose_method(x)

    def _use_integers(self, x: TensorSpec) -> None:
        """In the narrowest type that holds the sums: doubling needs only 2 bits for each axis."""
        row_bits, column_bits = self.rows.fraction_bits(), self.columns.fraction_bits()
        self.shift = row_bits + column_bits
        size = next(size for size in (2, 4, 8) if 8 * size >= x.type.bits + self.shift)
        self.work_dtype = np.dtype(f"i{size}")
        self.rows = self.rows.as_integers(row_bits, self.work_dtype)
        self.columns = self.columns.as_integers(column_bits, self.work_dtype)

    def _choose_method(self, x: TensorSpec) -> Callable[[Array, Array], Array]:
        if x.shape == self.shape:
            return lambda x, _size: x
        if x.shape[1:3] == (1, 1):
            return lambda x, _size: x.repeat(self.shape[2], 2).repeat(self.shape[1], 1)
        if self.shift is not None:
            return self._axis_by_axis
        grows = all(x.shape[i] <= self.shape[i] <= _LARGEST_MATRIX_SIDE for i in (1, 2))
        # A uint8 term is below 2**10, even at an edge, and float32 holds 24 bits. With weights
        # of up to 14 bits nothing is rounded, so the order of the terms is free.
        if grows and (
            x.type == FLOAT32 or self.rows.fraction_bits() + self.columns.fraction_bits() <= 14
        ):
            self.row_matrices = self.rows.as_matrices(_MATRIX_HEIGHT)
            self.column_matrices = self.columns.as_matrices(_MATRIX_HEIGHT)
            return self._by_matrices
        return self._axis_by_axis if x.type == FLOAT32 else self._corner_by_corner

    def _by_matrices(self, x: Array, size: Array) -> Array:
        batch, height, width, depth = self.shape
        if x.dtype == np.uint8:
            real = np.add(x, np.float32(0.5), dtype=np.float32)  # the weights add up to 1
        elif np.isfinite(x).all():
            real = np.ascontiguousarray(x)
        else:  # the matrices' zeros would spread NaN over a whole band
            return self._axis_by_axis(x, size)
        widened = np.empty((batch, x.shape[1], width, depth), np.float32)
        for band, sources, matrix in self.column_matrices:
            np.matmul(matrix, real[:, :, sources], out=widened[:, :, band])
        rows = widened.reshape(batch, x.shape[1], width * depth)
        result = np.empty((batch, height, width * depth), x.dtype)
        for band, sources, matrix in self.row_matrices:
            np.matmul(matrix, rows[:, sources], out=result[:, band], casting="unsafe")
        return result.reshape(self.shape)

    def _axis_by_axis(self, x: Array, _size: Array) -> Array:
        result = np.empty(self.shape, x.dtype)
        if self.columns_first:
            x = self._blend_columns(x.astype(self.work_dtype, copy=False))
        for start in range(0, self.shape[1], self.band):
            band = slice(start, start + self.band)
            total, below = self._weighted_rows(x, band)
            total += below
            result[:, band] = self._rounded(
                total if self.columns_first else self._blend_columns(total)
            )
        return result

    def _corner_by_corner(self, x: Array, _size: Array) -> Array:
        result = np.empty(self.shape, x.dtype)
        for start in range(0, self.shape[1], self.band):
            band = slice(start, start + self.band)
            above, below = self._weighted_rows(x, band)
            total = _weighted(above, self.columns.lower, 2, self.left)
            total += _weighted(below, self.columns.lower, 2, self.left)
            total += _weighted(above, self.columns.upper, 2, self.right)
            total += _weighted(below, self.columns.upper, 2, self.right)
            total += np.float32(0.5)
            result[:, band] = total
        return result

    def _weighted_rows(self, x: Array, band: slice) -> tuple[Array, Array]:
        lower, upper, lower_weight, upper_weight = self.rows
        return (
            _weighted(x, lower[band], 1, lower_weight[band, None, None]),
            _weighted(x, upper[band], 1, upper_weight[band, None, None]),
        )

    def _blend_columns(self, x: Array) -> Array:
        total = _weighted(x, self.columns.lower, 2, self.left)
        total += _weighted(x, self.columns.upper, 2, self.right)
        return total

    def _rounded(self, total: Array) -> Array:
        if self.shift:
            half = total.dtype.type(1 << self.shift - 1)
            # The sign, spread over all bits, takes 1 from a negative sum: its ties go down.
            total += (total >> 8 * total.itemsize - 1) + half
            total >>= self.shift
        return total


def _weighted(x: Array, indices: Array, axis: int, weights: Array) -> Array:
    picked: Array = x.take(indices, axis).astype(weights.dtype, copy=False)
    picked *= weights
    return picked
