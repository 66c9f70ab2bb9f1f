"""Austin Appleby's MurmurHash64A, for many byte strings at once."""

from functools import lru_cache

import numpy as np

from tfl_run.arrays import Array

_FACTOR = np.array(0xC6A4A7935BD1E995, np.uint64)
_SHIFT = np.array(47, np.uint64)


def murmur_hash_64a(data: bytes, starts: Array, lengths: Array, seed: int) -> Array:
    """The uint64 hash of each `data[start : start + length]`. `starts` broadcasts to `lengths`."""
    longest = lengths.item(lengths.argmax()) if lengths.size else 0
    # Every byte begins a little-endian word. Padding lets a short string be read as far as a long.
    words = np.ndarray((len(data) + longest + 1,), "<u8", data + bytes(longest + 8), 0, (1,))
    constants = _by_length(seed, longest).take(lengths, 1)
    state: Array = constants[0]
    if longest >= 8:
        for offset in range(0, longest - 7, 8):
            word = words[offset:].take(starts) * _FACTOR
            word ^= word >> _SHIFT
            state = np.where(lengths >= offset + 8, (state ^ word * _FACTOR) * _FACTOR, state)
        starts = starts + (lengths & ~7)
    state ^= words.take(starts) & constants[1]
    state *= constants[2]
    state ^= state >> _SHIFT
    state *= _FACTOR
    state ^= state >> _SHIFT
    return state


@lru_cache(64)
def _by_length(seed: int, longest: int) -> Array:
    """The first state, a mask for the bytes after the last whole word, and what multiplies the
    state after those. With no such bytes, it is left as it is."""
    factor, lengths = int(_FACTOR), range(longest + 1)
    first = [(seed ^ length * factor) % 2**64 for length in lengths]
    masks = [256 ** (length % 8) - 1 for length in lengths]
    return np.array([first, masks, [factor if mask else 1 for mask in masks]], np.uint64)
