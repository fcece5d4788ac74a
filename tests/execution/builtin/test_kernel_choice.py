"""Which kernels a session runs, and what it does where it cannot compile."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import passlens
from passlens.runtime.errors import NoCompilerWarning, PasslensError
from passlens.runtime.execution.builtin import backend, kernel_choice
from passlens.runtime.kernels.compiled.jit.cpus import CPUS
from tests.execution.sessions import ONES, session

PRODUCT = "g (float[n,2] a, float[2,2] b) => (float[n,2] c) {p = MatMul(a, b) c = Relu(p)}"
ADD = "g (float[2] a) => (float[2] c) {c = Add(a, a)}"
FEEDS = {"a": ONES, "b": np.array([[1, -2], [3, -4]], np.float32)}
EXPECTED = [[4, 0]] * 3


def in_new_process(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done


def test_each_choice_is_obeyed_and_reported(best_kernels):
    usable = [cpu.name for cpu in kernel_choice.usable_cpus()]
    choices = {"auto": "numpy", "NumPy": "numpy", "compiled": best_kernels, usable[-1]: usable[-1]}
    for choice, used in choices.items():
        opened = session(PRODUCT, options={"kernels": choice})
        assert (opened.run(None, FEEDS)[0].tolist(), opened.kernels) == (EXPECTED, used)
    assert session(PRODUCT, provider="cpu").kernels == ""


def test_plain_arithmetic_is_compiled_only_for_a_named_cpu(best_kernels):
    assert session(ADD, options="kernels=compiled").kernels == "numpy"
    assert session(ADD, options={"kernels": best_kernels}).kernels == best_kernels


def test_a_wrong_choice_names_the_right_ones():
    with pytest.raises(PasslensError, match='Did you mean "compiled"'):
        session(PRODUCT, options="kernels=compile")
    foreign = next(name for name, cpu in CPUS.items() if cpu not in kernel_choice.usable_cpus())
    with pytest.raises(PasslensError, match=f'cannot run kernels="{foreign}", only .*numpy'):
        session(PRODUCT, options={"kernels": foreign})


@pytest.mark.parametrize(("runs", "seconds", "switch"), [(3, 1e9, 3), (10**9, 1e-12, 1)])
def test_a_small_model_is_compiled_once_it_has_run_often_or_long(
    runs, seconds, switch, best_kernels, monkeypatch
):
    monkeypatch.setattr(kernel_choice, "_MANY_RUNS", runs)
    monkeypatch.setattr(kernel_choice, "_LONG", seconds)
    free, bound = session(PRODUCT), session(PRODUCT, options="kernels=numpy")
    for count in range(5):
        for opened in free, bound:
            assert opened.run(None, FEEDS)[0].tolist() == EXPECTED
        assert (free.kernels, bound.kernels) == (
            "numpy" if count < switch else best_kernels,
            "numpy",
        )


def test_large_inputs_are_compiled_for_at_once(best_kernels):
    opened = session(PRODUCT)
    opened.run(None, FEEDS | {"a": np.ones((2**20, 2), np.float32)})
    assert opened.kernels == best_kernels


def test_a_small_model_never_loads_the_compiler():
    script = """
import sys, numpy, passlens
session = passlens.InferenceSession("sample:digits_cnn")
session.run(None, {"image": numpy.ones((1, 1, 8, 8), "float32")})
print(session.kernels, "llvmlite" in sys.modules)
"""
    assert in_new_process(script).stdout == "numpy False\n"


def test_without_llvmlite_a_command_runs_on_numpy_and_says_so_once():
    script = """
import sys
sys.modules["llvmlite"] = None
from passlens.app.cli import main
main(["bench", "sample:digits_cnn", "--level", "basic", "--seconds", "0.02"])
"""
    done = in_new_process(script)
    (line,) = done.stderr.splitlines()
    assert line.startswith("Warning: The built-in runtime cannot compile")
    assert "llvmlite" in line
    assert "ran NumPy kernels" in done.stdout


def test_without_executable_memory_sessions_run_on_numpy_and_say_so_once(no_executable_memory):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        for _ in range(2):
            opened = session(PRODUCT, options="kernels=compiled")
            assert (opened.run(None, FEEDS)[0].tolist(), opened.kernels) == (EXPECTED, "numpy")
        assert passlens.profile(opened.model).kernels == "numpy"
    assert [(w.category, "no executable memory" in str(w.message)) for w in heard] == [
        (NoCompilerWarning, True)
    ]
    with pytest.raises(PasslensError, match="only numpy"):
        session(PRODUCT, options="kernels=avx2")


def test_a_model_with_large_weights_is_planned_only_for_compiled_kernels(best_kernels, monkeypatch):
    planned, plan = [], backend.plan_model
    monkeypatch.setattr(kernel_choice, "_LARGE", 15)
    monkeypatch.setattr(
        backend, "plan_model", lambda model, **how: planned.append(how["cpu"]) or plan(model, **how)
    )
    opened = session("g (float[n,2] a) => (c) <float[2,2] b = {1, -2, 3, -4}> {c = MatMul(a, b)}")
    assert opened.run(None, {"a": ONES})[0].tolist() == [[4, -6]] * 3
    assert [cpu.name for cpu in planned] == [best_kernels]
