import numpy as np
import pytest

from passlens.runtime.kernels.compiled import layouts
from tests.kernels.compiled.harness import any_view, floats, node, with_specials


@pytest.fixture(autouse=True)
def copy_small_arrays_too(monkeypatch):
    monkeypatch.setattr(layouts, "_FEW", 8)
    monkeypatch.setattr(layouts, "_BLOCK", 512)


def test_concat(bench):
    rng = np.random.default_rng(0)
    for _ in range(40):
        shape = rng.choice([1, 3, 9, 17, 40], rank := rng.integers(1, 5))
        axis, inputs = int(rng.integers(-rank, rank)), {}
        for name in "abc":
            shape[axis] = rng.choice([1, 5, 33])
            inputs[name] = any_view(rng, with_specials(rng, floats(rng, *shape)))
        bench.check([node("Concat", "a b c", axis=axis)], inputs, compiled=None, tolerance=0)
    assert bench.launches > 80


def test_reshape_of_a_transposed_array(bench):
    rng = np.random.default_rng(1)
    for _ in range(40):
        x = floats(rng, *rng.choice([1, 2, 7, 16, 35], rng.integers(2, 5)))
        nodes = [node("Transpose", "x", "t", perm=tuple(rng.permutation(x.ndim).tolist()))]
        inputs = {"x": any_view(rng, x), "shape": np.array([1, -1])}
        bench.check([*nodes, node("Reshape", "t shape")], inputs, compiled=None, tolerance=0)
    assert bench.launches > 20


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(bench, mode):
    rng = np.random.default_rng(2)
    for case in range(20):
        x = floats(rng, 2, rng.choice([1, 3, 20]), *rng.integers(4, 20, rng.integers(1, 3)))
        scales = np.float32([1, 1, *rng.choice([0.3, 0.5, 1.7, 2, 4], x.ndim - 2)])
        how = ["half_pixel", "align_corners", "asymmetric"][case % 3]
        attributes = {"coordinate_transformation_mode": how, "antialias": case % 2}
        inputs = {"x": any_view(rng, x if case % 4 else with_specials(rng, x)), "scales": scales}
        bench.check([node("Resize", "x _ scales", mode=mode, **attributes)], inputs)
