import json
from pathlib import Path

import passlens
from tests.execution import stand_in

# onnxruntime copies the input where the scales leave its shape as it is.
PARTING = """<ir_version: 10, opset_import: ["" : 19]>
g (float[1,1,4,4] x) => (float[1,1,4,4] y) <float[4] scales = {1, 1, 1.2, 1.2}> {
    a = Tanh(x) b = Resize<mode = "linear">(a, "", scales) y = Neg(b) }"""


def test_diff_finds_where_two_runtimes_part(cli):
    Path("m.onnxtxt").write_text(PARTING)
    code, out, _ = cli("diff", "m.onnxtxt", "--provider", "builtin", "--against-provider", "cpu")
    assert code == 1
    assert 'First divergence: Resize "b"' in out
    assert 'On CPU, "b"' in out
    assert "A fault, not rounding" in out
    assert cli("diff", "m.onnxtxt")[0] == 2
    assert cli("diff", "m.onnxtxt", "m.onnxtxt", "--against-provider", "cpu")[0] == 2
    assert passlens.compare_providers("sample:cse_basic", "builtin", "cpu").results


def test_runtimes_that_draw_other_numbers_are_not_called_different(cli):
    random = PARTING.replace('Resize<mode = "linear">(a, "", scales)', "RandomNormalLike(a)")
    Path("m.onnxtxt").write_text(random)
    code, out, _ = cli("diff", "m.onnxtxt", "--against-provider", "cpu")
    assert code == 2
    assert "draws random numbers" in out


def test_profile_as_text_json_and_trace(cli):
    flags = "--provider", "cpu", "--options", "threads=1;colour=red"
    code, out, err = cli("profile", "sample:digits_cnn", *flags, "-o", "t.json")
    assert code == 0
    assert "Conv, BatchNormalization, Relu" in out
    assert err == 'Warning: The option "colour" has no effect on the CPU provider.\n'
    assert json.loads(Path("t.json").read_text())["traceEvents"]
    record = json.loads(cli("profile", "sample:digits_cnn", "--json")[1])
    assert record["provider"] == "builtin"
    assert all(node["origins"][0] == node["name"] for node in record["nodes"])
    assert record["macs"] == passlens.profile("sample:digits_cnn", provider="cpu").macs > 0


def test_inspect_shows_what_falls_back(cli, monkeypatch):
    stand_in.install(monkeypatch.setattr)
    out = cli("inspect", "sample:digits_cnn", "--provider", "cuda")[1]
    assert "CUDA has no kernel for Softmax." in out
    record = json.loads(cli("inspect", "sample:digits_cnn", "--provider", "cuda", "--json")[1])
    assert record["placement"]["fallbacks"][0]["cause"] == "no kernel"


def test_bench_times_onnxruntime_as_drawn_and_as_deployed(cli):
    command = (
        "bench",
        "sample:cse_basic",
        "--level",
        "basic",
        "--seconds",
        0.02,
        "--provider",
        "cpu",
    )
    out = cli(*command, "-o", "s.csv")[1]
    assert out.index("As drawn") < out.index("As deployed")
    assert out.count("Optimized against Original") == 2
    assert "Optimized as deployed," in Path("s.csv").read_text()
    record = json.loads(cli(*command, "--json")[1])
    options = [part["timings"][1]["options"] for part in (record, record["as_deployed"])]
    assert options == ["", "graph_optimization_level=all"]
    assert "As deployed" not in cli(*command, "--options", "graph_optimization_level=basic")[1]


def test_the_deployed_benchmark_really_has_the_optimizations_on(monkeypatch):
    opened = stand_in.install(monkeypatch.setattr)
    result = passlens.benchmark("sample:cse_basic", provider="cpu", seconds=0.02)
    levels = [settings.graph_optimization_level.name for settings, _ in opened]
    assert (levels[0], levels[-1]) == ("ORT_DISABLE_ALL", "ORT_ENABLE_ALL")
    assert len(result.deployed.timings) == 1
    assert passlens.benchmark("sample:cse_basic", seconds=0.01).deployed is None
