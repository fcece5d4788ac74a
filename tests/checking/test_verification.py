from dataclasses import replace

import numpy as np
import onnx
import pytest

import passlens
from passlens import Node, Patch, op, rule
from passlens.runtime.checking.verification import Verifier
from passlens.runtime.inputs.generation import (
    symbolic_dims,
)
from passlens.runtime.kernels.registry import Kernel
from passlens.runtime.operators.registry import find_operator
from passlens.runtime.passes.blame import verify_trace
from tests.models import text_model, weighted_model


def unary(body, shape="N,4"):
    return text_model(f"g (float[{shape}] x) => (float[] y) <float two = {{2}}> {{ {body} }}")


def test_equal_models_are_run_at_several_sizes():
    verdict = passlens.verify(unary("y = Add(x, x)"), unary("y = Mul(x, two)"))
    assert (verdict.status, verdict.trials, bool(verdict)) == ("equal", 14, True)
    assert "N = 1, 2, 3, 257" in verdict.reason


def test_a_difference_comes_with_its_evidence():
    verdict = passlens.verify(unary("y = Relu(x)"), unary("y = Abs(x)"))
    assert verdict.status == "different"
    assert 'The output "y" is' in verdict.reason
    assert verdict.inputs["x"].min() == pytest.approx(-verdict.max_error)
    assert verdict.inputs["x"][verdict.outputs["y"].place] == verdict.inputs["x"].min()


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
    assert (verdict.status, verdict.trials > 3) == ("equal", True)


def test_a_size_that_broadcasts_is_also_tried_as_one():
    before = unary(f"{zeros('k', 7)}  y = Add(x, k)", "N")
    assert "with N = 1" in passlens.verify(before, unary("y = Identity(x)", "N")).reason


def test_own_inputs_are_added():
    before = unary("y = Mul(x, x)")
    after = unary("top = Constant<value_float = 5e12>()  square = Mul(x, x)  y = Min(square, top)")
    assert passlens.verify(before, after)
    own = {"x": np.full((1, 4), 1e7, np.float32)}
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


@pytest.mark.parametrize("provider", ["builtin", "cpu"])
@pytest.mark.parametrize("body", ["y = Relu<alpha = 1.0>(x)", "y = Relu(x, x)", "y = MaxPool(x)"])
def test_a_result_that_is_malformed_is_different_and_not_merely_unchecked(body, provider):
    verdict = passlens.verify(unary("y = Relu(x)"), unary(body), provider=provider)
    assert verdict.status == "different"
    assert verdict.reason.startswith("Only the original runs.")


def test_a_result_that_lacks_its_weights_or_a_kernel_is_not_checked(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(weighted_model(), path, save_as_external_data=True, location="weights")
    (tmp_path / "weights").unlink()
    assert passlens.verify(weighted_model(), path).status == "not checked"
    alone = Verifier(unary("y = Neg(x)")).check(unary("y = other.Neg(x)"))
    assert alone.status == "not checked"


def test_running_out_of_memory_is_no_difference(monkeypatch):
    def exhausted(x):
        raise MemoryError

    monkeypatch.setattr(find_operator("", "Abs"), "kernels", [Kernel(exhausted, 1)])
    verdict = Verifier(unary("y = Relu(x)")).check(unary("y = Abs(x)"))
    assert verdict.status == "not checked"
    assert "too little memory" in verdict.reason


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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"provider": "abacus"}, "builtin"),
        ({"seed": -1}, "The seed must be"),
        ({"inputs": np.ones((1, 4))}, "as a mapping"),
        ({"inputs": [np.ones((1, 4))]}, "as a mapping"),
    ],
)
def test_a_bad_argument_is_an_error_and_no_verdict(arguments, message):
    with pytest.raises(passlens.PasslensError, match=message):
        passlens.verify(unary("y = Neg(x)"), unary("y = Neg(x)"), **arguments)


def test_the_first_guilty_pass_and_rewrite_are_named():
    @rule(op("Neg", "x"))
    def neg_as_sub(match):
        """Right, except where the author slipped."""
        x, zero = match.value("x"), match.graph.fresh("zero")
        inputs = (x, zero) if match.root.name == "third" else (zero, x)
        added = Node("Sub", inputs, match.root.outputs)
        return Patch(
            f"At {match.root.name}.",
            remove=[match.root],
            add=[added],
            initializers={zero: np.float32(0)},
        )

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
    assert verdict.reason.endswith(
        "pass is neg_as_sub, in the rewrite neg_as_sub: At third. Avoid it with --skip neg_as_sub."
    )
    assert [v.status for v in verdict.steps.values()][:3] == ["equal", "different", "different"]


def test_cut_wires_are_a_difference_even_where_nothing_runs():
    whole, cut = unary("a = other.Thing(x)  y = Neg(a)"), unary("b = other.Thing(x)  y = Neg(a)")
    verdict = passlens.verify(whole, cut)
    assert verdict.status == "different"
    assert 'reads "a", which nothing defines' in verdict.reason


def test_an_inlined_function_draws_what_it_drew_before():
    text = """g (float[4] x) => (float[4] y) { dead = RandomNormalLike(x)  y = my.Noise(x) }
        <domain: "my", opset_import: ["" : 17]> Noise (v) => (w) { w = RandomNormalLike(v) }"""
    model = text_model(text, domains=["my"])
    inlined = passlens.optimize(model).model
    assert inlined.op_counts() == {"RandomNormalLike": 1}
    assert passlens.verify(model, inlined)
