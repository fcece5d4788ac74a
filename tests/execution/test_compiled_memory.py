import numpy as np

import passlens
from tests.models import text_model

NETWORK = """
g (float[N,64] x, float[64,512] a, float[512,96] b) => (float[N,96] y, float[N,512] h) {
  p = MatMul(x, a)  q = Tanh(p)  r = MatMul(q, b)  s = Relu(r)  y = Identity(s)
  t = MatMul(x, a)  h = Mul(t, q)
}"""


def test_later_runs_reuse_memory_but_never_that_of_a_result():
    rng = np.random.default_rng(0)
    model = text_model(NETWORK)
    session, reference = (
        passlens.InferenceSession(model, options={"kernels": k}) for k in ("compiled", "numpy")
    )
    weights = {"a": rng.random((64, 512), np.float32), "b": rng.random((512, 96), np.float32)}
    feeds = [{"x": rng.random((n, 64), np.float32), **weights} for n in (40, 40, 300, 30, 40, 300)]
    kept = [session.run(None, given) for given in feeds]
    for given, results in zip(feeds, kept, strict=True):
        for actual, expected in zip(results, reference.run(None, given), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5)
            assert actual.base is None or actual.base.nbytes < 2 * actual.nbytes
