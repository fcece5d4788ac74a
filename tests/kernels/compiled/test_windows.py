import numpy as np
import pytest

from passlens.runtime.kernels.compiled import convolution
from passlens.runtime.kernels.sliding_windows import Window, slide
from tests.kernels.compiled.harness import any_view, floats, node, with_specials

CHANNELS = [1, 3, 8, 17, 32, 40, 70]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def any_window(rng, rank):
    """Sizes of an image, of a kernel that fits it, and the attributes."""
    kernel, strides, dilations = (rng.integers(1, top, rank).tolist() for top in (5, 4, 3))
    sizes = [(k - 1) * d + int(rng.integers(1, 12)) for k, d in zip(kernel, dilations, strict=True)]
    pads = [int(rng.integers(k)) for k in kernel * 2]
    attributes = {"strides": tuple(strides), "dilations": tuple(dilations), "pads": tuple(pads)}
    return sizes, kernel, attributes


def any_image(rng, channels, sizes):
    x = floats(rng, pick(rng, [1, 1, 3]), channels, *sizes)
    return any_view(rng, with_specials(rng, x) if rng.random() < 0.25 else x)


def check_with_any_epilogue(bench, rng, op, x, w, filters, attributes):
    tensors = {"w": any_view(rng, w), "b": floats(rng, filters)}
    head = node(op, pick(rng, ["x w", "x w b"]), "p", **attributes)
    (p,) = bench.check([head], {"x": x, **tensors})
    tensors["c"] = floats(rng, filters, *[1] * (x.ndim - 2))
    inputs = {"x": x, "r": any_view(rng, floats(rng, *p.shape))}
    last = node(pick(rng, ["Relu", "HardSwish", "LeakyRelu"]), "s")
    nodes = [head, node("Add", "p c", "q"), node("Add", "r q", "s"), last]
    bench.check(nodes, inputs, tensors, steps=1)


def test_conv(bench):
    rng = np.random.default_rng(0)
    for _ in range(50):
        sizes, kernel, attributes = any_window(rng, pick(rng, [1, 2, 2]))
        groups, depth, filters = pick(rng, [1, 1, 2, 3]), pick(rng, CHANNELS), pick(rng, CHANNELS)
        x, w = any_image(rng, groups * depth, sizes), floats(rng, groups * filters, depth, *kernel)
        check_with_any_epilogue(bench, rng, "Conv", x, w, len(w), attributes | {"group": groups})


def test_depthwise_conv(bench):
    rng = np.random.default_rng(1)
    for _ in range(40):
        sizes, kernel, attributes = any_window(rng, pick(rng, [1, 2, 2]))
        groups = pick(rng, CHANNELS[1:])
        x, w = any_image(rng, groups, sizes), floats(rng, groups, 1, *kernel)
        check_with_any_epilogue(bench, rng, "Conv", x, w, groups, attributes | {"group": groups})


def test_conv_transpose(bench):
    rng = np.random.default_rng(2)
    for _ in range(40):
        sizes, kernel, attributes = any_window(rng, rank := pick(rng, [1, 2]))
        groups, depth, filters = pick(rng, [1, 1, 2]), pick(rng, CHANNELS), pick(rng, CHANNELS[:5])
        x, w = any_image(rng, groups * depth, sizes), floats(rng, groups * depth, filters, *kernel)
        extra = tuple(int(rng.integers(attributes["strides"][at])) for at in range(rank))
        attributes |= {"group": groups, "output_padding": extra}
        check_with_any_epilogue(bench, rng, "ConvTranspose", x, w, groups * filters, attributes)


@pytest.mark.parametrize(("depth", "kernel", "stride"), [(450, 2, 1), (100, 3, 2), (3, 7, 2)])
def test_a_conv_of_many_blocks(bench, depth, kernel, stride):
    rng = np.random.default_rng(3)
    x, w = floats(rng, 1, depth, 37, 35), floats(rng, 150, depth, kernel, kernel)
    attributes = {"auto_pad": "SAME_LOWER", "strides": (stride, stride)}
    check_with_any_epilogue(bench, rng, "Conv", x, w, len(w), attributes)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pooling(bench, op):
    rng = np.random.default_rng(4)
    for _ in range(50):
        sizes, kernel, attributes = any_window(rng, pick(rng, [1, 2, 2]))
        attributes |= {"kernel_shape": tuple(kernel), "ceil_mode": pick(rng, [0, 1])}
        attributes |= {"count_include_pad": pick(rng, [0, 1])} if op == "AveragePool" else {}
        bench.check(
            [node(op, "x", **attributes)], {"x": any_image(rng, pick(rng, CHANNELS), sizes)}
        )


@pytest.mark.parametrize("shape", [(0, 2, 4, 4), (1, 2, 3, 3, 3)])
def test_an_empty_batch_and_a_volume_are_left_to_numpy(bench, shape):
    inputs = {"x": np.ones(shape, np.float32), "w": np.ones((3, 2, *shape[2:]), np.float32)}
    bench.check([node("Conv", "x w")], inputs, compiled=False)


@pytest.mark.parametrize("tile", [2, 4])
def test_winograd(bench, tile, monkeypatch):
    monkeypatch.setattr(convolution, "best_tile", lambda *_: tile)
    rng = np.random.default_rng(5)
    for sizes in [(3, 3), (4, 9), (14, 14), (7, 30), (41, 33), (5, 3), (8, 8), (13, 6)]:
        depth, filters = pick(rng, CHANNELS), pick(rng, [*CHANNELS, 150])
        x, w = any_image(rng, depth, sizes), floats(rng, filters, depth, 3, 3)
        pads = tuple(rng.integers(3, size=4).tolist())
        check_with_any_epilogue(bench, rng, "Conv", x, w, filters, {"pads": pads})


def test_winograd_is_chosen_for_large_images_and_keeps_a_nan_to_its_own_windows(bench):
    rng = np.random.default_rng(6)
    x, w = floats(rng, 1, 64, 24, 24), floats(rng, 64, 64, 3, 3)
    assert convolution.best_tile(bench.cpu, x, w, slide((24, 24), (3, 3), Window())) == 4
    x[0, 5, 9, 9] = np.nan
    (y,) = bench.check([node("Conv", "x w")], {"x": x}, {"w": w})
    assert np.isnan(y).sum() == 9 * 64
