import pytest

import passlens
from passlens.runtime.inputs.boundaries import boundaries
from passlens.runtime.inputs.generation import generate_inputs, symbolic_dims
from passlens.runtime.inputs.sizes import size_relations
from passlens.runtime.inputs.work import work_of
from tests.models import text_model

# The names say nothing: "c" is the total, "b" the past and "a" the new tokens.
DECODER = """g (float[n,c] keep, float[n,2,a,4] q, float[n,2,b,4] old) => (float[] y)
    <int64[2] axes = {1, 2}> {
    k = Concat<axis = 2>(old, q)  t = Transpose<perm = [0, 1, 3, 2]>(k)  s = MatMul(q, t)
    m = Unsqueeze(keep, axes)  y = Add(s, m) }"""

GROUP_QUERY = """g (float[n,a,24] qkv, int64[n,c] keep, float[n,1,b,d] k, float[n,1,b,d] v)
    => (float[n,a,8] y) <int64[1] last = {1}, int64 one = {1}> {
    ones = ReduceSum<keepdims = 0>(keep, last)  end = Sub(ones, one)  ends = Cast<to = 6>(end)
    shape = Shape(keep)  length = Gather(shape, one)  total = Cast<to = 6>(length)
    y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
        qkv, "", "", k, v, ends, total) }"""


def runs(model, dims=None, provider="builtin"):
    return passlens.InferenceSession(model, provider=provider).run(
        None, generate_inputs(model, dims)
    )


@pytest.mark.parametrize(
    ("chosen", "sizes"),
    [
        ({}, {"a": 16, "b": 16, "c": 32}),
        ({"a": 1, "b": 100}, {"a": 1, "b": 100, "c": 101}),
        ({"a": 1, "c": 8}, {"a": 1, "b": 7, "c": 8}),
        ({"a": 5, "c": 5}, {"a": 5, "b": 0, "c": 5}),
    ],
)
def test_a_total_is_the_sum_of_its_parts_whichever_are_chosen(chosen, sizes):
    model = text_model(DECODER)
    assert size_relations(model).complete(chosen) == {"n": 1, **sizes}
    assert size_relations(model).caches == ["b"]
    assert runs(model, chosen)[0].shape == (1, 2, sizes["a"], sizes["c"])


def test_a_mask_that_is_read_by_position_ends_with_the_last_one():
    model = text_model("""g (float[c] keep, float[a] new, float[b] old) => (float[] y)
        <int64 zero = {0}, int64 one = {1}> {
        a = Size(new)  b = Size(old)  end = Add(a, b)  at = Range(zero, end, one)
        y = Gather(keep, at) }""")
    assert size_relations(model).complete({"a": 3, "b": 4})["c"] == 7


def test_an_operator_of_onnxruntime_relates_sizes_too():
    model = text_model(GROUP_QUERY, domains=["com.microsoft"])
    assert size_relations(model).complete({"a": 1, "b": 7}) == {
        "n": 1,
        "a": 1,
        "b": 7,
        "c": 8,
        "d": 8,
    }
    assert runs(model, {"n": 2, "a": 1}, "cpu")[0].shape == (2, 1, 8)


def test_a_skip_connection_needs_multiples_of_its_stride():
    model = text_model("""g (float[1,1,h,w] x) => (float[] y) <float[4] up = {1, 1, 7, 7}> {
        p = MaxPool<kernel_shape = [7, 7], strides = [7, 7]>(x)  r = Resize(p, "", up)
        y = Concat<axis = 1>(x, r) }""")
    assert symbolic_dims(model) == {"h": 63, "w": 63}
    assert size_relations(model).solve({"h": 5, "w": 223}) == {"h": 7, "w": 224}
    runs(model)


def test_a_reshape_into_frames_needs_whole_frames():
    model = text_model("""g (float[1,n] x) => (float[] y) <int64[2] to = {-1, 160}> {
        y = Reshape(x, to) }""")
    assert runs(model)[0].shape == (1, 160)


@pytest.mark.parametrize(
    ("body", "sizes"),
    [
        ("y = Greater(n, k)", [299, 300, 301]),
        ("f = Cast<to = 1>(n)  g = Cast<to = 1>(k)  y = Less(f, g)", [299, 300, 301]),
        ("r = Range(zero, n, one)  y = Less(r, k)", [300, 301, 302]),
        ("y = Slice(x, first, rows, first)", [299, 300, 301]),
        ("t = ConstantOfShape(rows)  r = Range(zero, n, one)  y = Gather(t, r)", [299, 300]),
        (
            "t = ConstantOfShape(rows)  s = Shape(x)  p = Slice(t, first, s)  y = Add(x, p)",
            [299, 300],
        ),
    ],
)
def test_boundaries_have_both_sides_where_the_model_runs_there(body, sizes):
    model = text_model(f"""g (float[length] x) => (float[] y)
        <int64 k = {{300}}, int64 zero = {{0}}, int64 one = {{1}}, int64[1] first = {{0}},
        int64[1] rows = {{300}}> {{ n = Size(x)  {body} }}""")
    assert [[dims["length"] for dims in b.sizes] for b in boundaries(model)] == [sizes]


def test_work_grows_with_the_products():
    work = work_of(text_model("g (float[n,n] x) => (float[] y) { y = MatMul(x, x) }"))
    assert 7 < work.seconds({"n": 200_000}) / work.seconds({"n": 100_000}) < 8
