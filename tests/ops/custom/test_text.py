import numpy as np
import pytest

from support.differential import differential, run
from support.models import fed, one_op, out
from tfl_run.arrays import string_array
from tfl_run.errors import KernelError, LimitExceeded
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT8, INT32, INT64, STRING


def skip_gram(text, size, skip, shorter=False):
    options = Options.builtin(
        "SkipGramOptions", ngram_size=size, max_skip_size=skip, include_all_ngrams=shorter
    )
    return one_op("SKIP_GRAM", [fed(string_array([text]))], [out(STRING)], options)


@differential("SKIP_GRAM")
def test_skip_gram(draw, name):
    pieces = b"a", b"b", b"cd", b"\xc3\xa9", b" ", b" ", b" ", b"\n", b"\t"
    text = b"".join(draw.choice(*pieces) for _ in range(draw.integer(0, 24)))
    return skip_gram(text, draw.integer(1, 4), draw.integer(-2, 3), draw.chance())


def test_skip_grams_are_counted_before_they_are_made():
    with pytest.raises(LimitExceeded, match="bytes for skip-grams"):
        run(skip_gram(b"word " * 100, 40, 100))


def lsh(inputs, form):
    options = Options.builtin("LSHProjectionOptions", type=form)
    return one_op("LSH_PROJECTION", inputs, [out(INT32)], options)


@differential("LSH_PROJECTION")
def test_lsh_projection(draw, name):
    seeds = draw.values(FLOAT32, (draw.integer(1, 3), draw.choice(1, 4, 12, 32)))
    type, count = draw.choice(INT32, INT8, INT8, INT64, FLOAT32, STRING), draw.integer(1, 5)
    # The hash has a branch for keys of up to 7, 16, 32 and 64 bytes, and one for longer ones.
    item = draw.choice((), (draw.integer(1, 16),), (draw.integer(1, 70),), (2, 62))
    inputs = [draw.fed_or_const(seeds), fed(draw.values(type, (count, *item)))]
    if draw.chance():
        inputs.append(fed(draw.values(FLOAT32, (count,))))
    return lsh(inputs, draw.choice("SPARSE", "DENSE"))


def test_lsh_refuses_rows_too_wide_to_pack():
    inputs = [fed(np.zeros((1, 33), np.float32)), fed(np.int32([1]))]
    with pytest.raises(KernelError, match="'t0' has 33 seeds in a row; the most is 32"):
        run(lsh(inputs, "SPARSE"))
