import gc
import json
import math
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import tfl_run
from support.command import tfl_run as run
from support.command import tfl_run_json
from support.faults import FAULTS, planted, published, with_tensors
from support.graphs import graphs_bytes
from support.models import const, fed, one_op, out
from support.specimens import X, chain
from tfl_run import analysis
from tfl_run.schema.builder import quantization
from tfl_run.schema.source import read_model
from tfl_run.schema.types import FLOAT32, INT8

RESNET, FLOAT_RESNET = "mlperf_resnet_int8", "mlperf_resnet_float"
MOBILENET = "mobilenet_v2_224_int8"


@cache
def loaded(name):
    return tfl_run.load(published(name)[0])


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("depth", [0, 5, 9])
@pytest.mark.parametrize("reference", [RESNET, FLOAT_RESNET])
def test_a_fault_in_resnet_ranks_first(reference, depth, fault):
    path, inputs = published(RESNET)
    assert (
        analysis.diff(loaded(reference), planted(path, depth, fault), inputs).worst.op_index
        == depth
    )


@pytest.mark.parametrize("depth", [11, 12, 13])
@pytest.mark.parametrize("fault", ["output scale too large", "zero point"])
def test_a_fault_among_operators_that_keep_the_scale_ranks_first(depth, fault):
    path, inputs = published(RESNET)
    found = analysis.diff(loaded(FLOAT_RESNET), planted(path, depth, fault), inputs)
    assert found.worst.op_index == depth


@pytest.mark.parametrize(
    ("fault", "depth"),
    [
        ("weight scale", 2),
        ("output scale too large", 31),
        ("zero point", 4),
        ("zero point", 62),
        ("shifted weights", 15),
        ("shifted weights", 64),
    ],
)
def test_a_fault_in_mobilenet_ranks_first(fault, depth):
    path, inputs = published(MOBILENET)
    assert (
        analysis.diff(loaded(MOBILENET), planted(path, depth, fault), inputs).worst.op_index
        == depth
    )


def test_own_error_stays_at_the_fault_while_accumulated_error_spreads():
    path, inputs = published(RESNET)
    found = analysis.diff(loaded(RESNET), planted(path, 4, "weight scale"), inputs)
    assert [x.op_index for x in found.layers if x.own.differing] == [4]
    assert [x.op_index for x in found.layers if not x.accumulated.differing] == [0, 1, 2, 3, 6]
    assert found.worst.notes == ["its constant input, tensor 11, is 1.5 times A's"]


@pytest.mark.parametrize("has_names", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        RESNET,
        "keyword_svdf",
        "microwakeword_okay_nabu_v2",
        "converted/unet_int16",
        "converted/transformer_float16",
        "ops/while_float_0",
    ],
)
def test_a_model_against_itself_shows_zero_everywhere(name, has_names):
    path, inputs = published(name)
    model = path if has_names else with_tensors(path, lambda tensor: replace(tensor, name=""))
    found = analysis.diff(model, model, [inputs, inputs])
    assert (found.worst, found.unpaired_a, found.unpaired_b, found.samples) == (None, [], [], 2)
    errors = [e for layer in found.layers for e in (layer.accumulated, layer.own) if e]
    assert {(e.max_diff, e.snr_db, e.cosine) for e in errors} == {(0, math.inf, 1)}


@pytest.mark.parametrize("name", ["transformer", "unet", "squeeze_excite"])
def test_structure_finds_the_pairs_that_names_do(name):
    a, (b, inputs) = published(f"converted/{name}_float")[0], published(f"converted/{name}_int8")
    renamed = with_tensors(b, lambda tensor: replace(tensor, name=f"renamed {tensor.index}"))
    by_name, by_structure = analysis.diff(a, b, inputs), analysis.diff(a, renamed, inputs)
    assert "name" in {layer.paired_by for layer in by_name.layers}
    assert [x.partner.index for x in by_structure.layers] == [
        x.partner.index for x in by_name.layers
    ]
    assert by_name.worst.op != "MEAN"  # of normalised values, so 0 in both


def test_figures_follow_their_definitions():
    x = np.array([[1.2, -0.3, 100, 3]], np.float32)
    a = one_op("ADD", [fed(x), const(np.zeros_like(x))], [out(FLOAT32, shape=x.shape)])
    halves = quantization(0.5)
    stored = np.zeros(x.shape, np.int8)
    b = one_op("ADD", [fed(stored, halves), const(stored, halves)], [out(INT8, halves, x.shape)])
    (layer,) = analysis.diff(a.content, b.content, x).layers
    x, y = x[0].astype(float), np.array([1, -0.5, 63.5, 3])
    for error in (layer.own, layer.accumulated):
        assert error.max_diff == 36.5
        assert error.snr_db == pytest.approx(10 * np.log10(x @ x / ((x - y) @ (x - y))))
        assert error.cosine == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y))
        assert (error.saturated, error.differing, error.count) == (0.25, 3, 4)


def test_a_nan_on_one_side_is_the_worst_error_and_on_both_is_none():
    assert analysis.diff(chain(2.5), chain(2.5), X).worst is None
    found = analysis.diff(chain(1), chain(2.5), X)
    assert found.layers[1].accumulated.snr_db == -math.inf
    assert [layer.op for layer in found.ranking] == ["SUB"]


def test_an_unpaired_operator_is_listed_and_the_next_answers_for_it():
    def model(*names):
        def main(g):
            x = g.input(FLOAT32, (1, 3))
            for name in names:
                g.operator(name, [x], [x := g.tensor(FLOAT32, (1, 3), name)])
            return [x]

        return graphs_bytes(main)

    found = analysis.diff(model("NEG", "EXP", "ABS"), model("NEG", "SIN", "COS", "ABS"), X)
    assert found.unpaired_b == ["tensor 2 ('SIN')"]
    assert found.layers[1].own is None
    assert found.worst.op == "COS"
    assert found.worst.own.max_diff == pytest.approx(abs(np.cos(np.sin(-X)) - np.exp(-X)).max())


def test_a_harmless_change_of_zero_point_is_still_named():
    path, inputs = published(RESNET)
    moved = quantization(read_model(path).subgraphs[0].tensors[24].quantization.scales, 5)
    b = with_tensors(path, lambda t: replace(t, quantization=moved) if t.index == 24 else t)
    worst = analysis.diff(loaded(RESNET), b, inputs).worst
    assert worst.op_index == 2
    assert "zero point 5; A's has scale 0.104195, zero point 4" in worst.notes[-1]


def test_stored_real_and_stacked_inputs_mean_the_same():
    stored = np.random.default_rng(0).integers(-128, 128, (2, 32, 32, 3)).astype(np.int8)
    real = stored.astype(np.float32) + 128
    forms = [stored, real, real.astype(np.uint8), real[:, None], list(real), iter(stored)]
    found = [analysis.diff(loaded(FLOAT_RESNET), loaded(RESNET), x).as_dict() for x in forms]
    assert found[0]["samples"] == 2
    assert all(each == found[0] for each in found)


def test_memory_does_not_grow_with_the_samples():
    """Even without the collector, which does not see how large arrays are."""

    def main(g):
        options = tfl_run.Options.builtin("IfOptions", then_subgraph_index=1, else_subgraph_index=1)
        return [g.apply("IF", [g.constant(True), g.input(FLOAT32, x.shape)], FLOAT32, options)]

    def peak(count):
        gc.disable()
        tracemalloc.start()
        try:
            analysis.diff(model, model, (x + n for n in range(count)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    x = np.ones((1, 50_000), np.float32)
    model = graphs_bytes(main, lambda g: [g.apply("NEG", [g.input(FLOAT32, x.shape)], FLOAT32)])
    assert peak(40) < peak(4) + 2 * x.nbytes


def test_the_callers_state_is_left_alone():
    path, inputs = published("keyword_svdf")
    model = tfl_run.load(path)
    analysis.diff(model, model, inputs)
    assert model.state == {}


def test_models_that_cannot_be_compared():
    two = one_op("ADD", [fed(X), fed(X)], [out(FLOAT32)]).content
    with pytest.raises(tfl_run.InvalidInput, match="A has 1 inputs but B has 2"):
        analysis.diff(chain(), two, X)
    with pytest.raises(tfl_run.InvalidInput, match="no samples"):
        analysis.diff(chain(), chain(), [])


@pytest.fixture
def command(tmp_path):
    path, (x,) = published(RESNET)
    (tmp_path / "b.tflite").write_bytes(planted(path, 5, "shifted weights"))
    np.save(tmp_path / "x.npy", np.concatenate([x, x[:, ::-1]]))
    return [
        "diff",
        published(FLOAT_RESNET)[0],
        tmp_path / "b.tflite",
        "--input",
        tmp_path / "x.npy",
    ]


def test_the_command_ends_with_the_worst_and_fits_a_pipe(command):
    lines = run(*command).stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert "\x1b" not in "".join(lines)
    assert "Compared 16 tensors over 2 samples." in lines
    assert lines[-3].startswith("Worst by own error: operator 5 CONV_2D")


def test_json(command):
    document = tfl_run_json(*command, "--each")
    name = read_model(command[2]).subgraphs[0].tensors[27].name
    assert {"op_index": 5, "op": "CONV_2D", "tensor": name}.items() <= document["worst"].items()
    assert (len(document["layers"]), document["samples"]) == (16, 2)


def test_thresholds(command):
    result = run(*command, "--min-snr", 15, "--json", status=3)
    assert "operator 5 (CONV_2D) has an own SNR" in result.stderr
    assert json.loads(result.stdout)["worst"]["op_index"] == 5
    run(*command, "--max-diff", 1, status=3)
    command[2] = published(RESNET)[0]
    run(*command, "--min-snr", 15)


def test_inputs_can_go_by_either_models_name(command):
    for name in ("input_1", "input_1_int8"):
        assert tfl_run_json(*command[:4], f"{name}={command[4]}")["samples"] == 2


def test_b_or_against_is_needed(command):
    run(*command[:2], "--random", status=2)
    run(*command, "--against", "litert", status=2)
