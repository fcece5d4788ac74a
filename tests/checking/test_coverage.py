import numpy as np
import pytest

import passlens
from passlens.runtime.checking.gate import Gate
from passlens.runtime.graph.functions import without_calls
from passlens.runtime.passes.blame import verify_trace
from tests.models import text_model


def branching(rare="q = Neg(x)", before="v = Relu(x)", condition="Greater(sum, magic)"):
    return text_model(f"""g (float[2] x) => (float[2] y) <float magic = {{1e6}}> {{
        {before}  sum = ReduceSum<keepdims = 0>(x)  c = {condition}
        [choose] y = If(c) <then_branch = t () => (float[2] q) {{ {rare} }},
            else_branch = e () => (float[2] p) {{ p = Sin(v) }}> }}""")


def test_a_branch_that_never_ran_is_reported_and_blocks_nothing_if_it_is_unchanged():
    verdict = passlens.verify(branching(), branching(before="w = Identity(x)  v = Relu(w)"))
    assert verdict.status == "equal"
    assert [(b.owner.name, b.name) for b in verdict.coverage.idle_branches] == [
        ("choose", "then_branch")
    ]
    assert 'Never ran: the then_branch of If "choose".' in verdict.details


@pytest.mark.parametrize("rare", ["q = Abs(x)", "r = Neg(x)  q = Abs(r)", "q = Neg(v)"])
def test_a_change_in_a_branch_that_never_ran_is_not_equal(rare):
    verdict = passlens.verify(branching(), branching(rare))
    assert verdict.status == "not checked"
    assert "no input exercised" in verdict.reason
    assert verdict.coverage.unexercised
    own = {"x": np.float32([3e6, -1e6])}
    assert passlens.verify(branching(), branching(rare), inputs=own).status == "different"


def test_a_change_that_feeds_only_such_a_branch_is_not_equal():
    a, b = (branching("q = Neg(w)", f"v = Relu(x)  w = {op}(x)") for op in ("Cos", "Tan"))
    assert [node.op for node in passlens.verify(a, b).coverage.unexercised] == ["Cos"]


def test_a_change_that_was_checked_elsewhere_blocks_nothing():
    assert Gate(branching()).check(branching("q = Abs(x)"), suspects=frozenset())


def test_a_branch_that_no_input_can_take_is_no_gap():
    a, b = (
        branching(rare, condition="Less(magic, magic)") for rare in ("q = Neg(x)", "q = Abs(x)")
    )
    verdict = passlens.verify(a, b)
    assert (verdict.status, verdict.coverage.idle_branches) == ("equal", ())


def test_branches_are_followed_where_only_onnxruntime_runs_the_model():
    a, b = (
        text_model(
            f"""g (float[2,2] x, bool c) => (float[2,2] y) <float never = {{1234.5678}}> {{
            v = com.microsoft.Inverse(x)  sum = ReduceSum<keepdims = 0>(x)
            hit = Equal(sum, never)
            y = If(hit) <then_branch = t () => (float[2,2] q) {{ q = {op}(v) }},
                else_branch = e () => (float[2,2] p) {{ p = Sin(v) }}> }}""",
            domains=["com.microsoft"],
        )
        for op in ("Neg", "Abs")
    )
    assert [branch.name for branch in passlens.verify(a, b).coverage.idle_branches] == [
        "then_branch"
    ]


def selecting(op, outputs="float[] y, float[] z"):
    return text_model(f"""g (float[4] x) => ({outputs}) <float far = {{1e20}}> {{
        square = Mul(x, x)  rare = Greater(square, far)  kept = Compress(x, rare)  y = {op}(kept)
        z = Concat<axis = 0>(y, x) }}""")


def test_a_change_behind_a_selection_that_stays_empty_is_not_equal():
    same = passlens.verify(selecting("Neg"), selecting("Neg"))
    assert (same.status, same.coverage.empty_outputs) == ("equal", ("y",))
    assert [node.op for node in same.coverage.idle_selectors] == ["Compress"]
    merged = (selecting(op, "float[] z") for op in ("Neg", "Abs"))
    assert passlens.verify(*merged).status == "not checked"


def test_a_change_behind_an_output_that_never_moves_is_not_equal():
    a, b = (
        text_model(f"""g (float[4] x) => (bool[4] y, int64[1] size) <float far = {{{limit}}}> {{
            square = Mul(x, x)  y = Greater(square, far)  size = Shape(x) }}""")
        for limit in ("1e20", "1e22")
    )
    verdict = passlens.verify(a, b)
    assert (verdict.status, verdict.coverage.constant_outputs) == ("not checked", ("y",))


def calling(rare, condition="Greater(sum, magic)"):
    return text_model(
        f"""g (float[N] x) => (float[N] y) {{ y = local.Outer(x) }}
        <domain: "local", opset_import: ["local": 1]> Outer (x) => (y) {{ y = local.Choose(x) }}
        <domain: "local", opset_import: ["": 18]> Choose (x) => (y) {{
            k = Constant<value_float = 30.0>()  magic = Exp(k)  sum = ReduceSum<keepdims = 0>(x)
            most = Constant<value_int = 777>()  count = Size(x)  c = {condition}
            y = If(c) <then_branch = t () => (float[N] q) {{ q = {rare}(x) }},
                else_branch = e () => (float[N] p) {{ p = Sin(x) }}> }}""",
        domains=["local"],
    )


def test_a_change_in_an_untaken_branch_of_a_function_is_not_equal():
    verdict = passlens.verify(calling("Neg"), calling("Abs"))
    assert (verdict.status, len(verdict.coverage.unexercised)) == ("not checked", 1)
    assert passlens.verify(calling("Neg"), calling("Neg"))
    trace = passlens.optimize(calling("Neg"))
    assert not trace.model.functions
    assert verify_trace(trace)


def test_a_size_that_a_function_tests_for_is_reached():
    a, b = (calling(op, "Equal(count, most)") for op in ("Neg", "Abs"))
    assert passlens.verify(a, b).status == "different"


def test_a_rewrite_is_not_vouched_for_in_a_branch_that_its_excerpt_never_took():
    @passlens.rule(passlens.op("*"))
    def inline_wrongly(match):
        """Changes the branch that never runs."""
        wrong = without_calls(calling("Abs")).graph.nodes
        return (
            passlens.Patch("Wrong.", remove=[match.root], add=wrong) if match.root.domain else None
        )

    trace = passlens.optimize(calling("Neg"), rules=[inline_wrongly], passes=["inline_wrongly"])
    assert verify_trace(trace).status == "not checked"


def test_a_change_on_the_side_that_a_where_never_chose_is_not_equal():
    text = """g (float[N] x) => (float[N] y) <float far = {{1e9}}> {{ s = {}(x)
        c = Greater(s, far)  rare = {}(x)  y = Where(c, rare, s) }}"""
    before = text_model(text.format("Relu", "Neg"))
    verdict = passlens.verify(before, text_model(text.format("Relu", "Abs")))
    assert (verdict.status, [n.op for n in verdict.coverage.unchosen]) == ("not checked", ["Neg"])
    assert passlens.verify(before, text_model(text.format("Relu", "Neg")))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("y = Identity(x)", "y = Min(x, top)"),
        ("y = Identity(x)", "y = Slice(x, start, end)"),
    ],
)
def test_a_limit_that_only_one_model_has_is_reached_in_either_order(before, after):
    text = """g (float[N] x) => (float[?] y) <float top = {{65504}},
        int64[1] start = {{0}}, int64[1] end = {{2048}}> {{ {} }}"""
    a, b = text_model(text.format(before)), text_model(text.format(after))
    assert [passlens.verify(a, b).status, passlens.verify(b, a).status] == ["different"] * 2
