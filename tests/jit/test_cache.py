"""Executables and code on disk: reused when sound, and never trusted when not."""

import json
import os
import pickle
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfl_run
from support.graphs import graphs_bytes
from support.models import fed, one_op, out
from support.native import require_llvmlite
from support.shared import ROOT, shared
from tfl_run.interpreter.binding import Binding
from tfl_run.schema.types import FLOAT32

require_llvmlite()

from tfl_run.jit import compiler, llvm
from tfl_run.jit.runtime import cache, loader, store

X = np.arange(-20, 23, dtype=np.float32)
WEIGHTS = np.random.default_rng(0).integers(1000, 2000, (96, 64)).astype(np.float32)
posix = pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "tfl-run"


@pytest.fixture
def work(home, monkeypatch):
    """Call it with a function, to count the operators that this prepares and to see whether it
    compiles, as in a new process."""
    prepared, compiled, prepare, parse = [], [], Binding.prepare, llvm._module
    monkeypatch.setattr(Binding, "prepare", lambda *a: prepared.append(a) or prepare(*a))
    monkeypatch.setattr(llvm, "_module", lambda text: compiled.append(text) or parse(text))

    def count(function):
        for each in (prepared, compiled, compiler._functions, store._weights):
            each.clear()
        function()
        return len(prepared), bool(compiled)

    return count


def dense(weights=WEIGHTS):
    def main(g):
        x = g.input(FLOAT32, (1, 64), shape_signature=(-1, 64))
        return [g.apply("FULLY_CONNECTED", [x, g.constant(weights)], FLOAT32)]

    return graphs_bytes(main)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "dense.tflite").write_bytes(dense())
    return path


def running(source, rows=1, weights=WEIGHTS, **settings):
    """Whole numbers, so that the product is exact."""

    def run():
        x = np.arange(rows * 64, dtype=np.float32).reshape(rows, 64) % 7
        (y,) = tfl_run.load(source, backend="jit", **settings).run(x).values()
        assert y.tolist() == (x @ weights.T).tolist()

    return run


def files(home, suffix):
    return [each for each in home.iterdir() if each.suffix == suffix]


def test_a_second_load_neither_prepares_nor_compiles(work, path):
    assert [work(running(path)) for _ in range(2)] == [(1, True), (0, False)]


def test_shapes_share_the_packed_weights(work, path, home):
    work(running(path, 8))
    count = len(files(home, ".weights"))
    for rows in (9, 10, 11):
        assert [work(running(path, rows))[0] for _ in range(2)] == [1, 0]
    assert len(files(home, ".weights")) == count


def test_a_file_with_the_same_size_and_date_gives_its_new_answers(work, path):
    work(running(path))
    before, swapped = path.stat(), WEIGHTS[::-1].copy()
    with path.open("r+b") as file:
        file.write(dense(swapped))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert work(running(path, weights=swapped))[0] == 1


@pytest.mark.parametrize(
    "setting",
    [{"rounding": "micro"}, {"hybrid": "litert"}, {"limits": tfl_run.Limits(loop_iterations=9)}],
    ids=lambda setting: next(iter(setting)),
)
def test_the_key_has_every_setting(setting, work, path):
    work(running(path))
    assert [work(running(path, **setting))[0] for _ in range(2)] == [1, 0]


def test_the_key_has_the_source_and_the_cpu(work, path, monkeypatch):
    work(running(path))
    monkeypatch.setattr(store, "_source_digest", lambda: b"other")
    assert work(running(path)) == (1, False)
    if loader.host_features():
        monkeypatch.setattr(loader, "host_features", frozenset)
        assert work(running(path))[0] == 1


def test_an_edited_model_does_not_get_the_executables_of_its_file(work, path):
    from tfl_run import analysis

    work(running(path))
    edited = analysis.override(tfl_run.load(path, backend="jit"), {1: WEIGHTS + 1})
    (y,) = edited.run(np.ones((1, 64), np.float32)).values()
    assert y.tolist() == [(WEIGHTS + 1).sum(1).tolist()]


def test_a_model_with_a_users_operator_is_prepared_each_time(work, path):
    work(running(path))
    doubled = {"FULLY_CONNECTED": lambda x, w: 2 * x @ w.T}
    assert work(running(path, weights=2 * WEIGHTS, ops=doubled))[0] == 1


@pytest.mark.parametrize("how", ["bytes", "pickle"])
def test_a_model_without_a_file_leaves_only_code(how, work, path, home):
    if how == "bytes":
        assert [work(running(path.read_bytes())) for _ in range(2)] == [(1, True), (1, False)]
    else:
        model = pickle.loads(pickle.dumps(tfl_run.load(path, backend="jit")))
        work(lambda: model.run(np.ones((1, 64), np.float32)))
    assert files(home, ".code")
    assert not files(home, ".weights")
    assert sum(each.stat().st_size for each in home.iterdir()) < WEIGHTS.nbytes / 2


def test_code_is_compiled_once_for_each_content(work):
    """Sizes are arguments, but three values take a narrower vector."""

    def compiled(x):
        content = one_op("RELU", [fed(x)], [out(FLOAT32)]).content
        return work(lambda: tfl_run.load(content, backend="jit").run(x))[1]

    assert [*map(compiled, (X, X, X[1:], X[:3], X))] == [True, False, False, True, False]


@pytest.mark.parametrize("suffix", [".plan", ".weights", ".code"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], None],
    ids=["empty", "cut short", "one bit", "gone"],
)
def test_damage_is_repaired(damage, suffix, work, path, home):
    work(running(path))
    for each in files(home, suffix):
        each.write_bytes(damage(each.read_bytes())) if damage else each.unlink()
    if suffix == ".code":
        for each in files(home, ".plan"):
            each.unlink()
    assert [work(running(path)) for _ in range(2)] == [(1, suffix == ".code"), (0, False)]


def test_a_file_under_another_name_is_not_used(home):
    cache.store("a.code", b"code")
    (home / "a.code").rename(home / "b.code")
    assert cache.load("b.code") is None


def test_an_unwritable_cache_only_costs_time(work, path, home):
    home.write_text("a file in the folder's place")
    assert [work(running(path)) for _ in range(2)] == [(1, True)] * 2


def test_a_failed_write_leaves_nothing(work, path, home, monkeypatch):
    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(os, "replace", fail)
    assert work(running(path)) == (1, True)
    assert list(home.iterdir()) == []


@posix
def test_the_cache_is_private(work, path, home):
    work(running(path))
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert {stat.S_IMODE(each.stat().st_mode) for each in home.iterdir()} == {0o600}


@posix
@pytest.mark.parametrize("opened", ["folder", "files", "owner"])
def test_what_others_can_write_is_not_read(opened, work, path, home, monkeypatch):
    work(running(path))
    if opened == "owner":
        monkeypatch.setattr(os, "geteuid", lambda: home.stat().st_uid + 1)
    else:
        for each in [home] if opened == "folder" else home.iterdir():
            each.chmod(0o777)
    assert work(running(path)) == (1, True)


def test_the_files_that_were_used_longest_ago_make_room(home, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 2**22)
    for age in range(12):
        cache.store(f"{age}.weights", bytes(2**20 - 100))
        os.utime(home / f"{age}.weights", (age, age))
        assert cache.load("0.weights") is not None
        assert sum(each.stat().st_size for each in home.iterdir()) <= 2**22
    assert sorted(int(each.stem) for each in home.iterdir()) == [0, 9, 10, 11]


CASE = """
import json, sys
if sys.argv[2] == "without llvmlite":
    sys.modules["llvmlite"] = None
import numpy as np, tfl_run
case = np.load(sys.argv[1].replace(".tflite", ".npz"))
model = tfl_run.load(sys.argv[1], backend=sys.argv[3])
for _ in range(case["invocations"]):
    outputs = model.run(*(case[f"input_{n}"] for n in range(len(model.inputs))))
imported = [name for name, module in sys.modules.items() if module]
print(json.dumps([[repr(y.tolist()) for y in outputs.values()], imported]))
"""


def in_a_process(path, how="", backend="auto"):
    command = [sys.executable, "-c", CASE, path, how, backend]
    done = subprocess.run(command, capture_output=True, text=True)
    return json.loads(done.stdout) if done.stdout else done.stderr


@pytest.mark.skipif(not loader.IS_OWN_LOADER, reason="other systems load code with LLVM")
@pytest.mark.parametrize(
    ("name", "is_whole"),
    [
        ("published/mlperf_keywords_int8", True),
        ("published/microwakeword_okay_nabu_v2", True),  # with variables and a CALL_ONCE
        ("converted/gru_float", True),  # with a loop
        ("core/language_from_text", False),
    ],
)
def test_a_filled_cache_serves_numpy_alone(name, is_whole, home):
    path = str(shared(f"cases/{name}.tflite"))
    assert "needs llvmlite" in in_a_process(path, "without llvmlite", "jit")
    with ThreadPoolExecutor() as pool:  # they race to fill it
        (first, _), (second, _) = pool.map(in_a_process, [path] * 2)
    later, imported = in_a_process(path)
    assert first == second == later == in_a_process(path, "without llvmlite", "jit")[0]
    assert not {"llvmlite", "tfl_run.jit.compiler"} & {*imported}
    assert ("tfl_run.interpreter.planner" not in imported) == is_whole


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_wait_is_explained_once_on_a_terminal(is_terminal, work, path, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(compiler, "_PATIENCE", 0)
    work(running(path))
    work(running(path))
    assert capsys.readouterr().err.count("compiling the model") == is_terminal


@pytest.mark.skipif(not loader.IS_OWN_LOADER, reason="other systems load code with LLVM")
def test_without_llvmlite_a_shape_that_needs_new_code_is_refused(work, path, monkeypatch):
    interpreter = tfl_run.Interpreter(path)
    work(lambda: (interpreter.allocate_tensors(), interpreter.invoke()))
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.delitem(sys.modules, "tfl_run.jit.llvm")
    assert work(running(path)) == (0, False)
    with pytest.raises(tfl_run.InvalidInput, match=r"the cache has no code.*needs llvmlite"):
        work(running(path, rows=50))


def test_the_loader_of_other_systems(home):
    """macOS and Windows hand object files to LLVM."""
    script = """
import sys, numpy, tfl_run
from tfl_run.jit.runtime import loader
loader.IS_OWN_LOADER, loader.load = False, None
image = numpy.arange(64, dtype="i1").reshape(1, 8, 8, 1)
for name in ("jit", "reference"):
    print(tfl_run.load(sys.argv[1], backend=name).run(image))
"""
    for _ in range(2):
        command = [sys.executable, "-c", script, ROOT / "models/digits_int8.tflite"]
        lines = subprocess.check_output(command).splitlines()
        assert lines[: len(lines) // 2] == lines[len(lines) // 2 :] != []
