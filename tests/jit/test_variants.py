"""Which variant a CPU gets, and the instructions that each compiles to."""

import platform
import re

import pytest

from support.draw import Draw
from support.native import jit, program_for, require_llvmlite, whole_of
from support.native_cases import FAMILIES, convolution, dense
from tfl_run.schema.types import FLOAT32, INT8

require_llvmlite()

from llvmlite import binding

from tfl_run.jit import llvm
from tfl_run.jit.codegen import driver
from tfl_run.jit.codegen.target import TARGETS, best_target
from tfl_run.jit.compiler import Compiler
from tfl_run.jit.runtime import loader
from tfl_run.jit.runtime.executable import Function

BY_NAME = {target.name: target for target in TARGETS}
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [
        ((), "avx512-vnni"),
        (("avx512vnni",), "avx512"),
        (("avx512bw",), "avx-vnni"),
        (("avx512f", "avxvnni"), "avx2"),
        (("fma",), "portable"),
    ],
)
def test_masking_features_chooses_the_next_variant(hidden, expected):
    features = {feature for target in TARGETS for feature in target.features} - {"dotprod"}
    assert best_target(features - set(hidden)).name == expected


def test_the_features_are_those_that_llvm_finds():
    """It does not look for ARM's dot products."""
    found = {name for name, is_on in binding.get_host_cpu_features().items() if is_on}
    assert best_target(loader.host_features() - {"dotprod"}) == best_target(found - {"dotprod"})


def assembly_of(case, name, triple):
    """Nothing is linked, since the code may be another CPU's."""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot compile for {triple}")
    target, sources = BY_NAME[name], set()

    def functions(_, given):
        sources.update(given)
        return [Function("never run", b"0")] * len(given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Compiler, "functions", functions)
        patch.setattr(loader, "load_once", lambda given, _: [loader.Code(1, None) for _ in given])
        assert whole_of(program_for(case, jit(target)), case.runs[0])
        patch.setattr(llvm, "_triple", lambda: triple)
        return "\n".join(
            llvm.assembly(text, target.features) for text in sources - {driver.LEAD}
        ).splitlines()


@pytest.mark.parametrize(
    ("name", "triple", "type", "instruction", "register"),
    [
        ("avx512-vnni", X86, INT8, "vpdpbusd", "zmm"),
        ("avx512", X86, INT8, "vpmaddwd", "zmm"),
        ("avx512", X86, FLOAT32, "vfmadd", "zmm"),
        ("avx-vnni", X86, INT8, "vpdpbusd", "ymm"),
        ("avx2", X86, INT8, "vpmaddwd", "ymm"),
        ("avx2", X86, FLOAT32, "vfmadd", "ymm"),
        ("portable", X86, INT8, "pmaddwd", "xmm"),
        ("neon-dot", ARM, INT8, "sdot", ".4s"),
        ("portable", ARM, FLOAT32, "fmla", ".4s"),
    ],
)
def test_layers_compile_to_the_intended_instructions(name, triple, type, instruction, register):
    for family in (convolution, dense):
        lines = assembly_of(family(Draw(5), (type, type)), name, triple)
        assert any(instruction in line and register in line for line in lines)
        wider = {"xmm": "ymm", "ymm": "zmm"}.get(register, "none")
        assert not any(wider in line for line in lines)


@pytest.mark.parametrize("name", ["neon-dot", "portable"])
def test_code_for_the_leanest_cpus_calls_no_library(name):
    """LLVM would call one for what the CPU has no instruction for, such as rounding on SSE2."""
    is_arm = name == "neon-dot" or platform.machine() in ("aarch64", "arm64")
    for family, kinds in FAMILIES.items():
        lines = assembly_of(family(Draw(1), kinds[-1]), name, ARM if is_arm else X86)
        instructions = {re.sub("q$", "", line.split()[0]) for line in lines if line.strip()}
        assert instructions & {"ret", "call", "bl", "blr"} == {"ret"}


def test_spilled_vectors_are_aligned():
    lines = [
        line
        for seed in range(4)
        for line in assembly_of(convolution(Draw(seed), (INT8, INT8)), "avx2", X86)
    ]
    moves = {line.split()[0] for line in lines if re.search(r"%ymm\d+, -?\d*\(%rsp\)", line)}
    assert moves and moves <= {"vmovaps", "vmovdqa"}
