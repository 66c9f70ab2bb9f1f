import numpy as np
import pytest

from support.differential import run
from support.models import fed, one_op, out
from support.other_runtimes import against, genai
from tfl_run.errors import KernelError
from tfl_run.schema.options import Options
from tfl_run.schema.source import read_model
from tfl_run.schema.types import FLOAT32

ATTENTION = "odml.scaled_dot_product_attention"


def attention(query, key, value, mask, options):
    inputs = list(map(fed, (query, key, value, mask)))
    return one_op(ATTENTION, inputs, [out(FLOAT32, shape=query.shape)], options)


def query_by_query(case):
    """Given several queries and several key heads at once, LiteRT mixes up their values."""
    ((query, key, value, mask),) = case.runs
    options = read_model(case.content).subgraphs[0].operators[0].options
    masks = np.broadcast_to(mask, (*mask.shape[:2], query.shape[1], mask.shape[3]))
    rows = [
        genai(attention(query[:, [i]], key, value, masks[:, :, [i]], options))[0][0]
        for i in range(query.shape[1])
    ]
    return [[np.concatenate(rows, axis=1)]]


@against(query_by_query, ATTENTION)
def test_attention(draw, name):
    batch, queries, keys, groups, repeats, depth = draw.shape(6, 6, empty=0)
    batch = 1 if groups == 1 else batch  # LiteRT refuses a batch of keys with one head
    query = draw.values(FLOAT32, (batch, queries, groups * repeats, depth))
    key, value = draw.values(FLOAT32, (2, batch, keys, groups, depth), 0, 1)
    full_mask = (batch, groups * repeats, queries, keys)
    mask = draw.values(FLOAT32, [draw.choice(1, size) for size in full_mask])
    mask[..., 1:][mask[..., 1:] < -2] = -np.inf
    options = draw.choice({}, {"scale": 0.0}, {"scale": draw.scale(0.1, 1)})
    return attention(query, key, value, mask, Options.custom(options))


def test_attention_refuses_heads_that_do_not_divide():
    query, key = (np.ones((1, 1, heads, 4), np.float32) for heads in (3, 2))
    with pytest.raises(KernelError, match="cannot serve 3 query heads"):
        run(attention(query, key, key, np.zeros((1, 1, 1, 1), np.float32), None))


def external_update(caches, positions, entries):
    inputs = list(map(fed, [*caches, np.int32(positions), *entries]))
    return one_op(
        "odml.update_external_kv_cache", inputs, [out(FLOAT32, shape=caches[0].shape)] * 2
    )


@against(genai, "odml.update_external_kv_cache")
def test_external_cache(draw, name):
    count, *entry = draw.shape(3, 3, empty=0)
    positions = draw.rng.integers(0, 6, count)
    if draw.chance():
        positions.sort()
    caches, entries = (draw.values(FLOAT32, (2, 1, size, *entry)) for size in (6, count))
    return external_update(caches, positions, entries)


@pytest.mark.parametrize("slot", [-1, 6])
def test_external_cache_refuses_a_slot_outside(slot):
    caches, entries = (np.zeros((2, 1, size, 1, 1), np.float32) for size in (6, 1))
    with pytest.raises(KernelError, match=f"slot {slot} at position 0 of 't2' is outside"):
        run(external_update(caches, [slot], entries))


def updates(runs, slots, layer=0):
    options = Options.custom({"kv_cache_max": slots, "num_layers": 3, "layer_index": layer})
    outputs = [out(FLOAT32, shape=(1, slots, *runs[0][1].shape[2:]))] * 2
    return one_op("odml.update_kv_cache", list(map(fed, runs[0])), outputs, options).but(runs=runs)


@against(genai, "odml.update_kv_cache")
def test_cache(draw, name):
    count, *entry = draw.shape(3, 3, largest=3, empty=0)
    # No step is longer than the cache: LiteRT would write past its end.
    starts = np.cumsum([draw.choice(0, 1, count, count, 5) for _ in range(8)])
    runs = [
        [np.arange(count, dtype=np.int64) + start, *draw.values(FLOAT32, (2, 1, count, *entry))]
        for start in starts
    ]
    return updates(runs, slots=draw.integer(5, 9), layer=draw.integer(0, 2))


def single_entries(*positions):
    return [[np.int64([p]), *np.full((2, 1, 1, 1, 1), p + 1, np.float32)] for p in positions]


def test_cache_follows_a_jump_past_its_whole_length():
    keys, _ = run(updates(single_entries(0, 20, 21), slots=3))[-1]
    assert keys.ravel()[1:].tolist() == [21, 22]


def test_cache_refuses_a_position_that_it_has_dropped():
    with pytest.raises(KernelError, match="position 1 in 't0' lies before the cache's first, 2"):
        run(updates(single_entries(4, 1), slots=3))
