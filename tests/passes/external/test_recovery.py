import pytest

import passlens
from passlens.runtime.passes.external.recovery import recover
from tests.models import text_model

BRANCHES = (
    "y = If(flag) <then_branch = t () => (float[2] p) {{ {} }},"
    " else_branch = e () => (float[2] q) {{ q = Sin(x) }}>"
)


@pytest.mark.parametrize(
    ("before", "after", "sentences"),
    [
        ("a = Neg(x) y = Sin(a)", "b = Neg(x) y = Sin(b)", []),
        (
            "a = Neg(x) b = Abs(a) c = Sin(b) y = Cos(c)",
            "b = Relu(x) y = Tanh(b)",
            ['Neg and Abs become Relu "b".', 'Sin and Cos become Tanh "y".'],
        ),
        (
            "a = Identity(x) y = Sin(a)",
            "y = Sin(x)",
            ['Identity "a" is removed, and "x" is read instead.'],
        ),
        ("a = Neg(x) y = Sin(x)", "y = Sin(x)", ['Neg "a" is removed.']),
        ("y = Sin(x)", "a = Identity(x) y = Sin(a)", ['Identity "a" is added.']),
        ("y = Elu<alpha=2.0>(x)", "y = Elu<alpha=3.0>(x)", ['Elu "y": alpha: 2.0 -> 3.0.']),
        ("y = Elu(x)", "y = Elu<alpha=1.0>(x)", []),
    ],
)
def test_each_connected_group_gets_a_sentence(before, after, sentences):
    assert [rewrite.reason for rewrite in recovered(before, after)] == sentences


def test_inputs_that_change_places_are_a_change():
    (rewrite,) = recovered("a = Neg(x) y = Sub(a, x)", "a = Neg(x) y = Sub(x, a)")
    assert [node.op for node in rewrite.changed] == ["Sub"]


def test_a_rewrite_in_a_subgraph_has_its_scope():
    (rewrite,) = recovered(BRANCHES.format("a = Neg(x) p = Abs(a)"), BRANCHES.format("p = Relu(x)"))
    assert [key for _, key in rewrite.scope] == ["then_branch"]
    assert rewrite.reason == 'Neg and Abs become Relu "p".'


def recovered(before, after):
    texts = (f"g (float[2] x, bool flag) => (float[2] y) {{ {body} }}" for body in (before, after))
    return recover(*(passlens.load(text_model(text)) for text in texts), "step")[1]
