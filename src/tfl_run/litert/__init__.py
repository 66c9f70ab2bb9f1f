"""The names of `ai_edge_litert.interpreter` and `tflite_runtime.interpreter`, on our engine."""

from tfl_run.litert.delegates import Delegate, load_delegate
from tfl_run.litert.interpreter import Interpreter, InterpreterWithCustomOps, OpResolverType
from tfl_run.litert.signatures import SignatureRunner

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "load_delegate",
]
