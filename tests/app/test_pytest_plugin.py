import os
import subprocess
import sys

import pytest

TEST = """
import sys, pytest

def test_the_plugin_leaves_the_engine_alone():
    assert not {"onnx", "numpy", "streamlit"} & sys.modules.keys()

@pytest.mark.parametrize("name", ["sample:cse_basic"])
def test_model(check_optimization, name):
    check_optimization(name, passes=["cse"])
"""


def test_the_fixture_records_checks_and_fails(tmp_path, check_optimization, request, monkeypatch):
    monkeypatch.setattr(request.config.option, "passlens_update", False)
    with pytest.raises(pytest.fail.Exception, match="Record one with --passlens-update"):
        check_optimization("sample:cse_basic", baseline=tmp_path / "none")

    (tmp_path / "test_it.py").write_text(TEST)
    subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "passlens.app.pytest_plugin", "--passlens-update"],
        cwd=tmp_path,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        check=True,
    )
    (baseline,) = tmp_path.glob("baselines/test_it/test_model*.baseline")
    check_optimization("sample:cse_basic", passes=["cse"], baseline=baseline)
    with pytest.raises(pytest.fail.Exception, match="MatMul nodes: 1 -> 2"):
        check_optimization("sample:cse_basic", "none", baseline=baseline)
