import numpy as np
import onnx
import pytest

import passlens
from passlens.sample_models import SAMPLES, make_tiny_transformer, sample_inputs
from tests.oracle import run_onnxruntime


@pytest.mark.parametrize("name", SAMPLES)
def test_every_sample_is_described_and_passes_the_checker(name):
    assert SAMPLES[name].description.endswith(".")
    onnx.checker.check_model(passlens.load(f"sample:{name}").to_proto())


def test_the_cnn_reads_its_digits():
    model = passlens.load("sample:digits_cnn")
    (probabilities,) = run_onnxruntime(model, sample_inputs("digits_cnn"))
    np.testing.assert_array_equal(probabilities.argmax(1), range(10))


def test_the_transformer_has_the_nodes_that_its_script_writes():
    shipped = onnx.load(SAMPLES["tiny_transformer"].path)
    assert shipped.graph.node == make_tiny_transformer.build().graph.node
