import numpy as np
import onnx
from hypothesis import HealthCheck, assume, given, seed, settings
from hypothesis import strategies as st

import passlens
from passlens.runtime.operators.shapes.sizes import as_declared
from passlens.runtime.rewriting.workspace import Workspace
from tests.oracle import assert_equivalent, run_onnxruntime
from tests.passes.random_graphs import SIZES, RandomGraph

graphs = st.randoms(use_true_random=True).map(RandomGraph)


def is_accepted(model, feeds):
    """onnxruntime lacks some operators for some types, and onnx is stricter than our kernels."""
    try:
        onnx.checker.check_model(model.to_proto(), full_check=True)
        for feed in feeds:
            run_onnxruntime(model, feed)
    except Exception:
        return False
    return True


def check_optimizer(model, feeds, level):
    trace = passlens.optimize(model, level)
    assert trace.converged
    assert_equivalent(model, trace.model, feeds)
    assert passlens.optimize(trace.model, level).model is trace.model


def check_inference(built, model):
    graph = Workspace(model)
    for at, sizes in enumerate(SIZES):
        names = sizes | {"div": int.__floordiv__, "broadcast": max}
        for name in model.graph.defined:
            facts, actual = graph.facts(name), built.values[name][at]
            pairs = list(zip(facts.elements or (), np.ravel(actual), strict=bool(facts.elements)))
            if facts.shape is not None:
                pairs += zip(facts.shape, actual.shape, strict=True)
            for inferred, value in pairs:
                if inferred is not None and "?" not in str(inferred):
                    # The feeds keep to the declared names.
                    assert eval(str(as_declared(inferred)), names) == value, (name, facts)


@seed(1)
@settings(max_examples=150, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(graphs, st.sampled_from(["basic", "extended", "all"]))
def test_result_is_valid_equivalent_and_final(built, level):
    model = built.model()
    assume(is_accepted(model, built.feeds()))
    check_inference(built, model)
    check_optimizer(model, built.feeds(), level)
