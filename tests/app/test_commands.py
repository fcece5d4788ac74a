import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import passlens
from passlens.app.cli import main
from tests.app.wrong_rule import WRONG_RULE
from tests.models import awkward_model, text_model
from tests.oracle import assert_equivalent, assert_same_outputs, run_onnxruntime


def test_inspect(cli):
    code, out, _ = cli("inspect", "sample:digits_cnn", "--json")
    facts = json.loads(out)
    assert (code, facts["op_counts"]["Conv"], facts["problems"]) == (0, 2, [])
    assert facts["inputs"] == [
        {"name": "image", "type": "float32[batch,1,8,8]", "has_default": False}
    ]
    assert "gets 3 channels" in cli("inspect", "sample:inconsistent_conv")[1]


def test_passes_lists_what_optimize_accepts(cli):
    names = [entry["name"] for entry in json.loads(cli("passes", "--json")[1])]
    assert {"cse", "fold_constants"} < set(names)
    assert cli("optimize", "sample:cse_basic", "--passes", ",".join(names))[0] == 0


def test_optimize_verifies_and_writes(cli):
    code, out, _ = cli("optimize", "sample:digits_cnn", "-o", "small.onnx", "--explain")
    assert code == 0
    assert "Equal: The outputs agree" in out
    assert 'BatchNormalization "norm1"' in out
    assert "BatchNormalization" not in passlens.load("small.onnx").op_counts()
    assert_equivalent("sample:digits_cnn", "small.onnx")


def test_on_a_difference_optimize_blames_and_writes_nothing(cli, tmp_path):
    (tmp_path / "mine.py").write_text(WRONG_RULE)
    (tmp_path / "out.onnx").write_bytes(b"old")
    code, out, _ = cli(
        "optimize", "sample:digits_cnn", "-o", "out.onnx", "--rules", "mine.py", "--json"
    )
    verification = json.loads(out)["verification"]
    assert (code, verification["status"], verification["guilty_rule"]) == (
        1,
        "different",
        "drop_relu",
    )
    assert (tmp_path / "out.onnx").read_bytes() == b"old"


def test_optimize_works_around_unknown_operators_and_says_not_checked(cli):
    body = "g (float[2] x) => (float[2] y) { a = Identity(x)  y = other.Thing(a) }"
    text_model(body).save("m.onnx")
    code, out, _ = cli("optimize", "m.onnx", "-o", "out.onnx")
    assert (code, passlens.load("out.onnx").op_counts()) == (0, {"Thing": 1})
    assert "Not checked" in out
    assert "Equal" not in out


def test_run_takes_files_and_saves_outputs(cli):
    image = np.random.default_rng(0).random((3, 1, 8, 8), np.float32)
    np.savez("in.npz", image=image)
    np.save("image.npy", image)
    for given in (["--inputs", "in.npz"], ["--input", "image=image.npy"]):
        assert cli("run", "sample:digits_cnn", *given, "-o", "out.npz")[0] == 0
        with np.load("out.npz") as saved:
            expected = run_onnxruntime("sample:digits_cnn", {"image": image})
            assert_same_outputs(expected, [saved["probabilities"]])
    result = json.loads(cli("run", "sample:digits_cnn", "--dim", "batch=5", "--json")[1])
    assert result["outputs"]["probabilities"]["shape"] == [5, 10]
    assert result["generated_inputs"] == ["image"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("inspect notes.onnx", "not an ONNX model"),
        ("notes.onnx", "not an ONNX model"),
        ("optimize sample:cse_basic --passes csee", 'Did you mean "cse"'),
        ("optimize sample:cse_basic --level al", 'Did you mean "all"'),
        ("optimize sample:cse_basic -o absent/m.onnx", "folder does not exist"),
        ("optimize sample:cse_basic --provider abacus", "builtin"),
        ("run sample:digits_cnn --dim bach=2", 'Did you mean "batch"'),
        ("run sample:digits_cnn --dim batch=two", "whole number"),
        ("run sample:digits_cnn --dim batch=9999999999", "over the limit"),
        ("run sample:digits_cnn --input image", "NAME=FILE"),
        ("run sample:digits_cnn -o notes.onnx", "must end in .npz"),
        ("run sample:digits_cnn --input image=x.npy --dim batch=5", '"batch" 3, but --dim'),
        ("inspect https://example.invalid/m.onnx", "Download the file first"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(cli, tmp_path, args, message):
    (tmp_path / "notes.onnx").write_text("Dear reader,")
    np.save("x.npy", np.zeros((3, 1, 8, 8), np.float32))
    code, _, err = cli(*args.split())
    assert (code, err.count("\n")) == (2, 1)
    assert message in err


@pytest.mark.parametrize(
    "args", ["inspect", "optimize --explain", "run", "diff m.onnx", "bench --seconds 0.1"]
)
def test_a_models_strings_cannot_steer_the_terminal(cli, args):
    onnx.save(awkward_model(), "m.onnx")
    code, out, err = cli(*args.split(), "m.onnx")
    assert code == 0
    assert not {"\x1b", "\x07"} & set(out + err)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import passlens; [getattr(passlens, name) for name in passlens.__all__]", "onnxruntime"),
        ("from passlens.app.cli import build; build()(['-h'], standalone_mode=False)", "onnx"),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, unwanted):
    listing = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert not {"streamlit", "pandas", "plotly", unwanted} & set(loaded)


def test_the_help_cuts_no_summary_short(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--help"])
    printed = capsys.readouterr().out
    assert "...\n" not in printed.partition("Commands:")[2]
    assert "--version" in printed
