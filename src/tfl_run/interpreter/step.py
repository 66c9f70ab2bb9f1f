"""The unit that a plan is made of, and the way to watch one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from tfl_run.ops.forms.control import Control
from tfl_run.ops.forms.form import Form, in_order
from tfl_run.ops.node import Node
from tfl_run.schema.model import Operator, Subgraph

Invoke: TypeAlias = Callable[..., Any]


@dataclass(eq=False, repr=False, slots=True)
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
    """What `prepare` saw and decided."""
    forms: Sequence[Form] = ()
    """With `control`: what the step does, if its kernel has said so and has no code of its own."""
    control: Control | None = None
    backend: str = "numpy"
    """What runs it. "constant" is for outputs that were worked out while planning."""
    refusal: str = ""
    """Why the chosen back end has left it to its fallback."""
    merged: tuple[Operator, ...] = ()
    """For a step that stands for several operators: all of them. Its `invoke` then takes the
    run's list of values, stores its outputs there, and says itself where an error happened."""

    @property
    def multiply_adds(self) -> int:
        return sum(form.multiply_adds for form in in_order(self.node.forms if self.node else ()))


class Observer(Protocol):
    def __call__(self, subgraph: Subgraph, step: Step, invoke: Invoke, /) -> Invoke:
        """Wrap one operator's `invoke` for one run. The first observer is the innermost.

        Every operator is observed, in every subgraph, constant ones too. `invoke` takes the
        values of `step.inputs` and returns a tuple with those of `step.outputs`.
        """
