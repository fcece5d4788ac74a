"""onnxruntime as the independent judge: the runtime and the folder share their kernels."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime

import passlens
from passlens.runtime.inputs.generation import generate_inputs, symbolic_dims

RunFailure = onnxruntime.capi.onnxruntime_pybind11_state.Fail
TOLERANCE_BY_ITEMSIZE = {2: 2e-2, 4: 1e-4, 8: 1e-9}


def run_onnxruntime(model, feeds):
    return open_onnxruntime(model)(feeds)


def open_onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    data = passlens.load(model).to_proto().SerializeToString()
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    return lambda feeds: session.run(None, dict(feeds))


def assert_same_outputs(expected, actual):
    for want, got in zip(expected, actual, strict=True):
        if isinstance(want, list):
            assert_same_outputs(want, got)
            continue
        want, got = np.asarray(want), np.asarray(got)
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        if want.dtype.kind == "f":
            tolerance = TOLERANCE_BY_ITEMSIZE[want.itemsize]
            scale = max(float(np.abs(want[np.isfinite(want)]).max(initial=0)), 0.01)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(got, want)


def assert_equivalent(before, after, feeds=None):
    """`after` is valid, keeps the interface, and gives the same outputs in onnxruntime."""
    before, after = passlens.load(before), passlens.load(after)
    onnx.checker.check_model(after.to_proto(), full_check=True)
    assert after.graph.inputs == before.graph.inputs
    assert [v.name for v in after.graph.outputs] == [v.name for v in before.graph.outputs]
    if feeds is None:
        names = symbolic_dims(before)
        feeds = [generate_inputs(before, dict.fromkeys(names, size), size) for size in (1, 3)]
    for feed in [feeds] if isinstance(feeds, dict) else feeds:
        assert_same_outputs(run_onnxruntime(before, feed), run_onnxruntime(after, feed))
