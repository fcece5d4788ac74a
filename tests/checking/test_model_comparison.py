from dataclasses import replace

import numpy as np
import pytest

import passlens
from passlens.runtime.checking import tensor_pairs
from passlens.runtime.checking.model_comparison import compare_results
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause
from passlens.runtime.diff.structure import diff_models
from passlens.runtime.graph.tensor import Tensor
from tests.disguise import disguised
from tests.models import text_model


def compare_models(a, b, **options):
    return compare_results(diff_models(a, b), CheckSettings(**options))


@pytest.fixture(scope="module")
def transformer():
    return passlens.load("sample:tiny_transformer")


def with_node(model, old, **changes):
    nodes = tuple(replace(n, **changes) if n is old else n for n in model.graph.nodes)
    return replace(model, graph=replace(model.graph, nodes=nodes))


def with_weight(model, name, values):
    weights = {**model.graph.initializers, name: Tensor.of(values)}
    return replace(model, graph=replace(model.graph, initializers=weights))


def last_softmax(model):
    return [node for node in model.graph.nodes if node.op == "Softmax"][-1]


@pytest.mark.parametrize("dress", [lambda model: model, disguised])
@pytest.mark.parametrize("provider", ["builtin", "cpu"])
def test_a_changed_axis_is_the_one_change_and_the_first_divergence(transformer, dress, provider):
    softmax = last_softmax(transformer)
    other = dress(with_node(transformer, softmax, attributes={"axis": 2}))
    found = compare_models(transformer, other, provider=provider)
    [change] = found.structure.changes
    assert (change.kind, change.before) == ("attribute", softmax)
    assert found.results.status == "different"
    assert (found.divergence.node, found.divergence.noise) == (softmax, False)


def test_embeddings_that_are_zero_but_for_row_0_fail_both_verdicts(transformer):
    weights = transformer.graph.initializers
    lookup = next(n for n in transformer.graph.nodes if n.op == "Gather" and n.inputs[0] in weights)
    table = weights[lookup.inputs[0]].array.copy()
    table[1:] = 0
    found = compare_models(transformer, with_weight(transformer, lookup.inputs[0], table))
    assert found.structure.counts == {"weights": 1}
    assert found.results.status == "different"
    assert found.divergence.node is lookup


@pytest.mark.parametrize("sample", ["tiny_transformer", "digits_cnn"])
def test_an_optimized_model_is_restructured_with_the_same_results(sample):
    model = passlens.load(f"sample:{sample}")
    found = compare_models(model, disguised(passlens.optimize(model, "all").model))
    assert found.restructured
    assert found.divergence is None


def test_a_disguise_is_the_same_on_both_counts(transformer):
    found = compare_models(transformer, disguised(transformer))
    assert (found.structure.verdict, found.results_verdict) == ("same", "same")


@pytest.mark.parametrize("dress", [lambda model: model, disguised])
def test_a_folded_batch_norm_is_not_blamed_for_a_later_fault(dress):
    model = passlens.load("sample:digits_cnn")
    folded = passlens.optimize(model).model
    assert not folded.op_counts()["BatchNormalization"]
    gemm = [node for node in folded.graph.nodes if node.op == "Gemm"][-1]
    broken = with_node(folded, gemm, attributes={**gemm.attributes, "alpha": 0.5})
    found = compare_models(model, dress(broken))
    assert found.divergence.value == gemm.outputs[0]


def test_tensors_that_do_not_fit_in_memory_take_more_runs(transformer, monkeypatch):
    monkeypatch.setattr(tensor_pairs, "HELD_BYTES", 8000)
    softmax = last_softmax(transformer)
    found = compare_models(transformer, with_node(transformer, softmax, attributes={"axis": 2}))
    assert found.divergence.node is softmax


MAGNIFIER = """g (float[500] x) => (float[500] z) <float k = {{0.1}}, float big = {{1e7}}> {{
    {}
    wide = Mul(y, big)
    wave = Sin(wide)
    z = Elu<alpha = {}>(wave)
}}"""
ROUNDED = "t = Add(x, k) y = Add(t, x)", "t = Sum(x, x) y = Sum(t, k)"


def test_magnified_rounding_is_called_noise():
    found = compare_models(*(text_model(MAGNIFIER.format(way, 1.0)) for way in ROUNDED))
    assert (found.divergence.value, found.divergence.noise) == ("wave", True)
    assert found.results_verdict == "different, by rounding noise"


def test_a_fault_within_the_tolerance_is_found_where_it_enters():
    a, b = (text_model(MAGNIFIER.format(f"y = Elu<alpha = {n}>(x)", 1.0)) for n in (1, 1.000009))
    found = compare_models(a, b).divergence
    assert (found.value, found.noise) == ("y", False)
    assert "grows past it later" in found.explanation


def test_a_fault_is_followed_through_tensors_that_are_within_the_tolerance():
    text = """g (float[50] x) => (float[50] z) <float k = {{{}}}, float big = {{1e3}}> {{
        small = Mul(x, k) hidden = Add(small, big) z = Sub(hidden, big) }}"""
    found = compare_models(text_model(text.format(1)), text_model(text.format(1.01))).divergence
    assert (found.value, found.noise) == ("small", False)


def test_half_precision_is_noise_and_hides_no_fault():
    full = text_model("g (float[99] x) => (float[99] z) { a = Exp(x) b = Sin(a) z = Elu(b) }")
    half = """g (float[99] x) => (float[99] z) {{
        h = Cast<to = 10>(x) a = Exp(h) b = Sin(a) c = Elu<alpha = {}>(b) z = Cast<to = 1>(c) }}"""
    assert compare_models(full, text_model(half.format(1.0))).divergence.noise
    found = compare_models(full, text_model(half.format(3.0))).divergence
    assert (found.node.op, found.noise) == ("Elu", False)


def test_a_new_node_shows_at_the_node_after_it():
    text = "g (float[4] x) => (float[4] z) {{ a = Tanh(x) {} }}"
    a, b = text_model(text.format("z = Exp(a)")), text_model(text.format("n = Neg(a) z = Exp(n)"))
    found = compare_models(a, b).divergence
    assert (found.value, found.noise) == ("z", False)


def test_a_divergence_inside_a_loop_names_the_iteration():
    text = """g (float[2] x) => (float[2] z) <int64 n = {{6}}, bool yes = {{1}}> {{
        z = Loop(n, yes, x) <body = b (int64 i, bool c, float[2] v) => (bool go, float[2] next) {{
            go = Identity(c)
            before = Neg(v)
            count = Cast<to = 1>(i)
            step = ThresholdedRelu<alpha = {}>(count)
            next = Add(before, step)
        }}>
    }}"""
    found = compare_models(text_model(text.format(2.5)), text_model(text.format(3.5))).divergence
    assert (found.value, found.pair.turn, found.noise) == ("step", 3, False)


def test_random_nodes_draw_alike_under_other_names():
    model = passlens.load("sample:cse_random")
    assert compare_models(model, disguised(model)).results.status == "equal"


def test_the_name_of_an_output_may_be_in_use_inside_the_other_model():
    a = text_model("g (float[2] x) => (float[2] z) { t = Neg(x) z = Exp(t) }")
    b = text_model("g (float[2] in) => (float[2] out) { z = Neg(in) out = Exp(z) }")
    assert compare_models(a, b).results.status == "equal"


def test_own_inputs_find_what_generated_ones_miss():
    text = "g (float[1] x) => (float[1] z) <float top = {{{}}}> {{ s = Mul(x, x) z = Min(s, top) }}"
    a, b = text_model(text.format(1e12)), text_model(text.format(2e12))
    assert compare_models(a, b).results.status == "equal"
    assert compare_models(a, b, inputs=[{"x": np.float32([1.5e6])}]).divergence.value == "z"


def test_a_wrong_provider_is_an_error_and_no_verdict(transformer):
    with pytest.raises(passlens.PasslensError, match="not available"):
        compare_models(transformer, transformer, provider="abacus")


def test_an_output_that_is_an_input_in_only_one_model_is_compared_by_value():
    through = text_model("g (float[2] x) => (float[2] x) {}")
    copy, negated = (
        text_model(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}")
        for op in ("Identity", "Neg")
    )
    assert compare_models(through, copy).results.status == "equal"
    assert compare_models(copy, through).results.status == "equal"
    assert 'The output "x" is' in compare_models(through, negated).results.reason


def test_inputs_that_do_not_pair_up_are_given_by_their_own_names():
    two = text_model("g (float[2] s, float[2] t) => (float[2] y) { y = Add(s, t) }")
    one = text_model("g (float[2] x) => (float[2] y) { y = Add(x, x) }")
    assert compare_models(two, one).results.reason == 'The inputs are "x", not "s", "t".'


def scaled(declared, factor=2):
    return text_model(f"""g ({declared} x, float[n] b) => (y) <float k = {{{factor}}}> {{
        f = Cast <to = 1> (x)  m = Mul(f, k)  y = Add(m, b) }}""")


@pytest.mark.parametrize("other", ["float[8]", "float16[n]", "uint8[n]", "int64[8]", "bool[n]"])
@pytest.mark.parametrize("order", [1, -1])
def test_inputs_declared_differently_get_values_that_both_take(other, order):
    same = compare_models(*[scaled("float[n]"), scaled(other)][::order]).results
    assert (same.status, same.max_error) == ("equal", 0)
    assert "both take" in same.reason
    wrong = compare_models(*[scaled("float[n]"), scaled(other, 3)][::order])
    assert (wrong.results.status, wrong.divergence.value) == ("different", "m")


@pytest.mark.parametrize("other", ["float[4]", "float[8,1]", "string[8]"])
def test_models_that_no_input_suits_are_not_checked(other):
    results = compare_models(scaled("float[8]"), scaled(other)).results
    assert (results.status, "No values suit both" in results.reason) == ("not checked", True)


def test_own_inputs_are_used_if_both_models_take_their_sizes():
    def compare(size, **settings):
        feeds = {"x": np.ones(size, np.float32), "b": np.ones(size, np.float32)}
        models = scaled("float[n]"), scaled("float[8]")
        return compare_models(*models, inputs=[feeds], **settings).results

    assert compare(8, only_given_inputs=True).trials == 1
    with pytest.raises(passlens.PasslensError, match="suit only the first"):
        compare(3, only_given_inputs=True)
    assert ("left out" in compare(3).reason, "left out" in compare(8).reason) == (True, False)


def test_a_size_that_is_declared_free_but_hard_coded_is_a_difference():
    free = text_model("g (float[n] x) => (y) { y = Neg(x) }")
    rigid = text_model("g (float[n] x) => (y) <int64[1] s = {1}> { r = Reshape(x, s) y = Neg(r) }")
    comparison = compare_models(free, rigid)
    assert comparison.results.reason.startswith("Only the original runs")
    assert comparison.untraced == ""


def unary(body, head="(float[N,4] x) => (y)"):
    return text_model(f"g {head} {{ {body} }}")


TWINS = "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)"


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (TWINS, "p = RandomNormalLike(x)  y = Sub(p, p)", Cause.OUTPUTS_DIFFER),
        ("p = RandomNormalLike(x)  y = Sub(p, p)", TWINS, Cause.OUTPUTS_DIFFER),
        (
            TWINS,
            "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(b, a)",
            Cause.OUTPUTS_AGREE,
        ),
        (
            "r = RandomNormal<shape = [1]>()  y = Add(x, r)",
            "k = Constant<value_floats = [0.0]>()  n = RandomNormalLike(k)  y = Sum(n, x)",
            Cause.OUTPUTS_AGREE,
        ),
        ("y = Relu(x)", "y = Abs(x)", Cause.OUTPUTS_DIFFER),
        ("y = Relu(x)", "y = Relu(x, x)", Cause.RESULT_FAILS),
        ("z = Sub(x, x)  y = Div(z, z)", "z = Sub(x, x)  y = Div(z, z)", Cause.UNINFORMATIVE),
    ],
)
def test_verify_and_diff_reach_the_same_verdict(first, second, cause):
    a, b = unary(first), unary(second)
    verdict = passlens.verify(a, b)
    assert verdict == compare_models(a, b).results
    assert verdict.cause is cause


@pytest.mark.parametrize(
    ("head", "body", "note"),
    [
        ("(float[N,4] x) => (z)", "z = Relu(x)", "were paired"),
        ("(float[N,4] v) => (y)", "y = Relu(v)", "were paired"),
        ("(float[1,4] x) => (y)", "y = Relu(x)", "both take"),
        ("(double[N,4] v) => (y)", "f = Cast<to = 1>(v)  y = Relu(f)", "both take"),
    ],
)
def test_diff_says_so_where_it_bridges_an_interface_that_verify_rejects(head, body, note):
    a, b = unary("y = Relu(x)"), unary(body, head)
    assert passlens.verify(a, b).cause in (Cause.INTERFACE_DIFFERS, Cause.RESULT_FAILS)
    bridged = compare_models(a, b).results
    assert (bridged.status, note in bridged.reason) == ("equal", True)


def test_an_unknown_operator_cannot_replace_a_known_one_but_is_no_difference_in_results():
    a, b = (text_model(f"g (float[2] x) => (y) {{ y = {op}(x) }}") for op in ("Neg", "other.Neg"))
    assert passlens.verify(a, b).cause is Cause.RESULT_FAILS
    assert compare_models(a, b).results.cause is Cause.CANNOT_RUN
