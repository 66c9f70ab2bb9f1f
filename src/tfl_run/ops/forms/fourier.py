"""The discrete Fourier transform."""

import numpy as np

from tfl_run.arrays import Array
from tfl_run.ops.forms.form import Form


class RealFourier(Form):
    """Over the last two axes, which are first cut or filled with zeros to `height` and `width`.
    Along the last, the frequencies past the middle are left out, since they mirror the others."""

    def __init__(self, x: Form, height: int, width: int) -> None:
        super().__init__((*x.shape[:-2], height, width // 2 + 1), np.complex64, x)
        self.height, self.width = height, width

    def evaluate(self, x: Array) -> Array:
        # In float64, like LiteRT: a logarithm often follows, and brings out errors in weak bins.
        height, width = self.height, self.width
        rows = np.fft.rfft(x[..., :height, :width].astype(np.float64), width)
        return (np.fft.fft(rows, height, axis=-2) if height > 1 else rows).astype(np.complex64)
