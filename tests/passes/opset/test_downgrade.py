"""A model goes to exactly the opset that is asked for, and computes the same."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest

import passlens
from passlens.runtime.operators.schema import NEWEST_OPSET
from passlens.runtime.passes.opset import downgrade, upgrade
from passlens.runtime.passes.opset.downgrade_operators import CONVERSIONS
from tests.kernels.test_node_cases import CASES, as_value
from tests.passes.opset.targets import assert_same, parse, random_feeds, run


def test_every_version_of_every_operator_has_been_considered():
    versions = defaultdict(list)
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions[schema.name].append(schema.since_version)
    changes = {(op, v) for op, all_ in versions.items() for v in sorted(all_)[1:] if v > 11}
    lines = Path(__file__).with_name("additive_versions.txt").read_text("utf-8").splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    assert changes == {(op, int(v)) for v, *ops in rows for op in ops} | CONVERSIONS.keys()
    assert downgrade.NEWEST == upgrade.NEWEST == NEWEST_OPSET


SAMPLED = re.compile(
    "test_(attention_3d_gqa_with_past_and_present|attention_4d_causal|attention_4d_attn_mask_bool"
    "|attention_4d_with_qk_matmul_softmax|rotary_embedding.*|gelu_(default|tanh)_2|mish|swish|celu"
    "|hardswish|layer_normalization_3d_axis1_epsilon|rms_normalization_2d_axis0|triu_neg|tril_pos"
    "|group_normalization_example|softmax_axis_0|shape_start_1_end_2|split_1d_uneven_split_opset18"
    "|argmax_keepdims_example_select_last_index|reshape_allowzero_reordered|greater_equal_bcast"
    "|split_variable_parts_2d_opset13|resize_upsample_scales_nearest_axes_3_2|add_uint8"
    "|dequantizelinear_(axis|blocked)|castlike_FLOAT_to_DOUBLE|dropout_default_ratio"
    "|einsum_(batch_matmul|inner_prod|sum|transpose))"
)


@pytest.mark.parametrize("name", [n for n in CASES if SAMPLED.fullmatch(n) and "expanded" not in n])
def test_the_standards_own_cases_at_opset_11(name):
    proto, ((inputs, outputs), *_) = CASES[name].model, CASES[name].data_sets
    lowered = passlens.optimize(proto, "none", opset=11).model.to_proto()
    onnx.checker.check_model(lowered, full_check=True)
    feeds = {value.name: as_value(x) for value, x in zip(proto.graph.input, inputs, strict=True)}
    for actual, expected in zip(run(lowered, feeds), outputs, strict=True):
        np.testing.assert_allclose(actual, as_value(expected), 1e-3, 1e-5, strict=True)


BRANCHES = """(bool c, float[n, 4] x) => (float[n, 1] y) <int64[1] axes = {1}> {
  y = If(c) <then_branch = a () => (float[n, 1] p) { h = Gelu(x)  p = ReduceMax(h, axes) },
             else_branch = b () => (float[n, 1] q) {
               h = local.act(x)  q = ReduceSum(h, axes) }> }"""
FUNCTION = '<domain: "local", opset_import: ["": 20]> act (x) => (y) { y = Mish(x) }'


@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("taken", [True, False])
def test_subgraphs_and_functions_are_lowered(level, taken):
    result = assert_same(parse(20, BRANCHES, FUNCTION), {"c": taken}, level, opset=12)
    assert (dict(result.opsets), result.ir_version, result.functions) == ({"": 12}, 7, ())


@pytest.mark.parametrize("sizes", [{"a": 2, "b": 3}, {"a": 0, "b": 3}, {"a": 2, "b": 0}])
def test_a_reshape_that_allows_zero_still_does(sizes):
    graph = """(float[a, b, 2] x, float[b, 2, a] like) => (float[b, 2, a] y) {
      s = Shape(like)  y = Reshape<allowzero = 1>(x, s) }"""
    assert_same(parse(18, graph), sizes, "all", opset=13)


@pytest.mark.parametrize("size", [5, 6])
def test_a_split_of_unknown_size_keeps_its_smaller_last_part(size):
    graph = """(float[n] x) => (float[p] a, float[p] b, float[q] c)
      { a, b, c = Split<num_outputs = 3>(x) }"""
    assert_same(parse(18, graph), {"n": size}, opset=11)


def test_raising_reaches_the_opset_and_its_fusions():
    graph = "(float[n, 4] x) => (float[n, 4] y) { y = com.microsoft.Gelu(x) }"
    result = assert_same(parse(11, graph), level="extended", opset=26)
    assert (result.opset, result.op_counts()) == (26, {"Gelu": 1})


def test_level_all_does_not_raise_past_the_target():
    trace = passlens.optimize(
        parse(20, "(float[4] x) => (float[4] y) { y = Gelu(x) }"), "all", opset=17
    )
    assert (trace.model.opset, trace.model.op_counts()["Erf"], trace.converged) == (17, 1, True)
    reasons = [rewrite.reason for step in trace.steps for rewrite in step.rewrites]
    assert reasons[0].startswith('Gelu "y" is no operator of opset 17, so it becomes Div, Erf')


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = ReduceMax(x, i)", 'ReduceMax "y" takes its axes from "i" at run time'),
        ('y = ScatterElements<reduction = "max">(x, i, x)', 'has reduction = "max"'),
        ("j = BitwiseNot(i)  y = Gather(x, j)", 'BitwiseNot "j" needs opset 18'),
    ],
)
def test_what_cannot_be_lowered_is_named(node, message):
    with pytest.raises(passlens.PasslensError, match=message):
        passlens.optimize(
            parse(20, f"(float[1] x, int64[1] i) => (float[1] y) {{ {node} }}"), opset=17
        )


@pytest.mark.parametrize("opset", [10, 1000, "13", 13.0, True])
def test_an_opset_out_of_range_is_refused(opset):
    with pytest.raises(passlens.PasslensError, match="whole number from 11"):
        passlens.optimize("sample:gemm_clip", opset=opset)


@pytest.mark.parametrize("equation", ["abc,adc->dba", "...c,...c->...", "abc,dbc->ad", "abc,abd"])
def test_einsum_at_opset_11(equation):
    shape = ", ".join("3" * np.einsum(equation, *np.ones((2, 3, 3, 3))).ndim)
    graph = f"""(float[3, 3, 3] a, float[3, 3, 3] b) => (float[{shape}] y)
      {{ y = Einsum<equation = "{equation}">(a, b) }}"""
    assert_same(parse(12, graph), opset=11)


def test_a_mask_that_broadcasts_still_does_at_opset_24():
    graph = """(float[1, 2, s, 4] x, float[s, k] m) => (float[1, 2, s, 4] y)
      { y = Attention(x, x, x, m) }"""
    raised = passlens.optimize(before := parse(23, graph), "none", opset=24).model
    feeds = random_feeds(before, k=1)
    expected = run(before, feeds | {"m": feeds["m"].repeat(3, 1)})
    np.testing.assert_allclose(run(raised.to_proto(), feeds), expected, 1e-6)


def test_attention_whose_heads_have_no_fixed_sizes():
    graph = """(float[1, h, 2, d] q, float[1, g, 3, d] k) => (float[1, h, 2, d] y)
      { y = Attention(q, k, k) }"""
    assert_same(parse(23, graph), {"h": 4, "g": 2}, opset=13)
