"""Small decoders in the forms that exporters write. Those with one seed compute one function."""

from dataclasses import replace

import numpy as np

from passlens.runtime.graph.tensor import Tensor
from tests.models import text_model

WORDS, PLACES, WIDTH = 50, 40, 16

_EMBED = """
    word = Gather(words, ids)
    place = Gather(places, where)
    x = Add(word, place)
    q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
"""
_ATTEND = """
    one = Constant<value_int = 1>()
    second = Constant<value_ints = [1]>() third = Constant<value_ints = [2]>()
    never = Constant<value_float = -1e9>()
    turned = Transpose<perm = [0, 2, 1]>(keys)
    scores = MatMul(q, turned)
    counted = CumSum(seen, one)
    counts = Unsqueeze(counted, second) reached = Unsqueeze(where, third)
    own = Add(reached, one) earlier = LessOrEqual(counts, own)
    flags = Cast<to = 9>(seen) real = Unsqueeze(flags, second)
    allowed = And(earlier, real)
    masked = Where(allowed, scores, never)
    weights = Softmax(masked)
    mixed = MatMul(weights, values)
"""
_SCORE = "sum = Add(mixed, x) y = MatMul(sum, head)"
_TOKENS = "int64[b, s] ids, int64[b, t] seen, int64[b, s] where"


def _with_weights(text, domains=()):
    rng = np.random.default_rng(0)
    shapes = {"words": (WORDS, WIDTH), "places": (PLACES, WIDTH), "head": (WIDTH, WORDS)}
    shapes |= dict.fromkeys(("wq", "wk", "wv"), (WIDTH, WIDTH))
    weights = {n: Tensor.of(rng.normal(0, 0.6, s).astype("f")) for n, s in shapes.items()}
    model = text_model(text, domains=domains)
    return replace(model, graph=replace(model.graph, initializers=weights))


def cached_decoder(new="s"):
    """No name gives a role away, and the outputs are not in the order of the inputs."""
    return _with_weights(f"""
        g ({_TOKENS.replace("s]", f"{new}]")}, float[b, p, 16] in1, float[b, p, 16] in2)
            => (float[b, t, 16] values, float[b, {new}, 50] y, float[b, t, 16] keys) {{
            {_EMBED}
            keys = Concat<axis = 1>(in1, k) values = Concat<axis = 1>(in2, v)
            {_ATTEND} {_SCORE}
        }}""")


def uncached_decoder():
    return _with_weights(f"""
        g ({_TOKENS.replace("t]", "s]")}) => (float[b, s, 50] y) {{
            {_EMBED} keys = Identity(k) values = Identity(v) {_ATTEND} {_SCORE}
        }}""")


def merged_decoder():
    """An encoder's decoder, with its first step and its later ones in the branches of an If."""
    results = "(float[b, t, 16] k{0}, float[b, t, 16] v{0}, float[b, f, 16] e{0}, "
    results += "float[b, f, 16] used{0})"
    return _with_weights(f"""
        g ({_TOKENS}, float[b, f, 16] heard, float[b, p, 16] in1, float[b, p, 16] in2,
           float[b, e, 16] past_encoder, bool[1] use_cache_branch)
            => (float[b, s, 50] y, float[b, t, 16] keys, float[b, t, 16] values,
                float[b, e, 16] present_encoder) {{
            {_EMBED}
            keys, values, present_encoder, used = If(use_cache_branch) <
                then_branch = later () => {results.format(1)} {{
                    k1 = Concat<axis = 1>(in1, k) v1 = Concat<axis = 1>(in2, v)
                    e1 = Constant<value = float[0, 1, 16] {{}}>() used1 = Identity(past_encoder)
                }},
                else_branch = first () => {results.format(2)} {{
                    k2 = Identity(k) v2 = Identity(v) e2 = MatMul(heard, wv) used2 = Identity(e2)
                }}>
            {_ATTEND}
            summary = ReduceSum(used, second) both = Add(mixed, summary)
            {_SCORE.replace("mixed", "both")}
        }}""")


def grouped_decoder():
    """With GroupQueryAttention, which is told the lengths."""
    return _with_weights(
        """
        g (int64[b, s] ids, int64[b, s] where, int32[b] last, int32 total,
           float[b, 2, p, 8] in1, float[b, 2, p, 8] in2)
            => (float[b, s, 50] y, float[b, 2, t, 8] keys, float[b, 2, t, 8] values) {"""
        + _EMBED
        + """mixed, keys, values = com.microsoft.GroupQueryAttention
                <num_heads = 2, kv_num_heads = 2>(q, k, v, in1, in2, last, total)"""
        + _SCORE
        + "}",
        ("com.microsoft",),
    )
