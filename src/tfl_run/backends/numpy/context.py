"""What the lowering of one form may ask about the forms around it, and about the model."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfl_run.arrays import Array
from tfl_run.backends.fingerprint import Shared
from tfl_run.backends.rewriting import fixed_forms, value_of
from tfl_run.caching import cached_property
from tfl_run.ops.forms.form import Form, in_order
from tfl_run.ops.node import Node

SMALL_WEIGHTS = 2**18  # these are copied to the layout that BLAS packs fastest

# Integer weights are either copied to floats once, or widened in each run, which is slower. A small
# model can afford larger copies.
_LARGEST_COPY, _LARGEST_COPY_IN_SMALL_MODEL, _SMALL_MODEL = 2**16, 2**20, 2**23


class LoweringContext:
    """For `results`, which are a node's forms or those of one step of its scan."""

    def __init__(
        self, node: Node, results: Sequence[Form], shared: Shared, model_bytes: int
    ) -> None:
        self.node, self.results, self.shared, self.model_bytes = node, results, shared, model_bytes
        self._forms = in_order(results)
        self.fixed = fixed_forms(self._forms)
        self.fixed.difference_update(results)  # a result may be large, so it is made fast

    @cached_property
    def readers(self) -> Counter[Form]:
        return Counter([*self.results, *(x for form in self._forms for x in form.operands)])

    def constant(self, form: Form) -> Array:
        """The value of a fixed form."""
        return self.shared(value_of, form) if form.value is None else form.value

    def stays_stored(self, weights: Form) -> bool:
        largest = _LARGEST_COPY_IN_SMALL_MODEL if self.model_bytes < _SMALL_MODEL else _LARGEST_COPY
        return weights.dtype != np.float32 and weights.size >= largest
