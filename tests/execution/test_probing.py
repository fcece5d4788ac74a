import weakref

import numpy as np
import pytest

import passlens
from passlens.runtime.execution.probing import capture, first_non_finite
from passlens.runtime.execution.runs import Run
from tests.models import text_model


def run_of(body, x, provider="builtin"):
    model = text_model(f"g (float[N] x) => (float[N] z) {body}", 17)
    return Run(model, {"x": np.float32(x)}, provider)


def producer(run, name):
    return next(node for node in run.model.graph.walk() if name in node.outputs)


CONTROL = """<int64 n = {4}, bool yes = {1}> {
    y = If(yes) <
        then_branch = t () => (float[N] taken) { taken = Neg(x) },
        else_branch = e () => (float[N] skipped) { skipped = Abs(x) }>
    z = Loop(n, yes, y) <body = b (int64 i, bool c, float[N] v) => (bool go, float[N] squared) {
        go = Identity(c)
        squared = Mul(v, v)
    }>
}"""


@pytest.mark.parametrize("provider", ["builtin", "cpu"])
def test_a_value_is_as_its_node_left_it(provider):
    run = run_of("{ a = Neg(x) b = Relu(a) z = Exp(b) }", [1, -2], provider)
    assert capture(run, producer(run, "a")).outputs["a"].tolist() == [-1, 2]


def test_values_inside_branches_and_loops():
    run = run_of(CONTROL, [2])
    assert capture(run, producer(run, "taken")).outputs["taken"] == [-2]
    assert capture(run, producer(run, "skipped")).turns == 0
    second = capture(run, producer(run, "squared"), 1)
    assert (second.outputs["squared"], second.turn, second.turns) == ([16], 1, 4)
    assert capture(run, producer(run, "squared"), 99).turn == 3


def test_only_the_builtin_runtime_looks_into_subgraphs():
    run = run_of(CONTROL, [2], "cpu")
    with pytest.raises(passlens.PasslensError, match="subgraph"):
        capture(run, producer(run, "taken"))


def test_watching_holds_only_the_live_tensors():
    chain = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(50))
    run, seen, alive = run_of(f"{{ v0 = Neg(x) {chain} z = Neg(v50) }}", [1, 2]), [], []

    def watcher(node, turn, outputs):
        seen.append(weakref.ref(outputs[0]))
        alive.append(sum(ref() is not None for ref in seen))

    run.watch(watcher)
    assert len(alive) == 52
    assert max(alive) <= 3


@pytest.mark.parametrize("provider", ["builtin", "cpu"])
def test_the_first_infinity_and_the_first_nan(provider):
    run = run_of("{ a = Abs(x) b = Log(a) c = Neg(b) d = Add(b, c) z = Neg(d) }", [0, 1], provider)
    found = first_non_finite(run)
    assert [(f.output, f.nans, f.infinities) for f in found] == [("b", 0, 1), ("d", 1, 0)]


def test_an_overflow_in_a_loop():
    [found] = first_non_finite(run_of(CONTROL, [1e5]))
    assert 'Mul "squared" is the first node to produce infinity, in iteration 2' in str(found)


def test_finite_runs_and_inputs_that_are_not():
    assert first_non_finite(run_of("{ z = Neg(x) }", [1])) == []
    assert 'reads "x"' in str(first_non_finite(run_of("{ z = Neg(x) }", [np.nan]))[0])
