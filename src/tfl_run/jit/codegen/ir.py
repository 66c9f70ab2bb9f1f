"""Write one function of LLVM IR as text, with expressions that read like NumPy's.

What is written is already in SSA form, unrolled and vectorised, so it goes straight to LLVM's code
generator with no optimisation pass. Nothing is marked "fast": floats are computed as written.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Value | int | float"
Index: TypeAlias = "Value | int"

BOOL, I8, U8, I16, I32, U32, I64, U64, F16, F32, F64 = map(
    np.dtype, ("?", "i1", "u1", "i2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
)
_SCALARS = {BOOL: "i1", F16: "half", F32: "float", F64: "double"}
STACK_ALIGNMENT = 64
"""The driver aligns the stack, and the functions that it calls rely on that. Otherwise a spilled
vector crosses a page in some processes, which then take half as long again."""
_FLAGS = f"""!llvm.module.flags = !{{!0}}
!0 = !{{i32 1, !"override-stack-alignment", i32 {STACK_ALIGNMENT}}}"""


@cache
def type_name(dtype: DType, lanes: int) -> str:
    scalar = _SCALARS.get(dtype, f"i{8 * dtype.itemsize}")
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


@cache
def _mask(lanes: tuple[int, ...]) -> str:
    return f"<{len(lanes)} x i32> <i32 {', i32 '.join(map(str, lanes))}>"


def _operator(signed: str, unsigned: str = "", real: str = "", neutral: int | None = None) -> Any:
    names = {"i": signed, "b": unsigned or signed, "u": unsigned or signed, "f": real}

    def apply(self: "Value", other: Operand) -> "Value":
        if other == neutral and self.dtype.kind != "f":
            return self
        return self.instruction(names[self.dtype.kind], other)

    return apply


class Value:
    """A number, or a vector of them. Python numbers and scalars broadcast; types never mix."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: "Function", dtype: DType, lanes: int, name: str) -> None:
        self.code, self.dtype, self.lanes, self.name = code, dtype, lanes, name
        self.type = type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__ = __radd__ = _operator("add", real="fadd", neutral=0)
    __sub__ = _operator("sub", real="fsub", neutral=0)
    __mul__ = __rmul__ = _operator("mul", real="fmul", neutral=1)
    __truediv__ = _operator("", real="fdiv")
    __floordiv__ = _operator("udiv", neutral=1)  # this and the next are for indices only
    __mod__ = _operator("urem")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor", neutral=0)
    __lshift__ = _operator("shl", neutral=0)
    __rshift__ = _operator("ashr", "lshr", neutral=0)
    __lt__ = _operator("icmp slt", "icmp ult", "fcmp olt")
    __gt__ = _operator("icmp sgt", "icmp ugt", "fcmp ogt")
    __le__ = _operator("icmp sle", "icmp ule", "fcmp ole")
    __ge__ = _operator("icmp sge", "icmp uge", "fcmp oge")
    equals = _operator("icmp eq", real="fcmp oeq")
    differs = _operator("icmp ne", real="fcmp une")

    def instruction(self, name: str, other: Operand) -> "Value":
        a, b = self.paired(other)
        return a.code.assign(BOOL if "cmp" in name else a.dtype, a.lanes, f"{name} {a}, {b.name}")

    def __rsub__(self, other: float) -> "Value":
        difference: Value = self.like(other) - self
        return difference

    def like(self, number: float) -> "Value":
        return self.code.constant(number, self.dtype, self.lanes)

    def paired(self, other: Operand) -> tuple["Value", "Value"]:
        if not isinstance(other, Value):
            return self, self.like(other)
        if self.lanes == other.lanes:
            return self, other
        lanes = max(self.lanes, other.lanes)
        return self.spread(lanes), other.spread(lanes)

    def is_nan(self) -> "Value":
        return self.code.assign(BOOL, self.lanes, f"fcmp uno {self}, {self.name}")

    def where(self, condition: "Value", otherwise: Operand) -> "Value":
        a, b = self.spread(max(self.lanes, condition.lanes)).paired(otherwise)
        return self.code.assign(a.dtype, a.lanes, f"select {condition.spread(a.lanes)}, {a}, {b}")

    def at_least(self, bound: Operand) -> "Value":
        """A NaN in `self` stays, and one in `bound` is passed over."""
        a, b = self.paired(bound)
        return b.where(b > a, a)

    def at_most(self, bound: Operand) -> "Value":
        a, b = self.paired(bound)
        return b.where(b < a, a)

    def clip(self, low: float, high: float) -> "Value":
        raised = self if low == -np.inf else self.at_least(low)
        return raised if high == np.inf else raised.at_most(high)

    def astype(self, dtype: DType) -> "Value":
        """Integers wrap. A float is cut towards zero, and must fit."""
        old, grows = self.dtype, dtype.itemsize > self.dtype.itemsize
        if old == dtype:
            return self
        if F16 in (old, dtype) and F32 not in (old, dtype):
            return self.astype(F32).astype(dtype)
        if BOOL in (old, dtype):
            return self.differs(0) if dtype == BOOL else self._cast("zext", U8).astype(dtype)
        if old.kind == "f" and dtype.kind != "f":
            is_wide = dtype.itemsize == 8 or dtype == U32
            return self._cast("fptosi", I64 if is_wide else I32).astype(dtype)
        if old.kind != "f" and dtype.kind == "f":
            whole = self.astype(I32) if old.itemsize < 4 else self
            return whole._cast("sitofp" if whole.dtype.kind == "i" else "uitofp", dtype)
        if old.itemsize == dtype.itemsize:
            return Value(self.code, dtype, self.lanes, self.name)
        if old.kind == "f":
            return self._cast("fpext" if grows else "fptrunc", dtype)
        return self._cast(("sext" if old.kind == "i" else "zext") if grows else "trunc", dtype)

    def view(self, dtype: DType) -> "Value":
        if dtype.itemsize == self.dtype.itemsize and "f" not in dtype.kind + self.dtype.kind:
            return self.astype(dtype)
        return self._cast("bitcast", dtype, self.lanes * self.dtype.itemsize // dtype.itemsize)

    def _cast(self, how: str, dtype: DType, lanes: int = 0) -> "Value":
        lanes = lanes or self.lanes
        return self.code.assign(dtype, lanes, f"{how} {self} to {type_name(dtype, lanes)}")

    def pick(self, lanes: Iterable[int], other: "Value | None" = None) -> "Value":
        """These lanes, counted on through `other`, which has as many as `self`."""
        chosen = tuple(lanes)
        if chosen == tuple(range(self.lanes)):
            return self
        if len(chosen) == 1:
            return self.code.assign(self.dtype, 1, f"extractelement {self}, i32 {chosen[0]}")
        source, kind = str(self), self.type
        if self.lanes == 1:
            kind = f"<1 x {kind}>"
            lone = self.code.assign(self.dtype, 1, f"insertelement {kind} poison, {self}, i32 0")
            source = f"{kind} {lone.name}"
        mask = _mask(chosen)
        second = other or f"{kind} poison"
        return self.code.assign(
            self.dtype, len(chosen), f"shufflevector {source}, {second}, {mask}"
        )

    def joined(self, *others: "Value") -> "Value":
        """End to end. All have as many lanes, and their number is a power of two."""
        parts = [self, *others]
        if self.lanes == 1 and others:
            whole = Value(self.code, self.dtype, len(parts), "poison")
            for lane, part in enumerate(parts):
                text = f"insertelement {whole}, {part}, i32 {lane}"
                whole = self.code.assign(self.dtype, len(parts), text)
            return whole
        while len(parts) > 1:
            parts = [a.pick(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2])]
        return parts[0]

    def spread(self, lanes: int) -> "Value":
        """With this many lanes: the first ones, repeated if there are too few."""
        return self if lanes == self.lanes else self.pick(i % self.lanes for i in range(lanes))

    def intrinsic(self, name: str, *others: Operand, flag: str = "") -> "Value":
        """One of LLVM's functions that take and give values of one type, such as "fmuladd"."""
        scalar = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        suffix = scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"
        arguments = [self, *(self.paired(other)[1] for other in others)]
        arguments += [Value(self.code, BOOL, 1, flag)] if flag else []
        return self.code.call(f"llvm.{name}.{suffix}", self.dtype, self.lanes, arguments)


class Pointer:
    """The address of an element. Adding to it counts in elements."""

    __slots__ = ("code", "dtype", "name")

    def __init__(self, code: "Function", dtype: DType, name: str) -> None:
        self.code, self.dtype, self.name = code, dtype, name

    def __add__(self, offset: Index) -> "Pointer":
        if offset == 0:
            return self
        element = type_name(U8 if self.dtype == BOOL else self.dtype, 1)
        steps = offset if isinstance(offset, Value) else f"i64 {offset}"
        name = self.code.name(f"getelementptr {element}, ptr {self.name}, {steps}")
        return Pointer(self.code, self.dtype, name)

    def view(self, dtype: DType) -> "Pointer":
        return Pointer(self.code, dtype, self.name)

    def where(self, condition: Value, otherwise: "Pointer") -> "Pointer":
        name = self.code.name(f"select {condition}, ptr {self.name}, ptr {otherwise.name}")
        return Pointer(self.code, self.dtype, name)

    def load(self, lanes: int = 1) -> Value:
        if self.dtype == BOOL:  # a byte each, in memory
            return self.view(U8).load(lanes).astype(BOOL)
        kind = type_name(self.dtype, lanes)
        return self.code.assign(self.dtype, lanes, f"load {kind}, ptr {self.name}, align 1")

    def store(self, value: Value) -> None:
        assert value.dtype == self.dtype
        stored = value.astype(U8) if self.dtype == BOOL else value
        self.code.lines.append(f"store {stored}, ptr {self.name}, align 1")

    def prefetch(self, level: int = 1) -> None:
        """Into that level of the cache. Any address will do, since it cannot fault."""
        self.code.declarations["prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
        self.code.lines.append(
            f"call void @llvm.prefetch.p0(ptr {self.name}, i32 0, i32 {4 - level}, i32 1)"
        )

    def address(self) -> Value:
        return self.code.assign(I64, 1, f"ptrtoint ptr {self.name} to i64")


class Function:
    """Loops are generators: the body of the Python `for` runs once, and writes the loop's body."""

    hides_counters = False
    """From LLVM's strength reduction, which takes up to half of the time to compile."""

    def __init__(self, parameters: str) -> None:
        self.lines = ["entry:"]
        self._parameters = parameters
        self._block = "entry"
        self._known: dict[str, str] = {}
        self.declarations: dict[str, str] = {}

    def text(self, result: Value | None = None) -> str:
        """A module with this function, under the name `@function`. It returns a truth value."""
        head = f"define zeroext i1 @function({self._parameters}) nounwind {{"
        end = f"ret {result or 'i1 false'}"
        return "\n".join([*self.declarations.values(), head, *self.lines, end, "}", _FLAGS])

    def name(self, expression: str) -> str:
        """What a block has already worked out is not written again, unless it reads memory."""
        name = self._known.get(expression)
        if name is None:
            name = f"%v{len(self.lines)}"
            self.lines.append(f"{name} = {expression}")
            if not expression.startswith(("load", "phi")):
                self._known[expression] = name
        return name

    def assign(self, dtype: DType, lanes: int, expression: str) -> Value:
        return Value(self, dtype, lanes, self.name(expression))

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        elif dtype == BOOL:
            text = "true" if number else "false"
        else:
            half = 1 << (8 * dtype.itemsize - 1)
            text = str((int(number) + half) % (2 * half) - half)
        if lanes > 1:
            text = f"splat ({type_name(dtype, 1)} {text})"
        return Value(self, dtype, lanes, text)

    def lane_numbers(self, lanes: int) -> Value:
        entries = ", ".join(f"i32 {lane}" for lane in range(lanes))
        return Value(self, I32, lanes, f"<{entries}>" if lanes > 1 else "0")

    def return_if(self, condition: Value) -> None:
        """Return true."""
        label = f"b{len(self.lines)}"
        self.lines.append(
            f"br {condition}, label %{label}.out, label %{label}\n{label}.out:\nret i1 true"
        )
        self._enter(label)

    def index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(index, I64)

    def call(self, name: str, dtype: DType, lanes: int, arguments: Sequence[Value]) -> Value:
        head = f"{type_name(dtype, lanes)} @{name}"
        self.declarations[name] = f"declare {head}({', '.join(a.type for a in arguments)})"
        return self.assign(dtype, lanes, f"call {head}({', '.join(map(str, arguments))})")

    def loop(
        self, end: Index, state: list[Value] | None = None, start: Index = 0, step: int = 1
    ) -> Iterator[Index]:
        """`range(start, end, step)`, which must not be empty. The entries of `state`, which the
        body may replace, are carried from pass to pass."""
        if isinstance(end, int) and isinstance(start, int) and end - start <= step:
            yield start
            return
        state = [] if state is None else state
        initial, before = [self.index(start), *state], self._block
        head = self._enter(f"b{len(self.lines)}", jump=True)
        first_line = len(self.lines)
        phis = [self.assign(value.dtype, value.lanes, "phi ") for value in initial]
        state[:] = phis[1:]
        yield phis[0]
        following = phis[0] + step
        if self.hides_counters:
            following = self.assign(I64, 1, f"freeze {following}")
        for line, (first, later) in enumerate(zip(initial, [following, *state]), first_line):
            self.lines[line] += (
                f"{first.type} [{first.name}, %{before}], [{later.name}, %{self._block}]"
            )
        self.lines.append(f"br {following < end}, label %{head}, label %{head}.end")
        self._enter(f"{head}.end")

    def nested(self, ranges: Sequence[tuple[Index, Index]]) -> Iterator[list[Index]]:
        """A loop within a loop for each end and start."""
        if not ranges:
            yield []
            return
        (end, start), *inner = ranges
        for index in self.loop(end, start=start):
            yield from ([index, *others] for others in self.nested(inner))

    def cover(self, count: Index, width: int) -> Iterator[Index]:
        """The starts of pieces of `width` that cover `count` >= `width` places. In place of a
        shorter last piece, which would need code of its own, that one overlaps its neighbour."""
        is_even = isinstance(count, int) and count % width == 0
        for start in self.loop(count, step=width):
            yield start if is_even or width == 1 else self.index(start).at_most(count - width)

    def when(self, condition: Value) -> Iterator[bool]:
        """Write both arms of a branch: first the one for True."""
        label = f"b{len(self.lines)}"
        self.lines.append(f"br {condition}, label %{label}.True, label %{label}.False")
        for arm in (True, False):
            self._enter(f"{label}.{arm}")
            yield arm
            self.lines.append(f"br label %{label}.end")
        self._enter(f"{label}.end")

    def unless(self, condition: Value, state: list[Value]) -> Iterator[None]:
        """Write what is skipped if `condition` holds. It may replace the entries of `state`."""
        label, before, old = f"b{len(self.lines)}", self._block, list(state)
        self.lines.append(f"br {condition}, label %{label}.end, label %{label}")
        self._enter(label)
        yield
        last = self._block
        self._enter(f"{label}.end", jump=True)
        for n, (a, b) in enumerate(zip(old, state)):
            merged = f"phi {a.type} [{a.name}, %{before}], [{b.name}, %{last}]"
            state[n] = self.assign(a.dtype, a.lanes, merged)

    def _enter(self, label: str, jump: bool = False) -> str:
        self.lines.append(f"br label %{label}\n{label}:" if jump else f"{label}:")
        self._block, self._known = label, {}
        return label
