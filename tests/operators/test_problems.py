import pytest

import passlens
from passlens.runtime.operators.problems import find_problems
from passlens.sample_models import SAMPLES
from tests.models import text_model

HEAD = "g (float[2] x, int64[2] n) => (float[2] y)"


@pytest.mark.parametrize(
    ("body", "label", "message"),
    [
        ("y = Neg(ghost)", "y", 'reads "ghost", which nothing defines'),
        ("a = Neg(x)", None, 'Nothing defines the output "y"'),
        ("y = Neg(x)  y = Abs(x)", "y", 'defines "y" a second time'),
        ("y = Neg(a)  a = Abs(x)", "y", "out of order"),
        ("y = Neg(a)  a = Abs(y)", "y", "cycle"),
        ("y = Gelu(x)", "y", "needs opset 20"),
        ("y = Relu<alpha = 1.0>(x)", "y", 'no attribute "alpha"'),
        ("y = Add(x, n)", "y", "given float32[2], int64[2]"),
        ("y = Neg(n)", "y", "a int64[2], but it is declared float32[2]"),
        (
            "s = Constant<value = int64[1] {3}>()  a = Reshape(x, s)  y = Neg(x)",
            "a",
            "cannot turn [2] into [3]",
        ),
        ("y = other.Thing(x)", "y", "other.Thing (×1) is not a standard operator"),
        ("[same] a = Neg(x)  [same] y = Abs(a)", "same", '2 nodes are named "same"'),
    ],
)
def test_a_problem_names_its_node(body, label, message):
    (problem,) = find_problems(text_model(f"{HEAD} {{ {body} }}"))
    assert message in problem.message
    assert (problem.node and problem.node.label) == label


@pytest.mark.parametrize(
    ("call", "x", "w", "bias", "message"),
    [
        ("Conv<group = 2>", "1,4,5", "6,2,1", "6", None),
        ("Conv<group = 2>", "1,4,5", "6,4,1", "6", "gets 4 channels, but its weights take 8"),
        ("Conv", "1,4,5", "6,4,1", "4", "makes 6 channels, but its bias has 4"),
        ("Conv", "1,n,5", "6,4,1", "1,6", "a bias of 2 dimensions"),
        ("ConvTranspose<group = 2>", "1,4,5", "4,3,1", "6", None),
        ("ConvTranspose", "1,4,5", "4,3,1", "4", "makes 3 channels"),
        ("Gemm", "n,3", "3,2", "7,1", None),
        ("Gemm", "n,3", "3,2", "5", 'cannot broadcast "b", [5], to [n,2]'),
        ("LayerNormalization", "n,3", "3", "1", None),
        ("LayerNormalization", "n,3", "5", "3", 'cannot broadcast "w"'),
    ],
)
def test_operands_that_do_not_fit_one_another(call, x, w, bias, message):
    inputs, output = f"float[{x}] x, float[{w}] w, float[{bias}] b", f"float[{x}] a"
    model = text_model(f"g ({inputs}) => ({output}) {{ a = Relu(x)  y = {call}(a, w, b) }}")
    found = [problem.message for problem in find_problems(model)]
    assert [message in text for text in found] == [True] if message else not found


def test_every_faulty_node_is_found_even_after_an_unknown_operator():
    model = text_model(f"{HEAD} {{ a = other.Thing(x)  b = Add(x, n)  y = Mul(n, x) }}")
    assert [problem.node.label for problem in find_problems(model)] == ["a", "b", "y"]


def test_a_newer_opset_is_reported_and_left_alone():
    model = text_model(f"{HEAD} {{ a = Future(x)  y = Neg(a) }}", opset=99)
    assert "newer than the installed onnx" in find_problems(model)[0].message
    assert passlens.optimize(model, level="all").model.op_counts() == {"Future": 1, "Neg": 1}


def test_of_the_samples_only_the_inconsistent_one_has_problems():
    faulty = [name for name in SAMPLES if find_problems(passlens.load(SAMPLES[name].path))]
    assert faulty == ["inconsistent_conv"]


@pytest.mark.parametrize(
    ("body", "kind", "value"),
    [
        ("a = Neg(x)", "undefined", "y"),
        ("y = Neg(a)  a = Abs(x)", "order", ""),
        ("y = Neg(a)  a = Abs(y)", "cycle", ""),
        ("y = Add(x, n)", "type", ""),
        ("y = other.Thing(x)", "unknown operator", ""),
    ],
)
def test_a_problem_has_a_kind(body, kind, value):
    (problem,) = find_problems(text_model(f"{HEAD} {{ {body} }}"))
    assert (problem.kind, problem.value) == (kind, value)
    assert problem.invalid == (kind != "unknown operator")


@pytest.mark.parametrize(("size", "faulty"), [(2, ["t"]), (3, [])])
def test_a_branch_is_checked_unless_it_never_runs(size, faulty):
    model = text_model(f"""{HEAD} {{
        count = Size(x)  size = Constant<value = int64 {{{size}}}>()  fits = Equal(count, size)
        s = Constant<value = int64[1] {{3}}>()
        a = If(fits) <
            then_branch = yes () => (float[?] t) {{ t = Reshape(x, s) }},
            else_branch = no () => (float[?] e) {{ e = Neg(x) }}
        >
        y = Neg(x)
    }}""")
    assert [problem.node.label for problem in find_problems(model)] == faulty
