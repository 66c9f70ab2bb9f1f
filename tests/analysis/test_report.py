import json
import re
from dataclasses import replace

import numpy as np
import pytest

from support.browser import evaluate
from support.command import tfl_run as run
from support.faults import planted, published
from support.specimens import X, chain
from tfl_run import analysis
from tfl_run.analysis import pictures

HELPERS = """
const cells = (column) => all("#rows .row").map((row) => row.children[column].textContent);
const heading = () => all("#detail h2")[0].textContent;
const sortBy = (title) => all("#head button").find((b) => b.textContent === title).click();
const colours = (canvas) => new Set(new Uint32Array(
  canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size;
"""


@pytest.fixture
def page(tmp_path):
    return tmp_path / "report.html"


def test_a_diff_opens_at_the_fault_and_sorts(page, tmp_path):
    path = published("mlperf_resnet_int8")[0]
    (faulty := tmp_path / "b.tflite").write_bytes(planted(path, 5, "weight scale"))
    run("diff", published("mlperf_resnet_float")[0], faulty, "--random", "--report", page)
    assert not re.search(r"https?://|\bsrc=|\bhref=", page.read_text("utf-8"))
    script = """
        const opened = heading();
        const drawn = all("canvas").map(colours);
        sortBy("Own SNR");
        const worst = cells(0)[0];
        sortBy("Own SNR");
        const best = cells(0).at(-1);
        all("#rows .row").find((row) => row.textContent.includes("RESHAPE")).click();
        return [opened, worst, best, heading(), drawn.length, Math.min(...drawn) > 3];
    """
    canvases = 2 + 3 * 8  # the chart, the histogram, and 8 channels of A, B and their difference
    assert evaluate(page, HELPERS + script) == ["5 CONV_2D", "5", "5", "13 RESHAPE", canvases, True]


def test_text_from_the_model_stays_text(page):
    name = "</script><!--<img id=planted onerror=alert(1)>$data \u2028"
    analysis.write_report(analysis.stats(chain(3, name), X), page, title=name)
    script = (
        'return [all("#planted").length, all("h1, .name").map((e) => e.textContent), heading()];'
    )
    assert evaluate(page, HELPERS + script) == [0, [name, name], "1 LOG"]


def test_six_thousand_operators_stay_usable(page):
    found = analysis.stats(chain(), X)
    rows = [replace(found.tensors[1], op_index=n, op=f"OP_{n}") for n in range(6000)]
    analysis.write_report(replace(found, tensors=rows), page)
    script = """
        const [table, filter] = all("#table, #filter").reverse();
        table.scrollTop = table.scrollHeight;
        table.dispatchEvent(new Event("scroll"));
        const [last, elements] = [cells(0).at(-1), all("*").length];
        filter.value = "op_4321";
        filter.dispatchEvent(new Event("input"));
        return [last, elements < 1000, cells(0)];
    """
    assert evaluate(page, HELPERS + script) == ["5999", True, ["4321"]]
    assert page.stat().st_size < 5e6


def test_overlays(tmp_path):
    path = tmp_path / "overlay.json"
    analysis.write_overlay(analysis.diff(chain(1), chain(0.5), X), path)
    overlay = json.loads(path.read_text())
    share = np.sqrt(3 * 0.5**2 / (1 + 4 + 16))
    expected = {"t2": {"value": pytest.approx(share)}, "log": {"value": 0}, "t4": {"value": 0}}
    assert overlay["results"] == expected
    assert [stop["stop"] for stop in overlay["gradient"]] == [0, 1]
    analysis.write_overlay(analysis.stats(chain(9), X), path)
    assert json.loads(path.read_text())["results"] == {"x": {"value": 5}, "t2": {"value": 7}}


def test_a_histogram_has_a_whole_number_of_steps_to_a_bin():
    (counts,) = pictures.histogram([np.arange(256) * 0.1], 0.1)["counts"]
    assert (set(counts[:-1]), sum(counts)) == ({6}, 256)


def test_one_wrong_value_shows_in_a_shrunken_thumbnail():
    a = np.zeros((1, 200, 200, 20))
    b = a.copy()
    b[0, 101, 77, 13] = 5
    maps = pictures.thumbnails([a, b], 5000)
    assert (maps["channels"][0], maps["gap"], maps["width"]) == (13, 5, 50)
