"""Small models that several editing tests use."""

import json
from pathlib import Path

import numpy as np
import onnx

import passlens
from passlens.runtime.editing.text import editable_text
from tests.models import text_model
from tests.oracle import run_onnxruntime

CASES = Path(__file__).parent / "cases"


def case(name):
    return passlens.Editor(CASES / f"{name}.onnxtxt")


def model(text, opset=18, ir_version=8, domains=()):
    return text_model(text, opset, ir_version=ir_version, domains=domains)


def editor(text, **header):
    return passlens.Editor(model(text, **header))


def version_1(folder):
    """A recipe of version 1, in which a text edit of CHAIN holds all of the text."""
    step = {"edit": "set_text", "text": editable_text(model(CHAIN)).replace("Neg", "Abs")}
    path = folder / "old.json"
    path.write_text(json.dumps({"format": "passlens-recipe", "version": 1, "steps": [step]}))
    return path


def result(editing, **feeds):
    """The first output by onnxruntime, once onnx's checker has accepted the model."""
    onnx.checker.check_model(editing.model.to_proto(), full_check=True)
    declared = {value.name: value.type.dtype for value in editing.model.graph.inputs}
    arrays = {name: np.asarray(values, declared[name]) for name, values in feeds.items()}
    return run_onnxruntime(editing.model, arrays)[0].tolist()


CHAIN = """
chain (float[n,2] x) => (float[n,2] y) <float[2] w = {10, 20}, float[n,2] a, float[n,2] b> {
  [leak] a = LeakyRelu <alpha = 0.5> (x)
  [shift] b = Add (w, a)
  y = Neg (b)
}"""
RETRAINED = CHAIN.replace("10, 20", "1, 2")

BRANCHES = """
branches (float[2] x, bool flag) => (float[2] y) <float[2] w = {1, 2}> {
  outer = Abs (x)
  [choice] y = If (flag) <
    then_branch = a () => (float[2] r) { t = Add (outer, w) r = LeakyRelu <alpha = 0.5> (t) },
    else_branch = b () => (float[2] r) { t = Neg (x) r = Relu (t) }
  >
}"""

LOOP = """
loop (float[2] x, int64 count) => (float[2] y) {
  y = Loop (count, "", x) <body = b (int64 i, bool go, float[2] sum) => (bool on, float[2] next) {
    on = Identity (go)
    two = Constant <value = float {2}> ()
    next = Mul (sum, two)
  }>
}"""

OLD = """
old (float[1,2,2] x, int64[2] shape, float[4,2] w) => (float[1,2] y)
<int64[2] shape = {1, 4}, float[4,2] w = {1, 0, 0, 1, 1, 0, 0, 1}> {
  flat = Reshape (x, shape)
  y = MatMul (flat, w)
}"""
