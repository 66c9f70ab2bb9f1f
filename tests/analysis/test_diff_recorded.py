import sys

import numpy as np
import pytest

import tfl_run
from support.command import TEXT_MODEL, tfl_run_json
from support.command import tfl_run as run
from support.faults import planted, published
from support.oracle import litert, require_litert
from support.specimens import X, chain, doubling_loop
from tfl_run import analysis


@pytest.fixture
def resnet():
    return published("mlperf_resnet_int8")


@pytest.fixture
def device(resnet, tmp_path):
    """LiteRT's tensors as a device would write them, with three wrong values in tensor 27."""
    path, inputs = resnet
    (values,) = litert(path.read_bytes(), [list(inputs)], inner=range(22, 38))
    for index, value in enumerate(values, 22):
        if index == 27:
            value.flat[[5, 50, 500]] += 2
        if index % 2:
            value.tofile(tmp_path / f"{index}.bin")
        else:
            np.save(tmp_path / f"tensor_{index:03}.npy", value.reshape(-1).astype(np.int32))
    return tmp_path


def test_raw_files_name_the_first_operator_and_the_count(resnet, device):
    (device / "30.txt").touch()
    (device / "31.bin").unlink()
    found = analysis.diff(resnet[0], device, resnet[1])
    assert (found.worst.op_index, found.worst.accumulated.differing) == (5, 3)
    assert found.unpaired_b == ["30.txt"]
    assert [text[:9] for text in found.unpaired_a] == ["tensor 31"]


def test_the_command(resnet, device):
    arguments = ["diff", resnet[0], device, "--input", resnet[0].with_suffix(".npz")]
    printed = run(*arguments).stdout
    assert "First to differ: operator 5 CONV_2D" in printed
    assert "3 of 8,192 values differ, by up to 0.226 (2 in stored values)" in printed
    assert tfl_run_json(*arguments)["worst"]["op_index"] == 5
    run(*arguments, "--max-diff", 0, status=3)
    assert "not overwritten" in run(*arguments, "--report", device / "27.bin", status=1).stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("2.bin", b"12345", r"2.bin: it has 5 bytes, but tensor 2 .* float32 \[1, 3\].* takes 12"),
        ("2.npy", b"rubbish", "2.npy: not a .npy file"),
        ("notes.txt", b"", "neither a dump of this model nor files named by tensor index"),
        ("99.bin", b"", "none of the recorded tensors"),
        ("manifest.json", b"{}", "not the manifest of a dump"),
    ],
)
def test_bad_folders(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tfl_run.InvalidInput, match=message):
        analysis.diff(chain(), tmp_path, X)


def test_own_error_tells_the_faulty_operator_from_those_after_it(resnet, tmp_path):
    path, inputs = resnet
    analysis.dump(planted(path, 8, "shifted weights"), inputs, tmp_path)
    found = analysis.diff(path, tmp_path, inputs)
    assert [layer.op_index for layer in found.layers if layer.own.differing] == [8]
    assert [layer.op_index for layer in found.ranking[:3]] == [8, 9, 11]


def test_a_dump_of_the_quantised_model_is_read_as_real_values(resnet, tmp_path):
    path, (x,) = resnet
    analysis.dump(path, x, tmp_path)
    found = analysis.diff(published("mlperf_resnet_float")[0], tmp_path, x + np.float32(128))
    assert found.unpaired_a == []
    assert min(layer.accumulated.snr_db for layer in found.layers) > 20


def test_floats_have_a_tolerance(tmp_path):
    np.save(tmp_path / "2.npy", X - 1 + np.float32(1e-5))
    assert analysis.diff(chain(), tmp_path, X).worst is None
    assert analysis.diff(chain(), tmp_path, X, tolerance=1e-6).worst.op == "SUB"


def test_a_loop_is_compared_iteration_by_iteration(tmp_path):
    analysis.dump(doubling_loop(), np.float32(1), tmp_path)
    assert analysis.diff(doubling_loop(), tmp_path, np.float32(1)).worst is None
    np.save(tmp_path / "subgraph2_2_iteration2.npy", np.float32(9))
    worst = analysis.diff(doubling_loop(), tmp_path, np.float32(1)).worst
    assert (worst.label, worst.first_iteration, worst.accumulated.max_diff) == ("2:0", 2, 1)


def test_a_dump_of_many_runs_and_of_text(tmp_path):
    (lines := tmp_path / "lines.txt").write_text("Bonjour\nGuten Tag\n")
    feed = ["--input", lines, "--each"]
    run(TEXT_MODEL, *feed, "--dump", tmp_path / "dump")
    document = tfl_run_json("diff", TEXT_MODEL, tmp_path / "dump", *feed)
    assert (document["worst"], document["samples"], document["unpaired"]["b"]) == (None, 2, [])


@pytest.mark.parametrize("name", ["mlperf_resnet_int8", "converted/transformer_float"])
def test_against_the_reference_kernels_nothing_differs(name):
    require_litert()
    path, inputs = published(name)
    found = analysis.diff_against(path, "litert", [inputs, inputs])
    assert (found.worst, found.unpaired_a) == (None, [])


def test_against_the_optimised_kernels(resnet):
    path, inputs = resnet
    runs, inner = [list(inputs)], range(22, 38)
    (a,), (b,) = (litert(path.read_bytes(), runs, k, inner) for k in ("reference", "optimized"))
    found = analysis.diff_against(path, "litert-optimized", inputs)
    expected = [int((x != y).sum()) for x, y in zip(a, b)]
    assert [layer.accumulated.differing for layer in found.layers] == expected


def test_against_xnnpack_a_kernel_of_ours_is_caught(tmp_path):
    require_litert()
    wrong = tfl_run.builtin("LOG", inputs=1)(lambda x: np.log2(x))
    assert analysis.diff_against(tfl_run.load(chain(), ops=[wrong]), "xnnpack", X).worst.op == "LOG"


def test_without_litert_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    with pytest.raises(tfl_run.InvalidInput, match=r"tfl-run\[litert\]"):
        analysis.diff_against(chain(), "litert", X)
