"""How people name operators and tensors: in what they type, and in what they are shown."""

import re
from collections import Counter
from fnmatch import fnmatchcase
from typing import TypeAlias
from weakref import WeakKeyDictionary

from tfl_run.errors import InvalidInput
from tfl_run.schema.entry import Entry
from tfl_run.schema.model import Model, Subgraph, Tensor

TensorKey: TypeAlias = str | int

# What frameworks call the layer behind an operator, where that is not the operator's own name.
_LAYER_WORDS = {
    "FULLY_CONNECTED": "linear|dense|matmul",
    "BATCH_MATMUL": "matmul",
    "CONV_2D": "conv",
    "DEPTHWISE_CONV_2D": "depthwise|conv",
    "TRANSPOSE_CONV": "conv",
}
_PYTHON_MODULE = r"(?<![^/])(?:[a-z_<][\w<>]*\.){2,}(?=[A-Z])"  # torch.nn.modules.
_own_names: WeakKeyDictionary[Subgraph, dict[int, str]] = WeakKeyDictionary()


def operator_label(subgraph: int, op_index: int) -> str:
    """The operator's index, after its subgraph's if that is not the main one."""
    return f"{subgraph}:{op_index}" if subgraph else str(op_index)


def matching_tensors(model: Model, entry: Entry, key: TensorKey) -> list[tuple[Subgraph, Tensor]]:
    """A key is an index in the subgraph that is run, SUBGRAPH:INDEX, a name, or else a glob."""
    text, main = str(key), entry.subgraph
    every = [(graph, tensor) for graph in model.subgraphs for tensor in graph.tensors]
    ports = [(name, main, t) for name, t in (*entry.inputs.items(), *entry.outputs.items())]
    named = [(t.name, graph, t) for graph, t in every] + ports
    found = (
        [(main, t) for t in main.tensors if str(t.index) == text]
        or [(graph, t) for name, graph, t in named if name == text]
        or [(graph, t) for graph, t in every if f"{graph.index}:{t.index}" == text]
        or [(graph, t) for name, graph, t in named if fnmatchcase(name, text)]
        or [(graph, t) for graph, t in every if fnmatchcase(own_name(graph, t), text)]
    )
    if not found:
        raise InvalidInput(f"no tensor matches '{key}'; `tfl-run inspect` lists them")
    return list(dict.fromkeys(found))


def own_name(subgraph: Subgraph, tensor: Tensor) -> str:
    """The part of a tensor's name that belongs to the operator that makes it.

    A converter joins with ";" the names of all that it fused, and of whatever shared a constant
    with it. The part to show names a layer of the operator's kind, and is the one that the fewest
    other such operators have.
    """
    if subgraph not in _own_names:
        _own_names[subgraph] = _choose_parts(subgraph)
    return _own_names[subgraph].get(tensor.index) or _parts(tensor.name)[0]


def _choose_parts(subgraph: Subgraph) -> dict[int, str]:
    made = [
        (index, operator.name, _parts(subgraph.tensors[index].name))
        for operator in subgraph.operators
        for index in operator.outputs
    ]
    sharers = Counter((op, stem) for _, op, parts in made for stem in set(map(_stem, parts)))

    def choose(op: str, parts: list[str]) -> str:
        word = _LAYER_WORDS.get(op) or re.escape(op.replace("_", ""))
        of_its_kind = [p for p in parts if re.search(word, p.rpartition("/")[2], re.IGNORECASE)]
        return min(of_its_kind or parts, key=lambda part: sharers[op, _stem(part)])

    return {index: choose(op, parts) for index, op, parts in made}


def _parts(name: str) -> list[str]:
    """Without the bare numbers that keep names apart, and without Python's module paths."""
    parts = [part for part in name.split(";") if "/" in part]
    return [re.sub(_PYTHON_MODULE, "", part) for part in parts] or [name]


def _stem(part: str) -> str:
    """TensorFlow's converter numbers a repeated name: "conv/Conv2D" and "conv/Conv2D1"."""
    return re.sub(r"(/[A-Za-z2]+[A-Za-z])\d+$", r"\1", part)
