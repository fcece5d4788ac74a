"""The gate, as the commands show it."""

import json
from pathlib import Path

import pytest

from tests.models import text_model

RULE = """
import dataclasses
import passlens

@passlens.rule(passlens.op("Cast", "x"))
def other_type(match):
    "Casts to a type for which onnxruntime has no Max."
    if match.root.attributes["to"] == 6:
        narrower = dataclasses.replace(match.root, attributes={"to": 5})
        return passlens.Patch("Narrower.", add=[narrower])
"""
MODEL = """g (int8[N] x) => (int8[N] y) {
    wide = Cast<to = 6>(x)  top = Max(wide, wide)  y = Cast<to = 3>(top) }"""


@pytest.fixture(autouse=True)
def files(cli):
    text_model(MODEL).save("m.onnx")
    Path("rule.py").write_text(RULE)


def test_optimize_names_its_judges(cli):
    code, out, _ = cli("optimize", "m.onnx")
    assert (code, "Judged by the built-in runtime, onnxruntime and onnx's checker." in out) == (
        0,
        True,
    )
    found = json.loads(cli("optimize", "m.onnx", "--json")[1])["verification"]
    assert (found["cause"], len(found["judges"])) == ("outputs agree", 3)


def test_optimize_writes_nothing_that_onnxruntime_cannot_load(cli):
    command = ("optimize", "m.onnx", "-o", "o.onnx", "--rules", "rule.py", "--passes", "other_type")
    code, out, _ = cli(*command)
    assert (code, Path("o.onnx").exists()) == (1, False)
    assert "onnxruntime cannot open" in out
    assert "other_type" in out.partition("Different")[2]
    assert (cli(*command, "--no-verify")[0], Path("o.onnx").exists()) == (0, True)


def test_edit_writes_nothing_that_does_not_run(cli):
    text_model("""g (float[A] a, float[B] b) => (float[?] y) { y = PRelu(a, b) }""").save("p.onnx")
    command = ("edit", "p.onnx", "-o", "o.onnx", "--dim", "A=4")
    code, _, error = cli(*command, "--dim", "B=3")
    assert (code, Path("o.onnx").exists()) == (2, False), error
    code, out, _ = cli(*command, "--dim", "B=4")
    assert (code, "Valid: The model loads and runs." in out) == (0, True)


def test_a_report_names_its_judges(cli):
    assert cli("report", "m.onnx", "-o", "r.html")[0] == 0
    assert "<li>Judged by the built-in runtime, onnxruntime" in Path("r.html").read_text("utf-8")
