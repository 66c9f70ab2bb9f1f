"""What our Interpreter does better than LiteRT's, or beyond it."""

import copy
import pickle

import numpy as np
import pytest

import tfl_run
from support.graphs import graphs_bytes
from tfl_run.litert import Interpreter, InterpreterWithCustomOps, load_delegate
from tfl_run.schema.model import Signature
from tfl_run.schema.options import Options
from tfl_run.schema.types import BOOL, INT4, INT32, STRING

X = np.int32([1, 2])


def accumulate(g):
    """Tensors: 0 the input, 2 the total so far, 3 the new total."""
    x, handle = g.input(INT32, (2,)), g.variable("total")
    g.apply("CALL_ONCE", [], options=Options.builtin("CallOnceOptions", init_subgraph_index=1))
    total = g.apply("ADD", [x, g.apply("READ_VARIABLE", [handle], INT32, shape=(2,))], INT32)
    g.apply("ASSIGN_VARIABLE", [handle, total])
    return [total]


def initialise(g):
    return g.apply("ASSIGN_VARIABLE", [g.variable("total"), g.constant(np.int32([10, 20]))])


def peek(g):
    return [g.apply("READ_VARIABLE", [g.variable("total")], INT32)]


def allocated(*functions, signatures=(), **settings):
    content = graphs_bytes(*functions, signatures=signatures)
    interpreter = Interpreter(model_content=content, **settings)
    interpreter.allocate_tensors()
    return interpreter


def accumulator(**settings):
    signatures = [Signature("peek", 2, {}, {"total": 1})]
    return allocated(accumulate, initialise, peek, signatures=signatures, **settings)


def step(interpreter, x=X):
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tolist()


def test_a_reset_equals_a_fresh_load():
    interpreter = accumulator()
    assert [step(interpreter), step(interpreter)] == [[11, 22], [12, 24]]
    interpreter.reset_all_variables()
    assert step(interpreter) == [11, 22]


def test_signatures_share_the_state():
    interpreter = accumulator()
    step(interpreter)
    assert interpreter.get_signature_runner()()["total"].tolist() == [11, 22]


def test_an_inner_tensor_is_true_or_an_error_that_names_the_flag():
    plain, preserving = accumulator(), accumulator(experimental_preserve_all_tensors=True)
    assert step(plain) == step(preserving)
    assert preserving.get_tensor(2).tolist() == [10, 20]
    for read in (lambda: plain.get_tensor(2), plain.tensor(2)):
        with pytest.raises(ValueError, match="experimental_preserve_all_tensors=True"):
            read()


def test_a_branch_that_was_not_taken_has_no_stale_tensors():
    def main(g):
        options = Options.builtin("IfOptions", then_subgraph_index=1, else_subgraph_index=2)
        return [g.apply("IF", [g.input(BOOL), g.constant(X)], INT32, options)]

    def negate(g):
        return [g.apply("NEG", [g.input(INT32)], INT32)]

    interpreter = allocated(main, negate, negate, experimental_preserve_all_tensors=True)
    step(interpreter, True)
    assert [interpreter.get_tensor(i, 1).tolist() for i in (0, 1)] == [[1, 2], [-1, -2]]
    step(interpreter, False)
    with pytest.raises(ValueError, match="Tensor data is null"):
        interpreter.get_tensor(1, 1)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_alone_from_the_same_point(clone):
    original = accumulator()
    step(original)
    original.tensor(0)().fill(100)
    twin, runner = clone((original, original.get_signature_runner()))
    assert twin.get_tensor(3).tolist() == [11, 22]
    twin.invoke()
    assert runner()["total"].tolist() == [111, 122]
    twin.tensor(0)().fill(0)
    original.invoke()
    assert original.get_tensor(3).tolist() == [111, 122]


def test_views_may_be_held_and_never_reach_the_state():
    interpreter = accumulator()
    source, result = interpreter.tensor(0)(), interpreter.tensor(3)()
    for total in ([11, 21], [12, 22]):
        source[:] = 1
        interpreter.invoke()
        assert result.tolist() == total
        result[:] = 0


def test_arrays_that_go_in_and_out_stay_the_callers():
    interpreter = allocated(lambda g: [g.apply("SQUEEZE", [g.input(INT32, (2,))], INT32)])
    x = X.copy()
    interpreter.set_tensor(0, x)
    x[:] = 0
    interpreter.invoke()
    interpreter.get_tensor(1)[:] = 0
    interpreter.tensor(0)()[:] = 0
    assert interpreter.get_tensor(1).tolist() == [1, 2]


def test_big_endian_arrays_are_read_by_value():
    assert step(accumulator(), X.astype(">i4")) == [11, 22]


@pytest.mark.parametrize("text", ["héllo", "héllo".encode(), np.array("héllo", object), b""])
def test_a_lone_string_is_utf8(text):
    interpreter = allocated(lambda g: [g.input(STRING)])
    assert step(interpreter, text) == (b"" if text == b"" else b"h\xc3\xa9llo")


def test_packed_integers_must_fit():
    with pytest.raises(ValueError, match="8 is no int4"):
        step(allocated(lambda g: [g.input(INT4, (2,))]), np.int8([7, 8]))


def test_constants_cannot_be_changed():
    interpreter = allocated(lambda g: [g.constant(X)])
    with pytest.raises(ValueError, match="is a constant"):
        interpreter.set_tensor(0, X)
    assert not interpreter.tensor(0)().flags.writeable


def test_a_failed_run_leaves_no_old_output():
    def look_up(g):
        return [g.apply("GATHER", [g.input(INT32, (2,)), g.constant(X)][::-1], INT32)]

    interpreter = allocated(look_up)
    assert step(interpreter, np.int32([1, 0])) == [2, 1]
    with pytest.raises(RuntimeError, match=r"operator 0 \(GATHER\)") as caught:
        step(interpreter, np.int32([1, 5]))
    assert isinstance(caught.value, tfl_run.TflRunError)
    assert isinstance(caught.value.__cause__, tfl_run.KernelError)
    with pytest.raises(ValueError, match=r"the last invoke\(\) failed"):
        interpreter.get_tensor(2)


def test_own_operators():
    content = graphs_bytes(lambda g: [g.apply("Twice", [g.input(INT32, (2,))], INT32)])
    ops = {"Twice": lambda x: x + x}
    interpreter = InterpreterWithCustomOps(["Register"], model_content=content, ops=ops)
    interpreter.allocate_tensors()
    assert step(interpreter) == step(copy.deepcopy(interpreter)) == [2, 4]


def test_limits_cover_the_inputs():
    with pytest.raises(RuntimeError, match="tensor_bytes"):
        allocated(lambda g: [g.input(INT32, (3,))], limits=tfl_run.Limits(tensor_bytes=8))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": "abacus"}, "no back end 'abacus'"),
        ({"rounding": "up"}, "rounding is 'up'"),
        ({"experimental_delegates": [object()]}, "uses no delegates"),
    ],
)
def test_wrong_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        accumulator(**settings)


def test_load_delegate_says_what_to_do():
    with pytest.raises(ValueError, match=r"libedgetpu\.so\.1: tfl-run uses no delegates"):
        load_delegate("libedgetpu.so.1")
