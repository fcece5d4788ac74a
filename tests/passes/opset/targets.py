"""Takes a small model to a target, with onnxruntime and onnx's full checker as the judges."""

import numpy as np
import onnx
import onnxruntime

import passlens


def parse(opset, graph, functions=""):
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    return onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> g {graph} {functions}"
    )


def run(proto, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, feeds)


def random_feeds(proto, **given):
    """`given` has the sizes of symbolic dimensions, and the inputs that must not be random."""
    random, feeds = np.random.default_rng(0), {}
    for value in proto.graph.input:
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if value.name in given:
            feeds[value.name] = np.array(given[value.name], dtype)
            continue
        shape = [given.get(dim.dim_param, dim.dim_value or 3) for dim in tensor.shape.dim]
        values = (
            random.normal(size=shape)
            if dtype.kind == "f"
            else random.integers(0, 2 if dtype.kind == "b" else 4, shape)
        )
        feeds[value.name] = np.asarray(values, dtype)
    return feeds


def assert_same(proto, given=None, level="none", **target):
    result = passlens.optimize(proto, level, **target).model
    onnx.checker.check_model(after := result.to_proto(), full_check=True)
    feeds = random_feeds(proto, **(given or {}))
    for actual, expected in zip(run(after, feeds), run(proto, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)
    return result
