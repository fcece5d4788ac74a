import numpy as np
import pytest
from onnx import numpy_helper

import passlens
from passlens.runtime.formats.text import parse_model

HEADER = '<ir_version: 10, opset_import: ["" : 21]>'


def origins(profile):
    groups = (sorted(node.label for node in cost.origins) for cost in profile.costs.values())
    return sorted(filter(None, groups))


def test_a_fused_node_names_the_nodes_that_it_came_from():
    model = parse_model(f"""{HEADER} g (float[3,2] x) => (float[3,2] y)
        <float[2,2] w = {{1,2,3,4}}, float[2] b = {{1,2}}>
        {{ n = Neg(x) m = MatMul(n, w) c = Sqrt(b) a = Add(m, c) y = Relu(a) }}""")
    deployed = passlens.profile(model, provider="cpu")
    assert origins(deployed) == [["a", "m", "y"], ["n"]]
    (fused,) = (cost for cost in deployed.costs.values() if cost.macs)
    assert (fused.node.op_type, fused.origins[0].label, fused.macs) == ("FusedGemm", "m", 12)
    assert deployed.heat[fused.origins[0].id] == fused.seconds
    assert deployed.peak_bytes == 2 * 3 * 2 * 4
    drawn = passlens.profile(model, provider="cpu", options="graph_optimization_level=none")
    assert origins(drawn) == [["a"], ["c"], ["m"], ["n"], ["y"]]


def test_a_residual_block_is_traced_through_the_cpus_own_layout():
    proto = parse_model(f"""{HEADER} g (float[1,16,4,4] x) => (float[1,16,4,4] y) {{
        c1 = Conv(x, w1) r1 = Relu(c1) c2 = Conv(r1, w2) a = Add(c2, r1) r2 = Relu(a)
        y = Conv(r2, w3) }}""").to_proto()
    for n in 1, 2, 3:
        weight = np.full((16, 16, 1, 1), n, np.float32)
        proto.graph.initializer.append(numpy_helper.from_array(weight, f"w{n}"))
    profile = passlens.profile(proto, provider="cpu")
    if "com.microsoft.nchwc.Conv" not in profile.by_op_type():
        pytest.skip("onnxruntime has no blocked layout for this processor.")
    assert origins(profile) == [["a", "c2", "r2"], ["c1", "r1"], ["y"]]


def test_a_loops_body_counts_its_calls_and_failures_have_the_models_names():
    model = parse_model(f"""{HEADER} g (float[n,m] x) => (float[n,m] z)
        <int64 trips = {{5}}, bool yes = {{1}}> {{ z = Loop(trips, yes, x) <
        body = b (int64 i, bool c, float[n,m] v) => (bool go, float[n,m] next) {{
            go = Identity(c) [square] next = MatMul(v, v) }}> }}""")
    profile = passlens.profile(model, inputs={"x": np.eye(2, dtype="f")}, provider="cpu")
    calls = {cost.origins[0].label: cost.calls for cost in profile.costs.values()}
    assert (calls["z"], calls["square"]) == (1, 5)
    assert sum(profile.heat.values()) == pytest.approx(profile.seconds)
    with pytest.raises(passlens.PasslensError, match="'square'"):
        passlens.profile(model, inputs={"x": np.ones((2, 3), "f")}, provider="cpu")
