"""From LLVM IR to machine code. The only user of llvmlite."""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from llvmlite import binding

from tfl_run.jit.runtime.executable import Function
from tfl_run.jit.runtime.loader import IS_OWN_LOADER, Code
from tfl_run.parallel import shared_out

_LOCK = threading.Lock()  # a target machine compiles one module at a time
# A child must not inherit a lock from a thread that it lacks. llvmlite takes its own lock for each
# call, also when the collector frees an object. Of these two, the last is taken first.
for _lock in (binding.ffi.lib._lock._lock, _LOCK) if hasattr(os, "register_at_fork") else ():
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def object_codes(
    sources: Sequence[str], features: tuple[str, ...], progress: Callable[[], None]
) -> list[bytes]:
    """On several cores, if there is enough to do. `progress` is called on this thread."""
    by_length = sorted(sources, key=len)
    with _LOCK:
        _triple()  # which sets LLVM up
        try:
            codes = shared_out(lambda text, n: object_code(text, features, n), by_length, progress)
        except BaseException:  # after a second interrupt, other threads may still use theirs
            _worker_machine.cache_clear()
            raise
    return [*map(dict(zip(by_length, codes)).__getitem__, sources)]


def object_code(source: str, features: tuple[str, ...], worker: int) -> bytes:
    """LLVM can compile several modules at once, if each has its own context and target machine.
    llvmlite's `emit_object` would hold the lock that guards the global context, so this goes to
    the function behind it."""
    library, machine, module = binding.ffi.lib, _worker_machine(features, worker), _module(source)
    with binding.ffi.OutputString() as error:
        if not (buffer := library.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(
        library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer)
    )
    library.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def assembly(source: str, features: tuple[str, ...]) -> str:
    """For people and tests to read."""
    return str(_machine(features).emit_assembly(_module(source)))


def load(functions: Sequence[Function]) -> list[Code]:
    """For the systems that our own loader does not serve."""
    binding.check_jit_execution()  # where it raises, LLVM would end the process
    with _LOCK:
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(()))
        for function in functions:
            engine.add_object_file(binding.ObjectFileRef.from_data(function.code))
        engine.finalize_object()
        return [Code(engine.get_function_address(each.name), engine) for each in functions]


def _module(source: str) -> Any:
    # A context of its own, since the global one would keep every type and constant for good.
    text = f'target triple = "{_triple()}"\n{source}'
    module = binding.parse_assembly(text, binding.create_context())
    module.verify()
    return module


@cache
def _triple() -> str:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return str(binding.get_process_triple())


def _machine(features: tuple[str, ...]) -> Any:
    """The CPU is left generic, so that the code depends on these features alone."""
    how = {"reloc": "pic", "codemodel": "small"} if IS_OWN_LOADER else {"jit": True}
    named = ",".join(f"+{feature}" for feature in features)
    return binding.Target.from_triple(_triple()).create_target_machine("", named, opt=2, **how)


@cache
def _worker_machine(features: tuple[str, ...], worker: int) -> Any:
    return _machine(features)
