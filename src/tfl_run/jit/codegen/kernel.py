"""The contract of a native function, and of a call to one."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfl_run.alignment import in_lines
from tfl_run.arrays import Array
from tfl_run.backends.fingerprint import Shared, fingerprint
from tfl_run.caching import BoundedCache
from tfl_run.interpreter.backend import Unsupported
from tfl_run.jit.codegen.buffers import StridedView
from tfl_run.jit.codegen.ir import I64, U8, DType, Function, Index, Pointer, Value
from tfl_run.jit.codegen.target import Target

_TASK_WORK = 20_000  # about 10 µs: a shorter task is not worth handing to another thread
_pasted: BoundedCache[Hashable, Any] = BoundedCache(256)


def require(condition: object, reason: str = "its types or sizes have no native code") -> None:
    """Otherwise leave the operator to the fallback."""
    if not condition:
        raise Unsupported(reason)


class Machine:
    """What one loaded model compiles for, and what its plans share."""

    def __init__(self, target: Target, threads: int = 1, model_bytes: int = 0) -> None:
        self.target, self.threads, self.model_bytes = target, threads, model_bytes
        self.shared = Shared()
        self.memo: BoundedCache[Hashable, Any] = BoundedCache(8192)

    def source(self, write: Callable[..., str], *details: Hashable) -> str:
        """`write(emitter, *details)`. Sizes are arguments at run time, and so no details."""
        source: str | None = self.memo.get((write, details))
        if source is None:
            self.memo.add((write, details), source := write(Emitter(self.target), *details))
        return source

    def tasks_for(self, work: int) -> int:
        """How many tasks to make of this many vector instructions."""
        return 1 if self.threads == 1 else max(min(work // _TASK_WORK, 4 * self.threads), 1)


class Operand(NamedTuple):
    """In a launch that is written before memory is assigned: a form's input (0), its result (1) or
    one of its further operands, from one of its elements on."""

    position: int
    dtype: DType
    start: int = 0


@dataclass(slots=True)
class Label:
    launch: int = -1


class Launch(NamedTuple):
    """A function to call once for each task, in any order or at once."""

    source: str
    """LLVM IR. It holds no weights, so equal layers share their code."""
    arguments: Sequence[StridedView | Operand | int]
    tasks: int = 1
    scratch_bytes: int = 0
    jump: Label | None = None
    """Where the run goes on if the function returns true."""


class Emitter(Function):
    """Writes the function of a `Launch`.

    It gets the run's table of addresses, its arguments, the number of its task, and scratch space
    that no other thread uses. It must touch no byte outside its buffers, not even to read it.
    Arguments are taken in their order, outside any loop.
    """

    def __init__(self, target: Target) -> None:
        super().__init__("ptr %table, ptr %arguments, i64 %task, ptr %scratch")
        self.target = target
        self.table = Pointer(self, I64, "%table")
        self.task = Value(self, I64, 1, "%task")
        self.is_approximate = False
        """Whether it has a function, such as exp, whose last bits are its own."""
        self._taken = 0
        self._given: list[StridedView | Operand | int] = []
        self._scratch_bytes = 0

    def number(self) -> Value:
        self._taken += 1
        return (Pointer(self, I64, "%arguments") + (self._taken - 1)).load()

    def numbers(self, count: int) -> list[Value]:
        return [self.number() for _ in range(count)]

    def pointer(self, dtype: DType = U8) -> Pointer:
        """A view comes as a slot of the table, and an offset in bytes."""
        address = (self.table + self.number()).load() + self.number()
        return Pointer(self, dtype, self.name(f"inttoptr {address} to ptr"))

    def buffer(self, source: Operand | Array) -> Pointer:
        """`pointer`, for a function that serves a single launch, which `launch` then gives."""
        self._given.append(source if isinstance(source, Operand) else StridedView.of(source))
        return self.pointer(source.dtype)

    def size(self, number: int) -> Value:
        """As an argument of such a function, so that layers of other sizes can share its code.
        It may be asked for anywhere."""
        self._given.append(number)
        name, self._taken = f"%a{self._taken}", self._taken + 1
        self.lines[0] += (
            f"\n{name}.at = getelementptr i64, ptr %arguments, i64 {self._taken - 1}"
            f"\n{name} = load i64, ptr {name}.at"
        )
        return Value(self, I64, 1, name)

    def scratch(self, dtype: DType, size: int = 0) -> Pointer:
        """`size` more values of it."""
        start = in_lines(self._scratch_bytes)
        self._scratch_bytes = start + size * dtype.itemsize
        return (Pointer(self, U8, "%scratch") + (start and self.size(start))).view(dtype)

    def pasted(self, write: Callable[..., list[Value]], *given: Any) -> list[Value]:
        """`write(*given)`, which writes no loop and takes no argument. Layers that share their
        function only find that out by writing it, so the longest parts are remembered."""
        start, self._known = len(self.lines), {}
        key = fingerprint(write), self.target, start, _named(given)
        if (found := _pasted.get(key)) is None:
            results = [(x.dtype, x.lanes, x.name) for x in write(*given)]
            _pasted.add(key, found := (self.lines[start:], {**self.declarations}, results))
        self.lines[start:], self._known = found[0], {}
        self.declarations |= found[1]
        return [Value(self, *each) for each in found[2]]

    def share(self, count: Index, parts: Index, part: Value) -> tuple[Index, Index]:
        """The start and the end of one of `parts` <= `count` even parts."""
        return (0, count) if parts == 1 else (part * count // parts, (part + 1) * count // parts)

    def own_part(self, count: int, tasks: int) -> Iterator[Index]:
        """A loop over this task's share of `count` things."""
        start, end = self.share(self.size(count), tasks, self.task)
        return self.loop(end, start=start)

    def own_range(self, count: Value) -> tuple[Value, Value]:
        """The same, as its ends, where the next argument says how many each task takes."""
        each = self.number()
        return self.task * each, (self.task * each + each).at_most(count)

    def launch(self, tasks: int = 1) -> Launch:
        return Launch(self.text(), self._given, tasks, self._scratch_bytes)


def _named(x: Any) -> Hashable:
    if isinstance(x, tuple | list):
        return tuple(map(_named, x))
    return (x.dtype, x.name) if isinstance(x, Value | Pointer) else x


def pieces(count: int, size: int) -> int:
    """How many of this size it takes to cover `count`."""
    return -(-count // size)


def lanes_for(count: int, widest: int) -> int:
    """The widest vector, up to a limit, that `count` values fill."""
    return min(1 << count.bit_length() - 1, widest)
