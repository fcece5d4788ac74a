import threading

import numpy as np
import pytest

import passlens
from passlens.runtime.execution.runs import Run
from passlens.runtime.formats.text import parse_model
from passlens.runtime.kernels.interruption import Cancelled, TimedOut
from passlens.runtime.timing import benchmarking, rounds
from passlens.runtime.timing.shared_inputs import shared_inputs
from tests.disguise import disguised
from tests.models import text_model

ENDLESS = """<ir_version: 8, opset_import: ["" : 17]>
g (float[1] x) => (float[1] z) <bool yes = {1}> {
    z = Loop("", yes, x) <body = b (int64 i, bool c, float[1] v) => (bool go, float[1] next) {
        go = Identity(c)
        next = Neg(v)
    }>
}"""


@pytest.fixture(scope="module")
def run():
    model = passlens.load("sample:three_input_sum")
    return Run(model, shared_inputs([model], {})[0])


def test_a_benchmark_prints_as_a_table(run):
    feeds = {value.name: np.ones((50, 1), np.float32) for value in run.model.graph.inputs}
    source = run.model.to_proto().SerializeToString()
    result = passlens.benchmark(source, source, inputs=feeds, seconds=0.05, options="threads=1")
    header, before, after, verdict = str(result).splitlines()
    assert header.split()[:7] == ["Model", "Mean", "Error", "StdDev", "p50", "p90", "p99"]
    assert (before.split()[0], after.split()[0]) == ("Before", "After")
    assert (header.split()[-1], after.split()[-1]) == ("Kernels", "numpy")
    assert verdict == f"After against Before: {result.speedups[0]}"


def test_models_get_the_same_inputs_under_other_names(run):
    name = run.model.graph.inputs[0].name
    other = disguised(run.model)
    ours, theirs = shared_inputs([run.model, other], {name: np.ones((7, 1), np.float32)})
    assert [id(array) for array in ours.values()] == [id(array) for array in theirs.values()]
    assert {array.shape for array in theirs.values()} == {(7, 1)}


def test_unrelated_models_get_inputs_of_their_own():
    result = passlens.benchmark("sample:digits_cnn", "sample:tiny_transformer", seconds=0.01)
    assert [t.name for t in result.timings] == ["sample:digits_cnn", "sample:tiny_transformer"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seconds": 0}, "positive number"),
        ({"seconds": float("nan")}, "positive number"),
        ({"inputs": {"nothing": 1}}, 'no input "nothing"'),
        ({"inputs": [1]}, "mapping"),
        ({"provider": "abacus"}, "not available"),
    ],
)
def test_bad_arguments(run, arguments, message):
    with pytest.raises(passlens.PasslensError, match=message):
        passlens.benchmark(run.model, **arguments)


def test_stopping_keeps_the_samples_so_far(run, monkeypatch):
    monkeypatch.setattr(rounds, "LONGEST_WARM_UP", 0)
    cancel, heard = threading.Event(), []

    def on_progress(fraction, text):
        heard.append(text)
        if heard.count("timing") == 5:
            cancel.set()

    result = benchmarking.time_runs({"a": run}, 600, cancel=cancel, on_progress=on_progress)
    assert len(result.timings[0].samples) == 4


def test_a_second_benchmark_waits_and_can_be_stopped(run):
    cancel, heard = threading.Event(), []

    def second_hears(fraction, text):
        heard.append(text)
        if "waiting" in text:
            cancel.set()

    def during_the_first(fraction, text):
        if text == "timing" and not heard:
            with pytest.raises(Cancelled):
                benchmarking.time_runs({"b": run}, 0.01, cancel=cancel, on_progress=second_hears)

    benchmarking.time_runs({"a": run}, 0.01, on_progress=during_the_first)
    assert heard == ["preparing b", "waiting for another benchmark to end"]


def test_an_endless_loop_never_takes_the_lock(monkeypatch):
    monkeypatch.setattr(benchmarking, "_TIMING", None)
    endless = Run(parse_model(ENDLESS), {"x": np.ones(1, np.float32)})
    with pytest.raises(TimedOut):
        benchmarking.time_runs({"a": endless}, 1, round_limit=0.05)


def test_models_are_timed_on_one_kind_of_kernels_and_never_while_compiling(
    best_kernels, monkeypatch
):
    plain, other = (
        text_model(f"g (float[64,64] x) => (float[64,64] y) {{ y = {call} }}")
        for call in ("Add(x, x)", "Softmax(x)")
    )

    def take_turns_without_compiler(*arguments, **keywords):
        with monkeypatch.context() as patch:
            patch.setattr("passlens.runtime.kernels.compiled.jit.launch.Launch.__init__", None)
            return rounds.take_turns(*arguments, **keywords)

    monkeypatch.setattr(benchmarking, "take_turns", take_turns_without_compiler)

    def kernels(*models, **how):
        return [t.kernels for t in passlens.benchmark(*models, seconds=0.02, **how).timings]

    assert kernels(plain, other) == [best_kernels] * 2
    assert kernels(plain, plain) == ["numpy"] * 2
    assert kernels(plain, other, options="kernels=numpy") == ["numpy"] * 2
    assert kernels(plain, provider="cpu") == [""]
