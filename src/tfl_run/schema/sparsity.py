"""Sparse tensors: a tree with one level a dimension, each level dense or compressed (CSR)."""

import math
from dataclasses import dataclass

import numpy as np

from tfl_run.arrays import Array, Shape
from tfl_run.errors import InvalidModel


@dataclass(frozen=True, eq=False)
class SparseLevel:
    """A dense level has a size. In a compressed one, the children of the parent numbered `p`
    are at `indices[segments[p] : segments[p + 1]]`."""

    dense_size: int = 0
    segments: Array | None = None
    indices: Array | None = None


@dataclass(frozen=True, eq=False)
class Sparsity:
    """Dimensions from the tensor's rank on lie within blocks; `block_map` says along which axis."""

    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[SparseLevel, ...]

    def positions(self, shape: Shape) -> Array:
        """Where each stored value belongs in the flattened dense tensor."""
        positions = np.zeros(1, np.int64)
        for level, (size, stride) in zip(self.levels, self._level_geometry(shape)):
            if level.segments is None or level.indices is None:
                if level.dense_size != size:
                    raise InvalidModel(f"a sparse level has size {level.dense_size}, not {size}")
                positions = (positions[:, None] + stride * np.arange(size, dtype=np.int64)).ravel()
                continue
            segments = level.segments[: len(positions) + 1].astype(np.int64)
            counts = np.diff(segments)
            if len(counts) != len(positions) or not len(segments) or segments[0] != 0:
                raise InvalidModel("a sparse level's segments do not match the level above")
            indices = level.indices[: segments[-1]].astype(np.int64)
            if len(indices) != segments[-1] or ((counts < 0) | (counts > size)).any():
                raise InvalidModel("a sparse level's segments do not match its indices")
            if ((indices < 0) | (indices >= size)).any():
                raise InvalidModel(f"a sparse level has an index outside 0..{size - 1}")
            positions = np.repeat(positions, counts.astype(np.intp)) + stride * indices
        return positions

    def _level_geometry(self, shape: Shape) -> list[tuple[int, int]]:
        """The extent of each level, and how far one step along it moves in the dense tensor."""
        rank, order = len(shape), self.traversal_order
        if (
            sorted(order) != list(range(rank + len(self.block_map)))
            or len(self.levels) != len(order)
            or not all(0 <= axis < rank for axis in self.block_map)
        ):
            raise InvalidModel(f"its sparsity does not describe a tensor of rank {rank}")
        geometry = [(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]
        for block, axis in enumerate(self.block_map):
            block_size = self.levels[order.index(rank + block)].dense_size
            size, stride = geometry[axis]
            if block_size < 1 or size % block_size:
                raise InvalidModel(f"sparse blocks of {block_size} do not divide a size of {size}")
            geometry[axis] = (size // block_size, stride * block_size)
            geometry.append((block_size, stride))
        return [geometry[dimension] for dimension in order]
