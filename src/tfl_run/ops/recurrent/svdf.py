"""SVDF: a convolution over time whose filters are sums of `rank` products of two vectors.

Each call weights the input into one value for each filter and pushes it into that filter's memory.
A unit's output is its filters' memories, weighted over time and added up.
"""

import numpy as np

from tfl_run.arithmetic.fixed_point import wide
from tfl_run.arithmetic.rounding import clamp
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, UnsupportedOp
from tfl_run.ops.activation import fused_activation
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node
from tfl_run.ops.recurrent.activation import activation_function
from tfl_run.ops.recurrent.rescaler import Rescaler
from tfl_run.ops.recurrent.weights import FloatWeights, IntegerWeights, real_values
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT8, INT16, INT32

_FEATURE_WEIGHTS, _TIME_WEIGHTS, _BIAS, _STATE = 1, 2, 3, 4
Results = tuple[Array, Array]


@builtin("SVDF", inputs=(5, 5), types=(FLOAT32, INT8))
class Svdf(Kernel):
    def init(self, options: Options) -> None:
        self.rank = options.integer("rank", minimum=1)
        self.activation = fused_activation(options)
        self.asymmetric = options.flag("asymmetric_quantize_inputs")

    def prepare(self, node: Node) -> None:
        x = node.inputs[0].require(rank=2)
        time_weights = node.inputs[_TIME_WEIGHTS].require(rank=2)
        (batch, features), (filters, memory) = x.shape, time_weights.shape
        if filters % self.rank or memory == 0:
            raise InvalidModel(
                f"{time_weights} has shape {[filters, memory]}; it needs a multiple of the rank, "
                f"{self.rank}, as its rows, and at least one column"
            )
        units = filters // self.rank
        node.inputs[_FEATURE_WEIGHTS].require(shape=(filters, features))
        node.inputs[_STATE].require(shape=(batch, filters * memory))
        if bias := node.inputs.get(_BIAS):
            bias.require(shape=(units,), type=FLOAT32 if x.type == FLOAT32 else INT32)
        node.outputs[0].require(type=x.type)
        node.resize_output(0, (batch, units))
        node.update_input(_STATE)
        self.by_filter = batch, filters, memory
        self.by_unit = batch, units, self.rank * memory
        if x.type == FLOAT32:
            self._prepare_float(node)
        else:
            self._prepare_integer(node)

    def _prepare_float(self, node: Node) -> None:
        node.inputs[_STATE].require(type=FLOAT32)
        self.activate = activation_function(self.activation)
        self.float_weights = FloatWeights(node, [_FEATURE_WEIGHTS], self.asymmetric)
        self.time_weights = real_values(node, _TIME_WEIGHTS).reshape(self.by_unit[1:])
        self.invoke = self._float

    def _prepare_integer(self, node: Node) -> None:
        """Neither runtime applies the RELU: the converter puts it into the output's range."""
        if self.activation not in ("RELU", "NONE"):
            raise UnsupportedOp(f"the fused activation {self.activation} is not available on int8")
        x, output = node.inputs[0], node.outputs[0]
        weights = node.inputs[_FEATURE_WEIGHTS].require(type=INT8)
        state = node.inputs[_STATE].require(type=(INT16, INT8))
        time_weights = node.inputs[_TIME_WEIGHTS].require(type=state.type)
        self.to_state = Rescaler(x.scale * weights.scale / state.scale, weights)
        self.to_output = Rescaler(state.scale * time_weights.scale / output.scale, time_weights)
        # An int8 state is TFLite Micro's form. LiteRT takes every state for symmetric int16.
        is_micro = state.type == INT8 or node.rounding == "micro"
        self.state_zero_point = state.zero_point if is_micro else 0
        self.state_range = np.iinfo(state.dtype).min, np.iinfo(state.dtype).max
        self.output_zero_point = output.zero_point
        self.integer_weights = IntegerWeights(node, [_FEATURE_WEIGHTS], x.zero_point)
        self.time_weights = node.value(_TIME_WEIGHTS).astype(np.int32).reshape(self.by_unit[1:])
        self.invoke = self._integer

    def _float(self, x: Array, _: Array, __: Array, bias: Array | None, state: Array) -> Results:
        state = self._pushed(state, self.float_weights(x))
        return self.activate(self._over_time(state, bias)), state

    def _integer(self, x: Array, _: Array, __: Array, bias: Array | None, state: Array) -> Results:
        newest = clamp(self.to_state(self.integer_weights(x)), *self.state_range)
        state = self._pushed(state, newest + self.state_zero_point)
        sums = self._over_time(np.subtract(state, self.state_zero_point, dtype=np.int32), bias)
        steps = self.to_output(wide(sums)) + self.output_zero_point
        return clamp(steps, -128, 127).astype(np.int8), state

    def _pushed(self, state: Array, newest: Array) -> Array:
        """All memories move down by one. What spills into a neighbour is then overwritten."""
        pushed = np.empty_like(state, order="C")
        pushed[:, :-1] = state[:, 1:]
        pushed.reshape(self.by_filter)[:, :, -1] = newest
        return pushed

    def _over_time(self, state: Array, bias: Array | None) -> Array:
        """Integer sums wrap at 32 bits, as LiteRT's do."""
        sums: Array = np.einsum("but,ut->bu", state.reshape(self.by_unit), self.time_weights)
        return sums if bias is None else sums + bias
