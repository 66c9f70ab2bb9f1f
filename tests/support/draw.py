"""Seeded random ingredients for differential tests, with a leaning towards the edges."""

import numpy as np

from support.models import const, fed
from tfl_run.arrays import string_array
from tfl_run.schema.builder import quantization
from tfl_run.schema.types import BOOL, STRING


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def integer(self, low, high):
        """From low to high, both included."""
        return int(self.rng.integers(low, high + 1))

    def choice(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def scale(self, low=1e-3, high=1.0):
        """Uniform in the logarithm; sometimes a power of two, which makes ties."""
        exponent = self.rng.uniform(np.log2(low), np.log2(high))
        return float(np.float32(2 ** (round(exponent) if self.chance(0.2) else exponent)))

    def shape(self, min_rank=0, max_rank=5, largest=4, empty=0.05):
        shape = [self.integer(1, largest) for _ in range(self.integer(min_rank, max_rank))]
        if shape and self.chance(empty):
            shape[self.integer(0, len(shape) - 1)] = 0
        return tuple(shape)

    def values(self, type, shape, low=None, high=None):
        """Integers span their type, ends included, unless bounded. Floats default to -4..4."""
        if type == STRING:
            words = [self.rng.bytes(self.integer(0, 3)) for _ in range(int(np.prod(shape)))]
            return string_array(words, shape)
        if type == BOOL:
            return np.asarray(self.rng.random(shape) < 0.5)
        if type.dtype.kind in "iu":
            lowest = -(2 ** (type.bits - 1)) if type.dtype.kind == "i" else 0
            high = lowest + 2**type.bits - 1 if high is None else high
            low = lowest if low is None else low
            values = self.rng.integers(low, high, shape, type.dtype, endpoint=True)
            ends = self.rng.choice(np.array([low, high], type.dtype), shape)
            return np.where(self.rng.random(shape) < 0.1, ends, values)
        bounds = (-4 if low is None else low, 4 if high is None else high)
        values = self.rng.uniform(*bounds, shape)
        if type.dtype.kind == "c":
            values = values + 1j * self.rng.uniform(*bounds, shape)
        return np.asarray(values, type.dtype)

    def quantization(self, type, low=1e-3, high=1.0, symmetric=False):
        """None for a type that is not quantised. 16-bit types are always symmetric."""
        if type.dtype.kind not in "iu" or type.bits > 16:
            return None
        zero_point = 0 if symmetric or type.bits != 8 else int(self.values(type, ()))
        return quantization(self.scale(low, high), zero_point)

    def fed_or_const(self, value, *details, **fields):
        """Shapes, axes and weights take another path when they are not constants."""
        return self.choice(fed, const)(value, *details, **fields)
