"""How a tensor's values are laid out in a buffer, in both directions."""

import math
from itertools import pairwise

import numpy as np

from tfl_run.arrays import Array, Shape, read_only, string_array
from tfl_run.errors import InvalidModel
from tfl_run.schema.types import BFLOAT16, BOOL, STRING, TensorType


def decode(buffer: memoryview, tensor_type: TensorType, shape: Shape) -> Array:
    """The values in `buffer`, read-only, and in place for the types that NumPy has."""
    count = math.prod(shape)
    if tensor_type == STRING:
        return read_only(string_array(_split_strings(buffer, count), shape))
    if not tensor_type.bits:
        raise InvalidModel(f"a {tensor_type} tensor cannot have stored values")
    size = stored_size(tensor_type, count)
    if len(buffer) < size:
        raise InvalidModel(
            f"{tensor_type} {list(shape)} takes {size:,} bytes but its buffer has {len(buffer):,}"
        )
    return read_only(_numbers(buffer[:size], tensor_type)[:count].reshape(shape))


def encode(values: Array, tensor_type: TensorType) -> bytes:
    """The inverse of `decode`, for values that `tensor_type` can hold."""
    flat = np.asarray(values).reshape(-1)
    if tensor_type == STRING:
        strings = [s.encode() if isinstance(s, str) else bytes(s) for s in flat]
        ends = np.cumsum([4 * (len(strings) + 2), *map(len, strings)])
        return np.array([len(strings), *ends], "<i4").tobytes() + b"".join(strings)
    flat = flat.astype(tensor_type.dtype)
    if tensor_type == BFLOAT16:
        return (flat.view(np.uint32) >> 16).astype("<u2").tobytes()
    if tensor_type in _FLOAT8_MANTISSA_BITS:
        matches = flat.view(np.uint32)[:, None] == float8_values(tensor_type).view(np.uint32)
        return bytes(matches.argmax(axis=1).astype(np.uint8).tobytes())
    if tensor_type.bits < 8:
        bits = np.unpackbits(flat.view(np.uint8)[:, None], axis=1, bitorder="little")
        return np.packbits(bits[:, : tensor_type.bits], bitorder="little").tobytes()
    return flat.astype(flat.dtype.newbyteorder("<")).tobytes()


def stored_size(tensor_type: TensorType, count: int) -> int:
    """The bytes that `count` numbers take in a file."""
    return (count * tensor_type.bits + 7) // 8


_FLOAT8_MANTISSA_BITS = {TensorType.FLOAT8_E4M3FN: 3, TensorType.FLOAT8_E5M2: 2}


def float8_values(tensor_type: TensorType) -> Array:
    """The float32 value of each of the 256 codes of an 8-bit float type."""
    mantissa_bits = _FLOAT8_MANTISSA_BITS[tensor_type]
    bias = 2 ** (6 - mantissa_bits) - 1
    exponent, mantissa = np.divmod(np.arange(128, dtype=np.int32), 2**mantissa_bits)
    significand = mantissa / 2**mantissa_bits + (exponent > 0)
    magnitudes = np.ldexp(significand, np.maximum(exponent, 1) - bias)
    if tensor_type == TensorType.FLOAT8_E5M2:
        magnitudes[-4:] = np.inf, np.nan, np.nan, np.nan
    else:  # "FN" is for finite: only the last code is special
        magnitudes[-1] = np.nan
    return np.concatenate([magnitudes, -magnitudes]).astype(np.float32)


def _numbers(buffer: memoryview, tensor_type: TensorType) -> Array:
    dtype, bits = tensor_type.dtype, tensor_type.bits
    if tensor_type == BOOL:
        return np.frombuffer(buffer, np.uint8).astype(bool)
    if tensor_type == BFLOAT16:  # the upper half of a float32
        return (np.frombuffer(buffer, "<u2").astype(np.uint32) << 16).view(np.float32)
    if tensor_type in _FLOAT8_MANTISSA_BITS:
        return float8_values(tensor_type).take(np.frombuffer(buffer, np.uint8))
    if bits < 8:
        # Lowest bits first. Moving a field to the top of its byte and back extends its sign.
        to_top = np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        fields = np.frombuffer(buffer, np.uint8)[:, None] << to_top
        return np.asarray(fields.view(dtype).reshape(-1) >> (8 - bits))
    return np.frombuffer(buffer, dtype.newbyteorder("<")).astype(dtype, copy=False)


def _split_strings(buffer: memoryview, count: int) -> list[bytes]:
    """The layout is a count, count + 1 offsets from the buffer's start, and the characters."""
    if count == 0:
        return []
    if len(buffer) >= 4 * (count + 2):
        stored_count, *offsets = np.frombuffer(buffer, "<u4", count + 2).tolist()
        if stored_count == count and sorted(offsets) == offsets and offsets[-1] <= len(buffer):
            return [bytes(buffer[start:end]) for start, end in pairwise(offsets)]
    raise InvalidModel(f"its buffer does not hold {count} strings")
