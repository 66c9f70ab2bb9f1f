"""The Fourier transform RFFT2D, and the parts of the complex numbers that it gives."""

import numpy as np

from tfl_run.ops.array.operands import sizes
from tfl_run.ops.checks import RANK_2_OR_MORE, settle
from tfl_run.ops.forms.form import Constant, Form
from tfl_run.ops.forms.fourier import RealFourier
from tfl_run.ops.forms.map import Function
from tfl_run.ops.kernel import defines
from tfl_run.ops.math.elementwise import mapped
from tfl_run.ops.node import Node
from tfl_run.schema.types import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT32

_PARTS: dict[str, Function] = {"REAL": np.real, "IMAG": np.imag, "COMPLEX_ABS": np.abs}


@defines("REAL IMAG COMPLEX_ABS", inputs=1, types=(COMPLEX64, COMPLEX128))
def complex_part(node: Node) -> Form:
    part_type = FLOAT32 if node.inputs[0].type == COMPLEX64 else FLOAT64
    return mapped(node, _PARTS[node.name], gives=[part_type])


@defines("RFFT2D", inputs=2, types=(FLOAT32,))
def rfft2d(node: Node) -> Form:
    x = node.inputs[0].require(rank=RANK_2_OR_MORE)
    node.inputs[1].require(type=INT32)
    spectrum = RealFourier(x, *sizes(node, 1, 2, least=1))
    settle(node, COMPLEX64, spectrum.shape)
    node.reserve(spectrum.shape, np.complex128)
    return spectrum if x.size else Constant(np.zeros(spectrum.shape, np.complex64))
