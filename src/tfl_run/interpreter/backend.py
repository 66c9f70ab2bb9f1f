"""What the interpreter asks of a back end."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from tfl_run.arrays import Array, Shape
from tfl_run.interpreter.state import State, Stream

if TYPE_CHECKING:
    from tfl_run.interpreter.step import Invoke, Step
    from tfl_run.interpreter.subgraph import Plan
    from tfl_run.ops.node import Node

Fact = TypeVar("Fact")


class Unsupported(Exception):
    """Leaves an operator to the fallback. The message says why."""


class BadValue(Exception):
    """A partition has met a value such as an index out of range, and has changed no state.
    Its steps then run again on the fallback, which has the words for the error."""


class BoundBuffers(NamedTuple):
    """A partition's run on arrays of its own, which one caller fills and reads in place."""

    inputs: Sequence[Array]
    outputs: Sequence[Array]
    run: Callable[[], int]
    """Anything but 0 means that this run has to be made in the usual way."""


class Partition(Protocol):
    """Steps in a row that a back end runs as one function. A whole model is the case of one."""

    steps: range
    inputs: Sequence[int]
    outputs: Sequence[int]
    is_small: bool
    """Whether it has no loop, and a run copies all arrays to and from bound buffers anyway."""

    def run(
        self, inputs: Sequence[Array], state: State, call: Any = None, /
    ) -> tuple[list[Array], State] | None:
        """New arrays and the next state, or None if the state is not as it was planned for."""

    def bound_buffers(self, stream: Stream) -> BoundBuffers | None:
        """They spare a caller who repeats a run the cost of new arrays."""


class PartitionBuilder(Protocol):
    def add(self, step: "Step") -> None:
        """Raises `Unsupported` for a step that cannot follow the others."""

    def finish(self, steps: range, read: Sequence[int], outputs: Sequence[int]) -> Partition:
        """The partition's inputs are those of the tensors in `read` that it needs."""


class Backend:
    """This one, "reference", runs the plain definitions. The others give the same values faster."""

    name = "reference"
    fallback: "Backend | None" = None
    """A back end that makes partitions has one, for the operators that it does not support."""

    @property
    def has_cache(self) -> bool:
        return False

    def compile(self, node: "Node") -> "Invoke":
        """One operator's forms as an `invoke`."""
        return self.fallback.compile(node) if self.fallback else node.evaluate

    def joined(self, steps: "Sequence[Step]", needed: Collection[int]) -> "Sequence[Step]":
        """Compiled steps as fewer, which give the same values for the tensors in `needed`."""
        return self.fallback.joined(steps, needed) if self.fallback else steps

    def builder(self, whole: "Plan | None" = None) -> PartitionBuilder:
        """A partition of a `whole` plan takes all of its inputs, and keeps its state."""
        raise Unsupported

    def partitions(self, key: Hashable, make: Callable[[], list[Partition]]) -> list[Partition]:
        """What `make` gives, or gave for this key in an earlier process."""
        return make()

    def rewritten_whole(
        self, subgraph: int, shapes: tuple[Shape, ...], donated: Shape
    ) -> list[Partition]:
        """One partition for a subgraph that cannot be one as it stands, or none."""
        return []

    def recalled(self, key: Hashable) -> Any:
        """Plain data about the model that an earlier process was told to `remember`, or None."""

    def remember(self, key: Hashable, fact: object) -> None:
        """A back end that `has_cache` does."""

    def remembered(self, key: Hashable, find: Callable[[], Fact]) -> Fact:
        fact: Fact | None = self.recalled(key)
        if fact is None:
            self.remember(key, fact := find())
        return fact

    def close(self) -> None:
        """Let go of the memory that plans share."""
