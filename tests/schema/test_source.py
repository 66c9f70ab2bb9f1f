"""Where a model's bytes come from."""

import mmap
import os
import pickle
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import pytest

from support.command import TEXT_MODEL, TOKENS, TOKENS_MODEL
from support.models import const, fed, one_op, out
from tfl_run import InvalidModel, load
from tfl_run.schema import snapshot, source
from tfl_run.schema.source import read_model
from tfl_run.schema.types import FLOAT32


def test_a_loaded_model_outlives_a_copy_over_its_file(tmp_path):
    path = shutil.copyfile(TOKENS_MODEL, tmp_path / "model.tflite")
    expected, model = load(TOKENS_MODEL).run(np.load(TOKENS)), load(path)
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_equal(model.run(np.load(TOKENS)), expected)


def test_only_a_file_over_128_mb_is_mapped(tmp_path):
    path = shutil.copyfile(TEXT_MODEL, tmp_path / "model.tflite")
    os.truncate(path, 2**27)
    assert not isinstance(read_model(path).content.obj, mmap.mmap)
    os.truncate(path, 2**27 + 1)
    assert isinstance(read_model(path).content.obj, mmap.mmap)


ROWS = np.int32([0, 4000, 8200])


def table(offset):
    """Just over 32 MB. Row i is filled with i + offset."""
    rows = np.arange(8201, dtype=np.float32)[:, None].repeat(1024, 1) + offset
    return one_op("GATHER", [const(rows), fed(ROWS)], [out(FLOAT32)]).content


def looked_up(model):
    (rows,) = model.run(ROWS).values()
    return rows[:, -1].tolist()


@pytest.fixture(params=["read", "mapped"])
def large(tmp_path, request, monkeypatch):
    if request.param == "mapped":
        monkeypatch.setattr(snapshot, "_LARGEST_READ", 2**25)
    (path := tmp_path / "large.tflite").write_bytes(table(0))
    yield path
    path.unlink()


def overwrite(path):
    """In place, with the same size and date."""
    before = path.stat()
    with path.open("r+b") as file:
        file.write(table(1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_large_model_outlives_changes_to_its_file(large, any_backend):
    model = load(large, backend=any_backend)
    overwrite(large)
    assert looked_up(model) == [0, 4000, 8200]
    assert looked_up(load(large, backend=any_backend)) == [1, 4001, 8201]
    os.truncate(large, 0)
    assert looked_up(model) == [0, 4000, 8200]


def test_another_process_rewrites_the_file_during_runs(large, any_backend):
    model = load(large, backend=any_backend)
    script = "import sys\nfor i in range(3): open(sys.argv[1], 'wb').write(bytes([i]) * 34_000_000)"
    with subprocess.Popen([sys.executable, "-c", script, large]) as writer:
        while writer.poll() is None:
            assert looked_up(model) == [0, 4000, 8200]
    assert writer.returncode == 0
    assert looked_up(model) == [0, 4000, 8200]


def test_without_a_temporary_folder_the_file_is_read(large, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(large.parent / "missing"))
    model = load(large)
    os.truncate(large, 0)
    assert looked_up(model) == [0, 4000, 8200]


def test_the_copy_of_a_sparse_file_has_the_same_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "_LARGEST_READ", 2**25)
    with (path := tmp_path / "sparse").open("wb") as file:
        for offset in (5000, 2**20 + 1, 2**25):
            file.seek(offset)
            file.write(b"data" * 200_000)
        file.truncate(2**25 + 2**22)
    assert bytes(snapshot.file_content(path)) == path.read_bytes()


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch):
    path, read = shutil.copyfile(TOKENS_MODEL, tmp_path / "model.tflite"), snapshot._content

    def read_as_it_grows(*arguments):
        os.truncate(path, path.stat().st_size + 1)
        return read(*arguments)

    monkeypatch.setattr(snapshot, "_content", read_as_it_grows)
    with pytest.raises(InvalidModel, match="kept changing"):
        load(path)


def test_a_pickle_by_path_refuses_other_contents(large, monkeypatch):
    monkeypatch.setattr(source, "_LARGEST_PICKLED", 0)
    pickled = pickle.dumps(load(large))
    assert len(pickled) < 10_000
    assert looked_up(pickle.loads(pickled)) == [0, 4000, 8200]
    overwrite(large)
    with pytest.raises(InvalidModel, match="has changed since"):
        pickle.loads(pickled)
