"""Prepare a subgraph's kernels for the shapes that reach them."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tfl_run.arrays import Array
from tfl_run.caching import BoundedCache
from tfl_run.errors import InvalidModel
from tfl_run.interpreter.binding import Binding, constant
from tfl_run.interpreter.contract import raise_at
from tfl_run.interpreter.step import Step
from tfl_run.limits import Limits
from tfl_run.ops.forms.view import Reshape
from tfl_run.ops.node import DequantizedSpec, Node, TensorSpec, stored_spec
from tfl_run.schema.model import ABSENT, Subgraph, Tensor

Specs = dict[int, TensorSpec | None]
"""By tensor index. None stands for a dynamic tensor."""

_KEPT_BYTES = 2**16  # a folded constant of this size is not worth letting go
_REMEMBERED, _REMEMBERED_BYTES = 1024, 512  # results of arithmetic on shapes


class Fixed(NamedTuple):
    """What is the same for all input shapes: the file's constants, and what they fold into."""

    specs: Specs
    steps: dict[Binding, Step]


class Uses:
    """A subgraph's nodes, and who reads each tensor. Its outputs and `variables` must outlast the
    nodes, and so must those that are `held`."""

    def __init__(
        self,
        subgraph: Subgraph,
        bindings: Sequence[Binding],
        variables: Mapping[str, Tensor],
        held: Sequence[int] = (),
    ) -> None:
        self.subgraph, self.bindings, self.variables = subgraph, bindings, variables
        may_pause = any(binding.kernel.may_pause for binding in bindings)
        self.held_outputs = [
            (f"subgraph {subgraph.index} output {position}", subgraph.tensor(index))
            for position, index in enumerate(subgraph.outputs if may_pause else ())
        ]
        """Where a run can end early, the outputs are part of the state, under these keys."""
        kept = [*subgraph.outputs, *(tensor.index for tensor in variables.values()), *held]
        self.readers = Counter([*kept, *(i for binding in bindings for i in binding.inputs)])
        self.last_use = {i: n for n, binding in enumerate(bindings) for i in binding.inputs}
        self.last_use |= dict.fromkeys(kept, len(bindings))
        self.arithmetic: BoundedCache[Hashable, Sequence[Array]] = BoundedCache(_REMEMBERED)
        """Folded outputs by `Binding.likeness`, for all plans."""

    def needed_from(self, position: int, steps: Sequence[Step]) -> set[int]:
        """Those of the tensors of `steps` that the operators from `position` on still need."""
        touched = {index for step in steps for index in (*step.inputs, *step.outputs)}
        return {index for index in touched if self.last_use.get(index, -1) >= position}


class Planner:
    """Takes operators in order, and adds to `specs` what it learns of their outputs."""

    def __init__(
        self, uses: Uses, specs: Specs, fixed: Fixed, limits: Limits, live: int = 0
    ) -> None:
        self.specs = {ABSENT: None, **fixed.specs, **specs}
        self.fixed = Fixed({**fixed.specs}, {**fixed.steps})
        self._uses, self._subgraph, self._limits = uses, uses.subgraph, limits
        self._live_bytes = live
        self._held: dict[int, int] = {}  # the bytes of those that go after their last use
        self.values_read: set[int] = set()
        """The tensors whose values in this run a kernel has asked for, whatever came of it."""

    def step(
        self, binding: Binding, position: int, values: Sequence[Array | None] | None = None
    ) -> Step | None:
        """None if the operator must wait for a shape or a value that only a run brings."""
        if known := self.fixed.steps.get(binding):
            return known
        try:
            inputs = [*map(self.spec, binding.inputs)]
            for index in binding.operator.outputs:
                if index in self.specs:
                    raise InvalidModel(f"it overwrites {self._subgraph.tensor(index)}")
                self.specs[index] = None
            step = None
            if inputs.count(None) == binding.inputs.count(ABSENT):
                step = self._prepared(binding, inputs, values)
        except Exception as error:
            raise_at(self._subgraph.place(binding.operator), error)
        self._let_go(binding, position, step)
        return step

    def spec(self, index: int) -> TensorSpec | None:
        if index not in self.specs:
            self.specs[index] = self.fixed.specs[index] = _stored(self._subgraph.tensor(index))
        return self.specs[index]

    def _prepared(
        self,
        binding: Binding,
        inputs: Sequence[TensorSpec | None],
        values: Sequence[Array | None] | None,
    ) -> Step | None:
        cache_key, known = binding.cache_key(inputs), self._uses.arithmetic
        if constants := known.get(cache_key):
            return self._folded(binding, constants)
        step, node = binding.prepare(inputs, values)
        self.values_read.update(binding.inputs[position] for position in node.inputs_read)
        self._enter_outputs(node, step)
        if binding.trusted and step and step.forms and step.forms[0].narrow:
            expand = partial(_only_constant, binding, step, node)
            lazy = DequantizedSpec(node.outputs[0].tensor, step.forms[0], expand)
            return self._entered(binding, [lazy])
        if not (step and (constants := binding.constants(step, node))):
            return step
        if cache_key and all(x.nbytes <= _REMEMBERED_BYTES for x in constants):
            known.add(cache_key, constants)
        return self._folded(binding, constants)

    def _enter_outputs(self, node: Node, step: Step | None) -> None:
        for position, shape in node.output_shapes.items():
            if shape is not None:
                spec = self.specs[node.operator.outputs[position]] = node.outputs[position]
                size = self._held[spec.tensor.index] = math.prod(shape) * spec.dtype.itemsize
                self._live_bytes += size
        if self._live_bytes > self._limits.live_bytes:
            self._limits.check("live_bytes", self._live_bytes, "bytes of tensors that live at once")
        if step and step.forms and type(form := step.forms[0]) is Reshape:
            is_alone = self._uses.readers[step.outputs[0]] == 1
            node.outputs[0].is_donated = is_alone and getattr(form.operands[0], "is_donated", False)

    def _folded(self, binding: Binding, values: Sequence[Array]) -> Step:
        """A step on constants is worked out now. Only an observed run has to come back to it."""
        tensors = map(self._subgraph.tensor, binding.operator.outputs)
        return self._entered(binding, [TensorSpec(t, x.shape, x) for t, x in zip(tensors, values)])

    def _entered(self, binding: Binding, specs: Sequence[TensorSpec]) -> Step:
        tensor, outputs = self._subgraph.tensor, binding.operator.outputs
        self.specs.update(zip(outputs, specs))

        def invoke(*inputs: Array | None) -> object:
            held = [spec.value for spec in specs if spec.value is not None]
            return constant(held)() if len(held) == len(specs) else binding.recompute(*inputs)

        folded = Step(binding.operator, invoke, binding.inputs, outputs, backend="constant")
        if all(
            i == ABSENT or (i in self.fixed.specs and not tensor(i).is_variable)
            for i in binding.inputs
        ):
            self.fixed.specs.update(zip(outputs, specs))
            self.fixed.steps[binding] = folded
        return folded

    def _let_go(self, binding: Binding, position: int, step: Step | None) -> None:
        """A constant stays if a run reads it, or if another plan might. So does stored state."""
        is_folded, is_fixed = (
            step is not None and step.backend == "constant",
            binding in self.fixed.steps,
        )
        for index in (*binding.inputs, *binding.operator.outputs):
            if index not in self._held or (spec := self.specs[index]) is None:
                continue
            is_read = index in binding.inputs
            is_wanted = not is_folded or (index in self.fixed.specs and not is_fixed)
            if is_read and (binding.kernel.stateful or (spec.is_constant and is_wanted)):
                del self._held[index]
            elif self._uses.last_use.get(index, -1) <= position:
                self._live_bytes -= (size := self._held.pop(index))
                if size > _KEPT_BYTES and spec.is_constant:
                    spec.value = None


def _only_constant(binding: Binding, step: Step, node: Node) -> Array:
    with np.errstate(all="ignore"):
        (value,) = binding.constants(step, node) or ()
    return value


def _stored(tensor: Tensor) -> TensorSpec:
    """A tensor that is neither an input nor made by an earlier operator."""
    if tensor.is_variable:
        return TensorSpec(tensor, tensor.shape)
    if tensor.buffer is not None:
        return stored_spec(tensor)
    if 0 in tensor.shape:
        return TensorSpec(tensor, tensor.shape, np.empty(tensor.shape, tensor.type.dtype))
    raise InvalidModel(f"{tensor} is read before anything gives it a value")
