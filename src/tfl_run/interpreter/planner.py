"""Prepare a subgraph's kernels for one set of input shapes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfl_run.arrays import Array, Shape, read_only
from tfl_run.errors import InvalidModel
from tfl_run.interpreter.binding import Binding, constant
from tfl_run.interpreter.checks import raise_at
from tfl_run.interpreter.deferred import deferred_step
from tfl_run.interpreter.step import Step
from tfl_run.ops.node import TensorSpec
from tfl_run.schema.model import ABSENT, Subgraph, Tensor


@dataclass(frozen=True, eq=False)
class Plan:
    subgraph: Subgraph
    steps: Sequence[Step]
    """One for each operator."""
    specs: Sequence[TensorSpec | None]
    """By tensor index. None for a dynamic tensor, and for one that is not used."""


def make_plan(
    subgraph: Subgraph, bindings: Sequence[Binding], input_shapes: Sequence[Shape]
) -> Plan:
    specs: list[TensorSpec | None] = [None] * (len(subgraph.tensors) + 1)  # the last is ABSENT
    for index, shape in zip(subgraph.inputs, input_shapes):
        specs[index] = TensorSpec(subgraph.tensors[index], tuple(shape))
    defined = {ABSENT, *subgraph.inputs}
    steps = []

    def spec_of(index: int) -> TensorSpec | None:
        if index not in defined:
            specs[index] = _stored(subgraph.tensors[index])
            defined.add(index)
        return specs[index]

    with np.errstate(all="ignore"):
        for binding in bindings:
            operator = binding.operator
            try:
                inputs = [spec_of(index) for index in binding.inputs]
                for index in operator.outputs:
                    if index in defined:
                        raise InvalidModel(f"it overwrites {subgraph.tensors[index]}")
                    defined.add(index)
                if any(spec is None and i != ABSENT for spec, i in zip(inputs, binding.inputs)):
                    steps.append(deferred_step(binding, inputs))
                    continue
                step, node = binding.prepare(inputs)
                values = binding.fold(step, node) if step else None
                step = step or deferred_step(binding, inputs)
            except Exception as error:
                raise_at(subgraph.place(operator), error)
            for position, index in enumerate(operator.outputs):
                spec = node.outputs[position]
                if values is not None:
                    specs[index] = TensorSpec(spec.tensor, values[position].shape, values[position])
                elif node.output_shapes.get(position) is not None:
                    specs[index] = spec
            if values is not None:
                step = Step(
                    operator, constant(values), step.inputs, step.outputs, backend="constant"
                )
            steps.append(step)
    for index in subgraph.outputs:
        spec_of(index)
    return Plan(subgraph, steps, specs)


def initial_value(tensor: Tensor) -> Array:
    """A variable tensor before the first run. LiteRT fills only int8 with its zero point."""
    is_int8 = tensor.type.dtype == np.int8 and tensor.quantization is not None
    fill = TensorSpec(tensor, tensor.shape).zero_point if is_int8 else 0
    return read_only(np.full(tensor.shape, fill, tensor.type.dtype))


def _stored(tensor: Tensor) -> TensorSpec:
    """A tensor that is neither an input nor made by an earlier operator."""
    if tensor.is_variable:
        return TensorSpec(tensor, tensor.shape)
    if tensor.buffer is not None:
        return TensorSpec(tensor, tensor.shape, tensor.data)
    if 0 in tensor.shape:
        return TensorSpec(tensor, tensor.shape, np.empty(tensor.shape, tensor.type.dtype))
    raise InvalidModel(f"{tensor} is read before anything gives it a value")
