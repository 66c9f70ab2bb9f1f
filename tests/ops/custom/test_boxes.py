import numpy as np
import pytest

from support.differential import assert_same, differential, run
from support.draw import Draw
from support.models import const, fed, one_op, out
from support.oracle import litert
from tfl_run.errors import InvalidModel, KernelError
from tfl_run.schema.builder import quantization
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT32, UINT8

DETECTION = "TFLite_Detection_PostProcess"
SETTINGS = {
    "max_detections": 3,
    "max_classes_per_detection": 1,
    "num_classes": 2,
    "nms_score_threshold": 0.0,
    "nms_iou_threshold": 0.5,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def detection(inputs, **changes):
    return one_op(DETECTION, inputs, [out(FLOAT32)] * 4, Options.custom(SETTINGS | changes))


def drawn_detection(draw, **changes):
    count, classes = draw.choice(1, 5, 40, 300), draw.choice(1, 2, 7, 20)
    box_type, score_type = draw.choice(FLOAT32, UINT8), draw.choice(FLOAT32, UINT8)
    offsets = draw.values(box_type, (1, count, draw.choice(4, 6)))
    anchors = draw.values(box_type, (count, 4), low=0)
    scores = draw.values(score_type, (1, count, classes + draw.integer(0, 1)), 0, draw.choice(1, 9))
    inputs = [
        fed(offsets, draw.quantization(box_type, 1e-3, 0.05)),
        fed(scores, None if score_type == FLOAT32 else quantization(1 / 8, draw.integer(0, 2))),
        draw.fed_or_const(anchors, None if box_type == FLOAT32 else quantization(1 / 200)),
    ]
    settings = {
        "num_classes": classes,
        "max_detections": draw.choice(1, 4, 60),
        "nms_score_threshold": draw.choice(-1.0, 0.0, 0.25, 0.9),
        "nms_iou_threshold": draw.choice(0.01, 0.3, 0.6, 1.0),
    }
    return detection(inputs, **settings, **changes)


@differential(DETECTION)
def test_regular_detection(draw, name):
    return drawn_detection(draw, use_regular_nms=True, detections_per_class=draw.choice(1, 3, 100))


def test_fast_detection(draws):
    for number in range(draws):
        draw = Draw([7, number])
        case = drawn_detection(draw, max_classes_per_detection=draw.choice(1, 1, 2, 5))
        (got,), (want,) = run(case), litert(case.content, case.runs)
        assert_same(got[3], want[3])
        # LiteRT leaves the unused places as its memory was. A used one has a box with an area.
        used = got[0].any(axis=-1)
        assert used.sum() >= want[3][0]
        for ours, theirs in zip(got[:3], want[:3], strict=True):
            assert_same(ours[used], theirs[used], label=f"draw {number}")
            assert not ours[~used].any()


def zeros(*shape):
    return fed(np.zeros(shape, np.float32))


def test_detection_refuses_scores_for_other_classes():
    with pytest.raises(KernelError, match="'t1' has 5 scores for each box; it must have 2"):
        run(detection([zeros(1, 3, 4), zeros(1, 3, 5), zeros(3, 4)]))


def test_detection_refuses_too_few_anchors():
    with pytest.raises(KernelError, match=r"'t2' has shape \[2, 4\]; it must be \[3, 4\]"):
        run(detection([zeros(1, 3, 4), zeros(1, 3, 2), zeros(2, 4)]))


def test_detection_refuses_a_threshold_above_one():
    with pytest.raises(InvalidModel, match="'nms_iou_threshold' is 2 but"):
        run(detection([zeros(1, 3, 4), zeros(1, 3, 2), zeros(3, 4)], nms_iou_threshold=2.0))


def suppression(boxes, scores, limit, *thresholds, role=const):
    """Three thresholds, the last of them sigma, make it V5."""
    inputs = [fed(np.float32(boxes)), fed(np.float32(scores)), role(np.int32(limit))]
    inputs += [role(np.float32(threshold)) for threshold in thresholds]
    if len(thresholds) == 3:
        return one_op("NON_MAX_SUPPRESSION_V5", inputs, [out(INT32), out(FLOAT32), out(INT32)])
    return one_op("NON_MAX_SUPPRESSION_V4", inputs, [out(INT32), out(INT32)])


@differential("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def test_non_max_suppression(draw, name):
    count = draw.choice(0, 1, 6, 50, 300)
    # Every box has an area, and no threshold is above 1: LiteRT would repeat one box throughout.
    boxes = draw.values(FLOAT32, (count, 4))
    if draw.chance():
        boxes = np.round(boxes) + np.array([0, 0, 0.5, 0.5])
    scores = draw.values(FLOAT32, (count,), -0.2, 1)
    if draw.chance():
        scores = np.round(scores * 8) / 8
    thresholds = [draw.choice(0, 0.1, 0.25, 0.5, 1), draw.choice(-np.inf, 0, 0.25)]
    if name.endswith("5"):
        thresholds.append(draw.choice(0, 0.1, 0.5))
    limit = draw.choice(0, 1, 5, 70)
    return suppression(boxes, scores, limit, *thresholds, role=draw.fed_or_const)


@pytest.mark.parametrize("sigma", [0, 0.5])
def test_a_box_without_area_is_chosen_once(sigma):
    case = suppression([[0, 0, 0, 0], [0, 0, 1, 1]], [0.9, 0.8], 3, 0.5, 0, sigma)
    indices, _, count = run(case)[0]
    assert (indices.tolist(), count) == ([0, 1, 0], 2)


@pytest.mark.parametrize(
    ("limit", "sigma", "message"), [(-1, 0, "'t2' asks for -1 boxes"), (1, -2, "'t5' is -2 but")]
)
def test_suppression_refuses_negative_settings(limit, sigma, message):
    with pytest.raises(KernelError, match=message):
        run(suppression([[0, 0, 1, 1]], [1], limit, 0.5, 0, sigma))
