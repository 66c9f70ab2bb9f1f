"""The .litertlm container as a bundle."""

import json
import mmap
import os
import pickle
import shutil

import pytest

from support.command import tfl_run, tfl_run_json
from support.containers import LLAMA, QWEN, container, exported, section
from tfl_run import InvalidModel, LimitExceeded, Limits, load
from tfl_run.schema.source import bundle_metadata, read_model

TOKENIZER = 49152  # where LiteRT-LM's own tool puts that section of the two tiny models


def test_sections_are_listed_and_run():
    members = tfl_run_json("inspect", QWEN)["members"]
    assert [(m["name"], m["bytes"], m["model"]) for m in members] == [
        ("llm_metadata", 317, False),
        ("executor_metadata", 266, False),
        ("tokenizer.json", 2660, False),
        ("tf_lite_prefill_decode", 348332, True),
        ("tf_lite_embedder", 53116, True),
    ]
    short = tfl_run_json(QWEN, "--member", "embedder", "--random")
    assert short == tfl_run_json(f"{QWEN}:tf_lite_embedder", "--random")
    assert "'tf_lite_embedder'" in tfl_run(QWEN, "--random", status=1).stderr
    assert "decode" in load(LLAMA).signatures


def test_weights_in_a_section_of_their_own(tmp_path):
    (path := tmp_path / "m.litertlm").write_bytes(content := exported("weights"))
    model = read_model(path)
    weights = section("tf_lite_prefill_decode_weights", path)
    assert {name: bytes(data) for name, data in model.external.items()} == {
        "tflite_weights": weights
    }
    assert model.files == [path]
    options = ("--signature", "decode", "--random")
    assert tfl_run_json(path, *options) == tfl_run_json(LLAMA, *options)
    assert pickle.loads(pickle.dumps(model)).external == model.external
    # The first of the header's two model types is that of the weights.
    with pytest.raises(InvalidModel, match="'tflite_weights', which is missing from the bundle"):
        load(content.replace(b"tf_lite_prefill_decode", b"tf_lite_vision_encoder", 1))


def test_a_large_container_is_mapped_in_place(tmp_path):
    path = shutil.copyfile(LLAMA, tmp_path / "large.litertlm")
    os.truncate(path, 2**28)
    assert isinstance(read_model(path).content.obj, mmap.mmap)


def test_metadata_is_what_the_builder_wrote(tmp_path):
    entries = [
        ("n", -3, "INT16"),
        ("big", 2**40, "UINT64"),
        ("x", 0.5, "DOUBLE"),
        ("s", "é", "STRING"),
    ]
    (path := tmp_path / "m.litertlm").write_bytes(
        container(
            entries=entries,
            start_token={"token_ids": {"ids": [2, 300]}},
            stop_tokens=[{"token_str": "<end>"}, {"token_ids": {"ids": [0]}}],
            suppress_tokens={"ids": [7]},
            prompt_templates={"model": {"prefix": "A: ", "suffix": "\n"}},
            max_num_tokens=77,
        )
    )
    found = bundle_metadata(str(path), Limits())
    assert [found[key] for key, _, _ in entries] == [value for _, value, _ in entries]
    assert found["start_token"] == [2, 300]
    assert found["stop_tokens"] == ["<end>", [0]]
    assert found["suppress_tokens"] == [7]
    assert found["affixes"] == {"assistant": ["A: ", "\n"]}
    assert found["max_num_tokens"] == 77


def patched(position, replacement):
    content = bytearray(LLAMA.read_bytes())
    content[position : position + len(replacement)] = replacement
    return bytes(content)


def test_damage_is_named(tmp_path):
    for end in (12, 100, 70_000):
        with pytest.raises(InvalidModel, match="truncated"):
            load(LLAMA.read_bytes()[:end])
    with pytest.raises(InvalidModel, match=r"version 2\.7\.0"):
        load(patched(8, b"\2"))
    (path := tmp_path / "m.litertlm").write_bytes(patched(16384, b"\x0f"))
    assert "metadata is damaged" in bundle_metadata(str(path), Limits())["problem"]
    assert "decode" in load(path).signatures


def test_the_tokeniser_unpacks_within_its_stated_size_and_the_limit():
    assert "<end>" in json.loads(section("tokenizer.json"))["model"]["vocab"]
    with pytest.raises(LimitExceeded, match="unpacked_bytes"):
        read_model(LLAMA, limits=Limits(unpacked_bytes=1000)).bundle["tokenizer.json"].read()
    for damage in (patched(TOKENIZER, bytes(8)), patched(TOKENIZER + 50, bytes(50))):
        with pytest.raises(InvalidModel, match="is damaged"):
            section("tokenizer.json", damage)
