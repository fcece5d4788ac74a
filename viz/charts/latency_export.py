"""Exporting a benchmark's samples and environment as JSON or CSV."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from passlens.runtime.execution.options import ProviderOptions
from passlens.runtime.execution.providers import resolve_provider
from passlens.runtime.execution.runs import Run
from passlens.runtime.execution.tensor_summary import describe
from passlens.runtime.timing.benchmarking import Benchmark, deployed_runs
from passlens.runtime.timing.statistics import CONFIDENCE, Speedup, Timing
from passlens.viz.tables import to_csv

FORMAT, VERSION = "passlens-benchmark", 1


def benchmark_record(result: Benchmark, runs: Mapping[str, Run]) -> dict[str, Any]:
    """Ready for JSON. All times are in seconds."""
    return workloads_record([(result, runs)])


def workloads_record(measured: Sequence[tuple[Benchmark, Mapping[str, Run]]]) -> dict[str, Any]:
    """A speed-up is over the first of `timings`, so each further workload has its own."""
    first, *others = (_workload(result, runs) for result, runs in measured)
    record = {"format": FORMAT, "version": VERSION, "machine": _machine(), "versions": _versions()}
    return record | first | ({"other_workloads": others} if others else {})


def benchmark_csv(record: Mapping[str, Any]) -> str:
    """A row for each sample. Each row is complete, so that files can simply be joined."""
    header = ["model", "round", "seconds", "batch", "provider", "options", "inputs"]
    header += ["machine", "versions", "format", *["workload"] * ("workload" in record), "kernels"]
    common = [_flat(record["machine"]), _flat(record["versions"]), f"{FORMAT}/{VERSION}"]
    rows = []
    for part in (record, *record.get("other_workloads", ())):
        last = [*common, part["workload"]] if "workload" in part else common
        for timing in _named_timings(part):
            setup = [timing[key] for key in ("batch", "provider", "options")]
            setup += [_flat(timing["inputs"]), *last, timing.get("kernels", "")]
            rows += [[timing["name"], *sample, *setup] for sample in enumerate(timing["samples"])]
    return to_csv(header, rows)


def summary_csv(record: Mapping[str, Any]) -> str:
    """The latency table: a row for each model, as numbers. Times are in seconds."""
    times = ("mean", "error", "stddev", "p50", "p90", "p99", "planning")
    header = ["model", *(f"{name}_seconds" for name in times), "calls_per_second", "samples"]
    header += ["provider", "options", "kernels", "workload"]
    rows = []
    for part in (record, *record.get("other_workloads", ())):
        for timing in _named_timings(part):
            figures = [timing[key] for key in ("name", *times, "throughput")]
            setup = [timing.get(key, "") for key in ("provider", "options", "kernels")]
            rows.append([*figures, len(timing["samples"]), *setup, part.get("workload", "")])
    return to_csv(header, rows)


def _named_timings(part: Mapping[str, Any]) -> list[dict[str, Any]]:
    deployed = part.get("as_deployed", {}).get("timings", ())
    renamed = [timing | {"name": f"{timing['name']} as deployed"} for timing in deployed]
    return [*part["timings"], *renamed]


def _workload(result: Benchmark, runs: Mapping[str, Run]) -> dict[str, Any]:
    timings = [
        _timing(timing, runs[timing.name], gain)
        for timing, gain in zip(result.timings, [None, *result.speedups], strict=True)
    ]
    for timing, generation in zip(timings, result.generations, strict=False):
        timing["generation"] = generation.record()
    record: dict[str, Any] = {"workload": result.workload} if result.workload else {}
    record["timings"] = timings
    if result.deployed:
        record["as_deployed"] = _workload(result.deployed, deployed_runs(runs))
    return record


def _timing(timing: Timing, run: Run, gain: Speedup | None) -> dict[str, Any]:
    return {
        "name": timing.name,
        "provider": resolve_provider(run.provider),
        "options": str(ProviderOptions(run.options)),
        **({"kernels": timing.kernels} if timing.kernels else {}),
        "inputs": {name: describe(value) for name, value in run.feeds.items()},
        "mean": timing.mean,
        "error": timing.error,
        "stddev": timing.stddev,
        **{f"p{percent}": timing.percentile(percent) for percent in (50, 90, 99)},
        "throughput": timing.throughput,
        "planning": timing.planning,
        "speedup": gain and _speedup(gain),
        "batch": timing.batch,
        "samples": timing.samples.tolist(),
    }


def _speedup(gain: Speedup) -> dict[str, Any]:
    interval = {"low": gain.low, "high": gain.high, "confidence": CONFIDENCE}
    return {"ratio": gain.ratio, **interval, "measurable": gain.measurable}


def _machine() -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):  # Linux names its processor only here.
        lines = Path("/proc/cpuinfo").read_text("utf-8").splitlines()
        processor = next(line for line in lines if "model name" in line).partition(": ")[2]
    return {"system": platform.platform(), "processor": processor, "cores": os.cpu_count()}


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in "passlens", "numpy", "llvmlite", "onnx", "onnxruntime", "onnxruntime-gpu":
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _flat(facts: Mapping[str, Any]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in facts.items())
