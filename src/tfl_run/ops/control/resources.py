"""Resource variables and hash tables.

A handle holds its resource's name, such as b"variable total" or b"table 3", which is also where
the state keeps the contents.
"""

import weakref
from collections.abc import Callable
from itertools import count

import numpy as np

from tfl_run.arrays import Array, string_array
from tfl_run.errors import KernelError
from tfl_run.ops.checks import require_single, settle, state_entry
from tfl_run.ops.forms.control import Assign, Read
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Call, Node
from tfl_run.schema.options import Options
from tfl_run.schema.types import INT32, INT64, RESOURCE, STRING

_KEY_TYPES = (INT32, INT64, STRING)


def _give_handle(node: Node, name: str, shape: tuple[int, ...]) -> None:
    node.outputs[0].require(type=RESOURCE)
    node.set_output(0, string_array([name.encode()], shape))


class _ResourceUser(Kernel):
    """Its first input is a handle: nearly always a constant, except as a subgraph's argument."""

    stateful = True
    kind, constant_name = "variable", ""

    def prepare(self, node: Node) -> None:
        types = (RESOURCE, INT32) if self.kind == "variable" else RESOURCE
        self.handle = require_single(node.inputs[0].require(type=types))
        self.constant_name = "" if self.handle.value is None else self.name_in(self.handle.value)

    def name_in(self, handle: Array) -> str:
        if self.constant_name:
            return self.constant_name
        content = handle.item()
        if isinstance(content, int):  # older converters numbered their variables
            return f"{self.kind}#{content}"
        if not isinstance(content, bytes) or not content.startswith(self.kind.encode()):
            raise KernelError(f"{self.handle} holds {content!r:.60}, which is no {self.kind}")
        return content.decode(errors="replace")


@builtin("VAR_HANDLE", inputs=0)
class VarHandle(Kernel):
    def init(self, options: Options) -> None:
        container, name = options.text("container", ""), options.text("shared_name", "")
        self.name = f"variable({container!r}) {name}" if container else f"variable {name}"

    def prepare(self, node: Node) -> None:
        output = node.outputs[0]
        _give_handle(node, self.name, output.shape if output.size == 1 else ())


@builtin("ASSIGN_VARIABLE", inputs=2, outputs=0)
class AssignVariable(_ResourceUser):
    def prepare(self, node: Node) -> None:
        super().prepare(node)
        node.control = Assign(self.constant_name) if self.constant_name else None

    def invoke(self, call: Call, handle: Array, value: Array) -> tuple[()]:
        call.state[self.name_in(handle)] = value
        return ()


@builtin("READ_VARIABLE", inputs=1)
class ReadVariable(_ResourceUser):
    """The file's shape for the output is binding, unless it is empty or has an open size."""

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        self.output = output = node.outputs[0]
        self.is_static = bool(output.shape) and -1 not in (output.tensor.shape_signature or ())
        self.is_static |= node.options.flag("is_scalar")  # set by jit/passes/static_shapes.py
        settle(node, output.type, output.shape if self.is_static else None)
        node.control = Read(self.constant_name) if self.constant_name and self.is_static else None

    def invoke(self, call: Call, handle: Array) -> Array:
        name, output = self.name_in(handle), self.output
        value = state_entry(call, name, output.dtype)
        if value is None:
            raise KernelError(f"'{name}' is read before anything is assigned to it")
        if value.shape == output.shape or not self.is_static:
            return value
        if value.size != output.size:
            raise KernelError(
                f"'{name}' has shape {list(value.shape)}, but {output} takes {list(output.shape)}"
            )
        return value.reshape(output.shape)


@builtin("HASHTABLE", inputs=0)
class Hashtable(Kernel):
    def init(self, options: Options) -> None:
        self.name = f"table {options.integer('table_id')}"

    def prepare(self, node: Node) -> None:
        _give_handle(node, self.name, (1,))


class _TableUser(_ResourceUser):
    """A table is two entries of the state: its keys in rising order, and their values."""

    kind = "table"


@builtin("HASHTABLE_IMPORT", inputs=3, outputs=0, types=_KEY_TYPES, typed_input=1)
class HashtableImport(_TableUser):
    """Only the first import counts, and within it the first of equal keys."""

    def prepare(self, node: Node) -> None:
        super().prepare(node)
        node.inputs[2].require(shape=node.inputs[1].shape)

    def invoke(self, call: Call, handle: Array, keys: Array, values: Array) -> tuple[()]:
        name = self.name_in(handle)
        if state_entry(call, f"{name} keys", keys.dtype) is None:
            call.state[f"{name} keys"], firsts = np.unique(keys.ravel(), return_index=True)
            call.state[f"{name} values"] = values.ravel()[firsts]
        return ()


@builtin("HASHTABLE_FIND", inputs=3, types=_KEY_TYPES, typed_input=1)
class HashtableFind(_TableUser):
    def prepare(self, node: Node) -> None:
        super().prepare(node)
        _, wanted, default = node.inputs
        if default.size == 0:
            raise KernelError(f"{default}, the value for a missing key, is empty")
        settle(node, default.type, wanted.shape)

    def invoke(self, call: Call, handle: Array, wanted: Array, default: Array) -> Array:
        name = self.name_in(handle)
        keys = state_entry(call, f"{name} keys", wanted.dtype)
        if keys is None:
            raise KernelError(f"{name} is searched before anything is imported into it")
        place_of = _index(keys, name)
        values = state_entry(call, f"{name} values", default.dtype, keys.shape)
        if values is None:
            raise KernelError(f"the state has '{name} keys' but no '{name} values'")
        if keys.dtype.hasobject:
            items, missing = values.item, default.item(0)
            found = [missing if (at := place_of(key)) is None else items(at) for key in wanted.flat]
            return np.array(found, values.dtype).reshape(wanted.shape)
        flat, fallback = wanted.ravel(), default.ravel()[:1]
        if not len(keys):
            return fallback.repeat(len(flat)).reshape(wanted.shape)
        places = np.minimum(keys.searchsorted(flat), len(keys) - 1)
        return np.where(keys[places] == flat, values[places], fallback).reshape(wanted.shape)


# Entries of a state never change, so a large vocabulary is indexed once and not at each look-up.
_indices: dict[int, Callable[[bytes], int | None]] = {}


def _index(keys: Array, name: str) -> Callable[[bytes], int | None]:
    """The place of each string. Numbers are quicker to find by bisection."""
    if id(keys) not in _indices:
        if keys.ndim != 1 or not (keys[:-1] < keys[1:]).all():
            raise KernelError(f"the state's '{name} keys' is no list of keys in rising order")
        weakref.finalize(keys, _indices.pop, id(keys), None)
        _indices[id(keys)] = dict(zip(keys if keys.dtype.hasobject else (), count())).get
    return _indices[id(keys)]


@builtin("HASHTABLE_SIZE", inputs=1)
class HashtableSize(_TableUser):
    def prepare(self, node: Node) -> None:
        super().prepare(node)
        settle(node, INT64, (1,))

    def invoke(self, call: Call, handle: Array) -> Array:
        keys = call.state.get(f"{self.name_in(handle)} keys")
        return np.array([0 if keys is None else keys.size], np.int64)
