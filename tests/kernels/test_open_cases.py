"""Where the standard is silent or easily misread, and models rely on what onnxruntime does."""

import numpy as np
import onnx
import pytest

import passlens
from tests.kernels.single_node import assert_agrees_with_onnxruntime, case, each, f32, i64
from tests.oracle import assert_same_outputs, run_onnxruntime

BINARY = {"classlabels_ints": [5, 7], "coefficients": [1.0, 2.0], "intercepts": [0.1], "outputs": 2}
UNIGRAMS = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0, "ngram_counts": [0]}
POOL = {"pool_int64s": [1, 2, 3], "weights": [1.0, 10.0, 100.0]}


@pytest.mark.parametrize(
    "description",
    [
        *(
            case("ai.onnx.ml.LinearClassifier", 1, f32([[0.1, 0.2], [-1, -0.3]]), **BINARY, **more)
            for more in each(post_transform=("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"))
        ),
        *(
            case("TfIdfVectorizer", 17, i64([1, 2, 2, 3, 3, 3]), **UNIGRAMS, **POOL, **more)
            for more in each(
                mode=("TF", "IDF", "TFIDF"), ngram_indexes=([2, 0, 1], [4, 0, 1], [0, 0, 1])
            )
        ),
        *(
            case("QuantizeLinear", 21, f32([np.nan, np.inf, -np.inf]), f32(1), dtype(3))
            for dtype in (np.int8, np.uint8, np.int16)
        ),
    ],
)
def test_open_cases_agree_with_onnxruntime(description):
    assert_agrees_with_onnxruntime(description)


def test_a_loop_passes_its_counter_in_the_declared_shape():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
    g (int64 n) => (int64[?] counted) <bool[1] go = {1}, int64[1] first = {0}> {
        counted = Loop(n, go) <body = b (int64[1] i, bool[1] c) => (bool[1] d, int64 j) {
            d = Identity(c)  j = Squeeze(i, first) }> }""")
    feeds = {"n": i64(3)}
    results = passlens.InferenceSession(passlens.load(model)).run(None, feeds)
    assert_same_outputs(run_onnxruntime(model, feeds), results)
