"""Layers: on a replay, or else as matrix products."""

from collections.abc import Sequence

import numpy as np

from tfl_run.alignment import aligned
from tfl_run.arithmetic.requantization import Requantization
from tfl_run.arrays import Array
from tfl_run.backends.numpy.accumulation import accumulation_for
from tfl_run.backends.numpy.context import SMALL_WEIGHTS, LoweringContext
from tfl_run.backends.numpy.epilogues import Epilogue, Epilogues, FloatEpilogue, integer_epilogues
from tfl_run.backends.numpy.integer_gemm import integer_weights
from tfl_run.backends.numpy.pools import Pooling
from tfl_run.backends.numpy.replay import Replay, Stage
from tfl_run.interpreter.step import Invoke
from tfl_run.ops.forms.form import Form
from tfl_run.ops.forms.linear import Linear
from tfl_run.ops.forms.pool import Pool


def lowered(form: Linear | Pool, context: LoweringContext) -> tuple[Invoke, Sequence[Form]]:
    x = form.operands[0]
    if not (x.size and form.size):
        return form.evaluate, form.operands
    if stage := stage_of(form, context):
        return Replay([stage], x.shape, x.dtype, form.dtype), [x]
    from tfl_run.backends.numpy.matmul import float_ending, hybrid, matrix_layer

    assert isinstance(form, Linear)
    if not form.window:
        return matrix_layer(form, context)
    accumulate = Replay([_stage(form, context)], x.shape, x.dtype, np.float32)
    return hybrid(form, accumulate, float_ending(form)), [x]


def stage_of(form: Linear | Pool, context: LoweringContext) -> Stage | None:
    """For a layer that a replay can hold from its input to its result."""
    if isinstance(form, Pool):
        return Pooling(form)
    weights = form.operands[1]
    is_matrix = weights in context.fixed and weights.rank == 2 and not context.stays_stored(weights)
    if form.epilogue is None or form.hybrid or not (form.window or is_matrix) or not form.depth:
        return None
    return _stage(form, context)


class _Packed:
    """What a layer's plans share."""

    weights: Array
    """[channel, depth]. Large ones keep the file's layout, and mostly its memory."""
    epilogues: Epilogues

    def __init__(self, layer: Linear, stored: Array, is_kept: bool) -> None:
        weights, epilogue = stored.reshape(layer.channels, -1), layer.epilogue
        self.dtype = np.dtype(np.float32)
        if isinstance(epilogue, Requantization):
            ends = np.iinfo(layer.operands[0].dtype)
            # The stored input is multiplied as it is, and its zero point's share joins the bias.
            subtracted = layer.input_zero_point if layer.transposed else 0
            self.dtype, totals, bound = integer_weights(
                weights, layer.weight_zero_point, ends.min - subtracted, ends.max - subtracted
            )
            offsets = (subtracted - layer.input_zero_point) * totals
            offsets = offsets if layer.bias is None else offsets + layer.bias
            self.epilogues = integer_epilogues(epilogue, offsets, bound)
        else:
            ending = Epilogue() if layer.hybrid else FloatEpilogue(layer.bias, epilogue)
            self.epilogues = lambda size: ending
        if layer.hybrid:
            largest = 255 if layer.hybrid.asymmetric else 127
            self.dtype = integer_weights(weights, 0, -largest, largest).dtype
        if not is_kept:
            weights = np.require(weights, self.dtype, ["C", "A"])
            if layer.weight_zero_point:
                weights -= layer.weight_zero_point
            if weights.size <= SMALL_WEIGHTS:
                weights = aligned(weights.T).T
        self.weights = weights


def _stage(layer: Linear, context: LoweringContext) -> Stage:
    x, weights = layer.operands
    is_kept = layer.groups == 1 and not layer.transposed and context.stays_stored(weights)
    key = [weights, x.dtype, layer.bias, layer.epilogue, layer.hybrid, layer.transposed]
    key += layer.input_zero_point, layer.weight_zero_point, is_kept
    packed = context.shared(_Packed, layer, context.constant(weights), is_kept, key=key)
    stage = accumulation_for(layer)(
        context.node, layer, packed.weights, packed.dtype, packed.epilogues(layer.size)
    )
    vars(stage)["packed"] = packed  # other plans find it for as long as this one lives
    return stage
