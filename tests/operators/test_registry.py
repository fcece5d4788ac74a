import subprocess
import sys

from passlens.runtime.kernels.registry import kernel
from passlens.runtime.operators import registry
from passlens.runtime.operators.cost import multiply_accumulates
from passlens.runtime.operators.families import family, family_of
from passlens.runtime.operators.problems import find_problems
from passlens.runtime.operators.shapes.model_types import infer_types
from passlens.viz.model_summary import summarize
from passlens.viz.tables import op_count_table
from tests.models import text_model

NAMESAKES = "g (float[2,3] x) => (float[2,3] y) { a = other.Relu(x)  y = Relu(x) }"


def test_an_operator_of_another_domain_is_registered_in_one_place(monkeypatch):
    monkeypatch.setattr(registry, "OPERATORS", dict(registry.OPERATORS))

    @registry.shape_rule("other.Relu")
    def shape(call):
        call.reject("is never right")
        return call.shape()[::-1]

    registry.cost_rule("other.Relu")(lambda call: call.result_size())
    family("linear", "other.Relu")
    kernel("Relu", domain="other")(abs)

    model = text_model(NAMESAKES)
    assert [infer_types(model)[()][name].shape for name in "ay"] == [(3, 2), (2, 3)]
    assert multiply_accumulates(model).total == 6
    assert list(map(family_of, model.graph.nodes)) == ["linear", "activation"]
    assert [k.function for k in registry.find_operator("other", "Relu").kernels] == [abs]
    assert 'other.Relu "a" is never right.' in [p.message for p in find_problems(model)]


def test_tables_keep_namesakes_apart_and_released_keys_stay():
    model = text_model(NAMESAKES)
    assert [row[:2] for row in op_count_table(model, model).rows] == [
        ["Relu", 1],
        ["other.Relu", 1],
        ["Total", 2],
    ]
    facts = summarize(model)
    assert facts["operators"] == {"Relu": 1, "other.Relu": 1}
    assert facts["op_counts"] == model.op_counts() == {"Relu": 2}


def test_inspecting_imports_no_kernel():
    script = """
import atexit, sys
from passlens.app.cli import main
atexit.register(lambda: print("passlens.runtime.kernels" in sys.modules))
main(["inspect", "sample:inconsistent_conv"])
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "gets 3 channels" in output
    assert output.endswith("False\n")
