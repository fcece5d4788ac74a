"""How near each heavy compiled kernel comes to the most that one core can multiply and add.

The peak is that of a loop of independent multiply-adds in registers, written in the same layer as
the kernels: the best of its turns between the kernel's. A kernel's time is the median of its step
in a one-node model with constant weights, on channels-last input.

Multiply-adds are counted as the operator defines them. Winograd convolution does fewer, and may
pass 100%. Single rows and depthwise convolutions wait for memory, not for arithmetic.
"""

from __future__ import annotations

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import helper, numpy_helper

import passlens
from benchmarks.measuring import timed
from passlens.runtime.execution.session import Session
from passlens.runtime.kernels.compiled.integer.dot import dot_bytes, dot_pairs, products_per_lane
from passlens.runtime.kernels.compiled.jit.code import Code
from passlens.runtime.kernels.compiled.jit.cpus import CPUS, Cpu
from passlens.runtime.kernels.compiled.jit.routine import Floats, Int, Routine

CHAINS = 12
"""Enough sums to hide the latency of the instruction, and few enough for 16 registers."""
ROUNDS = 500_000
_rng = np.random.default_rng(0)


@Routine
def multiply_adds(code: Code, memory: Floats, rounds: Int, *, integers: bool) -> None:
    values = memory.view(np.int32) if integers else memory
    factor = values.load()
    sums = [code.variable((values + at * code.lanes).load()) for at in range(CHAINS)]
    for _ in code.range(rounds):
        for total in sums:
            x = total.get()  # It is a factor too, or the product would be taken out of the loop.
            if not integers:
                total.set(code.fma(x, factor, x))
            else:
                total.set((dot_bytes if code.cpu.dot else dot_pairs)(x, x, factor))
    for at, total in enumerate(sums):
        (values + at * code.lanes).store(total.get())


def peak_meter(cpu: Cpu, *, integers: bool) -> Callable[[], float]:
    """Each call measures the core's multiply-adds a second."""
    native = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
    loop = native(multiply_adds.compile(cpu, integers=integers))
    memory = np.zeros(CHAINS * cpu.lanes, np.float32)
    work = ROUNDS * CHAINS * cpu.lanes * (products_per_lane(cpu) if integers else 1)
    return lambda: work / timed(partial(loop, memory.ctypes.data, ROUNDS), 1)


class Layer(NamedTuple):
    label: str
    op: str
    fed: list[np.ndarray]
    weights: list[np.ndarray]
    macs: int
    attributes: dict[str, Any]
    integers: bool = False

    def open(self, kernels: str) -> tuple[Session, dict[str, np.ndarray]]:
        feeds = {f"x{at}": x for at, x in enumerate(self.fed)}
        weights = [numpy_helper.from_array(w, f"w{at}") for at, w in enumerate(self.weights)]
        domain, _, op = self.op.rpartition(".")
        reads = [*feeds, *(weight.name for weight in weights)]
        node = helper.make_node(op, reads, ["y"], domain=domain, **self.attributes)
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info("y")]
        graph = helper.make_graph([node], op, inputs, outputs, weights)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
        model = passlens.load(helper.make_model(graph, opset_imports=opsets))
        return Session(model, options={"kernels": kernels, "threads": 1}), feeds


def _floats(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, np.float32)


def _bytes(dtype: type, *shape: int) -> np.ndarray:
    return _rng.integers(0, 256, shape, np.uint8).view(dtype)


def _product(label: str, rows: int, inner: int, columns: int) -> Layer:
    operands = [_floats(rows, inner)], [_floats(inner, columns)]
    return Layer(
        f"{label}, {rows}x{inner}x{columns}", "MatMul", *operands, rows * inner * columns, {}
    )


def _conv(label: str, channels: int, filters: int, size: int, width: int, **more: int) -> Layer:
    rank, stride, group = more.get("rank", 2), more.get("stride", 1), more.get("group", 1)
    x = np.moveaxis(_floats(1, *[size] * rank, channels), -1, 1)
    weight = _floats(filters, channels // group, *[width] * rank)
    attributes = {"pads": [width // 2] * 2 * rank, "strides": [stride] * rank, "group": group}
    label = f"{label}, {channels} to {filters} channels at {'x'.join([str(size)] * rank)}"
    return Layer(label, "Conv", [x], [weight], weight.size * (size // stride) ** rank, attributes)


def layers() -> Iterator[Layer]:
    yield _product("MatMul", 128, 384, 1536)
    yield _product("MatMul", 197, 768, 3072)
    yield _product("MatMul of one row", 1, 576, 1536)
    yield _conv("Conv 1x1", 256, 64, 56, 1)
    yield _conv("Conv 3x3", 128, 128, 28, 3)
    yield _conv("Conv 3x3 of stride 2", 128, 128, 56, 3, stride=2)
    yield _conv("Conv 7x7 of stride 2", 3, 64, 224, 7, stride=2)
    yield _conv("Conv 3x3 in 8 groups", 256, 256, 28, 3, group=8)
    yield _conv("Conv 3x3, depthwise", 144, 144, 56, 3, group=144)
    yield _conv("Conv 1-D of 7", 128, 128, 2048, 7, rank=1)
    x, weight = np.moveaxis(_floats(1, 512, 256), -1, 1), _floats(256, 128, 16)
    label = "ConvTranspose 1-D of 16, stride 8, 256 to 128 channels at 512"
    yield Layer(label, "ConvTranspose", [x], [weight], 512 * weight.size, {"strides": [8]})
    heads = [_floats(1, 12, 197, 64) for _ in "qkv"]
    yield Layer(
        "Attention, 12 heads of 197x64", "Attention", heads, [], 2 * 197 * heads[0].size, {}
    )

    x, weight = _bytes(np.uint8, 128, 384), _bytes(np.int8, 384, 1536)
    label = "MatMulInteger, 128x384x1536"
    yield Layer(label, "MatMulInteger", [x], [weight], 128 * weight.size, {}, integers=True)
    x, weight = (
        np.moveaxis(_bytes(np.uint8, 1, 28, 28, 128), -1, 1),
        _bytes(np.int8, 128, 128, 3, 3),
    )
    scale, middle, zero = np.array(0.01, np.float32), np.array(128, np.uint8), np.array(0, np.int8)
    weights = [scale, middle, weight, scale, zero, np.array(1, np.float32), middle]
    label, macs = "QLinearConv 3x3, 128 to 128 channels at 28x28", 28 * 28 * weight.size
    yield Layer(label, "QLinearConv", [x], weights, macs, {"pads": [1] * 4}, integers=True)
    weights, sizes = [_bytes(np.uint8, 1536, 18, 16), _floats(1536, 18)], {"K": 576, "N": 1536}
    for rows in 1, 128:
        label, macs = f"MatMulNBits of 4 bits, {rows}x576x1536", rows * 576 * 1536
        attributes = sizes | {"bits": 4, "block_size": 32}
        yield Layer(
            label, "com.microsoft.MatMulNBits", [_floats(rows, 576)], weights, macs, attributes
        )


def kernel_shares(kernels: str, seconds: float) -> Iterator[dict[str, str]]:
    """`seconds` is for each layer."""
    for layer in layers():
        session, feeds = layer.open(kernels)
        peak = peak_meter(CPUS[session.kernels], integers=layer.integers)
        session.profile(feeds)
        speeds, peaks, end = [], [], time.perf_counter() + seconds
        while len(speeds) < 7 or time.perf_counter() < end:
            peaks.append(peak())
            speeds.append(layer.macs / session.profile(feeds)[0].seconds)
        speed, most = statistics.median(speeds), max(peaks)
        yield {
            "Kernel": layer.label,
            "G multiply-adds/s": f"{speed / 1e9:.1f}",
            "Peak": f"{most / 1e9:.1f} ({'int8' if layer.integers else 'float32'})",
            "Share": f"{speed / most:.0%}",
        }
