"""A model with its settings: the part of a loaded model that all of its users share.

A run goes through four stages, of which it repeats only the last:

    bind        find each operator's kernel, and call its `init`    binding.py
    plan        `prepare` the kernels for the inputs' shapes        planner.py, subgraph.py
    partition   let the back end take the steps that it supports    partition.py
    execute     call the steps in order                             execute.py

A back end that has stored its work lets a later process skip the first three, for all operators
that it supports (outline.py). So their modules are imported only when they are needed.
"""

import importlib
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from tfl_run.arrays import Array, Shape, shape_of
from tfl_run.caching import BoundedCache, cached_property, collector_paused
from tfl_run.errors import InvalidInput, UnsupportedOp, own_error
from tfl_run.interpreter.backend import Backend, BadValue, Partition
from tfl_run.interpreter.settings import BACKENDS, PLANS_KEPT, Settings
from tfl_run.interpreter.state import State
from tfl_run.schema.model import Model

if TYPE_CHECKING:
    from tfl_run.interpreter.step import Observer
    from tfl_run.interpreter.subgraph import BoundSubgraph

_Layout = tuple[dict[int, Shape], dict[int, str]]


class Program:
    """Nothing is bound until it is needed, so a model that cannot run can still be looked at and
    edited. Binding calls every kernel's `init`; closing or dropping the program calls every `free`.
    """

    def __init__(self, model: Model, settings: Settings, backend: Backend | None = None) -> None:
        self.model, self.settings, self.limits = model, settings, settings.limits
        self.backend = backend or _create_backend(model, settings)
        self._wholes: BoundedCache[Any, list[Partition]] = BoundedCache(PLANS_KEPT)
        self._frees = ExitStack()  # runs them all, last first, even if one of them raises
        weakref.finalize(self, self._frees.close)
        self._is_closed = False

    @cached_property
    @collector_paused()
    def subgraphs(self) -> "list[BoundSubgraph]":
        from tfl_run.interpreter.subgraph import bind_subgraphs

        arguments = self.model, self.settings, self.backend, self._frees
        if not self.backend.has_cache:
            return bind_subgraphs(*arguments)
        from tfl_run.interpreter.outline import OutlinedSubgraph

        _, refusals = self.backend.recalled("bound") or (None, None)
        return bind_subgraphs(*arguments, OutlinedSubgraph, refusals)

    @cached_property
    def stateful(self) -> bool:
        return self._bound[0]

    @cached_property
    def _bound(self) -> tuple[bool, list[str]]:
        """What binding tells: whether there is state, and why each subgraph cannot run."""

        def bind() -> tuple[bool, list[str]]:
            subgraphs = self.subgraphs
            return any(each.stateful for each in subgraphs), [each.refusal for each in subgraphs]

        return self.backend.remembered("bound", bind)

    def require(self, subgraph: int) -> None:
        """Refuse now what a run of this subgraph would. The other subgraphs have no part in it."""
        if refusal := self._bound[1][subgraph]:
            self.close()
            raise UnsupportedOp(refusal)

    def tensor_layout(self, subgraph: int, inputs: tuple[Shape, ...]) -> _Layout:
        """By index: the shapes that follow from the inputs', and the variables' keys."""

        def plan() -> _Layout:
            specs = (bound := self.subgraphs[subgraph]).plan(inputs).specs
            shapes = {index: spec.shape for index, spec in specs.items() if spec}
            return shapes, {tensor.index: key for key, tensor in bound.variables.items()}

        return self.backend.remembered(("layout", subgraph, inputs), plan)

    def whole(
        self, subgraph: int, shapes: tuple[Shape, ...], donated: Shape = ()
    ) -> Partition | None:
        """All of a subgraph as one partition, if the back end can make that."""
        if not self.backend.fallback:
            return None
        if (found := self._wholes.get(key := (subgraph, shapes, donated))) is None:
            found = self.backend.partitions(
                ("whole", key),
                lambda: (
                    self.subgraphs[subgraph].whole(shapes, donated)
                    or self.backend.rewritten_whole(subgraph, shapes, donated)
                ),
            )
            self._wholes.add(key, found)
        return found[0] if found else None

    def run(
        self,
        subgraph: int,
        inputs: Sequence[Array],
        state: State,
        observers: "Sequence[Observer]" = (),
        *,
        copy: bool = False,
        overwrite: bool = False,
    ) -> tuple[list[Array], State]:
        """Return the outputs and the next state, so a failed run leaves `state` as it was.

        Inputs must have their tensors' types, and with `overwrite` may be lost. Without `copy`,
        outputs may share memory with inputs, weights and the state. The state shares none with
        the inputs.
        """
        if self._is_closed:
            raise InvalidInput("the model is closed")
        shapes, has_bad_value = (*map(shape_of, inputs),), False
        donated = tuple(range(len(inputs))) if overwrite and not observers else ()
        try:
            if not observers and (whole := self.whole(subgraph, shapes, donated)):
                try:
                    if result := whole.run(inputs, state):
                        return result
                except BadValue:
                    has_bad_value = True
            if self.stateful:
                inputs = [value.copy() for value in inputs]
            bound = self.subgraphs[subgraph]
            plan = (bound.plan if observers or has_bad_value else bound.plain_plan)(shapes, donated)
            outputs, state = plan.start(
                inputs, state, observers, self.settings.num_threads, has_bad_value
            )
            return [value.copy() for value in outputs] if copy else outputs, state
        except (MemoryError, RecursionError) as error:
            raise own_error(error) from error

    def close(self) -> None:
        self._is_closed = True
        self._wholes.clear()
        for bound in vars(self).get("subgraphs", ()):
            bound.forget()
        self.backend.close()
        self._frees.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.model, self.settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Program":
        return self


@collector_paused()
def _create_backend(model: Model, settings: Settings) -> Backend:
    backend: Backend = importlib.import_module(BACKENDS[settings.backend]).create(model, settings)
    return backend
