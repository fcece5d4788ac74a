import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution.builtin import threads
from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import available_providers, import_onnxruntime
from passlens.runtime.execution.session import Session
from passlens.runtime.formats.text import parse_model
from tests.models import text_model

MODEL = parse_model(
    '<ir_version: 10, opset_import: ["" : 21]>g (float[n,m] x) => (float[n,m] y) {y = MatMul(x, x)}'
)
FEEDS = {"x": np.ones((2, 2), np.float32)}


@pytest.fixture
def opened(monkeypatch):
    """The arguments of each onnxruntime session. A CUDA provider is offered, and never starts."""
    onnxruntime, calls = import_onnxruntime(), []
    real = onnxruntime.InferenceSession

    def on_the_cpu(source, settings, providers, **keywords):
        calls.append((settings, providers))
        return real(source, settings, providers=["CPUExecutionProvider"], **keywords)

    offered = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: offered)
    return calls


def test_options_parse_print_and_update():
    options = ProviderOptions("device_id=1;trt_fp16_enable=1")
    assert dict(options) == {"device_id": "1", "trt_fp16_enable": "1"}
    assert str(options) == "device_id=1;trt_fp16_enable=1"
    assert (options.device_id, ProviderOptions().device_id) == (1, 0)
    changed = options.updated({"device_id": 2, "trt_int8_enable": False})
    assert str(changed) == "device_id=2;trt_fp16_enable=1;trt_int8_enable=0"
    assert ProviderOptions(" a = 1 ; ") == {"a": "1"}


@pytest.mark.parametrize("options", ["threads", "=1", "a=", "a=1=2", "a=1;a=2", {"a": "1;b=2"}, 4])
def test_malformed_options_show_the_expected_form(options):
    with pytest.raises(PasslensError, match="key=value;key=value"):
        ProviderOptions(options)


@given(st.text("ab=; 1\n²", max_size=12))
def test_any_text_is_refused_or_prints_back(text):
    try:
        options = ProviderOptions(text)
    except PasslensError:
        return
    assert ProviderOptions(str(options)) == options


@pytest.mark.parametrize(
    "options",
    ["trt_engine_cache_path=x", "trt_dump_subgraphs=1", "backend=../x", "a=x.so", "cache_dir=x"],
)
def test_a_shared_server_refuses_files(options):
    with pytest.raises(PasslensError, match="shared server"):
        ProviderOptions(options).refuse_files()


def test_a_shared_server_takes_the_usual_options():
    usual = "threads=1;device_id=0;trt_fp16_enable=1;graph_optimization_level=all"
    assert ProviderOptions(usual).refuse_files() is None


@pytest.mark.parametrize("name", ["cpu", "CPUExecutionProvider", "onnxruntime"])
def test_onnxruntime_runs_on_the_cpu(name):
    session = Session(MODEL, name)
    assert session.provider == "CPUExecutionProvider"
    assert session.run(["y"], FEEDS)[0].tolist() == [[2, 2], [2, 2]]


def test_onnxruntimes_failures_become_ours():
    session = Session(MODEL, "cpu")
    with pytest.raises(PasslensError, match=r"onnxruntime failed.*MatMul"):
        session.run(None, {"x": np.ones((2, 3), np.float32)})
    with pytest.raises(PasslensError, match='Only the provider "builtin"'):
        session.profile(FEEDS)


def test_onnxruntime_optimizes_only_when_asked(opened):
    Session(MODEL, "cpu")
    threads = "intra_op_num_threads=2;inter_op_num_threads=3"
    Session(MODEL, "cpu", f"{threads};execution_mode=parallel;graph_optimization_level=all")
    (plain, _), (tuned, _) = opened
    assert plain.graph_optimization_level.name == "ORT_DISABLE_ALL"
    assert tuned.graph_optimization_level.name == "ORT_ENABLE_ALL"
    assert (tuned.intra_op_num_threads, tuned.inter_op_num_threads) == (2, 3)
    assert tuned.execution_mode.name == "ORT_PARALLEL"


def test_falling_back_to_the_cpu_is_an_error(opened):
    with pytest.raises(PasslensError, match=r"fell back to the CPU.*Available: builtin"):
        Session(MODEL, "cuda", "device_id=1;threads=1")
    assert opened[0][1][0] == ("CUDAExecutionProvider", {"device_id": "1"})


def test_a_missing_provider_lists_those_available(monkeypatch):
    with pytest.raises(PasslensError, match=r"Available: builtin, .*CPUExecutionProvider"):
        Session(MODEL, "abacus")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert available_providers() == ["builtin"]
    with pytest.raises(PasslensError, match=r"install passlens\[onnxruntime\]"):
        Session(MODEL, "cpu")


@pytest.mark.parametrize(
    ("provider", "options", "message"),
    [
        ("builtin", "device_id=0", "Known: threads"),
        ("builtin", "threads=many", "whole number"),
        ("cpu", "thread=1", 'Did you mean "threads"'),
        ("cpu", "device_id=-1", "whole number"),
        ("cpu", "execution_mode=fast", "sequential, parallel"),
    ],
)
def test_wrong_options_are_refused(provider, options, message):
    with pytest.raises(PasslensError, match=message):
        Session(MODEL, provider, options)


@pytest.mark.parametrize("kernels", ["numpy", "compiled"])
def test_threads_hold_for_a_run_in_any_thread_and_are_put_back(kernels):
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def run():
        before, during = counts(), []
        session.observe({"x": np.eye(2)}, lambda *step: during.append(counts()))
        assert 1 in during[0]
        assert counts() == before

    if not counts():
        pytest.skip("This NumPy's BLAS has no thread setting.")
    model = text_model("g (double[2,2] x) => (double[2,2] y) { y = MatMul(x, x) }")
    session = Session(model, options={"threads": 1, "kernels": kernels})
    with ThreadPoolExecutor(1) as other:
        with threadpool_limits(2, "blas"):
            run()
            other.submit(run).result()
        with threadpool_limits(3, "blas"):  # The other thread lives on, and has let go.
            assert counts() == {3}


def test_a_blas_with_a_setting_for_each_thread_gets_each_back(monkeypatch):
    class Mkl(threading.local):
        count = 8

        def get_num_threads(self):
            return self.count

        def set_num_threads(self, count):
            self.count = count

    def overlap():
        with threads.blas_threads(4):
            during = mkl.count
        return during, mkl.count

    mkl = Mkl()
    monkeypatch.setattr(threads, "_libraries", lambda *, per_thread: [mkl] * per_thread)
    with threads.blas_threads(1), ThreadPoolExecutor(1) as other:
        assert other.submit(overlap).result() == (4, 8)
        assert mkl.count == 1
    assert mkl.count == 8
