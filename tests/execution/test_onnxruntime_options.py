import ml_dtypes
import numpy as np
import pytest

from passlens.runtime.errors import PasslensError
from passlens.runtime.execution import onnxruntime_backend
from passlens.runtime.execution.onnxruntime_options import for_verifying, provider_list
from passlens.runtime.execution.options import OptionWarning, ProviderOptions
from passlens.runtime.execution.providers import CPU, CUDA, TENSORRT, import_onnxruntime
from passlens.runtime.execution.session import Session
from passlens.runtime.formats.text import parse_model
from tests.execution import stand_in

HEADER = '<ir_version: 10, opset_import: ["" : 21]>'
MODEL = parse_model(HEADER + "g (float[2] x) => (float[2] y) {y = Relu(x)}")


@pytest.fixture
def opened(monkeypatch):
    onnxruntime_backend._preload_cuda.cache_clear()
    return stand_in.install(monkeypatch.setattr)


@pytest.mark.filterwarnings("error")
def test_session_options_are_applied(opened):
    Session(MODEL, "cpu", "session.disable_prepacking=true;enable_mem_pattern=0;enable_mem_reuse=0")
    ((settings, chain),) = opened
    assert settings.get_session_config_entry("session.disable_prepacking") == "1"
    assert settings.get_session_config_entry("session.force_spinning_stop") == "1"
    assert (settings.enable_mem_pattern, settings.enable_mem_reuse) == (False, False)
    assert chain == {CPU: {}}


@pytest.mark.parametrize("key", ["session.disable_prepack", "trt_fp16_enable"])
def test_options_that_may_do_nothing_are_warned_of(key):
    with pytest.warns(OptionWarning, match=key):
        Session(MODEL, "cpu", f"{key}=1")


def test_tensorrt_gets_words_and_falls_back_through_cuda(opened):
    given = "trt_fp16_enable=1;trt_dla_core=1;device_id=1;enable_cuda_graph=False"
    Session(MODEL, "tensorrt", for_verifying("tensorrt", given))
    assert opened[0] == "preloaded"
    assert list(opened[1][1].items()) == [
        (TENSORRT, {"trt_fp16_enable": "True", "trt_dla_core": "1", "device_id": "1"}),
        (CUDA, {"use_tf32": "0", "device_id": "1", "enable_cuda_graph": "0"}),
        (CPU, {}),
    ]
    assert for_verifying("cuda", "use_tf32=1") == {"use_tf32": "1"}
    assert not for_verifying("cpu", None)
    with pytest.raises(PasslensError, match="1, 0, true or false"):
        Session(MODEL, "tensorrt", "trt_fp16_enable=2")


def test_coreml_gets_digits(monkeypatch):
    offered = ["CoreMLExecutionProvider", CPU]
    monkeypatch.setattr(import_onnxruntime(), "get_available_providers", lambda: offered)
    chain = provider_list(offered[0], ProviderOptions("EnableOnSubgraphs=True"))
    assert chain == [(offered[0], {"EnableOnSubgraphs": "1"}), (CPU, {})]


def test_a_shared_server_takes_only_harmless_entries():
    ProviderOptions("session.disable_prepacking=1").refuse_files()
    with pytest.raises(PasslensError, match="shared server"):
        ProviderOptions("session.debug_layout_transformation=1").refuse_files()


@pytest.mark.parametrize("values", [[1, -2, 3], -2, []])
@pytest.mark.parametrize(
    ("name", "number", "dtype"),
    [
        ("bfloat16", 16, ml_dtypes.bfloat16),
        ("float8e4m3fn", 17, ml_dtypes.float8_e4m3fn),
        ("float8e5m2", 19, ml_dtypes.float8_e5m2),
        ("int4", 22, ml_dtypes.int4),
    ],
)
def test_narrow_tensors_go_in_and_come_out(name, number, dtype, values):
    shape = "[n]" * np.ndim(values)
    model = parse_model(
        f"""{HEADER} g ({name}{shape} x, float{shape} k)
        => (float{shape} y, {name}{shape} z, seq(float{shape}) s) {{
            y = Cast<to = 1>(x) d = Mul(y, k) z = Cast<to = {number}>(d) s = SequenceConstruct(y)
        }}"""
    )
    x = np.array(values, np.float32)
    y, z, (s,) = Session(model, "cpu").run(None, {"x": x.astype(dtype), "k": np.full_like(x, 2)})
    assert y.tolist() == s.tolist() == values
    assert z.dtype == dtype
    assert z.astype(np.float32).tolist() == (2 * x).tolist()
