"""What a target lacks is spelled out, and onnxruntime computes the same from it."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import passlens
from tests.passes.opset.targets import assert_same, parse

X, MS = "float[b, s, 32] x", "com.microsoft"
VECTORS = "float[32] g, float[32] h"
CACHE = "float[b, 1, p, 16] pk, float[b, 1, p, 16] pv"
GROUPED = f"""({X}, float[b, s, 16] k, float[b, s, 16] v, {CACHE}, int32[b] last, int32 total,
  float[9, 8] cos, float[9, 8] sin)
  => (float[b, s, 32] y, float[b, 1, t, 16] nk, float[b, 1, t, 16] nv)
  {{ y, nk, nv = {MS}.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1 %s>(
    x, k, v, pk, pv, last, total, cos, sin) }}"""


def graph(inputs, call, result="float[b, s, 32] y"):
    names = ", ".join(part.split()[0].rstrip(",") for part in result.split("]")[1:])
    return f"({inputs}) => ({result}) {{ {names} = {call} }}"


EXTENSIONS = {
    "FastGelu": (graph(f"{X}, float[32] g", f"{MS}.FastGelu(x, g)"), {}),
    "QuickGelu": (graph(X, f"{MS}.QuickGelu(x)"), {}),
    "SimplifiedLayerNormalization": (
        graph(f"{X}, float[32] g", "SimplifiedLayerNormalization(x, g)"),
        {},
    ),
    "SkipLayerNormalization": (
        graph(f"{X}, {VECTORS}", f"{MS}.SkipLayerNormalization(x, x, g, h, g)"),
        {},
    ),
    "SkipSimplified": (
        graph(f"{X}, {VECTORS}", f"{MS}.SkipSimplifiedLayerNormalization(x, x, g, h)"),
        {},
    ),
    "FusedMatMul": (
        graph(
            "float[4, 2, 3] x, float[2, 4, 5] w",
            f"{MS}.FusedMatMul<transA = 1, transBatchA = 1, alpha = 0.5>(x, w)",
            "float[2, 3, 5] y",
        ),
        {},
    ),
    "FusedGemm": (
        graph(
            "float[3, 3] x",
            f'{MS}.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1>(x, x)',
            "float[3, 3] y",
        ),
        {},
    ),
    "FusedConv": (
        graph(
            "float[1, 1, 3, 3] x",
            f'{MS}.FusedConv<activation = "Clip", activation_params = [0.0, 2.0]>(x, x)',
            "float[1, 1, 1, 1] y",
        ),
        {},
    ),
    "EmbedLayerNormalization": (
        graph(
            f"int32[b, s] i, float[4, 32] w, {VECTORS}, int32[b, s] m",
            f"{MS}.EmbedLayerNormalization(i, i, w, w, w, g, h, m)",
            "float[b, s, 32] y, int32[b] n",
        ),
        {"m": [[1, 1, 0]] * 3},
    ),
    "Attention": (
        graph(
            f"{X}, float[32, 96] w, float[96] c, int32[b] m",
            f"{MS}.Attention<num_heads = 2, unidirectional = 1, scale = 0.01>(x, w, c, m)",
        ),
        {"m": [1, 3, 2]},
    ),
    "MultiHeadAttention": (
        graph(
            f"{X}, float[96] c, int32[b, s] m",
            f"{MS}.MultiHeadAttention<num_heads = 2>(x, x, x, c, m)",
        ),
        {"m": [[1, 1, 0]] * 3},
    ),
    "RotaryEmbedding": (
        graph(
            f"{X}, int64[1] i, float[9, 8] c, float[9, 8] n",
            f"{MS}.RotaryEmbedding<interleaved = 1>(x, i, c, n)",
        ),
        {},
    ),
    "a padded prompt": (GROUPED % "", {"p": 0, "last": [2, 1, 2], "total": 3}),
    "a step of unequal rows": (GROUPED % "", {"s": 1, "last": [3, 1, 2], "total": 4}),
    "a window": (GROUPED % ", local_window_size = 2", {"s": 1, "last": [3, 3, 3], "total": 4}),
    "MatMulNBits": (
        f"""(float[2, 16] x) => (float[2, 2] y) <float[2] c = {{0.5, 2.0}},
        uint8[2, 1, 8] w = {{{", ".join(str(17 * n // 2) for n in range(16))}}}>
        {{ y = {MS}.MatMulNBits<K = 16, N = 2, bits = 4, block_size = 16>(x, w, c) }}""",
        {},
    ),
    "QLinearAdd": (
        f"""(uint8[9] x) => (uint8[9] y) <float c = {{0.5}}, float d = {{0.25}}, uint8 z = {{1}}>
        {{ y = {MS}.QLinearAdd(x, c, z, x, d, z, d, z) }}""",
        {},
    ),
    "DynamicQuantizeMatMul": (
        graph(
            "float[2, 4] x, uint8[4, 3] w, float[3] c",
            f"{MS}.DynamicQuantizeMatMul(x, w, c)",
            "float[2, 3] y",
        ),
        {},
    ),
}


@pytest.mark.parametrize("name", EXTENSIONS)
def test_onnxruntimes_operators_become_standard(name):
    text, given = EXTENSIONS[name]
    assert dict(assert_same(parse(14, text), given, opset=11).opsets) == {"": 11}


ARITHMETIC = ["Add", "Sub", "Mul", "Div", "Max", "Min", "Exp", "Sqrt", "Pow", "MatMul", "Reshape"]
ARITHMETIC += ["Transpose", "ReduceMax", "ReduceSum", "ReduceMean"]


@pytest.mark.parametrize(
    "call",
    [
        "HardSwish(x)",
        "LeakyRelu<alpha = 2.0>(x)",
        "Softmax<axis = 1>(x)",
        "Mean(x, x, g)",
        "LayerNormalization(x, g, g)",
        "InstanceNormalization(x, g, g)",
    ],
)
def test_a_device_gets_only_its_operators(call):
    model = parse(18, graph("float[b, 4, 4] x, float[4] g", call, "float[b, 4, 4] y"))
    assert assert_same(model, level="all", operators=ARITHMETIC).op_counts().keys() <= {*ARITHMETIC}


def test_a_large_odd_exponent_stays_odd():
    model = parse(15, "(float x, int64 e) => (float y) { y = Pow(x, e) }")
    result = passlens.optimize(model, "none", opset=11).model.to_proto()
    feeds = {"x": np.array(-1, np.float32), "e": np.array(2**24 + 1)}
    assert ReferenceEvaluator(result).run(None, feeds) == [-1]


def test_what_remains_is_listed_by_node_and_not_made_worse():
    model = parse(20, "(float[4] x) => (float[4] y) { h = Gelu(x)  y = Sin(h) }")
    trace = passlens.optimize(model, operators=ARITHMETIC)
    assert trace.model.op_counts() == {"Gelu": 1, "Sin": 1}
    gelu, sin = map(str, passlens.check_deployment(trace))
    assert "needs Erf" in gelu
    assert sin == 'Sin "y" is not supported.'


def test_no_pass_makes_an_operator_that_is_not_listed():
    model = parse(
        18,
        """(float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4},
        float[2] c = {1, 2}> { h = MatMul(x, w)  y = Add(h, c) }""",
    )
    assert passlens.optimize(model).model.op_counts() == {"Gemm": 1}
    trace = passlens.optimize(model, operators=["MatMul", "Add"])
    assert trace.model.op_counts() == {"MatMul": 1, "Add": 1}


@pytest.mark.parametrize(("queries", "keys"), [(1, 3), (2, 3), (3, 5), (3, 2)])
@pytest.mark.parametrize("past", ["", ', "", "", "", p, p'])
def test_unidirectional_attention_with_other_keys_than_queries(queries, keys, past):
    inputs = f"float[1, {queries}, 4] q, float[1, {keys}, 4] k, float[1, 2, 3, 2] p"
    call = f"{MS}.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, k{past})"
    results = "float[1, s, 4] y" + (", float[1, 2, t, 2] a, float[1, 2, t, 2] b" if past else "")
    assert_same(parse(17, graph(inputs, call, results)), opset=17)


@pytest.mark.parametrize(
    "text",
    [
        GROUPED % ", local_window_size = 0",
        graph(
            f"{X}, int64[1] i, float[9, 8] c",
            f"{MS}.RotaryEmbedding<num_heads = 2, rotary_embedding_dim = 4>(x, i, c, c)",
        ),
    ],
    ids=["an empty window", "a wide table"],
)
def test_what_only_onnxruntime_gives_a_meaning_stays(text):
    model = parse(17, text)
    assert passlens.optimize(model, opset=17).model.op_counts() == passlens.load(model).op_counts()


def test_einsum_sums_over_an_axis_that_it_broadcasts():
    call = 'Einsum<equation = "ij,jk->ik">(a, b)'
    assert_same(parse(13, graph("float[2, 1] a, float[3, 4] b", call, "float[2, 4] y")), opset=11)


@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize("size", [0, 2])
def test_a_widened_reduction_may_be_empty(op, size):
    model = parse(13, graph("int8[2, n] x", f"{op}<axes = [1]>(x)", "int8[2, 1] y"))
    assert_same(model, {"n": size}, opset=11)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<float16 x = {48128}, int64 e = {2049}> { y = Pow(x, e) }", -1),
        (
            f"""<uint8[2] a = {{200, 200}}, float16 s = {{11264}}>
            {{ y = {MS}.MatMulIntegerToFloat(a, a, s, s) }}""",
            312.5,
        ),
    ],
    ids=["an odd exponent", "a large sum"],
)
def test_float16_is_too_short_for_what_lies_between(text, expected):
    """The constants are -1 and 1/16. onnxruntime would hide the fault by computing in float32."""
    model = parse(15, f"() => (float16 y) {text}")
    result = passlens.optimize(model, "none", opset=11).model.to_proto()
    assert ReferenceEvaluator(result).run(None, {}) == [expected]
