"""Timing and Markdown tables, for all benchmarks."""

import math
import platform
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
PUBLISHED = SHARED / "cases" / "published"

_TURN_SECONDS = 0.002
_SLOW_SECONDS = 0.15  # a call this long averages the noise out by itself, and gets three turns


def best_times(contestants: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The least CPU seconds for one call of each. They take turns, so that all meet the same
    noise, and each turn starts with a call that refills the caches."""
    best = dict.fromkeys(contestants, math.inf)
    calls = dict.fromkeys(contestants, 1)
    for number in range(rounds):
        for name, call in contestants.items():
            if _SLOW_SECONDS < best[name] < math.inf and number >= 3:
                continue
            call()
            start = time.process_time()
            for _ in range(calls[name]):
                call()
            best[name] = min(best[name], (time.process_time() - start) / calls[name])
            calls[name] = max(int(_TURN_SECONDS / max(best[name], 1e-6)), 1)
    return best


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Rows appear as they are measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def milliseconds(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def machine() -> str:
    cpu = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        lines = (line.partition(":") for line in info.read_text().splitlines())
        fields = {key.strip(): value.strip() for key, _, value in lines}
        extensions = {"avx2", "avx512f", "avx512_vnni", "avx_vnni"} & {
            *fields.get("flags", "").split()
        }
        cpu = ", ".join([fields.get("model name", cpu), *sorted(extensions)])
    return (
        f"{cpu}; Python {platform.python_version()}, NumPy {version('numpy')}, "
        f"LiteRT {version('ai-edge-litert')}"
    )
