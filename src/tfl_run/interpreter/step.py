"""The unit that a plan is made of, and the two ways to extend a plan."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from tfl_run.ops.kernel import Kernel
from tfl_run.ops.node import Node
from tfl_run.schema.model import Operator, Subgraph

Invoke: TypeAlias = Callable[..., Any]


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    """A function from the tensors at `inputs` to those at `outputs`, on the kernel contract.

    `outputs` are the operator's own, then any variable tensors that it updates.
    """

    operator: Operator
    invoke: Invoke
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    takes_call: bool = False
    node: Node | None = None
    """With `kernel`: what `prepare` saw and made. None when that is left to run time."""
    kernel: Kernel | None = None
    backend: str = "numpy"
    """What runs it. "constant" is for outputs that were worked out while planning."""
    merged: tuple[Operator, ...] = ()
    """Every operator that it runs, when a back end has made one step of several."""


class Backend(Protocol):
    def __call__(self, steps: Sequence[Step], needed: Collection[int]) -> Sequence[Step]:
        """Steps that give the same values for the tensors in `needed`, only faster."""


class Observer(Protocol):
    def __call__(self, subgraph: Subgraph, step: Step, invoke: Invoke, /) -> Invoke:
        """Wrap one operator's `invoke` for one run. The first observer is the innermost.

        Every operator is observed, in every subgraph, constant ones too. `invoke` takes the
        values of `step.inputs` and returns a tuple with those of `step.outputs`.
        """
