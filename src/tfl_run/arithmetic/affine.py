"""From quantised values to real ones: real = (stored - zero_point) * scale."""

from typing import Any

import numpy as np

from tfl_run.arrays import Array


def along(parameters: Array, axis: int, rank: int) -> Array:
    """Per-axis scales or zero points, shaped to broadcast against a tensor of this rank."""
    if parameters.size == 1:
        return parameters.reshape(())
    return parameters.reshape([-1 if i == axis else 1 for i in range(rank)])


def dequantize(stored: Array, scale: Any, zero_point: Any) -> Array:
    """float32 values. The product is formed in float64 and then narrowed."""
    steps = np.subtract(stored, zero_point, dtype=np.float64)
    return np.asarray(steps * np.asarray(scale, np.float64)).astype(np.float32)
