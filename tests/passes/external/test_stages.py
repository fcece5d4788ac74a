import importlib.util
import sys
import threading
import time

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest

import passlens
from passlens.runtime.errors import OptimizerFailure
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.history import node_histories
from passlens.runtime.passes.manager import run_pipeline, run_stages
from passlens.runtime.passes.pipeline import make_pipeline
from passlens.sample_models import SAMPLES
from tests import faulty_optimizers
from tests.faulty_optimizers import Scripted, command
from tests.models import text_model

CNN = str(SAMPLES["digits_cnn"].path)
CHAIN = "g (float[3] x) => (float[3] y) { a = Identity(x)  b = Abs(a)  c = Sin(b)  y = Relu(c) }"


def contents(proto):
    """Without the way in which each tensor happens to be encoded."""
    for node in proto.graph.node:
        if node.op_type == "ReorderOutput":
            node.name = ""  # onnxruntime numbers these in the order of their addresses in memory.
    weights = {t.name: onnx.numpy_helper.to_array(t).tobytes() for t in proto.graph.initializer}
    return list(proto.graph.node), list(proto.graph.value_info), list(proto.opset_import), weights


@pytest.mark.parametrize(
    ("sample", "level"),
    [("digits_cnn", "none"), ("digits_cnn", "all"), ("tiny_transformer", "extended")],
)
def test_onnxruntime_ends_with_the_model_that_it_writes_itself(sample, level, tmp_path):
    options = onnxruntime.SessionOptions()
    name = "ORT_DISABLE_ALL" if level == "none" else f"ORT_ENABLE_{level.upper()}"
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, name)
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "own.onnx"), 3
    onnxruntime.InferenceSession(SAMPLES[sample].path, options, ["CPUExecutionProvider"])
    trace = passlens.optimize(SAMPLES[sample].path, level, optimizer="onnxruntime")
    assert contents(trace.model.to_proto()) == contents(onnx.load(tmp_path / "own.onnx"))
    assert level == "none" or sum(bool(step.rewrites) for step in trace.steps) >= 3
    marks = verify_trace(trace, each_step=True).steps
    assert [mark.status for mark in marks.values()] == ["equal"] * len(trace.steps)


def test_nodes_and_weights_are_followed_through_a_chain():
    trace = passlens.optimize(CNN, optimizer=["passlens", "onnxruntime"])
    assert [step.optimizer for step in trace.steps][-2:] == ["", "onnxruntime"]
    step = trace.steps[-1]
    assert step.name == "ConvActivationFusion"
    assert [[node.op for node in r.removed] for r in step.rewrites] == [["Conv", "Relu"]] * 2
    conv = next(node for node in trace.original.graph.nodes if node.op == "Conv")
    event = node_histories(trace)[conv.id][-1]
    assert (event.kind, [node.op_type for node in event.related]) == ("removed", ["FusedConv"])
    large = {t for t in step.after.graph.initializers.values() if np.prod(t.shape) > 16}
    assert large
    assert large <= {*step.before.graph.initializers.values()}


@pytest.mark.parametrize("name", ["onnxsim", "onnxslim", "onnxscript"])
def test_each_library_gives_steps_that_end_with_its_own_result(name):
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is not installed.")
    trace = passlens.optimize(CNN, optimizer=name)
    (row,) = passlens.compare_optimizers(CNN, optimizers=name, seconds=0.01).results[1:]
    assert contents(trace.model.to_proto()) == contents(row.model.to_proto())
    assert row.verdict
    assert any(step.name != name and step.rewrites for step in trace.steps)
    assert "BatchNormalization" not in trace.model.op_counts()


def test_a_missing_library_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxslim", None)
    with pytest.raises(passlens.PasslensError, match="pip install onnxslim"):
        passlens.optimize(CNN, optimizer="onnxslim")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"optimizer": "onnxruntim"}, "onnxruntime"),
        ({"optimizer": ""}, "No optimizer is named"),
        ({"optimizer": 3}, "is a name"),
        ({"optimizer": "onnxruntime", "skip": ["cse"]}, "Chain them"),
    ],
)
def test_a_wrong_choice_is_explained(arguments, message):
    with pytest.raises(passlens.PasslensError, match=message):
        passlens.optimize(CNN, **arguments)


def test_a_wrong_result_names_the_step_and_the_rewrite():
    model = passlens.load(text_model(CHAIN))
    trace = run_stages(model, [Scripted("idle", "Identity_to_Neg", "rest", "Sin_to_Cos", "nap")])
    assert [step.name for step in trace.steps] == ["Identity_to_Neg", "Sin_to_Cos"]
    verdict = verify_trace(trace, each_step=True)
    assert [mark.status for mark in verdict.steps.values()] == ["equal", "different"]
    assert 'Sin_to_Cos of onnx: Sin "c" becomes Cos "c".' in verdict.reason
    assert "--skip" not in verdict.reason


def test_the_guilty_rewrite_is_found_among_several():
    text = (
        "g (float[3] x) => (float[3] y) { a = Abs(x) b = Abs(a) c = Sin(b) d = Sin(c) y = Abs(d) }"
    )
    before = passlens.load(text_model(text))
    after = passlens.load(
        text_model(text.replace("Abs(a)", "Relu(a)").replace("Abs(d)", "Relu(d)"))
    )
    optimizer = Scripted()
    optimizer.snapshots = lambda source, cancel: [("both", _saved(after, source))]
    trace = run_stages(before, [optimizer])
    assert (len(trace.steps[0].rewrites), verify_trace(trace).guilty_rewrite) == (2, 1)


def _saved(model, source):
    (source.parent.parent / "step").mkdir()
    model.save(path := source.parent.parent / "step" / "model.onnx")
    return path


def test_a_crash_names_its_step_and_keeps_those_before():
    model = passlens.load(text_model(CHAIN))
    trace = run_stages(
        model, [Scripted("Identity_to_Neg", "crash", "idle"), Scripted("Sin_to_Cos")]
    )
    assert trace.failure == "onnx crashed with exit code 3. The guilty step is crash."
    verdict = verify_trace(trace, each_step=True)
    assert [mark.label for mark in verdict.steps.values()] == ["equal", "failed"]
    assert (verdict.refuses, verdict.guilty_step) == (True, 1)


def test_a_crash_of_onnxruntime_names_the_transformer(monkeypatch):
    crash = faulty_optimizers.crash_in_matmul_add_fusion
    monkeypatch.setattr(faulty_optimizers.onnxruntime, "write_optimized", crash)
    with pytest.raises(OptimizerFailure, match="exit code 7") as caught:
        passlens.optimize(CNN, optimizer="onnxruntime")
    names = [step.name for step in caught.value.trace.steps]
    assert names == ["Level1_RuleBasedTransformer", "MatMulAddFusion"]


def test_a_model_that_onnxruntime_refuses_fails_while_loading():
    model = text_model(CHAIN.replace("Sin", "Mystery"))
    with pytest.raises(OptimizerFailure, match=r"Mystery.*guilty step is Loading"):
        passlens.optimize(model, optimizer="onnxruntime")


@pytest.mark.parametrize("optimizer", ["onnxruntime", command("import time; time.sleep(600)")])
def test_cancelling_stops_an_optimizer_and_is_no_finding(optimizer):
    (cancel := threading.Event()).set()
    with pytest.raises(Cancelled):
        run_pipeline(passlens.load(CNN), make_pipeline(optimizer=optimizer), cancel=cancel)


def test_a_library_that_hangs_is_ended(monkeypatch):
    optimizer, model = Scripted("hang"), passlens.load(text_model(CHAIN))
    run_stages(model, [Scripted()])  # The child's start is not what runs out of time.
    monkeypatch.setenv("PASSLENS_MAX_RUN_SECONDS", "1")
    assert "PASSLENS_MAX_RUN_SECONDS" in run_stages(model, [optimizer]).failure


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no process groups.")
def test_the_children_of_a_command_end_with_it(tmp_path):
    code = (
        "import subprocess; child = subprocess.Popen(['sleep', '600'])\n"
        f"open({str(tmp_path / 'pid')!r}, 'w').write(str(child.pid))"
    )
    with pytest.raises(OptimizerFailure, match="wrote no output file"):
        passlens.optimize(CNN, optimizer=command(code))
    pid, deadline = int((tmp_path / "pid").read_text()), time.monotonic() + 30

    def is_alive():
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    while is_alive():
        assert time.monotonic() < deadline
        time.sleep(0.01)
