"""Small graphs that the tests of sessions and of plans share."""

import numpy as np

from passlens.runtime.execution.session import Session
from passlens.runtime.formats.text import parse_model

HEADER = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>\n'
LOCAL = '<domain: "local", opset_import: ["" : 21, "local" : 1]>\n'
ADD = "g (float[n,2] a, float[n,2] b) => (float[n,2] c, float[n,2] d) {c = Add(a, b) d = Neg(c)}"
LOOP = """g (int64 n, float[2] x) => (float[2] y, float[?,2] all) {
    y, all = Loop(n, , x) <body = b (int64 i, bool go, float[2] s) =>
        (bool again, float[2] t, float[2] seen) {again = Identity(go) t = Add(s, x) seen = Neg(t)}>
}"""
FOREVER = {"n": np.array(2**62), "x": np.ones(2, np.float32)}
ONES = np.ones((3, 2), np.float32)


def session(text, **keywords):
    return Session(parse_model(HEADER + text), **keywords)
