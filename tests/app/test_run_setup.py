import pytest

import passlens
from passlens.app.settings import Settings
from passlens.app.views import run_setup


@pytest.mark.parametrize("options", ["trt_engine_cache_path=engines", "threads=4096"])
def test_only_a_shared_server_refuses_files_and_greed(options, monkeypatch):
    assert str(run_setup.parse_options({"cpu": options})["cpu"]) == options
    assert run_setup.time_limit() is None
    monkeypatch.setattr(run_setup, "settings", lambda: Settings(shared=True))
    with pytest.raises(passlens.PasslensError, match="shared server"):
        run_setup.parse_options({"cpu": options})
    assert run_setup.parse_options({"cpu": "threads=1"}) == {"cpu": {"threads": "1"}}
    monkeypatch.setenv("PASSLENS_MAX_RUN_SECONDS", "7")
    assert run_setup.time_limit() == 7
