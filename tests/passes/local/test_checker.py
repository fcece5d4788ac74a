from dataclasses import replace

import numpy as np
import pytest

import passlens
from passlens import Node, Patch, op, rule
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.verdict import Cause, Verdict
from passlens.runtime.passes.basic import folding
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.local import checker
from passlens.runtime.passes.local.checker import RewriteChecker
from passlens.runtime.passes.opset.upgrade import upgrade_model
from passlens.runtime.passes.trace import Rewrite, Step
from tests.models import text_model


def bypassing(pattern):
    @rule(pattern)
    def bypass(match):
        node = match.bindings.get("gone", match.root)
        return Patch("It does nothing.", remove=[node], rewire={node.outputs[0]: node.inputs[0]})

    return bypass


def statuses(text, *rules, level="none"):
    trace, local = passlens.optimize(text_model(text), level, rules=rules), RewriteChecker()
    return [v.status for step in trace.steps if step.changed for v in local.check(step).values()]


HIDDEN = text_model("""g (float[N,4] x) => (float[N,4] y) <float k = {1.01}> {
  a = Mul(x, k)  b = Identity(a)  c = Sign(b)  y = Add(c, x) }""")


def test_an_error_that_later_nodes_hide_is_found_and_named():
    trace = passlens.optimize(HIDDEN, "basic", rules=[bypassing(op("Mul"))])
    assert passlens.verify(HIDDEN, trace.model).status == "equal"
    verdict = verify_trace(trace, each_step=True)
    assert (verdict.status, verdict.guilty_rewrite, verdict.inputs) == ("different", 0, None)
    assert trace.steps[verdict.guilty_step].name == "bypass"
    assert verdict.reason.endswith("It does nothing. Avoid it with --skip bypass.")
    marks = {trace.steps[at].name: mark.status for at, mark in verdict.steps.items()}
    assert marks == {"remove_no_ops": "equal", "bypass": "different"}
    assert verify_trace(passlens.optimize(HIDDEN, rules=[bypassing(op("Mul"))], skip=["bypass"]))


def test_only_given_inputs_means_no_values_of_our_own():
    trace = passlens.optimize(HIDDEN, "none", rules=[bypassing(op("Mul"))])
    feeds = {"x": np.ones((2, 4), np.float32)}
    assert verify_trace(trace, CheckSettings([feeds], only_given_inputs=True))


@pytest.mark.parametrize(
    ("gone", "body"),
    [
        ("Min", "k = Constant<value_float = 5e4>()  y = Min(x, k)"),
        ("Add", "k = Constant<value_float = 1e-6>()  y = Add(x, k)"),
        ("Slice", "y = Slice(x, start, end)"),
        ("Transpose", "y = Transpose(x)"),
        ("Abs", "y = Abs(x)"),
    ],
)
def test_values_and_sizes_range_widely(gone, body):
    ends = "int64[1] start = {0}, int64[1] end = {512}"
    text = f"g (float[N,M] x) => (float[?,?] y) <{ends}> {{ {body} }}"
    assert statuses(text, bypassing(op(gone)), level="basic")[-1] == "different"


@pytest.mark.parametrize(
    ("pattern", "body", "status"),
    [
        (op("Abs"), "a = Sigmoid(x)  b = Transpose(a)  y = Abs(b)", "equal"),
        (op("Abs"), "a = Tanh(x)  b = Transpose(a)  y = Abs(b)", "different"),
        (op("Relu", op("Relu", as_="gone")), "a = Relu(x)  y = Relu(a)", "equal"),
        (op("Abs", op("Relu", as_="gone")), "a = Relu(x)  y = Abs(a)", "different"),
        (op("Reshape"), "a = Exp(x)  s = Shape(a)  y = Reshape(x, s)", "equal"),
        (op("Reshape"), "a = Transpose(x)  s = Shape(a)  y = Reshape(x, s)", "different"),
        (op("Abs"), "i = ArgMax(x)  j = Abs(i)  y = Cast<to = 1>(j)", "equal"),
    ],
)
def test_a_rule_may_rely_on_the_nodes_around_it(pattern, body, status):
    text = f"g (float[N,M] x) => (float[?,?] y) {{ {body} }}"
    assert statuses(text, bypassing(pattern)) == [status]


def test_a_rule_may_rely_on_the_readers_that_it_asked_about():
    @rule(op("Neg", "x"))
    def drop_sign(match):
        result = match.root.outputs[0]
        if all(reader.op_type == "Abs" for reader in match.graph.consumers(result)):
            return Patch("Only Abs reads it.", remove=[match.root], rewire={result: "x"})
        return None

    assert statuses("g (float[N] x) => (float[N] y) { a = Neg(x)  y = Abs(a) }", drop_sign) == [
        "equal"
    ]


def test_a_fusion_need_not_overflow_where_its_parts_do():
    text = """g (float[N,2] x) => (float[N,2] y) <int64[1] axes = {1}> {
      e = Exp(x)  s = ReduceSum(e, axes)  y = Div(e, s) }"""

    @rule(op("Div", op("Exp", "x"), op("ReduceSum")))
    def softmax(match):
        return Patch("Softmax.", remove=[match.root], add=[Node("Softmax", ("x",), ("y",))])

    assert statuses(text, softmax) == ["equal"]


NEVER = """g (float[N] x) => (float[N] y) <float far = {1e30}> {
  m = ReduceMax<keepdims = 0>(x)  t = Tanh(m)  c = Greater(t, far)
  y = If(c) <then_branch = p () => (float[N] r) { i = INNER(x)  r = Exp(i) },
             else_branch = q () => (float[N] s) { s = Neg(x) }> }"""


@pytest.mark.parametrize(("inner", "status"), [("Identity", "equal"), ("Relu", "different")])
def test_a_rewrite_in_a_branch_that_never_runs_is_judged_all_the_same(inner, status):
    model = text_model(NEVER.replace("INNER", inner))
    trace = passlens.optimize(model, "none", rules=[bypassing(op(inner))])
    assert passlens.verify(model, trace.model).status == "not checked"
    assert verify_trace(trace).status == status


def test_a_form_is_run_once_but_each_computed_weight_is_checked(monkeypatch):
    graph, rng = passlens.GraphBuilder(), np.random.default_rng(0)
    x = graph.input("x", np.float32, ["N", 8])
    for _ in range(3):
        x = graph.node("MatMul", graph.node("Identity", x), rng.normal(size=(8, 8)).astype("f4"))
        x = graph.node("Neg", x)
    graph.output(x)
    folded = []

    @rule(op("Neg", op("MatMul", "x", "w", as_="product")))
    def fold(match):
        weight, name = -match.graph.constant(match.value("w")), match.graph.fresh("w")
        folded.append(name)
        weight[3, 4] *= 1.01 if len(folded) == 3 else 1
        product = Node("MatMul", (match.value("x"), name), match.root.outputs)
        return Patch("Fold.", remove=[match.root], add=[product], initializers={name: weight})

    trace = passlens.optimize(graph.build(), passes=["remove_no_ops", "fold"], rules=[fold])
    runs, judge = [], checker.judge
    monkeypatch.setattr(checker, "judge", lambda *given: runs.append(1) or judge(*given))
    local = RewriteChecker()
    assert all(local.check(trace.steps[0]).values())
    assert (len(trace.steps[0].rewrites), len(runs)) == (3, 1)
    assert [v.status for v in local.check(trace.steps[1]).values()] == ["equal"] * 2 + ["different"]


def test_a_fold_is_not_judged_by_the_kernel_that_made_it(monkeypatch):
    monkeypatch.setattr(folding, "_compute", lambda graph, node: [np.float32(0.5)])
    text = "g (float[N] x) => (float[N] y) <float k = {2}> { c = Sin(k)  y = Add(x, c) }"
    step = passlens.optimize(text_model(text), passes=["fold_constants"]).steps[0]
    (verdict,) = RewriteChecker().check(step).values()
    assert (verdict.status, verdict.judges) == ("different", ("onnxruntime",))


def test_a_change_of_opset_answers_for_the_nodes_that_it_left_alone():
    model = text_model("g (float[N,3,4] x) => (float[N,3,4] y) { y = Softmax<axis = 1>(x) }", 11)
    raised, rewrites = upgrade_model(model, 13)
    change = Rewrite("raise_opset", "It rose.")
    assert rewrites
    assert all(RewriteChecker().check(Step("raise", model, raised, (change, *rewrites))).values())
    stamped = replace(model, opsets={**model.opsets, "": 13})
    assert RewriteChecker().check(Step("raise", model, stamped, (change,)))[0].refuses


def test_no_rule_is_blamed_for_what_only_one_runtime_finds(monkeypatch):
    def judge_on(settings, excerpt, most_trials):
        is_builtin = settings.provider == "builtin"
        return Verdict(Cause.OUTPUTS_DIFFER if is_builtin else Cause.OUTPUTS_AGREE, "")

    monkeypatch.setattr(checker, "_judge_on", judge_on)
    text = "g (float[N] x) => (float[N] y) { a = Identity(x)  y = Exp(a) }"
    assert statuses(text, level="basic") == ["not checked"]


@pytest.mark.parametrize(("last", "status"), [("Add", "equal"), ("Sub", "different")])
def test_a_rewrite_may_compute_several_values_again_from_further_back(last, status):
    @rule(op("Add", "a", "b"))
    def recompute(match):
        products = [Node("MatMul", ("x", w), (f"by_{w}",)) for w in "vw"]
        add = [*products, Node(last, ("by_v", "by_w"), ("y",))]
        return Patch("Again.", remove=[match.root], add=add) if "a" in match.root.inputs else None

    text = """g (float[N,2] x, float[2,2] v, float[2,2] w) => (float[N,2] y) {
        a = MatMul(x, v)  b = MatMul(x, w)  y = Add(a, b) }"""
    assert statuses(text, recompute)[0] == status
