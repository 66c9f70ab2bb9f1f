"""An operator's options, builtin or custom, behind one read-only mapping."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tfl_run.errors import InvalidModel


class Options(Mapping[str, Any]):
    """Options by name, decoded on first use, since custom ones need not be a flexbuffer.

    The typed getters check what they return. With no `default`, the option is required.
    """

    __slots__ = ("_decode", "_values", "raw", "table")

    def __init__(self, decode: Callable[[], Any] = dict, raw: bytes = b"", table: str = "") -> None:
        self.raw = raw
        """The bytes of custom options, as they are in the file."""
        self.table = table
        """The schema's name for the table of builtin options, such as "Conv2DOptions"."""
        self._decode = decode
        self._values: Mapping[str, Any] | None = None

    @classmethod
    def builtin(cls, table: str, /, **values: Any) -> "Options":
        """Options for a builtin operator that is to be written. Give enums by name."""
        from tfl_run.schema import option_tables

        known = [field.name for field in option_tables.fields(table)]
        if unknown := values.keys() - known:
            raise InvalidModel(f"{table} has no field {min(unknown)!r}; it has {known}")
        return cls(values.copy, table=table)

    @classmethod
    def custom(cls, content: Any) -> "Options":
        """Options for a custom operator, from their bytes or from a value to encode."""
        from tfl_run.schema import flexbuffer

        raw = content if isinstance(content, bytes) else flexbuffer.encode(content)
        return cls(lambda: flexbuffer.decode(raw) if raw else {}, raw)

    def __getitem__(self, name: str) -> Any:
        return self._mapping()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._mapping())

    def __len__(self) -> int:
        return len(self._mapping())

    def __repr__(self) -> str:
        try:
            return f"Options({dict(self)})"
        except InvalidModel:
            return f"Options(raw={self.raw!r})"

    def integer(
        self,
        name: str,
        default: int | None = None,
        *,
        minimum: int | None = None,
        maximum: int | None = None,
    ) -> int:
        value = int(self._typed(name, default, int, "an integer"))
        if minimum is not None and value < minimum:
            raise InvalidModel(f"option '{name}' is {value} but must be at least {minimum}")
        if maximum is not None and value > maximum:
            raise InvalidModel(f"option '{name}' is {value} but must be at most {maximum}")
        return value

    def number(self, name: str, default: float | None = None) -> float:
        return float(self._typed(name, default, (int, float), "a number"))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self._typed(name, default, int, "true or false"))

    def text(self, name: str, default: str | None = None, *, choices: Sequence[str] = ()) -> str:
        """A string, or the name of an enum's member."""
        value: str = self._typed(name, default, str, "a name")
        if choices and value not in choices:
            raise InvalidModel(f"option '{name}' is {value!r}, not one of {', '.join(choices)}")
        return value

    def integers(self, name: str, default: Sequence[int] | None = None) -> tuple[int, ...]:
        values = self._typed(name, default, (list, tuple), "a list of integers")
        if not all(isinstance(value, int) for value in values):
            raise InvalidModel(f"option '{name}' is {values!r:.60}, not a list of integers")
        return tuple(values)

    def _typed(self, name: str, default: Any, kinds: type | tuple[type, ...], wanted: str) -> Any:
        value = self._mapping().get(name)
        if value is None:
            if default is None:
                raise InvalidModel(f"option '{name}' is missing")
            return default
        if not isinstance(value, kinds):
            raise InvalidModel(f"option '{name}' is {value!r:.60}, not {wanted}")
        return value

    def _mapping(self) -> Mapping[str, Any]:
        if self._values is None:
            decoded = self._decode()
            if decoded is not None and not isinstance(decoded, dict):
                raise InvalidModel(f"its {len(self.raw)} bytes of options are no flexbuffer map")
            self._values = decoded or {}
        return self._values
