"""The commands take a target, and say what misses it."""

import json

import passlens


def test_optimize_writes_the_opset_and_lists_what_the_device_lacks(cli, tmp_path):
    (tmp_path / "npu.txt").write_text("# NPU\nmatmul, add, max\n")
    target = ("--opset", 11, "--operators", "npu.txt")
    code, out, _ = cli("optimize", "sample:gemm_clip", "-o", "o.onnx", *target, "--json")
    result, written = json.loads(out), passlens.load("o.onnx")
    assert (code, written.opset, result["verification"]["status"]) == (1, 11, "equal")
    lacking = [n for n in written.graph.nodes if n.op not in ("MatMul", "Add", "Max")]
    assert [c["reason"].split(" is not")[0] for c in result["cautions"]] == [*map(str, lacking)]
    assert cli("report", "sample:gemm_clip", "-o", "r.html", *target, "--no-verify")[0] == 1
    assert "Before you deploy" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_baseline_keeps_its_target(cli, tmp_path):
    passlens.load("sample:gemm_clip").save(tmp_path / "m.onnx")
    check = ("check", "m.onnx", "--baselines", "kept")
    assert cli(*check, "--opset", 12, "--update", "--no-verify")[0] == 0
    (baseline,) = tmp_path.rglob("*.baseline")
    assert "pipeline level=extended opset=12\n" in baseline.read_text("utf-8")
    assert cli(*check, "--no-verify")[0] == 0
    assert cli(*check, "--opset", 13, "--no-verify")[0] == 1
