"""Models of one node, and their comparison with onnxruntime."""

import itertools

import numpy as np
import onnx
import pytest

import passlens
from passlens.runtime.execution.session import Session
from tests.oracle import assert_same_outputs, run_onnxruntime


def floats(*shape, dtype=np.float32):
    """The same for the same shape, whichever tests run."""
    return np.asarray(np.random.default_rng([len(shape), *shape]).normal(size=shape), dtype)


def f32(values):
    return np.array(values, np.float32)


def i64(values):
    return np.array(values, np.int64)


def strings(values):
    return np.array(values, object)


def each(**choices):
    """Every combination, as keyword arguments."""
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def build(op, opset, *inputs, outputs=1, **attributes):
    """A model and its feeds. An input of None is omitted."""
    domain, _, op_type = op.rpartition(".")
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    feeds = {name: np.array(value) for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{at}" for at in range(outputs)]
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            attributes[name] = onnx.numpy_helper.from_array(value)
    declared = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
        )
        for name, value in feeds.items()
    ]
    node = onnx.helper.make_node(op_type, names, results, domain=domain, **attributes)
    graph = onnx.helper.make_graph(
        [node], "one", declared, [onnx.ValueInfoProto(name=name) for name in results]
    )
    opsets = [onnx.helper.make_opsetid(*pair) for pair in ({"": 18} | {domain: opset}).items()]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def run(op, opset, *inputs, **attributes):
    model, feeds = build(op, opset, *inputs, **attributes)
    results = Session(passlens.load(model)).run(None, feeds)
    return results[0] if len(results) == 1 else results


def case(op, opset, *inputs, **attributes):
    return pytest.param((op, opset, inputs, attributes), id=f"{op}-{opset}")


def assert_agrees_with_onnxruntime(description):
    op, opset, inputs, attributes = description
    model, feeds = build(op, opset, *inputs, **attributes)
    expected = run_onnxruntime(model, feeds)
    session = Session(passlens.load(model))
    for order in "CF":
        arranged = {name: np.array(value, order=order) for name, value in feeds.items()}
        for value in arranged.values():
            value.flags.writeable = False
        assert_same_outputs(expected, session.run(None, arranged))
