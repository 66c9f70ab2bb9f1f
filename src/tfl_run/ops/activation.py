"""The activation that many operators apply to their result, as a clamp."""

import numpy as np

from tfl_run.arithmetic.rounding import round_half_away
from tfl_run.errors import UnsupportedOp
from tfl_run.ops.node import TensorSpec
from tfl_run.schema.options import Options

_RANGES = {
    "NONE": (-np.inf, np.inf),
    "RELU": (0.0, np.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
}


def fused_activation(options: Options) -> str:
    return options.text("fused_activation_function", "NONE")


def real_range(activation: str) -> tuple[float, float]:
    if activation not in _RANGES:
        raise UnsupportedOp(f"the fused activation {activation} is not available here")
    return _RANGES[activation]


def quantized_range(activation: str, output: TensorSpec) -> tuple[int, int]:
    """The clamp in the output's stored values."""
    return range_in_steps(real_range(activation), output)


def range_in_steps(real: tuple[float, float], output: TensorSpec) -> tuple[int, int]:
    bounds = np.iinfo(output.dtype)
    steps = round_half_away(np.array(real, np.float32) / np.float32(output.scale))
    low, high = np.clip(steps.astype(np.float64) + output.zero_point, bounds.min, bounds.max)
    return int(low), int(high)
