"""The executor's own cost, and how load time and memory grow with a model and its input."""

import gc
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from latency import runner
from measuring import PUBLISHED, best_times, milliseconds, print_table

import tfl_run
from tfl_run.schema.builder import SubgraphBuilder
from tfl_run.schema.model import Model
from tfl_run.schema.types import FLOAT32
from tfl_run.schema.writer import write_model

Workload = tuple[bytes, np.ndarray]


def chain(length: int) -> Workload:
    """NEG after NEG on four values: nearly nothing but the executor."""
    builder = SubgraphBuilder()
    tensors = [builder.tensor(FLOAT32, (4,)) for _ in range(length + 1)]
    for source, result in pairwise(tensors):
        builder.operator("NEG", [source], [result])
    subgraph = builder.finish(tensors[:1], tensors[-1:])
    return write_model(Model((subgraph,))), np.ones(4, np.float32)


def resnet(batch: int, height: int, width: int) -> Workload:
    content = (PUBLISHED / "mlperf_resnet_int8.tflite").read_bytes()
    return content, np.ones((batch, height, width, 3), np.int8)


def loaded(workload: Workload, backend: str) -> Callable[[], object]:
    content, x = workload
    return runner(tfl_run.Interpreter(model_content=content, backend=backend), [x])


def load_and_run(workload: Workload, backend: str) -> None:
    loaded(workload, backend)()


def peak_bytes(call: Callable[[], object]) -> int:
    gc.collect()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def print_executor(backend: str, rounds: int) -> None:
    length, workload = 1000, chain(1000)

    def bare() -> None:
        x, negative = workload[1], np.negative
        for _ in range(length):
            x = negative(x)

    times = best_times({"model": loaded(workload, backend), "bare": bare}, rounds)
    row = [times["model"], times["bare"], times["model"] - times["bare"]]
    header = ["Model", "µs a node", "its NumPy call alone", "the executor's share"]
    print_table("The executor", header, [["1,000 NEG", *(f"{t / length * 1e6:.2f}" for t in row)]])


def print_growth(backend: str, rounds: int) -> None:
    pairs = {
        "operators: 600 NEG": (chain(600), chain(6000)),
        "batch: `mlperf_resnet_int8`, 10 images": (resnet(10, 32, 32), resnet(100, 32, 32)),
        "image area: the same, 128 by 128": (resnet(1, 128, 128), resnet(1, 256, 640)),
    }

    def rows() -> Iterator[list[str]]:
        for name, pair in pairs.items():
            calls = {
                k: partial(load_and_run, w, backend) for k, w in zip(("once", "tenfold"), pair)
            }
            times = list(best_times(calls, max(rounds // 6, 2)).values())
            peaks = [peak_bytes(call) for call in calls.values()]
            yield [
                name,
                *map(milliseconds, times),
                f"{times[1] / times[0]:.1f}",
                *(f"{peak / 1e6:.1f}" for peak in peaks),
                f"{peaks[1] / peaks[0]:.1f}",
            ]

    header = ["What grows, and from where", "ms", "tenfold", "ratio", "peak MB", "tenfold", "ratio"]
    print_table("Loading and one run, at ten times the size", header, rows())
