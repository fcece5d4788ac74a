"""Rounding raises no alarm, and the allowance for it lets no small fault through."""

import numpy as np
import pytest
from onnx import numpy_helper

import passlens
from passlens.runtime.checking.jitter import MOVES, jittered, random_moves
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause
from passlens.runtime.checking.verification import Verifier
from passlens.runtime.execution.session import Session
from tests.models import text_model

both_judges = pytest.mark.parametrize("provider", ["builtin", "cpu"])

# The same number, rounded another way.
DIVIDED = "three = Constant<value_float = 3.0>()  v = Div(x, three)"
MULTIPLIED = "third = Constant<value_float = 0.33333334>()  v = Mul(x, third)"
NUDGED = MULTIPLIED.replace("0.33333334", "0.3333336")


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def model_of(text, opset=18, **weights):
    proto = text_model(text, opset, domains=["com.microsoft"]).to_proto()
    proto.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return passlens.load(proto)


def judged(before, after, provider="builtin", **feeds):
    settings = CheckSettings([feeds], only_given_inputs=True, provider=provider)
    return Verifier(before, settings).check(after)


def assert_noise(verdict):
    """It is equal, and only the measurement made it so."""
    assert verdict.status == "equal", verdict.reason
    assert any(difference.by_noise for difference in verdict.outputs.values())


@both_judges
@pytest.mark.parametrize("opset", [9, 18, 23])
@pytest.mark.parametrize("name", ["float", "double", "float16"])
def test_jitter_moves_the_last_bits_and_leaves_whole_numbers_and_masks(provider, opset, name):
    model = text_model(f"g ({name}[N] x) => ({name}[N] y) {{ y = Add(x, x) }}", opset)
    limits = np.finfo(dtype := model.graph.inputs[0].type.dtype)
    x = np.array([0, 3, -np.inf, limits.min / 2, *np.linspace(0.11, 0.37, 40)], dtype)
    session = Session(jittered(model), provider)
    [y] = session.run(None, {"x": x, MOVES: random_moves(0)})
    assert np.array_equal(y[:4], x[:4] * 2)
    moves = np.abs(y[4:] - 2 * x[4:]) / (2 * x[4:]) / limits.eps
    assert np.count_nonzero(moves) > 10
    assert moves.max() <= (4 if name == "float16" else 34)
    assert session.run(None, {"x": x[:0], MOVES: random_moves(0)})[0].size == 0


@both_judges
def test_values_that_cancel(provider):
    def shifted(first, factor=1.0):
        return model_of(f"""g (float[200] x) => (float[200] y) <float big = {{1000}}> {{ {first}
            k = Constant<value_float = {factor}>()  w = Mul(v, k)
            up = Add(w, big)  y = Sub(up, big) }}""")

    plain = model_of(f"g (float[200] x) => (float[200] y) {{ {DIVIDED}  y = Identity(v) }}")
    assert_noise(judged(shifted(DIVIDED), plain, provider, x=normal(200)))
    faulty = shifted(DIVIDED, 1.05)
    assert judged(shifted(DIVIDED), faulty, provider, x=normal(200)).status == "different"
    # The result may not be noisier than the original.
    assert judged(plain, shifted(DIVIDED), provider, x=normal(200)).status == "different"


@both_judges
def test_a_model_whose_inputs_are_all_integers(provider):
    text = """g (int64[1] ids) => (float[1,2000] y) {{ x = Gather(table, ids)  {}
        y = MatMul(v, w) }}"""
    table, w = normal(9, 64), normal(64, 2000, seed=1)
    before, after = (model_of(text.format(way), table=table, w=w) for way in (DIVIDED, MULTIPLIED))
    assert_noise(judged(before, after, provider, ids=np.array([4])))
    w[:, 7] *= 1.002
    faulty = model_of(text.format(MULTIPLIED), table=table, w=w)
    assert judged(before, faulty, provider, ids=np.array([4])).outputs["y"].place == (0, 7)


@both_judges
@pytest.mark.parametrize("last", ["Cast<to = 2>(p)", "QuantizeLinear(p, one)"])
def test_a_last_bit_moves_a_few_bytes(provider, last):
    def image(first, top=255.0):
        return model_of(f"""g (float[300,1000] x) => (uint8[300,1000] y) <float one = {{1}}> {{
            {first}  s = Abs(v)  top = Constant<value_float = {top}>()  t = Mul(s, top)
            p = Min(t, top)  y = {last} }}""")

    x = normal(300, 1000) * 1.5
    assert_noise(judged(image(DIVIDED), image(MULTIPLIED), provider, x=x))
    assert judged(image(DIVIDED), image(DIVIDED, 255.02), provider, x=x).status == "different"


@both_judges
@pytest.mark.parametrize("kind", ["int8", "float"])
def test_flipped_steps_spread_through_a_quantized_network(provider, kind):
    def network(first, gain=1.0):
        layers = " ".join(
            f"""q{n} = QuantizeLinear(v{n}, step, zero)  d{n} = DequantizeLinear(q{n}, step, zero)
            v{n + 1} = MatMul(d{n}, w)"""
            for n in range(4)
        )
        return model_of(
            f"""g (float[2000,64] x) => ({kind}[2000,64] {"q3" if kind == "int8" else "d3"})
            <float step = {{0.01}}, int8 zero = {{0}}> {{ {first}  v0 = Identity(v)  {layers} }}""",
            w=normal(64, 64) / 8 * np.float32(gain),
        )

    x = normal(2000, 64, seed=2)
    assert_noise(judged(network(DIVIDED), network(NUDGED), provider, x=x))
    assert judged(network(DIVIDED), network(DIVIDED, 1.002), provider, x=x).status == "different"


@both_judges
def test_a_tie_in_top_k(provider):
    def ranked(first, largest=1):
        return model_of(f"""g (float[N,2] x) => (float[N,1] best, int64[N,1] y) <int64[1] k = {{1}}>
            {{ {first}  best, y = TopK<largest = {largest}>(v, k) }}""")

    low = np.linspace(1.6, 1.99, 12, dtype=np.float32)
    x = np.concatenate([np.stack([low, np.nextafter(low, np.float32(2))], 1), normal(12, 2)])
    assert_noise(judged(ranked(DIVIDED), ranked(MULTIPLIED), provider, x=x))
    wrong = judged(ranked(DIVIDED), ranked(DIVIDED, largest=0), provider, x=x)
    assert wrong.outputs["y"].kind == "values"


def test_products_that_quantize_their_operand_as_they_run():
    def product(first, gain=1.0):
        call = "com.microsoft.MatMulNBits<K = 64, N = 64, bits = 4, block_size = 32, "
        call += "accuracy_level = 4>"
        return model_of(
            f"""g (float[2000,64] x) => (float[2000,64] y) <float[2000,64] h> {{ {first}
            h = {call}(v, w, scales)  y = {call}(h, w, scales) }}""",
            w=np.random.default_rng(0).integers(0, 256, (64, 2, 16), np.uint8),
            scales=np.full(128, 0.03 * gain, np.float32),
        )

    x = normal(2000, 64)
    rounded = "k = Constant<value_float = 9.0>()  up = Add(x, k)  v = Sub(up, k)"
    assert_noise(judged(product(rounded), product("v = Identity(x)"), "cpu", x=x))
    assert judged(product(rounded), product(rounded, 1.002), "cpu", x=x).status == "different"


def test_noise_is_measured_inside_a_loop():
    def looped(body):
        return model_of(f"""g (float[200] x) => (float[200] y) <int64 n = {{2}}> {{
            y = Loop(n, , x) <body = b (int64 i, bool go, float[200] v) => (bool on, float[200] w)
                {{ on = Identity(go)  big = Constant<value_float = 1000.0>()  {body} }}> }}""")

    before, after = looped("up = Add(v, big)  w = Sub(up, big)"), looped("w = Identity(v)")
    assert_noise(judged(before, after, x=normal(200)))


def test_arithmetic_on_sizes_gets_no_allowance():
    text = """g (float[N] x) => (int64[1] y) <float a = {{0.1}}, float b = {{10}}> {{
        s = Shape(x)  f = Cast<to = 1>(s)  t = Mul(f, a)  u = Mul(t, b)  {}
        y = Cast<to = 7>(w) }}"""
    lowered = "k = Constant<value_float = 0.9999999>()  w = Mul(u, k)"
    before, after = (model_of(text.format(last)) for last in ("w = Identity(u)", lowered))
    assert judged(before, after, x=normal(7)).cause is Cause.OUTPUTS_DIFFER


def test_a_value_right_on_a_threshold_gets_no_allowance():
    text = "g (float[1] x) => (bool[1] y) <float half = {{0.5}}> {{ y = {}(x, half) }}"
    before, after = (model_of(text.format(op)) for op in ("Less", "LessOrEqual"))
    assert judged(before, after, x=np.float32([0.5])).cause is Cause.OUTPUTS_DIFFER


@pytest.mark.parametrize("rows", [1, 50])
def test_a_small_score_is_judged_apart_from_the_coordinates_beside_it(rows):
    text = "g (float[N,5] x) => (float[N,5] y) { s = Exp(x)  y = Mul(s, k) }"
    before, after = (
        model_of(text, k=np.float32([640, 640, 640, 640, score])) for score in (0.001, 0.001001)
    )
    assert judged(before, after, x=normal(rows, 5)).outputs["y"].place[1] == 4


def test_half_precision_hides_no_fault_of_two_per_cent():
    text = "g (float16[50,8] x) => (float16[50,8] y) {{ {} }}"
    once, twice = (text.format(b) for b in ("y = Mul(x, k)", "h = Mul(x, a)  y = Mul(h, b)"))
    before = model_of(twice, a=np.float16(1.7), b=np.float16(0.31))
    x = normal(50, 8).astype(np.float16)
    assert judged(before, model_of(once, k=np.float16(1.7 * 0.31)), x=x)
    assert judged(before, model_of(once, k=np.float16(1.7 * 0.31 * 1.02)), x=x).refuses
