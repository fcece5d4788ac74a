"""What a session promises holds on compiled kernels too."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import psutil
import pytest

from passlens.runtime.errors import LimitError, PasslensError
from passlens.runtime.execution.builtin import compiled_runner
from passlens.runtime.execution.session import Session
from passlens.runtime.kernels.compiled import packing
from passlens.runtime.kernels.compiled.jit import launch, team
from passlens.runtime.kernels.interruption import Cancelled, TimedOut
from tests.execution.sessions import session
from tests.models import text_model

LAYER = """g (float[n,k] x, float[j,m] w, float[b] bias) => (float[n,m] y) {
    p = MatMul(x, w)
    s = Add(p, bias)
    y = Relu(s)
}"""


def floats(*shape, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def layer_feeds(rows, inner=48, columns=40):
    return {
        "x": floats(rows, inner, seed=rows),
        "w": floats(inner, columns),
        "bias": floats(columns),
    }


def layer(x, w, bias):
    return np.maximum(x @ w + bias, 0)


@pytest.fixture
def compiled(best_kernels):
    return lambda text, threads=1: session(
        text, options={"kernels": best_kernels, "threads": threads}
    )


@pytest.fixture
def launches(monkeypatch):
    """Has an entry for each launch of native code."""
    made, call = [], launch.Launch.__call__
    monkeypatch.setattr(launch.Launch, "__call__", lambda *a: made.append(1) or call(*a))
    return made


@pytest.mark.parametrize(
    ("body", "shapes", "guilty"),
    [
        ("y = MatMul(a, b)", [(4, 5), (6, 7)], "MatMul"),
        ("p = MatMul(a, b) s = Add(p, c) y = Relu(s)", [(4, 5), (6, 7), (7,)], "MatMul"),
        ("p = MatMul(a, b) s = Add(p, c) y = Relu(s)", [(4, 5), (5, 7), (6,)], "Add"),
        ("p = MatMul(a, b) y = Relu<alpha = 1.0>(p)", [(4, 5), (5, 7)], "Relu"),
        ('p = MatMul(a, b) y = Gelu<approximate = "no">(p)', [(4, 5), (5, 7)], "Gelu"),
        ("p = MatMul(a, b) y = Sigmoid<alpha = 1.0>(p)", [(4, 5), (5, 7)], "Sigmoid"),
        ("p = MatMul(a, b) y = Clip(p, c)", [(4, 5), (5, 7), (3,)], "Clip"),
        ("y = MatMul(a, b)", [(2, 4, 5), (3, 5, 7)], "MatMul"),
        ("y = Gemm(a, b, c)", [(4, 5), (5, 7), (3, 7)], "Gemm"),
        ("y = Gemm<transB = 1>(a, b)", [(4, 5), (5, 7)], "Gemm"),
        ("y = Gemm(a, b)", [(2, 4, 5), (5, 7)], "Gemm"),
        ("p = Conv(a, b) y = Relu(p)", [(1, 3, 8, 8), (4, 2, 3, 3)], "Conv"),
        ("p = Conv(a, b, c) y = Relu(p)", [(1, 3, 8, 8), (4, 3, 3, 3), (5,)], "Conv"),
        ("p = Conv(a, b) y = Add(p, c)", [(1, 3, 8, 8), (4, 3, 3, 3), (1, 4, 8, 8)], "Add"),
        ("y = Conv(a, b)", [(1, 3, 2, 2), (4, 3, 5, 5)], "Conv"),
        ("y = Conv<group = 2>(a, b)", [(1, 4, 8, 8), (3, 2, 3, 3)], "Conv"),
        ("y = Conv<group = 0>(a, b)", [(1, 4, 8, 8), (4, 4, 3, 3)], "Conv"),
        ("y = Conv<strides = [0, 1]>(a, b)", [(1, 3, 8, 8), (4, 3, 3, 3)], "Conv"),
        ("y = Conv<dilations = [1]>(a, b)", [(1, 3, 8, 8), (4, 3, 3, 3)], "Conv"),
        ("y = ConvTranspose(a, b)", [(1, 3, 8, 8), (4, 3, 3, 3)], "ConvTranspose"),
        ("y = MaxPool<kernel_shape = [2]>(a)", [(1, 3, 8, 8)], "MaxPool"),
        ("y = Softmax<axis = 2>(a)", [(4, 5)], "Softmax"),
        ("y = LayerNormalization(a, b)", [(4, 5), (6,)], "LayerNormalization"),
        ("y = InstanceNormalization(a, b, c)", [(1, 3, 8), (4,), (4,)], "InstanceNormalization"),
        ("p = Mul(a, b) y = Tanh(p)", [(40, 50), (40, 60)], "Mul"),
        ("y = Concat<axis = 0>(a, b)", [(4, 5), (4, 6)], "Concat"),
        ("y = Resize(a, , b)", [(1, 3, 8, 8), (3,)], "Resize"),
    ],
)
def test_a_bad_model_or_input_gives_the_same_error_on_both_paths(
    body, shapes, guilty, best_kernels
):
    feeds = {name: floats(*shape) for name, shape in zip("abc", shapes, strict=False)}
    inputs = ", ".join(f"float[{','.join('?' * x.ndim)}] {name}" for name, x in feeds.items())
    errors = []
    for kernels in "numpy", best_kernels:
        with pytest.raises(PasslensError, match=rf"^{guilty} ") as caught:
            session(f"g ({inputs}) => (y) {{{body}}}", options={"kernels": kernels}).run(
                None, feeds
            )
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_a_session_goes_on_after_an_error_inside_a_fused_group(compiled):
    opened, feeds = compiled(LAYER), layer_feeds(9)
    for _ in range(2):
        with pytest.raises(PasslensError, match=r"^Add "):
            opened.run(None, feeds | {"bias": floats(3)})
        assert np.array_equal(opened.run(None, feeds)[0], layer(**feeds))


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("stop", [Cancelled, TimedOut])
def test_a_run_stops_in_the_middle_of_a_long_kernel(stop, threads, compiled, monkeypatch):
    monkeypatch.setattr(launch, "_BETWEEN_CHECKS", 1)
    opened, feeds = compiled(LAYER, threads), layer_feeds(2000, 64, 256)
    cancel, checks, check = threading.Event(), [], launch.checkpoint

    def checkpoint():
        checks.append(1)
        if len(checks) == stop_at and stop is Cancelled:
            cancel.set()
        elif len(checks) == stop_at:
            monkeypatch.setattr(time, "monotonic", lambda: np.inf)
        check()

    monkeypatch.setattr(launch, "checkpoint", checkpoint)
    stop_at = 0
    opened.run(None, feeds)
    stop_at, whole = len(checks) + 2, len(checks)
    with pytest.raises(stop):
        opened.run(None, feeds, cancel=cancel, timeout=1000)
    assert len(checks) == stop_at < 2 * whole
    monkeypatch.undo()
    assert np.array_equal(opened.run(None, feeds)[0], layer(**feeds))


@pytest.mark.parametrize(
    ("body", "a", "b"),
    [
        ("y = MatMul(a, b)", (2000, 2), (2, 2000)),
        ("p = MatMul(a, b) y = Relu(p)", (2000, 2), (2, 2000)),
        ("y = Conv(a, b)", (1, 1, 64, 64), (512, 1, 1, 1)),
        ("y = Conv<pads = [900, 900, 900, 900]>(a, b)", (1, 2, 4, 4), (2, 2, 3, 3)),
        ("y = ConvTranspose<strides = [200, 200]>(a, b)", (1, 2, 8, 8), (2, 2, 3, 3)),
        ("p = Mul(a, b) y = Sigmoid(p)", (2000, 1), (1, 2000)),
    ],
)
def test_no_kernel_makes_a_tensor_over_the_limit(body, a, b, compiled, monkeypatch):
    feeds = {"a": floats(*a), "b": floats(*b)}
    text = f"g (float{list(a)} a, float{list(b)} b) => (y) {{{body}}}"
    monkeypatch.setenv("PASSLENS_MAX_TENSOR_MB", "1")
    with pytest.raises(LimitError, match="PASSLENS_MAX_TENSOR_MB"):
        compiled(text).run(None, feeds)


@pytest.mark.parametrize("threads", [1, 2])
def test_one_session_serves_several_threads(threads, compiled, launches):
    opened = compiled(LAYER, threads)

    def agrees(turn):
        feeds = layer_feeds(1 + 37 * (turn % 40))  # More shapes than a step remembers.
        return np.array_equal(opened.run(None, feeds)[0], layer(**feeds))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(160)))
    assert len(launches) >= 160


def test_helper_threads_sleep_after_a_run(compiled, monkeypatch):
    woken, wake = set(), team.Team.wake
    monkeypatch.setattr(team.Team, "wake", lambda self: woken.add(self) or wake(self))
    compiled(LAYER, threads=3).run(None, layer_feeds(2000, 64, 256))
    (hired,) = woken
    deadline = time.monotonic() + 60
    while len(hired.asleep) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    helpers = {t.native_id for t in threading.enumerate() if t.name == "passlens kernels"}

    def used():
        return sum(
            t.user_time + t.system_time for t in psutil.Process().threads() if t.id in helpers
        )

    before = used()
    time.sleep(0.2)
    assert used() - before < 0.05


def test_dead_repeated_and_constant_work_is_still_done(compiled, launches):
    def count(more):
        opened = compiled(
            "g (float[8,2] x) => (y) <float[2,2] w = {1, 2, 3, 4}> {y = MatMul(x, w) " + more + "}"
        )
        opened.run(None, {"x": floats(8, 2)})  # Packs the weights.
        launches.clear()
        opened.run(None, {"x": floats(8, 2)})
        return len(launches)

    alone = count("")
    assert alone > 0
    assert count("again = MatMul(x, w)") == 2 * alone
    assert count("p = MatMul(x, w) dead = Relu(p)") == 2 * alone
    assert count("constant = MatMul(w, w)") > alone


def test_a_fused_group_is_one_step_but_its_inner_tensors_can_be_seen(compiled):
    opened, feeds, seen = compiled(LAYER), layer_feeds(9), {}
    (step,) = opened.profile(feeds)
    assert step.fused == tuple(node.id for node in opened.model.graph.nodes)
    opened.observe(feeds, lambda scope, node, outputs, _: seen.update({node.op: outputs[0]}))
    product = feeds["x"] @ feeds["w"]
    assert np.array_equal(seen["MatMul"], product)
    assert np.array_equal(seen["Add"], product + feeds["bias"])
    assert np.array_equal(seen["Relu"], layer(**feeds))


def test_a_value_that_starts_as_a_weight_is_not_taken_for_one(compiled):
    fibonacci = compiled("""g (int64 n) => (y) <float[2,2] w = {1, 1, 1, 0}> {
        y = Loop(n, , w) <body = b (int64 i, bool c, float[] power) => (bool d, float[] next) {
            d = Identity(c)
            next = MatMul(w, power)
        }>
    }""")
    assert fibonacci.run(None, {"n": np.array(5)})[0].tolist() == [[13, 8], [8, 5]]


def test_a_run_that_times_out_while_weights_are_packed_leaves_the_step_compiled(
    compiled, launches, monkeypatch
):
    def time_is_up(*_, **__):
        raise TimedOut("The run was stopped.")

    opened = compiled("g (float[8,2] x) => (y) <float[2,2] w = {1, 2, 3, 4}> {y = MatMul(x, w)}")
    with monkeypatch.context() as patch:
        patch.setattr(packing, "Launch", time_is_up)
        with pytest.raises(TimedOut):
            opened.run(None, {"x": floats(8, 2)})
    opened.run(None, {"x": floats(8, 2)})
    assert launches


@pytest.mark.parametrize(
    ("body", "dtype", "expected"),
    [("Attention(x, x, x)", "double", [1, 1]), ("MatMul(x, x)", "float", [1])],
)
def test_threads_hold_wherever_a_compiled_step_may_call_blas(
    body, dtype, expected, best_kernels, monkeypatch
):
    """That is while it prepares, and on each run if it leaves the work to its reference."""
    asked = []
    monkeypatch.setattr(compiled_runner, "blas_threads", lambda n: nullcontext(asked.append(n)))
    model = text_model(f"g ({dtype}[1,1,2,2] x) => (y) {{y = {body}}}", 23)
    opened = Session(model, options={"kernels": best_kernels, "threads": 1})
    for _ in range(2):
        opened.run(None, {"x": np.ones((1, 1, 2, 2), {"float": "f4"}.get(dtype, dtype))})
    assert asked == expected
