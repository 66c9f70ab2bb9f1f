"""One operator of a loaded model and its kernel: from `init`, through `prepare`, to a `Step`."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tfl_run.arrays import Array, read_only
from tfl_run.caching import cached_property
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.interpreter.contract import checked, returning_arrays
from tfl_run.interpreter.step import Invoke, Step
from tfl_run.ops.kernel import Count, Defined, Kernel, Registration, declarations
from tfl_run.ops.node import Environment, NeedsValue, Node, TensorSpec
from tfl_run.schema.model import ABSENT, Operator, Subgraph
from tfl_run.schema.types import FLOAT16, FLOAT32, INT32, INT64, TensorType

_FEW = 64


class Binding:
    """Creating one calls the kernel's `init`.

    Our own kernels are `trusted`: they are pure unless they say otherwise, so they can be run
    on constants ahead of time, and the tests vouch for their results' types and shapes.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        operator: Operator,
        registration: Registration,
        environment: Environment,
        trusted: bool,
    ) -> None:
        if trusted:
            subgraph.require_known(operator)
        self.subgraph = subgraph
        self.operator = operator
        self.trusted = trusted
        self._registration = registration
        self._environment = environment
        self._packs: dict[Any, Any] = {}
        most_inputs = _check_count("inputs", len(operator.inputs), registration.inputs)
        _check_count("outputs", len(operator.outputs), registration.outputs)
        self.inputs = operator.inputs + (ABSENT,) * (most_inputs - len(operator.inputs))
        self.kernel = _instantiate(registration)
        # Our kernels count on the planner for empty outputs, and so do their subclasses.
        self._extends_ours = trusted or any(
            declarations(base) and base.__module__.startswith("tfl_run.")
            for base in type(self.kernel).__mro__
        )
        self.takes_call = self.kernel.takes_call or self.kernel.stateful
        self.kernel.init(operator.options)

    def prepare(
        self, inputs: Sequence[TensorSpec | None], values: Sequence[Array | None] | None = None
    ) -> tuple[Step | None, Node]:
        """Ahead of a run there are no `values`, and so no step if the kernel asks for one."""
        node = Node(self.operator, self.subgraph, inputs, self._environment, self._packs, values)
        try:
            kernel = self._prepared(node)
        except NeedsValue:
            return None, node
        node.run_values = None  # the node outlives this run
        outputs = self.operator.outputs + tuple(self.inputs[i] for i in node.updated_inputs)
        invoke = getattr(kernel, "invoke", None)
        # A subclass that overrides or wraps `invoke` keeps its own code, on every back end.
        is_ours = self.trusted or getattr(invoke, "__func__", None) is Defined.invoke
        if node.forms and is_ours and not self.takes_call:
            return Step(
                self.operator, kernel.invoke, self.inputs, outputs, False, node, node.forms
            ), node
        step = Step(
            self.operator, self._invoker(kernel, node), self.inputs, outputs, self.takes_call, node
        )
        step.control = node.control if self.trusted else None
        return step, node

    def constants(self, step: Step, node: Node) -> Sequence[Array] | None:
        """The outputs, if they are the same in every run of this plan."""
        if given := _given_outputs(node):
            return given
        shapes = [*node.output_shapes.values()]
        if not self._extends_ours or self.takes_call or node.updated_inputs:
            return None
        if shapes and all(shape is not None and 0 in shape for shape in shapes):
            return [np.empty(spec.shape, spec.dtype) for spec in node.outputs]
        specs = node.inputs.specs
        if not self.trusted or not all(spec is None or spec.is_constant for spec in specs):
            return None
        invoke = step.invoke
        if step.forms:  # most are shapes, which are worked out sooner than they are compiled
            is_small = all(form.size <= _FEW for form in step.forms)
            invoke = node.evaluate if is_small else node.compile(node)
        result = invoke(*[None if step.forms else spec and spec.value for spec in specs])
        return [*map(read_only, (result,) if len(step.outputs) == 1 else result)]

    def cache_key(self, inputs: Sequence[TensorSpec | None]) -> Hashable:
        """For arithmetic on a few constant integers: equal for operators that give the same values.
        A model with a free length works out the same shapes in each layer. Otherwise None."""
        values: list[Hashable] = []
        for spec in filter(None, inputs):
            if spec.is_lazy or (value := spec.value) is None or value.size > _FEW:
                return None
            values += value.shape, value.tobytes()
        return self._arithmetic and (self._arithmetic, *values)

    @cached_property
    def _arithmetic(self) -> str | None:
        """All but its inputs' values that a pure operator on plain integers depends on."""
        operator, tensor = self.operator, self.subgraph.tensor
        tensors = [tensor(i) for i in (*self.inputs, *operator.outputs) if i != ABSENT]
        is_plain = all(t.type in (INT32, INT64) and not t.quantization for t in tensors)
        if not (is_plain and self.trusted) or self.takes_call or operator.is_custom:
            return None
        operands = [t.type for t in tensors], [i == ABSENT for i in self.inputs]
        hints = [tensor(i).shape for i in operator.outputs]
        return repr((operator.name, operator.version, operator.options, operands, hints))

    def recompute(self, *values: Array | None) -> Any:
        """An `invoke` for constants that are no longer held."""
        specs = [
            None if x is None else TensorSpec(self.subgraph.tensor(i), x.shape, x)
            for i, x in zip(self.inputs, values)
        ]
        step, node = self.prepare(specs)
        assert step is not None
        return constant(self.constants(step, node) or ())()

    def _prepared(self, node: Node) -> Kernel:
        registration = self._registration
        if isinstance(registration.inputs, int) and None in node.inputs.specs:
            raise InvalidModel(f"input {node.inputs.specs.index(None)} is missing")
        kernel, types = self._copy_of_kernel(), registration.types
        if types is not None and self._widens(node.inputs[registration.typed_input], types):
            from tfl_run.ops.widening import prepare_widened

            kernel = prepare_widened(kernel, node)
        else:
            if types is not None:
                node.inputs[registration.typed_input].require(type=types)
            kernel.prepare(node)
        if len(node.output_shapes) < len(node.outputs):
            position = min(set(range(len(node.outputs))) - node.output_shapes.keys())
            raise KernelError(f"prepare neither resized output {position} nor marked it dynamic")
        return kernel

    def _copy_of_kernel(self) -> Kernel:
        if not self.trusted:
            return copy.copy(self.kernel)
        kernel = object.__new__(type(self.kernel))  # the same in a fifth of the time
        kernel.__dict__ = self.kernel.__dict__.copy()
        return kernel

    def _widens(self, x: TensorSpec, types: Sequence[TensorType]) -> bool:
        is_ours = self.trusted and not self.operator.is_custom
        return x.type == FLOAT16 and is_ours and FLOAT32 in types and FLOAT16 not in types

    def _invoker(self, kernel: Kernel, node: Node) -> Invoke:
        if given := _given_outputs(node):
            return constant(given)
        if not self.trusted:
            if not hasattr(kernel, "invoke"):
                raise KernelError("the kernel has no invoke method")
            return checked(kernel.invoke, node)
        if not all(node.output_shapes.values()):  # a scalar or a dynamic output
            return returning_arrays(kernel.invoke, node)
        return kernel.invoke


def constant(values: Sequence[Array]) -> Invoke:
    """An `invoke` that always gives these outputs."""
    result = values[0] if len(values) == 1 else tuple(values)
    return lambda *_: result


def _given_outputs(node: Node) -> tuple[Array, ...]:
    """The values that `prepare` set, if it set them all."""
    given = [spec.value for spec in node.outputs if spec.value is not None]
    return tuple(map(read_only, given)) if len(given) == len(node.outputs) else ()


def _instantiate(registration: Registration) -> Kernel:
    implementation = registration.implementation
    if isinstance(implementation, type):
        kernel: Kernel = implementation()
        return kernel
    from tfl_run.ops.function_kernel import FunctionKernel

    return FunctionKernel(implementation)


def _check_count(role: str, count: int, allowed: Count) -> int:
    """Return the most that are allowed."""
    if allowed is None:
        return count
    fewest, most = (allowed, allowed) if isinstance(allowed, int) else allowed
    if not fewest <= count <= most:
        wanted = fewest if fewest == most else f"{fewest} to {most}"
        raise InvalidModel(f"it has {count} {role} but takes {wanted}")
    return most
