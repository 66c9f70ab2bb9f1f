"""The whole process: the `tfl-run` command beside a LiteRT script that does the same."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from measuring import PUBLISHED, milliseconds, print_table

MODELS = ("mlperf_keywords_int8", "mobilenet_v2_224_int8")

LITERT_SCRIPT = """
import sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter

interpreter = Interpreter(sys.argv[1])
interpreter.allocate_tensors()
interpreter.set_tensor(interpreter.get_input_details()[0]["index"], np.load(sys.argv[2]))
interpreter.invoke()
print(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
"""

# A child's peak memory starts from its parent's, so the parent must be a small one.
WATCHER_SCRIPT = """
import resource, subprocess, sys

subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def cost(arguments: Sequence[str], bytecode: str) -> list[float]:
    """The CPU seconds and peak bytes of a Python process. Both sides may cache their bytecode."""
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", WATCHER_SCRIPT, sys.executable, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise RuntimeError(result.stderr)
    return [float(field) for field in result.stdout.split()]


def print_startup(match: str, backend: str, rounds: int) -> None:
    def rows(folder: str) -> Iterator[list[str]]:
        for name in names:
            model, source = str(PUBLISHED / f"{name}.tflite"), str(Path(folder, "input.npy"))
            with np.load(PUBLISHED / f"{name}.npz") as case:
                np.save(source, case["input_0"])
            commands = (
                ["-m", "tfl_run", "run", model, "--input", source, "--backend", backend],
                ["-c", LITERT_SCRIPT, model, source],
            )
            costs = [[cost(c, folder) for c in commands] for _ in range(max(rounds // 3, 2))]
            seconds, peaks = np.min(costs, axis=0).T
            yield [
                f"`{name}`",
                *map(milliseconds, seconds),
                f"{seconds[0] / seconds[1]:.2f}",
                *(f"{peak / 1e6:.0f}" for peak in peaks),
                f"{peaks[0] / peaks[1]:.2f}",
            ]

    if names := [name for name in MODELS if match in name]:
        header = ["Model", "tfl-run, ms", "LiteRT", "ratio", "tfl-run, peak MB", "LiteRT", "ratio"]
        with tempfile.TemporaryDirectory() as folder:
            print_table("One run as a whole process", header, rows(folder))
