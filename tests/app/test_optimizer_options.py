"""The commands and the app's links take other optimizers."""

import json
import sys

import pytest

import passlens
from passlens.app.document import sample_document
from passlens.app.views.explore.address import link_to_pipeline, linked_pipeline
from passlens.app.workbench import Workbench
from passlens.runtime.passes.pipeline import Pipeline, make_pipeline
from tests.app.pages import open_page
from tests.faulty_optimizers import command, replacing

CNN, THEIRS = "sample:digits_cnn", ("--optimizer", "onnxruntime")
FAILS, WRONG = command("sys.exit('Out of ideas')"), replacing(b"Relu", b"Tanh")


def test_each_command_takes_another_optimizer(cli, tmp_path):
    code, out, _ = cli("optimize", CNN, *THEIRS, "-o", "o.onnx", "--json")
    assert (code, json.loads(out)["steps"][-1]["name"]) == (0, "ConvActivationFusion")
    assert passlens.load("o.onnx").op_counts()["FusedConv"] == 2
    assert cli("render", CNN, *THEIRS, "--step", "MatMulAddFusion", "-o", "p.dot")[0] == 0
    assert "Gemm" in (tmp_path / "p.dot").read_text("utf-8")
    assert cli("report", CNN, *THEIRS, "-o", "r.html", "--no-verify")[0] == 0
    assert "ConvActivationFusion" in (tmp_path / "r.html").read_text(encoding="utf-8")
    timed = cli("bench", CNN, *THEIRS, "--each-pass", "--provider", "cpu", "--seconds", 0.01)
    assert "after MatMulAddFusion" in timed[1]


@pytest.mark.parametrize("flags", [(), ("--no-verify",)])
def test_a_failure_is_a_finding_and_nothing_is_written(cli, tmp_path, flags):
    chain = ("--optimizer", "passlens", "--optimizer", FAILS)
    code, out, _ = cli("optimize", CNN, *chain, "-o", "o.onnx", *flags)
    assert (code, (tmp_path / "o.onnx").exists()) == (1, False)
    assert "Out of ideas. The guilty step is command." in " ".join(out.split())
    assert cli("render", CNN, "--optimizer", FAILS, "-o", "p.dot")[0] == 1


def test_a_baseline_keeps_its_optimizers_but_no_command(cli, tmp_path):
    passlens.load(CNN).save(tmp_path / "m.onnx")
    check = ("check", "m.onnx", "--baselines", "kept", "--no-verify")
    assert cli(*check, *THEIRS, "--update")[0] == 0
    (baseline,) = tmp_path.rglob("*.baseline")
    assert "pipeline level=extended optimizers=onnxruntime\n" in baseline.read_text("utf-8")
    assert "step MatMulAddFusion\n" in baseline.read_text("utf-8")
    assert cli(*check)[0] == 0
    assert cli(*check, "--optimizer", WRONG, "--update")[0] == 0
    assert cli(*check, "--optimizer", WRONG)[0] == 0
    assert "same --optimizer" in " ".join(cli(*check)[1].split())


def test_the_table_has_a_row_for_each_even_if_it_fails(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxsim", None)
    rows = ("passlens,onnxruntime", "onnxsim", FAILS, WRONG)
    flags = [word for row in rows for word in ("--optimizer", row)]
    code, out, _ = cli("optimizers", CNN, *flags, "--seconds", 0.01, "--json")
    original, chained, missing, failed, wrong = json.loads(out)["results"]
    assert (code, chained["name"], chained["nodes"]) == (1, "passlens → onnxruntime", 6)
    assert original["bytes"] == passlens.load(CNN).to_proto().ByteSize()
    assert (chained["verification"]["status"], chained["seconds"] > 0) == ("equal", True)
    assert "pip install onnxsim" in missing["note"]
    assert (failed["nodes"], failed["verification"]["cause"]) == (None, "optimizer fails")
    assert (wrong["verification"]["status"], wrong["seconds"]) == ("different", None)


def test_the_run_page_says_that_the_optimizer_did_not_finish():
    bench = Workbench(sample_document("digits_cnn"), make_pipeline(optimizer=FAILS))
    assert "Out of ideas" in open_page("run.page", bench).warning[0].value


def test_a_link_names_optimizers_and_no_command(cli):
    chained = make_pipeline(optimizer=" Passlens, ONNXRuntime")
    assert linked_pipeline(Pipeline(), link_to_pipeline(chained)) == chained
    for text in (WRONG, "command"):
        with pytest.raises(passlens.PasslensError, match="optimizer"):
            linked_pipeline(Pipeline(), {"optimizer": text})
    code, _, error = cli("app", "--shared", "--no-browser", "--optimizer", WRONG)
    assert (code, "runs no command" in error) == (2, True)
