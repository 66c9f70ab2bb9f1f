"""A recorded case: NAME.tflite, and NAME.npz with its inputs, outputs and tolerance."""

import numpy as np

import tfl_run
from support.differential import assert_same

# A tolerance from here on marks a model that quantises floats, whose integers may move too.
_REQUANTIZED = 1e-2


def check_recorded(path, **settings):
    """On `jit`, the second load comes from the cache, and reads far less of the file."""
    for _ in range(2 if settings.get("backend") == "jit" else 1):
        _check_one_load(path, **settings)


def _check_one_load(path, **settings):
    interpreter = tfl_run.Interpreter(str(path), hybrid="litert", **settings)
    with np.load(path.with_suffix(".npz")) as stored:
        case = dict(stored)
    inputs = {d["index"]: case[f"input_{n}"] for n, d in enumerate(interpreter.get_input_details())}
    for index, value in inputs.items():
        interpreter.resize_tensor_input(index, value.shape)
    interpreter.allocate_tensors()
    for _ in range(case["invocations"]):
        for index, value in inputs.items():
            interpreter.set_tensor(index, value)
        interpreter.invoke()
    outputs, tolerance = interpreter.get_output_details(), float(case["tolerance"])
    assert len(outputs) == sum(name.startswith("output_") for name in case)
    for n, detail in enumerate(outputs):
        got, want = np.asarray(interpreter.get_tensor(detail["index"])), case[f"output_{n}"]
        if tolerance >= _REQUANTIZED and got.dtype == want.dtype and want.dtype.kind in "iu":
            got, want = got.astype(float), want.astype(float)
        assert_same(got, want, tolerance, f"{settings}, output {n}")
