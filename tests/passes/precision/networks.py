"""Small models with random weights, and onnxruntime as the judge of their quantized forms."""

from collections import Counter
from dataclasses import replace

import numpy as np
import onnx

from passlens.runtime.graph.tensor import Tensor
from passlens.runtime.inputs.generation import generate_inputs
from tests.models import text_model
from tests.oracle import onnxruntime


def network(text, opset=18, dtype="f", **weights):
    """Each weight is an array, or the shape of a random one."""
    rng, model = np.random.default_rng(0), text_model(text, opset, domains=())
    stored = dict(model.graph.initializers)
    for name, given in weights.items():
        values = rng.normal(0, 0.3, given) if isinstance(given, tuple) else given
        stored[name] = Tensor.of(np.asarray(values, dtype))
    return replace(model, graph=replace(model.graph, initializers=stored))


def perceptron(**weights):
    return network(
        """g (float[n,32] x) => (float[n,10] logits) {
            ["/body/first/MatMul"] a = MatMul(x, w1) ar = Relu(a)
            ["/body/second/MatMul"] b = MatMul(ar, w2) br = Relu(b)
            ["/head/MatMul"] c = MatMul(br, w3)
            ["/head/Add"] logits = Add(c, bias)
        }""",
        **{"w1": (32, 64), "w2": (64, 48), "w3": (48, 10), "bias": (10,)} | weights,
    )


def residual_network(**weights):
    shapes = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1)}
    return network(
        """g (float[n,3,12,12] x) => (float[n,5] y) <float low = {0}, float high = {6}> {
            [stem] a = Conv<pads = [1,1,1,1]>(x, w1, b1) ar = Relu(a)
            p = MaxPool<kernel_shape = [2,2], strides = [2,2]>(ar)
            [depthwise] b = Conv<pads = [1,1,1,1], group = 8>(p, w2) bc = Clip(b, low, high)
            [pointwise] c = Conv(bc, w3) sum = Add(c, p) sr = Relu(sum)
            [grouped] d = Conv<group = 2>(sr, w4)
            pooled = GlobalAveragePool(d) flat = Flatten(pooled)
            [head] y = Gemm<transB = 1, beta = 0.5>(flat, w5, b5)
        }""",
        **shapes | {"w4": (12, 4, 3, 3), "w5": (5, 12), "b5": (5,)} | weights,
    )


def samples(model, count=8, start=0, **dims):
    return [generate_inputs(model, dims, seed) for seed in range(start, start + count)]


def deployed(model, save_to="", level="ALL"):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.optimized_model_filepath = str(save_to)
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level}")
    return onnxruntime.InferenceSession(model.to_proto().SerializeToString(), options)


def deployed_ops(model, folder):
    deployed(model, folder / "deployed.onnx", "EXTENDED")
    return Counter(node.op_type for node in onnx.load(folder / "deployed.onnx").graph.node)


def sqnr(original, model, feeds):
    """Of the first output. `model` must also be valid, with the same inputs and outputs."""
    onnx.checker.check_model(model.to_proto(), full_check=True)
    assert model.graph.inputs == original.graph.inputs
    assert model.graph.outputs == original.graph.outputs
    expected, actual = (
        np.concatenate([session.run(None, feed)[0].ravel() for feed in feeds]).astype("d")
        for session in map(deployed, (original, model))
    )
    return 10 * np.log10(np.square(expected).sum() / np.square(actual - expected).sum())


def stored(model, dtype, least=64):
    """The large initializers of one type."""
    tensors = (t for _, graph in model.graph.scopes() for t in graph.initializers.values())
    return [t.array for t in tensors if t.array.dtype == dtype and t.size >= least]
