"""The default: `jit` wherever that is installed and usable, and otherwise NumPy.

The choice follows from the installation alone, so the same program always gives the same bits.
"""

from importlib import import_module
from importlib.util import find_spec

from tfl_run.backends.numpy import backend as numpy
from tfl_run.interpreter.backend import Backend
from tfl_run.interpreter.settings import Settings
from tfl_run.schema.model import Model


def create(model: Model, settings: Settings) -> Backend:
    backend = numpy.create(model, settings)
    if find_spec("llvmlite") and find_spec("tfl_run.jit"):
        jit = import_module("tfl_run.jit.backend")
        if not jit.obstacle():
            backend = jit.JitBackend(backend, model, settings)
    return backend
