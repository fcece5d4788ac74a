import csv
import json
from pathlib import Path

import pytest

import passlens
from tests.disguise import disguised

TEXT = """<ir_version: 8, opset_import: ["" : 17, "other" : 1]>
g (float[2,3] x) => (float[2,3] z) {{ a = Relu(x) b = {}(a) z = Neg(b) }}"""
QUICK = ("--seconds", 0.05)


@pytest.fixture(autouse=True)
def models(tmp_path):
    ops = {"a": "Softmax<axis = 1>", "b": "Softmax<axis = 0>", "unknown": "other.Mystery"}
    for name, op in ops.items():
        (tmp_path / f"{name}.onnxtxt").write_text(TEXT.format(op))


def test_bench_prints_a_table_a_histogram_and_a_verdict(cli, tmp_path):
    code, out, _ = cli("bench", "sample:cse_basic", "--level", "basic", *QUICK, "-o", "s.csv")
    assert code == 0
    assert out.split()[:7] == ["Model", "Mean", "Error", "StdDev", "p50", "p90", "p99"]
    assert "█" in out
    assert "Optimized against Original: " in out
    rows = list(csv.DictReader((tmp_path / "s.csv").read_text("utf-8").splitlines()))
    assert {row["model"] for row in rows} == {"Original", "Optimized"}
    assert "numpy" in rows[0]["versions"]


def test_bench_of_two_files_as_json(cli, tmp_path):
    flags = "--provider", "cpu", "--options", "threads=1", "--json", "-o", "s.json"
    _, out, _ = cli("bench", "a.onnxtxt", "b.onnxtxt", *QUICK, *flags)
    first, second = json.loads(out)["timings"]
    assert (first["name"], first["provider"]) == ("a.onnxtxt", "CPUExecutionProvider")
    assert second["speedup"]["low"] < second["speedup"]["ratio"] < second["speedup"]["high"]
    assert json.loads((tmp_path / "s.json").read_text("utf-8")) == json.loads(out)


def test_bench_after_every_pass(cli):
    _, out, _ = cli("bench", "sample:cse_basic", "--each-pass", "--passes", "cse", *QUICK)
    assert "after cse against Original: " in out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("bench", "a.onnxtxt", "b.onnxtxt", "--level", "all"), "either"),
        (("bench", "a.onnxtxt", "-o", "s.txt"), ".csv or .json"),
        (("bench", "a.onnxtxt", "--seconds", "-1"), "positive"),
        (("bench", "a.onnxtxt", "--dim", "N=2"), 'no symbolic dimension "N"'),
        (("bench", "unknown.onnxtxt"), "Mystery"),
        (("diff", "a.onnxtxt", "missing.onnx"), "missing.onnx"),
        (("diff", "a.onnxtxt", "b.onnxtxt", "--options", "thread=1"), "threads"),
        (("diff", "a.onnxtxt", "unknown.onnxtxt", "--results-only"), "could not be checked"),
    ],
)
def test_bad_usage(cli, args, message):
    code, _, err = cli(*args)
    assert code == 2
    assert message in err


def test_diff_names_the_attribute_and_the_first_divergence(cli):
    code, out, _ = cli("diff", "a.onnxtxt", "b.onnxtxt")
    assert code == 1
    assert 'Softmax "b": axis: 1 -> 0' in out
    assert 'First divergence: Softmax "b"' in out

    code, out, _ = cli("diff", "a.onnxtxt", "b.onnxtxt", "--json", "--results-only")
    record = json.loads(out)
    assert (code, record["version"], record["results"]["status"]) == (1, 1, "different")
    assert record["structure"]["changes"] == [
        {"kind": "attribute", "op": "Softmax", "a": "b", "b": "b", "description": "axis: 1 -> 0"}
    ]
    found = record["first_divergence"]
    assert (found["tensor"], found["cause"]) == ({"a": "b", "b": "b"}, "fault")


def keeps(now, kept):
    """Keys may be added, and sentences and the errors' last digits may change."""
    if isinstance(kept, dict):
        return all(key in now and keeps(now[key], value) for key, value in kept.items())
    if isinstance(kept, list):
        return len(now) == len(kept) and all(map(keeps, now, kept))
    is_free = isinstance(kept, float) or " " in str(kept)
    return type(now) is type(kept) and (is_free or now == kept)


def test_the_json_of_diff_keeps_to_version_1(cli):
    kept = json.loads(
        (Path(__file__).parent / "formats" / "diff_version_1.json").read_text("utf-8")
    )
    assert keeps(json.loads(cli("diff", "a.onnxtxt", "b.onnxtxt", "--json")[1]), kept)


def test_diff_of_a_renamed_model_finds_nothing(cli):
    disguised(passlens.load("sample:tiny_transformer")).save("renamed.onnx")
    code, out, _ = cli("diff", "sample:tiny_transformer", "renamed.onnx")
    assert code == 0
    assert "Structure: same" in out
    assert "Results: same" in out


def test_diff_of_a_restructured_model_takes_one_screen(cli):
    passlens.optimize("sample:tiny_transformer", "all").model.save("optimized.onnx")
    code, out, _ = cli("diff", "sample:tiny_transformer", "optimized.onnx")
    assert code == 1
    assert "restructured, with the same results" in out
    assert "divergence" not in out
    assert len(out.splitlines()) <= 30
    assert cli("diff", "sample:tiny_transformer", "optimized.onnx", "--results-only")[0] == 0


def test_diff_of_models_that_cannot_run_still_compares_their_structure(cli):
    code, out, _ = cli("diff", "a.onnxtxt", "unknown.onnxtxt")
    assert code == 1
    assert "becomes other.Mystery" in out
    assert "Results: not checked" in out
