"""A small, exact Python and NumPy interpreter for .tflite models."""

from tfl_run.litert import Interpreter

__all__ = ["Interpreter"]
