"""The names of `ai_edge_litert` and `tflite_runtime.interpreter`, on our engine."""

import importlib
from typing import TYPE_CHECKING, Any

from tfl_run.caching import collector_paused

with collector_paused():
    from tfl_run.litert.delegates import Delegate, load_delegate
    from tfl_run.litert.interpreter import Interpreter, InterpreterWithCustomOps, OpResolverType
    from tfl_run.litert.signatures import SignatureRunner

if TYPE_CHECKING:
    from tfl_run.litert.compiled_model import CompiledModel, HardwareAccelerator, TensorBuffer
    from tfl_run.litert.switching import install

__all__ = [
    "CompiledModel",
    "Delegate",
    "HardwareAccelerator",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "TensorBuffer",
    "install",
    "load_delegate",
]


def __getattr__(name: str) -> Any:
    """The names that are imported on demand."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "switching" if name == "install" else "compiled_model"
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
