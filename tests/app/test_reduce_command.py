import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import passlens
from tests.models import text_model

CHAIN = "g (float[4] x) => (float[4] y) { a = Abs(x) b = Sin(a) c = Tanh(b) y = Exp(c) }"


def script(body):
    """A shell script starts far sooner than Python. An operator's name is plain in the file."""
    if not shutil.which("sh"):
        pytest.skip("There is no sh, as on Windows without Git's tools.")
    text_model(CHAIN).save("m.onnx")
    Path("test.sh").write_text(body)
    return "sh test.sh {input}"


def ops(path):
    return list(passlens.load(path).op_counts())


def test_the_pattern_keeps_to_one_failure(cli):
    test = script('grep -q Tanh "$1" && echo "[E] code 7 (bad)" >&2; exit 1')
    for pattern in ("[E] code 7 (bad", r"code \d"):
        code, out, _ = cli("reduce", "m.onnx", "--test", test, "-o", "o.onnx", "--pattern", pattern)
        assert (code, ops("o.onnx")) == (0, ["Tanh"])
        assert "Run 2: 2 nodes" in out or "Run 3: 2 nodes" in out
        assert "ended with status 1. [E] code 7 (bad)" in out


def test_paths_are_single_arguments_and_the_inputs_come_along(cli, monkeypatch, tmp_path):
    test = script('[ $# = 2 ] && [ -f "$2" ] && grep -q Sin "$1" && exit 3; exit 0')
    (folder := tmp_path / "a b; $(c) {inputs}").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    name = shutil.move("m.onnx", "my 'model'; x.onnx")
    np.savez("given.npz", x=np.float32([-2, 3, 4, 5]))
    given = ("--inputs", "given.npz", "--json")
    code, out, _ = cli("reduce", name, "--test", test + " {inputs}", "-o", "o.onnx", *given)
    assert (code, json.loads(out)["op_counts"]) == (0, {"Sin": 1})
    assert np.load("o.inputs.npz")["a"].tolist() == [2]


def test_a_run_that_overruns_fails_only_if_the_original_does(cli):
    test = script('grep -q Abs "$1" && exec sleep 600; exit 1')
    code, out, _ = cli("reduce", "m.onnx", "--test", test, "-o", "o.onnx", "--timeout", 2)
    assert (code, ops("o.onnx"), "ran too long" in out) == (0, ["Abs"], True)

    test = script('grep -q Exp "$1" && exit 1; exec sleep 600')
    assert cli("reduce", "m.onnx", "--test", test, "-o", "o.onnx", "--timeout", 2)[0] == 0
    assert ops("o.onnx") == ["Exp"]


def test_ctrl_c_writes_the_best_so_far(cli):
    test = script(
        'grep -q Sin "$1" && exit 1; grep -q Abs "$1" && kill -INT $PPID && exec sleep 600; exit 0'
    )
    code, _, err = cli("reduce", "m.onnx", "--test", test, "-o", "o.onnx")
    assert (code, ops("o.onnx"), "Interrupted" in err) == (130, ["Abs", "Sin"], True)


def test_a_model_that_does_not_fail_is_refused(cli):
    code, _, err = cli("reduce", "m.onnx", "--test", script("exit 0"), "-o", "o.onnx")
    assert (code, "does not fail" in err, Path("o.onnx").exists()) == (2, True, False)
