import pytest

import passlens
from passlens import PasslensError
from tests.models import text_model
from tests.stacks import transformer

PRODUCT = """g (float[batch,2] x) => (float[batch,2] y) <float[2,2] w = {1, 2, 3, 4}>
{ p = MatMul (x, w)  q = Identity (p)  y = Neg (q) }"""


def test_a_model_a_step_a_trace_and_a_difference_are_drawn(tmp_path):
    trace = passlens.optimize(text_model(PRODUCT), passes=["remove_no_ops"])
    assert "After" not in passlens.render(trace.original)._repr_svg_()
    for subjects in [trace], [trace.steps[0]], [trace.original, trace.model]:
        passlens.render(*subjects).save(tmp_path / "graph.DOT")
        text = (tmp_path / "graph.DOT").read_text("utf-8")
        assert (text.count("Identity"), text.count("Neg")) == (1, 2)


def test_colours_go_by_the_sizes_given_and_add_up_in_a_group():
    picture = passlens.render(text_model(PRODUCT), colour="multiply-adds", dims={"batch": 37})
    assert ">148<" in picture._repr_svg_()
    layers = passlens.render(transformer(), colour="parameters")._repr_svg_()
    assert f">{6 * (6 * 16 + 3)}<" in layers


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"colour": "error"}, "against the original"),
        ({"colour": "tine"}, 'Did you mean "time"'),
        ({"step": "cse"}, 'no step "cse"'),
        ({"boxes": 0}, "room for 10 boxes"),
        ({}, "Cannot tell the format"),
    ],
)
def test_a_bad_argument_is_named(tmp_path, options, cause):
    with pytest.raises(PasslensError, match=cause):
        passlens.render(text_model(PRODUCT), **options).save(tmp_path / "graph.jpg")
    assert not list(tmp_path.iterdir())


def test_a_second_model_keeps_the_names_of_its_inputs_and_outputs():
    other = PRODUCT.replace(" x)", " image)").replace("(x,", "(image,").replace("Neg", "Abs")
    other = other.replace(" y)", " score)").replace(" y =", " score =")
    svg = passlens.render(text_model(PRODUCT), text_model(other))._repr_svg_()
    assert [svg.count(f">{name}<") for name in ("x", "image", "y", "score")] == [1, 1, 1, 1]
