"""An accepted edit has been run, or says that it was not."""

import numpy as np
import pytest

from passlens import Editor, PasslensError
from passlens.runtime.editing import trial_run
from tests.editing.models import CHAIN, LOOP, OLD, editor, model, result

LOOKUP = """
g (float[n,2] x) => (float[n,2] y) <float[1,2] w = {1, 2}, float[2] picks = {1, 0}> {
  a = Relu (x)
  b = Mul (a, w)
  i = Cast <to = 7> (picks)
  c = Gather <axis = 1> (b, i)
  y = Neg (c)
}"""


def said(editing):
    return editing.steps[-1].rewrites[-1].reason


@pytest.fixture(params=["whole", "in part"])
def lookup(request, monkeypatch):
    if request.param == "in part":
        monkeypatch.setattr(trial_run, "LARGEST_RUN_WHOLE", 0)
    return editor(LOOKUP)


def test_a_fault_that_only_a_run_shows_is_refused(lookup):
    with pytest.raises(PasslensError, match=r"Only the original runs.*Gather"):
        lookup.set_weight("picks", [0, 2])
    assert lookup.steps == ()
    lookup.set_weight("picks", [0, 0])
    assert result(lookup, x=[[3, 4]]) == [[-3, -3]]


def test_of_a_large_model_only_the_affected_nodes_run(monkeypatch):
    monkeypatch.setattr(trial_run, "LARGEST_RUN_WHOLE", 0)
    editing = editor(LOOKUP)
    editing.set_op("a", "Abs")
    assert said(editing).endswith("Only the 1 node affected ran.")
    editing.insert_node("c", "Transpose")
    assert said(editing).endswith("Only the 2 nodes affected ran.")


def test_a_recipe_that_stops_the_model_running_names_its_step():
    unchecked = Editor(model(LOOKUP), verify=False)
    unchecked.set_weight("picks", [0, 2])
    unchecked.set_op("a", "Abs")
    editing = editor(LOOKUP)
    with pytest.raises(PasslensError, match=r"^Step 1 .*Only the original runs"):
        editing.replay(unchecked.recipe())
    assert editing.steps == ()


def test_an_edit_that_could_not_be_run_says_so():
    editing = editor(CHAIN, domains=["my"])
    editing.set_op("y", "my.Op")
    assert "could not be run" in said(editing)


def test_an_endless_loop_is_refused_or_given_up(monkeypatch):
    with pytest.raises(PasslensError, match='Loop "y" never ends'):
        editor(LOOP).rewire("y", 0, None)
    monkeypatch.setattr(trial_run, "LOOP_SECONDS", 0.05)
    editing = editor(LOOP.replace("Identity (go)", "Or (go, go)"))
    editing.rewire("y", 0, None)
    assert said(editing).endswith("A Loop may have become endless.")


def test_a_new_input_that_no_generated_value_suits_is_not_refused():
    editing = editor(OLD, opset=8, ir_version=3)
    editing.weight_to_input("shape")
    assert result(editing, x=np.ones((1, 2, 2)), shape=[1, 4]) == [[2, 2]]
