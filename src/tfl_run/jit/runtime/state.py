"""A model's variables as one block of bytes, so that a run moves them in and out at once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfl_run.arrays import Array
from tfl_run.interpreter.backend import BoundBuffers
from tfl_run.interpreter.state import State, Stream
from tfl_run.jit.runtime.executable import BAD_VALUE, Variable
from tfl_run.jit.runtime.run import LoadedExecutable


class PackedState(Mapping[str, Array]):
    """The variables of `layout` in a `block`, and the `others`. It gives copies, since a run on
    bound buffers overwrites its block."""

    __slots__ = ("block", "layout", "others")

    def __init__(self, layout: Mapping[str, Variable], block: Array, others: State) -> None:
        self.layout, self.block, self.others = layout, block, others

    def __getitem__(self, key: str) -> Array:
        if key in self.layout:
            return _within(self.block, self.layout[key]).copy()
        return self.others[key]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.others, *self.layout])

    def __len__(self) -> int:
        return len(self.others) + len(self.layout)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ({**self},)


class StatefulExecutable:
    """A `Partition` that reads and changes the state."""

    is_small = False

    def __init__(self, loaded: LoadedExecutable) -> None:
        self._loaded, self.executable = loaded, loaded.executable
        self.steps, self.inputs, self.outputs = loaded.steps, loaded.inputs, loaded.outputs
        variables = self.executable.variables
        self._layout = {key: each for key, each in variables.items() if each.offset is not None}
        self._unchanged = [key for key in variables if key not in self._layout]

    def run(
        self, inputs: Sequence[Array], state: Any, call: Any = None
    ) -> tuple[list[Array], State] | None:
        layout = self._layout
        if type(state) is not PackedState or state.layout is not layout:
            state = self._packed(state)
            if state is None:
                return None
        if self._unchanged:
            inputs = [*inputs, *(state.others[key] for key in self._unchanged)]
        outputs, _ = self._loaded.run([*inputs, state.block] if layout else inputs, state)
        return outputs, PackedState(layout, outputs.pop(), state.others) if layout else state

    def bound_buffers(self, stream: Stream) -> BoundBuffers | None:
        """The stream's state is then one of those buffers, which each run overwrites."""
        if (bound := self._loaded.bound_buffers(stream)) is None:
            return None
        inputs, outputs, run = [*bound.inputs], [*bound.outputs], bound.run
        blocks = (inputs.pop(), outputs.pop()) if self._layout else np.empty((2, 0), np.uint8)
        old, new = (block.data for block in blocks)
        unchanged = {key: inputs.pop() for key in reversed(self._unchanged)}
        own = None

        def run_on_stream() -> int:
            nonlocal own
            if stream.state is not own:
                if (state := self._packed(stream.state)) is None:
                    return BAD_VALUE
                old[:] = state.block.data
                for key, buffer in unchanged.items():
                    buffer[...] = state.others[key]
                stream.state = own = PackedState(self._layout, blocks[0], state.others)
            if not (status := run()):
                old[:] = new
            return status

        return BoundBuffers(inputs, outputs, run_on_stream)

    def _packed(self, state: State) -> PackedState | None:
        """None if a variable that is read has no value, or one of another size or type."""
        executable, values = self.executable, {**state}
        for key, assigned in executable.initialisers.items():
            if not np.all(values.get(key, False)):
                values |= assigned
        block = np.zeros(executable.inputs[-1].shape if self._layout else 0, np.uint8)
        for key, like in executable.variables.items():
            if not like.is_read:
                continue
            if key not in values and like.fill is not None:
                values[key] = np.full(like.shape, like.fill)
            value = values.get(key)
            if value is None or (value.dtype, value.size) != (
                np.dtype(like.dtype),
                math.prod(like.shape),
            ):
                return None
            if key in self._layout and (like.shape or not value.shape):
                _within(block, like).reshape(-1)[:] = value.reshape(-1)
            elif value.shape != like.shape:
                return None
        others = {key: value for key, value in values.items() if key not in self._layout}
        return PackedState(self._layout, block, others)


def _within(block: Array, variable: Variable) -> Array:
    return np.ndarray(variable.shape, variable.dtype, block, variable.offset or 0)
