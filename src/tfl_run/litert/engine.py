"""The part of an interpreter that never changes: the model and its kernels."""

from functools import cached_property
from typing import Any

from tfl_run.interpreter.program import Program
from tfl_run.schema.model import Model
from tfl_run.settings import Settings


class Engine:
    """Copies of an interpreter share it. A pickle has the model, and prepares it anew."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self.settings = settings

    @cached_property
    def program(self) -> Program:
        """Made at the first allocation, so that a model that cannot run still gives its details."""
        return self.settings.program(self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.model, self.settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Engine":
        return self
