"""The built-in runtime against onnxruntime and onnx.reference.

    python -m benchmarks.runtime [--models DIR] [--only NAME,...] [--sections NAME,...]

Sections:
  speed      our time at level `all` over onnxruntime's, with all its optimizations on, on the CPU
  threads    the same with two threads
  levels     our time at each level, as a share of our time on the model as given
  reference  onnx.reference's time, on the model as given (one run: it takes seconds)
  memory     peak resident memory of a new process that opens the model and runs it three times

The contenders of a row run in one process and take turns, after two runs each to warm up, so that
a change in the machine's speed hits all alike. A figure is the median wall time of at least 7
turns; calls under a millisecond are timed in batches. The error is against onnxruntime's
outputs. With two threads each turn starts after a pause and one untimed call, because both
engines leave their idle threads spinning. Memory is measured on the model as given, and at level
`all`, where the optimizer's peak counts too. It includes the interpreter and the imports, and
is read from Linux's /proc.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

import passlens
from benchmarks.measuring import (
    Call,
    alternate,
    in_new_process,
    onnxruntime_session,
    resident_bytes,
    timed,
)
from benchmarks.models import NAMES, example_inputs, fetch
from benchmarks.tables import print_table

SUM = "sum"
TARGETS = {SUM: 0.5, "minilm": 1.4, "resnet50": 1.6, "mobilenetv2": 3.0}
LEVELS = ("none", "basic", "extended", "all")


@dataclass
class Case:
    name: str
    source: bytes | Path
    feeds: dict[str, Any]

    @property
    def label(self) -> str:
        shape = "x".join(map(str, next(iter(self.feeds.values())).shape))
        return f"{'three-input sum' if self.name == SUM else self.name}, {shape}"

    @cached_property
    def model(self) -> passlens.Model:
        return passlens.load(self.source)

    @cached_property
    def optimized(self) -> passlens.Model:
        return passlens.optimize(self.model, level="all").model

    def ours(self, level: str, threads: int = 1) -> Call:
        if level == "all":
            session = passlens.InferenceSession(self.optimized, options={"threads": threads})
        else:
            session = passlens.InferenceSession(self.model, level, options={"threads": threads})
        return partial(session.run, None, self.feeds)

    def onnxruntime(self, threads: int = 1) -> Call:
        return partial(onnxruntime_session(self.source, threads=threads).run, None, self.feeds)


def make_case(name: str, folder: Path | None) -> Case:
    if name == SUM:
        rng = np.random.default_rng(0)
        feeds = {key: rng.random((50, 1), np.float32) for key in "ABC"}
        model = passlens.load("sample:three_input_sum")
        return Case(name, model.to_proto().SerializeToString(), feeds)
    return Case(name, fetch(name, folder), example_inputs(name))


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.2f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"


def error(expected: Sequence[Any], actual: Sequence[Any]) -> str:
    """The largest difference, relative to the largest expected value."""
    pairs = list(zip(expected, actual, strict=True))
    if any(want.shape != got.shape for want, got in pairs):
        return "shapes differ"
    return f"{max(np.abs(want - got).max() / np.abs(want).max() for want, got in pairs):.0e}"


def speed(case: Case, seconds: float, threads: int = 1) -> dict[str, str]:
    ours, theirs = case.ours("all", threads), case.onnxruntime(threads)
    difference = error(theirs(), ours())
    our_time, their_time = alternate([ours, theirs], seconds, pause=0.1 if threads > 1 else 0)
    row = {
        "passlens": duration(our_time),
        "onnxruntime": duration(their_time),
        "Ratio": f"{our_time / their_time:.2f}",
    }
    target = {"Target": str(TARGETS.get(case.name, ""))} if threads == 1 else {}
    return row | target | {"Relative error": difference}


def levels(case: Case, seconds: float) -> dict[str, str]:
    times = alternate([case.ours(level) for level in LEVELS], seconds)
    return {
        level: f"{duration(taken)} ({taken / times[0]:.2f})"
        for level, taken in zip(LEVELS, times, strict=True)
    }


def reference(case: Case, seconds: float) -> dict[str, str]:
    from onnx.reference import ReferenceEvaluator
    from threadpoolctl import threadpool_limits

    (ours,) = alternate([case.ours("none")])
    try:
        call = partial(ReferenceEvaluator(case.model.to_proto()).run, None, case.feeds)
        with threadpool_limits(1):
            theirs = alternate([call])[0] if ours < 1e-3 else timed(call, 1)
    except Exception as failure:  # It cannot run every valid model.
        return {"passlens": duration(ours), "onnx.reference": f"raises {type(failure).__name__}"}
    return {
        "passlens": duration(ours),
        "onnx.reference": duration(theirs),
        "Times slower": f"{theirs / ours:.1f}",
    }


def memory(case: Case, seconds: float) -> dict[str, str]:
    unloaded = Case(case.name, case.source, case.feeds)
    engines = ("onnxruntime", "none", "all")
    peaks = {engine: in_new_process(peak_megabytes, unloaded, engine) for engine in engines}
    theirs = peaks.pop("onnxruntime")
    ours = {f"passlens, {k}": f"{peak:,.0f} MB ({peak / theirs:.2f})" for k, peak in peaks.items()}
    return {"onnxruntime": f"{theirs:,.0f} MB", **ours}


def peak_megabytes(case: Case, engine: str) -> float:
    if engine == "onnxruntime":
        call = case.onnxruntime()
    else:
        session = passlens.InferenceSession(case.source, engine, options="threads=1")
        call = partial(session.run, None, case.feeds)
    timed(call, 3)
    return resident_bytes(peak=True) / 2**20


SECTIONS: dict[str, tuple[str, Callable[[Case, float], dict[str, str]]]] = {
    "speed": ("One thread", speed),
    "threads": ("Two threads", partial(speed, threads=2)),
    "levels": ("By level, one thread", levels),
    "reference": ("Against onnx.reference, one thread", reference),
    "memory": ("Peak memory", memory),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--models", type=Path, help="where they are kept")
    parser.add_argument("--only", default=",".join((SUM, *NAMES)), help="which models")
    parser.add_argument("--sections", default=",".join(SECTIONS))
    parser.add_argument("--seconds", type=float, default=2, help="least time to spend on a row")
    arguments = parser.parse_args()
    names, sections = arguments.only.split(","), arguments.sections.split(",")
    if unknown := ({*names} - {SUM, *NAMES}) | ({*sections} - {*SECTIONS}):
        parser.error(f"no such model or section: {', '.join(sorted(unknown))}")
    rows: dict[str, list[dict[str, str]]] = {section: [] for section in sections}
    for name in names:
        case = make_case(name, arguments.models)
        for section in sections:
            measured = SECTIONS[section][1](case, arguments.seconds)
            rows[section].append({"Model": case.label, **measured})
    for section in sections:
        print_table(SECTIONS[section][0], rows[section])


if __name__ == "__main__":
    main()
