import pytest

import passlens
from passlens.app import settings
from passlens.app.views.forms import provider_form
from passlens.app.views.run import setup as run_setup
from passlens.runtime.execution import providers
from passlens.runtime.execution.providers import BUILTIN, CPU
from tests.models import text_model


@pytest.mark.parametrize("options", ["trt_engine_cache_path=engines", "threads=4096"])
def test_only_a_shared_server_refuses_files_and_greed(options, monkeypatch):
    assert str(provider_form.parse_options({"cpu": options})["cpu"]) == options
    assert run_setup.time_limit() is None
    monkeypatch.setattr(settings, "_settings", settings.Settings(shared=True))
    with pytest.raises(passlens.PasslensError, match="shared server"):
        provider_form.parse_options({"cpu": options})
    assert provider_form.parse_options({"cpu": "threads=1"}) == {"cpu": {"threads": "1"}}
    monkeypatch.setenv("PASSLENS_MAX_RUN_SECONDS", "7")
    assert run_setup.time_limit() == 7


def test_onnxruntime_comes_first_only_for_an_operator_that_is_not_built_in(monkeypatch):
    usual, foreign = (
        text_model(f"g (float[2] x) => (float[2] y) {{ y = {op}(x) }}")
        for op in ("Relu", "other.Gelu")
    )
    assert providers.first_provider([usual]) == BUILTIN
    assert providers.first_provider([usual, foreign]) == CPU
    monkeypatch.setattr(providers, "available_providers", lambda: [BUILTIN])
    assert providers.first_provider([foreign]) == BUILTIN
