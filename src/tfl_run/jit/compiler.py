"""From steps to an `Executable`: inline and legalize, schedule, generate code, and link."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfl_run.alignment import in_lines
from tfl_run.arrays import Array
from tfl_run.caching import BoundedCache
from tfl_run.digests import digest
from tfl_run.errors import KernelError
from tfl_run.interpreter.backend import Partition, Unsupported
from tfl_run.interpreter.state import initial_fill
from tfl_run.interpreter.step import Step
from tfl_run.interpreter.subgraph import Plan
from tfl_run.jit.codegen.elf import flattened
from tfl_run.jit.codegen.kernel import Machine, require
from tfl_run.jit.codegen.target import Target, best_target
from tfl_run.jit.passes.inline import Graph, Scope
from tfl_run.jit.runtime import cache, loader
from tfl_run.jit.runtime.executable import Executable, Function, Variable
from tfl_run.jit.runtime.run import Host
from tfl_run.jit.schedule.link import link
from tfl_run.jit.schedule.strided_loops import Schedule
from tfl_run.ops.forms import control
from tfl_run.ops.forms.form import Form
from tfl_run.schema.calls import called_subgraphs
from tfl_run.version import __version__

_PATIENCE = 1.0  # seconds
_functions: BoundedCache[tuple[str, tuple[str, ...]], Function] = BoundedCache(2048)


class Compiler:
    """For one loaded model. `require_llvm` raises if a function is needed and cannot be made."""

    def __init__(
        self,
        host: Host,
        target: Target | None,
        threads: int,
        model_bytes: int,
        require_llvm: Callable[[], None],
    ) -> None:
        self.host, self._require_llvm = host, require_llvm
        self.machine = Machine(target or best_target(loader.host_features()), threads, model_bytes)
        self._seconds = self._clock = 0.0

    def builder(self, whole: Plan | None, load: Callable[[Executable], Partition]) -> "Builder":
        self._clock = time.monotonic()
        return Builder(self, whole, load)

    def functions(self, sources: Sequence[str]) -> list[Function]:
        """Models and shapes have most functions in common, so each is cached by itself too."""
        features = self.machine.target.features
        system = __version__, loader.MACHINE, loader.IS_OWN_LOADER, features
        found = {text: each for text in sources if (each := _functions.get((text, features)))}
        missing = {}
        for text in (text for text in sources if text not in found):
            name = "f" + digest(f"{system}\n{text}".encode())
            if (stored := cache.load(f"{name}.code")) is None:
                missing[text] = name
            else:
                found[text] = Function(name, stored.tobytes())
        for (text, name), code in zip(missing.items(), self._compiled(missing) if missing else ()):
            cache.store(f"{name}.code", code)
            found[text] = Function(name, code)
        for text, function in found.items():
            _functions.add((text, features), function)
        return [found[text] for text in sources]

    def _compiled(self, names: Mapping[str, str]) -> list[bytes]:
        if "tfl_run.jit.llvm" not in sys.modules:
            self._require_llvm()
        from tfl_run.jit import llvm

        sources = [text.replace("@function(", f"@{name}(") for text, name in names.items()]
        codes = llvm.object_codes(sources, self.machine.target.features, self.note_time)
        return [*map(flattened, codes)] if loader.IS_OWN_LOADER else codes

    def note_time(self) -> None:
        """Tell a person who is waiting why, once."""
        before, now = self._seconds, time.monotonic()
        self._seconds, self._clock = before + now - self._clock, now
        if before <= _PATIENCE < self._seconds and sys.stderr and sys.stderr.isatty():
            print("tfl-run: compiling the model; later runs will start sooner", file=sys.stderr)


class Builder:
    """A `PartitionBuilder`. That of a `whole` plan turns its variables into values."""

    def __init__(
        self, compiler: Compiler, whole: Plan | None, load: Callable[[Executable], Partition]
    ) -> None:
        self._compiler, self._plan, self._load = compiler, whole, load
        self._graph = graph = Graph(compiler.machine, {} if whole else None)
        self._scope = scope = Scope(graph)
        self._initialisers: dict[str, dict[str, Array]] = {}
        self._has_begun = False
        if whole:
            for index in whole.bound.subgraph.inputs:
                scope.values[index] = graph.parameter(whole.specs[index] or Form((), object))
            for key, tensor in whole.bound.variables.items():
                like = Form(tensor.shape, tensor.type.dtype)
                scope.values[tensor.index] = graph.variable(key, like)

    def add(self, step: Step) -> None:
        if self._plan and isinstance(step.control, control.Once) and not self._has_begun:
            self._initialisers[step.control.key] = _assigned_once(step, step.control.key)
            return
        forms = self._graph.block.forms
        self._has_begun, count = True, len(forms)
        try:
            self._scope.add_step(step)
        except (Unsupported, KernelError) as error:  # a branch may not take its shapes
            del forms[count:]
            raise Unsupported(str(error)) from None
        self._compiler.note_time()

    def finish(self, steps: range, read: Sequence[int], outputs: Sequence[int]) -> Partition:
        block, scope, variables = self._graph.block, self._scope, {}
        if self._plan:
            block.results = [scope.tensor(self._plan.specs[index]) for index in outputs]
            variables = self._variables(self._plan)
        else:  # a step that was refused may have taken others
            read = [index for index in dict.fromkeys(read) if index in scope.taken]
            block.parameters = [scope.taken[index] for index in read]
            block.results = [scope.values[index] for index in outputs]
        compiler, schedule = self._compiler, Schedule(self._compiler.machine)
        executable = link(self._graph, schedule, variables, compiler.host, compiler.functions)
        partition = self._load(
            executable._replace(
                steps=steps,
                input_tensors=tuple(read),
                output_tensors=tuple(outputs),
                initialisers=self._initialisers,
            )
        )
        # It has copies of the small ones. While the originals last, other shapes find them made.
        vars(partition)["originals"] = [buffer.values for buffer in schedule.buffers]
        return partition

    def _variables(self, plan: Plan) -> dict[str, Variable]:
        """Those that are only read become further parameters, and the others further results."""
        graph, tensors, size = self._graph, plan.bound.variables, 0
        state = (graph.state or {}) | {k: self._scope.values[t.index] for k, t in tensors.items()}
        variables = {}
        for key, form in state.items():
            before, offset = graph.cells.get(key, form), None
            is_alike = (form.size, form.dtype) == (before.size, before.dtype)
            is_alike &= bool(before.shape) == bool(form.shape)
            require(form.size and is_alike, "a variable is empty, or changes its size")
            if form is graph.cells.get(key):
                graph.block.parameters.append(form)
            else:
                graph.block.results.append(form)
                offset, size = size, size + in_lines(form.size * form.dtype.itemsize)
            fill = initial_fill(tensors[key]) if key in tensors else None
            variables[key] = Variable(form.shape, form.dtype.str, offset, key in graph.cells, fill)
        return variables


def _assigned_once(step: Step, key: str) -> dict[str, Array]:
    """The state that a CALL_ONCE leaves, if it does nothing but assign constants."""
    node: Any = step.node
    assigned = {key: np.array(True)}
    for inner in node.callee(called_subgraphs(step.operator)[0]).plan(()).steps:
        if inner.backend != "constant":
            is_plain = (
                isinstance(inner.control, control.Assign) and inner.node.inputs[1].is_constant
            )
            require(is_plain, "it does more than assign constants")
            assigned[inner.control.key] = inner.node.inputs[1].value
    return assigned
