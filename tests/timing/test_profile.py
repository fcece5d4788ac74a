import json
from collections import Counter

import numpy as np
import pytest

import passlens
from passlens.runtime.execution.runs import Run
from passlens.runtime.execution.session import NodeTime
from passlens.runtime.formats.text import parse_model
from passlens.runtime.timing.profile import profile_runs, summarize_steps
from passlens.runtime.timing.shared_inputs import shared_inputs
from passlens.sample_models import SAMPLES
from passlens.viz.charts.profile import chrome_trace, node_table, op_type_chart, run_chart

LOOP = parse_model("""<ir_version: 8, opset_import: ["" : 17]>
g (float[N,8] x, float[8,8] w) => (float[N,8] z) <int64 n = {3}, bool yes = {1}> {
    y = MatMul(x, w)
    z = Loop(n, yes, y) <body = b (int64 i, bool c, float[N,8] v) => (bool go, float[N,8] next) {
        go = Identity(c)
        next = MatMul(v, w)
    }>
}""")


@pytest.fixture(scope="module")
def profile():
    feeds = {"x": np.ones((100, 8), np.float32), "w": np.ones((8, 8), np.float32)}
    return profile_runs([Run(LOOP, feeds)], seconds=0.01)[0]


def test_arithmetic_and_memory_are_those_of_the_real_run(profile):
    costs = {cost.node.label: (cost.calls, cost.macs) for cost in profile.costs.values()}
    assert (costs["y"], costs["next"], costs["z"]) == ((1, 6400), (3, 19200), (1, 0))
    assert 2 * 3200 <= profile.peak_bytes <= 3 * 3200 + 100


def test_a_loop_is_not_charged_for_its_body_nor_a_node_for_one_slow_run():
    first, loop = LOOP.graph.nodes
    inner, scope = loop.subgraphs["body"].nodes[1], ((loop.id, "body"),)

    def steps(seconds):
        body = [NodeTime(inner.id, scope, 0, 2, 0)] * 3
        return [NodeTime(first.id, (), 0, seconds, 0), *body, NodeTime(loop.id, (), 0, 7, 0)]

    profile = summarize_steps(LOOP, [steps(4), steps(90), steps(3)], Counter())
    own = [(cost.node, cost.seconds) for cost in profile.costs.values()]
    assert own == [(inner, 6), (first, 4), (loop, 1)]
    assert profile.heat == {inner.id: 6, first.id: 4, loop.id: 1}
    assert profile.by_op_type() == {"MatMul": 10, "Loop": 1}


def test_the_chrome_trace_nests_a_body_in_its_loop(profile):
    events = json.loads(chrome_trace({"Original": profile}))["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    [loop] = [span for span in spans if span["cat"] == "Loop"]
    inner = [span for span in spans if span["name"] == "next"]
    assert len(inner) == 3
    for span in inner:
        assert loop["ts"] <= span["ts"] <= span["ts"] + span["dur"] <= loop["ts"] + loop["dur"] + 1
    assert events[0]["args"] == {"name": "Original"}


@pytest.mark.parametrize("sample", sorted(SAMPLES.keys() - {"inconsistent_conv"}))
def test_every_sample_has_a_profile_to_draw(sample):
    trace = passlens.optimize(f"sample:{sample}")
    models = [trace.original, trace.model]
    runs = [*map(Run, models, shared_inputs(models, {}))]
    profiles = dict(zip("ab", profile_runs(runs, seconds=0), strict=True))
    assert sum(row[3] for row in node_table(profiles["a"]).rows) == pytest.approx(1)
    assert (len(op_type_chart(profiles).data), len(run_chart(profiles).data)) == (2, 4)


def test_fused_nodes_are_one_row_with_all_their_arithmetic(best_kernels):
    model = passlens.optimize("sample:digits_cnn").model
    fused, apart = (passlens.profile(model, options={"kernels": k}) for k in ("auto", "numpy"))
    assert (fused.kernels, apart.kernels) == (best_kernels, "numpy")
    covered = [node.id for cost in fused.costs.values() for node in cost.origins]
    assert sorted(covered) == sorted(apart.costs)
    convolutions = [cost for cost in fused.costs.values() if cost.node.op == "Conv"]
    assert [[node.op for node in cost.origins] for cost in convolutions] == [["Conv", "Relu"]] * 2
    assert all(cost.macs == apart.costs[key].macs for key, cost in fused.costs.items())
    assert fused.macs == apart.macs > 0
    assert fused.heat == {key: cost.seconds for key, cost in fused.costs.items()}
    assert "Conv, Relu" in [row[-1] for row in node_table(fused).rows]
    assert f"{len(apart.costs)} nodes, fused into {len(fused.costs)}," in str(fused)
    assert best_kernels in chrome_trace({"model": fused})
