"""One operator of a loaded model and its kernel: from `init`, through `prepare`, to a `Step`."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

from tfl_run.arrays import Array, read_only
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.interpreter.cache import BoundedCache
from tfl_run.interpreter.checks import checked, returning_arrays
from tfl_run.interpreter.step import Invoke, Step
from tfl_run.ops.kernel import Count, Kernel, Registration
from tfl_run.ops.node import Environment, NeedsValue, Node, TensorSpec
from tfl_run.schema.model import ABSENT, Operator, Subgraph

_SHAPES_KEPT = 128
_LARGEST_VALUE_KEY = 256  # elements; a larger value is not worth remembering a kernel by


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
        self.takes_call = self.kernel.takes_call or self.kernel.stateful
        self.kernel.init(operator.options)

    def prepare(self, inputs: Sequence[TensorSpec | None]) -> tuple[Step, Node]:
        """Prepare ahead of a run, as far as shapes and constants allow."""
        node = self._node(inputs)
        try:
            kernel = self._prepared(node)
        except NeedsValue:
            return self.deferred(inputs), node
        outputs = self.operator.outputs + tuple(self.inputs[i] for i in node.updated_inputs)
        invoke = self._invoker(kernel, node)
        return Step(
            self.operator, invoke, self.inputs, outputs, self.takes_call, node, kernel
        ), node

    def fold(self, step: Step, node: Node) -> tuple[Array, ...] | None:
        """The outputs, if they are the same in every run of this plan."""
        if given := _given_outputs(node):
            return given
        specs = node.inputs.specs
        if (
            not self.trusted
            or self.takes_call
            or step.kernel is None
            or any(spec is not None and spec.value is None for spec in specs)
        ):
            return None
        values = [None if spec is None else spec.value for spec in specs]
        return node.pack(_Evaluation(step), *values)

    def deferred(self, known: Sequence[TensorSpec | None]) -> Step:
        """A step that prepares when it runs, and remembers the result for each set of shapes."""
        tensors = self.subgraph.tensors
        variables = tuple(i for i in self.inputs if i != ABSENT and tensors[i].is_variable)
        constants = [None if spec is None else spec.value for spec in known]
        varying = [
            position
            for position, index in enumerate(self.inputs)
            if index != ABSENT and constants[position] is None
        ]
        first = int(self.takes_call)
        shaped = [first + position for position in varying]
        by_value: list[int] = []
        prepared: BoundedCache[Any, Invoke] = BoundedCache(_SHAPES_KEPT)

        def key_of(arguments: Sequence[Any]) -> Any:
            shapes = tuple([arguments[i].shape for i in shaped])
            if not by_value:
                return shapes
            values = [arguments[i] for i in by_value]
            if any(value.size > _LARGEST_VALUE_KEY for value in values):
                return None
            return shapes, *[tuple(v.flat) if v.dtype.hasobject else v.tobytes() for v in values]

        def prepare(arguments: Sequence[Any]) -> Invoke:
            values = arguments[first:]
            specs = [
                None if value is None else TensorSpec(tensors[index], value.shape, constant)
                for index, value, constant in zip(self.inputs, values, constants)
            ]
            node = self._node(specs, values)
            invoke = self._invoker(self._prepared(node), node)
            if variables:
                invoke = partial(_with_variables, invoke, node, self.inputs, variables, first)
            by_value.extend({first + position for position in node.inputs_read} - {*by_value})
            if (key := key_of(arguments)) is not None:
                prepared.add(key, invoke)
            return invoke

        def invoke(*arguments: Any) -> Any:
            return (prepared.get(key_of(arguments)) or prepare(arguments))(*arguments)

        outputs = self.operator.outputs + variables
        return Step(self.operator, invoke, self.inputs, outputs, self.takes_call)

    def _node(
        self, inputs: Sequence[TensorSpec | None], values: Sequence[Array | None] | None = None
    ) -> Node:
        return Node(self.operator, self.subgraph, inputs, self._environment, self._packs, values)

    def _prepared(self, node: Node) -> Kernel:
        registration = self._registration
        if isinstance(registration.inputs, int) and None in node.inputs.specs:
            raise InvalidModel(f"input {node.inputs.specs.index(None)} is missing")
        if registration.types is not None:
            node.inputs[registration.typed_input].require(type=registration.types)
        kernel = copy.copy(self.kernel)
        kernel.prepare(node)
        if len(node.output_shapes) < len(node.outputs):
            position = min(set(range(len(node.outputs))) - node.output_shapes.keys())
            raise KernelError(f"prepare neither resized output {position} nor marked it dynamic")
        return kernel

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


class _Evaluation:
    """Runs a step on constants. All are equal as keys, so plans share what one of them folded."""

    def __init__(self, step: Step) -> None:
        self._step = step

    def __call__(self, *values: Array | None) -> tuple[Array, ...]:
        result = self._step.invoke(*values)
        return tuple(map(read_only, (result,) if len(self._step.outputs) == 1 else result))

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Evaluation)


def _with_variables(
    invoke: Invoke,
    node: Node,
    inputs: Sequence[int],
    variables: Sequence[int],
    first: int,
    *arguments: Any,
) -> Any:
    """A deferred step lists all of its variable inputs as outputs: fill in those not updated."""
    result = invoke(*arguments)
    own = len(node.outputs)
    results = (result,) if own + len(node.updated_inputs) == 1 else tuple(result)
    latest = dict(zip(inputs, arguments[first:]))
    latest.update(zip((inputs[i] for i in node.updated_inputs), results[own:]))
    results = (*results[:own], *(latest[index] for index in variables))
    return results[0] if len(results) == 1 else results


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
