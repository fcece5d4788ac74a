"""Where rounding is magnified, a fused operator stays about as exact as its parts."""

import numpy as np
import pytest

import passlens
from passlens.runtime.formats.text import parse_model
from tests.oracle import run_onnxruntime


@pytest.mark.parametrize(
    ("length", "fused"), [("T", "InstanceNormalization"), (400, "LayerNormalization")]
)
def test_normalizing_a_nearly_constant_input(length, fused):
    model = parse_model(f"""<ir_version: 10, opset_import: ["" : 17]>
        g (float[N,2,{length}] x) => (float[N,2,{length}] y) <float eps = {{0.00001}}> {{
          m = ReduceMean<axes = [2]>(x)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean<axes = [2]>(q)
          e = Add(v, eps)  r = Sqrt(e)  y = Div(d, r)
        }}""")
    result = passlens.optimize(model).model
    assert result.op_counts() == {fused: 1}
    x = np.random.default_rng(0).normal(100, 0.01, (50, 2, 400)).astype(np.float32)
    wide = x.astype(np.float64)
    exact = (wide - wide.mean(2, keepdims=True)) / np.sqrt(wide.var(2, keepdims=True) + 1e-5)
    before, after = (abs(run_onnxruntime(m, {"x": x})[0] - exact).max() for m in (model, result))
    assert after < 4 * before
