"""The part of an interpreter that never changes: the model and its kernels."""

from functools import cached_property
from typing import Any

from tfl_run.backends import make_backend
from tfl_run.interpreter.program import Program
from tfl_run.schema.source import ModelSource, read_model
from tfl_run.settings import Settings


class Engine:
    """Copies of an interpreter share it. A pickle has the model's bytes, and loads them anew."""

    def __init__(self, source: ModelSource, settings: Settings) -> None:
        self.model = read_model(source)
        self.settings = settings
        self._backend = make_backend(settings.backend, settings.num_threads)

    @cached_property
    def program(self) -> Program:
        """Made at the first allocation, so that a model that cannot run still gives its details."""
        settings = self.settings
        return Program(
            self.model,
            settings.registry,
            backend=self._backend,
            limits=settings.limits,
            rounding=settings.rounding,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (bytes(self.model.content), self.settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Engine":
        return self
