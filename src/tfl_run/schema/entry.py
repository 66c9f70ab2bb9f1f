"""The inputs and outputs of a model, under the names that its users know them by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from tfl_run.errors import InvalidInput
from tfl_run.schema.model import Model, Subgraph, Tensor


@dataclass(frozen=True, eq=False)
class Entry:
    """Tensors stand in the subgraph's order, under a signature's names where it gives them."""

    subgraph: Subgraph
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    key: str | None = None

    def input_name(self, name: str) -> str:
        """An input answers to its tensor's own name, too."""
        if name in self.inputs:
            return name
        for known, tensor in self.inputs.items():
            if tensor.name == name:
                return known
        raise InvalidInput(f"there is no input '{name}'; the model has {quoted(list(self.inputs))}")


def find_entry(model: Model, key: str | None = None) -> Entry:
    """The signature `key`, or else the main subgraph."""
    for signature in model.signatures:
        if signature.key == key or (key is None and signature.subgraph == 0):
            subgraph = model.subgraphs[signature.subgraph]
            return _entry(subgraph, signature.inputs, signature.outputs, signature.key)
    if key is not None:
        keys = quoted([signature.key for signature in model.signatures])
        raise InvalidInput(f"there is no signature '{key}'; the model has {keys}")
    return _entry(model.subgraphs[0], {}, {}, None)


def quoted(names: Sequence[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "none"


def _entry(
    subgraph: Subgraph, inputs: Mapping[str, int], outputs: Mapping[str, int], key: str | None
) -> Entry:
    return Entry(
        subgraph,
        _named(subgraph, subgraph.inputs, inputs, "input"),
        _named(subgraph, subgraph.outputs, outputs, "output"),
        key,
    )


def _named(
    subgraph: Subgraph, indices: Sequence[int], aliases: Mapping[str, int], role: str
) -> Mapping[str, Tensor]:
    """Exactly one name for each position: the format lets names be empty or repeat."""
    unused: dict[int, list[str]] = {}
    for alias, index in aliases.items():
        unused.setdefault(index, []).append(alias)
    named: dict[str, Tensor] = {}
    for position, index in enumerate(indices):
        tensor = subgraph.tensors[index]
        name = unused[index].pop(0) if unused.get(index) else tensor.name
        name = name or f"{role}_{position}"
        while name in named:
            name = f"{name}_{position}"
        named[name] = tensor
    return MappingProxyType(named)
