import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from markdown_it import MarkdownIt

from passlens.runtime.passes import pipeline
from passlens.sample_models import FOLDER, SAMPLES
from tests.app.wrong_rule import WRONG_RULE

BASELINES = Path(__file__).parents[1] / "baselines"


@pytest.fixture
def check(cli):
    """Runs the command on a folder of two models. Gives the exit code and the printed text."""
    Path("models/vision").mkdir(parents=True)
    shutil.copy(SAMPLES["cse_basic"].path, "models")
    shutil.copy(SAMPLES["digits_cnn"].path, "models/vision")

    def run(*args, paths=("models",)):
        code, out, err = cli("check", *paths, "--baselines", "baselines", *args)
        return code, out + err

    return run


def statuses(result):
    code, text = result
    return code, {model["name"]: model["status"] for model in json.loads(text)["models"]}


def change_weight(change):
    model = onnx.load(path := "models/vision/digits_cnn.onnx")
    for weight in model.graph.initializer:
        values = change(weight.name, onnx.numpy_helper.to_array(weight).copy())
        weight.CopyFrom(onnx.numpy_helper.from_array(values, weight.name))
    onnx.save(model, path)


def python(code):
    return f"'{sys.executable}' -c '{code}' {{input}} {{output}}"


def test_our_samples_are_optimized_as_recorded():
    """After a change that is meant, run this command with --update, and read the diff."""
    command = [sys.executable, "-m", "passlens", "check", FOLDER, "--baselines", BASELINES]
    for seed in ("1", "2"):
        done = subprocess.run(
            [*command, "--jobs", seed],
            env={**os.environ, "PYTHONHASHSEED": seed},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert f"{len(SAMPLES)} same." in done.stdout


def test_missing_recorded_same_and_stale(check):
    names = ["cse_basic.onnxtxt", "vision/digits_cnn.onnx"]
    assert statuses(check("--json")) == (1, dict.fromkeys(names, "missing"))
    assert not Path("baselines").exists()
    assert statuses(check("--json", "--update")) == (0, dict.fromkeys(names, "recorded"))
    assert statuses(check("--json")) == (0, dict.fromkeys(names, "same"))

    code, text = check(paths=["models/vision/digits_cnn.onnx"])
    assert (code, "stale" in text) == (0, False)
    Path("models/cse_basic.onnxtxt").unlink()
    code, text = check()
    assert (code, "cse_basic.onnxtxt.baseline has no model" in text) == (0, True)


def test_a_change_in_the_optimizer_names_its_first_step(check, monkeypatch):
    check("--update")
    monkeypatch.setattr(pipeline, "PASSES", [p for p in pipeline.PASSES if p.name != "cse"])
    code, text = check("--json")
    changed, same = json.loads(text)["models"]
    assert (code, changed["step"], same["status"]) == (1, "cse", "same")
    assert "MatMul nodes: 1 -> 2" in changed["differences"]


def test_rounding_passes_and_a_changed_weight_fails(check):
    check("--update")
    recorded = (path := Path("baselines/vision/digits_cnn.onnx.baseline")).read_bytes()
    change_weight(lambda name, values: np.nextafter(values, np.float32(np.inf)))
    assert check()[0] == check("--update")[0] == 0
    assert path.read_bytes() == recorded

    def nudge(name, values):
        values.flat[5] += 0.001 * (name == "dense.weight")
        return values

    change_weight(nudge)
    code, text = check()
    assert code == 1
    assert [line.strip() for line in text.splitlines() if line.startswith("    ")] == [
        '%MatMul1 "dense": input 1, float32[256,10], has other values'
    ]


def test_the_recorded_pipeline_is_the_default(check):
    check("--update", "--passes", "cse")
    assert check()[0] == 0
    code, text = check("--level", "basic")
    assert (code, 'The pipeline is "level=basic", not "passes=cse"' in text) == (1, True)


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_a_wrong_model_fails_and_is_never_recorded(check, jobs):
    Path("wrong.py").write_text(WRONG_RULE)
    code, text = check("--update", "--rules", "wrong.py", "--jobs", jobs, "--report", "r.html")
    assert (code, text.count("first guilty pass is drop_relu")) == (1, 2)
    assert not Path("baselines").exists()
    assert Path("r.html").read_text("utf-8").count("<img") == 6


def test_bad_files_do_not_stop_the_rest(check):
    check("--update")
    Path("models/broken.onnx").write_text("<html>")
    Path("baselines/cse_basic.onnxtxt.baseline").write_text("passlens baseline 1\n")
    code, found = statuses(check("--json"))
    assert (code, list(found.values())) == (2, ["error", "error", "same"])
    assert list(statuses(check("--json", "--update"))[1].values()) == ["error", "recorded", "same"]


def test_a_worker_that_dies_takes_one_model_along(check):
    Path("dies.py").write_text(
        WRONG_RULE.replace('"Relu"', '"Softmax"').replace(
            "relu = m", "__import__('os')._exit(9); m"
        )
    )
    result = check("--json", "--update", "--rules", "dies.py", "--jobs", "2")
    assert list(statuses(result)[1].values()) == ["recorded", "error"]


@pytest.mark.skipif(os.name == "nt", reason="There a signal ends a process at once.")
@pytest.mark.parametrize(("jobs", "stop"), [(1, signal.SIGTERM), (2, signal.SIGINT)])
def test_a_stopped_check_leaves_no_temporary_files(check, jobs, stop):
    (scratch := Path("scratch").resolve()).mkdir()
    os.mkfifo("started")
    slow = python('import time; open("started", "w"); time.sleep(100)')
    words = ["check", "models", "--baselines", "b", "--update", "--command", slow]
    with subprocess.Popen(
        [sys.executable, "-m", "passlens", *words, f"--jobs={jobs}"],
        env=os.environ | {"TMPDIR": str(scratch)},
    ) as process:
        Path("started").read_text()
        assert any(scratch.iterdir())
        process.send_signal(stop)
    assert not any(scratch.iterdir())
    assert process.returncode == 128 + stop


def test_onnxruntime_as_the_pipeline(check):
    code, text = check("--update", "--onnxruntime", "basic,extended", "--json")
    assert code == 0
    assert {model["verification"]["status"] for model in json.loads(text)["models"]} == {"equal"}
    assert "com.microsoft.Fused" in Path("baselines/vision/digits_cnn.onnx.baseline").read_text(
        "utf-8"
    )
    assert check()[0] == 0


def test_a_command_as_the_pipeline(check):
    one = {"paths": ["models/cse_basic.onnxtxt"]}
    copy = python("import shutil, sys; shutil.copy(*sys.argv[1:])")
    merge = f"'{sys.executable}' -m passlens optimize {{input}} -o {{output}} --passes cse"
    assert check("--update", "--command", merge, **one)[0] == 0
    assert "passlens optimize" not in Path("baselines/cse_basic.onnxtxt.baseline").read_text(
        "utf-8"
    )
    code, text = check("--command", copy, **one)
    assert (code, '"command1" no longer changes' in text) == (1, True)
    code, text = check(**one)
    assert (code, "same --command" in text) == (2, True)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ('raise SystemExit("no luck")', "status 1. no luck"),
        ("pass", "wrote no output"),
        ('import sys; open(sys.argv[2], "w")', "no sound model"),
        ("import time; time.sleep(600)", "PASSLENS_MAX_RUN_SECONDS"),
    ],
)
def test_a_command_that_fails(check, monkeypatch, code, message):
    monkeypatch.setenv("PASSLENS_MAX_RUN_SECONDS", "0.2" if "sleep" in code else "60")
    status, text = check("--command", python(code), paths=["models/cse_basic.onnxtxt"])
    assert (status, message in text) == (1, True)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nowhere"], 'no file or folder "nowhere"'),
        (["--level", "fast"], 'no level "fast"'),
        (["--onnxruntime", "best"], 'no onnxruntime level "best"'),
        (["--command", "no-such-optimizer"], "no program"),
        (["--report", "nowhere/r.html"], "folder does not exist"),
        (["sample:cse_basic"], "would share a baseline"),
    ],
)
def test_bad_usage(check, args, message):
    code, text = check(*args)
    assert (code, message in text, "[1/" in text) == (2, True, False)


def test_names_stay_text_in_every_report(check):
    name = "a|`b` <i>&\x1b ![x](y).onnxtxt"
    source = SAMPLES["cse_basic"].path.read_text("utf-8")
    Path("models", name).write_text(source)
    check("--update")
    Path("models", name).write_text(
        source.replace("] y", '] "<img src=x>"').replace('2] "', '3] "')
    )
    Path("models/empty.onnx").touch()
    Path("models/cse_basic.onnxtxt").unlink()
    outputs = ("--junit", "j.xml", "--markdown", "m.md", "--report", "r.html")
    code, text = check("--no-verify", *outputs)
    assert (code, "\x1b" in text, "<img src=x>" in text) == (1, False, True)

    suite = ElementTree.parse("j.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("4111")
    assert "<img src=x>" in suite.find("testcase/failure").text
    rendered = MarkdownIt().enable("table").render(Path("m.md").read_text("utf-8"))
    assert rendered.count("<td>") == 12
    for html in (rendered, Path("r.html").read_text("utf-8")):
        assert "&lt;i&gt;" in html
        assert not any(tag in html for tag in ("<i>", "<img src="))
