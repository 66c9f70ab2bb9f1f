"""The mean embedding of a row of tokens, from a plain, packed or product-quantised table."""

import numpy as np

from tfl_run.arithmetic.rounding import clamp, round_half_away
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.ops.indexing import check_indices
from tfl_run.ops.kernel import Kernel, custom
from tfl_run.ops.node import Node
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT32, UINT8, UINT32

_LARGEST_EXPANDED = 2**19  # values of a coded table that are worth decoding once for all: 2 MB


class MeanEmbedding(Kernel):
    """int32 [1, tokens] in, float32 [1, width] out. The first 0 ends the tokens."""

    def prepare_mean(self, node: Node, rows: int, width: int) -> None:
        self.source = node.inputs[0].require(rank=2)
        if self.source.shape[0] != 1:
            raise KernelError(f"{self.source} has a batch size of {self.source.shape[0]}, not 1")
        node.outputs[0].require(type=FLOAT32)
        node.resize_output(0, (1, width))
        node.reserve((self.source.size, width), np.intp)
        self.rows, self.width, self.tokens = rows, width, self.source.size
        self.whole = np.array(self.source.size or 1, np.float32)  # quicker to divide by than an int

    def used(self, batch: Array) -> Array:
        tokens: Array = batch[0]
        # On a sentence, argmin and argmax take a fifth of the time of min and max.
        item = tokens.item
        if self.tokens and item(tokens.argmin()) > 0 and item(tokens.argmax()) < self.rows:
            return tokens
        if (padding := np.flatnonzero(tokens == 0)).size:
            tokens = tokens[: padding[0]]
        check_indices(tokens, self.rows, self.source, "token", "the table's rows")
        return tokens

    def mean(self, vectors: Array) -> Array:
        """Reducing the first axis adds row after row, in the original's order."""
        count = len(vectors)
        total: Array = np.add.reduce(vectors.reshape(count, 1, self.width))
        total /= self.whole if count == self.tokens else count or 1
        return total


@custom("EmbeddingLookup", inputs=(2, 4), outputs=1, types=(INT32,))
class EmbeddingLookup(MeanEmbedding):
    """Inputs: tokens, table, and for a packed table the least and greatest value it stands for."""

    def init(self, options: Options) -> None:
        self.packed = options.flag("is_quantized")
        self.bits = options.integer("num_precision_bits", 0)
        if self.packed and self.bits not in (2, 4, 8, 16):
            raise InvalidModel(f"num_precision_bits is {self.bits}; it must be 2, 4, 8 or 16")

    def prepare(self, node: Node) -> None:
        # A packed table is 32-bit words, whichever of these types it is declared with.
        types = (FLOAT32, INT32, UINT32) if self.packed else FLOAT32
        rows, words = node.inputs[1].require(rank=2, type=types).shape
        if not self.packed:
            self.prepare_mean(node, rows, words)
            self.invoke = self._plain
            return
        self.prepare_mean(node, rows, words * 32 // self.bits)
        for limit in (node.inputs[2], node.inputs[3]):
            if limit.require(type=FLOAT32).size == 0:
                raise InvalidModel(f"{limit} is empty")
        self.decoded = node.pack(_decoding_table, node.value(2), node.value(3), self.bits)
        self.unit = np.dtype("<u2" if self.bits == 16 else "u1")
        self.invoke = self._packed

    def _plain(self, tokens: Array, table: Array, *_: Array | None) -> Array:
        return self.mean(table.take(self.used(tokens), axis=0))

    def _packed(self, tokens: Array, table: Array, *_: Array) -> Array:
        units = table.take(self.used(tokens), axis=0).view(self.unit)
        return self.mean(self.decoded.take(units, axis=0))


def _decoding_table(least: Array, greatest: Array, bits: int) -> Array:
    """The values packed in each byte, lowest bits first; with 16 bits, in each pair of bytes."""
    top = np.float32(2**bits - 1)
    low, high = least.reshape(-1)[:1], greatest.reshape(-1)[:1]
    scale = (high - low) / top
    zero = clamp(round_half_away(-low / scale), 0, top) if scale[0] else np.zeros_like(scale)
    unit_bits = max(bits, 8)
    codes = np.arange(2**unit_bits)[:, None] >> np.arange(0, unit_bits, bits) & (2**bits - 1)
    return np.asarray(codes.astype(np.float32) * scale + -zero * scale)


@custom("KmeansEmbeddingLookup", inputs=3, outputs=1, types=(INT32,))
class KmeansEmbeddingLookup(MeanEmbedding):
    """Inputs: tokens, codes, codebook. A token's vector is its codes' rows, end to end."""

    def prepare(self, node: Node) -> None:
        codes = node.inputs[1].require(rank=2, type=UINT8)
        entries, entry_width = node.inputs[2].require(rank=2, type=FLOAT32).shape
        self.prepare_mean(node, codes.shape[0], codes.shape[1] * entry_width)
        if entries < 256:
            check_indices(node.value(1), entries, codes, "code", "the codebook's rows")

        self.invoke = self._coded
        is_constant = codes.value is not None and node.inputs[2].value is not None
        if is_constant and self.rows * self.width <= _LARGEST_EXPANDED:
            self.vectors = node.pack(_expanded, node.value(1), node.value(2))
            self.invoke = self._expanded

    def _coded(self, tokens: Array, codes: Array, codebook: Array) -> Array:
        return self.mean(_expanded(codes.take(self.used(tokens), 0), codebook))

    def _expanded(self, tokens: Array, *_: Array) -> Array:
        return self.mean(self.vectors.take(self.used(tokens), 0))


def _expanded(codes: Array, codebook: Array) -> Array:
    return codebook.take(codes, 0)
