"""LiteRT's `Interpreter`, as a thin layer over the same engine as `load`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfl_run.arrays import Array, string_array
from tfl_run.backends import make_backend
from tfl_run.interpreter.program import Program
from tfl_run.ops.node import Rounding
from tfl_run.ops.registry import Ops, Registry
from tfl_run.schema.source import read_model


class Interpreter:
    def __init__(
        self,
        model_path: str | None = None,
        model_content: bytes | None = None,
        *,
        ops: Ops | None = None,
        backend: str = "numpy",
        rounding: Rounding = "litert",
    ) -> None:
        model = read_model(model_path or model_content or b"")
        self._main = model.subgraphs[0]
        self._program = Program(
            model, Registry(ops), backend=make_backend(backend), rounding=rounding
        )
        self._shapes = {index: self._main.tensors[index].shape for index in self._main.inputs}
        self._values: dict[int, Array] = {}
        self._state: dict[str, Array] = {}

    def get_input_details(self) -> list[dict[str, Any]]:
        return [{"index": i, "shape": np.array(self._shapes[i])} for i in self._main.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [{"index": index} for index in self._main.outputs]

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int]) -> None:
        self._shapes[input_index] = tuple(tensor_size)

    def allocate_tensors(self) -> None:
        self._program.routines[0].output_shapes([self._shapes[i] for i in self._main.inputs])

    def set_tensor(self, tensor_index: int, value: Array) -> None:
        is_string = value.dtype.kind in "SO"
        copy = string_array(map(bytes, value.flat), value.shape) if is_string else value.copy()
        self._values[tensor_index] = copy

    def invoke(self) -> None:
        inputs = [self._values[index] for index in self._main.inputs]
        outputs, self._state = self._program.run(0, inputs, self._state)
        self._values.update(zip(self._main.outputs, outputs))

    def get_tensor(self, tensor_index: int) -> Array:
        return self._values[tensor_index].copy()
