"""NGramHash: a text to the hashed ids of its character n-grams, as MediaPipe makes them."""

import numpy as np

from tfl_run.arithmetic.murmur64 import murmur_hash_64a
from tfl_run.arrays import Array
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.ops.kernel import Kernel, custom
from tfl_run.ops.node import Node
from tfl_run.schema.options import Options
from tfl_run.schema.types import INT32, STRING

_LONGEST_NGRAM = 1024


class _Translation(dict[int, str]):
    """A table for `str.translate` that fills itself: letters stay, all else becomes a space."""

    def __missing__(self, code_point: int) -> str:
        character = chr(code_point)
        token = character if character.isalpha() else " "
        if code_point < 0x10000:  # which bounds the table
            self[code_point] = token
        return token


_LETTERS = _Translation()
_STARTS_A_CHARACTER = np.arange(256) & 0xC0 != 0x80  # by UTF-8 byte


@custom("NGramHash", inputs=1, outputs=1, types=(STRING,))
class NGramHash(Kernel):
    """One string in; int32 [1, n-gram lengths, tokens] out. The id 0 is kept free for padding."""

    def init(self, options: Options) -> None:
        self.seed = options.integer("seed", 0)
        self.max_tokens = options.integer("max_splits", 128, minimum=1)
        self.lowercase = options.flag("lowercase_input", True)
        lengths, sizes = options.integers("ngram_lengths"), options.integers("vocab_sizes")
        if not lengths or len(lengths) != len(sizes):
            raise InvalidModel(
                f"it has {len(lengths)} n-gram lengths for {len(sizes)} vocabularies"
            )
        if not all(1 <= length <= _LONGEST_NGRAM for length in lengths):
            raise InvalidModel(f"n-gram lengths must be in 1..{_LONGEST_NGRAM}: {list(lengths)}")
        if not all(1 <= size < 2**31 for size in sizes):
            raise InvalidModel(f"vocabulary sizes must be positive int32 values: {list(sizes)}")
        self.ngram_lengths = np.array(lengths, np.intp)[:, None]
        self.vocabulary_sizes = np.array(sizes, np.uint64)[:, None]

    def prepare(self, node: Node) -> None:
        if (text := node.inputs[0]).size != 1:
            raise KernelError(f"{text} has {text.size} strings; it must have one")
        node.outputs[0].require(type=INT32)
        node.mark_dynamic(0)

    def invoke(self, text: Array) -> Array:
        # The closing byte starts no token; it marks where the last one ends.
        data = self.tokens(text.item()).encode() + b"\0"
        bounds = _STARTS_A_CHARACTER.take(np.frombuffer(data, np.uint8)).nonzero()[0]
        starts = bounds[:-1]
        ends = bounds.take(np.arange(len(starts)) + self.ngram_lengths, mode="clip")
        ids = (self.hash(data, starts, ends - starts) % self.vocabulary_sizes).astype(np.int32)
        ids += 1
        return np.asarray(ids[None])

    def tokens(self, raw: bytes) -> str:
        """One character a token: ^, the letters with a space for anything else, and $."""
        kept = max(self.max_tokens - 2, 0)
        text = raw[: 4 * kept].decode(errors="replace")[:kept]
        if self.lowercase:
            # One code point to one: `lower` makes two of U+0130, and looks around a capital sigma.
            text = text.replace("\u0130", "i").replace("\u03a3", "\u03c3").lower()
        return f"^{text.translate(_LETTERS)}$"[: self.max_tokens]

    def hash(self, data: bytes, starts: Array, lengths: Array) -> Array:
        """The uint64 hash of each n-gram, `data[start : start + length]`."""
        return murmur_hash_64a(data, starts, lengths, self.seed)
