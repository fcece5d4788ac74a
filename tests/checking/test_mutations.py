"""A seeded slice of benchmarks/mutations.py."""

import random

import pytest

import passlens
from benchmarks.faults import KINDS, faults
from benchmarks.mutations import Subject, judged, plain_inputs, planted, random_subjects
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.rewriting.patch import patch_model
from tests.models import text_model


@pytest.fixture(scope="module")
def transformer():
    model = passlens.load("sample:tiny_transformer")
    return Subject("transformer", model, [plain_inputs(model)])


def test_planted_faults_are_called_different(transformer):
    found = list(planted(transformer, len(KINDS), seed=0))
    assert len(found) >= 10
    assert {judged(transformer, *one) for one in found} == {("different", "different")}


def test_a_change_that_changes_no_result_is_not_counted():
    model = text_model("g (float[N] x) => (float[N] y) { a = Abs(x)  y = Relu(a) }")
    subject = Subject("idle", model, [plain_inputs(model)])
    changes = {
        fault.patch.remove[0].op: subject.is_changed_by(
            patch_model(model, [((), fault.patch)]), None
        )
        for fault in faults(model, "dropped node", random.Random(0))
    }
    assert changes == {"Abs": True, "Relu": False}


@pytest.mark.parametrize(
    "wrong",
    [
        "t = Shrink<lambd = 0.001>(x)  y = Where(c, t, x)",
        "k = Constant<value_float = 100.0>()  t = Min(x, k)  y = Where(c, x, t)",
    ],
)
def test_a_fault_that_needs_one_switch_and_one_magnitude_is_found(wrong):
    text = """g (float[4] x, bool c) => (float[4] y, float[4] z) {{
      h = Cast<to = 10>(x)  z = Cast<to = 1>(h)  {} }}"""
    before, after = (text_model(text.format(body)) for body in ("y = Where(c, x, x)", wrong))
    assert passlens.verify(before, after).status == "different"


def test_a_value_that_a_loop_carries_is_not_kept_small():
    text = """g (float[2] x) => (float[2] y) <int64 n = {{2}}, bool t = {{1}}, float k = {{6}}> {{
      y = Loop(n, t, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] o) {{
        d = Identity(c)  o = {} }}> }}"""
    before, after = (text_model(text.format(node)) for node in ("Identity(v)", "Min(v, k)"))
    assert passlens.verify(before, after).status == "different"


def test_correct_results_raise_no_alarm():
    for subject in random_subjects(range(5)):
        verdict = verify_trace(passlens.optimize(subject.model, "all"))
        assert verdict, (subject.name, verdict.reason)
