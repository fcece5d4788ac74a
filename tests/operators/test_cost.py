import pytest

from passlens.runtime.operators.cost import Cost, multiply_accumulates
from tests.models import text_model


def model(inputs, node):
    return text_model(f"g ({inputs}) => (float[] y) {{ y = {node} }}", 23, ir_version=11)


@pytest.mark.parametrize(
    ("inputs", "node", "count"),
    [
        ("float[7,2,3] a, float[3,5] b", "MatMul (a, b)", 7 * 2 * 3 * 5),
        ("float[3] a, float[3] b", "MatMul (a, b)", 3),
        ("float[3,2] a, float[5,3] b", "Gemm <transA = 1, transB = 1> (a, b)", 2 * 3 * 5),
        ("float[1,4,8,8] x, float[6,2,3,3] w", "Conv <group = 2> (x, w)", 6 * 6 * 6 * 2 * 9),
        ("float[1,4,5] x, float[4,3,2] w", "ConvTranspose <strides = [2]> (x, w)", 4 * 5 * 3 * 2),
        ("float[9,2,3] a, float[9,3,5] b", 'Einsum <equation = "...ij,...jk"> (a, b)', 270),
        ("float[1,2,3,4] q, float[1,2,5,4] k, float[1,2,5,6] v", "Attention (q, k, v)", 30 * 10),
        ("float[5,2,3] x, float[1,4,3] w, float[1,4,4] r", "RNN <hidden_size = 4> (x, w, r)", 280),
        ("float[5] x", "Relu (x)", 0),
    ],
)
def test_counts(inputs, node, count):
    assert multiply_accumulates(model(inputs, node)) == Cost(count)


def test_symbolic_sizes_are_given_or_taken_as_1():
    product = model("float[batch,3] a, float[3,5] b", "MatMul (a, b)")
    assert multiply_accumulates(product) == Cost(15)
    assert multiply_accumulates(product, {"batch": 4}) == Cost(60)


def test_a_product_of_unknown_shape_is_reported():
    assert multiply_accumulates(model("float[] a, float[] b", "MatMul (a, b)")) == Cost(0, 1)
