"""A generated model of over 2 GB with external data: opened, optimized, saved and run.

Each stage is a fresh process. Its memory is the peak of its anonymous pages, sampled every 10 ms:
mapped weights are the system's file cache, which it can drop. The same stages run on a model an
eighth of the size, to show what grows with the weights, and `onnx.load` is the peer. The saved
model's output must match onnxruntime's on the original. Linux only.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import helper, numpy_helper

from benchmarks.tables import print_table

WIDTH, LAYERS = 4096, (5, 40)
PASSLENS = [sys.executable, "-m", "passlens"]
ONNXRUNTIME = """
import numpy, onnxruntime
(y,) = onnxruntime.InferenceSession("big.onnx").run(None, dict(numpy.load("in.npz")))
numpy.save("expected.npy", y)
"""
STAGES = {
    "`onnx.load`": [sys.executable, "-c", "import onnx; onnx.load('big.onnx')"],
    "`inspect`": [*PASSLENS, "inspect", "big.onnx"],
    "`optimize`, verified and saved": [*PASSLENS, "optimize", "big.onnx", "-o", "small.onnx"],
    "`run`": [*PASSLENS, "run", "small.onnx", "--inputs", "in.npz", "-o", "out.npz"],
    "onnxruntime, one run": [sys.executable, "-c", ONNXRUNTIME],
}


def write_model(folder: Path, layers: int) -> None:
    rng, nodes, weights = np.random.default_rng(0), [], []
    with (folder / "big.data").open("wb") as data:
        for n in range(layers):
            weight = onnx.TensorProto(name=f"w{n}", data_type=1, dims=[WIDTH] * 2, data_location=1)
            for key, value in (
                ("location", "big.data"),
                ("offset", data.tell()),
                ("length", 4 * WIDTH**2),
            ):
                weight.external_data.add(key=key, value=str(value))
            data.write((rng.random((WIDTH, WIDTH), np.float32) - 0.5) * (12 / WIDTH) ** 0.5)
            weights += [weight, numpy_helper.from_array(rng.random(WIDTH, np.float32), f"b{n}")]
            nodes += [
                helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"]),
                helper.make_node("Add", [f"product{n}", f"b{n}"], [f"sum{n}"]),
                helper.make_node("Tanh", [f"sum{n}"], [f"x{n + 1}"]),
            ]
    x, y = (helper.make_tensor_value_info(f"x{n}", 1, ["batch", WIDTH]) for n in (0, layers))
    graph = helper.make_graph(nodes, "big", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    (folder / "big.onnx").write_bytes(model.SerializeToString())
    np.savez(folder / "in.npz", x0=rng.random((2, WIDTH), np.float32))


def measure(command: list[str], folder: Path) -> str:
    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{command} failed.")
    return f"{peak / 2**20:,.0f} MB, {time.perf_counter() - started:.1f} s"


def main() -> None:
    rows = {stage: {"Stage": stage} for stage in STAGES}
    for layers in LAYERS:
        with tempfile.TemporaryDirectory() as name:
            write_model(folder := Path(name), layers)
            column = f"{4 * layers * WIDTH**2 / 2**20:,.0f} MB of weights"
            for stage, command in STAGES.items():
                rows[stage][column] = measure(command, folder)
            onnx.checker.check_model(folder / "small.onnx", full_check=True)
            actual = np.load(folder / "out.npz")[f"x{layers}"]
            np.testing.assert_allclose(actual, np.load(folder / "expected.npy"), atol=1e-4)
    print_table("A model of over 2 GB", list(rows.values()))


if __name__ == "__main__":
    main()
