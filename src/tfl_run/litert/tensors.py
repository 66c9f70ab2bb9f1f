"""The tensors of one subgraph, as LiteRT's interface shows them between runs.

LiteRT has memory that runs write into, and the engine has values that never change. So an array
held here is only ever replaced, and a writable view is a buffer of its own, copied in before each
run and refreshed after it. The exception is bound buffers, which are LiteRT's kind of memory.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tfl_run.arrays import Array, Shape, read_only
from tfl_run.errors import TflRunError
from tfl_run.inputs.shapes import matches
from tfl_run.interpreter.backend import BoundBuffers
from tfl_run.interpreter.program import Program
from tfl_run.interpreter.state import Stream, initial_value
from tfl_run.litert.conversion import tensor_value
from tfl_run.litert.errors import InterpreterRuntimeError, InterpreterValueError
from tfl_run.schema.model import Subgraph, Tensor
from tfl_run.schema.reader import MAX_RANK


class Tensors:
    def __init__(self, program: Program, index: int, stream: Stream) -> None:
        self.stream = stream
        self.program = program
        self.index = index
        self.is_allocated = False
        self.has_run = False
        self.may_bind = True
        """Until the back end has said that it has no bound buffers for these shapes."""
        self.bound_run: Callable[[], int] | None = None
        """While there is one, `inputs` and `results` hold its arrays. None is lent or viewed."""
        self.bound_inputs: dict[int, tuple[Array, Shape, np.dtype[Any]]] = {}
        self.bound_readers: dict[int, Callable[[], Array]] = {}
        """Short cuts to the plain ones of those arrays, which hold as long as `bound_run`."""
        self.shapes: dict[int, Shape] = {}
        """Those that resizing or allocating has settled. The file has the others."""
        self.inputs: dict[int, Array] = {}
        """An input is here from its allocation until it is resized."""
        self.results: dict[int, Array] = {}
        self.variable_keys: dict[int, str] = {}
        self.views: dict[int, Array] = {}
        self.lent: set[int] = set()
        """Inputs and results whose arrays are a signature runner's caller's, who may have changed
        them. Only their shapes still count."""
        subgraph = self.subgraph
        self.plain_inputs: dict[int, tuple[Shape, np.dtype[Any]]] = {}
        """Those allocated ones for which any such array will do: no strings, no packed integers."""
        outputs = {*subgraph.outputs} - {*subgraph.inputs}
        self.plain_outputs = {i for i in outputs if not subgraph.tensor(i).is_variable}
        self.variable_inputs = [i for i in subgraph.inputs if subgraph.tensor(i).is_variable]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "bound_run": None, "bound_inputs": {}, "bound_readers": {}}

    @property
    def subgraph(self) -> Subgraph:
        return self.program.model.subgraphs[self.index]

    def tensor(self, index: int, error: type[TflRunError] = InterpreterValueError) -> Tensor:
        count = self.subgraph.tensor_count
        if not 0 <= operator.index(index) < count:
            raise error(f"Invalid tensor index {index}; the range is 0..{count - 1}")
        return self.subgraph.tensor(operator.index(index))

    def shape(self, tensor: Tensor) -> Shape:
        if tensor.index in self.results:
            return tuple(self.results[tensor.index].shape)
        return self.shapes.get(tensor.index, tensor.shape)

    def resize(self, index: int, shape: Shape, strict: bool) -> None:
        """Any tensor may be resized, but allocation overrules all except the inputs."""
        tensor = self.tensor(index, InterpreterRuntimeError)
        pattern = tensor.shape_signature or self.shape(tensor)
        is_input = index in self.subgraph.inputs
        problem = None
        if strict and not matches(shape, pattern):
            problem = f"strict=True changes only the sizes that are -1 in {list(pattern)}"
        elif shape == self.shape(tensor):
            return
        elif min(shape, default=0) < 0 or len(shape) > MAX_RANK:
            problem = f"a shape has up to {MAX_RANK} sizes, none of them negative"
        elif not is_input and (tensor.buffer is not None or tensor.is_variable):
            problem = "it has a fixed size"
        if problem:
            raise InterpreterRuntimeError(f"Cannot resize {tensor} to {list(shape)}: {problem}")
        self.shapes[index] = shape
        for held in (self.inputs, self.plain_inputs, self.results, self.views):
            held.pop(index, None)
        self.lent.discard(index)
        self.is_allocated, self.bound_run = False, None

    def allocate(self) -> None:
        subgraph = self.subgraph
        inputs = [subgraph.tensor(index) for index in subgraph.inputs]
        shapes = {tensor.index: self.shapes.get(tensor.index, tensor.shape) for tensor in inputs}
        fresh = {
            t.index: self._blank(t, shapes[t.index]) for t in inputs if t.index not in self.inputs
        }
        given = tuple(shapes[index] for index in subgraph.inputs)
        planned, self.variable_keys = self.program.tensor_layout(self.index, given)
        self.shapes = planned | shapes
        self.inputs |= fresh
        self.plain_inputs = {
            t.index: (shapes[t.index], t.type.dtype) for t in inputs if t.type.bits >= 8
        }
        self.results = {}
        self.lent &= self.inputs.keys()
        self.is_allocated, self.has_run, self.may_bind = True, False, True

    def move_in(self, bound_buffers: BoundBuffers) -> None:
        subgraph = self.subgraph
        made = zip(subgraph.outputs, bound_buffers.outputs)
        if any(self.results[index].shape != array.shape for index, array in made):
            return  # this run was not as the back end assumes
        for held, indices, arrays in (
            (self.inputs, subgraph.inputs, bound_buffers.inputs),
            (self.results, subgraph.outputs, bound_buffers.outputs),
        ):
            for index, array in zip(indices, arrays):
                array[...], held[index] = held[index], array
        if len(self.inputs) == len(subgraph.inputs):  # else one tensor stands for two
            self.bound_run = bound_buffers.run
            self.bound_inputs = {i: (self.inputs[i], *x) for i, x in self.plain_inputs.items()}
            plain = {index: self.results[index] for index in self.plain_outputs} | self.inputs
            self.bound_readers = {index: x.copy for index, x in plain.items() if x.ndim}

    def abandon(self, error: BaseException) -> NoReturn:
        """After `bound_run` has raised this."""
        self.results, self.bound_run = {}, None
        if isinstance(error, TflRunError):
            raise InterpreterRuntimeError(str(error)) from error
        raise error

    def _blank(self, tensor: Tensor, shape: Shape) -> Array:
        dtype = tensor.type.dtype
        size = math.prod(filter(None, shape)) * dtype.itemsize
        self.program.settings.limits.check("tensor_bytes", size, f"bytes for {tensor}")
        return np.full(shape, b"", object) if dtype.hasobject else np.zeros(shape, dtype)

    def value(self, index: int) -> Array:
        """The engine's own array, whatever a view of it holds. Not to be written to."""
        if index in self.lent:
            raise InterpreterValueError(self.why_lent(index))
        if index in self.inputs:
            return self.inputs[index]
        if key := self.variable_keys.get(index):
            state = self.stream.state
            return state[key] if key in state else initial_value(self.tensor(index))
        if index in self.results:
            return self.results[index]
        tensor = self.tensor(index)
        try:
            if tensor.data is not None and tensor.sparsity is not None:
                # The stored values alone, which go with the details' sparsity parameters.
                return tensor.data.take(tensor.sparsity.positions(tensor.shape).astype(np.intp))
            if tensor.data is not None:
                return tensor.data
            if self.is_allocated and not self.has_run and index in self.subgraph.outputs:
                return self._blank(tensor, self.shape(tensor))
        except TflRunError as error:
            raise InterpreterValueError(str(error)) from error
        raise InterpreterValueError(f"Tensor data is null: {tensor} {self._why_absent(index)}")

    def why_lent(self, index: int) -> str:
        return (
            f"{self.tensor(index)} has no value, since a signature runner keeps no copies of over "
            "1 MB of inputs or of their results. Use the arrays that it took and returned, "
            "or call set_tensor() on every input and then invoke()"
        )

    def _why_absent(self, index: int) -> str:
        if index not in self.subgraph.inputs + self.subgraph.outputs:
            return (
                "has a value only after an invoke() has computed it, on an interpreter "
                "made with experimental_preserve_all_tensors=True"
            )
        if self.is_allocated:
            return "has no value, since the last invoke() failed"
        return "is unallocated. Run allocate_tensors() first"

    def read(self, index: int, lent: bool = False) -> Any:
        """A copy, unless it is `lent`. As in LiteRT, a number of rank 0 is a NumPy scalar."""
        value = self.results.get(index) if index in self.plain_outputs else None
        if value is None or self.views or index in self.lent:
            value = self.views[index] if index in self.views else self.value(index)
        elif lent and value.ndim:
            return value.view()  # the caller may give it another shape
        return value.copy() if value.ndim or value.dtype.hasobject else value[()]

    def store(self, index: int, given: Any, lent: bool = False) -> None:
        if (
            type(given) is np.ndarray
            and (given.shape, given.dtype) == self.plain_inputs.get(index)
            and index not in self.views
        ):  # the usual call, without the cost of the general one
            if self.bound_run:
                self.inputs[index][...] = given
            else:
                self.inputs[index] = given.view() if lent else given.copy()
                self.lent.discard(index)
            return
        tensor = self.tensor(index)
        value = tensor_value(given, tensor, self.shape(tensor))
        is_input = index in self.subgraph.inputs
        if tensor.buffer is not None and not is_input:
            raise InterpreterValueError(f"Cannot set tensor: {tensor} is a constant of the model")
        needs_memory = value.size and not value.dtype.hasobject
        if needs_memory and not self.is_allocated and index not in self.inputs:
            raise InterpreterValueError(
                f"Cannot set tensor: {tensor} is unallocated. Try calling allocate_tensors() first"
            )
        self._put(index, value)
        if index in self.views:
            self.views[index][...] = value

    def _put(self, index: int, value: Array) -> None:
        self.lent.discard(index)
        if index in self.inputs and self.bound_run:
            self.inputs[index][...] = value
        elif index in self.subgraph.inputs:
            self.inputs[index] = value
        elif key := self.variable_keys.get(index):
            self.stream.state = {**self.stream.state, key: value}
        else:
            self.results[index], self.bound_run = value, None

    def view(self, index: int) -> Array:
        tensor = self.tensor(index)
        if index not in self.views:
            value = self.value(index)
            if tensor.buffer is not None and index not in self.inputs:
                return read_only(value)
            self.views[index], self.bound_run = value.copy(), None
        return self.views[index].view()

    def commit_views(self) -> None:
        for index, view in self.views.items():
            if view.dtype.hasobject:
                self._put(index, tensor_value(view, self.tensor(index), view.shape))
            elif index in self.inputs or index in self.variable_keys:
                self._put(index, view.copy())

    def refresh_views(self) -> None:
        for index, view in list(self.views.items()):
            if index in self.inputs and index not in self.variable_inputs:
                continue
            try:
                value = self.value(index)
            except InterpreterValueError:
                value = None
            if value is not None and value.shape == view.shape:
                view[...] = value
            else:
                del self.views[index]

    def reset_variable_inputs(self) -> None:
        for index in self.inputs.keys() & self.variable_inputs:
            blank = initial_value(self.tensor(index)).ravel()[:1]
            self.inputs[index] = np.resize(blank, self.inputs[index].shape)
