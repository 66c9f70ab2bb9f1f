"""Operators that are prepared while the model runs, because their shapes depend on the data."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfl_run.caching import BoundedCache
from tfl_run.interpreter.execute import CALL, Executor
from tfl_run.interpreter.planner import Planner, Specs, Uses
from tfl_run.interpreter.step import Step
from tfl_run.ops.node import TensorSpec
from tfl_run.schema.model import ABSENT

_SHAPES_KEPT = 128
_LARGEST_VALUE_KEY = 256  # elements; a larger value is not worth remembering a plan by


class _Planned(NamedTuple):
    executor: Executor
    constants: list[tuple[int, Any]]
    end: int


class Deferred:
    """The operators of a `BoundSubgraph` at `positions`, which the `known` specs do not settle.

    A run plans them as far as shapes are known, runs those, and goes on. It remembers each such
    plan by the shapes that were not known. An operator that asks for a value is planned alone, and
    is remembered by that value too.
    """

    def __init__(
        self, bound: Any, uses: Uses, known: Specs, positions: range, key: Hashable
    ) -> None:
        self._uses, self._plan_key = uses, key
        self._bound, self._known, self._positions = bound, known, positions
        self._dynamic: dict[int, list[int]] = {}
        self._asked: dict[int, list[int]] = {}
        self._plans: dict[int, BoundedCache[Hashable, _Planned]] = {}

    def as_step(self) -> Step:
        bindings = [self._uses.bindings[position] for position in self._positions]
        operators = tuple(binding.operator for binding in bindings)
        read = tuple({index for binding in bindings for index in binding.inputs})
        return Step(operators[0], self._run, read, (), merged=operators)

    def _run(self, values: list[Any]) -> None:
        start = self._positions.start
        while start < self._positions.stop:
            if start not in self._plans:
                self._dynamic[start] = self._dynamic_from(start)
                self._plans[start] = BoundedCache(_SHAPES_KEPT)
            planned = self._plans[start].get(self._key(start, self._asked.get(start, ()), values))
            executor, constants, start = planned or self._plan(start, values)
            for index, value in constants:
                values[index] = value
            executor.run(values[CALL], values)

    def _dynamic_from(self, start: int) -> list[int]:
        """The tensors of no known shape that are there at `start`, and are read from then on."""
        bindings = self._uses.bindings[start : self._positions.stop]
        read = {index for binding in bindings for index in binding.inputs} - {ABSENT}
        read -= {index for binding in bindings for index in binding.operator.outputs}
        return [index for index in sorted(read) if self._known[index] is None]

    def _key(self, start: int, asked: Sequence[int], values: list[Any]) -> Hashable:
        key = [values[index].shape for index in self._dynamic[start]]
        for index in asked:
            value = values[index]
            if value.size > _LARGEST_VALUE_KEY:
                return None
            key += index, tuple(value.flat) if value.dtype.hasobject else value.tobytes()
        return tuple(key)

    def _plan(self, start: int, values: list[Any]) -> _Planned:
        bound, known, stop = self._bound, self._known, self._positions.stop
        tensor, bindings = bound.subgraph.tensor, self._uses.bindings
        specs: Specs = {i: known[i] for binding in bindings[start:stop] for i in binding.inputs}
        specs |= {i: TensorSpec(tensor(i), values[i].shape) for i in self._dynamic[start]}
        for binding in bindings[start:stop]:
            for index in binding.operator.outputs:
                specs.pop(index, None)
        live = sum(
            values[i].nbytes for i, spec in known.items() if spec is None and values[i] is not None
        )
        planner = Planner(self._uses, specs, bound.fixed, bound.limits, live)
        with np.errstate(all="ignore"):
            first = bindings[start]
            steps: list[Any] = [planner.step(first, start, [values[i] for i in first.inputs])]
            asked = self._asked[start] = sorted({*self._asked.get(start, ()), *planner.values_read})
            for position in range(start + 1, start if planner.values_read else stop):
                if (step := planner.step(bindings[position], position)) is None:
                    break
                steps.append(step)
        made = [(i, planner.specs[i]) for step in steps for i in step.outputs]
        constants = [(i, spec.value) for i, spec in made if spec and spec.value is not None]
        end, backend = start + len(steps), bound.backend
        if planner.values_read:  # each run may bring new ones, so compiling would not pay
            backend = backend.fallback or backend
        keep = self._uses.needed_from(end, steps)
        shapes = self._plan_key, start, self._key(start, (), values)
        planned = _Planned(Executor(bound.subgraph, steps, keep, backend, shapes), constants, end)
        if (key := self._key(start, asked, values)) is not None:
            self._plans[start].add(key, planned)
        return planned
