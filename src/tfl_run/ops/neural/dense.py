"""FULLY_CONNECTED."""

import numpy as np

from tfl_run.arithmetic.hybrid import quantize_rows
from tfl_run.arrays import Array
from tfl_run.ops.activation import fused_activation, real_range
from tfl_run.ops.kernel import Kernel, builtin
from tfl_run.ops.node import Node
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32


@builtin("FULLY_CONNECTED", inputs=(2, 3), types=(FLOAT32,))
class FullyConnected(Kernel):
    def init(self, options: Options) -> None:
        self.low, self.high = real_range(fused_activation(options))
        self.keep_dims = options.flag("keep_num_dims")
        self.asymmetric = options.flag("asymmetric_quantize_inputs")

    def prepare(self, node: Node) -> None:
        x, weights = node.inputs[0], node.inputs[1].require(rank=2)
        units, self.depth = weights.shape
        self.shape = (*(x.shape[:-1] if self.keep_dims else [x.size // self.depth]), units)
        node.resize_output(0, self.shape)
        self.scales = None if weights.type == FLOAT32 else weights.scales
        stored = node.value(1)
        self.matrix = (stored if self.scales is None else stored.view(np.int8)).T.astype(np.float32)

    def invoke(self, x: Array, weights: Array, bias: Array | None) -> Array:
        rows = x.reshape(-1, self.depth)
        if self.scales is None:
            y: Array = rows @ self.matrix
        else:
            steps, scales = quantize_rows(rows, self.asymmetric)
            y = steps @ self.matrix * (scales * self.scales)
        if bias is not None:
            y += bias
        if self.low > -np.inf:
            y.clip(self.low, self.high, out=y)
        return y.reshape(self.shape)
