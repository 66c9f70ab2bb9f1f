"""The choices that, with a model, make a program."""

from dataclasses import dataclass, field
from typing import get_args

from tfl_run.backends import make_backend
from tfl_run.errors import InvalidInput
from tfl_run.interpreter.program import Program
from tfl_run.interpreter.session import Session
from tfl_run.limits import Limits
from tfl_run.ops.node import Rounding
from tfl_run.ops.registry import Registry
from tfl_run.schema.entry import find_entry
from tfl_run.schema.model import Model

ROUNDINGS: tuple[str, ...] = get_args(Rounding)


@dataclass(frozen=True)
class Settings:
    registry: Registry = field(default_factory=Registry)
    backend: str = "numpy"
    num_threads: int = 1
    rounding: Rounding = "litert"
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if self.rounding not in ROUNDINGS:
            raise InvalidInput(f"rounding is {self.rounding!r}; choose from {', '.join(ROUNDINGS)}")
        if self.num_threads < 1:
            raise InvalidInput(f"num_threads is {self.num_threads}; it must be at least 1")
        make_backend(self.backend, self.num_threads)  # refuses one that is unknown or not installed

    def program(self, model: Model) -> Program:
        backend = make_backend(self.backend, self.num_threads)
        return Program(
            model, self.registry, backend=backend, limits=self.limits, rounding=self.rounding
        )

    def open(self, model: Model, signature: str | None = None) -> Session:
        entry = find_entry(model, signature)  # first, so that a wrong key costs no kernel's init
        return Session(self.program(model), entry)
