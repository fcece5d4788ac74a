import numpy as np

import passlens
from passlens.runtime.checking.judge import judge
from passlens.runtime.checking.seeding import seeded, seeded_like
from passlens.runtime.checking.trials import Trial
from passlens.runtime.execution.session import Session
from passlens.runtime.timing.shared_inputs import shared_inputs
from tests.models import text_model


def judged(before, after, feeds=None):
    feeds = feeds or {"x": np.float32([[1]])}
    trial = Trial(feeds, Session(seeded(before)).run(None, feeds))
    session = Session(seeded_like(before, after))
    return judge(before, [trial], lambda feeds: session.run(None, feeds))


def model_of(body):
    return text_model(f"g (float[1,1] x) => (z) {{ {body} }}", domains=["ai.onnx.ml"])


def test_random_nodes_draw_alike_in_both():
    model = passlens.load("sample:cse_random")
    [feeds] = shared_inputs([model], {})
    verdict = judged(model, passlens.optimize(model).model, feeds)
    assert {difference.equal for difference in verdict.outputs.values()} == {True}


def test_a_difference_is_measured():
    [difference] = judged(model_of("z = Neg(x)"), model_of("z = Abs(x)")).outputs.values()
    assert (difference.equal, difference.max_error) == (False, 2)


def test_the_scores_of_a_classifier_have_the_tolerance_of_float32():
    scores = "k = Constant<value_float = {}>() y = Mul(x, k)"
    scores += " z = ai.onnx.ml.ZipMap<classlabels_int64s = [0]>(y)"
    first, rounded, other = (model_of(scores.format(k)) for k in (1.0, 1.0000002, 1.01))
    assert judged(first, rounded).status == "equal"
    assert judged(first, other).status == "different"
