"""passlens beside onnxsim, onnxslim and onnxruntime: `python -m benchmarks.optimizer`.

Needs `pip install onnxsim onnxslim onnxruntime`.

Each tool loads, optimizes and saves each model once, with its default settings and without
verifying, in a process of its own. Importing the tool is not timed. onnxruntime runs at its basic
level, the highest that still writes standard ONNX. Nodes are counted through subgraphs, without
Constant. Memory is the growth of the process's peak resident size (Linux only).

Latency is the median of interleaved runs under onnxruntime on one thread. Its own optimizations
are on, as in a deployment; `--plain` turns them off, to show the graphs as they are.

Scaling is the CPU time of `optimize` at level extended on a synthetic stack of blocks, each of
which has work for folding, shape folding, CSE, no-ops, chains and fusions. Ten runs on 5,000 nodes
and one on 50,000 take five turns each, so that both meet the same drift in the machine's speed.
Width is measured in the same way, on graphs in which 800 and 8,000 values meet in one place.
"""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import passlens
from benchmarks.measuring import alternate, in_new_process, onnxruntime_session, resident_bytes
from benchmarks.models import NAMES, example_inputs, fetch
from benchmarks.tables import print_table

MB = 2**20
TOOLS = ("original", "passlens extended", "passlens all", "onnxsim", "onnxslim", "onnxruntime")
TARGETS = {
    "passlens extended": dict(zip(NAMES, (323, 458, 300, 440, 122, 100, 2613), strict=True)),
    "passlens all": {"minilm": 110, "distilgpt2": 115, "vit": 200, "piper": 2300},
}


@dataclass
class Result:
    seconds: float = 0.0
    nodes: int = 0
    size: int = 0
    latency: float = 0.0
    error: str = ""


def tool(name: str) -> Callable[[str, str], Any]:
    """Imports a tool, and returns a function that optimizes one file into another."""
    if name.startswith("passlens"):
        optimize = partial(passlens.optimize, level=name.split()[1])
        return lambda source, target: optimize(source).model.save(target)
    if name == "onnxsim":
        import onnxsim

        return lambda source, target: onnx.save(onnxsim.simplify(source)[0], target)
    if name == "onnxslim":
        import onnxslim

        return onnxslim.slim
    importlib.import_module("onnxruntime")
    return lambda source, target: onnxruntime_session(source, "ENABLE_BASIC", save_to=target)


def time_tool(name: str, source: str, target: str) -> float:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Some print a report.
    run = tool(name)
    started = time.perf_counter()
    run(source, target)
    return time.perf_counter() - started


def trace_memory(source: str, level: str) -> float:
    optimize = passlens.optimize
    before = resident_bytes()
    optimize(source, level)
    return resident_bytes(peak=True) - before


def measure(name: str, source: Path, runs: int, plain: bool) -> dict[str, Result]:
    results, calls, feeds = {}, {}, example_inputs(name)
    with tempfile.TemporaryDirectory() as folder:
        for label in TOOLS:
            path = source if label == "original" else Path(folder) / f"{label}.onnx"
            results[label] = result = Result()
            print(f"{name}: {label}", file=sys.stderr)
            try:
                if label != "original":
                    result.seconds = in_new_process(time_tool, label, str(source), str(path))
                counts = passlens.load(path).op_counts()
                result.nodes, result.size = counts.total() - counts["Constant"], path.stat().st_size
                session = onnxruntime_session(path, "DISABLE_ALL" if plain else "ENABLE_ALL")
                session.run(None, feeds)
                calls[label] = partial(session.run, None, feeds)
            except Exception as error:  # A peer's failure is a result too.
                result.error = type(error).__name__
    for label, latency in zip(calls, alternate(list(calls.values()), turns=runs), strict=True):
        results[label].latency = latency
    return results


def stack(nodes: int) -> passlens.Model:
    """Blocks of about 20 nodes, as an exporter might write them."""
    made, weights, x = [], [], "x"
    rng = np.random.default_rng(0)

    def add(op: str, *inputs: str, **attributes: Any) -> str:
        made.append(onnx.helper.make_node(op, inputs, [f"v{len(made)}"], **attributes))
        return f"v{len(made) - 1}"

    def weight(*shape: int) -> str:
        values = rng.standard_normal(shape, np.float32)
        weights.append(onnx.numpy_helper.from_array(values, f"w{len(weights)}"))
        return weights[-1].name

    while len(made) < nodes:
        batch = add("Gather", add("Shape", x), add("Constant", value_ints=[0]))
        target = add("Concat", batch, add("Constant", value_ints=[2, 4]), axis=0)
        heads = add("Transpose", add("Reshape", x, target), perm=[0, 2, 1])
        heads = add("Transpose", add("Relu", heads), perm=[0, 2, 1])
        flat = add("Cast", add("Flatten", add("Softmax", heads)), to=1)
        linear = add("Add", add("MatMul", flat, add("Transpose", weight(8, 8))), weight(8))
        x = add("Identity", add("Mul", add("Tanh", linear), add("Tanh", linear)))
    ends = [[onnx.helper.make_tensor_value_info(name, 1, ["batch", 8])] for name in ("x", x)]
    graph = onnx.helper.make_graph(made, "stack", *ends, weights)
    opsets = [onnx.helper.make_opsetid("", 18)]
    return passlens.load(onnx.helper.make_model(graph, opset_imports=opsets))


WIDE = {
    "Relus into one Sum": ("x", ["Relu"], "Sum"),
    "Identities into one Concat": ("x", ["Identity"], "Concat"),
    "Constants into one Concat": ("", ["Constant"], "Concat"),
    "Transposes into one Sum": ("Split", ["Transpose"], "Sum"),
    "Concats into one Concat": ("Split", ["Relu", "Concat"], "Concat"),
    "parts of one Split into one Sum": ("Split", ["Identity"], "Sum"),
    "parts of one Split into outputs": ("Split", ["Identity"], "outputs"),
    "parts of one Split into nothing": ("Split", ["Relu"], ""),
    "Identities into outputs": ("x", ["Identity"], "outputs"),
    "Relus into outputs": ("x", ["Relu"], "outputs"),
}
"""Where the branches start, the operators on each, and where they end."""


def wide(kind: str, width: int) -> passlens.Model:
    start, ops, end = WIDE[kind]
    attributes: dict[str, dict[str, Any]] = {
        "Concat": {"axis": 0},
        "Split": {"num_outputs": width},
        "Constant": {"value": onnx.numpy_helper.from_array(np.ones((1, 2), np.float32))},
    }
    made = []

    def add(op: str, inputs: list[str], count: int = 1) -> list[str]:
        outputs = [f"v{len(made)}_{at}" for at in range(count)]
        made.append(onnx.helper.make_node(op, inputs, outputs, **attributes.get(op, {})))
        return outputs

    values = add("Split", ["x"], width) if start == "Split" else [start] * width
    for op in ops:
        copies = 2 if op == "Concat" else 1
        values = [add(op, [value] * copies if value else [])[0] for value in values]
    if end != "outputs":
        values = add(end, values) if end else values[-1:]
    x = onnx.helper.make_tensor_value_info("x", 1, [width, 2])
    results = [onnx.helper.make_tensor_value_info(name, 1, [None, None]) for name in values]
    graph = onnx.helper.make_graph(made, "wide", [x], results)
    opsets = [onnx.helper.make_opsetid("", 18)]
    return passlens.load(onnx.helper.make_model(graph, opset_imports=opsets))


def time_sizes(
    build: Callable[[int], passlens.Model], small: int, large: int
) -> tuple[float, float]:
    """The median CPU time of one `optimize` at each size."""

    def mean_time(model: passlens.Model, repeats: int) -> float:
        total = 0.0
        for _ in range(repeats):
            gc.collect()
            started = time.process_time()
            passlens.optimize(model)
            total += time.process_time() - started
        return total / repeats

    passlens.optimize(build(100))
    few, many = build(small), build(large)
    turns = [(mean_time(few, large // small), mean_time(many, 1)) for _ in range(5)]
    return statistics.median(t for t, _ in turns), statistics.median(t for _, t in turns)


def print_comparison(results: dict[str, dict[str, Result]]) -> None:
    columns: dict[str, Callable[[Result], str]] = {
        "Nodes": lambda result: f"{result.nodes:,}",
        "File size (MB)": lambda result: f"{result.size / MB:.1f}",
        "Load, optimize and save (s)": lambda result: f"{result.seconds:.2f}",
        "Latency under onnxruntime (ms)": lambda result: f"{result.latency * 1000:.1f}",
    }
    for title, show in columns.items():
        tools = TOOLS[1:] if title.startswith("Load") else TOOLS
        rows = [
            {"Model": name, **{tool: row[tool].error or show(row[tool]) for tool in tools}}
            for name, row in results.items()
        ]
        print_table(title, rows)


def check_targets(
    results: dict[str, dict[str, Result]], folder: Path | None
) -> list[dict[str, str]]:
    def row(what: str, value: float, most: float) -> dict[str, str]:
        return {
            "Target": what,
            "Measured": f"{round(value, 2):g}",
            "At most": f"{round(most, 2):g}",
            "Met": "yes" if 0 < value <= most else "NO",
        }

    rows = [
        row(f"Nodes of {name}, {label}", results[name][label].nodes, most)
        for label, targets in TARGETS.items()
        for name, most in targets.items()
        if name in results
    ]
    totals = {label: sum(r[label].seconds for r in results.values()) for label in TOOLS}
    for label in TARGETS:
        rows.append(
            row(f"Total seconds, {label}, against onnxsim", totals[label], totals["onnxsim"])
        )
    small, large = in_new_process(time_sizes, stack, 5_000, 50_000)
    rows.append(row(f"50,000 nodes ({large:.2f} s) over 5,000 ({small:.2f} s)", large / small, 13))
    for kind in WIDE:
        small, large = in_new_process(time_sizes, partial(wide, kind), 800, 8_000)
        rows.append(row(f"8,000 {kind} ({large:.2f} s) over 800", large / small, 15))
    if "vit" in results and Path("/proc/self/status").exists():
        path = fetch("vit", folder)
        for level in ("extended", "all"):
            peak = in_new_process(trace_memory, str(path), level) / path.stat().st_size
            rows.append(row(f"Peak memory of vit's trace over its size, {level}", peak, 2.5))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path, help="the folder that holds or gets the models")
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--runs", type=int, default=9, help="timed runs of each result")
    parser.add_argument("--plain", action="store_true", help="no onnxruntime optimizations")
    given = parser.parse_args()
    results = {n: measure(n, fetch(n, given.models), given.runs, given.plain) for n in given.only}
    print_comparison(results)
    print_table("Targets", check_targets(results, given.models))


if __name__ == "__main__":
    main()
