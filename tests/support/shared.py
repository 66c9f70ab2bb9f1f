"""The models, inputs and recorded cases that lie beside the checkout, in ../shared."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def unavailable(reason):
    """Skip the test, except in CI, where everything must be there."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{reason}, and CI=true")
    pytest.skip(reason)


def shared(relative):
    """The path of a shared file or folder. Call it inside a test or a fixture."""
    if not SHARED.is_dir():
        unavailable("the folder ../shared is not there")
    return SHARED / relative


def case_names(pattern="*/*"):
    """For parametrising: names such as "core/x", or one name that reports the missing folder."""
    paths = sorted((SHARED / "cases").glob(f"{pattern}.tflite"))
    return [f"{path.parent.name}/{path.stem}" for path in paths] or ["missing"]
