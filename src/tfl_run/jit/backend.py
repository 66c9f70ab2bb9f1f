"""Native partitions: from the cache, or else from the compiler, which is imported only then."""

import os
import re
import sys
from collections.abc import Callable, Hashable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from tfl_run.arrays import Shape
from tfl_run.backends.numpy.backend import NumpyBackend
from tfl_run.caching import cached_property
from tfl_run.errors import InvalidInput, TflRunError
from tfl_run.interpreter.backend import Backend, Partition, PartitionBuilder
from tfl_run.interpreter.settings import Settings
from tfl_run.jit.runtime import cache as disk
from tfl_run.jit.runtime import loader
from tfl_run.jit.runtime.executable import Executable, Function
from tfl_run.jit.runtime.run import Host, LoadedExecutable
from tfl_run.jit.runtime.store import Store
from tfl_run.ops.registry import Registry
from tfl_run.schema.model import Model
from tfl_run.schema.source import StoredModel
from tfl_run.version import __version__

if TYPE_CHECKING:
    from tfl_run.interpreter.subgraph import BoundSubgraph, Plan
    from tfl_run.jit.codegen.target import Target
    from tfl_run.jit.compiler import Compiler

_OLDEST_LLVMLITE = (0, 45)  # the first that reads IR with untyped pointers
_COMPILED = "compiled"
_ADVICE = "install it with: pip install 'tfl-run[jit]'"


def create(model: Model, settings: Settings) -> "JitBackend":
    backend = JitBackend(NumpyBackend(len(model.content)), model, settings)
    if (reason := obstacle()) and not backend.is_cached():
        raise InvalidInput(reason)
    return backend


def obstacle() -> str:
    """Why no model can be compiled here, or else nothing."""
    return _llvmlite_obstacle() or _memory_obstacle()


class JitBackend(Backend):
    """What has no native function, and constants that are folded, stay with the `fallback`."""

    name = "jit"

    def __init__(
        self, fallback: Backend, model: Model, settings: Settings, target: "Target | None" = None
    ) -> None:
        self.fallback, self._model, self._settings, self._target = fallback, model, settings, target
        self.threads = min(settings.num_threads, os.cpu_count() or 1)
        files = model.contents if isinstance(model, StoredModel) else [model.content]
        self._host = Host([np.frombuffer(x, np.uint8) for x in files], settings.limits, _load, [])

    @cached_property
    def store(self) -> Store | None:
        """Only for a model as it is in a file. A user's operator may change from one process to
        the next, and with it the shapes and the constants of those that follow."""
        model, settings = self._model, self._settings
        if not self._is_all_ours:
            return None
        if not (isinstance(model, StoredModel) and model.is_as_in_file):
            return None
        choices = self.threads, settings.rounding, settings.hybrid or "asymmetric", settings.limits
        system = __version__, loader.MACHINE, loader.IS_OWN_LOADER, sorted(loader.host_features())
        return Store(repr((model.digest, choices, system, self._target)))

    def is_cached(self) -> bool:
        """Whether the model has been compiled before, and can be loaded without LLVM."""
        store = self.store if loader.IS_OWN_LOADER and not _memory_obstacle() else None
        return bool(store and store.load(_COMPILED))

    @cached_property
    def compiler(self) -> "Compiler":
        from tfl_run.jit.compiler import Compiler

        model_bytes = len(self._model.content)
        return Compiler(self._host, self._target, self.threads, model_bytes, _require_llvmlite)

    def builder(self, whole: "Plan | None" = None) -> PartitionBuilder:
        return self.compiler.builder(whole, self._loaded)

    def partitions(self, key: Hashable, make: Callable[[], list[Partition]]) -> list[Partition]:
        if key is None or not self.store:
            return make()
        if (executables := self.store.load_executables(key)) is not None:
            return [*map(self._loaded, executables)]
        made: list[Any] = make()
        self.store.save_executables(key, [each.executable for each in made])
        self.remembered(_COMPILED, lambda: True)
        return made

    def rewritten_whole(
        self, subgraph: int, shapes: tuple[Shape, ...], donated: Shape
    ) -> list[Partition]:
        with suppress(TflRunError):  # the model as it stands will say what is wrong
            return self._static[subgraph].whole(shapes, donated) if self._static else []
        return []

    @cached_property
    def _static(self) -> "list[BoundSubgraph]":
        """A user's kernel is not bound a second time."""
        from tfl_run.interpreter.subgraph import bind_subgraphs
        from tfl_run.jit.passes.static_shapes import set_item, with_static_shapes

        if not (self._is_all_ours and (model := with_static_shapes(self._model))):
            return []
        settings = replace(self._settings, registry=Registry(set_item))
        return bind_subgraphs(model, settings, self, ExitStack())

    @property
    def _is_all_ours(self) -> bool:
        registry = self._settings.registry
        operators = (each for subgraph in self._model.subgraphs for each in subgraph.operators)
        return not registry.added or all(map(registry.is_shipped, operators))

    @property
    def has_cache(self) -> bool:
        return self.store is not None

    def recalled(self, key: Hashable) -> Any:
        return self.store and self.store.load(key)

    def remember(self, key: Hashable, fact: object) -> None:
        if self.store:
            self.store.save(key, fact)

    def close(self) -> None:
        self._host.arenas.clear()
        vars(self).pop("compiler", None)
        vars(self).pop("_static", None)

    def _loaded(self, executable: Executable) -> Partition:
        loaded = LoadedExecutable(executable, self._host)
        if not (executable.variables or executable.initialisers):
            return loaded
        from tfl_run.jit.runtime.state import StatefulExecutable

        return StatefulExecutable(loaded)


def _load(functions: Any) -> list[loader.Code]:
    if loader.IS_OWN_LOADER:
        return loader.load(functions)
    from tfl_run.jit import llvm

    return llvm.load(functions)


def _require_llvmlite() -> None:
    if reason := _llvmlite_obstacle():
        raise InvalidInput(f"the cache has no code for this model and these shapes, and {reason}")


def _llvmlite_obstacle() -> str:
    """Importing it takes longer than loading most models. So the cache notes each installation
    that was found to work, by its file."""
    if (spec := find_spec("llvmlite")) is None or spec.origin is None:
        return f"the back end 'jit' needs llvmlite; {_ADVICE}"
    with suppress(OSError):  # it lies in a zip
        if "llvmlite" not in sys.modules and disk.noted([spec.origin], _llvmlite_loads):
            return ""
    return _loading_obstacle()


def _llvmlite_loads() -> bytes:
    return b"" if _loading_obstacle() else b"it loads"


def _loading_obstacle() -> str:
    try:
        import llvmlite

        if tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2])) < _OLDEST_LLVMLITE:
            oldest, found = ".".join(map(str, _OLDEST_LLVMLITE)), llvmlite.__version__
            return f"the back end 'jit' needs llvmlite {oldest} or later, not {found}; {_ADVICE}"
        import tfl_run.jit.llvm  # noqa: F401
    except Exception as error:  # its native library may fail to load, in any way
        return f"the back end 'jit' needs llvmlite, which does not load ({error}); {_ADVICE}"
    return ""


@cache
def _memory_obstacle() -> str:
    try:
        _load([Function("", b"\0")] if loader.IS_OWN_LOADER else [])
    except OSError:
        return (
            "this system does not let programs run code that they compile; use the back end 'numpy'"
        )
    return ""
