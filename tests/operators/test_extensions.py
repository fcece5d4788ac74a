"""onnxruntime's own operators, outside their kernels."""

import sys

import numpy as np
import onnx
import pytest

import passlens
from passlens.runtime.editing.attributes import attribute_fields, operator_names
from passlens.runtime.operators import onnxruntime_schemas
from passlens.runtime.operators.cost import multiply_accumulates
from passlens.runtime.operators.problems import find_problems
from passlens.runtime.operators.registry import MICROSOFT, OPERATORS, find_operator
from tests.kernels.microsoft.judging import i32, model_of, normal, steps
from tests.oracle import assert_same_outputs, run_onnxruntime

X = {"x": normal(0, 2, 4)}


def normalizing(op):
    return passlens.load(
        onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 14]>
        g (float[N,4] x) => (float[N,4] y) <float[4] s = {{1, 2, 3, 4}}> {{
            i = Identity(x)  [norm] y = {op}<epsilon = 0.1>(i, s) }}""")
    )


def forget_schemas():
    onnxruntime_schemas.onnxruntime_definitions.cache_clear()
    onnxruntime_schemas.onnxruntime_schema.cache_clear()


def test_each_has_a_kernel_a_shape_rule_a_colour_and_onnxruntimes_text():
    known = [operator for (domain, _), operator in OPERATORS.items() if domain == MICROSOFT]
    assert len(known) > 30
    for operator in known:
        assert operator.kernels, operator.name
        assert operator.shape_rule, operator.name
        assert operator.family, operator.name
        assert operator.documentation(1).inputs
        assert operator.schema(1) is None


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_additions_to_the_default_domain_are_inspected_optimized_edited_and_run(op):
    model = normalizing(op)
    assert find_problems(model) == []
    optimized = passlens.optimize(model, "all").model
    assert [node.op for node in optimized.graph.nodes] == [op]
    assert_same_outputs(
        run_onnxruntime(model, X), passlens.InferenceSession(optimized).run(None, X)
    )
    editor = passlens.Editor(model)
    editor.set_attributes("norm", epsilon=2)
    assert editor.model.graph.nodes[1].attributes == {"epsilon": 2.0}
    assert not np.allclose(run_onnxruntime(editor.model, X), run_onnxruntime(model, X))


def test_forms_come_from_onnxruntime_and_nothing_else_needs_it(monkeypatch):
    model, _ = model_of("FusedMatMul", normal(0, 3, 2), normal(1, 3, 5), transA=1)
    op = "com.microsoft.FusedMatMul"
    assert {f.name: f.default for f in attribute_fields(op, model.opsets)}["transB"] == "0"
    assert "com.microsoft.Inverse" in operator_names(model)
    monkeypatch.setitem(sys.modules, "onnxruntime.capi.onnxruntime_pybind11_state", None)
    forget_schemas()
    try:
        assert find_operator(MICROSOFT, "FusedMatMul").documentation(1) is None
        assert passlens.InferenceSession(model, "all").run(None, {})[0].shape == (2, 5)
        assert multiply_accumulates(model).total == 2 * 3 * 5
    finally:
        forget_schemas()


def test_costs_count_projections_and_both_products_of_attention():
    x = normal(0, 1, 3, 8)
    attention, _ = model_of("Attention", x, normal(1, 8, 24), normal(2, 24), num_heads=2)
    assert multiply_accumulates(attention).total == 3 * 8 * 24 + 2 * 3 * 3 * 8
    past = normal(1, 1, 1, 4, 4)
    inputs = x, x[..., :4], x[..., :4], past, past, i32([6]), i32(7)
    grouped, _ = model_of("GroupQueryAttention", *inputs, num_heads=2, kv_num_heads=1)
    assert multiply_accumulates(grouped).total == 2 * 3 * 7 * 8


def test_shapes_that_cannot_fit_are_problems():
    inputs = normal(0, 1, 20), steps(1, 2, 1, 8), normal(2, 2, 1)
    model, _ = model_of("MatMulNBits", *inputs, K=16, N=2, block_size=16)
    assert "gets rows of 20, but its K is 16" in find_problems(model)[0].message
