"""One operator of a loaded model and its kernel: from `init`, through `prepare`, to a `Step`."""

import copy
from collections.abc import Sequence
from typing import Any

from tfl_run.arrays import Array, read_only
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.interpreter.checks import checked, returning_arrays
from tfl_run.interpreter.step import Invoke, Step
from tfl_run.ops.kernel import Count, Kernel, Registration
from tfl_run.ops.node import Environment, NeedsValue, Node, TensorSpec
from tfl_run.schema.model import ABSENT, Operator, Subgraph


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

    def prepare(
        self, inputs: Sequence[TensorSpec | None], values: Sequence[Array | None] | None = None
    ) -> tuple[Step | None, Node]:
        """Ahead of a run there are no `values`, and so no step if the kernel asks for one."""
        node = Node(self.operator, self.subgraph, inputs, self._environment, self._packs, values)
        try:
            kernel = self._prepared(node)
        except NeedsValue:
            return None, node
        outputs = self.operator.outputs + tuple(self.inputs[i] for i in node.updated_inputs)
        invoke = self._invoker(kernel, node)
        step = Step(self.operator, invoke, self.inputs, outputs, self.takes_call, node, kernel)
        return step, node

    def fold(self, step: Step, node: Node) -> tuple[Array, ...] | None:
        """The outputs, if they are the same in every run of this plan."""
        if given := _given_outputs(node):
            return given
        specs = node.inputs.specs
        if (
            not self.trusted
            or self.takes_call
            or any(spec is not None and spec.value is None for spec in specs)
        ):
            return None
        values = [None if spec is None else spec.value for spec in specs]
        return node.pack(_Evaluation(step), *values)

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
