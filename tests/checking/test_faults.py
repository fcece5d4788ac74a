"""The pairs in faults/ that must be told apart, and the models there that must raise no alarm."""

import json
from pathlib import Path

import numpy as np
import pytest

import passlens
from passlens.runtime.checking.model_comparison import compare_results
from passlens.runtime.diff.structure import diff_models

FAULTS = Path(__file__).parent / "faults"


def names(pattern):
    return sorted(path.stem for path in FAULTS.glob(f"{pattern}.onnxtxt"))


@pytest.mark.parametrize("name", names("*_[ab]"))
def test_a_pair_differs_in_either_order(name):
    other = name[:-1] + {"a": "b", "b": "a"}[name[-1]]
    first, second = (passlens.load(FAULTS / f"{stem}.onnxtxt") for stem in (name, other))
    assert compare_results(diff_models(first, second)).results.status == "different"
    assert name.endswith("b") or passlens.verify(first, first)


@pytest.mark.parametrize("name", names("alarm_*"))
def test_an_optimized_model_raises_no_alarm(name):
    model, listed = passlens.load(FAULTS / f"{name}.onnxtxt"), FAULTS / f"{name}.feeds.json"
    dtypes = {value.name: value.type.dtype for value in model.graph.inputs}
    sets = json.loads(listed.read_text("utf-8")) if listed.exists() else []
    inputs = [{key: np.array(feeds[key], dtypes[key]) for key in feeds} for feeds in sets]
    verdict = passlens.verify(model, passlens.optimize(model, "all").model, inputs=inputs)
    assert verdict.status == "equal", verdict.reason
