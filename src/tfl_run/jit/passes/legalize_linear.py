"""A Linear form in steps: Maps that pack its input, the sums of products, and Maps for the rest.

Those Maps fuse with their neighbours like any others. Only a convolution in float32 or in bytes
has its epilogue built in.
"""

from functools import partial
from typing import Any

import numpy as np

from tfl_run.arithmetic import hybrid
from tfl_run.arithmetic.requantization import Requantization, store
from tfl_run.backends.rewriting import is_fixed, value_of
from tfl_run.jit.codegen import gemm
from tfl_run.jit.codegen.conv.filters import Filters
from tfl_run.jit.codegen.conv.launches import require_supported
from tfl_run.jit.codegen.gemm import Weights
from tfl_run.jit.codegen.ir import F16, F32, I8, I16, I32, I64, U8, DType
from tfl_run.jit.codegen.kernel import Machine, pieces, require
from tfl_run.jit.codegen.transpose import WORDS_AT_ONCE
from tfl_run.jit.passes.primitives import Convolution, MatMul
from tfl_run.jit.passes.recast_linear import narrow_weights, recast
from tfl_run.ops.activation import clipped
from tfl_run.ops.forms.form import Constant, Form, NarrowWeights
from tfl_run.ops.forms.linear import Linear
from tfl_run.ops.forms.map import Cast, Map, broadcast_shapes, cast
from tfl_run.ops.forms.reduce import Reduce
from tfl_run.ops.forms.view import Pad, Permute, Reshape, along, swapped

_LARGEST_PACKED = 96 << 10  # bytes of weights that are packed once; larger ones stay in the file
_SMALL_MODEL = 32 << 20  # bytes; all its dense weights are packed
_SHORTEST_ROW = 128  # bytes; weights with shorter rows are always packed
_LONG_SUM = 256
_FEW_ROWS, _MANY_ROWS = 4, 128


class LinearLegalizer:
    """For one subgraph, so that layers on the same input pack it once."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self._target = machine, machine.target
        self._packed_inputs: dict[Any, Any] = {}

    def legalized(self, layer: Linear) -> Form:
        x, weights = layer.operands
        require(len(layer.window) in (0, 2) and x.dtype in (F32, I8, U8, I16) and x.size)
        r, bias = layer.epilogue, layer.bias
        narrow = narrow_weights(layer, self._target)
        if not narrow and (other := recast(layer)):
            return other
        if layer.window and not layer.hybrid and _has_own_epilogue(layer):
            return self._convolution(
                layer, x, weights, layer.input_zero_point, bias, r, layer.dtype, narrow=narrow
            )
        if layer.hybrid:
            y = self._hybrid(layer)
        elif narrow:
            y = self._weight_only(x, narrow)
        elif x.dtype == F32:
            y = self._matmul(x, weights, Weights(weights.dtype, 8 * weights.dtype.itemsize))
        else:
            y = self._integer(layer, x, layer.input_zero_point, weights, layer.weight_zero_point)
        if bias is not None:
            is_narrow = layer.dtype == I32 or (
                isinstance(r, Requantization) and r.rounding == "double"
            )
            dtype = F32 if y.dtype == F32 else I32 if is_narrow else I64
            y = Map(np.add, cast(y, dtype), Constant(bias, dtype))
        if isinstance(r, Requantization):
            function, *parameters = r.scaling
            steps = Map(function, y, *map(Constant, parameters), dtype=I32)
            stored = partial(store, zero_point=r.zero_point, low=r.low, high=r.high, dtype=r.dtype)
            return Map(stored, steps, dtype=r.dtype)
        return cast(clipped(y, *r) if r else y, layer.dtype)

    def _weight_only(self, x: Form, narrow: NarrowWeights) -> Form:
        """The weights are widened as they are read. Their scales come after the sums."""
        weights, scales, zero_points = narrow
        if scales is not None and scales.shape[-1] > 1:
            return self._dense(x, None, weights, 0, scales)
        sums = self._dense(x, None, weights, 0)
        if zero_points.any():
            sums = _less_share(sums, Constant(zero_points.reshape(-1), F32), Reduce(np.add, x))
        return sums if scales is None else Map(np.multiply, sums, Constant(scales.reshape(-1), F32))

    def _hybrid(self, layer: Linear) -> Form:
        assert layer.hybrid is not None
        (x, weights), scales = layer.operands, layer.hybrid.weight_scales
        in_bytes = self._target.quads is not None and (not layer.window or _has_one_zero(layer))
        in_bytes = in_bytes or self._has_short_sums(layer)
        source = x.operands[0] if isinstance(x, Reshape) else x
        how = bool(layer.window), layer.hybrid.asymmetric, in_bytes
        if (key := (source, x.shape, how)) not in self._packed_inputs:
            self._packed_inputs[key] = self._quantized(x, *how)
        packed_input, zero, scale = self._packed_inputs[key]
        if layer.window and not in_bytes:
            sums = self._integer(layer, packed_input, 0, weights, 0, largest=255)
        else:
            require(layer.depth * 255 * 128 < 2**31)
            if layer.window:
                sums = self._padded_convolution(layer, packed_input, zero)
            else:
                sums = self._dense(packed_input, zero if in_bytes else None, weights, 0, scales)
        if scales.ndim == 2:
            return Map(np.multiply, sums, scale)
        return Map(
            lambda y, a, b: y.astype(F32) * (a * b), sums, scale, Constant(scales), dtype=F32
        )

    def _has_short_sums(self, layer: Linear) -> bool:
        """Products of bytes are twice as quick as those of int16, but only narrow weights keep
        their sums from saturating."""
        assert layer.hybrid is not None
        (x, weights), scales = layer.operands, layer.hybrid.weight_scales
        run = layer.depth // (scales.shape[1] if scales.ndim == 2 else 1)
        is_narrow = not layer.window and _bits(weights) <= 4 and run % gemm.SHORT_SUM == 0
        return bool(self._target.byte_instruction) and is_narrow and x.shape[-2] > _FEW_ROWS

    def _padded_convolution(self, layer: Linear, x: Form, zero: Form) -> Form:
        """Only a run brings the value that stands for 0, so the padding is written out."""
        weights, margins = layer.operands[1], [(axis.before, axis.after) for axis in layer.window]
        if any(map(sum, margins)):
            x = Pad(x, [(0, 0), *margins, (0, 0)], cast(zero, x.dtype))
        window = [a._replace(input_size=n, before=0) for a, n in zip(layer.window, x.shape[1:])]
        inner = layer.but(operands=(x, weights), window=tuple(window))
        sums = self._convolution(inner, x, weights, 0, None, None, I32)
        return _less_share(sums, zero, _totals(weights))

    def _quantized(
        self, x: Form, by_image: bool, asymmetric: bool, in_bytes: bool
    ) -> tuple[Form, Form, Form]:
        """The packed input, the packed value that stands for 0, and the scale."""
        axes = range(1, x.rank) if by_image else [-1]
        zero: Form
        if asymmetric:
            # `fmin` is quicker, and one end that keeps a NaN makes the scale NaN.
            low, high = (Reduce(fold, x, axes, initial=0) for fold in (np.fmin, np.maximum))
            scale, zero = Map(hybrid.asymmetric_scale, low, high), Map(hybrid.zero_point, low, high)
            steps = Map(hybrid.asymmetric_steps, x, Map(hybrid.asymmetric_gain, scale), zero)
        else:
            largest = Reduce(np.maximum, Map(np.abs, x), axes, initial=0)
            scale, zero = Map(hybrid.symmetric_scale, largest), Constant(0, F32)
            steps = Map(hybrid.symmetric_steps, x, Map(hybrid.symmetric_gain, largest))
        quads = U8 if self._target.quads is None else self._target.quads
        if not in_bytes:
            return cast(steps, I8 if by_image and not asymmetric else I16), zero, scale
        zero = Map(np.add, zero, Constant(128 if quads == U8 else 0, F32))
        return cast(Map(np.add, steps, zero), quads), zero, scale

    def _integer(
        self, layer: Linear, x: Form, zero: int, weights: Form, weight_zero: int, largest: int = 0
    ) -> Form:
        """Exact sums of products. Where int32 might not hold them, 16-bit values are taken as two
        bytes, whose sums are joined in int64."""
        weight_bound = (
            2**15 if weights.dtype == I16 else 255 if weight_zero or weights.dtype == U8 else 128
        )
        is_depthwise = layer.groups > 1 and x.dtype == I16
        if (
            is_depthwise
            or layer.depth * (largest or 256**x.dtype.itemsize - 1) * weight_bound >= 2**31
        ):
            require(I16 in (x.dtype, weights.dtype))
            if weights.dtype == I16 and x.dtype != I16:
                parts = [
                    self._integer(layer, x, zero, *part) for part in _bytes(weights, weight_zero)
                ]
            else:
                parts = [
                    self._integer(layer, *part, weights, weight_zero) for part in _bytes(x, zero)
                ]
            return Map(lambda high, low: (high.astype(I64) << 8) + low, *parts, dtype=I64)
        if layer.window:
            is_wide = I16 in (x.dtype, weights.dtype) and not largest
            return self._convolution(layer, x, weights, zero, None, None, I32, is_wide)
        quads = self._target.quads
        if quads is None or weights.dtype != I8 or weight_zero or x.dtype == I16:
            # Less its zero point, a 16-bit value would not fit.
            require((x.dtype != I16 or not zero) and (weights.dtype != I16 or not weight_zero))
            packed_input = cast(x, I16)
            if zero:
                packed_input = Map(np.subtract, packed_input, Constant(zero, I16))
            return self._dense(packed_input, None, weights, weight_zero)
        if x.dtype != quads:
            x = Map(lambda q: (q.astype(U8) ^ 128).astype(quads), x, dtype=quads)
            zero += 128 if quads == U8 else -128
        return self._dense(x, Constant(zero, I32) if zero else None, weights, 0)

    def _dense(
        self, x: Form, zero: Form | None, weights: Form, weight_zero: int, scales: Any = None
    ) -> Form:
        """`zero` is the packed value that stands for 0. Its share, which is that times each
        channel's sum of weights, is taken off afterwards."""
        is_short = x.dtype == U8 and self._target.quads is None
        stored = Weights(weights.dtype, _bits(weights), weight_zero, has_short_sums=is_short)
        if scales is not None and scales.ndim == 2:
            scales = scales.astype(F32) if scales.dtype == F16 and self._target.is_bare else scales
            stored = stored._replace(block=x.shape[-1] // scales.shape[1], scale_type=scales.dtype)
            require(stored.block % 4 == 0)
        if zero is None:
            return self._matmul(x, weights, stored, scales)
        if self._is_packed(x, weights, stored):
            sums, totals = self._matmul(x, weights, stored), _totals(weights)
        else:  # one more row, of ones, gives those sums without a pass of their own over the file
            if x not in self._packed_inputs:
                self._packed_inputs[x] = Pad(
                    x, [*[(0, 0)] * (x.rank - 2), (0, 1), (0, 0)], Constant(1, x.dtype)
                )
            both = self._matmul(self._packed_inputs[x], weights, stored, scales)
            sums = along(both, both.rank - 2, slice(-1))
            totals = along(both, both.rank - 2, slice(-1, None))
        return _less_share(sums, zero, totals)

    def _matmul(self, x: Form, weights: Form, stored: Weights, scales: Any = None) -> Form:
        lanes, unit = self._target.lanes, 4 // x.dtype.itemsize
        (rows, depth), channels = x.shape[-2:], weights.shape[-2]
        is_packed, is_known = self._is_packed(x, weights, stored), is_fixed(weights)
        # A step of `dots` takes whole blocks, or part of one: their size must be a power of two.
        takes_dots = rows <= _FEW_ROWS and depth >= lanes * unit and stored.block.bit_count() <= 1
        takes_dots = takes_dots and not is_packed and not isinstance(weights, Permute)
        is_int4 = (x.dtype, stored.dtype, stored.bits) == (I16, I8, 4) and stored.block % 8 == 0
        if takes_dots and is_int4 and not depth % (8 * lanes):
            x = Reshape(swapped(Reshape(x, (x.size // (8 * lanes), 2 * lanes, 4))), x.shape)
            stored = stored._replace(fields=4)
        more_channels = more_depth = 0
        if not takes_dots:  # panels need a vector's worth of channels, and whole words
            more_channels = max(lanes - channels, 0)
            more_depth = max(-depth % unit, 0 if is_packed else WORDS_AT_ONCE * unit - depth)
        if more_depth:
            require(not stored.block)
            x = _padded(x, 0, more_depth, 0)
        if more_channels or more_depth:
            weights = _padded(weights, more_channels, more_depth, stored.zero_point)
            stored = stored._replace(bits=8 * weights.dtype.itemsize)
            scales = np.pad(scales, [(0, more_channels), (0, 0)]) if stored.block else None
        vectors = 0 if takes_dots else self._vectors(rows, weights.shape[-2], is_known, stored)
        shape = (*broadcast_shapes(x.shape[:-2], weights.shape[:-2]), rows, weights.shape[-2])
        if is_packed:
            # With a row or two, fetching the weights takes longer than widening them.
            dtype = weights.dtype if rows <= 2 or unit == 4 else x.dtype
            zero = stored.zero_point if dtype != weights.dtype else 0
            bits, rest = 8 * dtype.itemsize, stored.zero_point - zero
            stored = stored._replace(dtype=dtype, bits=bits, zero_point=rest)
            weights = Constant(
                self._machine.shared(_packed, weights, zero, dtype, unit, lanes, vectors)
            )
        elif weights.packed is not None:
            weights = Constant(weights.packed)
        operands = [x, weights, *([Constant(scales)] if stored.block else [])]
        dtype = F32 if x.dtype == F32 or stored.block else I32
        y = MatMul(shape, dtype, operands, stored, vectors, is_packed)
        return along(y, y.rank - 1, slice(channels)) if more_channels else y

    def _is_packed(self, x: Form, weights: Form, stored: Weights) -> bool:
        (rows, depth), lanes = x.shape[-2:], self._target.lanes
        if x.dtype == F32 != weights.dtype:
            return False
        if rows == 1 and weights.shape[-2] <= lanes and depth >= _LONG_SUM:
            return False  # a panel would have too few sums to keep the multipliers busy
        row = weights.shape[-1] * stored.bits // 8
        is_small = weights.shape[0] * row <= _LARGEST_PACKED or row < _SHORTEST_ROW
        is_small = is_small or self._machine.model_bytes <= _SMALL_MODEL
        return weights.rank == 2 and is_small and not stored.block and is_fixed(weights)

    def _vectors(self, rows: int, channels: int, is_known: bool, stored: Weights) -> int:
        """The widest panel that the registers hold and that computes few channels twice."""
        widest = 8 if rows == 1 else 4 if self._target.registers >= 32 and not stored.block else 2
        needed = pieces(channels, self._target.lanes)
        if (
            not is_known and needed < 8 and rows < _MANY_ROWS
        ):  # such a count may follow a sequence's length
            return 2
        return pieces(needed, pieces(needed, min(widest, 4 if stored.block else 8)))

    def _convolution(
        self,
        layer: Linear,
        x: Form,
        weights: Form,
        zero: int,
        bias: Any,
        epilogue: Any,
        dtype: DType,
        is_wide: bool = False,
        narrow: NarrowWeights | None = None,
    ) -> Form:
        require(is_fixed(weights))
        bias = np.zeros(layer.channels, np.int64) if bias is None else bias
        scales, weight_zero = None, np.array(layer.weight_zero_point)
        if narrow:
            weights, weight_zero = narrow.stored, narrow.zero_points.reshape(-1, 1)
            scales = None if narrow.scales is None else narrow.scales.reshape(-1)
        filters = Filters(
            value_of(weights),
            bias,
            epilogue,
            layer.groups,
            x.dtype,
            zero,
            weight_zero,
            is_wide,
            scales,
        )
        require_supported(layer, filters)
        return Convolution(layer.but(dtype=dtype), x, filters)


def _has_own_epilogue(layer: Linear) -> bool:
    r = layer.epilogue
    if not isinstance(r, Requantization):
        return layer.dtype == F32
    is_narrow = layer.bias is None or layer.bias.dtype == I32
    largest = r.factor.max()
    if r.rounding == "double" and largest >= 0.5:  # its left shift must not wrap around
        bias = 0 if layer.bias is None else np.abs(layer.bias, dtype=np.float64).max(initial=0)
        largest *= layer.depth * 255 * 255 + bias
    is_tame = r.rounding != "wide" and largest < 2**30
    return bool(
        is_narrow
        and is_tame
        and r.factor.min() >= 0
        and r.dtype.itemsize == 1
        and layer.depth * 255 * 255 < 2**31
    )


def _has_one_zero(layer: Linear) -> bool:
    """Whether a hybrid convolution is asymmetric on one image, and gains from products of bytes."""
    is_plain = not layer.transposed and layer.operands[1].shape[-1] > 1
    return bool(is_plain and layer.shape[0] == 1 and layer.hybrid and layer.hybrid.asymmetric)


def _bits(weights: Form) -> int:
    """That each takes in the file."""
    stored = weights.packed
    return 8 * weights.dtype.itemsize if stored is None else 8 * stored.size // weights.size


def _totals(weights: Form) -> Form:
    """Each channel's sum of weights."""
    return Reshape(Reduce(np.add, weights, range(1, weights.rank), dtype=I32), weights.shape[:1])


def _less_share(sums: Form, zero: Form, totals: Form) -> Form:
    """Without what the packed value that stands for 0 has added."""
    return Map(np.subtract, sums, Map(np.multiply, cast(zero, sums.dtype), totals))


def _bytes(x: Form, zero_point: int) -> list[tuple[Form, int]]:
    """int16 values as 256 * high + low, each with its share of the zero point."""
    high = Map(lambda q: (q >> 8).astype(I8), x, dtype=I8)
    return [(high, zero_point >> 8), (Map(Cast(U8), x, dtype=U8), zero_point & 255)]


def _padded(x: Form, rows: int, columns: int, fill: int) -> Form:
    return Pad(x, [*[(0, 0)] * (x.rank - 2), (0, rows), (0, columns)], Constant(fill, x.dtype))


def _packed(weights: Form, zero_point: int, dtype: DType, *layout: int) -> Any:
    values = value_of(weights).astype(dtype, copy=False)
    return gemm.pack(values - dtype.type(zero_point) if zero_point else values, *layout)
