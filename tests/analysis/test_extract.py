import numpy as np
import pytest

import tfl_run
from support.command import tfl_run as run
from support.command import tfl_run_json
from support.faults import published
from support.graphs import graphs_bytes
from support.oracle import litert
from support.specimens import X, chain
from tfl_run import analysis
from tfl_run.schema.source import read_model
from tfl_run.schema.types import FLOAT32


@pytest.mark.parametrize(
    ("name", "start", "end", "inputs", "operators"),
    [
        ("mlperf_resnet_int8", 25, 29, [25], (4, 5, 6, 7)),
        ("mlperf_resnet_int8", 23, 25, [23, 22], (2, 3)),  # the skip connection becomes an input
        ("mlperf_resnet_int8", (), 23, [0], (0, 1)),
        ("mlperf_resnet_int8", 35, (), [35], (14, 15)),
        ("converted/bilstm_float16", 17, 25, [17], (1, 2, 3, 6, 7)),  # a loop, and packed weights
        ("mnist_lstm_int8", (), (), [0], (0, 1, 2, 3)),
    ],
)
def test_litert_runs_the_piece_to_the_same_values(name, start, end, inputs, operators):
    path, sample = published(name)
    piece = analysis.extract(path, start=start, end=end, inputs=sample)
    assert ([tensor.index for tensor in piece.inputs], piece.op_indices) == (inputs, operators)
    fed = [piece.values[f"input_{n}"] for n in range(len(inputs))]
    ((in_whole,),) = litert(path.read_bytes(), [list(sample)], inner=[piece.outputs[0].index])
    ((in_piece,),) = litert(piece.content, [fed])
    assert np.allclose(in_piece, in_whole, rtol=0, atol=1e-5)
    assert np.allclose(piece.values["output_0"], in_whole, rtol=0, atol=1e-5)


def test_the_command_writes_a_small_case_that_runs(tmp_path):
    path, small = published("mlperf_resnet_int8")[0], tmp_path / "small.tflite"
    run("extract", path, "--from", 23, "--to", 25, "-o", small, "-i", path.with_suffix(".npz"))
    assert len(read_model(small).subgraphs[0].tensors) == 6
    outputs = tfl_run_json(small, "--input", tmp_path / "small.npz")["outputs"]
    assert outputs["output_0"]["values"] == np.load(tmp_path / "small.npz")["output_0"].tolist()


def test_a_piece_that_cannot_run_comes_with_its_inputs(tmp_path):
    def main(g):
        negated = g.apply("NEG", [g.input(FLOAT32, (1, 3))], FLOAT32)
        return [g.apply("NoSuchOp", [negated], FLOAT32)]

    (model := tmp_path / "m.tflite").write_bytes(graphs_bytes(main))
    np.save(tmp_path / "x.npy", X)
    result = run(
        "extract", model, "--from", 1, "-o", tmp_path / "p.tflite", "-i", tmp_path / "x.npy"
    )
    assert "NoSuchOp" in result.stderr
    with np.load(tmp_path / "p.npz") as case:
        assert {key: case[key].tolist() for key in case} == {"input_0": (-X).tolist()}
    assert read_model(tmp_path / "p.tflite").subgraphs[0].tensors[0].shape == (1, 3)


def test_ends_in_the_wrong_order():
    with pytest.raises(tfl_run.InvalidInput, match="no operator leads from the piece's start"):
        analysis.extract(chain(), start=3, end=2)


def test_neither_the_model_nor_the_input_is_overwritten(tmp_path):
    (model := tmp_path / "m.tflite").write_bytes(chain())
    np.savez(tmp_path / "p.npz", x=X)
    run("extract", model, "--to", 3, "-o", model, status=1)
    run("extract", model, "-o", tmp_path / "p.tflite", "-i", tmp_path / "p.npz", status=1)
    assert model.read_bytes() == chain()
    assert list(np.load(tmp_path / "p.npz")) == ["x"]
