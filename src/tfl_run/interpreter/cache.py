"""A cache that threads can share without a lock."""

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedCache(dict[Key, Value]):
    """Drops its oldest entry when full. Two threads may make the same entry; one is kept."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def add(self, key: Key, value: Value) -> None:
        self[key] = value
        for oldest in list(self)[: -self._capacity]:
            self.pop(oldest, None)
