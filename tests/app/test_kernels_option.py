"""Choosing the built-in runtime's kernels, and being told which ran."""

import csv
import json
from pathlib import Path

import pytest

from passlens.app.document import sample_document
from passlens.app.workbench import Workbench
from passlens.runtime.execution.builtin import kernel_choice
from passlens.runtime.execution.session import Session
from tests.app.pages import open_page, texts

CNN = "sample:digits_cnn"
QUICK = ("--seconds", 0.02)


def test_each_command_says_which_kernels_ran(cli, best_kernels):
    words = {"numpy": "NumPy kernels", best_kernels: f"compiled kernels ({best_kernels})"}
    for command, default in (("run",), "numpy"), (("profile",), best_kernels):
        for flags, used in (
            ((), default),
            (("--kernels", "compiled"), best_kernels),
            (("--kernels", "numpy"), "numpy"),
        ):
            assert json.loads(cli(*command, CNN, *flags, "--json")[1])["kernels"] == used
        assert words[default] in cli(*command, CNN)[1]
    for flags, used in ((), best_kernels), (("--kernels", "numpy"), "numpy"):
        assert words[used] in cli("bench", CNN, *QUICK, *flags, "-o", "samples.csv")[1]
        rows = csv.DictReader(Path("samples.csv").read_text(encoding="utf-8-sig").splitlines())
        assert {row["kernels"] for row in rows} == {used}
    assert cli("report", CNN, "--no-verify", "--kernels", "numpy", *QUICK, "-o", "r.html")[0] == 0
    assert "ran NumPy kernels" in Path("r.html").read_text(encoding="utf-8")
    assert "kernels" not in cli("bench", CNN, *QUICK, "--provider", "cpu")[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--kernels", "nunpy"), 'Did you mean "numpy"'),
        (("--kernels", "numpy", "--provider", "cpu"), "for the provider builtin"),
        (("--kernels", "numpy", "--options", "kernels=compiled"), "not with both"),
    ],
)
def test_a_wrong_choice_is_explained(cli, flags, message):
    code, _, error = cli("bench", CNN, *flags)
    assert (code, message in error) == (2, True)


def test_judges_stay_on_numpy_however_large_the_model(cli, best_kernels, monkeypatch):
    monkeypatch.setattr(kernel_choice, "_LARGE", 0)
    opened, start = [], Session.__init__
    monkeypatch.setattr(
        Session, "__init__", lambda s, *a, **k: start(s, *a, **k) or opened.append(s)
    )
    for name, op in ("a", "Tanh"), ("b", "Sigmoid"):
        Path(f"{name}.onnxtxt").write_text(
            '<ir_version: 8, opset_import: ["" : 17]>'
            f"g (float[4,4] x) => (float[4,4] y) {{ p = MatMul(x, x) t = {op}(p) y = Softmax(t) }}"
        )

    def used(*command):
        opened.clear()
        output = cli(*command)[1]
        return output, {session.kernels for session in opened} - {""}

    output, kernels = used("diff", "a.onnxtxt", "b.onnxtxt")
    assert ("First divergence" in output, kernels) == (True, {"numpy"})
    assert used("optimize", CNN, "-o", "out.onnx")[1] == {"numpy"}
    assert used("check", "a.onnxtxt", "--baselines", ".", "--update")[1] == {"numpy"}
    against = ("diff", "a.onnxtxt", "--against-provider", "cpu")
    output, kernels = used(*against)
    assert ("builtin (kernels=numpy) against CPU" in output, kernels) == (True, {"numpy"})
    output, kernels = used(*against, "--kernels", "compiled")
    assert ("Results: same" in output, best_kernels in kernels) == (True, True)


@pytest.mark.filterwarnings("ignore:The built-in runtime cannot compile")
def test_the_run_page_tells_every_visitor_that_there_is_no_compiler(no_executable_memory):
    for _ in range(2):
        bench = Workbench(sample_document("digits_cnn"))
        bench.provider_options["builtin"] = "kernels=compiled"
        app = open_page("run.page", bench)
        assert ["no executable memory" in text for text in texts(app.warning)] == [True]
        assert "On builtin with NumPy kernels" in texts(app.success)[0]
