"""passlens beside onnxsim, onnxslim and onnxruntime: `python -m benchmarks.optimizer`.

Needs `pip install onnxsim onnxslim onnxruntime`.

Each tool loads, optimizes and saves each model once, with its default settings and without
verifying, in a process of its own. Importing the tool is not timed. onnxruntime runs at its basic
level, the highest that still writes standard ONNX. Nodes are counted through subgraphs, without
Constant. Memory is the growth of the process's peak resident size (Linux only).

Latency is the median of interleaved runs under onnxruntime on one thread. Its own optimizations
are on, as in a deployment; `--plain` turns them off, to show the graphs as they are. A decoder is
timed on a prompt of 128 tokens, and on one step after 128. Where a result of ours is over 5% slower
than its original, `check_deployment` must warn of a lost fusion; `--warnings` asks it of them all.

`--only` takes models, `classic` or `recent`; `--tools` and `--no-scaling` shorten the run further.
Verification is timed on minilm at level all, with both judges, as `passlens optimize` does it.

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
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import passlens
from benchmarks.measuring import alternate, in_new_process, onnxruntime_session, resident_bytes
from benchmarks.models import NAMES, RECENT, fetch, workloads
from benchmarks.tables import print_table

MB = 2**20
TOOLS = ("original", "passlens extended", "passlens all", "onnxsim", "onnxslim", "onnxruntime")
TARGETS = {
    "passlens extended": dict(zip(NAMES, (323, 458, 300, 440, 122, 100, 2613), strict=True)),
    "passlens all": {"minilm": 112, "distilgpt2": 117, "vit": 200, "piper": 2300}
    | {"smollm2": 530, "llama_tiny": 75, "llama_tiny_fp16": 90},
}
GROUPS = {"classic": NAMES, "recent": RECENT}
VERIFYING = 10
"""The most seconds that minilm may take."""
SLOWEST = 1.05
"""Of a result's latency over its original's, unless we warn."""


@dataclass
class Result:
    seconds: float = 0.0
    nodes: int = 0
    size: int = 0
    latency: dict[str, float] = field(default_factory=dict)
    """By workload."""
    warned: bool | None = None
    """Of a lost fusion. None if we were not asked."""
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


def warns(source: str, level: str) -> bool:
    cautions = passlens.check_deployment(passlens.optimize(source, level))
    return any(caution.kind == "lost fusion" for caution in cautions)


def time_verifying(source: str) -> tuple[float, str]:
    from passlens.runtime.passes.blame import verify_trace

    trace = passlens.optimize(source, "all")
    started = time.perf_counter()
    verdict = verify_trace(trace)
    return time.perf_counter() - started, verdict.status


def slowdowns(result: Result, original: Result) -> dict[str, float]:
    return {load: result.latency[load] / original.latency[load] for load in result.latency}


def measure(name: str, source: Path, given: argparse.Namespace) -> dict[str, Result]:
    results, sessions, loads = {}, {}, workloads(name, source)
    with tempfile.TemporaryDirectory() as folder:
        for label in dict.fromkeys(["original", *given.tools]):
            path = source if label == "original" else Path(folder) / f"{label}.onnx"
            results[label] = result = Result()
            print(f"{name}: {label}", file=sys.stderr)
            try:
                if label != "original":
                    result.seconds = in_new_process(time_tool, label, str(source), str(path))
                counts = passlens.load(path).op_counts()
                result.nodes, result.size = counts.total() - counts["Constant"], path.stat().st_size
                session = onnxruntime_session(path, "DISABLE_ALL" if given.plain else "ENABLE_ALL")
                for feeds in loads.values():
                    session.run(None, feeds)
                sessions[label] = session
            except Exception as error:  # A peer's failure is a result too.
                if label == "original":
                    raise
                result.error = type(error).__name__
    for load, feeds in loads.items():
        calls = [partial(session.run, None, feeds) for session in sessions.values()]
        for label, latency in zip(sessions, alternate(calls, 1, turns=given.runs), strict=True):
            results[label].latency[load] = latency
    for label in TARGETS.keys() & sessions.keys():
        if given.warnings or max(slowdowns(results[label], results["original"]).values()) > SLOWEST:
            results[label].warned = in_new_process(warns, str(source), label.split()[1])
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
    }
    for title, show in columns.items():
        first = int(title.startswith("Load"))  # The original took no time.
        rows = [
            {"Model": name, **{tool: r.error or show(r) for tool, r in [*row.items()][first:]}}
            for name, row in results.items()
        ]
        print_table(title, rows)
    rows = [
        {"Model": load, **{t: r.error or f"{r.latency[load] * 1000:.4g}" for t, r in row.items()}}
        for row in results.values()
        for load in row["original"].latency
    ]
    print_table("Latency under onnxruntime (ms)", rows)


def check_slowdowns(results: dict[str, dict[str, Result]]) -> list[dict[str, str]]:
    rows = []
    for name, row in results.items():
        for label, result in ((label, row[label]) for label in TARGETS if label in row):
            if result.error:
                rows.append({"Model": name, "Tool": label, "Ratio": result.error, "Met": "NO"})
            for load, ratio in slowdowns(result, row["original"]).items():
                warned = {True: "yes", False: "no", None: "not asked"}[result.warned]
                met = "yes" if ratio <= SLOWEST or result.warned else "NO"
                cells = load, label, f"{ratio:.2f}", warned, met
                rows.append(
                    dict(zip(("Model", "Tool", "Ratio", "Warned", "Met"), cells, strict=True))
                )
    return rows


def target_row(what: str, value: float, most: float) -> dict[str, str]:
    return {
        "Target": what,
        "Measured": f"{round(value, 2):g}",
        "At most": f"{round(most, 2):g}",
        "Met": "yes" if 0 < value <= most else "NO",
    }


def check_targets(
    results: dict[str, dict[str, Result]], tools: Sequence[str], folder: Path | None
) -> list[dict[str, str]]:
    ours = [label for label in TARGETS if label in tools]
    rows = [
        target_row(f"Nodes of {name}, {label}", results[name][label].nodes, most)
        for label in ours
        for name, most in TARGETS[label].items()
        if name in results
    ]
    if "onnxsim" in tools and (both := [r for r in results.values() if r["onnxsim"].seconds]):
        totals = {label: sum(r[label].seconds for r in both) for label in tools}
        for label in ours:
            what = f"Total seconds, {label}, against onnxsim"
            rows.append(target_row(what, totals[label], totals["onnxsim"]))
    if "minilm" in results:
        seconds, status = in_new_process(time_verifying, str(fetch("minilm", folder)))
        rows.append(target_row(f"Seconds to verify minilm ({status})", seconds, VERIFYING))
    if "vit" in results and Path("/proc/self/status").exists():
        path = fetch("vit", folder)
        for level in ("extended", "all"):
            peak = in_new_process(trace_memory, str(path), level) / path.stat().st_size
            rows.append(target_row(f"Peak memory of vit's trace over its size, {level}", peak, 2.5))
    return rows


def check_scaling() -> list[dict[str, str]]:
    small, large = in_new_process(time_sizes, stack, 5_000, 50_000)
    what = f"50,000 nodes ({large:.2f} s) over 5,000 ({small:.2f} s)"
    rows = [target_row(what, large / small, 13)]
    for kind in WIDE:
        small, large = in_new_process(time_sizes, partial(wide, kind), 800, 8_000)
        rows.append(target_row(f"8,000 {kind} ({large:.2f} s) over 800", large / small, 15))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path, help="the folder that holds or gets the models")
    parser.add_argument("--only", nargs="+", choices=(*GROUPS, *NAMES, *RECENT), default=[*GROUPS])
    parser.add_argument("--tools", nargs="+", choices=TOOLS[1:], default=TOOLS[1:])
    parser.add_argument("--runs", type=int, default=9, help="the fewest timed runs of each result")
    parser.add_argument("--plain", action="store_true", help="no onnxruntime optimizations")
    parser.add_argument("--warnings", action="store_true", help="look for lost fusions everywhere")
    parser.add_argument("--no-scaling", action="store_true", help="no synthetic graphs")
    given = parser.parse_args()
    names = [name for chosen in given.only for name in GROUPS.get(chosen, [chosen])]
    results = {name: measure(name, fetch(name, given.models), given) for name in names}
    print_comparison(results)
    if not given.plain:
        print_table("Our latency over the original's", check_slowdowns(results))
    targets = check_targets(results, given.tools, given.models)
    print_table("Targets", targets + ([] if given.no_scaling else check_scaling()))


if __name__ == "__main__":
    main()
