"""Frozen dataclasses that cost nothing to define.

`@dataclass` compiles methods for each class. For those that a run imports, that takes longer than
loading a small model and running it, so they share the methods here.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Record:
    """A subclass is as with `@dataclass(frozen=True, eq=False)`."""

    _names: ClassVar[dict[str, None]]
    _defaults: ClassVar[dict[str, Any]]
    _factories: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would write one, slowly
        declared: Any = cls
        own = fields(dataclass(init=False, repr=False, eq=False)(declared))
        cls._names = dict.fromkeys(f.name for f in sorted(own, key=lambda f: f.kw_only is True))
        cls._defaults = {f.name: f.default for f in own if f.default is not MISSING}
        cls._factories = {f.name: f.default_factory for f in own if callable(f.default_factory)}

    def __init__(self, *positional: Any, **named: Any) -> None:
        values = self.__dict__
        values.update(self._defaults)
        values.update(zip(self._names, positional), **named)
        for name, make in self._factories.items():
            if name not in values:
                values[name] = make()
        if values.keys() != self._names.keys() or len(positional) + len(named) > len(values):
            raise TypeError(f"{type(self).__name__} takes {', '.join(self._names)}")
        self.__post_init__()

    def __post_init__(self) -> None:
        pass

    if not TYPE_CHECKING:  # or any name would pass

        def __setattr__(self, name: str, value: object = None) -> NoReturn:
            raise FrozenInstanceError(f"cannot change the field {name!r}")

        __delattr__ = __setattr__

    def __repr__(self) -> str:
        shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(shown)})"


class ValueRecord(Record):
    """As with `@dataclass(frozen=True)`: those with equal fields are equal."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))
