"""Allocating, running and resetting: what involves the engine and the state of a whole model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfl_run.arrays import Array
from tfl_run.errors import TflRunError
from tfl_run.interpreter.program import Program
from tfl_run.interpreter.state import Stream
from tfl_run.litert.errors import InterpreterRuntimeError, InterpreterValueError
from tfl_run.litert.tensors import Tensors
from tfl_run.schema.model import Subgraph

if TYPE_CHECKING:
    from tfl_run.interpreter.step import Observer, Step


class Subgraphs:
    """The tensors of all subgraphs, and the one stream of state that they share."""

    def __init__(self, program: Program, preserves_all: bool) -> None:
        self.program = program
        self.preserves_all = preserves_all
        self.stream = Stream()
        self.all = [Tensors(program, i, self.stream) for i in range(len(program.model.subgraphs))]

    def tensors(self, subgraph_index: int) -> Tensors:
        if not 0 <= subgraph_index < len(self.all):
            raise InterpreterValueError(
                f"subgraph_index is out of range: {subgraph_index} for the model, "
                f"which has {len(self.all)} subgraphs."
            )
        return self.all[subgraph_index]

    def allocate(self, tensors: Tensors) -> None:
        """As in LiteRT, new shapes reset the subgraph's variable tensors and random generators,
        and leave resources alone."""
        if tensors.is_allocated:
            return
        try:
            tensors.allocate()
        except TflRunError as error:
            raise InterpreterRuntimeError(str(error)) from error
        own = f"subgraph {tensors.index} "
        self.stream.state = {
            key: value for key, value in self.stream.state.items() if not key.startswith(own)
        }
        tensors.reset_variable_inputs()
        tensors.refresh_views()

    def reset(self) -> None:
        self.stream.state = {}
        for tensors in self.all:
            tensors.reset_variable_inputs()
            tensors.refresh_views()

    def invoke(self, tensors: Tensors, lends: bool = False) -> None:
        """With `lends`, the results share memory with nothing else, so a caller can have them."""
        try:
            if (run := tensors.bound_run) and not run():
                return
        except BaseException as error:
            tensors.abandon(error)
        self.run(tensors, lends)

    def run(self, tensors: Tensors, lends: bool = False) -> None:
        """`invoke`, without bound buffers."""
        if not tensors.is_allocated:
            raise InterpreterRuntimeError(
                "Invoke called on model that is not ready. Run allocate_tensors() first"
            )
        if tensors.lent:
            if stale := tensors.lent & tensors.inputs.keys():
                raise InterpreterRuntimeError(tensors.why_lent(min(stale)))
            tensors.lent.clear()
        if tensors.views:
            tensors.commit_views()
        observers: Sequence[Observer] = ()
        if self.preserves_all or tensors.variable_inputs:
            from tfl_run.interpreter.observe import after

            observers = (after(self._record),)
            for other in self.all:
                if not other.is_allocated:  # it only runs when called, which may not happen again
                    other.results = {}
        is_repeated = tensors.has_run and tensors.may_bind  # a single run is not worth the memory
        tensors.has_run, tensors.results, tensors.bound_run = True, {}, None
        subgraph, inputs = tensors.subgraph, tensors.inputs
        try:
            values = [*map(inputs.__getitem__, subgraph.inputs)]
            outputs, self.stream.state = self.program.run(
                tensors.index, values, self.stream.state, observers, copy=lends
            )
            for position, index in enumerate(subgraph.outputs):
                tensors.results[index] = outputs[position]
            for index in tensors.variable_inputs:
                inputs[index] = tensors.results.pop(index, inputs[index])
            if is_repeated and not (observers or tensors.views or lends):
                whole = self.program.whole(tensors.index, tuple(value.shape for value in values))
                if bound_buffers := whole and whole.bound_buffers(self.stream):
                    tensors.move_in(bound_buffers)
                tensors.may_bind = bool(bound_buffers)
        except TflRunError as error:
            raise InterpreterRuntimeError(str(error)) from error
        finally:
            if tensors.views:
                tensors.refresh_views()

    def _record(
        self, subgraph: Subgraph, step: Step, inputs: Sequence[Any], outputs: Sequence[Array]
    ) -> None:
        """A subgraph that runs many times keeps the values of its last pass."""
        tensors = self.all[subgraph.index]
        tensors.results.update(zip(step.outputs, outputs))
        if not tensors.is_allocated:  # a called subgraph's inputs come from its caller
            passed = zip(step.inputs, inputs)
            tensors.results.update(pair for pair in passed if pair[0] in subgraph.inputs)
