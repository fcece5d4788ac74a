from dataclasses import replace

import numpy as np
import pytest

import passlens
from passlens import Node, Patch, op, rule
from passlens.runtime.execution.checking.closeness import compare_values
from passlens.runtime.execution.checking.trials import candidate_inputs
from passlens.runtime.execution.inputs.generation import (
    generate_inputs,
    integer_range,
    symbolic_dims,
)
from passlens.runtime.passes.blame import verify_trace
from tests.models import text_model


def unary(body, shape="N,4"):
    return text_model(f"g (float[{shape}] x) => (float[] y) <float two = {{2}}> {{ {body} }}")


def test_equal_models_are_run_at_several_sizes():
    verdict = passlens.verify(unary("y = Add(x, x)"), unary("y = Mul(x, two)"))
    assert (verdict.status, verdict.trials, bool(verdict)) == ("equal", 3, True)
    assert "N = 1, 2, 3" in verdict.reason


def test_a_difference_comes_with_its_evidence():
    verdict = passlens.verify(unary("y = Relu(x)"), unary("y = Abs(x)"))
    assert verdict.status == "different"
    assert 'The output "y" is' in verdict.reason
    assert verdict.inputs["x"].min() == pytest.approx(-verdict.max_error)


def test_a_fault_that_shows_only_at_another_size_is_found():
    fixed = unary("s = Constant<value_ints = [1, 4]>()  y = Reshape(x, s)")
    verdict = passlens.verify(unary("y = Identity(x)"), fixed)
    assert verdict.status == "different"
    assert "Only the original runs with N = 3" in verdict.reason


def test_sizes_are_found_for_a_model_that_refuses_small_ones():
    model = unary("y = MaxPool<kernel_shape = [400]>(x)", "N,1,samples")
    other = unary("y = AveragePool<kernel_shape = [400]>(x)", "N,1,samples")
    assert passlens.verify(model, model).status == "equal"
    assert passlens.verify(model, other).status == "different"


def zeros(name, *shape):
    return f"{name}0 = Constant<value_ints = {[*shape]}>()  {name} = ConstantOfShape({name}0)"


@pytest.mark.parametrize(
    ("shape", "body", "sizes"),
    [
        (
            "N,bins,frames",
            f"""{zeros("w", 2, 80, 3)}  {zeros("positions", 700, 2)}
            c = Conv<pads = [1, 1], strides = [2]>(x, w)  t = Transpose<perm = [0, 2, 1]>(c)
            y = Add(t, positions)""",
            {"N": 1, "bins": 80, "frames": 1400},
        ),
        (
            "N,1,H,W",
            f"""{zeros("w", 2, 49)}  p = MaxPool<kernel_shape = [6, 6], strides = [6, 6]>(x)
            f = Flatten(p)  y = Gemm<transB = 1>(f, w)""",
            {"N": 1, "H": 44, "W": 44},
        ),
        ("N,D", f"{zeros('w', 77, 2)}  y = MatMul(x, w)", {"N": 1, "D": 77}),
        (
            "N,1,H,W",
            """p = MaxPool<kernel_shape = [10, 1], strides = [10, 1]>(x)
            axes = Constant<value_ints = [2]>()  y = Squeeze(p, axes)""",
            {"N": 1, "H": 16, "W": 64},
        ),
    ],
)
def test_sizes_that_the_weights_settle_are_found(shape, body, sizes):
    model = unary(body, shape)
    assert symbolic_dims(model) == sizes
    verdict = passlens.verify(model, model)
    assert (verdict.status, verdict.trials) == ("equal", 3)


def test_a_size_that_broadcasts_is_also_tried_as_one():
    before = unary(f"{zeros('k', 7)}  y = Add(x, k)", "N")
    assert "with N = 1" in passlens.verify(before, unary("y = Identity(x)", "N")).reason


def test_sizes_that_are_called_unknown_are_not_one_size():
    model = unary("y = Neg(x)", '"?",3,"?","?"')
    assert generate_inputs(model)["x"].shape == (1, 3, 64, 64)


def test_an_integer_that_picks_a_branch_picks_both():
    model = text_model("g (int64 rate) => (bool y) <int64 k = {16000}> { y = Equal(rate, k) }")
    assert [feeds["rate"] == 16000 for feeds in candidate_inputs(model, 0)] == [True, False, True]


def test_own_inputs_are_added():
    before = unary("y = Identity(x)")
    after = unary("top = Constant<value_float = 50.0>()  y = Min(x, top)")
    assert passlens.verify(before, after)
    own = {"x": np.full((1, 4), 99, np.float32)}
    assert passlens.verify(before, after, inputs=own).status == "different"
    with pytest.raises(passlens.PasslensError, match='"x"'):
        passlens.verify(before, after, inputs={"x": np.zeros((1, 5), np.float32)})


def test_defaults_are_overridden():
    head = "g (float[2] x, float gain) => (float[2] y) <float gain = {1}>"
    before, after = (
        text_model(f"{head} {{ y = {call} }}") for call in ("Mul(x, gain)", "Identity(x)")
    )
    assert passlens.verify(before, after).status == "different"


def test_other_outputs_are_a_difference():
    renamed = text_model("g (float[N,4] x) => (float[N,4] z) { z = Neg(x) }")
    assert passlens.verify(unary("y = Neg(x)"), renamed).reason == 'The outputs are "z", not "y".'


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y = other.Thing(x)", "Thing"),
        ("z = Sub(x, x)  y = Div(z, z)", "all NaN"),
        ("z = Sub(x, x)  y = NonZero(z)", "empty"),
        ("s = Constant<value_ints = [7]>()  y = Reshape(x, s)", "give inputs of your own"),
    ],
)
def test_not_checked_is_no_pass(body, reason):
    verdict = passlens.verify(unary(body), unary(body))
    assert (verdict.status, bool(verdict)) == ("not checked", False)
    assert reason in verdict.reason


def test_a_model_that_amplifies_rounding_raises_no_false_alarm_yet_a_fault_shows():
    def chaotic(first, last="Identity"):
        steps = " ".join(f"d{n} = Mul(v{n}, k)  v{n + 1} = Sin(d{n})" for n in range(30))
        head = "k = Constant<value_float = 3.0>()  third = Reciprocal(k)"
        return unary(f"{head}  v0 = {first}  {steps}  y = {last}(v30)", "N,400")

    verdict = passlens.verify(chaotic("Div(x, k)"), chaotic("Mul(x, third)"))
    assert verdict.status == "not checked"
    assert "differs as much from itself" in verdict.reason
    assert passlens.verify(chaotic("Div(x, k)"), chaotic("Div(x, k)")).status == "equal"
    faulty = chaotic("Mul(x, third)", "Reciprocal")
    assert passlens.verify(chaotic("Div(x, k)"), faulty).status == "different"


def test_matching_nans_are_equal():
    assert passlens.verify(unary("y = Log(x)"), unary("y = Log(x)"))
    assert not passlens.verify(unary("y = Log(x)"), unary("a = Abs(x)  y = Log(a)"))


@pytest.mark.parametrize("provider", ["builtin", "cpu"])
def test_random_operators_raise_no_false_alarm_yet_merging_them_shows(provider):
    twins = "a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)"
    renamed = "p = RandomNormalLike(x)  q = RandomNormalLike(x)  y = Sub(p, q)"
    merged = "a = RandomNormalLike(x)  y = Sub(a, a)"
    verdicts = [
        passlens.verify(unary(twins), unary(b), provider=provider) for b in (twins, renamed, merged)
    ]
    assert [verdict.status for verdict in verdicts] == ["equal", "equal", "different"]


def test_a_provider_that_does_not_exist_is_an_error():
    with pytest.raises(passlens.PasslensError, match="builtin"):
        passlens.verify(unary("y = Neg(x)"), unary("y = Neg(x)"), provider="abacus")


@pytest.mark.parametrize(
    ("expected", "actual", "equal"),
    [
        ([100, 1], [100.001, 1], True),
        ([100, 1], [100, 1.1], False),
        ([np.inf, 1], [np.inf, 1], True),
        ([np.inf, 1], [-np.inf, 1], False),
        ([np.inf, 1], [1, 1], False),
        ([1, 1], [np.nan, 1], False),
        ([np.finfo(np.float32).min, 1], [np.finfo(np.float32).min, 2], False),
    ],
)
def test_closeness(expected, actual, equal):
    assert compare_values(np.float32(expected), np.float32(actual)).equal is equal


def test_integers_shapes_and_types_must_be_exact():
    assert not compare_values(np.array([2**60]), np.array([2**60 + 1])).equal
    assert not compare_values(np.zeros(2), np.zeros((1, 2))).equal
    assert not compare_values(np.zeros(2), np.zeros(2, np.float32)).equal


def test_integers_span_their_table_and_masks_have_padding_and_an_empty_row():
    model = passlens.load("sample:tiny_transformer")
    table = next(n for n in model.graph.nodes if n.op == "Gather" and n.input(1) == "input_ids")
    rows = model.graph.initializers[table.input(0)].shape[0]
    assert integer_range(model, "input_ids") == (0, rows)
    ids = generate_inputs(model, {"batch": 64})["input_ids"]
    assert (ids.min(), ids.max()) == (0, rows - 1)
    masks = [feeds["attention_mask"] for feeds in candidate_inputs(model, 0)][:3]
    assert {"full", "padded", "empty"} == {
        "full" if row.all() else "padded" if row.any() else "empty"
        for mask in masks
        for row in mask
    }


def test_the_first_guilty_pass_and_rewrite_are_named():
    @rule(op("Neg", "x"))
    def neg_as_sub(match):
        """Right, except where the author slipped."""
        x, zero = match.value("x"), match.graph.fresh("zero")
        inputs = (x, zero) if match.root.name == "third" else (zero, x)
        added = Node("Sub", inputs, match.root.outputs)
        return Patch(f"At {match.root.name}.", [match.root], [added], {zero: np.float32(0)})

    @rule(op("Tanh"))
    def also_wrong(match):
        """Wrong too, but later."""
        return Patch("Why not.", add=[replace(match.root, op_type="Sin")])

    model = unary("""i = Identity(x)  [first] a = Neg(i)  b = Sin(a)  [second] c = Neg(b)
        d = Sin(c)  [third] e = Neg(d)  f = Sin(e)  [fourth] g = Neg(f)  y = Tanh(g)""")
    order = ["remove_no_ops", "neg_as_sub", "also_wrong"]
    verdict = verify_trace(
        passlens.optimize(model, passes=order, rules=[neg_as_sub, also_wrong]), each_step=True
    )
    assert (verdict.status, verdict.guilty_step) == ("different", 1)
    assert verdict.reason.endswith("pass is neg_as_sub, in the rewrite neg_as_sub: At third.")
    assert [v.status for v in verdict.steps.values()][:3] == ["equal", "different", "different"]
