"""How long a model takes, how much memory it needs, and which operators account for the time."""

import sys
import time
import tracemalloc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfl_run.arrays import Array
from tfl_run.interpreter.program import Program
from tfl_run.interpreter.session import Session
from tfl_run.interpreter.step import Invoke, Step
from tfl_run.ops.node import TensorSpec
from tfl_run.schema.model import Subgraph

_FEWEST_RUNS, _MOST_RUNS, _MOST_OBSERVED_RUNS = 5, 10_000, 50


@dataclass
class OperatorCost:
    """For one run, on average. An operator that calls a subgraph is not charged for its time."""

    subgraph: int
    op_index: int
    op: str
    backend: str
    milliseconds: float = 0
    share: float = 0
    multiply_adds: int = 0


@dataclass(frozen=True)
class Profile:
    runs: int
    first_run_ms: float
    """It includes preparing the kernels, and is left out of the rest."""
    latency_ms: dict[str, float]
    peak_run_bytes: int
    """The most that one run's arrays take at a time, without weights."""
    peak_process_bytes: int | None
    operators: list[OperatorCost]


def profile(
    session: Session, inputs: Sequence[Array], runs: int | None = None, seconds: float = 1.0
) -> Profile:
    """Time `runs` plain runs, or as many as fit in `seconds`; then observed ones, by operator."""
    first = _timed(session, inputs)
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < (runs or _MOST_RUNS):
        if runs is None and len(times) >= _FEWEST_RUNS and time.perf_counter() > deadline:
            break
        times.append(_timed(session, inputs))
    peak_process = _peak_resident_bytes()
    names = ("min", "p50", "p90", "p99", "max")
    latency = dict(zip(names, np.percentile(times, [0, 50, 90, 99, 100]).tolist()))
    return Profile(
        runs=len(times),
        first_run_ms=first,
        latency_ms={**latency, "mean": sum(times) / len(times)},
        peak_run_bytes=_peak_run_bytes(session, inputs),
        peak_process_bytes=peak_process,
        operators=_operator_costs(session, inputs, min(len(times), _MOST_OBSERVED_RUNS)),
    )


def _timed(session: Session, inputs: Sequence[Array]) -> float:
    start = time.perf_counter()
    session.run(inputs)
    return (time.perf_counter() - start) * 1000


def _peak_run_bytes(session: Session, inputs: Sequence[Array]) -> int:
    tracemalloc.start()
    try:
        session.run(inputs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _peak_resident_bytes() -> int | None:
    try:
        import resource
    except ImportError:  # Windows, and the browser
        return None
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def _operator_costs(session: Session, inputs: Sequence[Array], runs: int) -> list[OperatorCost]:
    costs: dict[tuple[int, int], OperatorCost] = {}
    inner_seconds = [0.0]  # for each operator that is running: the time of those it has called

    def cost_of(subgraph: Subgraph, step: Step) -> OperatorCost:
        place = subgraph.index, step.operator.index
        return costs.setdefault(place, OperatorCost(*place, step.operator.name, step.backend))

    def count(subgraph: Subgraph, step: Step, invoke: Invoke) -> Invoke:
        def counting(*values: Any) -> Any:
            results = invoke(*values)
            work = _multiply_adds(session.program, subgraph, step, values)
            cost_of(subgraph, step).multiply_adds += work
            return results

        return counting

    def clock(subgraph: Subgraph, step: Step, invoke: Invoke) -> Invoke:
        cost = cost_of(subgraph, step)

        def timing(*values: Any) -> Any:
            inner_seconds.append(0.0)
            start = time.perf_counter()
            results = invoke(*values)
            elapsed = time.perf_counter() - start
            cost.milliseconds += (elapsed - inner_seconds.pop()) * 1000 / runs
            inner_seconds[-1] += elapsed
            return results

        return invoke if step.backend == "constant" else timing

    session.run(inputs, [count])  # which also warms up the operator-by-operator path
    for _ in range(runs):
        session.run(inputs, [clock])
    total = sum(cost.milliseconds for cost in costs.values())
    for cost in costs.values():
        cost.share = cost.milliseconds / total if total else 0
    return [costs[place] for place in sorted(costs)]


def _multiply_adds(program: Program, subgraph: Subgraph, step: Step, values: Sequence[Any]) -> int:
    """Kernels with weights count their own, in `prepare`."""
    kernel = step.kernel
    binding = program.routines[subgraph.index].bindings[step.operator.index]
    if kernel is None and binding.trusted and step.backend != "constant":  # prepared at run time
        specs = [
            None if value is None else TensorSpec(subgraph.tensors[index], value.shape, value)
            for index, value in zip(binding.inputs, values)
        ]
        prepared, _ = binding.prepare(specs)
        kernel = prepared.kernel if prepared else None
    return int(getattr(kernel, "multiply_adds", 0))
