import zlib

import numpy as np
import pytest

from support.differential import run
from support.draw import Draw
from support.models import Case, const, fed, one_op, out
from support.shared import shared
from tfl_run.arrays import string_array
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.schema.builder import quantization
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, UINT8


def project(text, type=UINT8, **changes):
    options = Options.custom({"feature_size": 4, "split_on_space": True} | changes)
    inputs = [fed(string_array([text.encode()]))]
    return run(one_op("SEQUENCE_STRING_PROJECTION", inputs, [out(type)], options))[0][0][0]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("hello", {}, [127, 255, 255, 127, 127, 255, 127, 127]),
        ("world", {"add_eos_tag": False}, [127, 255, 127, 127]),
        ("hello", {"doc_size_levels": 8}, [127, 255, 0, 127, 127, 255, 0, 127]),
        ("world", {"word_novelty_bits": 3}, [127, 255, 127, 0, 127, 255, 127, 0]),
        ("hello", {"type": FLOAT32}, [0, 1, 1, 0, 0, 1, 0, 0]),
        ("w", {"split_on_space": False}, [255, 127, 255, 127, 127, 255, 127, 127]),
    ],
)
def test_projection_gives_the_values_of_the_upstream_tests(text, options, expected):
    assert project(text, **options).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("options", "tokens", "checksum"),
    [
        ({}, 11, 0xEE9CA451),
        ({"hashtype": "xfixhash8"}, 11, 0x8E40F0AE),
        ({"hashtype": "xfixhash16"}, 11, 0x1C58F454),
        ({"hashtype": "xfixhash32"}, 11, 0xC343FD85),
        ({"hashtype": "unicodehash8"}, 11, 0x31503EDE),
        ({"hashtype": "unicodehash16"}, 11, 0x19127804),
        ({"split_on_space": False, "max_splits": 9}, 10, 0x6393E5EF),
        ({"max_splits": 2}, 2, 0xE4136CD9),
        ({"add_bos_tag": True}, 12, 0x6033A880),
        ({"vocabulary": "helowé"}, 11, 0xA30795FD),
        ({"exclude_nonalphaspace_unicodes": True}, 11, 0x7D5A3129),
        ({"normalize_repetition": True}, 11, 0xB17C366A),
        ({"token_separators": ",:'"}, 14, 0x06DE00B3),
        ({"word_novelty_bits": 2, "doc_size_levels": 5}, 11, 0x8B03FF7C),
        (
            {"add_first_cap_feature": 1.0, "add_all_caps_feature": 1.0, "add_eos_tag": False},
            10,
            0x8D9794C0,
        ),
    ],
)
def test_projection_equals_the_compiled_original(options, tokens, checksum):
    """The checksums are the CRC-32 of what seq_flow_lite's C++ kernel gives."""
    text = "Héllo  WORLD, sooooo hahaha: it's Internationalisation 1111 hello héllo ж中"
    rows = project(text, feature_size=100, **options)
    assert (len(rows), zlib.crc32(rows.tobytes())) == (tokens, checksum)


def test_spaces_can_be_normalised():
    squeezed = project(" a   b ", split_on_space=False, normalize_spaces=True)
    np.testing.assert_array_equal(squeezed, project("a b", split_on_space=False))


def test_ready_tokens_project_as_split_ones_do():
    options = {"feature_size": 40, "add_eos_tag": True, "normalize_repetition": True}
    tokens = fed(string_array([b"Sooooo", b"good"], (1, 2)))
    case = one_op("SEQUENCE_STRING_PROJECTION_V2", [tokens], [out(UINT8)], Options.custom(options))
    np.testing.assert_array_equal(run(case)[0][0][0], project("soo good", **options))


def test_a_text_without_tokens_is_refused():
    with pytest.raises(KernelError, match="'t0' holds no token"):
        project("  ", add_eos_tag=False)


def test_facts_need_room_among_the_features():
    with pytest.raises(InvalidModel, match="'feature_size' of 3 has no room"):
        project("a", feature_size=3, add_all_caps_feature=1.0)


def sequence(draw, shape, scale, zero_point):
    """An operand and its real values."""
    stored = draw.values(UINT8, shape)
    return fed(stored, quantization(scale, zero_point)), (stored - float(zero_point)) * scale


def assert_nearest(stored, real, scale, zero_point):
    """Half a step, and a thousandth more for float32."""
    np.testing.assert_allclose(stored, np.clip(real / scale + zero_point, 0, 255), 0, 0.501)


@pytest.mark.parametrize("steps", [1, 7, 100])
def test_expected_value(steps):
    draw = Draw(steps)
    (logits, x), (values, y) = (sequence(draw, (2, steps, 30), s, 120) for s in (0.05, 0.125))
    case = one_op("ExpectedValueOp", [logits, values], [out(UINT8, quantization(0.1, 102))])
    assert_nearest(run(case)[0][0], np.average(y, 1, np.exp(x)), 0.1, 102)


@pytest.mark.parametrize("direction", [255, 0])
def test_pooling(direction):
    draw = Draw(direction)
    multipliers, factors = sequence(draw, (1, 6, 30), 1 / 256, 0)
    constants, terms = sequence(draw, (1, 6, 30), 1 / 128, 128)
    inputs = [multipliers, constants, const(np.uint8([direction]))]
    outputs = [out(UINT8, quantization(scale, 128)) for scale in (0.01, 0.02)]
    states, last = run(one_op("PoolingOp", inputs, outputs))[0]
    state = 0
    for step in range(6) if direction else range(5, -1, -1):
        state = state * factors[:, step] + terms[:, step]
        assert_nearest(states[:, step], state, 0.01, 128)
    assert_nearest(last, state, 0.02, 128)
    np.testing.assert_array_equal(run(one_op("PoolingOp", inputs, outputs[:1]))[0][0], states)


def test_prado_finds_an_insult_more_toxic_than_thanks():
    content = shared("models/seqflow_prado.tflite").read_bytes()
    texts = b"thank you for the thoughtful and kind article", b"you are a stupid idiot"
    (kind,), (rude,) = run(Case(content, [[string_array([text])] for text in texts]))
    assert rude.shape == (1, 7)
    assert (rude >= kind).all()
    assert rude.mean() > kind.mean() + 20
