"""Kernels by name: ours, each imported when it is needed, and those that a caller hands in."""

import importlib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeAlias, cast

from tfl_run.errors import InvalidInput, UnsupportedOp
from tfl_run.ops.kernel import Implementation, Kernel, Registration, declarations
from tfl_run.schema import generated
from tfl_run.schema.model import Operator

Ops: TypeAlias = (
    Mapping[str, Implementation]
    | Mapping[int, Implementation]
    | Iterable[Implementation | ModuleType]
    | Implementation
    | ModuleType
)
"""Implementations by name or builtin code, or declared ones, or modules that hold such."""

Registrations: TypeAlias = dict[
    tuple[str, bool], Registration
]  # by name, and whether that is custom


# The packages of operators, the most used first. The last is optional.
_GROUPS = (
    *("ops.neural", "ops.array", "ops.math", "ops.control", "ops.recurrent", "ops.custom"),
    *("ops.text", "ops.stablehlo", "flex"),
)


@cache
def _catalogue(group: str) -> dict[str, str]:
    """The module that holds each operator, so that only those in use are imported."""
    package = f"tfl_run.{group}"
    listing = importlib.import_module(package).CATALOGUE if find_spec(package) else {}
    return {name: f"{package}.{part}" for part, names in listing.items() for name in names.split()}


def shipped_registration(operator: Operator) -> Registration | None:
    module = _module_of(operator.name)
    return _shipped(module).get((operator.name, operator.is_custom)) if module else None


def all_shipped() -> Registrations:
    modules = set(shipped_modules().values())
    return {key: entry for module in modules for key, entry in _shipped(module).items()}


def shipped_kernel(name: str) -> Any:
    """The class of our own kernel for an operator, for a plug-in to build on."""
    if (module := _module_of(name)) is None:
        raise UnsupportedOp(f"there is no kernel for {name}")
    found = _shipped(module)
    return (found.get((name, False)) or found[name, True]).implementation


@cache
def shipped_modules() -> dict[str, str]:
    """The module of each of our operators, with the Flex ones if their package is there."""
    return {name: module for group in _GROUPS for name, module in _catalogue(group).items()}


def _module_of(name: str) -> str | None:
    return next((found[name] for found in map(_catalogue, _GROUPS) if name in found), None)


@cache
def _shipped(module: str) -> Registrations:
    return registrations_of(importlib.import_module(module))


def registrations_of(ops: Ops, fallback_name: str | None = None) -> Registrations:
    if isinstance(ops, ModuleType):
        found = [entry for value in vars(ops).values() for entry in declarations(value)]
        if not found:
            raise InvalidInput(f'{ops.__name__} declares no operator; use @tfl_run.custom("Name")')
    elif isinstance(ops, Mapping):
        found = [entry for key, value in ops.items() for entry in _named(key, value)]
    elif declarations(ops):
        found = list(declarations(ops))
    elif fallback_name and callable(ops):
        found = _named(fallback_name, ops)
    elif isinstance(ops, Iterable) and not isinstance(ops, str | bytes):
        items = cast("Iterable[Ops]", ops)
        found = [entry for item in items for entry in registrations_of(item).values()]
    else:
        raise InvalidInput(
            f'{ops!r} has no operator name: use @tfl_run.custom("Name") or ops={{"Name": ...}}'
        )
    return {(entry.name, entry.is_custom): entry for entry in found}


def _named(key: object, implementation: Implementation) -> list[Registration]:
    is_other_class = isinstance(implementation, type) and not issubclass(implementation, Kernel)
    if is_other_class or not callable(implementation):
        raise InvalidInput(f"the operator {key!r} must be a function or a subclass of Kernel")
    builtins = generated.enum_names("BuiltinOperator")
    if isinstance(key, int):
        return [Registration(builtins.get(key, f"BUILTIN_{key}"), implementation, False)]
    # A custom operator may bear a builtin's name. A bare name then stands for both.
    kinds = (True, False) if key in builtins.values() else (True,)
    return [Registration(str(key), implementation, is_custom) for is_custom in kinds]
