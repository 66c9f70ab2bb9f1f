import importlib
import os
import pkgutil
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tfl_run
from support.command import TEXT_MODEL
from support.differential import differential_tests
from support.models import fed, model_bytes, one_op, out
from support.oracle import Refused, litert
from support.shared import ROOT
from tfl_run.ops import catalogue
from tfl_run.ops.catalogue import shipped_modules
from tfl_run.ops.kernel import declarations
from tfl_run.schema import generated
from tfl_run.schema.builder import SubgraphBuilder
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32

X = np.float32([[1, 2]])


def single(name, options=None, **fields):
    return one_op(name, [fed(X)], [out(FLOAT32)], options, **fields).content


@tfl_run.custom("Twice")
def twice(x):
    return 2 * x


@tfl_run.builtin("SOFTMAX")
class Negate(tfl_run.Kernel):
    def invoke(self, x):
        return -x


@pytest.mark.parametrize(
    ("name", "ops", "factor"),
    [
        ("Twice", [twice], 2),
        ("Twice", twice, 2),
        ("Other", {"Other": twice}, 2),
        ("Other", {"Other": np.negative}, -1),
        ("SOFTMAX", [twice, Negate], -1),
        ("SOFTMAX", {"SOFTMAX": twice}, 2),
        ("SOFTMAX", {25: twice}, 2),
    ],
)
def test_ways_to_add_or_override(name, ops, factor):
    assert tfl_run.load(single(name), ops=ops).run(X)["t1"].tolist() == (factor * X).tolist()


def test_declaring_an_operator_changes_no_other_model():
    with pytest.raises(tfl_run.UnsupportedOp):
        tfl_run.load(single("Twice"))


def test_a_function_gets_options_and_node_if_it_names_them():
    options, seen = Options.custom({"factor": 3}), []

    def scale(x, *, options, node):
        seen.extend([options.raw, node.inputs[0].shape, node.inputs[0].quantization])
        return x * options["factor"]

    assert tfl_run.load(single("S", options), ops={"S": scale}).run(X)["t1"].tolist() == [[3, 6]]
    assert seen == [options.raw, (1, 2), None]


def test_a_custom_operator_is_not_the_builtin_of_the_same_name():
    with pytest.raises(tfl_run.UnsupportedOp, match="SOFTMAX"):
        tfl_run.load(single("SOFTMAX", is_custom=True))


def test_one_error_lists_all_missing_operators():
    builder = SubgraphBuilder()
    x = builder.tensor(FLOAT32)
    for name in ("First", "SOFTMAX", "Second", "First", "STABLEHLO_CBRT"):
        builder.operator(name, [x], [builder.tensor(FLOAT32)])
    with pytest.raises(tfl_run.UnsupportedOp, match="kernel: First, Second, STABLEHLO_CBRT; "):
        tfl_run.load(model_bytes(builder.finish([x], [1])))


@pytest.mark.parametrize("name", ["edgetpu-custom-op", "ethos-u", "DISPATCH_OP"])
def test_a_compiled_model_asks_for_the_original(name):
    with pytest.raises(tfl_run.UnsupportedOp, match="the uncompiled model is needed"):
        tfl_run.load(single(name))


@pytest.mark.parametrize("ops", [[np.sinh], "sinh.py", {"Op": 3}, {"Op": dict}, os])
def test_what_is_no_operator_is_refused(ops):
    with pytest.raises(tfl_run.InvalidInput):
        tfl_run.load(single("Op"), ops=ops)


def python(code, *arguments, **settings):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **settings).stdout


def test_entry_points_add_and_override(tmp_path):
    (tmp_path / "my_ops.py").write_text("def triple(x):\n    return 3 * x\n")
    (info := tmp_path / "my_ops-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-ops\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[tfl_run.ops]\nTriple = my_ops:triple\nSOFTMAX = my_ops:triple\n"
    )
    for name in ("Triple", "SOFTMAX"):
        (tmp_path / name).write_bytes(single(name))
    code = (
        "import sys, tfl_run\n"
        "for path in sys.argv[1:]: print(tfl_run.load(path).run([[1., 2.]])['t1'].tolist())"
    )
    assert python(code, "Triple", "SOFTMAX", cwd=tmp_path) == "[[3.0, 6.0]]\n" * 2


def test_a_run_imports_only_what_the_model_uses():
    code = "import sys, tfl_run; tfl_run.load(sys.argv[1], backend='numpy').run('hello')"
    code += "; print(*sys.modules)"
    imported = set(python(code, TEXT_MODEL).split())
    assert not imported & {"click", "tflite", "llvmlite", "ai_edge_litert", "tfl_run.analysis"}
    assert shipped_modules()["SOFTMAX"] in imported
    assert not imported & {shipped_modules()[name] for name in ("CONV_2D", "LSTM", "WHILE", "ADD")}


def test_a_run_without_flex_operators_does_not_import_their_package(tmp_path):
    code = "import sys, tfl_run.cli as c\ntry: c.main()\nfinally: print(*sys.modules)"
    printed = python(code, TEXT_MODEL, "--text", "hello", "--dump", tmp_path / "dump").split()
    assert "tfl_run.outputs.dump" in printed
    assert [name for name in printed if name.startswith("tfl_run.flex")] == []


def test_no_two_packages_have_the_same_operator():
    names = [name for group in catalogue._GROUPS for name in catalogue._catalogue(group)]
    assert len(names) == len(shipped_modules())


def test_the_flex_package_can_be_deleted(tmp_path):
    shutil.copytree(ROOT / "src/tfl_run", tmp_path / "tfl_run")
    shutil.rmtree(tmp_path / "tfl_run/flex")
    code = """if True:
        import os, sys, tfl_run, tfl_run.ops.registry as registry
        assert tfl_run.__file__.startswith(os.getcwd())
        tfl_run.load(sys.argv[1]).run("hello")
        print(sum(entry.name.startswith("Flex") for entry in registry.Registry().registrations()))
        try:
            tfl_run.load(sys.argv[2])
        except tfl_run.UnsupportedOp as error:
            print(error)"""
    printed = python(code, TEXT_MODEL, ROOT / "models/keras_text.tflite", cwd=tmp_path)
    count, message = printed.splitlines()
    assert count == "0"
    assert "FlexStringLower" in message
    assert message.endswith("are in tfl_run.flex, which this copy of tfl-run lacks")


def test_the_catalogues_match_the_modules():
    declared = {}
    packages = map(importlib.import_module, ("tfl_run.ops", "tfl_run.flex"))
    for found in (m for p in packages for m in pkgutil.walk_packages(p.__path__, f"{p.__name__}.")):
        for value in vars(importlib.import_module(found.name)).values():
            for registration in declarations(value):
                declared.setdefault(registration.name, set()).add(found.name)
    assert declared.keys() == shipped_modules().keys()
    assert [
        name for name, module in shipped_modules().items() if module not in declared[name]
    ] == []


def test_we_have_exactly_the_builtins_that_litert_registers():
    def is_registered(name):
        version = 2 if name == "BROADCAST_TO" else 1  # LiteRT lacks its version 1
        try:
            litert(one_op(name, [], [], version=version).content, [[]], "optimized")
        except Refused as refusal:
            return "Didn't find op for builtin opcode" not in str(refusal)
        return True

    names = set(generated.enum_values("BuiltinOperator")) - {"CUSTOM"}
    assert names & shipped_modules().keys() == set(filter(is_registered, names))


def test_every_builtin_has_a_differential_test():
    tested = {name for test in differential_tests() for name in test.operators}
    builtins = shipped_modules().keys() & generated.enum_values("BuiltinOperator")
    assert builtins - tested == set()
