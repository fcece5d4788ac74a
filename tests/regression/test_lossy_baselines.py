import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import passlens
from passlens.runtime.passes.precision.settings import QuantizeSettings
from passlens.runtime.regression.baseline import BaselineError, format_baseline, parse_baseline
from passlens.runtime.regression.check import Case, Checker

VERSION_2 = (Path(__file__).parent / "formats" / "version2.baseline").read_text("utf-8")


def test_version_2_still_reads_whole():
    baseline = parse_baseline(VERSION_2)
    assert baseline.pipeline.quantization == QuantizeSettings("int8", 20, ("conv1",), "static")
    assert (baseline.lossy.top1, baseline.lossy.samples) == (1, 32)
    assert parse_baseline(format_baseline(baseline)) == baseline


@pytest.mark.parametrize(
    "damage", [("lossy .*\n", ""), ("sqnr=\\d", "sqnr=x"), ("=int8 ", "=int3 ")]
)
def test_a_damaged_quantization_is_refused(damage):
    with pytest.raises(BaselineError):
        parse_baseline(re.sub(*damage, VERSION_2))


def test_a_quantized_baseline_holds_the_graph_and_the_accuracy(tmp_path):
    random, graph = np.random.default_rng(0), passlens.GraphBuilder()
    x = graph.input("x", "float32", [1, 48])
    graph.output(graph.node("MatMul", x, random.normal(size=(48, 48)).astype("f4")))
    graph.build().save(tmp_path / "m.onnx")
    (tmp_path / "m.samples").mkdir()
    for number, values in enumerate(random.normal(size=(8, 1, 48)).astype("f4")):
        np.save(tmp_path / "m.samples" / f"{number}.npy", values)
    case, settings = Case("m", tmp_path / "m.onnx", tmp_path / "b"), QuantizeSettings()
    checker = Checker(verify=False)

    missed = replace(checker, update=True, quantization=replace(settings, min_sqnr=150))
    assert missed.check(case).status == "failed"
    assert not case.baseline.exists()
    assert replace(checker, update=True, quantization=settings).check(case).status == "recorded"
    same = Checker().check(case)
    assert (same.status, same.verification[0]) == ("same", "lossy")

    text = case.baseline.read_text("utf-8")
    assert "int8[48,48]{?}" in text
    sqnr = parse_baseline(text).lossy.sqnr
    for more, status in ((0.3, "same"), (1, "changed")):
        case.baseline.write_text(text.replace(f"sqnr={sqnr:.2f}", f"sqnr={sqnr + more:.2f}"))
        assert (outcome := checker.check(case)).status == status
    assert "The SQNR fell" in outcome.summary

    (tmp_path / "m.samples").rename(tmp_path / "elsewhere")
    assert "--calibration" in checker.check(case).summary
    assert replace(checker, calibration=tmp_path / "elsewhere").check(case).status == "changed"
