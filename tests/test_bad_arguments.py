import io

import pytest

import passlens

SAMPLE = "sample:digits_cnn"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: passlens.optimize(SAMPLE, 2), 'no level "2"'),
        (lambda: passlens.optimize(SAMPLE, None), 'no level "None"'),
        (lambda: passlens.optimize(SAMPLE, passes=3), "list of names"),
        (lambda: passlens.optimize(SAMPLE, passes=[["cse"]]), 'Did you mean "cse"'),
        (lambda: passlens.optimize(SAMPLE, rules="mine.py"), "Import them"),
        (lambda: passlens.optimize(SAMPLE, rules=None), "list of rules"),
        (lambda: passlens.load(SAMPLE).save(io.BytesIO()), "takes a path"),
        (lambda: passlens.InferenceSession(SAMPLE, level=1), 'no level "1"'),
        (lambda: passlens.InferenceSession(SAMPLE, provider=["cpu"]), "provider"),
        (lambda: passlens.InferenceSession(SAMPLE, options=4), "ptions"),
        (lambda: passlens.InferenceSession(SAMPLE).run("probabilities", {}), "list"),
        (lambda: passlens.benchmark([SAMPLE, SAMPLE]), "not list"),
        (lambda: passlens.Editor(SAMPLE).extract(outputs="logits"), "takes a list"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_explained(call, message):
    with pytest.raises(passlens.PasslensError, match=message):
        call()
