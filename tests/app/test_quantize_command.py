import json
from pathlib import Path

import numpy as np
import pytest

import passlens
from tests.passes.precision.networks import perceptron, samples, sqnr

MODEL = perceptron()
COMMAND = ("quantize", "in.onnx", "-o", "out.onnx", "--calibration", "samples")


@pytest.fixture(autouse=True)
def files(cli):
    MODEL.save("in.onnx")
    Path("samples").mkdir()
    for number, feeds in enumerate(samples(MODEL, n=8)):
        np.savez(f"samples/{number}.npz", **feeds)


def test_it_reports_and_writes(cli):
    code, out, _ = cli(*COMMAND, "--keep", "/head", "--explain")
    assert code == 0
    for words in ("Lossy: SQNR", "cosine", "top-1", "Latency", "Size", 'as "/head" asks', "scale"):
        assert words in out
    assert sqnr(MODEL, passlens.load("out.onnx"), samples(MODEL, start=50)) > 32


def test_json_has_the_figures_and_the_ranking(cli):
    code, out, _ = cli(*COMMAND, "--min-sqnr", 38, "--json", "--no-verify")
    data = json.loads(out)
    assert (code, data["verification"]["status"], data["output"]) == (0, "lossy", "out.onnx")
    assert data["sqnr"] >= 38
    assert {layer["quantized"] for layer in data["layers"]} == {True, False}


def test_a_missed_budget_writes_nothing(cli):
    Path("out.onnx").write_text("precious")
    code, out, _ = cli(*COMMAND, "--min-sqnr", 90)
    assert (code, Path("out.onnx").read_text()) == (1, "precious")
    assert "cannot be met. The nearest is" in out


def test_a_misfit_is_named(cli):
    np.savez("samples/odd.npz", x=np.zeros((1, 5)))
    code, _, error = cli(*COMMAND)
    assert (code, Path("out.onnx").exists()) == (2, False)
    assert "odd.npz" in error
