import random
import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import passlens
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.passes.external.command import CommandOptimizer
from passlens.runtime.passes.external.onnxruntime import OnnxRuntimeOptimizer
from passlens.runtime.passes.pipeline import Pipeline
from passlens.runtime.regression.check import Case, Checker
from tests.disguise import renamed_inside
from tests.models import text_model, twins_model

PROGRAM = f'"{sys.executable}"'
CHAIN = "g (float[2] x) => (float[2] y) { a = Neg(x)  y = Relu(a) }"


@pytest.fixture
def recheck(tmp_path):
    """Records one model, and gives the outcome of checking another against that."""

    def run(recorded, checked, **settings):
        checker, path = Checker(verify=False, **settings), tmp_path / "baseline"
        path.unlink(missing_ok=True)
        assert replace(checker, update=True).check(Case("m", recorded, path)).status == "recorded"
        return checker.check(Case("m", checked, path))

    return run


def test_the_order_of_nodes_does_not_sway_the_passes(recheck):
    for seed in range(10):
        model = twins_model(random.Random(seed), 25)
        outcome = recheck(model, renamed_inside(model, seed), pipeline=Pipeline(passes=("cse",)))
        assert outcome.status == "same", (seed, outcome.differences)
    model = passlens.load("sample:tiny_transformer")
    assert recheck(model, renamed_inside(model, 0), pipeline=Pipeline("all")).status == "same"


def scaled_by(weights):
    graph = passlens.GraphBuilder()
    x = graph.input("x", weights.dtype, weights.shape)
    graph.output(graph.node("Mul", x, weights, outputs="y"))
    return graph.build()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_the_least_change_to_a_stored_half_precision_weight_shows(recheck, dtype):
    weights = np.random.default_rng(0).normal(0, 0.05, 100_000).astype(dtype)
    changed = weights.copy()
    changed.view(np.uint16)[777] += 1
    outcome = recheck(scaled_by(weights), scaled_by(changed))
    assert (outcome.status, outcome.step) == ("changed", "original")
    assert "has other values" in outcome.differences[0]


def test_the_last_bits_of_a_folded_half_precision_weight_do_not_show(recheck, monkeypatch):
    weights = np.random.default_rng(0).normal(0, 0.05, 1000).astype(np.float16)
    folds = iter([weights * 3, np.nextafter(weights * 3, np.float16(1))])

    def fold(_, source, target, cancel):
        model = passlens.load(source)
        initializers = dict.fromkeys(model.graph.initializers, Tensor.of(next(folds)))
        replace(model, graph=replace(model.graph, initializers=initializers)).save(target)

    monkeypatch.setattr(CommandOptimizer, "convert", fold)
    model = scaled_by(weights)
    assert recheck(model, model, pipeline=Pipeline("none"), commands=[PROGRAM]).status == "same"


def test_an_optimizer_that_cuts_a_wire_fails_and_is_not_recorded(tmp_path, monkeypatch):
    broken = text_model(CHAIN.replace("a = Neg(x)", ""))
    monkeypatch.setattr(
        CommandOptimizer,
        "convert",
        lambda _, source, target, cancel: passlens.load(broken).save(target),
    )
    checker = Checker(commands=[PROGRAM], update=True)
    outcome = checker.check(Case("m", text_model(CHAIN), tmp_path / "baseline"))
    assert (outcome.status, outcome.step) == ("failed", "command1")
    assert '"a"' in outcome.summary
    assert not outcome.baseline.exists()


def test_without_onnxruntime_its_levels_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(passlens.PasslensError, match=r"Install passlens\[onnxruntime\]"):
        OnnxRuntimeOptimizer("basic")


def test_a_baseline_keeps_what_was_skipped_and_the_rest_of_its_pipeline(tmp_path):
    model = text_model("g (float[2] x) => (float[2] y) { a = Identity(x)  y = Relu(a) }")
    case = Case("m", model, tmp_path / "baseline")
    Checker(Pipeline("basic"), update=True, verify=False).check(case)
    assert Checker(verify=False, skip=["remove_identity"]).check(case).status == "changed"
    Checker(update=True, verify=False, skip=["remove_identity"]).check(case)
    assert "pipeline level=basic skip=remove_identity\n" in case.baseline.read_text()
    assert Checker(verify=False).check(case).status == "same"
    assert Checker(verify=False, skip=[]).check(case).status == "changed"
