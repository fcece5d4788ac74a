"""One node of com.microsoft, judged by onnxruntime: its results, and the shapes inferred for it."""

from itertools import starmap

import numpy as np
import onnx
import pytest

import passlens
from passlens.runtime.execution.session import Session
from passlens.runtime.operators.problems import find_problems
from passlens.runtime.operators.shapes.model_types import infer_types
from tests.kernels.single_node import build
from tests.oracle import assert_same_outputs, run_onnxruntime


def normal(seed, *shape, dtype=np.float32):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def steps(seed, *shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape, dtype)


def i32(values):
    return np.array(values, np.int32)


def case(op, *inputs, **attributes):
    described = ",".join(f"{name}={value}" for name, value in attributes.items())
    return pytest.param((op, inputs, attributes), id=f"{op}-{described}")


def model_of(op, *inputs, **attributes):
    """The inputs are constants, as weights are: onnxruntime takes other paths for those fed.

    A name that starts with a dot is of the default domain.
    """
    name, opset = (op[1:], 14) if op.startswith(".") else (f"com.microsoft.{op}", 1)
    model, feeds = build(name, opset, *inputs, outputs=attributes.pop("outputs", 1))
    model.graph.node[0].attribute.extend(starmap(onnx.helper.make_attribute, attributes.items()))
    for value in model.graph.input[:]:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(feeds.pop(value.name), value.name)
        )
    del model.graph.input[:]
    return passlens.load(model), feeds


def run(op, *inputs, **attributes):
    model, feeds = model_of(op, *inputs, **attributes)
    return Session(model).run(None, feeds)


def assert_agrees(description):
    op, inputs, attributes = description
    model, feeds = model_of(op, *inputs, **attributes)
    expected = run_onnxruntime(model, feeds)
    assert_same_outputs(expected, Session(model).run(None, feeds))
    types = infer_types(model)[()]
    for output, result in zip(model.graph.outputs, expected, strict=True):
        assert (types[output.name].dtype, types[output.name].shape) == (result.dtype, result.shape)
    assert [p.message for p in find_problems(model) if p.kind != "checker"] == []
