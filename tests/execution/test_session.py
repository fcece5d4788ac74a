import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import passlens
from passlens.runtime.execution.builtin.evaluate import evaluate_node
from passlens.runtime.execution.session import Session
from passlens.runtime.graph.errors import LimitError, PasslensError
from passlens.runtime.graph.files.text import parse_model
from passlens.runtime.graph.model import Graph, Model, Node, Value
from passlens.runtime.kernels.interruption import Cancelled, TimedOut
from tests.oracle import assert_same_outputs, run_onnxruntime

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>\n'
LOCAL = '<domain: "local", opset_import: ["" : 21, "local" : 1]>\n'
ADD = "g (float[n,2] a, float[n,2] b) => (float[n,2] c, float[n,2] d) {c = Add(a, b) d = Neg(c)}"
LOOP = """g (int64 n, float[2] x) => (float[2] y, float[?,2] all) {
    y, all = Loop(n, , x) <body = b (int64 i, bool go, float[2] s) =>
        (bool again, float[2] t, float[2] seen) {again = Identity(go) t = Add(s, x) seen = Neg(t)}>
}"""
FOREVER = {"n": np.array(2**62), "x": np.ones(2, np.float32)}
ONES = np.ones((3, 2), np.float32)


def session(text, **keywords):
    return Session(parse_model(HEADER + text), **keywords)


def test_outputs_come_in_the_order_asked_for():
    d, c = session(ADD).run(["d", "c"], {"a": ONES, "b": [[1, 2]] * 3})
    assert c.tolist() == [[2, 3]] * 3 == (-d).tolist()
    with pytest.raises(PasslensError, match='no output "cc"'):
        session(ADD).run(["cc"], {})


@pytest.mark.parametrize("provider", ["builtin", "cpu"])
@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"a": ONES}, 'No value was given for the input "b"'),
        ({"a": ONES, "bb": ONES}, 'no input "bb". Did you mean "b"'),
        ({"a": ONES, "b": ONES.astype(float)}, r"takes float32\[n,2\], not float64\[3,2\]"),
        ({"a": ONES, "b": ONES[0]}, "rank must be 2"),
        ({"a": ONES, "b": ONES[:, :1]}, "axis 1 is fixed at 2"),
        ({"a": ONES, "b": ONES[:1]}, '"n" is 3 in the input "a" but 1 in "b"'),
        ({"a": ONES, "b": [[1], [1, 2]]}, 'The input "b" takes'),
        ({"a": ONES, "b": None}, "not None"),
        ([ONES, ONES], "as a mapping"),
    ],
)
def test_inputs_are_checked_even_after_a_good_run(feeds, message, provider):
    adder = session(ADD, provider=provider)
    adder.run(None, {"a": ONES, "b": ONES})
    with pytest.raises(PasslensError, match=message):
        adder.run(None, feeds)


def test_python_values_are_converted_only_without_loss():
    copy = session(
        "g (int8[?] i, string[?] s) => (int8[?] j, string[?] t) {j = Neg(i) t = Identity(s)}"
    )
    j, t = copy.run(None, {"i": [1], "s": np.array(["é".encode()])})
    assert (j.dtype, t.tolist()) == (np.int8, ["é"])
    for lossy in ([1.5], [300], ["1"]):
        with pytest.raises(PasslensError, match='The input "i" takes int8'):
            copy.run(None, {"i": lossy, "s": []})


def test_a_default_can_be_overridden_and_comes_back():
    scale = session(
        "g (float[1,1,1] x, float[1,1,1] w) => (float[1,1,1] y) <float[1,1,1] w = {2}>"
        "{y = Conv(x, w)}"
    )
    x, w = np.ones((1, 1, 1), np.float32), np.zeros((1, 1, 1), np.float32)
    results = []
    for feeds in ({}, {"w": w}, {"w": w}, {}):
        w += 10
        results.append(scale.run(None, {"x": x, **feeds})[0].item())
    assert results == [2, 20, 30, 2]


def test_a_failing_node_is_named_with_its_inputs():
    product = session('g (float[?,?] a) => (float[?,?] y) {["square"] y = MatMul(a, a)}')
    with pytest.raises(PasslensError) as failure:
        product.run(None, {"a": ONES})
    assert str(failure.value) == (
        'MatMul "square": cannot multiply [3, 2] by [3, 2]. Its inputs: float32[3,2], float32[3,2].'
    )


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t = local.Odd(x) y = Strange(t)", r'local.Odd \(opset 1\) at "t", Strange \(opset 21\)'),
        ("y = Relu<alpha = 1.0>(x)", 'the attribute "alpha" is not supported'),
        ("y = Relu<overwrite = 1>(x)", 'the attribute "overwrite" is not supported'),
        ("y = MaxPool(x)", 'lacks the attribute "kernel_shape"'),
        ("y = Add(x)", 'lacks its input "B"'),
        ("y = Relu(x, x)", "takes at most 1"),
        ("y = Relu(z)", 'Relu "y" needs "z", which nothing defines'),
        ("y = Relu(x) y = Neg(x)", "already defined"),
        ("t = Relu(y) y = Neg(t)", "cycle"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_runs(body, message):
    with pytest.raises(PasslensError, match=message):
        session(f"g (float[2] x) => (float[2] y) {{{body}}}")


def test_results_share_memory_with_nothing():
    aliases = session(
        "g (float[2] x) => (float[2] x, float[2] i, float[2] w, float[2] n, float[2] m)"
        "<float[2] w = {1, 2}> {i = Identity(x) n = Neg(x) m = Identity(n)}"
    )
    x = np.float32([3, 4])
    for result in aliases.run(None, {"x": x}):
        assert result.all()
        result[:] = 0
    assert [y[0] for y in aliases.run(None, {"x": x})] == [3, 3, 1, -3, -3]


@pytest.mark.parametrize("seed", range(60))
def test_working_in_place_never_changes_a_result(seed):
    """Random graphs of views, of kernels that overwrite, and of branches that pass values on."""
    rng = np.random.default_rng(seed)
    forms = [
        *("Add({}, {})", "Sub({}, {})", "Mul({}, {})", "MatMul({}, eye)", "Sum({}, {})"),
        *("Relu({})", "Erf({})", "Softmax({})", "Neg({})", "LayerNormalization({}, row)"),
        *("Transpose({})", "Identity({})", "Cast<to = 1>({})", "Reshape({}, shape)", "Max({})"),
        *("Expand({}, shape)", "Dropout({})", "Clip({})", "Concat<axis = 0>({})", "local.Same({})"),
        "If(yes) <then_branch = t () => (float[4,4] p) {{p = Identity({})}},"
        "else_branch = e () => (float[4,4] q) {{q = Neg({})}}>",
    ]
    names, lines = ["x"], []
    for at in range(25):
        lines.append(f"v{at} = " + rng.choice(forms).format(*rng.choice(names[-4:], 2)))
        names.append(f"v{at}")
    outputs = ", ".join(f"float[4,4] {name}" for name in (*rng.choice(names[1:-1], 1), names[-1]))
    weights = "<float[4] row = {1, 2, 3, 4}, int64[2] shape = {4, 4}, bool yes = {1}>"
    body = "eye = EyeLike(x)\n" + "\n".join(lines)
    same = LOCAL + "Same (a) => (b) {b = Identity(a)}"
    graph = session(f"g (float[4,4] x) => ({outputs}) {weights} {{{body}}}\n{same}")
    x = rng.normal(size=(4, 4)).astype(np.float32)
    x.flags.writeable = False
    careful = graph.observe({"x": x}, lambda *step: None)
    assert_same_outputs(careful, graph.run(None, {"x": x}))


def test_a_chain_reuses_one_buffer():
    chain = session(
        "g (float[n] x) => (float[n] y)"
        "{a = Add(x, x) b = Relu(a) i = Identity(b) c = Mul(x, i) y = Erf(c)}"
    )
    feeds = {"x": np.ones(100_000, np.float32)}
    assert [step.live_bytes for step in chain.profile(feeds)] == [400_000] * 5


def test_the_plan_skips_no_work():
    wasteful = session(
        "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}>"
        "{dead = Neg(x) a = Neg(w) b = Neg(w) i = Identity(a) y = Add(i, b)}"
    )
    steps = wasteful.profile({"x": ONES[0]})
    assert [step.node_ids for step in steps] == [(n.id,) for n in wasteful.model.graph.nodes]


def test_one_session_serves_several_threads():
    model = passlens.load("sample:digits_cnn")
    shared, name = Session(model, options="threads=1"), model.graph.required_inputs[0].name
    images = np.random.default_rng(0).random((40, 1, 1, 8, 8), np.float32)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: shared.run(None, {name: image}), images))
    for image, result in zip(images, results, strict=True):
        assert_same_outputs(Session(model).run(None, {name: image}), result)


@pytest.mark.parametrize("provider", ["builtin", "cpu"])
def test_an_endless_loop_can_be_stopped(provider, monkeypatch):
    monkeypatch.setenv("PASSLENS_MAX_RUN_SECONDS", "0.05")
    loop = session(LOOP, provider=provider)
    with pytest.raises(TimedOut, match="PASSLENS_MAX_RUN_SECONDS"):
        loop.run(None, FOREVER)
    with pytest.raises(TimedOut, match=r"limit of 0\.01 seconds"):
        loop.run(None, FOREVER, timeout=0.01)
    cancel = threading.Event()
    threading.Timer(0.02, cancel.set).start()
    with pytest.raises(Cancelled):
        loop.run(None, FOREVER, cancel=cancel, timeout=60)
    assert loop.run(None, {**FOREVER, "n": 2}, timeout=60)[0].tolist() == [3, 3]


def test_the_plainest_graph_can_be_cancelled_too():
    cancel = threading.Event()
    cancel.set()
    double = session("g (float[2] x) => (float[2] y) {y = Add(x, x)}")
    with pytest.raises(Cancelled):
        double.run(None, {"x": ONES[0]}, cancel=cancel)


@pytest.mark.parametrize("trips", [0, 1, 30])
def test_loops_match_onnxruntime(trips):
    loop, feeds = session(LOOP), {**FOREVER, "n": np.array(trips)}
    assert_same_outputs(run_onnxruntime(loop.model, feeds), loop.run(None, feeds))


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm = [0, 2, 1]>(x) y = Add(x, t)",
        "t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(t, x)",
        "y = Conv<pads = [9000000, 9000000]>(x, x)",
        "y = ConvTranspose<strides = [9000]>(x, x)",
        "y = MaxPool<kernel_shape = [2], pads = [9000000, 0]>(x)",
        "t = Transpose<perm = [0, 2, 1]>(x) "
        "y = Attention<q_num_heads = 1, kv_num_heads = 1>(t, t, t)",
    ],
)
def test_a_tensor_over_the_limit_is_never_allocated(body, monkeypatch):
    monkeypatch.setenv("PASSLENS_MAX_TENSOR_MB", "10")
    text = f"g (float[1,1,4000] x) => (float[] y) {{{body}}}"
    greedy = Session(parse_model(HEADER.replace("21", "23") + text))
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=r'"y".*PASSLENS_MAX_TENSOR_MB'):
            greedy.run(None, {"x": np.ones((1, 1, 4000), np.float32)})
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_scan_output_cannot_grow_past_the_limit(monkeypatch):
    monkeypatch.setenv("PASSLENS_MAX_TENSOR_MB", "0.02")
    with pytest.raises(LimitError, match="PASSLENS_MAX_TENSOR_MB"):
        session(LOOP).run(None, FOREVER)


def test_observing_shows_each_node_with_its_scope_and_values():
    loop, seen = session(LOOP), []
    loop.observe({**FOREVER, "n": 2}, lambda *step: seen.append(step))
    (outer,) = loop.model.graph.nodes
    assert [node.op for _, node, *_ in seen] == ["Identity", "Add", "Neg"] * 2 + ["Loop"]
    assert [scope for scope, *_ in seen] == [((outer.id, "body"),)] * 6 + [()]
    assert [outputs[0][0] for _, node, outputs, _ in seen if node.op == "Add"] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        loop.observe(FOREVER, lambda *step: 1 / 0)


def test_functions_take_attributes_and_nest():
    calls = session(
        "g (float[2] x) => (float[2] y) {y = local.Twice<slope = 0.5>(x)}\n"
        f"{LOCAL} Twice <slope> (a) => (b)"
        "{t = local.Leak<by: float = @slope>(a) b = local.Leak(t)}\n"
        f"{LOCAL} Leak <by: float = 0.25> (a) => (b) {{b = LeakyRelu<alpha: float = @by>(a)}}"
    )
    assert calls.run(None, {"x": [-8, 8]})[0].tolist() == [-1, 8]


def test_functions_that_never_end_are_refused():
    main = "g (float[2] x) => (float[2] y) {y = local.F0(x)}\n"
    with pytest.raises(PasslensError, match="calls itself"):
        session(main + LOCAL + "F0 (a) => (b) {b = local.F0(a)}")
    calls = "t = local.F{0}(a) u = local.F{0}(t) b = local.F{0}(u)"
    tree = "".join(f"{LOCAL} F{n} (a) => (b) {{{calls.format(n + 1)}}}\n" for n in range(20))
    with pytest.raises(PasslensError, match="too many to plan"):
        session(main + tree + LOCAL + "F20 (a) => (b) {b = Neg(a)}")


def test_a_standard_body_is_planned_for_each_type():
    node = Node("SwiGLU", ("a", "b"), ("y",))
    graph = Graph(nodes=(node,), inputs=(Value("a"), Value("b")), outputs=(Value("y"),))
    gate = Session(Model(graph, {"": 29}, 13))
    for dtype in (np.float32, np.float64):
        (y,) = gate.run(None, {"a": np.array([1], dtype), "b": np.array([3], dtype)})
        assert (y.dtype, y[0]) == (dtype, pytest.approx(3 / (1 + np.exp(-1))))


def test_a_long_chain_needs_no_recursion():
    nodes = tuple(Node("Neg", (f"v{at}",), (f"v{at + 1}",)) for at in reversed(range(5001)))
    graph = Graph(nodes=nodes, inputs=(Value("v0"),), outputs=(Value("v5001"),))
    assert Session(Model(graph, {"": 21}, 10)).run(None, {"v0": np.array(2)}) == [-2]


def test_one_node_can_be_evaluated():
    clip = Node("Clip", ("x", "", "high"), ("y",))
    (y,) = evaluate_node(clip, [ONES.T, None, np.array(0.5, np.float32)], {"": 21})
    assert y.flags.c_contiguous
    assert y.tolist() == [[0.5] * 3] * 2


def test_a_callers_weight_is_released_with_the_session():
    builder, weight = passlens.GraphBuilder(opset=18), np.ones((2, 2), np.float32)
    builder.output(builder.node("MatMul", builder.input("x", "float32", [3, 2]), weight))
    product, alive = passlens.InferenceSession(builder.build()), weakref.ref(weight)
    assert product.run(None, {"x": ONES})[0].tolist() == [[2, 2]] * 3
    del builder, weight, product
    gc.collect()
    assert alive() is None


def test_the_public_session_describes_itself_as_onnxruntime_does():
    import onnxruntime

    model = parse_model(
        HEADER + "g (float[n,?,2] x, seq(int64[2]) s, float w) => (float[n,?,2] y) <float w = {2}>"
        "{i = Identity(x) y = Mul(i, w)}"
    )
    ours = passlens.InferenceSession(model, level="basic")
    theirs = onnxruntime.InferenceSession(model.to_proto().SerializeToString())
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        described = (getattr(side, method)() for side in (ours, theirs))
        left, right = ([(v.name, v.type, v.shape) for v in values] for values in described)
        assert left == right


def test_the_runtime_never_calls_another_engine():
    kernels = Path(passlens.runtime.kernels.__file__).parent
    for path in kernels.glob("*.py"):
        imports = [line for line in path.read_text("utf-8").splitlines() if "import " in line]
        assert not [line for line in imports if "onnxruntime" in line or "onnx.reference" in line]


def test_evaluating_a_node_leaves_its_omitted_outputs_empty():
    node = passlens.Node("Unique", ("x",), ("values", "", "", "counts"))
    values, *omitted, counts = evaluate_node(node, [np.array([3, 1, 3])], {"": 18})
    assert (values.tolist(), omitted, counts.tolist()) == ([1, 3], [None, None], [1, 2])
