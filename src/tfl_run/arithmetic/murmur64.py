"""Austin Appleby's MurmurHash64A, for many byte strings at once."""

import numpy as np

from tfl_run.arrays import Array

_FACTOR = np.array(0xC6A4A7935BD1E995, np.uint64)
_SHIFT = np.array(47, np.uint64)
_LOW_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)
# By the number of bytes after the last whole word: with none, there is no tail to mix in.
_TAIL_FACTORS = np.array([1] + [int(_FACTOR)] * 7, np.uint64)


def murmur_hash_64a(data: bytes, starts: Array, lengths: Array, seed: int) -> Array:
    """The uint64 hash of each `data[start : start + length]`. The two arrays broadcast."""
    longest = int(np.maximum.reduce(lengths, axis=None, initial=0))
    # Every byte begins a little-endian word. Padding lets a short string be read as far as a long.
    words = np.ndarray((len(data) + longest + 1,), "<u8", data + bytes(longest + 8), 0, (1,))
    state: Array = lengths.astype(np.uint64)
    state *= _FACTOR
    state ^= np.uint64(seed % 2**64)
    if longest >= 8:
        for offset in range(0, longest - 7, 8):
            word = words.take(starts + offset) * _FACTOR
            word ^= word >> _SHIFT
            state = np.where(lengths >= offset + 8, (state ^ word * _FACTOR) * _FACTOR, state)
        starts, lengths = starts + (lengths & ~7), lengths & 7
    state ^= words.take(starts) & _LOW_BYTES.take(lengths)
    state *= _TAIL_FACTORS.take(lengths)
    state ^= state >> _SHIFT
    state *= _FACTOR
    state ^= state >> _SHIFT
    return state
