"""Which subgraphs call which."""

from graphlib import CycleError, TopologicalSorter

from tfl_run.errors import InvalidModel
from tfl_run.limits import Limits
from tfl_run.schema.model import Model, Operator


def called_subgraphs(operator: Operator) -> list[int]:
    """The schema names every option that refers to a subgraph `..._subgraph_index` or so."""
    table = operator.options.table
    if not table.startswith(("If", "While", "Call", "Stable")):
        return []
    called = []
    for name, value in operator.options.items():
        if "subgraph" in name:
            called += value if isinstance(value, list) else [value]
    return called


def check_calls(model: Model, limits: Limits) -> None:
    """Refuse recursion, and nesting past the limit, before any of it is followed."""
    callees = {
        subgraph.index: {index for op in subgraph.operators for index in called_subgraphs(op)}
        for subgraph in model.subgraphs
    }
    try:
        innermost_first = list(TopologicalSorter(callees).static_order())
    except CycleError as error:
        cycle = " -> ".join(map(str, reversed(error.args[1])))
        raise InvalidModel(f"subgraphs call one another without end: {cycle}") from None
    depths: dict[int, int] = {}
    for index in innermost_first:
        if index not in callees:
            raise InvalidModel(f"subgraph {index} is called, but there are only {len(callees)}")
        depths[index] = max((depths[callee] + 1 for callee in callees[index]), default=0)
    limits.check("nesting", max(depths.values()), "the nesting of subgraphs")
