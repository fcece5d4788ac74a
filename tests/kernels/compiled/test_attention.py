import numpy as np
import pytest

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin.plan import QUIET
from passlens.runtime.execution.builtin.planner import plan_model
from passlens.runtime.graph.model import Graph, Model, Value
from tests.kernels.compiled.harness import any_view, floats, node, with_specials

LENGTHS = [1, 2, 5, 17, 30, 70]
DEPTHS = [1, 6, 16, 40]


def packed(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def test_attention_with_any_options(bench):
    rng = np.random.default_rng(0)
    for case in range(120):
        batch, shared, group = rng.integers(1, 3, 3).tolist()
        (queries, new), (depth, wide) = rng.choice(LENGTHS, 2), rng.choice(DEPTHS, 2)
        past = [0, 0, 3][case % 3]
        arrays = {
            "q": floats(rng, batch, shared * group, queries, depth),
            "k": floats(rng, batch, shared, new, depth),
            "v": floats(rng, batch, shared, new, wide),
        }
        if case % 4 == 0:
            spoiled = "qkv"[rng.integers(3)]
            arrays[spoiled] = with_specials(rng, arrays[spoiled])
        attributes = {"is_causal": int(rng.integers(2)), "softcap": 2.0 * (case % 20 == 1)}
        if rng.random() < 0.3:
            attributes |= {"left_window_size": 3, "right_window_size": 1, "scale": 0.3}
        if rng.random() < 0.5:
            arrays = {name: packed(x) for name, x in arrays.items()}
            attributes |= {"q_num_heads": shared * group, "kv_num_heads": shared}
        masked = rng.random() < 0.6 and not attributes["softcap"]
        if masked:
            shape = np.where(rng.random(3) < 0.5, 1, (batch, shared * group, queries))
            mask = floats(rng, *shape[rng.integers(4) :], past + new)
            arrays["m"] = mask > 0 if case % 2 else np.where(mask > 0, mask, -np.inf)
        if past:
            arrays["pk"] = floats(rng, batch, shared, past, depth)
            arrays["pv"] = floats(rng, batch, shared, past, wide)
        inputs = f"q k v {'m' if masked else '_'}" + " pk pv" * bool(past)
        attention = node("Attention", inputs, "y k2 v2" if case % 5 else "y", **attributes)
        bench.check([attention], {name: any_view(rng, x) for name, x in arrays.items()}, opset=25)


@pytest.mark.parametrize("causal", [0, 1])
def test_a_long_sequence_in_views_of_one_array(bench, causal):
    nodes = [
        node("Split", "x", "q k v", axis=2, num_outputs=3),
        node("Attention", "q k v", q_num_heads=2, kv_num_heads=2, is_causal=causal),
    ]
    bench.check(nodes, {"x": floats(np.random.default_rng(1), 1, 401, 96)})


@pytest.mark.parametrize("queries", [1, 30])
@pytest.mark.parametrize("lengths", [(0, 70), (3, 41), (-1, 5), (5, 71)])
def test_a_cache_that_is_not_full(bench, queries, lengths):
    rng = np.random.default_rng(2)
    inputs = {"q": floats(rng, 2, 2, queries, 8), "n": np.array(lengths)}
    inputs |= {name: floats(rng, 2, 1, 70, 8) for name in "kv"}
    for causal in (0, 1):
        attention = node("Attention", "q k v _ _ _ n", is_causal=causal)
        bench.check([attention], inputs, compiled=0 <= min(lengths) <= max(lengths) <= 70)


def test_what_the_core_does_not_cover(bench):
    rng = np.random.default_rng(3)
    q, k = floats(rng, 2, 1, 3, 4), floats(rng, 2, 1, 5, 4)
    for inputs, outputs in (
        ({"q": q[:, :, :0], "k": k, "m": floats(rng, 5)}, "y"),
        ({"q": q, "k": k, "m": floats(rng, 3, 2)}, "y"),
        ({"q": q, "k": k, "m": floats(rng, 5)}, "y _ _ scores"),
        ({"q": q.astype(np.float64), "k": k.astype(np.float64), "m": np.ones(5, bool)}, "y"),
    ):
        bench.check([node("Attention", "q k k m", outputs)], inputs, compiled=False)


@pytest.mark.parametrize("tokens", [1, 9])
def test_onnxruntimes_attention(bench, tokens):
    rng = np.random.default_rng(4)
    inputs = {name: floats(rng, 2, tokens, 12) for name in "qkv"}
    inputs |= {"m": np.array([tokens + 2, 1], np.int32), "past": floats(rng, 2, 2, 3, 2, 4)}
    inputs |= {"pk": inputs["past"][0], "pv": inputs["past"][1]}
    constants = {"w": floats(rng, 12, 36) / 3, "b": floats(rng, 36)}
    for op, names, outputs in (
        ("Attention", "q w b m past", "y present"),
        ("Attention", "q w", "y"),
        ("MultiHeadAttention", "q k v b m _ pk pv", "y k2 v2"),
        ("MultiHeadAttention", "q k v", "y"),
    ):
        for causal in (0, 1):
            each = node(f"com.microsoft.{op}", names, outputs, num_heads=3, unidirectional=causal)
            bench.check([each], inputs, constants)


def group_query(rng, queries, ends, total, held):
    inputs = {"qkv": floats(rng, 2, queries, 8 * 16), "q": floats(rng, 2, queries, 4 * 16)}
    inputs |= {name: floats(rng, 2, queries, 2 * 16) for name in "kv"}
    inputs |= {name: floats(rng, 2, 2, held, 16) for name in ("pk", "pv")}
    inputs |= {name: floats(rng, 40, 6) for name in ("cos", "sin")}
    return inputs | {"last": np.array(ends, np.int32) - 1, "total": np.array(total, np.int32)}


@pytest.mark.parametrize(
    "sizes", [(1, (8, 5), 8, 7), (1, (8, 5), 8, 20), (30, (30, 9), 30, 0), (6, (9, 7), 9, 3)]
)
def test_group_query_attention(bench, sizes):
    inputs = group_query(np.random.default_rng(5), *sizes)
    for names, attributes in (
        ("qkv _ _", {"do_rotary": 1, "qk_output": 0, "k_quant_type": "NONE"}),
        ("q k v", {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3}),
        ("q k v", {"scale": 0.1, "causal": 0, "local_window_size": 1}),
    ):
        names += " pk pv last total cos sin"
        attributes |= {"num_heads": 4, "kv_num_heads": 2}
        each = node("com.microsoft.GroupQueryAttention", names, "y k2 v2", **attributes)
        bench.check([each], inputs)


def test_group_query_attention_on_views_and_without_a_past(bench):
    rng = np.random.default_rng(8)
    for case in range(24):
        inputs = group_query(rng, *[(1, (8, 5), 8, 7), (6, (6, 2), 6, 0)][case % 2])
        changed = ["q", "k", "v", "pk", "pv", "cos"][case // 4]
        if inputs[changed].size:
            inputs[changed] = any_view(rng, with_specials(rng, inputs[changed]))
        names = f"q k v {'_ _' if case % 2 else 'pk pv'} last total cos sin"
        attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
        each = node("com.microsoft.GroupQueryAttention", names, "y k2 v2", **attributes)
        bench.check([each], inputs, compiled=None)
    assert bench.launches > 48


def test_rotary_embedding(bench):
    rng = np.random.default_rng(6)
    for case in range(48):
        batch, heads, tokens = rng.integers(1, 4, 3).tolist()
        pairs, rest = int(rng.choice([1, 3, 16, 19])), int(rng.choice([0, 5]))
        x = with_specials(rng, floats(rng, batch, heads, tokens, 2 * pairs + rest))
        inputs = {"x": any_view(rng, packed(x) if case % 2 else x)}
        inputs |= {"p": rng.integers(9, size=(batch, tokens)), "first": np.array([2])}
        inputs |= {name: floats(rng, 9, pairs) for name in ("cos", "sin")}
        inputs |= {name: floats(rng, rng.choice([1, batch]), tokens, pairs) for name in "cs"}
        op, names = [
            ("RotaryEmbedding", "x cos sin p"),
            ("RotaryEmbedding", "x c s"),
            ("com.microsoft.RotaryEmbedding", "x p cos sin"),
            ("com.microsoft.RotaryEmbedding", "x first cos sin"),
        ][rng.integers(4)]
        attributes = {"num_heads": heads, "rotary_embedding_dim": 2 * pairs * bool(rest)}
        each = node(op, names, interleaved=int(rng.integers(2)), **attributes)
        bench.check([each], inputs, compiled=None)
    assert bench.launches > 48


def _bad_inputs():
    rng = np.random.default_rng(7)
    x, table = floats(rng, 1, 2, 3, 4), floats(rng, 5, 2)
    for position in (5, -6, 2**62):
        inputs = {"x": x, "t": table, "p": np.array([[0, position, 1]])}
        yield node("RotaryEmbedding", "x t t p"), inputs
        yield node("com.microsoft.RotaryEmbedding", "x p t t"), inputs
    names, heads = "qkv _ _ pk pv last total cos sin", {"num_heads": 4, "kv_num_heads": 2}
    for sizes in ((1, (9, 5), 8, 7), (1, (0, 5), 8, 7), (1, (41, 5), 41, 40)):
        each = node("com.microsoft.GroupQueryAttention", names, do_rotary=1, **heads)
        yield each, group_query(rng, *sizes)
    for other in (x[..., :3], x[:, :, :2], floats(rng, 1, 3, 3, 4), x[0]):
        yield node("Attention", "x z x"), {"x": x, "z": other}
    yield node("Attention", "x x x m"), {"x": x, "m": floats(rng, 2, 3)}
    yield node("Attention", "x x x _ x"), {"x": x}
    for op in ("LayerNormalization", "RMSNormalization", "Add", "PRelu"):
        yield node(op, "x t"), {"x": x, "t": table}
    yield node("InstanceNormalization", "x t t"), {"x": x, "t": table[:, 0]}
    yield node("Softmax", "x", axis=4), {"x": x}
    yield node("ReduceSum", "x a"), {"x": x, "a": np.array([4])}
    yield node("Gelu", "x", approximate="fast"), {"x": x}


def test_bad_input_gives_the_references_error(bench):
    for each, inputs in _bad_inputs():
        graph = Graph(nodes=(each,), inputs=tuple(map(Value, inputs)), outputs=(Value("y"),))
        model, messages = Model(graph, {"": 24, "com.microsoft": 1}, ir_version=10), set()
        for cpu in (None, bench.cpu):
            with pytest.raises(PasslensError) as caught:
                QUIET.copy().run(bench._run, plan_model(model, cpu=cpu), [*inputs.values()], 1)
            messages.add(str(caught.value))
        assert len(messages) == 1
