import numpy as np

import passlens
from passlens.runtime.checking.output_pairs import output_pairs
from passlens.runtime.execution.runs import Run
from passlens.runtime.timing.workload import shared_inputs
from tests.models import text_model


def run_of(body):
    model = text_model(f"g (float[1,1] x) => (z) {{ {body} }}", domains=["ai.onnx.ml"])
    return Run(model, {"x": np.float32([[1]])})


def test_random_nodes_draw_alike_in_both():
    model = passlens.load("sample:cse_random")
    [feeds] = shared_inputs([model], {})
    pairs = output_pairs(Run(model, feeds), Run(passlens.optimize(model).model, feeds))
    assert {pair.difference.equal for pair in pairs} == {True}


def test_a_difference_is_measured():
    [pair] = output_pairs(run_of("z = Neg(x)"), run_of("z = Abs(x)"))
    assert (pair.difference.equal, pair.difference.max_error) == (False, 2)


def test_the_scores_of_a_classifier_have_the_tolerance_of_float32():
    scores = "k = Constant<value_float = {}>() y = Mul(x, k)"
    scores += " z = ai.onnx.ml.ZipMap<classlabels_int64s = [0]>(y)"
    first, rounded, other = (run_of(scores.format(k)) for k in (1.0, 1.0000002, 1.01))
    assert output_pairs(first, rounded)[0].difference.equal
    assert not output_pairs(first, other)[0].difference.equal
