"""What the browser and small systems lack is not needed."""

import subprocess
import sys

from support.command import TEXT_MODEL

BARE_SYSTEM = """
import _thread, os, sys

def refuse(*arguments, **named):
    raise RuntimeError("not on this system")

_thread.start_new_thread = _thread.start_joinable_thread = refuse
vars(os).pop("fork", None)
sys.modules.update(dict.fromkeys(["mmap", "resource", "_multiprocessing", "PIL", "llvmlite"]))

from tfl_run.cli import main

main()
"""


def test_the_commands_run_without_mmap_threads_fork_or_extras(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", BARE_SYSTEM, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    printed = run(
        TEXT_MODEL, "--text", "Bonjour tout le monde", "--top", "1", "--dump", tmp_path / "dump"
    )
    assert printed.splitlines()[-1].split()[0] == "1"  # French
    assert "SOFTMAX" in run("bench", TEXT_MODEL, "--runs", "1")
