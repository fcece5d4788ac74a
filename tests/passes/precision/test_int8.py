import numpy as np
import pytest

import passlens
from passlens.runtime.passes.blame import verdict_without_running
from passlens.runtime.passes.precision.histogram import Distribution
from passlens.runtime.passes.precision.int8 import activations as calibrating
from passlens.runtime.passes.precision.int8.ranges import choose_range
from passlens.runtime.passes.precision.int8.rounding import round_rows
from tests.decoders import cached_decoder, merged_decoder
from tests.passes.precision.networks import (
    deployed_ops,
    network,
    perceptron,
    residual_network,
    samples,
    sqnr,
    stored,
)


def quantized(model, least, **how):
    trace = passlens.quantize(model, **{"calibration": samples(model, 12)} | how)
    assert sqnr(model, trace.model, samples(model, 4, start=100)) > least
    return trace


def methods(trace):
    return {layer.name: layer.method for layer in trace.quantization.layers}


def test_convolutions_stay_in_integer_kernels_from_first_to_last(tmp_path):
    trace = quantized(residual_network(), 28)
    ops = deployed_ops(trace.model, tmp_path)
    assert (ops["QuantizeLinear"], ops["DequantizeLinear"]) == (1, 1)
    assert (ops["QLinearConv"], ops["QLinearAdd"], ops["Relu"], ops["Clip"]) == (4, 1, 0, 0)


def test_matrix_products_are_dynamic_and_fused(tmp_path):
    trace = quantized(perceptron(), 32)
    ops = deployed_ops(trace.model, tmp_path)
    assert ops["DynamicQuantizeMatMul"] == 3
    assert not stored(trace.model, "f", least=100)


def test_static_activations_give_only_quantize_and_dequantize(tmp_path):
    for model in (perceptron(), residual_network()):
        trace = quantized(model, 24, activations="static", calibration=samples(model, n=16))
        assert not trace.model.op_counts().keys() & {"DynamicQuantizeLinear", "MatMulInteger"}
        assert not deployed_ops(trace.model, tmp_path).keys() & {"Conv", "Gemm", "MatMul"}


@pytest.mark.parametrize("name", ["stem", "depthwise", "pointwise", "grouped"])
def test_onnxruntime_does_not_quantize_a_kept_convolution(name, tmp_path):
    ops = deployed_ops(quantized(residual_network(), 28, keep=[name]).model, tmp_path)
    assert (ops["QLinearConv"], ops["Conv"] + ops["FusedConv"]) == (3, 1)


def test_without_samples_no_range_is_guessed():
    trace = quantized(residual_network(), 30, calibration=None)
    assert "QuantizeLinear" not in trace.model.op_counts()
    assert methods(trace)["stem"] == "int8, weight only"
    assert methods(trace)["head"] == "int8, dynamic"
    assert any("generated inputs" in note for note in verdict_without_running(trace).notes)
    with pytest.raises(passlens.PasslensError, match="need calibration samples"):
        passlens.quantize(residual_network(), activations="static")


@pytest.mark.parametrize("activations", ["dynamic", "static"])
def test_smoothing_rescues_the_channels_beside_an_outlier(activations, monkeypatch):
    loud = np.where(np.arange(64) % 16, 1, 60)
    weight = np.random.default_rng(1).normal(size=(64, 32)) / loud[:, None]
    model = network("g (float[n,64] x) => (float[n,32] y) { y = MatMul(x, w) }", w=weight)
    feeds = [{"x": (feed["x"] * loud).astype("f")} for feed in samples(model, 16, n=16)]
    smoothed = passlens.quantize(model, calibration=feeds[:12], activations=activations)
    monkeypatch.setattr(calibrating, "choose_smoothing", lambda *_: None)
    plain = passlens.quantize(model, calibration=feeds[:12], activations=activations)
    assert sqnr(model, smoothed.model, feeds[12:]) > sqnr(model, plain.model, feeds[12:]) + 15
    assert "Smoothing at strength" in smoothed.steps[-1].rewrites[0].reason


def test_a_range_leaves_out_a_rare_outlier_but_not_a_common_one():
    def high(outliers):
        seen = Distribution()
        seen.add(np.random.default_rng(0).normal(size=4_000_000).astype("f"))
        seen.add(np.full(outliers, 100, "f"))
        return choose_range(seen).ends[1]

    assert high(1) < 70
    assert high(1000) > 99


def test_a_distribution_does_not_depend_on_the_order_of_its_parts():
    parts = [np.random.default_rng(0).normal(0, 10.0**n, 1000).astype("f") for n in range(-2, 3)]
    rising, falling = Distribution(), Distribution()
    for first, last in zip(parts, parts[::-1], strict=True):
        rising.add(first)
        falling.add(last)
    shown = rising.histogram()
    assert np.abs(rising.counts - falling.counts).sum() <= 4  # Rounding at the edge of a bin.
    assert np.abs(shown.counts - np.histogram(np.concatenate(parts), shown.edges)[0]).sum() <= 4


def saturates(rows):
    """Whether vpmaddubsw can overflow on any uint8 input."""
    pairs = np.pad(rows.astype(int), [(0, 0), (0, rows.shape[1] % 2)]).reshape(len(rows), -1, 2)
    highest, lowest = (255 * pairs.clip(*ends).sum(-1) for ends in [(0, None), (None, 0)])
    return highest.max() > 32767 or lowest.min() < -32768


def test_no_weight_saturates_processors_without_vnni():
    for matrix in stored(quantized(perceptron(), 32).model, "i1"):
        assert not saturates(matrix.T)
    kernels = stored(quantized(residual_network(), 28).model, "i1")
    dense = [k.transpose(0, 2, 3, 1).reshape(len(k), -1) for k in kernels if k.shape[1] > 1]
    assert len(dense) == 3
    assert not any(map(saturates, dense))


def test_the_limit_on_pairs_costs_less_than_seven_bits():
    rows = np.random.default_rng(0).laplace(size=(64, 513))
    free, paired = (round_rows(rows, paired=paired) for paired in (False, True))
    assert saturates(free.values)
    assert not saturates(paired.values)
    assert paired.noise < 2 * free.noise  # One bit less would make it 4 times.


def test_dead_channels_keep_their_bias():
    weight = np.random.default_rng(1).normal(0, 0.3, (8, 3, 3, 3))
    weight[0], weight[1] = 0, 1e-12
    quantized(residual_network(w1=weight, b1=np.full(8, 2.0)), 28)


TIED = """g (int64[n,t] ids) => (float[n,t,80] logits) <float[32] gain = {%s}> {
    [embed] e = Gather(table, ids) h = Tanh(e) loud = Mul(h, gain)
    turned = Transpose(table) [head] logits = MatMul(loud, turned) }"""


@pytest.mark.parametrize("gain", [1, 40])
def test_a_tied_table_is_stored_once(gain):
    model = network(TIED % ", ".join(map(str, [gain] + [1] * 31)), table=(80, 32))
    trace = quantized(model, 30)
    (layer,) = trace.quantization.layers
    assert [node.name for node in layer.nodes] == ["embed", "head"]
    assert gain == 1 or "smoothed" in layer.method
    assert [table.shape for table in stored(trace.model, "i1")] == [(80, 32)]
    assert not stored(trace.model, "f", least=100)


def test_a_weight_that_two_branches_share_is_stored_once():
    model = network(
        """g (float[n,32] x, bool c) => (float[n,32] y) {
            y = If(c) <then_branch = t () => (float[n,32] a) { a = MatMul(x, w) },
                       else_branch = e () => (float[n,32] b) {
                           r = Relu(x) s = MatMul(r, w) b = MatMul(s, own) }> }""",
        w=(32, 32),
        own=(32, 32),
    )
    trace = quantized(model, 30)
    assert len(stored(trace.model, "i1")) == 2
    assert not stored(trace.model, "f")
    assert all(30 < layer.sqnr < 60 for layer in trace.quantization.layers)


@pytest.mark.parametrize(
    ("nodes", "why"),
    [
        ("y = MatMul(w, x)", "second operand"),
        ("y = Gemm<alpha = 2.0>(x, w)", "scales or transposes"),
        ("y = Gemm(x, w, x)", "bias is not one constant"),
        ('y = Einsum<equation = "ij,jk->ik">(x, w)', "no integer kernel for Einsum"),
        ("h = MatMul(x, w) y = Gemm<transB = 1>(h, w)", "in different ways"),
    ],
)
def test_other_products_get_int8_weights_and_say_why(nodes, why):
    model = network(f"g (float[32,32] x) => (float[32,32] y) {{ {nodes} }}", w=(32, 32))
    trace = quantized(model, 35, level="none")
    assert why in trace.quantization.layers[0].reason
    assert len(stored(trace.model, "i1")) == 1


@pytest.mark.parametrize(
    ("nodes", "weight", "why"),
    [
        ("h = MatMul(x, w) y = Add(h, w)", (32, 32), 'also read by Add "y"'),
        ("h = MatMul(x, w) y = Tanh(h)", np.diag([np.inf] + [1] * 31), "infinity"),
        ("r = Relu(x) z = Log(r) h = MatMul(z, w) y = Sigmoid(h)", (32, 32), "input held inf"),
    ],
)
def test_a_layer_that_must_stay_in_float_says_why(nodes, weight, why):
    text = f"g (float[32,32] x) => (float[32,32] v, float[32,32] y) {{ v = MatMul(x, u) {nodes} }}"
    trace = quantized(network(text, w=weight, u=(32, 32)), 35, level="none")
    assert [layer.quantized for layer in trace.quantization.layers] == [True, False]
    assert why in trace.steps[-1].refusals[0].reason


def test_a_float16_model_keeps_its_types():
    text = TIED.replace("float[32] gain = {%s}", "").replace("<>", "").replace("float", "float16")
    model = network(text, dtype="e", table=(80, 32), gain=(32,))
    assert len(stored(quantized(model, 30).model, "i1")) == 1


@pytest.mark.parametrize("make", [cached_decoder, merged_decoder])
def test_a_decoder_is_judged_by_its_logits(make):
    accuracy = passlens.quantize(make()).quantization.accuracy
    assert list(accuracy.by_output) == ["y"]
    assert accuracy.sqnr > 15


def test_an_old_opset_is_raised_in_an_exact_step():
    model = network("g (float[2,32] x) => (float[2,8] y) { y = MatMul(x, w) }", 9, w=(32, 8))
    trace = quantized(model, 32)
    assert [(s.name, s.lossy) for s in trace.steps if s.changed] == [
        ("raise_opset", False),
        ("quantize_int8", True),
    ]
    with pytest.raises(passlens.PasslensError, match="needs opset 13, but the target is 11"):
        passlens.quantize(model, opset=11)


def test_a_subgraph_may_capture_a_moved_result():
    model = network(
        """g (float[1,4,6,6] x, bool c) => (float[1,4,6,6] y) {
            a = Conv(x, w) b = Transpose<perm = [0,1,3,2]>(a)
            y = If(c) <then_branch = t () => (float[1,4,6,6] n) { n = Neg(b) },
                       else_branch = e () => (float[1,4,6,6] r) { r = Relu(b) }> }""",
        w=(4, 4, 1, 1),
    )
    assert "crash" in quantized(model, 25).steps[-1].rewrites[-1].reason


@pytest.mark.parametrize(
    ("between", "keep", "muls"),
    [
        ("r = Relu(a) h = MaxPool<kernel_shape = [1,1]>(r)", [], 0),
        ("h = Relu(a)", ["a"], 1),
        ("h = Relu(a)", ["b"], 1),
        ("r = Neg(a) h = Abs(r)", [], 2),
    ],
)
def test_a_loud_channel_between_convolutions_is_smoothed(between, keep, muls, monkeypatch):
    rng, loud = np.random.default_rng(1), np.array([200] + [1] * 7).reshape(8, 1, 1, 1)
    model = network(
        f"""g (float[8,4,6,6] x) => (float[8,8,4,4] y) {{
            a = Conv(x, w, bias) {between} b = Conv<group = 8>(h, depthwise) y = Neg(b) }}""",
        w=rng.normal(size=(8, 4, 1, 1)) * loud,
        bias=(8,),
        depthwise=rng.normal(size=(8, 1, 3, 3)) / loud,
    )
    how, others = {"calibration": samples(model), "keep": keep}, samples(model, start=100)
    smoothed = passlens.quantize(model, level="none", **how).model
    monkeypatch.setattr(calibrating, "choose_smoothing", lambda *_: None)
    plain = passlens.quantize(model, level="none", **how).model
    assert smoothed.op_counts()["Mul"] == muls
    assert sqnr(model, smoothed, others) > sqnr(model, plain, others) + 10


def convolutions(between, **weights):
    text = f"""g (float[8,4,5,5] x) => (float[8,4,?,?] y) {{
        a = Conv(x, w, bias) {between} b = Conv(h, v) y = Neg(b) }}"""
    return network(text, 19, **{"w": (4, 4, 1, 1), "bias": (4,), "v": (4, 4, 1, 1)} | weights)


@pytest.mark.parametrize(
    ("between", "floor"),
    [
        ("h = HardSwish(a)", "-3"),
        ("gate = HardSigmoid<alpha = 0.25>(a) h = Mul(gate, a)", "-2"),
        ("gate = HardSigmoid(a) loud = Mul(gate, a) h = Add(loud, a)", None),
        ("other = Neg(a) gate = HardSigmoid(other) h = Mul(gate, a)", None),
    ],
)
def test_no_range_is_spent_where_an_activation_gives_zero(between, floor):
    trace = quantized(convolutions(between, bias=np.array([-200, -150, 0, 1])), 30, level="none")
    (reason,) = (layer.reason for layer in trace.quantization.layers if layer.name == "a")
    assert f"matters only above {floor}," in reason if floor else "matters" not in reason


@pytest.mark.parametrize(
    "window", ["strides = [2,2], ceil_mode = 1, count_include_pad = 1", "dilations = [2,2]"]
)
def test_onnxruntime_does_not_quantize_a_pool_that_it_would_get_wrong(window):
    quantized(convolutions(f"h = AveragePool<kernel_shape = [2,2], {window}>(a)"), 28)


def test_a_bias_that_masks_a_class_has_no_scale():
    text = "g (float[8,32] x) => (float[8,4] y) { h = Gemm(x, w, bias) y = Softmax(h) }"
    model = network(text, w=(32, 4), bias=np.array([0, 1, -np.inf, 0]))
    trace = quantized(model, 30, activations="static")
    assert "bias holds infinity" in trace.quantization.layers[0].reason


@pytest.mark.parametrize(
    ("node", "x", "weight", "loud", "y"),
    [
        ("ConvTranspose<group = 8>(x, w)", "1,8,6,6", (8, 1, 3, 3), (8, 1, 1, 1), "1,8,8,8"),
        ("MatMul(w, x)", "8,8", (8, 8), (8, 1), "8,8"),
        ("MatMul(x, w)", "8,8", (2, 8, 8), (8,), "2,8,8"),
        ("Gemm<transA = 1, transB = 1>(w, x)", "8,8", (8, 8), (8,), "8,8"),
    ],
)
def test_a_loud_output_channel_has_a_scale_of_its_own(node, x, weight, loud, y):
    gains = np.array([1000] + [1] * 7)
    model = network(
        f"g (float[{x}] x) => (float[{y}] y) {{ h = {node} y = Div(h, gains) }}",
        w=np.random.default_rng(1).normal(size=weight) * gains.reshape(loud),
        gains=gains.reshape((8, 1, 1) if "Conv" in node else (8,) if "(x" in node else (8, 1)),
    )
    quantized(model, 35, level="none")


@pytest.mark.parametrize("weight", ["v", "w"])
def test_a_state_that_is_zero_in_every_sample_is_not_rounded_to_zero(weight):
    model = network(
        f"""g (float[8,4,5,5] x, float[8,4,5,5] state) => (float[8,4,5,5] y) {{
            a = Conv(x, w) b = Conv(state, {weight}) h = Add(a, b) c = Conv(h, u) y = Neg(c) }}""",
        **dict.fromkeys("uvw", (4, 4, 1, 1)),
    )
    first_steps = [feed | {"state": 0 * feed["state"]} for feed in samples(model, 12)]
    trace = quantized(model, 10, calibration=first_steps)
    assert "zero on every sample" in trace.steps[-1].refusals[0].reason
