"""Run the command line in this process."""

import json

from click.testing import CliRunner

from support.shared import ROOT
from tfl_run.cli import main

TEXT_MODEL = ROOT / "models/language_text.tflite"
TOKENS_MODEL = ROOT / "models/language_tokens.tflite"
TOKENS = ROOT / "models/tokens.npy"


def tfl_run(*arguments, status=0, **settings):
    """The result, with `stdout` and `stderr`. A failed run must say why in one line."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **settings)
    assert result.exit_code == status, result.output
    if status == 1:
        (error,) = [line for line in result.stderr.splitlines() if not line.startswith("Note: ")]
        assert error.startswith("Error: ")
        assert "unexpected" not in error
    return result


def tfl_run_json(*arguments, **settings):
    return json.loads(tfl_run(*arguments, "--json", **settings).stdout)
