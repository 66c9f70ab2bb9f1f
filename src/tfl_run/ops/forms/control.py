"""What an operator does that calls subgraphs or keeps state.

Such an operator has a plain `invoke`, which is its definition. With one of these beside it, as
`node.control`, a back end can do the same without coming back to Python.
"""

from collections.abc import Sequence
from typing import TypeAlias

from tfl_run.arrays import Shape
from tfl_run.records import Record


class Inline(Record):
    subgraph: int
    donated: Shape


class Branch(Record):
    """The first input is the index of the subgraph to call. One out of range picks the last."""

    subgraphs: Sequence[int]


class Loop(Record):
    condition: int
    body: int


class Read(Record):
    key: str


class Assign(Record):
    key: str


class Once(Record):
    """It does nothing when the state has this key."""

    key: str


Control: TypeAlias = Inline | Branch | Loop | Read | Assign | Once
