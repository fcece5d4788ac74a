import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

import passlens
from passlens.runtime.checking.gate import Gate
from passlens.runtime.checking.loading import check_runs
from passlens.runtime.checking.settings import CheckSettings
from passlens.runtime.checking.validity import check_without_running
from passlens.runtime.checking.verdict import Cause
from passlens.runtime.errors import LimitError
from passlens.runtime.execution import isolated
from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.kernels.interruption import Cancelled
from passlens.runtime.kernels.registry import Kernel
from passlens.runtime.operators.registry import find_operator
from tests.checking import mishaps
from tests.models import text_model

BUILTIN, ONNXRUNTIME, CHECKER = "the built-in runtime", "onnxruntime", "onnx's checker"
X = {"x": np.float32([[1, -2, 3, -4]])}


def unary(body, kind="float", result="[N,4]"):
    head = f"g ({kind}[N,4] x) => ({kind}{result} y)"
    return text_model(f"{head} {{ {body} }}", domains=["other", "com.microsoft"])


@pytest.fixture
def wrong_kernel(monkeypatch):
    """The built-in Abs does nothing."""
    monkeypatch.setattr(find_operator("", "Abs"), "kernels", [Kernel(lambda x: x.copy(), 1)])


def test_the_verdict_names_its_judges():
    verdict = passlens.verify(unary("y = Neg(x)"), unary("n = Neg(x)  y = Identity(n)"))
    assert (verdict.status, verdict.judges) == ("equal", (BUILTIN, ONNXRUNTIME, CHECKER))
    assert verdict.details[0] == "Judged by the built-in runtime, onnxruntime and onnx's checker."


def test_a_chosen_provider_judges_alone():
    model = unary("y = Neg(x)")
    assert passlens.verify(model, model, provider="cpu").judges == (ONNXRUNTIME, CHECKER)


def test_without_onnxruntime_the_verdict_says_what_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    verdict = passlens.verify(unary("y = Neg(x)"), unary("y = Neg(x)"))
    assert (verdict.status, verdict.judges) == ("equal", (BUILTIN, CHECKER))
    assert "Install passlens[onnxruntime]" in verdict.notes[-1]


def test_a_result_that_onnxruntime_cannot_load_is_refused():
    before = unary("z = Sub(x, x)  y = Max(x, z)", "uint32")
    lacking = unary("o = Sub(x, x)  z = Cast<to = 4>(o)  w = Max(z, z)  c = Cast<to = 12>(w)"
                    "  y = Max(x, c)", "uint32")  # fmt: skip
    verdict = passlens.verify(before, lacking)
    assert (verdict.cause, verdict.judges) == (Cause.RESULT_FAILS, (ONNXRUNTIME,))
    assert "passlens-" not in verdict.reason


def test_loading_is_asked_for_even_where_no_inputs_run():
    stuck = "s = Constant<value_ints = [7, -1, 131, 127]>()  r = Reshape(x, s)  y = {}(r)"
    before, after = (unary(stuck.format(op), result="[?,?,?,?]") for op in ("Neg", "other.Neg"))
    assert passlens.verify(before, before).cause is Cause.NO_INPUTS
    assert passlens.verify(before, after).cause is Cause.RESULT_FAILS


def test_the_one_judge_that_can_run_a_model_is_used():
    text = "g (float[2,2] x) => (float[2,2] y) {{ y = {}(x) }}"
    before, other = (
        text_model(text.format(op), domains=["com.microsoft"])
        for op in ("com.microsoft.Inverse", "Neg")
    )
    verdict = passlens.verify(before, before)
    assert (verdict.status, verdict.judges) == ("equal", (ONNXRUNTIME, CHECKER))
    assert any(note.startswith("Not judged by the built-in runtime.") for note in verdict.notes)
    assert passlens.verify(before, other).refuses

    narrow = unary("y = Max(x, x)", "uint16")
    assert passlens.verify(narrow, narrow).judges == (BUILTIN, CHECKER)


def test_the_second_judge_finds_what_a_shared_kernel_hides(wrong_kernel):
    verdict = passlens.verify(unary("y = Identity(x)"), unary("y = Abs(x)"))
    assert (verdict.cause, verdict.judges) == (Cause.OUTPUTS_DIFFER, (ONNXRUNTIME,))


def test_judges_that_disagree_on_the_original_blame_no_pass(wrong_kernel):
    before = unary("y = Abs(x)")
    verdict = passlens.verify(before, unary("n = Neg(x)  y = Max(x, n)"))
    assert (verdict.cause, verdict.status) == (Cause.JUDGES_DISAGREE, "not checked")
    assert verdict.reason.startswith("The judges already disagree on the original")

    unchanged = passlens.verify(before, before)
    assert unchanged.status == "equal"
    assert any("already disagree" in note for note in unchanged.notes)
    assert passlens.verify(before, unary("y = Sin(x)")).cause is Cause.OUTPUTS_DIFFER


def test_a_disagreement_excuses_no_fault_in_another_output(wrong_kernel):
    text = "g (float[N,4] x) => (float[N,4] y, float[N,4] z) {{ y = Abs(x)  z = {}(x) }}"
    before, after = (text_model(text.format(op)) for op in ("Identity", "Abs"))
    assert passlens.verify(before, after).cause is Cause.OUTPUTS_DIFFER


def test_a_result_may_be_no_less_valid_than_the_original():
    valid, stale = unary("y = Neg(x)"), unary("y = Neg(x)", result="[N,5]")
    verdict = passlens.verify(valid, stale)
    assert (verdict.cause, verdict.judges) == (Cause.INVALID, (CHECKER,))
    assert not check_without_running(stale, stale).refuses
    assert check_without_running(stale, unary("y = Neg<alpha = 1.0>(x)")).refuses


def test_the_checker_reads_no_weights():
    def unreadable():
        raise AssertionError

    def product(columns):
        model = text_model("g (float[N,30000] x) => (float[N,30000] y) { y = MatMul(x, w) }")
        weights = {"w": Tensor(1, (30000, columns), unreadable)}  # Over 3 GB.
        return replace(model, graph=replace(model.graph, initializers=weights))

    assert not check_without_running(product(30000), product(30000)).refuses
    assert check_without_running(product(30000), product(29999)).refuses


def test_a_crash_of_onnxruntime_is_a_verdict(monkeypatch):
    model, settings = unary("y = Neg(x)"), CheckSettings([X], only_given_inputs=True)
    warm = Gate(model, settings)
    assert warm.check(model)
    with monkeypatch.context() as patch:
        patch.setattr(isolated, "_run", mishaps.crash)
        on_result, on_original = warm.check(model), Gate(model, settings).check(model)
    assert (on_result.cause, on_result.judges) == (Cause.RESULT_FAILS, (ONNXRUNTIME,))
    assert (on_original.status, on_original.judges) == ("equal", (BUILTIN, CHECKER))
    assert "onnxruntime crashed" in on_original.notes[-1]
    assert warm.check(model)


def test_a_hang_of_onnxruntime_is_stopped_and_is_no_pass(monkeypatch):
    model, cancel = unary("y = Neg(x)"), threading.Event()
    gate = Gate(model, CheckSettings([X], only_given_inputs=True))
    assert gate.check(model)
    session = isolated.IsolatedSession(model, "cpu", None, cancel)
    monkeypatch.setattr(isolated, "_run", mishaps.hang)
    cancel.set()
    with pytest.raises(Cancelled):
        session.run((), X)
    cancel.clear()
    monkeypatch.setenv("PASSLENS_MAX_RUN_SECONDS", "0.2")
    with pytest.raises(LimitError, match="onnxruntime took too long"):
        session.run((), X)
    session.close()
    assert gate.check(model).cause is Cause.CANNOT_RUN


def test_progress_rises_through_both_judges():
    model, heard = unary("y = Neg(x)"), []
    Gate(model, on_progress=lambda *news: heard.append(news)).check(model)
    fractions, texts = zip(*heard, strict=True)
    assert list(fractions) == sorted(fractions)
    assert 0.75 <= fractions[-1] <= 1
    assert {*texts} == {f"Verifying with {judge}" for judge in (BUILTIN, ONNXRUNTIME)}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Abs(x)", Cause.RUNS),
        ("y = other.Neg(x)", Cause.CANNOT_RUN),
        ("y = Softmax<axis = 7>(x)", Cause.INVALID),
        ('p = Constant<value_ints = [0,0,0,0]>() y = Pad<mode = "zero">(x, p)', Cause.RESULT_FAILS),
        ("s = Constant<value_floats = [1.0, 2.0, 3.0]>()  y = PRelu(x, s)", Cause.RESULT_FAILS),
    ],
)  # fmt: skip
def test_a_change_of_results_need_only_be_valid_and_run(body, cause):
    verdict = check_runs(unary("y = Neg(x)"), unary(body))
    assert (verdict.cause, bool(verdict)) == (cause, False)


def test_a_model_that_never_ran_is_not_refused_for_it():
    broken = unary("s = Constant<value_floats = [1.0, 2.0, 3.0]>()  y = PRelu(x, s)")
    assert check_runs(broken, broken).cause is Cause.CANNOT_RUN


def test_an_operator_that_only_onnxruntime_has_at_this_opset_is_refused():
    text = "g (float[N,2] x) => (float[N,2] y) <float[2] s = {{1, 1}}> {{ y = {}(x, s) }}"
    before, after = (text_model(text.format(op), 14) for op in ("Mul", "LayerNormalization"))
    verdict = check_without_running(before, after)
    assert verdict.cause is Cause.INVALID
    assert "opset 14 has no LayerNormalization" in verdict.reason
    assert not check_without_running(after, after).refuses
    assert not check_without_running(before, after, allow_extensions=True).refuses


@pytest.mark.parametrize(
    ("fault", "another"),
    [
        ("y = Transpose(x)", "b = Cast<to = 9>(x)  n = Neg(b)  y = Transpose(x)"),
        ("y = Neg<alpha = 1.0>(x)", "r = Relu<alpha = 1.0>(x)  y = Neg<alpha = 1.0>(r)"),
        ("y = Neg<alpha = 1.0>(x)", "r = Softmax<axis = 7>(x)  y = Neg<alpha = 1.0>(r)"),
    ],
)
def test_a_fault_of_the_original_excuses_no_other(fault, another):
    original = unary(fault, result="[5,N]" if "Transpose" in fault else "[N,4]")
    result = unary(another, result="[5,N]" if "Transpose" in fault else "[N,4]")
    assert not check_without_running(original, original).refuses
    assert check_without_running(original, result).cause is Cause.INVALID
