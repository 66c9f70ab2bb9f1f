"""Spectrograms: the Fourier transform of each row, and the parts of complex numbers."""

import numpy as np

from tfl_run.jit.codegen.ir import F32, F64, I64, Index, Value
from tfl_run.jit.codegen.kernel import Emitter, Launch, Machine, Operand, lanes_for, require
from tfl_run.ops.forms.fourier import RealFourier
from tfl_run.ops.forms.map import Map

PARTS = np.real, np.imag, np.abs
_WIDEST = 2**16  # which bounds the tables and the scratch space


def transform(form: RealFourier, machine: Machine) -> Launch:
    """Cooley and Tukey's, in place and in float64, with a row in each lane. The samples start at
    their places with the bits reversed, and each stage joins two transforms a and b of n points
    into one of 2n, whose points k and k + n are a[k] +- exp(-i pi k / n) b[k]."""
    (x,), width, bins = form.operands, form.width, form.shape[-1]
    require(form.height == 1 and 1 < width <= _WIDEST and width.bit_count() == 1)
    places, rows = np.zeros(1, I64), form.size // bins
    while len(places) < width:
        places = np.concatenate([2 * places, 2 * places + 1])
    code, lanes = Emitter(machine.target), lanes_for(rows, machine.target.lanes // 2)
    source, to = code.buffer(Operand(0, F32)), code.buffer(Operand(1, form.dtype)).view(F32)
    place_of = code.buffer(places)
    turns = code.buffer(np.exp(-2j * np.pi * np.arange(width // 2) / width).view(F64))
    points, zero = code.scratch(F64, 2 * width * lanes), code.constant(0, F64, lanes)
    size, stride, given = map(code.size, (width, x.size // rows, min(x.shape[-1], width)))

    def get(point: Index) -> list[Value]:
        return [(points + point * (2 * lanes) + part * lanes).load(lanes) for part in range(2)]

    def put(point: Index, real: Value, imaginary: Value) -> None:
        for part, value in enumerate((real, imaginary)):
            (points + point * (2 * lanes) + part * lanes).store(value)

    for first in code.cover(code.size(rows), lanes):
        for i in code.loop(size):
            put(i, zero, zero)
        for i in code.loop(given):
            samples = [(source + stride * (first + lane) + i).load() for lane in range(lanes)]
            put((place_of + i).load(), Value.joined(*samples).astype(F64), zero)
        for stage in code.loop(code.size(width.bit_length() - 1)):
            n = code.index(1) << stage
            for pair in map(code.index, code.loop(size >> 1)):
                k = pair & n - 1
                cos, sin = ((turns + k * (size >> stage) + part).load() for part in range(2))
                (a_re, a_im), (b_re, b_im) = get(a := pair * 2 - k), get(a + n)
                re, im = b_re * cos - b_im * sin, b_re * sin + b_im * cos
                put(a, a_re + re, a_im + im)
                put(a + n, a_re - re, a_im - im)
        for i in code.loop(count := code.size(bins)):
            re, im = (part.astype(F32) for part in get(i))
            for lane in range(lanes):
                number = re.pick([lane]).joined(im.pick([lane]))
                (to + (count * (first + lane) + i) * 2).store(number)
    return code.launch()


def part(form: Map, machine: Machine) -> Launch:
    """One of `PARTS`, of complex64. In float64 no square overflows."""
    code, lanes = Emitter(machine.target), lanes_for(form.size, machine.target.lanes)
    source = code.buffer(Operand(0, form.operands[0].dtype)).view(F32)
    to = code.buffer(Operand(1, F32))
    for at in code.cover(code.size(form.size), lanes):
        pairs = (source + at * 2).load(2 * lanes)
        re, im = (pairs.pick(range(first, 2 * lanes, 2)) for first in range(2))
        if form.function is np.abs:
            a, b = (each.astype(F64) * each.astype(F64) for each in (re, im))
            infinite = a.equals(np.inf) | b.equals(np.inf)  # even beside a NaN
            re = a.like(np.inf).where(infinite, a + b).intrinsic("sqrt").astype(F32)
        (to + at).store(im if form.function is np.imag else re)
    return code.launch()
