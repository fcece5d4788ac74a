import json

import numpy as np
import pytest

from tests.inputs.test_sizes import DECODER
from tests.models import text_model

HEAD = "g (float[n,3] x, optional(float[3]) bias) => (float[n,3] y)"


@pytest.fixture
def models(cli):
    for op in ("Relu", "Abs"):
        text_model(f"{HEAD} {{ y = {op}(x) }}").save(f"{op}.onnx")
    np.savez("own.npz", x=np.ones((2, 3), np.float32))


def test_diff_judges_on_the_given_inputs_alone(cli, models):
    command = ("diff", "Relu.onnx", "Abs.onnx", "--results-only", "--inputs", "own.npz")
    assert cli(*command)[0] == 1
    assert cli(*command, "--only-given-inputs")[0] == 0


@pytest.mark.parametrize(
    "command", [("optimize",), ("report", "-o", "r.html"), ("diff", "Relu.onnx")]
)
def test_sizes_and_omissions_stand_alone(cli, models, command):
    flags = ("--dim", "n=77", "--omit", "bias", "--only-given-inputs")
    code, out, _ = cli(command[0], "Relu.onnx", *command[1:], *flags)
    assert (code, "with n = 77." in out) == (0, True)


def test_check_gives_each_model_the_sizes_that_it_has(cli, models):
    flags = ("--dim", "n=77", "--dim", "other=3", "--only-given-inputs", "--json")
    code, out, _ = cli("check", "Relu.onnx", "--baselines", "kept", "--update", *flags)
    assert (code, "with n = 77." in out) == (0, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--omit", "x"], "it is required"),
        (["--omit", "bais"], 'Did you mean "bias"'),
        (["--dim", "m=3"], 'no symbolic dimension "m"'),
        (["--only-given-inputs"], "give some inputs or sizes"),
    ],
)
def test_a_wrong_choice_is_an_error(cli, models, flags, message):
    code, _, error = cli("optimize", "Relu.onnx", *flags)
    assert (code, message in error) == (2, True)


def test_a_decoder_runs_with_no_flags(cli):
    text_model(DECODER).save("decoder.onnx")
    assert json.loads(cli("run", "decoder.onnx", "--json")[1])["outputs"]["y"]["shape"][-1] == 32


def test_the_rows_used_are_told_beside_the_json(cli, models, tmp_path):
    (tmp_path / "t.csv").write_text("name,a,b,c\nx,1,2,3\ny,4,5,6\nTotal,5,7,9\n")
    _, out, error = cli("run", "Relu.onnx", "--input", "x=t.csv", "--omit", "bias", "--json")
    assert json.loads(out)["outputs"]["y"]["shape"] == [2, 3]
    assert 'Used 2 rows, lines 2 to 3, and columns 2 to 4 ("a", "b", "c")' in error
    assert 'line 4 ("Total")' in error
