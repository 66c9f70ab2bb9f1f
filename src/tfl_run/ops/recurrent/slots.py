"""Which of an RNN's or LSTM's many inputs is which, and the shapes that they must have."""

from dataclasses import dataclass

from tfl_run.errors import InvalidModel
from tfl_run.ops.node import Node

Positions = tuple[int, ...]


@dataclass(frozen=True)
class Slots:
    """The positions of one direction's tensors. Most kinds have one tensor for each gate."""

    input_weights: Positions
    recurrent_weights: Positions
    biases: Positions
    states: Positions
    """The previous output, then an LSTM's cell state."""
    aux_weights: Positions = ()
    peepholes: Positions = ()
    norm_weights: Positions = ()
    projection: Positions = ()
    """The weights, then the bias."""

    def units(self, node: Node) -> int:
        """The size of each gate."""
        weights = node.inputs[self.input_weights[0]].require(rank=2)
        if weights.shape[0] == 0:
            raise InvalidModel(f"{weights} has shape {list(weights.shape)}, which leaves no units")
        return weights.shape[0]

    def width(self, node: Node) -> int:
        """The size of the output."""
        if self.projection and (weights := node.inputs.get(self.projection[0])):
            return weights.require(rank=2).shape[0]
        return self.units(node)

    def check_shapes(self, node: Node, features: int, aux_features: int) -> None:
        units, width = self.units(node), self.width(node)
        shapes: dict[int, tuple[int, ...]] = {
            **dict.fromkeys(self.input_weights, (units, features)),
            **dict.fromkeys(self.aux_weights, (units, aux_features)),
            **dict.fromkeys(self.biases + self.peepholes + self.norm_weights, (units,)),
            **dict(zip(self.projection, [(width, units), (width,)])),
        }
        for position in self.recurrent_weights:
            is_diagonal = node.inputs[position].rank == 1 and units == width
            shapes[position] = (units,) if is_diagonal else (units, width)
        for position, shape in shapes.items():
            node.inputs[position].require(shape=shape)
