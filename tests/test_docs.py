"""Run the examples in the docs.

A `console` block has commands after "$ " and their output, in which "..." stands for any text.
A `pycon` block is a doctest. A `python` block is executed, or saved under the name that a comment
`<!-- file: NAME -->` before it gives. After `<!-- sketch -->`, a block is only for reading.
"""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.shared import ROOT, SHARED, shared

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- (.*?) -->\n)?```(\w*)\n((?s:.*?))```")
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [b for b in blocks if b[0] != "sketch" and b[1] in ("console", "pycon", "python")]


def run_console(block):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for example in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, _, expected = example.partition("\n")
        printed = subprocess.run(
            command,
            shell=True,
            env={**os.environ, "PATH": path, "COLUMNS": "80"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        matches = doctest.OutputChecker().check_output(expected, printed.stdout, FLAGS)
        assert matches, f"$ {command}\n{printed.stdout}"
        assert printed.returncode in ((1,) if "Error: " in expected else (0,)), command


@pytest.mark.parametrize("page", [p for p in PAGES if examples(p)], ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch):
    (folder := tmp_path / "checkout").mkdir()
    (folder / "models").symlink_to(ROOT / "models")
    (tmp_path / "shared").symlink_to(SHARED)
    monkeypatch.chdir(folder)
    names = {}
    for note, language, block in examples(page):
        if "../shared" in block:
            shared("")
        if note.startswith("file: "):
            Path(note.removeprefix("file: ")).write_text(block, encoding="utf-8")
        elif language == "console":
            run_console(block)
        elif language == "python":
            exec(block, names)
        else:
            test = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
            names = test.globs


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
