"""Put a subgraph together one tensor and one operator at a time, to be written by `writer`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfl_run.schema import buffers, generated
from tfl_run.schema.model import ABSENT, Operator, Quantization, Subgraph, Tensor
from tfl_run.schema.options import Options
from tfl_run.schema.types import TensorType


def quantization(scale: Any, zero_point: Any = 0, axis: int = 0) -> Quantization:
    """From numbers, or from sequences for per-axis quantisation."""
    scales = np.array(scale, np.float32, ndmin=1)
    return Quantization(scales, np.broadcast_to(np.array(zero_point, np.int64), scales.shape), axis)


class SubgraphBuilder:
    """Tensors are referred to by the index that adding them returns."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.operators: list[Operator] = []

    def tensor(
        self, tensor_type: TensorType, shape: Sequence[int] = (), name: str = "", **fields: Any
    ) -> int:
        """Add a tensor. `fields` are further fields of `Tensor`, such as `quantization`."""
        index = len(self.tensors)
        self.tensors.append(Tensor(index, name or f"t{index}", tensor_type, tuple(shape), **fields))
        return index

    def constant(
        self, values: Any, tensor_type: TensorType | None = None, name: str = "", **fields: Any
    ) -> int:
        values = np.asarray(values)
        tensor_type = TensorType.of(values.dtype) if tensor_type is None else tensor_type
        buffer = memoryview(buffers.encode(values, tensor_type))
        return self.tensor(tensor_type, values.shape, name, buffer=buffer, **fields)

    def operator(
        self,
        name: str,
        inputs: Sequence[int | None],
        outputs: Sequence[int],
        options: Options | None = None,
        **fields: Any,
    ) -> None:
        """Add an operator: a builtin if the schema has one of that name, or else a custom one."""
        fields.setdefault("is_custom", name not in generated.enum_values("BuiltinOperator"))
        indices = tuple(ABSENT if index is None else index for index in inputs)
        options = Options() if options is None else options
        index = len(self.operators)
        self.operators.append(Operator(index, name, indices, tuple(outputs), options, **fields))

    def finish(self, inputs: Sequence[int], outputs: Sequence[int], index: int = 0) -> Subgraph:
        name = f"subgraph_{index}" if index else "main"
        tensors, operators = tuple(self.tensors), tuple(self.operators)
        return Subgraph(index, name, tensors, operators, tuple(inputs), tuple(outputs))
