import numpy as np
import pytest

from tests.execution.sessions import LOCAL, session
from tests.oracle import assert_same_outputs


def test_results_share_memory_with_nothing():
    aliases = session(
        "g (float[2] x) => (float[2] x, float[2] i, float[2] w, float[2] n, float[2] m)"
        "<float[2] w = {1, 2}> {i = Identity(x) n = Neg(x) m = Identity(n)}"
    )
    x = np.float32([3, 4])
    for result in aliases.run(None, {"x": x}):
        assert result.all()
        result[:] = 0
    assert [y[0] for y in aliases.run(None, {"x": x})] == [3, 3, 1, -3, -3]


@pytest.mark.parametrize("seed", range(60))
def test_working_in_place_never_changes_a_result(seed):
    """Random graphs of views, of kernels that overwrite, and of branches that pass values on."""
    rng = np.random.default_rng(seed)
    forms = [
        *("Add({}, {})", "Sub({}, {})", "Mul({}, {})", "MatMul({}, eye)", "Sum({}, {})"),
        *("Relu({})", "Erf({})", "Softmax({})", "Neg({})", "LayerNormalization({}, row)"),
        *("Transpose({})", "Identity({})", "Cast<to = 1>({})", "Reshape({}, shape)", "Max({})"),
        *("Expand({}, shape)", "Dropout({})", "Clip({})", "Concat<axis = 0>({})", "local.Same({})"),
        "If(yes) <then_branch = t () => (float[4,4] p) {{p = Identity({})}},"
        "else_branch = e () => (float[4,4] q) {{q = Neg({})}}>",
    ]
    names, lines = ["x"], []
    for at in range(25):
        lines.append(f"v{at} = " + rng.choice(forms).format(*rng.choice(names[-4:], 2)))
        names.append(f"v{at}")
    outputs = ", ".join(f"float[4,4] {name}" for name in (*rng.choice(names[1:-1], 1), names[-1]))
    weights = "<float[4] row = {1, 2, 3, 4}, int64[2] shape = {4, 4}, bool yes = {1}>"
    body = "eye = EyeLike(x)\n" + "\n".join(lines)
    same = LOCAL + "Same (a) => (b) {b = Identity(a)}"
    graph = session(f"g (float[4,4] x) => ({outputs}) {weights} {{{body}}}\n{same}")
    x = rng.normal(size=(4, 4)).astype(np.float32)
    x.flags.writeable = False
    careful = graph.observe({"x": x}, lambda *step: None)
    assert_same_outputs(careful, graph.run(None, {"x": x}))


def test_a_chain_reuses_one_buffer():
    chain = session(
        "g (float[n] x) => (float[n] y)"
        "{a = Add(x, x) b = Relu(a) i = Identity(b) c = Mul(x, i) y = Erf(c)}"
    )
    feeds = {"x": np.ones(100_000, np.float32)}
    assert [step.live_bytes for step in chain.profile(feeds)] == [400_000] * 5
