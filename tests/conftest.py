import os
import sys
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The tests run side by side.


@pytest.fixture(scope="session", autouse=True)
def work_folder(tmp_path_factory):
    """No test may touch the saved work of whoever runs it."""
    os.environ["PASSLENS_WORK_DIR"] = str(tmp_path_factory.mktemp("work"))


@pytest.fixture(autouse=True)
def own_main_module():
    """AppTest leaves its script as `__main__`, which a process spawned later would run again."""
    main = sys.modules["__main__"]
    yield
    sys.modules["__main__"] = main


@pytest.fixture(scope="session")
def shared():
    """Third-party test models, which may lie beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("The third-party test models are not beside the checkout.")
    return folder


@pytest.fixture
def best_kernels():
    """The name of the compiled kernels that this machine chooses."""
    from passlens.runtime.execution.builtin.kernel_choice import usable_cpus

    return usable_cpus()[0].name


@pytest.fixture
def no_executable_memory(monkeypatch):
    """As under a security policy that forbids generated code."""
    from passlens.runtime.execution.builtin import kernel_choice
    from passlens.runtime.kernels.compiled.jit import compiler

    def forget():
        compiler.host_cpus.cache_clear()
        kernel_choice.usable_cpus.cache_clear()
        kernel_choice.WARNED.clear()

    def refuse():
        raise PermissionError("no executable memory")

    forget()
    monkeypatch.setattr(compiler.binding, "check_jit_execution", refuse)
    yield
    forget()
