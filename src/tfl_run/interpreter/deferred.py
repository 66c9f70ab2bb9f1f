"""A step that is prepared while the model runs, because its shapes depend on the data."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from tfl_run.interpreter.binding import Binding
from tfl_run.interpreter.cache import BoundedCache
from tfl_run.interpreter.step import Invoke, Step
from tfl_run.ops.node import Node, TensorSpec
from tfl_run.schema.model import ABSENT

_SHAPES_KEPT = 128
_LARGEST_VALUE_KEY = 256  # elements; a larger value is not worth remembering a kernel by
_shape_of = attrgetter("shape")


def deferred_step(binding: Binding, known: Sequence[TensorSpec | None]) -> Step:
    """`known` has what planning found out about the inputs.

    Which variable inputs the kernel will update is not known yet, so all count as outputs.
    """
    deferred = _Deferred(binding, known)
    invoke = deferred.of_one_shape if len(deferred.varying) == 1 else deferred.of_shapes
    outputs = binding.operator.outputs + deferred.variables
    return Step(binding.operator, invoke, binding.inputs, outputs, binding.takes_call)


class _Deferred:
    """Remembers a prepared kernel by the shapes of the inputs that vary. One whose `prepare`
    asked for values is remembered by those too."""

    def __init__(self, binding: Binding, known: Sequence[TensorSpec | None]) -> None:
        self._binding = binding
        self._constants = [None if spec is None else spec.value for spec in known]
        self._first = int(binding.takes_call)  # the place of input 0 among the arguments
        present = [(i, index) for i, index in enumerate(binding.inputs) if index != ABSENT]
        tensors = binding.subgraph.tensors
        self.variables = tuple(index for _, index in present if tensors[index].is_variable)
        self.varying = [self._first + i for i, _ in present if self._constants[i] is None]
        self._read: list[int] = []
        self._by_shapes: BoundedCache[Any, Invoke] = BoundedCache(_SHAPES_KEPT)
        self._by_values: BoundedCache[Any, Invoke] = BoundedCache(_SHAPES_KEPT)

    def of_one_shape(self, *arguments: Any) -> Any:
        shape = arguments[self.varying[0]].shape
        return (self._by_shapes.get(shape) or self._find(shape, arguments))(*arguments)

    def of_shapes(self, *arguments: Any) -> Any:
        shapes = (*map(_shape_of, map(arguments.__getitem__, self.varying)),)
        return (self._by_shapes.get(shapes) or self._find(shapes, arguments))(*arguments)

    def _find(self, shapes: Any, arguments: Sequence[Any]) -> Invoke:
        if self._read and (found := self._by_values.get(_key(shapes, arguments, self._read))):
            return found
        binding, values = self._binding, arguments[self._first :]
        specs = [
            None
            if value is None
            else TensorSpec(binding.subgraph.tensors[i], value.shape, constant)
            for i, value, constant in zip(binding.inputs, values, self._constants)
        ]
        step, node = binding.prepare(specs, values)
        assert step is not None
        invoke = self._with_all_variables(step.invoke, node) if self.variables else step.invoke
        if not node.inputs_read:
            self._by_shapes.add(shapes, invoke)
            return invoke
        self._read = read = sorted({*self._read, *(self._first + i for i in node.inputs_read)})
        if key := _key(shapes, arguments, read):
            self._by_values.add(key, invoke)
        return invoke

    def _with_all_variables(self, invoke: Invoke, node: Node) -> Invoke:
        inputs, own = self._binding.inputs, len(node.outputs)

        def invoke_and_fill_in(*arguments: Any) -> Any:
            result = invoke(*arguments)
            results = (result,) if own + len(node.updated_inputs) == 1 else tuple(result or ())
            latest = dict(zip(inputs, arguments[self._first :]))
            latest.update(zip((inputs[i] for i in node.updated_inputs), results[own:]))
            results = (*results[:own], *(latest[index] for index in self.variables))
            return results[0] if len(results) == 1 else results

        return invoke_and_fill_in


def _key(shapes: Any, arguments: Sequence[Any], read: Sequence[int]) -> tuple[Any, ...] | None:
    key = [shapes]
    for position in read:
        value = arguments[position]
        if value.size > _LARGEST_VALUE_KEY:
            return None
        key += position, tuple(value.flat) if value.dtype.hasobject else value.tobytes()
    return tuple(key)
