"""Bilinear resizing."""

from typing import Any

import numpy as np

from tfl_run.jit.codegen import fixed_point
from tfl_run.jit.codegen.ir import F32, F64, I32, U8
from tfl_run.jit.codegen.kernel import Emitter, Launch, Machine, Operand, lanes_for
from tfl_run.ops.forms.gather import ResizeBilinear


def launches(resize: ResizeBilinear, machine: Machine) -> list[Launch]:
    (x,), (batch, height, width, depth) = resize.operands, resize.shape
    lanes = lanes_for(depth, machine.target.lanes)
    tasks = min(machine.tasks_for(resize.size), batch * height)
    dtype = F64 if x.dtype.kind == "i" else F32  # which holds those sums exactly

    code = Emitter(machine.target)
    source, to = code.buffer(Operand(0, x.dtype)), code.buffer(Operand(1, x.dtype))
    rows, columns = (
        code.buffer(np.stack(axis[:2], 1).astype(np.int64) * stride)
        for axis, stride in ((resize.rows, x.shape[2] * depth), (resize.columns, depth))
    )
    down, across = (
        code.buffer(np.stack(a[2:], 1).astype(dtype)) for a in (resize.rows, resize.columns)
    )
    lines, pixels, image_size = map(code.size, (height, width, x.size // batch))
    step = depth if depth == lanes else code.size(depth)
    for line in map(code.index, code.own_part(batch * height, tasks)):
        image, row = source + line // lines * image_size, line % lines
        starts = [
            (image + (rows + (2 * row + i)).load(), (down + (2 * row + i)).load()) for i in range(2)
        ]
        for column in code.loop(pixels):
            corners = [
                (
                    start + (columns + (2 * column + j)).load(),
                    vertical,
                    (across + (2 * column + j)).load(),
                )
                for j in range(2)
                for start, vertical in starts
            ]
            for at in code.cover(step, lanes):
                total: Any = None
                for start, v, h in corners:
                    value = (start + at).load(lanes).astype(dtype)
                    if total is None or x.dtype == U8:  # whose rounding the definition fixes
                        term = value * v * h
                        total = total + term if total else term
                    else:
                        total = value.intrinsic("fmuladd", v * h, total)
                if x.dtype != F32:
                    total = (
                        (total + 0.5).astype(I32)
                        if x.dtype == U8
                        else fixed_point.round_half_away(total)
                    )
                (to + ((line * pixels + column) * step + at)).store(total.astype(x.dtype))
    return [code.launch(tasks)]
