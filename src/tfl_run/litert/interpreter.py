"""LiteRT's `Interpreter`: its arguments and methods, each handed on to its subgraphs."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tfl_run.arrays import Array
from tfl_run.errors import TflRunError
from tfl_run.interpreter.program import Program
from tfl_run.interpreter.settings import Settings, default_backend
from tfl_run.limits import Limits
from tfl_run.litert.delegates import NO_DELEGATES
from tfl_run.litert.details import Details, operator_details, signature_details, tensor_details
from tfl_run.litert.errors import InterpreterValueError
from tfl_run.litert.signatures import SignatureRunner
from tfl_run.litert.subgraphs import Subgraphs
from tfl_run.ops.registry import Registry
from tfl_run.schema.source import read_model

if TYPE_CHECKING:
    from tfl_run.ops.catalogue import Ops
    from tfl_run.ops.node import Hybrid, Rounding

_ARRAY = np.ndarray  # which is slow to look up in NumPy
_UNBOUND: Any = None, None, None


class OpResolverType(enum.Enum):
    """BUILTIN_REF implies `hybrid="litert"`. Otherwise the choice has no effect."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """Stands in for the class of this name in `ai_edge_litert` and `tflite_runtime`.

    The options about delegates have no effect. Like LiteRT's, it serves one thread at a time.
    """

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        ops: Ops | None = None,
        backend: str | None = None,
        rounding: Rounding = "litert",
        hybrid: Hybrid | None = None,
        limits: Limits | None = None,
    ) -> None:
        # By name, so that a member of LiteRT's own enum serves too.
        if getattr(experimental_op_resolver_type, "name", None) not in OpResolverType.__members__:
            raise InterpreterValueError(
                f"Unrecognized passed in op resolver type: {experimental_op_resolver_type}"
            )
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise InterpreterValueError(f"num_threads should be an int >= 1, not {num_threads!r}")
        if model_path and model_content:
            raise InterpreterValueError("Can't both provide `model_path` and `model_content`")
        if not model_path and not model_content:
            raise InterpreterValueError("`model_path` or `model_content` must be specified.")
        if experimental_delegates:
            raise InterpreterValueError(NO_DELEGATES)
        if model_content and not isinstance(model_content, bytes | bytearray | memoryview):
            raise TypeError(f"`model_content` must be bytes, not {type(model_content).__name__}")
        if hybrid is None and experimental_op_resolver_type.name == "BUILTIN_REF":
            hybrid = "litert"
        source = model_content or os.fsdecode(model_path or "")
        try:
            settings = Settings(
                Registry(ops),
                backend or default_backend(),
                num_threads or 1,
                rounding,
                limits or Limits(),
                hybrid,
            )
            model = read_model(source, limits=settings.limits, lazily=True)
            program = Program(model, settings)
            program.backend.remembered("sound", model.read_all)
        except TflRunError as error:
            raise InterpreterValueError(str(error)) from error
        self._subgraphs = Subgraphs(program, experimental_preserve_all_tensors)
        self._main = self._subgraphs.all[0]
        self._compresses_zero_points = experimental_compress_quantization_zero_points

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        """Whether details give equal zero points as one."""
        return self._compresses_zero_points

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Call `allocate_tensors` afterwards. `strict` lets only sizes marked -1 change."""
        sizes = np.array(tensor_size, np.int32)
        if sizes.ndim != 1:
            raise InterpreterValueError(f"Shape should be 1D instead of {sizes.ndim}.")
        self._main.resize(input_index, tuple(sizes.tolist()), strict)

    def allocate_tensors(self) -> None:
        """Find the kernels and prepare them for the inputs' shapes."""
        self._subgraphs.allocate(self._main)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy in a value of exactly the tensor's type and shape."""
        # On the smallest models, one more Python call here or in the next two adds a tenth.
        main = self._main
        if main.bound_run and type(value) is _ARRAY:
            held, shape, dtype = main.bound_inputs.get(tensor_index, _UNBOUND)
            if value.dtype is dtype and value.shape == shape:
                held[...] = value
                return
        main.store(tensor_index, value)

    def invoke(self) -> None:
        main = self._main
        try:
            if (run := main.bound_run) and not run():
                return
        except BaseException as error:
            main.abandon(error)
        self._subgraphs.run(main)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy. An inner tensor needs `experimental_preserve_all_tensors`."""
        tensors = self._subgraphs.tensors(subgraph_index) if subgraph_index else self._main
        if tensors.bound_run and (read := tensors.bound_readers.get(tensor_index)):
            return read()
        return tensors.read(tensor_index)

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a writable view of the tensor."""
        return lambda: self._main.view(tensor_index)

    def reset_all_variables(self) -> None:
        """Make all state as it was at loading: variables, tables and random generators."""
        self._subgraphs.reset()

    def num_subgraphs(self) -> int:
        return len(self._subgraphs.all)

    def get_input_details(self) -> list[Details]:
        return [self._get_tensor_details(index, 0) for index in self._main.subgraph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._get_tensor_details(index, 0) for index in self._main.subgraph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        tensors = self._subgraphs.tensors(subgraph_index).subgraph.tensors
        return [self._get_tensor_details(tensor.index, subgraph_index) for tensor in tensors]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {role: list(names) for role, names in signature.items()}
            for key, signature in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out when the model has exactly one signature."""
        if signature_key is None:
            keys = list(self._get_full_signature_list())
            if len(keys) != 1:
                raise InterpreterValueError(
                    f"signature_key is needed, since the model has {len(keys)} signatures: {keys}"
                )
            (signature_key,) = keys
        return SignatureRunner(self, signature_key)

    # LiteRT marks the rest as private, but programs rely on them.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return signature_details(self._subgraphs.program.model)

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        tensors = self._subgraphs.tensors(int(subgraph_index))
        tensor = tensors.tensor(int(tensor_index))
        shape = tensors.shape(tensor)
        return tensor_details(tensors.subgraph, tensor, shape, self._compresses_zero_points)

    def _get_op_details(self, op_index: int) -> Details:
        subgraph = self._main.subgraph
        if not 0 <= op_index < len(subgraph.operators):
            raise InterpreterValueError(f"Invalid node index {op_index}")
        return operator_details(subgraph, subgraph.operators[op_index])

    def _get_ops_details(self) -> list[Details]:
        return [self._get_op_details(op.index) for op in self._main.subgraph.operators]


class InterpreterWithCustomOps(Interpreter):
    """Registerers load native kernels, so they are not called: ours and those in `ops=` run."""

    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
