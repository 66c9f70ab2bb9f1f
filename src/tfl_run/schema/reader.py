"""Flatbuffer to `Model`. Each function lists its table's fields in the schema's slot order."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from tfl_run.arrays import Array, read_only
from tfl_run.caching import cached_property, collector_paused
from tfl_run.errors import InvalidModel
from tfl_run.schema import generated
from tfl_run.schema.located import located
from tfl_run.schema.model import (
    ABSENT,
    BlockQuantization,
    Model,
    Operator,
    Quantization,
    Signature,
    Subgraph,
    Tensor,
)
from tfl_run.schema.options import Options
from tfl_run.schema.table import FlatBuffer, Table
from tfl_run.schema.types import TensorType

if TYPE_CHECKING:
    from tfl_run.schema.sparsity import Sparsity

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3
COMPRESSION = "COMPRESSION_METADATA"
MAX_RANK = 32  # NumPy 1's own

OpenExternal = Callable[[str], memoryview]
"""Gives the content of a file of weights that a model names."""

_TYPES = {member.value: member for member in TensorType}
_DECODE = "TFLM_DECODE"
_NO_OPTIONS = Options()
_BLOCKWISE, _MULTI_AXIS = 2, 3  # members of the union QuantizationDetails


def parse_model(
    content: memoryview, open_external: OpenExternal | None = None, lazily_as: str | None = None
) -> Model:
    """Read a model in place. Every index in the result is within its range.

    With `lazily_as`, the file's name, tensors and operators are read and checked on first use.
    A model that runs from the cache needs only its inputs and outputs.
    """
    if content[4:8] != IDENTIFIER:
        raise InvalidModel("this is not a .tflite model: it lacks the identifier TFL3")
    source = FlatBuffer(content.toreadonly())
    root = source.root()
    if (version := root.scalar(0, "I")) != SCHEMA_VERSION:
        raise InvalidModel(f"the schema version is {version}; only {SCHEMA_VERSION} is known")
    reader = _Reader(source, root, open_external)
    subgraphs: tuple[Subgraph, ...] = tuple(
        _LazySubgraph.of(reader, index, table) for index, table in enumerate(root.tables(2))
    )
    if lazily_as is None or not reader.may_be_lazy:
        root.tables(4)  # even the buffers that no tensor uses
        subgraphs = tuple(Subgraph(*(getattr(s, f.name) for f in fields(s))) for s in subgraphs)
    reader.name = lazily_as
    if not subgraphs:
        raise InvalidModel("the model has no subgraph")
    metadata = {entry.text(0): reader.buffer(entry.scalar(1, "I")) for entry in root.tables(6)}
    if listing := metadata.get(COMPRESSION):
        subgraphs = reader.with_compression(subgraphs, FlatBuffer(listing).root())
    return Model(
        subgraphs=subgraphs,
        signatures=tuple(_signature(table, subgraphs) for table in root.tables(7)),
        description=root.text(3),
        metadata=MappingProxyType(metadata),
        content=source.data,
    )


class _LazySubgraph(Subgraph):
    """Reads its tensors and its operators when they are first asked for."""

    if TYPE_CHECKING:  # they are no fields
        _reader: "_Reader"
        _table: Table
        _tensor_tables: Sequence[Table]
        _known: dict[int, Tensor]
        _known_operators: dict[int, Operator]

    @classmethod
    def of(cls, reader: "_Reader", index: int, table: Table) -> Subgraph:
        self, tensors = object.__new__(cls), table.lazy_tables(0)
        vars(self).update(_reader=reader, _table=table, _tensor_tables=tensors)
        vars(self).update(_known={}, _known_operators={})
        lowest = ABSENT if index else 0  # JAX's branches list a product's absent bias
        with located(f"subgraph {index}" if index else None):
            inputs = _checked(table.values(1, "i"), len(tensors), "an input is tensor", lowest)
            outputs = _checked(table.values(2, "i"), len(tensors), "an output is tensor", lowest)
        vars(self).update(index=index, name=table.text(4), inputs=inputs, outputs=outputs)
        return self

    @cached_property  # type: ignore[misc]
    def operators(self) -> tuple[Operator, ...]:
        with self._reading():
            return tuple(map(self._read_operator, range(len(self._operator_tables))))

    @cached_property  # type: ignore[misc]
    def tensors(self) -> tuple[Tensor, ...]:
        # Compressors leave a tensor's scales or shape on its encoded bytes, where they misfit.
        encoded = {i for op in self.operators if op.name == _DECODE for i in op.inputs}
        with self._reading():
            return tuple(self._read(i, i in encoded) for i in range(len(self._tensor_tables)))

    @property
    def tensor_count(self) -> int:
        return len(self.tensors if "tensors" in self.__dict__ else self._tensor_tables)

    def tensor(self, index: int) -> Tensor:
        if "tensors" in self.__dict__:
            return self.tensors[index]
        if index in self._known:
            return self._known[index]
        with self._reading():
            return self._read(range(self.tensor_count)[index], is_encoded=False)  # it may be ABSENT

    def operator(self, index: int) -> Operator:
        if "operators" in self.__dict__:
            return self.operators[index]
        with self._reading():
            return self._read_operator(index)

    @cached_property
    def _operator_tables(self) -> Sequence[Table]:
        return self._table.lazy_tables(3)

    def _read_operator(self, index: int) -> Operator:
        if index not in self._known_operators:
            operator = self._reader.operator(index, self._operator_tables[index], self.tensor_count)
            self._known_operators.setdefault(index, operator)
        return self._known_operators[index]

    def _read(self, index: int, is_encoded: bool) -> Tensor:
        if index not in self._known:
            tables = self._tensor_tables
            tensor = self._reader.tensor(index, tables[index], len(tables), is_encoded)
            self._known.setdefault(index, tensor)  # another thread may have been first
        return self._known[index]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        place = f"subgraph {self.index}" if self.index else None
        with located(self._reader.name), located(place), collector_paused():
            yield


class _Reader:
    """Holds the model-wide lists that subgraphs refer to by index."""

    def __init__(self, source: FlatBuffer, root: Table, open_external: OpenExternal | None) -> None:
        self._source = source
        self._code_tables = root.tables(1)
        self._buffers = root.lazy_tables(4)
        self._external_files = [group.text(0) for group in root.tables(8)]
        self._external_buffers = {table.scalar(0, "I"): table for table in root.tables(9)}
        self._open_external = open_external
        self.name: str | None = None
        """For errors that come after `parse_model` has returned."""
        # Reading tensors finds the files of weights, and needs to know which tensors are encoded.
        is_encoded = any(table.text(1) == _DECODE for table in self._code_tables)
        self.may_be_lazy = not (self._external_files or is_encoded)

    @cached_property
    def _codes(self) -> list[tuple[str, bool, int]]:
        return [*map(_operator_code, self._code_tables)]

    def with_compression(
        self, subgraphs: tuple[Subgraph, ...], listing: Table
    ) -> tuple[Subgraph, ...]:
        """Before TFLM_DECODE, a metadata entry listed the tensors that hold indices."""
        from tfl_run.schema.compression import LookupTables

        if (version := listing.scalar(0, "I", 1)) > 1:
            raise InvalidModel(f"its compression has version {version}; only 1 is known")
        changed = list(subgraphs)
        for subgraph, entries in zip(subgraphs, listing.tables(1)):
            tensors = list(subgraph.tensors)
            for entry in entries.tables(0):
                (index,) = _checked([entry.scalar(0, "i")], len(tensors), "it compresses tensor")
                affine = tensors[index].quantization
                tables = LookupTables(
                    values=self.buffer(entry.scalar(1, "I")),
                    index_bits=entry.scalar(2, "B"),
                    axis=affine.axis if affine and affine.per_axis else None,
                )
                tensors[index] = replace(tensors[index], compression=tables)
            changed[subgraph.index] = replace(subgraph, tensors=tuple(tensors))
        return tuple(changed)

    def buffer(self, index: int) -> memoryview:
        _checked([index], len(self._buffers), "a tensor or metadata entry uses buffer")
        return self._inline_or_appended(self._buffers[index], inline_slot=0, offset_slot=1)

    def _inline_or_appended(self, table: Table, inline_slot: int, offset_slot: int) -> memoryview:
        """A flatbuffer ends at 2 GB, so large data follows it, at an offset above 1."""
        offset = table.scalar(offset_slot, "Q")
        if offset > 1:
            return self._source.slice(offset, table.scalar(offset_slot + 1, "Q"))
        return table.raw(inline_slot)

    def _external_buffer(self, identifier: int) -> memoryview:
        table = self._external_buffers.get(identifier)
        if table is None:
            raise InvalidModel(f"a tensor uses external buffer {identifier}, which is not listed")
        group, offset, length = table.scalar(1, "I"), table.scalar(2, "Q"), table.scalar(3, "Q")
        _checked([group], len(self._external_files), "an external buffer is in file number")
        name = self._external_files[group]
        if self._open_external is None:
            raise InvalidModel(f"its weights are in the file {name!r}: load it by its path")
        content = self._open_external(name)
        if offset + length > len(content):
            raise InvalidModel(
                f"{name!r} is truncated: it has {len(content):,} bytes of {offset + length:,}"
            )
        return content[offset : offset + length]

    def tensor(self, index: int, table: Table, tensor_count: int, is_encoded: bool) -> Tensor:
        shape = table.values(0, "i")
        # NumPy refuses a shape whose non-zero sizes overflow, even when another size is zero.
        if len(shape) > MAX_RANK or min(shape, default=0) < 0:
            raise InvalidModel(f"tensor {index} has the impossible shape {list(shape[:MAX_RANK])}")
        if math.prod(filter(None, shape)) >= 2**56:
            raise InvalidModel(f"tensor {index} has the impossibly large shape {list(shape)}")
        if (type_code := table.scalar(1, "b")) not in _TYPES:
            raise InvalidModel(f"tensor {index} has the unknown type {type_code}")
        buffer_index, external = table.scalar(2, "I"), table.scalar(10, "I")
        buffer = None  # buffer 0 is the empty one, by convention
        if external:
            buffer = self._external_buffer(external)
        elif buffer_index:
            buffer = self.buffer(buffer_index)
        if is_encoded and buffer:
            shape, type_code = (len(buffer),), TensorType.UINT8
        quantization, sparsity = None if is_encoded else table.table(4), table.table(6)
        blocks = _blocks(quantization, tensor_count) if quantization else None
        affine = _quantization(quantization, index, shape) if quantization and not blocks else None
        return Tensor(
            index=index,
            name=table.text(3),
            type=_TYPES[type_code],
            shape=shape,
            shape_signature=table.values(7, "i") if table.has(7) else None,
            quantization=affine,
            block_quantization=blocks,
            sparsity=_sparsity(sparsity) if sparsity else None,
            is_variable=table.scalar(5, "?", False),
            buffer=(buffer or memoryview(b"")) if sparsity else (buffer or None),
            unknown=_unknown_quantization(quantization) if quantization else "",
        )

    def operator(self, index: int, table: Table, tensor_count: int) -> Operator:
        (code,) = _checked([table.scalar(0, "I")], len(self._codes), f"operator {index} has code")
        name, is_custom, version = self._codes[code]
        subject = f"operator {index} ({name}) uses tensor"
        if is_custom:
            raw = self._inline_or_appended(table, inline_slot=5, offset_slot=9)
            self._source.spend(len(raw))
            options, unknown = _custom_options(name, bytes(raw)), ""
        else:
            options, unknown = _builtin_options(table)
        return Operator(
            index=index,
            name=name,
            inputs=_checked(table.values(1, "i"), tensor_count, subject, lowest=ABSENT),
            outputs=_checked(table.values(2, "i"), tensor_count, subject),
            options=options,
            is_custom=is_custom,
            version=version,
            intermediates=_checked(table.values(8, "i"), tensor_count, subject),
            unknown=unknown,
        )


def _checked(indices: Iterable[int], count: int, subject: str, lowest: int = 0) -> tuple[int, ...]:
    indices = tuple(indices)
    for index in indices:
        if not lowest <= index < count:
            raise InvalidModel(f"{subject} {index}, but there are only {count}")
    return indices


def _operator_code(table: Table) -> tuple[str, bool, int]:
    """The name, whether it is custom, and the version."""
    # The code outgrew its one-byte field. Writers set either field or both: the larger one counts.
    code = max(table.scalar(0, "b"), table.scalar(3, "i"))
    name = generated.enum_names("BuiltinOperator").get(code, f"BUILTIN_{code}")
    is_custom = name == "CUSTOM"
    return table.text(1) if is_custom else name, is_custom, table.scalar(2, "i", 1)


def _custom_options(name: str, raw: bytes) -> Options:
    if raw and name.startswith("Flex"):
        from tfl_run.schema.node_def import flex_attributes

        return Options(partial(flex_attributes, raw), raw)
    return Options.custom(raw)


def _builtin_options(operator: Table) -> tuple[Options, str]:
    """The options, and what is unknown in them. Later operators use a second union."""
    from tfl_run.schema import option_tables

    for union, type_slot in (("BuiltinOptions", 3), ("BuiltinOptions2", 11)):
        member = operator.scalar(type_slot, "B")
        if member and (table := operator.table(type_slot + 1)):
            if (name := generated.enum_names(union).get(member)) is None:
                return _NO_OPTIONS, f"member {member} of {union}"
            options = Options(partial(option_tables.read, name, table), table=name)
            return options, option_tables.unknown_field(name, table)
    return _NO_OPTIONS, ""


def _quantization(table: Table, index: int, shape: tuple[int, ...]) -> Quantization | None:
    scales, zero_points, axis = table.array(2, "<f4"), table.array(3, "<i8"), table.scalar(6, "i")
    if not len(scales):
        return None
    if len(scales) > 1:
        # Older converters gave a one-dimensional bias the axis of its weights.
        axis = 0 if len(shape) == 1 else axis
        # An inner tensor's shape may be left empty.
        if axis < 0 or (shape and shape[axis : axis + 1] != (len(scales),)):
            raise InvalidModel(
                f"tensor {index} of shape {list(shape)} has {len(scales)} scales for axis {axis}"
            )
    if len(zero_points) > 1 and len(zero_points) != len(scales):
        raise InvalidModel(
            f"tensor {index} has {len(scales)} scales but {len(zero_points)} zero points"
        )
    if len(zero_points) != len(scales):  # one for all, or none
        zero_points = np.broadcast_to(np.int64(zero_points.sum()), scales.shape)
    return Quantization(scales, zero_points, axis)


def _blocks(quantization: Table, tensor_count: int) -> BlockQuantization | None:
    kind, details = quantization.scalar(4, "B"), quantization.table(5)
    if details is None or kind not in (_BLOCKWISE, _MULTI_AXIS):
        return None
    subject = "block quantisation uses tensor"
    return BlockQuantization(
        scales=_checked([details.scalar(0, "i")], tensor_count, subject)[0],
        zero_points=_checked([details.scalar(1, "i")], tensor_count, subject, lowest=ABSENT)[0],
        block_size=details.scalar(2, "i"),
        axes=details.values(3, "i") if kind == _MULTI_AXIS else None,
        block_shape=details.values(3, "i") if kind == _BLOCKWISE else (),
    )


def _unknown_quantization(quantization: Table) -> str:
    if unknown := quantization.field_past(7, "QuantizationParameters"):
        return unknown
    kind, details = quantization.scalar(4, "B"), quantization.table(5)
    if not kind or details is None:
        return ""
    name = generated.enum_names("QuantizationDetails").get(kind)
    if name and kind in (_BLOCKWISE, _MULTI_AXIS):
        return details.field_past(4, name)
    return name or f"member {kind} of QuantizationDetails"


def _sparsity(table: Table) -> "Sparsity":
    from tfl_run.schema.sparsity import SparseLevel, Sparsity

    def indices(level: Table, type_slot: int) -> Array:
        dtype = {1: "<i4", 2: "<u2", 3: "u1"}.get(level.scalar(type_slot, "B"))
        vector = level.table(type_slot + 1)
        if dtype is None or vector is None:
            raise InvalidModel("a compressed level of a sparse tensor lacks its indices")
        return read_only(vector.array(0, dtype))

    levels = tuple(
        SparseLevel(segments=indices(level, 2), indices=indices(level, 4))
        if level.scalar(0, "b")
        else SparseLevel(dense_size=level.scalar(1, "i"))
        for level in table.tables(2)
    )
    return Sparsity(table.values(0, "i"), table.values(1, "i"), levels)


def _signature(table: Table, subgraphs: tuple[Subgraph, ...]) -> Signature:
    key = table.text(2)
    (index,) = _checked([table.scalar(4, "I")], len(subgraphs), f"signature '{key}' uses subgraph")
    if ABSENT in subgraphs[index].inputs + subgraphs[index].outputs:
        raise InvalidModel(f"an input or an output of signature '{key}' is absent")

    def names(slot: int) -> MappingProxyType[str, int]:
        tensors = {entry.text(0): entry.scalar(1, "I") for entry in table.tables(slot)}
        _checked(tensors.values(), subgraphs[index].tensor_count, f"signature '{key}' uses tensor")
        return MappingProxyType(tensors)

    return Signature(key, index, inputs=names(0), outputs=names(1))
