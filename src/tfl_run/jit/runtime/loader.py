"""Put machine code into executable memory, and say which instructions it may use."""

import ctypes
import mmap
import platform
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from tfl_run.alignment import CACHE_LINE, address_of
from tfl_run.jit.runtime.executable import Function

MACHINE = sys.platform, platform.machine(), sys.maxsize.bit_length() + 1
IS_OWN_LOADER = MACHINE in (("linux", "x86_64", 64), ("linux", "aarch64", 64))
"""Other systems need LLVM's loader, which knows their object files and their rules for code."""
_ALIGNMENT = 4096 if "aarch64" in MACHINE else CACHE_LINE  # ARM addresses its data by the page

_NUMPY_NAMES = {"fma": "FMA3", "dotprod": "ASIMDDP"}
_FEATURES = "avx2 fma f16c avx512f avx512bw avx512dq avx512vl avx512vnni dotprod"


class Code:
    """A function in executable memory, which lasts as long as this object."""

    def __init__(self, address: int, memory: object) -> None:
        self.address, self._memory = address, memory


Load: TypeAlias = Callable[[Sequence[Function]], list[Code]]
_loaded: WeakValueDictionary[str, Code] = WeakValueDictionary()


def load_once(functions: Sequence[Function], load: Load) -> list[Code]:
    """Executables share the functions that they have in common."""
    found = {each.name: code for each in functions if (code := _loaded.get(each.name))}
    if missing := [each for each in functions if each.name not in found]:
        for each, code in zip(missing, load(missing)):
            found[each.name] = _loaded[each.name] = code
    return [found[each.name] for each in functions]


def load(functions: Sequence[Function]) -> list[Code]:
    """No page is writable and executable at once."""
    starts, size = [], 0
    for function in functions:
        starts.append(size)
        size += len(function.code) + -len(function.code) % _ALIGNMENT
    try:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError("for native code") from error
    for start, function in zip(starts, functions):
        memory[start : start + len(function.code)] = function.code
    address, libc = address_of(np.frombuffer(memory, np.uint8)), _libc()
    if libc.mprotect(
        ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.PROT_READ | mmap.PROT_EXEC
    ):
        raise PermissionError("the memory cannot be made executable")
    return [Code(address + start, memory) for start in starts]


@cache
def _libc() -> Any:
    return ctypes.CDLL(None)


@cache
def give_way_address() -> int:
    """Of the function that lets another thread have this one's core."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = _libc().sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def host_features() -> frozenset[str]:
    """Those that some target uses, by LLVM's names. NumPy has looked for all but one."""
    core = sys.modules.get("numpy._core._multiarray_umath") or np.core._multiarray_umath  # type: ignore[attr-defined]
    has = core.__cpu_features__
    found = {name for name in _FEATURES.split() if has.get(_NUMPY_NAMES.get(name, name.upper()))}
    if "avx2" in found and "avx512vl" not in found:
        with suppress(OSError), open("/proc/cpuinfo", "rb") as file:
            found |= {"avxvnni"} if b"avx_vnni" in file.read(8192).split() else set()
    return frozenset(found)
