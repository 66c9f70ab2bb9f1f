"""LiteRT's reference kernels, live."""

import atexit
import importlib.util
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path

from support.shared import unavailable


class Refused(Exception):
    """LiteRT rejected the model or its inputs, or died on them."""


def require_litert():
    if importlib.util.find_spec("ai_edge_litert") is None:
        unavailable("ai-edge-litert is not installed")


@cache
def _process():
    require_litert()
    script = Path(__file__).with_name("oracle_process.py")
    process = subprocess.Popen(
        [sys.executable, script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    atexit.register(process.kill)
    assert pickle.load(process.stdout) == "ready"
    return process


def litert(content, runs, kernels="reference", inner=()):
    """For each run, the outputs, or the tensors at the indices in `inner`."""
    process = _process()
    pickle.dump((content, runs, kernels, list(inner)), process.stdin)
    process.stdin.flush()
    try:
        reply = pickle.load(process.stdout)
    except EOFError:
        _process.cache_clear()
        raise Refused(f"LiteRT died with status {process.wait()}") from None
    if isinstance(reply, str):
        raise Refused(reply)
    return reply
