"""A result that would serve worse than its original comes with a caution, and a way out."""

import pytest

import passlens
from passlens.runtime.passes.deployment.fusions import deployed_op_counts
from tests.passes.opset.targets import parse


@pytest.mark.parametrize(
    ("name", "fused"),
    [("embed_layer_norm_format3", "EmbedLayerNormalization"), ("gpt2_one_layer", "Attention")],
)
def test_the_offered_skip_keeps_a_lost_fusion(shared, name, fused):
    model = passlens.load(shared / "onnxruntime-tests" / "contrib" / f"{name}.onnx")
    (caution,) = passlens.check_deployment(passlens.optimize(model))
    assert f"1 {fused}" in caution.reason
    assert f"The cause is {caution.skip[0]}" in caution.reason
    assert deployed_op_counts(passlens.optimize(model, skip=caution.skip).model)[fused] == 1


def test_spelling_out_a_fused_operator_is_a_lost_fusion():
    model = parse(
        17,
        """(float[1, 3, 8] x) => (float[1, 3, 8] y)
        { y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x) }""",
    )
    (caution,) = passlens.check_deployment(passlens.optimize(model, opset=13))
    assert str(caution).endswith("Avoid it with --skip spell_out_multi_head_attention.")


@pytest.mark.parametrize(("name", "level"), [("digits_cnn", "all"), ("tiny_transformer", "basic")])
def test_no_caution_where_nothing_is_lost(name, level):
    assert passlens.check_deployment(passlens.optimize(f"sample:{name}", level)) == []


def test_the_offered_opset_avoids_the_standard_attention():
    trace = passlens.optimize("sample:tiny_transformer", "all")
    (caution,) = passlens.check_deployment(trace, fusions=False)
    again = passlens.optimize(trace.original, "all", opset=caution.opset)
    assert "Attention" in trace.model.op_counts().keys() - again.model.op_counts().keys()
