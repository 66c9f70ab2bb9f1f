import pytest

from support.command import TEXT_MODEL, tfl_run, tfl_run_json
from support.shared import shared


def test_multiply_adds_behind_a_dynamic_tensor():
    measured = tfl_run_json("bench", TEXT_MODEL, "--text", "hello", "--runs", 7)
    assert measured["runs"] == 7
    latency = measured["latency_ms"]
    assert (
        0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"]
    )
    work = {cost["op"]: cost["multiply_adds"] for cost in measured["operators"]}
    assert work["FULLY_CONNECTED"] == 48 * 18
    assert sum(cost["share"] for cost in measured["operators"]) == pytest.approx(1)


def test_convolutions_and_memory():
    path = shared("cases/published/mlperf_resnet_float.tflite")
    measured = tfl_run_json("bench", path, "--runs", 2)
    assert measured["operators"][0]["multiply_adds"] == 32 * 32 * 16 * 3 * 3 * 3
    assert measured["peak_run_bytes"] >= 2 * 32 * 32 * 16 * 4  # a layer's input and output


def test_the_table_reaches_into_subgraphs():
    lines = tfl_run("bench", shared("cases/published/nested_while.tflite"), "--runs", 2).stdout
    assert [line.split()[:2] for line in lines.splitlines()[1:3]] == [
        ["0", "WHILE"],
        ["1:0", "MUL"],
    ]
    assert max(map(len, lines.splitlines())) <= 80
