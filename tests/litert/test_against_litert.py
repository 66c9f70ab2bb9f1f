"""The same calls, misuse too, through LiteRT's classes and ours."""

import inspect

import numpy as np
import pytest

from support.graphs import graphs_bytes
from support.oracle import require_litert
from support.shared import shared
from tfl_run import litert
from tfl_run.schema.model import ABSENT, BlockQuantization, Signature
from tfl_run.schema.options import Options
from tfl_run.schema.sparsity import SparseLevel, Sparsity
from tfl_run.schema.types import FLOAT32, INT4, INT32, STRING

X = np.float32([[1, -2, 3]])


def adder(g):
    """Tensors: 0 x, 1 a constant, 2 their sum, 3 the sum's square."""
    x = g.input(FLOAT32, (1, 3), shape_signature=(-1, 3))
    total = g.apply("ADD", [x, g.constant(np.float32([1, 2, 3]))], FLOAT32, shape=(1, 3))
    return [g.apply("MUL", [total, total], FLOAT32, shape=(1, 3))]


def passing(type, shape):
    def fill(g):
        x = g.input(type, shape)
        return [g.apply("RESHAPE", [x, g.constant(np.int32([-1]))], type)]

    return graphs_bytes(fill)


def difference(g):
    b, a = g.input(INT32), g.input(INT32)
    return [g.apply("SUB", [a, b], INT32), g.apply("ADD", [a, b], INT32)]


def look_up(g):
    return [g.apply("GATHER", [g.constant(X[0]), g.input(INT32, (1,))], FLOAT32)]


def recurrent(g):
    """Tensor 4 is the variable."""
    weights = [g.constant(np.float32(w)) for w in ([[1, 2, 3]] * 2, [[0.5, 0], [0, 2]], [0, 1])]
    operands = [g.input(FLOAT32, (1, 3)), *weights, g.tensor(FLOAT32, (1, 2), is_variable=True)]
    return [g.apply("RNN", operands, FLOAT32, Options.builtin("RNNOptions"))]


def recurrent_with_state_as_input(g):
    outputs = recurrent(g)
    g.inputs.append(4)
    return outputs


ADDER = graphs_bytes(adder)
SIGNED = graphs_bytes(
    adder,
    difference,
    signatures=[
        Signature("square", 0, {"x": 0}, {"y": 3}),
        Signature("both", 1, {"b": 0, "a": 1}, {"sum": 3, "difference": 2}),
    ],
)


@pytest.fixture(scope="module")
def theirs():
    require_litert()
    from ai_edge_litert import interpreter

    return interpreter


def plain(value):
    """Comparable with ==, with types, dtypes and the order of keys all counting."""
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tolist()
    return type(value), value


def outcome(action, *arguments):
    try:
        return plain(action(*arguments))
    except Exception as error:
        return next(k for k in type(error).__mro__ if k.__module__ == "builtins")


def opened(module, content, **settings):
    resolver = module.OpResolverType.BUILTIN_REF
    return module.Interpreter(None, content, None, 1, resolver, **settings)


def allocate(i):
    return i.allocate_tensors()


def invoke(i):
    return i.invoke()


def ports(i):
    return i.get_input_details(), i.get_output_details()


def output(i):
    return i.get_tensor(i.get_output_details()[0]["index"])


def call(method, *arguments, **named):
    return lambda i: getattr(i, method)(*arguments, **named)


def put(index, value):
    return call("set_tensor", index, value)


def get(*arguments):
    return call("get_tensor", *arguments)


def resize(*arguments, **named):
    return call("resize_tensor_input", *arguments, **named)


def fill_view(index, value):
    return lambda i: i.tensor(index)().fill(value)


def run_signature(key, **inputs):
    return lambda i: i.get_signature_runner(key)(**inputs)


def signature_ports(key):
    def both(i):
        runner = i.get_signature_runner(key)
        return runner.get_input_details(), runner.get_output_details()

    return both


RUN = [put(0, X), invoke, output]
SCRIPTS = {
    "a run": (ADDER, [ports, get(1), allocate, *RUN, get(0), allocate, output, invoke, output]),
    "before allocation": (ADDER, [invoke, put(0, X), get(0), get(3), lambda i: i.tensor(0)()]),
    "wrong values": (
        ADDER,
        [
            allocate,
            *(
                put(0, v)
                for v in (X.astype(float), X[0], X.T, X.tolist(), None, "x", [[1], [2, 3]])
            ),
            put(0, list(X)),
            put(np.int64(0), np.asfortranarray(X)),
            invoke,
            output,
        ],
    ),
    "wrong indices": (
        ADDER,
        [
            allocate,
            put(9, X),
            put(-1, X),
            put("x", X),
            get(9),
            get(-1),
            get(None),
            get(0, 1),
            get(0, -1),
            resize(9, [1]),
            resize(-1, [1]),
            lambda i: i.tensor(9)(),
            call("get_tensor_details", 1),
            call("_get_op_details", 2),
        ],
    ),
    "resizing": (
        ADDER,
        [
            allocate,
            resize(0, [1, 3]),
            *RUN,
            resize(0, (2, 3)),
            ports,
            invoke,
            put(0, X.repeat(2, 0)),
            allocate,
            ports,
            put(0, X),
            put(0, X.repeat(2, 0)),
            invoke,
            output,
            call("get_tensor_details"),
            resize(0, [0, 3]),
            allocate,
            invoke,
            output,
        ],
    ),
    "resizing the output too": (
        ADDER,
        [resize(0, [4, 3]), resize(3, [4, 9]), ports, allocate, ports],
    ),
    "wrong sizes": (
        ADDER,
        [
            resize(0, [[1, 3]]),
            resize(0, 3),
            resize(0, "ab"),
            resize(1, [4]),
            resize(0, [-1, 3]),
            resize(0, [2, 4], strict=True),
            resize(0, [3], True),
            resize(0, [2, 3], strict=True),
            resize(0, [2, 4]),
            allocate,
            invoke,
            resize(0, [1, 3]),
            allocate,
            *RUN,
        ],
    ),
    "views": (
        ADDER,
        [
            allocate,
            fill_view(0, 2),
            get(0),
            invoke,
            lambda i: i.tensor(3)().copy(),
            *RUN,
            lambda i: i.tensor(0)().copy(),
            fill_view(3, 7),
            output,
            invoke,
            output,
            resize(0, [2, 3]),
            allocate,
            fill_view(0, 1),
            invoke,
            lambda i: i.tensor(3)().copy(),
        ],
    ),
    "strings": (
        passing(STRING, (2,)),
        [
            lambda i: i.get_input_details(),
            allocate,
            put(0, np.array(["é", ""])),
            get(0),
            put(0, np.array([b"a\0", "b"], object)),
            get(0),
            put(0, np.array([b"ab", b"c"])),
            invoke,
            output,
            put(0, np.array([1, 2], object)),
            put(0, np.int8([1, 2])),
        ],
    ),
    "a lone string": (passing(STRING, ()), [allocate, put(0, np.array(b"a\0b\0")), get(0)]),
    "packed integers": (
        passing(INT4, (3,)),
        [ports, allocate, put(0, np.int8([-8, 7, 1])), get(0)],
    ),
    "scalars": (
        graphs_bytes(difference),
        [allocate, put(0, np.int32(2)), put(1, np.array(7, np.int32)), put(0, 2.0), invoke, output],
    ),
    "a failed kernel": (
        graphs_bytes(look_up),
        [allocate, put(1, np.int32([3])), invoke, put(1, np.int32([2])), invoke, output],
    ),
    "an unresolved operator": (
        graphs_bytes(lambda g: [g.apply("Unheard", [g.input(FLOAT32)], FLOAT32)]),
        [ports, call("_get_ops_details"), allocate, invoke, ports],
    ),
    "variable tensors": (
        graphs_bytes(recurrent),
        [
            allocate,
            get(4),
            put(3, X),
            invoke,
            get(4),
            invoke,
            output,
            allocate,
            get(4),
            put(4, np.float32([[4, 8]])),
            invoke,
            output,
            fill_view(4, 2),
            invoke,
            get(4),
            call("reset_all_variables"),
            get(4),
            put(3, X),
            invoke,
            output,
            resize(5, [7]),
            allocate,
            get(4),
        ],
    ),
    "a variable input": (
        graphs_bytes(recurrent_with_state_as_input),
        [
            allocate,
            put(3, X),
            put(4, np.float32([[4, 8]])),
            invoke,
            get(4),
            invoke,
            output,
            call("reset_all_variables"),
            get(4),
        ],
    ),
    "signatures": (
        SIGNED,
        [
            call("get_signature_list"),
            call("_get_full_signature_list"),
            call("num_subgraphs"),
            signature_ports("both"),
            run_signature("square", x=X.repeat(2, 0)),
            ports,
            output,
            run_signature("both", a=np.int32([5, 6]), b=np.int32(1)),
            signature_ports("both"),
            get(2, 1),
            call("get_tensor_details", 1),
            run_signature("square", x=X),
        ],
    ),
    "wrong signatures": (
        SIGNED,
        [
            run_signature(None, x=X),
            run_signature("none"),
            run_signature(""),
            run_signature("both"),
            run_signature("square", z=X),
            run_signature("square", x=X.astype(float)),
            run_signature("square", x=X[:, :2]),
            run_signature("square", x=X),
        ],
    ),
    "no signatures": (ADDER, [call("get_signature_list"), call("get_signature_runner")]),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(theirs, name):
    content, steps = SCRIPTS[name]
    ours, reference = opened(litert, content), opened(theirs, content)
    for number, step in enumerate(steps):
        assert outcome(step, ours) == outcome(step, reference), f"step {number}"


def test_preserved_tensors(theirs):
    def inner(module):
        interpreter = opened(module, ADDER, experimental_preserve_all_tensors=True)
        return [outcome(step, interpreter) for step in [allocate, *RUN, *map(get, range(4))]]

    assert inner(litert) == inner(theirs)


def test_constructor(theirs, tmp_path):
    good, bad = tmp_path / "good.tflite", tmp_path / "bad.tflite"
    good.write_bytes(ADDER)
    bad.write_bytes(ADDER[:40])
    attempts = [{"model_path": path} for path in (good, str(good), bad, tmp_path / "none", "", 3)]
    attempts += [{"model_content": content} for content in (b"", b"no model at all", ADDER[:40])]
    attempts += [{}, {"model_path": good, "model_content": ADDER}]
    attempts += [{"model_path": good, "num_threads": count} for count in (None, 2, 0, -1, 1.0)]
    attempts += [{"model_path": good, "experimental_op_resolver_type": 2}]
    attempts += [{"model_path": good, "experimental_delegates": []}]

    def load(module, arguments):
        return ports(module.Interpreter(**arguments))

    for arguments in attempts:
        assert outcome(load, litert, arguments) == outcome(load, theirs, arguments), arguments


@pytest.mark.parametrize("name", ["Interpreter", "SignatureRunner", "InterpreterWithCustomOps"])
def test_methods_take_the_same_arguments(theirs, name):
    def parameters(method):
        everything = inspect.signature(method).parameters.values()
        return [(p.name, str(p.default)) for p in everything if p.kind != p.KEYWORD_ONLY]

    for method, function in inspect.getmembers(getattr(theirs, name), inspect.isfunction):
        if not method.startswith("_") or method in ("__init__", "__call__"):
            assert parameters(getattr(getattr(litert, name), method)) == parameters(function)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    "name", ["multi_signatures", "microwakeword_okay_nabu_v2", "nested_while", "keyword_svdf"]
)
def test_details_of_published_models(theirs, name, compress):
    content = shared(f"cases/published/{name}.tflite").read_bytes()

    def details(module):
        i = opened(module, content, experimental_compress_quantization_zero_points=compress)
        tensors = [i.get_tensor_details(index) for index in range(i.num_subgraphs())]
        return tensors, i._get_ops_details(), i._get_full_signature_list()

    ours, reference = details(litert), details(theirs)
    for own, all_theirs in zip(ours[0], reference[0], strict=True):
        assert plain(own) == plain(all_theirs[: len(own)])  # the rest is its scratch space
    assert plain(ours[1:]) == plain(reference[1:])


def test_sparse_and_blockwise_constants(theirs):
    def weights(g):
        rows = SparseLevel(segments=np.int32([0, 1, 3]), indices=np.int32([2, 0, 1]))
        sparsity = Sparsity((0, 1), (), (SparseLevel(dense_size=2), rows))
        g.tensor(FLOAT32, (2, 3), sparsity=sparsity, buffer=memoryview(X.tobytes()))
        blocks = BlockQuantization(g.constant(np.float16([[0.5], [2]])), ABSENT, 32)
        g.constant(np.full((2, 32), -3, np.int8), INT4, block_quantization=blocks)
        return [g.input(FLOAT32)]

    ours, reference = (opened(module, graphs_bytes(weights)) for module in (litert, theirs))
    for step in (call("get_tensor_details"), get(0), get(2)):
        assert plain(step(ours)) == plain(step(reference))
