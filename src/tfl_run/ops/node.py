"""What a kernel sees of the graph while it is prepared."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import field
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from tfl_run.arrays import Array, Shape
from tfl_run.errors import InvalidModel, KernelError, UnsupportedOp
from tfl_run.limits import Limits
from tfl_run.ops.forms.control import Control
from tfl_run.ops.forms.form import Form, evaluate
from tfl_run.records import Record
from tfl_run.schema.model import Operator, Subgraph, Tensor
from tfl_run.schema.reader import MAX_RANK
from tfl_run.schema.types import named_types

Packed = TypeVar("Packed")
Rounding = Literal["litert", "micro"]
Hybrid = Literal["litert", "asymmetric"]


class TensorSpec(Form):
    """A tensor as one plan knows it: a concrete `shape`, and a `value` if it is a constant.

    An output has the file's hint for its shape until the kernel resizes it.
    """

    is_donated = False
    """Whether its one reader may overwrite it."""

    def __init__(self, tensor: Tensor, shape: Shape, value: Array | None = None) -> None:
        self.tensor = tensor
        self.name = tensor.name
        self.type = tensor.type
        self.dtype = tensor.type.dtype
        self.quantization = tensor.quantization
        self.shape = shape
        if value is not None:
            self.value = value

    @property
    def size(self) -> int:  # type: ignore[override]  # an output's shape is settled later
        return math.prod(self.shape)

    @property
    def scales(self) -> Array:
        """The float32 scale, or one for each index of the quantised axis; checked for sense."""
        if self.tensor.block_quantization:
            raise UnsupportedOp(f"{self} has a scale for each block, which cannot be used here")
        if self.quantization is None:
            raise InvalidModel(f"{self} needs a scale and a zero point but has none")
        scales = self.quantization.scales
        if not np.isfinite(scales).all():
            raise InvalidModel(f"{self} has a scale that is not finite")
        return scales

    @property
    def scale(self) -> float:
        """The one scale of a tensor that is quantised as a whole.

        A scale of 0 is NumPy's, so that dividing by it gives infinity, as it does in LiteRT.
        """
        scales = self.scales
        if len(scales) > 1:
            raise UnsupportedOp(f"{self} must have one scale, not one for each channel")
        return float(scales[0]) or np.float64(0)

    @property
    def zero_point(self) -> int:
        """The first zero point, or 0 for a tensor that is not quantised."""
        if self.quantization is None:
            return 0
        zero_point = int(self.quantization.zero_points[0])
        # It need not be a stored value: uint8 weights that are all negative have had 256.
        # Within these bounds, kernels keep a value's distance from it in 32 bits.
        if abs(zero_point) > {1: 2**9, 2: 2**15}.get(self.dtype.itemsize, 2**31 - 1):
            raise InvalidModel(f"{self} has the zero point {zero_point}, far outside {self.type}")
        return zero_point

    def require(
        self,
        *,
        rank: int | Collection[int] | None = None,
        type: Any = None,
        shape: Shape | None = None,
    ) -> "TensorSpec":
        """Return this spec if it has one of the given ranks and types and the given shape.

        A type is a `TensorType`, a name such as "int32", or NumPy's type.
        """
        if type is not None and type is not self.type:
            is_listed = isinstance(type, tuple) and self.type in type
            if not is_listed and self.type not in (types := named_types(type)):
                raise UnsupportedOp(f"{self} is {self.type}; it must be {_either(types)}")
        if rank is not None:
            ranks = (rank,) if isinstance(rank, int | np.integer) else rank
            if self.rank not in ranks:
                wanted = _either(ranks) if len(ranks) < 6 else f"{min(ranks)} to {max(ranks)}"
                raise KernelError(f"{self} has shape {list(self.shape)}; its rank must be {wanted}")
        if shape is not None and self.shape != tuple(shape):
            raise KernelError(f"{self} has shape {list(self.shape)}; it must be {list(shape)}")
        return self

    def __str__(self) -> str:
        return f"'{self.name}'" if self.name else f"tensor {self.tensor.index}"

    def __repr__(self) -> str:
        return f"<TensorSpec {self} {self.type} {list(self.shape)}>"


class PackedSpec(TensorSpec):
    """Weights of fewer than 8 bits, which stay in the file until something asks for `value`."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor, tensor.shape)
        assert tensor.buffer is not None
        size = self.size * tensor.type.bits // 8
        self.packed = np.frombuffer(tensor.buffer, np.uint8, size).reshape(self.shape[0], -1)

    @property
    def value(self) -> Array | None:  # type: ignore[override]
        return self.tensor.data


class DequantizedSpec(TensorSpec):
    """Weights that stay in the file until something asks for `value`. `source` is their form."""

    def __init__(self, tensor: Tensor, source: Form, expand: Callable[[], Array]) -> None:
        super().__init__(tensor, source.shape)
        self.source, self.narrow, self._expand = source, source.narrow, expand
        self._value: Array | None = None

    @property
    def value(self) -> Array | None:
        if self._value is None:
            self._value = self._expand()
        return self._value

    @value.setter
    def value(self, value: Array | None) -> None:
        self._value = value


def stored_spec(tensor: Tensor) -> TensorSpec:
    """With the values that the file has for it."""
    bits, shape, buffer = tensor.type.bits, tensor.shape, tensor.buffer
    is_narrow = 0 < bits < 8 and len(shape) > 1 and all(shape) and not tensor.sparsity
    if is_narrow and shape[-1] * bits % 8 == 0 and 8 * len(buffer or ()) >= math.prod(shape) * bits:
        return PackedSpec(tensor)
    return TensorSpec(tensor, shape, tensor.data)


def _either(choices: Collection[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


class Operands:
    """A node's inputs or outputs. Indexing one that the model leaves out is an error."""

    __slots__ = ("_role", "specs")

    def __init__(self, role: str, specs: Sequence[TensorSpec | None]) -> None:
        self._role = role
        self.specs = specs

    def get(self, position: int) -> TensorSpec | None:
        """An optional operand, or None when it is left out."""
        return self.specs[position] if position < len(self.specs) else None

    def __getitem__(self, position: int) -> TensorSpec:
        spec = self.get(position)
        if spec is None:
            raise InvalidModel(f"{self._role} {position} is missing")
        return spec

    def __iter__(self) -> Iterator[TensorSpec]:
        return map(self.__getitem__, range(len(self.specs)))

    def __len__(self) -> int:
        return len(self.specs)


class Call(Protocol):
    """One run of a model, as the kernels that ask for it see it."""

    state: dict[str, Array]
    """What lasts from run to run. Replace an entry; never write into one."""

    def count_iteration(self) -> None:
        """Note one more pass through a loop body; raises once past the model's limit."""


class Callee(Protocol):
    """Another subgraph of the model, ready to be called from a kernel."""

    @property
    def subgraph(self) -> Subgraph: ...

    def output_shapes(
        self, input_shapes: Sequence[Shape], donated: Shape = ()
    ) -> Sequence[Shape | None]:
        """Prepare for these shapes. None stands for a dynamic output."""

    def __call__(self, call: Any, inputs: Sequence[Array], donated: Shape = ()) -> Sequence[Array]:
        """`donated` has the positions of inputs that it may overwrite."""


class Environment(Record):
    """What all nodes of a loaded model share."""

    callees: Sequence[Callee]
    compile: Callable[["Node"], Callable[..., Any]]
    """Turns a node's forms into an `invoke`."""
    limits: Limits = field(default_factory=Limits)
    rounding: Rounding = "litert"
    hybrid: Hybrid = "litert"


class NeedsValue(BaseException):
    """Ends a `prepare` that asked for a value that only a run will bring.

    It is a signal to the planner and no error, so a kernel's `except Exception` lets it pass.
    """


class Node:
    """One operator with concrete input shapes. `prepare` must settle each of its outputs."""

    _PACKS_KEPT = 64

    def __init__(
        self,
        operator: Operator,
        subgraph: Subgraph,
        inputs: Sequence[TensorSpec | None],
        environment: Environment,
        packs: dict[Any, Any],
        run_values: Sequence[Array | None] | None = None,
    ) -> None:
        self.operator = operator
        self.subgraph = subgraph
        self.name = operator.name
        self.options = operator.options
        self.inputs = Operands("input", inputs)
        outputs = map(subgraph.tensor, operator.outputs)
        self.outputs = Operands("output", [TensorSpec(tensor, tensor.shape) for tensor in outputs])
        self.limits = environment.limits
        self.rounding = environment.rounding
        self.hybrid = environment.hybrid
        self.compile = environment.compile
        self._callees = environment.callees
        self._packs = packs
        self.run_values = run_values
        # What `prepare` decided, for the planner. A shape of None marks a dynamic output.
        self.output_shapes: dict[int, Shape | None] = {}
        self.updated_inputs: list[int] = []
        self.inputs_read: list[int] = []
        self.forms: Sequence[Form] = ()
        self.control: Control | None = None

    def value(self, position: int) -> Array:
        """The value of an input that `prepare` cannot do without, such as a shape or weights.

        If the input is no constant, preparing starts over in each run that brings a new value.
        Outputs that were resized before asking keep their static shapes.
        """
        spec = self.inputs[position]
        if spec.value is not None:
            return spec.value
        value = None if self.run_values is None else self.run_values[position]
        if value is None:
            raise NeedsValue
        self.inputs_read.append(position)
        return value.copy()  # the prepared kernel may keep it after the caller has changed it

    def resize_output(self, position: int, shape: Sequence[int] | Array) -> None:
        spec = self.outputs[position]
        shape = tuple(map(int, shape))
        if shape and (len(shape) > MAX_RANK or min(shape) < 0):
            raise KernelError(f"{spec} would have the impossible shape {list(shape[:MAX_RANK])}")
        self.reserve(shape, spec.dtype, spec)
        self.output_shapes[position] = spec.shape = shape

    def define(self, *forms: Form) -> None:
        """Say what each output is, and then each variable input that the operator updates."""
        self.forms = forms
        for position, form in enumerate(forms[: len(self.outputs)]):
            self.resize_output(position, form.shape)

    def evaluate(self, *inputs: Array | None) -> Any:
        """An `invoke` that works the forms out by their definitions."""
        leaves: dict[Form, Array] = {
            spec: x for spec, x in zip(self.inputs.specs, inputs) if spec and x is not None
        }
        results = evaluate(self.forms, leaves)
        return results[0] if len(results) == 1 else results

    def mark_dynamic(self, position: int) -> None:
        """Leave an output's shape to `invoke`."""
        if self.outputs.get(position) is None:
            raise InvalidModel(f"output {position} is missing")
        self.output_shapes[position] = None

    def set_output(self, position: int, value: Array) -> None:
        """Give an output that follows from shapes alone. With all given, `invoke` is not called."""
        self.resize_output(position, value.shape)
        self.outputs[position].value = value

    def update_input(self, position: int) -> None:
        """Declare that `invoke` returns a new value for this variable input, after its outputs."""
        if not self.inputs[position].tensor.is_variable:
            raise InvalidModel(f"{self.inputs[position]} must be a variable tensor")
        self.updated_inputs.append(position)

    def reserve(self, shape: Sequence[int], dtype: Any, subject: object = "scratch space") -> None:
        """Refuse an array of this size, before it is made, if it is past the model's limit."""
        size = math.prod(map(int, filter(None, shape))) * np.dtype(dtype).itemsize
        if size > self.limits.tensor_bytes:
            self.limits.check("tensor_bytes", size, f"bytes for {subject} of shape {list(shape)}")

    def pack(self, function: Callable[..., Packed], *arguments: Any) -> Packed:
        """`function(*arguments)`, shared by all of this operator's plans.

        Arrays among the arguments count as equal only if they are the same constant. The other
        arguments must be hashable.
        """
        key = (function, *((id(a),) if isinstance(a, np.ndarray) else a for a in arguments))
        entry = self._packs.get(key)
        if entry is None:
            entry = function(*arguments), arguments  # holding the arrays keeps their ids unique
            if self.inputs_read:  # a run's own values never come again
                return entry[0]
            if len(self._packs) >= self._PACKS_KEPT:
                self._packs.clear()
            self._packs[key] = entry
        packed: Packed = entry[0]
        return packed

    def tensor(self, index: int) -> TensorSpec:
        """A tensor that is no operand, by its index: an intermediate, or a table of scales."""
        return stored_spec(self.subgraph.tensor(index))

    def callee(self, subgraph_index: int) -> Callee:
        if not 0 <= subgraph_index < len(self._callees):
            count = len(self._callees)
            raise InvalidModel(f"it calls subgraph {subgraph_index}, but there are only {count}")
        return self._callees[subgraph_index]
