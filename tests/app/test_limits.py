import subprocess
import sys
import zipfile

import numpy as np
import pytest
from onnx import helper

import passlens
from passlens.runtime.operators.problems import find_problems
from tests.models import text_model

MEMORY_CAP = 3 * 2**30
TERABYTES = "<int64[2] s = {1000000, 1000000}>"


def capped(*args, **variables):
    """Run a command in a process that cannot take more than the cap."""
    if sys.platform != "linux":
        pytest.skip("Only Linux enforces a cap on the address space.")
    import resource

    return subprocess.run(
        [sys.executable, "-m", "passlens", *map(str, args)],
        capture_output=True,
        text=True,
        env={"OPENBLAS_NUM_THREADS": "1", **variables},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
    )


@pytest.mark.parametrize(
    "body",
    [
        f"(float[1] x) => (float[?,?] y) {TERABYTES} {{ y = Expand(x, s) }}",
        f"(float[1] x) => (float[?,?] y) {TERABYTES} {{ y = ConstantOfShape(s) }}",
        "(float[1000000,1] a, float[1,1000000] b) => (float[?,?] y) { y = Add(a, b) }",
        "(float[1000000,1] a, float[1,1000000] b) => (float[?,?] y) { y = MatMul(a, b) }",
    ],
)
def test_a_huge_tensor_is_refused_before_it_is_allocated(body, tmp_path):
    text_model(f"g {body}").save(path := tmp_path / "m.onnx")
    result = capped("run", path, "--level", "extended")
    assert result.returncode == 2
    assert "PASSLENS_MAX_TENSOR_MB" in result.stderr


def test_a_zip_bomb_is_refused_before_it_is_unpacked(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "m.zip", "w") as archive:
        archive.writestr("m.onnx", b"x")
        archive.filelist[0].file_size = 2**40
    result = capped("inspect", path)
    assert result.returncode == 2
    assert "PASSLENS_MAX_UNZIPPED_MB" in result.stderr


def test_an_endless_loop_ends_at_the_time_limit(tmp_path):
    text_model("""g (float[1] x) => (float[1] y) <bool go = {1}> {
        y = Loop("", go, x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) {
            d = Identity(c)  e = Neg(a) }> }""").save(path := tmp_path / "m.onnx")
    result = capped("run", path, PASSLENS_MAX_RUN_SECONDS="0.2")
    assert result.returncode == 2
    assert "PASSLENS_MAX_RUN_SECONDS" in result.stderr
    assert "Not checked" in capped("optimize", path, PASSLENS_MAX_RUN_SECONDS="0.2").stdout


def test_a_chain_of_100000_nodes_in_reverse_order_hits_no_recursion_limit():
    count, ops = 100_000, ("Sin", "Identity", "Cos", "Tanh")
    nodes = [helper.make_node(ops[n % 4], [f"v{n}"], [f"v{n + 1}"]) for n in range(count)]
    x, y = (helper.make_tensor_value_info(f"v{n}", 1, [2]) for n in (0, count))
    graph = helper.make_graph(nodes[::-1], "chain", [x], [y])
    model = passlens.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]))
    assert "out of order" in find_problems(model)[0].message

    result = passlens.optimize(model).model
    assert result.op_counts().total() == 75_000
    expected = feed = np.float32([1, 2])
    for _ in range(count // 4):
        expected = np.tanh(np.cos(np.sin(expected)))
    (actual,) = passlens.InferenceSession(result).run(None, {"v0": feed})
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
