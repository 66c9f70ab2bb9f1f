"""A model as immutable data. Nothing here knows how to run it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import TYPE_CHECKING

import numpy as np

from tfl_run.arrays import Array, Shape, read_only
from tfl_run.caching import cached_property
from tfl_run.errors import UnsupportedOp
from tfl_run.records import Record
from tfl_run.schema import buffers
from tfl_run.schema.identify import ends_in_zip
from tfl_run.schema.located import located
from tfl_run.schema.options import Options
from tfl_run.schema.types import TensorType

if TYPE_CHECKING:
    from tfl_run.schema.compression import LookupTables
    from tfl_run.schema.sparsity import Sparsity

ABSENT = -1
"""The tensor index of an optional input that is left out."""
TASK_METADATA = "TFLITE_METADATA"


class Quantization(Record):
    """real = (stored - zero_point) * scale: one pair for the tensor, or one for each index
    along `axis`."""

    scales: Array  # float32, never empty
    zero_points: Array  # int64, as many as there are scales
    axis: int = 0

    @property
    def per_axis(self) -> bool:
        return len(self.scales) > 1


class BlockQuantization(Record):
    """Scales and zero points that are tensors themselves, with an entry for each block of values.

    Plain blocks run along the last axis, unless a `block_shape` gives their extent along every
    axis. The multi-axis form names its `axes`.
    """

    scales: int
    zero_points: int  # or ABSENT
    block_size: int
    axes: tuple[int, ...] | None = None
    block_shape: Shape = ()


class Tensor(Record):
    """`shape` is binding for a constant. For any other tensor it is a hint."""

    index: int
    name: str
    type: TensorType
    shape: Shape
    shape_signature: Shape | None = None  # -1 marks a size that is meant to change
    quantization: Quantization | None = None
    block_quantization: BlockQuantization | None = None
    sparsity: "Sparsity | None" = field(default=None, repr=False)
    is_variable: bool = False
    buffer: memoryview | None = field(default=None, repr=False)
    compression: "LookupTables | None" = field(default=None, repr=False)
    unknown: str = ""  # names what its quantisation sets that we cannot read

    @cached_property
    def data(self) -> Array | None:
        """The stored values, dense and read-only, or None when the tensor has none."""
        if self.buffer is None:
            return None
        with located(self):
            if self.compression is not None:
                return read_only(self.compression.expand(self.buffer, self.type, self.shape))
            if self.sparsity is None:
                return buffers.decode(self.buffer, self.type, self.shape)
            positions = self.sparsity.positions(self.shape)
            dense = np.zeros(math.prod(self.shape), self.type.dtype)
            dense[positions] = buffers.decode(self.buffer, self.type, positions.shape)
            return read_only(dense.reshape(self.shape))

    def __str__(self) -> str:
        return f"tensor {self.index} ('{self.name}')" if self.name else f"tensor {self.index}"


class Operator(Record):
    """`name` is a builtin's schema name, such as "CONV_2D", or a custom operator's own."""

    index: int
    name: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Options = field(default_factory=Options)
    is_custom: bool = False
    version: int = 1
    intermediates: tuple[int, ...] = ()
    unknown: str = ""  # names what its options set that we cannot read


class Subgraph(Record):
    """Operators stand in the order in which they run. A subgraph that is called may have ABSENT
    among its inputs, for an argument that it ignores, and among its outputs."""

    index: int
    name: str
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def tensor_count(self) -> int:
        return len(self.tensors)

    def tensor(self, index: int) -> Tensor:
        """Unlike `tensors`, this reads no other tensor of a subgraph that is read lazily."""
        return self.tensors[index]

    def operator(self, index: int) -> Operator:
        return self.operators[index]

    def place(self, operator: Operator) -> str:
        """How messages name one of this subgraph's operators."""
        place = f"operator {operator.index} ({operator.name})"
        return f"subgraph {self.index}, {place}" if self.index else place

    def require_known(self, operator: Operator) -> None:
        """Refuse an operator whose meaning may depend on a field that we cannot read."""
        indices = (*operator.inputs, *operator.outputs, *operator.intermediates)
        count = self.tensor_count
        tensors = [self.tensor(i) for i in indices if 0 <= i < count]
        holders: list[Operator | Tensor] = [operator, *tensors]
        for holder in holders:
            if holder.unknown:
                subject = "it" if holder is operator else holder
                raise UnsupportedOp(
                    f"{subject} sets {holder.unknown}, which tfl-run does not know "
                    "and which may change the result"
                )


def downstream(subgraph: Subgraph, starts: Iterable[int]) -> set[int]:
    """These tensors, and all that are computed from them."""
    reached = set(starts)
    for operator in subgraph.operators:
        if not reached.isdisjoint(operator.inputs):
            reached.update(operator.outputs)
    return reached


class Signature(Record):
    """A named entry point: stable names for a subgraph's input and output tensors."""

    key: str
    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


class Model(Record):
    """Subgraph 0 is the main one. `content` is the whole file, for what is appended to it."""

    subgraphs: tuple[Subgraph, ...]
    signatures: tuple[Signature, ...] = ()
    description: str = ""
    metadata: Mapping[str, memoryview] = field(default_factory=dict, repr=False)
    content: memoryview = field(default=memoryview(b""), repr=False)
    unedited: tuple[Subgraph, ...] = field(default=(), repr=False, kw_only=True)
    """Of an edited model: the subgraphs in `content`, whose tensors the metadata describes."""

    @cached_property
    def is_described(self) -> bool:
        """Whether `schema.metadata` may find anything. Other models are spared its imports."""
        return TASK_METADATA in self.metadata or ends_in_zip(self.content)

    def read_all(self) -> int:
        """Raise now what a model that is read lazily would raise later. Return its size."""
        return sum(len(subgraph.operators) + len(subgraph.tensors) for subgraph in self.subgraphs)
