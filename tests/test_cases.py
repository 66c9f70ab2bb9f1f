"""The recorded cases, judged by the script that comes with them."""

import runpy
from functools import cache, partial

import pytest

import tfl_run
from support.shared import case_names, shared


@cache
def checker():
    return runpy.run_path(str(shared("check_cases.py")))["check"]


@pytest.mark.recorded
@pytest.mark.parametrize("name", case_names())
def test_recorded_case(name, backend):
    open_model = partial(tfl_run.Interpreter, backend=backend)
    assert checker()(open_model, shared(f"cases/{name}.tflite")) is None
