"""What differs between CPUs: the vectors' width and number, and the integer multiply-add."""

import platform
from collections.abc import Collection
from dataclasses import dataclass

from tfl_run.jit.codegen.ir import I8, I16, I32, U8, DType, Value

_IS_ARM = platform.machine().lower() in ("aarch64", "arm64")


@dataclass(frozen=True)
class Target:
    name: str
    features: tuple[str, ...]
    """All that the code may use beyond the architecture's baseline, by LLVM's names."""
    lanes: int
    """32-bit values in a vector."""
    registers: int
    pair_instruction: str = ""
    """The intrinsic that sums int16 products in pairs. Without one it is spelled out."""
    quads: DType | None = None
    """The type of the bytes that it can multiply by int8 weights and sum in fours."""
    quad_instruction: str = ""
    byte_instruction: str = ""
    """Where there are no quads: the one that sums uint8 by int8 products in pairs, to int16."""

    @property
    def is_bare(self) -> bool:
        """Whether it lacks instructions for float16 and for rounding floats, as SSE2 does."""
        return not (self.features or _IS_ARM)

    @property
    def has_scaled_indices(self) -> bool:
        """Whether a load adds a multiple of an index and an offset to its address for nothing."""
        return not _IS_ARM

    def add_products(self, sums: Value, x: Value, weights: Value) -> Value:
        """Each sum gains the products of the one float, or two or four integers, in its lane."""
        if sums.dtype.kind == "f":
            return x.intrinsic("fmuladd", weights, sums)
        code, unit = sums.code, x.lanes // sums.lanes
        if unit == 4 and self.quad_instruction:
            factors = [x.view(I32), weights.view(I32)] if self.quads == U8 else [x, weights]
            return code.call(self.quad_instruction, I32, sums.lanes, [sums, *factors])
        if sums.dtype == I16:
            total = code.call(self.byte_instruction, I16, sums.lanes, [x, weights])
        elif unit == 2 and self.pair_instruction:
            total = code.call(self.pair_instruction, I32, sums.lanes, [x, weights])
        else:
            products = x.astype(I32) * weights.astype(I32)
            first, *others = (products.pick(range(i, x.lanes, unit)) for i in range(unit))
            total = sum(others, first)
        result: Value = sums + total
        return result


_AVX2 = ("avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")
_PAIRS_256, _PAIRS_512 = "llvm.x86.avx2.pmadd.wd", "llvm.x86.avx512.pmaddw.d.512"
_BYTES_256, _BYTES_512 = "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx512.pmaddubs.w.512"
_QUADS_256, _QUADS_512 = "llvm.x86.avx512.vpdpbusd.256", "llvm.x86.avx512.vpdpbusd.512"
# Of SSE's 16, some go to copies, since its instructions overwrite an operand.
_PORTABLE_REGISTERS = 32 if _IS_ARM else 14

TARGETS = (
    Target("avx512-vnni", (*_AVX512, "avx512vnni"), 16, 32, _PAIRS_512, U8, _QUADS_512),
    Target("avx512", _AVX512, 16, 32, _PAIRS_512, byte_instruction=_BYTES_512),
    Target("avx-vnni", (*_AVX2, "avxvnni"), 8, 16, _PAIRS_256, U8, _QUADS_256),
    Target("avx2", _AVX2, 8, 16, _PAIRS_256, byte_instruction=_BYTES_256),
    Target("neon-dot", ("dotprod",), 4, 32, "", I8, "llvm.aarch64.neon.sdot.v4i32.v16i8"),
    Target("portable", (), 4, _PORTABLE_REGISTERS),
)
"""The fastest first."""


def best_target(features: Collection[str]) -> Target:
    return next(t for t in TARGETS if all(feature in features for feature in t.features))
