"""Products of floats with weights of a few bits."""

import ml_dtypes
import numpy as np
import pytest

from tests.kernels.compiled.harness import any_view, floats, node, with_specials
from tests.kernels.compiled.quantized import SIZES, any_bytes, any_scales, pick


def any_input(rng, depth, leading=((), (1, 1), (2, 3), (53,))):
    x = floats(rng, *pick(rng, leading), depth)
    x[..., :16] *= rng.integers(2)
    return any_view(rng, with_specials(rng, x) if rng.random() < 0.25 else x)


def n_bits(rng, depth, columns, bits=4, block_size=32, **attributes):
    """Its attributes, and its weights with both kinds of zero points."""
    blocks = -(-depth // block_size)
    tensors = {
        "w": any_bytes(rng, columns, blocks, block_size * bits // 8, dtype=np.uint8),
        "s": any_view(rng, floats(rng, *pick(rng, [(columns, blocks), (columns * blocks,)]))),
        "z": any_bytes(rng, columns, -(-blocks * bits // 8), dtype=np.uint8),
        "f": any_scales(rng, 2, columns, blocks),
        "b": floats(rng, columns),
    }
    return {"K": depth, "N": columns, "bits": bits, "block_size": block_size, **attributes}, tensors


@pytest.mark.parametrize(
    ("bits", "block_size", "level", "names"),
    [
        (4, 32, 4, "x w s"),
        (4, 16, 4, "x w s z _ b"),
        (4, 128, 0, "x w s _ _ b"),
        (2, 64, 4, "x w s z"),
        (2, 16, 4, "x w s f"),
        (8, 64, 4, "x w s z"),
    ],
)
def test_matmul_n_bits(integer_bench, bits, block_size, level, names):
    rng = np.random.default_rng(bits + block_size)
    for _ in range(6):
        depth, columns = pick(rng, [1, 31, 64, 200]), pick(rng, SIZES)
        attributes, tensors = n_bits(rng, depth, columns, bits, block_size, accuracy_level=level)
        x, product = (
            any_input(rng, depth),
            node("com.microsoft.MatMulNBits", names, "p", **attributes),
        )
        integer_bench.check([product], {"x": x, **tensors})
        inputs = {"x": x, "r": floats(rng, *x.shape[:-1], columns)}
        nodes = [product, node("Add", "p r", "q"), node(pick(rng, ["Relu", "HardSwish"]), "q")]
        integer_bench.check(nodes, inputs, tensors, steps=1)


@pytest.mark.parametrize(("level", "block_size", "z"), [(0, 48, "z"), (0, 256, "_"), (4, 32, "_")])
def test_matmul_n_bits_in_many_tasks(bench, level, block_size, z):
    rng = np.random.default_rng(4)
    attributes, tensors = n_bits(rng, 300, 150, 4, block_size, accuracy_level=level)
    product = node("com.microsoft.MatMulNBits", f"x w s {z} _ b", "p", **attributes)
    inputs = {"x": floats(rng, 270, 300), "r": floats(rng, 270, 150)}
    bench.check([product, node("Add", "p r", "q"), node("Relu", "q")], inputs, tensors, steps=1)


def test_the_largest_codes_and_inputs_do_not_saturate(integer_bench):
    attributes, _ = n_bits(np.random.default_rng(0), 64, 4200, accuracy_level=4)
    weights = {"w": np.full((4200, 2, 16), 255, np.uint8), "s": np.ones((4200, 2), np.float32)}
    x = np.array([[127] * 64, [-127] * 64], np.float32)
    product = node("com.microsoft.MatMulNBits", "x w s", **attributes)
    (y,) = integer_bench.check([product], {"x": x}, weights, tolerance=0)
    assert (y == 64 * 7 * x[:, :1]).all()


def test_matmul_n_bits_leaves_the_rest_to_the_reference(bench):
    rng = np.random.default_rng(1)
    attributes, tensors = n_bits(rng, 64, 5)
    product, x = node("com.microsoft.MatMulNBits", "x w s z", **attributes), floats(rng, 2, 64)
    bench.check([product], {"x": x[:0]}, tensors, compiled=False)
    shuffled = node("com.microsoft.MatMulNBits", "x w s z g", **attributes)
    bench.check([shuffled], {"x": x, "g": np.arange(64) % 2}, tensors, compiled=False)
    bench.check_error([product], {"x": x[:, 1:]}, tensors)
    for name in "wsz":
        bench.check_error([product], {"x": x}, tensors | {name: tensors[name][1:]})


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
def test_a_product_with_dequantized_weights(bench, dtype):
    rng, limits = np.random.default_rng(2), ml_dtypes.iinfo(dtype)
    for _ in range(10):
        depth, columns, transposed = pick(rng, [35, 64]), pick(rng, SIZES), int(rng.integers(2))
        blocked = {"axis": transposed, "block_size": 32}
        whole = {"axis": 1 - transposed}
        shape, attributes = pick(rng, [((2, columns), blocked)] * 2 + [((columns,), whole)])
        w, z = (rng.integers(limits.min, limits.max + 1, s) for s in ((depth, columns), shape))
        tensors = {"w": w.astype(dtype), "z": z.astype(dtype), "s": floats(rng, *shape)}
        tensors = {name: x.T if transposed else x for name, x in tensors.items()}
        tensors["b"] = floats(rng, columns)
        nodes = [node("DequantizeLinear", pick(rng, ["w s", "w s z"]), "W", **attributes)]
        if transposed:
            x, nodes = (
                any_input(rng, depth, [(1,), (5,)]),
                [*nodes, node("Gemm", "x W b", transB=1)],
            )
        else:
            x, nodes = (
                any_input(rng, depth),
                [*nodes, node("MatMul", "x W", "p"), node("Add", "p b")],
            )
        bench.check(nodes, {"x": x}, tensors, steps=1)


@pytest.mark.parametrize(("axis", "block_size", "shape"), [(1, 16, (32, 2)), (0, 8, (4, 32))])
def test_other_blocks_are_dequantized_first(bench, axis, block_size, shape):
    rng = np.random.default_rng(3)
    tensors = {"w": any_bytes(rng, 32, 32), "s": floats(rng, *shape)}
    dequantize = node("DequantizeLinear", "w s", "W", axis=axis, block_size=block_size)
    bench.check([dequantize, node("MatMul", "x W")], {"x": floats(rng, 3, 32)}, tensors, steps=2)
