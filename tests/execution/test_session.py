import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import passlens
from passlens.runtime.errors import LimitError, PasslensError
from passlens.runtime.execution.session import Session
from passlens.runtime.formats.text import parse_model
from passlens.runtime.kernels.interruption import Cancelled, TimedOut
from tests.execution.sessions import ADD, FOREVER, HEADER, LOOP, ONES, session
from tests.oracle import assert_same_outputs, run_onnxruntime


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
        ({"a": ONES, "b": np.zeros((3, 2), "M8[s]")}, r"not datetime64\[s\]\[3,2\]"),
        ({"a": ONES, "b": ONES[0]}, "rank must be 2"),
        ({"a": ONES, "b": ONES[:, :1]}, "axis 1 is fixed at 2"),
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


@pytest.mark.parametrize("timeout", ["5", -1, float("nan")])
def test_a_timeout_is_a_number_of_seconds(timeout):
    with pytest.raises(PasslensError, match="number of seconds"):
        session(ADD).run(None, {"a": ONES, "b": ONES}, timeout=timeout)
