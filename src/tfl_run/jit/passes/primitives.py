"""The forms that only native code has, and blocks of forms in the order in which they run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tfl_run.arrays import Array
from tfl_run.jit.codegen.conv.epilogues import Follower
from tfl_run.jit.codegen.conv.filters import Filters
from tfl_run.jit.codegen.elementwise import Expression
from tfl_run.jit.codegen.gemm import Weights
from tfl_run.jit.codegen.kernel import Launch
from tfl_run.ops.forms.form import Form
from tfl_run.ops.forms.linear import Linear


class Argument(Form):
    """A value that comes from outside its block."""

    is_donated = False
    """Whether the block may overwrite it."""


class Elementwise(Form):
    """A Map whose function can write its own code."""

    reach = float("inf")
    """No result is further from 0."""

    def __init__(self, like: Form, expression: Expression) -> None:
        super().__init__(like.shape, like.dtype, *like.operands)
        self.expression = expression


class Copy(Form):
    def __init__(self, x: Form) -> None:
        super().__init__(x.shape, x.dtype, x)


class Concat(Form):
    """Its operands are copies, each written into its own box."""

    fill: Array | None = None
    """The value of all but the first, if they are its padding."""

    def __init__(self, like: Form, parts: Sequence[tuple[Form, Sequence[slice]]]) -> None:
        super().__init__(like.shape, like.dtype, *(part for part, _ in parts))
        self.boxes = [box for _, box in parts]


class Lookup(Form):
    """A table with an entry for each value of an 8 or 16-bit `index`, by its bits."""

    def __init__(self, index: Form, table: Any) -> None:
        super().__init__(index.shape, table.dtype, index)
        self.table = table


class KernelCall(Form):
    """A form whose `launches` are for its exact shapes, on a contiguous input and result."""

    def __init__(self, like: Form, x: Form, launches: Sequence[Launch]) -> None:
        super().__init__(like.shape, like.dtype, x)
        self.launches, self.multiply_adds = launches, like.multiply_adds


class Convolution(Form):
    """`layer` has its shapes and windows. Further operands are those of the `followers`."""

    followers: tuple[Follower, ...] = ()

    def __init__(self, layer: Linear, x: Form, filters: Filters) -> None:
        super().__init__(layer.shape, layer.dtype, x)
        self.layer, self.filters, self.multiply_adds = layer, filters, layer.multiply_adds


class MatMul(Form):
    """The accumulators of a dense layer. The operands are its packed input, its weights as they
    are stored, and any scales of blocks. `vectors` make a panel; without any it takes `dots`."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        operands: Sequence[Form],
        weights: Weights,
        vectors: int,
        is_packed: bool,
    ) -> None:
        super().__init__(shape, dtype, *operands)
        self.weights, self.vectors, self.is_packed = weights, vectors, is_packed
        self.multiply_adds = self.size * operands[0].shape[-1]


@dataclass
class Block:
    parameters: list[Form] = field(default_factory=list)
    forms: list[Form] = field(default_factory=list)
    """Each after its operands."""
    results: list[Form] = field(default_factory=list)


class Nested(Form):
    """It runs `blocks`, whose parameters stand for its operands. `Result` picks what it gives."""

    def __init__(
        self, blocks: Sequence[Block], operands: Sequence[Form], detail: Any = None
    ) -> None:
        super().__init__((), bool, *operands)
        self.blocks, self.detail = blocks, detail


class While(Nested):
    """A condition and a body. `detail` is the loop's place, for a message."""


class Switch(Nested):
    """The first operand picks a block, which gets the others. One out of range picks the last."""


class ScanLoop(Nested):
    """A `Scan`. `detail` has its times."""
