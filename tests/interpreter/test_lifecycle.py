"""The order of a kernel's four stages, and what the planner does between them."""

import gc
import weakref

import numpy as np
import pytest

import tfl_run
from support.models import const, fed, model_bytes, one_op, out, variable
from tfl_run.schema.builder import SubgraphBuilder
from tfl_run.schema.options import Options
from tfl_run.schema.types import FLOAT32, INT32


def chain(*names):
    builder = SubgraphBuilder()
    first = last = builder.tensor(FLOAT32, [2], "x")
    for number, name in enumerate(names):
        result = builder.tensor(FLOAT32, name=f"y{number}")
        builder.operator(name, [last], [result], Options.custom({"tag": "abcdef"[number]}))
        last = result
    return model_bytes(builder.finish([first], [last]))


def logging_kernel(log, failing=None, dynamic=""):
    class Logged(tfl_run.Kernel):
        def stage(self, name):
            log.append(f"{name} {self.tag}")
            if log[-1] == failing:
                raise ValueError("planted")

        def init(self, options):
            self.tag = options.text("tag")
            self.stage("init")

        def prepare(self, node):
            self.stage("prepare")
            if self.tag in dynamic:
                node.mark_dynamic(0)
            else:
                node.resize_output(0, node.inputs[0].shape)

        def invoke(self, x):
            self.stage("invoke")
            return x[x > 0] if self.tag in dynamic else x

        def free(self):
            self.stage("free")

    return {"Op": Logged}


def ones(count):
    return np.ones(count, np.float32)


def drain(log):
    entries = ", ".join(log)
    log.clear()
    return entries


def test_order_of_stages():
    log = []
    with tfl_run.load(chain("Op", "Op"), ops=logging_kernel(log)) as model:
        assert drain(log) == "init a, init b"
        model.run(ones(2))
        assert drain(log) == "prepare a, prepare b, invoke a, invoke b"
        model.run(ones(2))
        assert drain(log) == "invoke a, invoke b"
        assert model.run(ones(5))["y1"].shape == (5,)
        assert drain(log) == "prepare a, prepare b, invoke a, invoke b"
        model.run(ones(2))
        assert drain(log) == "invoke a, invoke b"
    model.close()
    assert drain(log) == "free b, free a"
    with pytest.raises(tfl_run.InvalidInput, match="closed"):
        model.run(ones(2))


def test_a_node_behind_a_dynamic_tensor_is_prepared_when_its_shape_is_known():
    log = []
    model = tfl_run.load(chain("Op", "Op"), ops=logging_kernel(log, dynamic="a"))
    log.clear()
    model.run(np.float32([1, -1]))
    assert drain(log) == "prepare a, invoke a, prepare b, invoke b"
    model.run(np.float32([-1, 1]))
    assert drain(log) == "invoke a, invoke b"
    assert model.run(np.float32([1, 1]))["y1"].shape == (2,)
    assert drain(log) == "invoke a, prepare b, invoke b"


def test_a_failed_init_frees_those_before_it():
    log = []
    with pytest.raises(tfl_run.KernelError, match=r"^operator 1 \(Op\): ValueError: planted$"):
        tfl_run.load(chain("Op", "Op", "Op"), ops=logging_kernel(log, "init b"))
    assert drain(log) == "init a, init b, free a"


@pytest.mark.parametrize("stage", ["prepare", "invoke"])
def test_free_follows_a_failed_run(stage):
    log = []
    model = tfl_run.load(chain("Op", "Op"), ops=logging_kernel(log, f"{stage} b"))
    with pytest.raises(tfl_run.KernelError, match=r"^operator 1 \(Op\)"), model:
        model.run(ones(2))
    assert [entry for entry in log if entry.startswith("free")] == ["free b", "free a"]


def test_a_failed_free_does_not_stop_the_others():
    log = []
    model = tfl_run.load(chain("Op", "Op"), ops=logging_kernel(log, "free b"))
    with pytest.raises(ValueError, match="planted"):
        model.close()
    assert log[-2:] == ["free b", "free a"]


def test_dropping_a_model_frees_it():
    log = []
    tfl_run.load(chain("Op"), ops=logging_kernel(log))
    gc.collect()
    assert drain(log) == "init a, free a"


def test_values_are_released_at_last_use():
    made, alive = [], []

    def step(x):
        alive.append([reference() is not None for reference in made])
        made.append(weakref.ref(result := x + 1))
        return result

    tfl_run.load(chain("Op", "Op", "Op", "Op"), ops={"Op": step}).run(ones(2))
    assert alive == [[], [True], [False, True], [False, False, True]]


def test_prepare_follows_a_value_that_it_asked_for():
    prepared = []

    class Zeros(tfl_run.Kernel):
        def prepare(self, node):
            self.shape = node.value(0)
            prepared.append(self.shape.tolist())
            node.resize_output(0, self.shape)

        def invoke(self, _):
            return np.zeros(self.shape)

    content = one_op("Zeros", [fed(np.int32([0, 0]))], [out(FLOAT32)]).content
    model, shape = tfl_run.load(content, ops={"Zeros": Zeros}), np.int32([0, 0])
    for shape[:] in ([2, 3], [3, 2], [2, 3]):
        assert model.run(shape)["t1"].shape == tuple(shape)
    assert prepared == [[2, 3], [3, 2]]


def test_packed_weights_are_shared_between_shapes():
    packs = []

    def pack(weights):
        packs.append(weights)
        return weights * 2

    class Scale(tfl_run.Kernel):
        def prepare(self, node):
            self.weights = node.pack(pack, node.value(1))
            node.resize_output(0, node.inputs[0].shape)

        def invoke(self, x, _):
            return x * self.weights

    content = one_op("Scale", [fed(ones(1)), const(np.float32(3))], [out(FLOAT32)]).content
    model = tfl_run.load(content, ops={"Scale": Scale})
    assert [model.run(ones(n))["t2"].tolist() for n in (1, 2)] == [[6], [6, 6]]
    assert len(packs) == 1


@pytest.mark.parametrize("at_run_time", [False, True])
def test_a_variable_input_is_carried_and_a_failed_run_leaves_it(at_run_time):
    class Total(tfl_run.Kernel):
        def prepare(self, node):
            if at_run_time:
                node.value(0)
            node.resize_output(0, ())
            node.update_input(1)

        def invoke(self, x, total):
            return 10 // int(x), total + x

    content = one_op("Total", [fed(np.int32(0)), variable((), INT32)], [out(INT32)]).content
    model = tfl_run.load(content, ops={"Total": Total})
    model.run(2)
    with pytest.raises(tfl_run.KernelError, match="ZeroDivisionError"):
        model.run(0)
    assert model.run(5)["t2"] == 2
    assert list(model.state.values()) == [7]


class Unsettled(tfl_run.Kernel):
    def prepare(self, node):
        pass


class Promises3(tfl_run.Kernel):
    def prepare(self, node):
        node.resize_output(0, [3])

    def invoke(self, x):
        return x


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Unsettled, "neither resized output 0 nor marked it dynamic"),
        (Promises3, r"returned shape \[2\] for 'y0' but had resized it to \[3\]"),
        (lambda x: None, "returned nothing for 'y0'"),
        (lambda x: x * 1j, "'y0' is float32 and cannot hold the kernel's complex64"),
        (lambda x: x.fill(0), "read-only"),
        (tfl_run.Kernel, "no invoke method"),
    ],
)
def test_a_kernel_that_breaks_the_contract_is_named(kernel, message):
    with pytest.raises(tfl_run.KernelError, match=rf"^operator 0 \(Op\): .*{message}"):
        tfl_run.load(chain("Op"), ops={"Op": kernel}).run(ones(2))


def test_operators_out_of_order_are_refused():
    builder = SubgraphBuilder()
    x, y, z = (builder.tensor(FLOAT32, [2], name) for name in "xyz")
    builder.operator("Op", [y], [z])
    builder.operator("Op", [x], [y])
    with pytest.raises(tfl_run.InvalidModel, match=r"tensor 1 \('y'\) is read before"):
        tfl_run.load(model_bytes(builder.finish([x], [z])), ops={"Op": abs}).run(ones(2))


def test_a_tensor_past_the_limit_is_refused_before_it_is_made():
    limits = tfl_run.Limits(tensor_bytes=11)
    with pytest.raises(tfl_run.LimitExceeded, match=r"'y0' of shape \[3\]: 12 is over"):
        tfl_run.load(chain("Op"), ops={"Op": Promises3}, limits=limits).run(ones(2))
