"""Pools. Those of other shapes share their code."""

from tfl_run.arithmetic.windows import Axis
from tfl_run.jit.codegen import fixed_point
from tfl_run.jit.codegen.ir import F32, F64, I32, Index, Value
from tfl_run.jit.codegen.kernel import Emitter, Launch, Machine, Operand, lanes_for, require
from tfl_run.ops.forms.pool import Pool

_MOST_OVERLAP = 64  # windows over one pixel; NumPy pools axis by axis, which then wins


def launches(pool: Pool, machine: Machine) -> list[Launch]:
    (x,), y, (down, across), area = pool.operands, pool, pool.window, pool.area
    require(x.dtype == F32 or (x.dtype.kind != "f" and area * 256**x.dtype.itemsize < 2**31))
    require(y.size * area <= _MOST_OVERLAP * x.size)
    depth, output_rows = x.shape[3], y.shape[0] * y.shape[1]
    lanes, is_max = lanes_for(depth, 4 * machine.target.lanes), pool.statistic == "max"
    tasks = min(machine.tasks_for(y.size * area // 8), output_rows)
    dtype = x.dtype if is_max or x.dtype == F32 else I32

    code = Emitter(machine.target)
    source, to = code.buffer(Operand(0, x.dtype)), code.buffer(Operand(1, y.dtype))
    height, width, input_width, image_size = map(
        code.size, (*y.shape[1:3], x.shape[2], x.size // x.shape[0])
    )
    step = depth if depth == lanes else code.size(depth)
    for row in map(code.index, code.own_part(output_rows, tasks)):
        image = source + row // height * image_size
        top, bottom = _inside(code, down, row % height)
        for column in code.loop(width):
            left, right = _inside(code, across, column)
            for channel in code.cover(step, lanes):
                total = [code.constant(pool.low if is_max else 0, dtype, lanes)]
                for i in code.loop(bottom, total, top):
                    for j in code.loop(right, total, left):
                        at = (i * input_width + j) * step + channel
                        value = (image + at).load(lanes).astype(dtype)
                        total[0] = total[0].at_least(value) if is_max else total[0] + value
                result = total[0] if is_max else _average(total[0], (bottom - top) * (right - left))
                at = (row * width + column) * step + channel
                (to + at).store(result.clip(pool.low, pool.high).astype(y.dtype))
    return [code.launch(tasks)]


def _inside(code: Emitter, axis: Axis, window: Index) -> tuple[Value, Value]:
    """`Axis.inside` for one window. No window lies wholly in the padding."""
    start = code.size(axis.stride) * window - code.size(axis.before)
    return start.at_least(0), (start + code.size(axis.taps)).at_most(code.size(axis.input_size))


def _average(total: Value, count: Value) -> Value:
    """A float64 quotient of integers is a tie only if the true one is."""
    dtype = F32 if total.dtype == F32 else F64
    mean: Value = total.astype(dtype) / count.astype(dtype)
    return mean if dtype == F32 else fixed_point.round_half_away(mean)
