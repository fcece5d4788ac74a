"""The built-in runtime against onnxruntime and onnx.reference.

    python -m benchmarks.runtime [--models DIR] [--results DIR] [--only NAME,...] [--sections A,B]

Sections:
  speed      our time at level `all` over onnxruntime's, with all its optimizations on, on the CPU
  threads    the same with two threads
  levels     our time at each level, as a share of our time on the model as given
  reference  onnx.reference's time, on the model as given (one run: it takes seconds)
  start      a new process opens the model as given and runs it once, against `kernels=numpy`
  memory     peak resident memory of a new process that opens the model and runs it three times
  kernels    each heavy kernel's share of the core's measured peak

The contenders of a row run in one process and take turns, after two runs each to warm up, so that
a change in the machine's speed hits all alike. A figure is the median wall time of at least 7
turns; calls under a millisecond are timed in batches. The error is against onnxruntime's
outputs. With two threads each turn starts after a pause and one untimed call, so that no idle
thread spins into it. A decoder takes one step after 128 tokens. A start is the median of three.
Memory includes the interpreter and the imports, and is read from Linux's /proc.

--only also takes models of your own: NAME.onnx and NAME.inputs.npz, in the folder of the models.
They join T5 in the mean of the other models.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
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
from benchmarks.models import DECODERS, DEFAULT_FOLDER, NAMES, RECENT, T5, fetch, workloads
from benchmarks.tables import print_table

SUM, CNN = "sum", "little_cnn"
SAMPLES = {SUM: "sample:three_input_sum", CNN: "sample:digits_cnn"}
TARGETS = {
    SUM: 0.5,
    **dict.fromkeys(("minilm", "resnet50", "mobilenetv2"), 0.95),
    **dict.fromkeys(("distilgpt2", "vit", "piper", "whisper_encoder"), 1.0),
    "minilm_quantized": 1.1,
    "smollm2": 1.1,
    "smollm2_genai_int4": 1.3,
}
"""The most that our time may be of onnxruntime's, with one thread."""
TWO_THREADS_TARGET, OTHERS_TARGET, MEMORY_TARGET = 1.1, 1.2, 1.25
START_TARGET = 1.0
"""The most seconds that compiling may add."""
LEVELS = ("none", "basic", "extended", "all")
BLAS_PINS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
"""Some machines hold OpenBLAS to old kernels with these, which would flatter all but NumPy."""

Row = dict[str, Any]


@dataclass
class Case:
    name: str
    source: bytes | Path
    feeds: Mapping[str, Any]
    results: Path
    kernels: str

    @property
    def label(self) -> str:
        if self.name in DECODERS:
            return f"{self.name}, one step"
        shape = "x".join(map(str, next(iter(self.feeds.values())).shape))
        return f"{'three-input sum' if self.name == SUM else self.name}, {shape}"

    @cached_property
    def model(self) -> passlens.Model:
        return passlens.load(self.source)

    def optimized(self) -> Path:
        """The file of the model at level `all`, which is made on first use."""
        if not (path := self.results / f"{self.name}.onnx").exists():
            passlens.optimize(self.source, level="all").model.save(path)
        return path

    def ours(self, level: str, threads: int = 1) -> Call:
        model, level = (self.optimized(), "none") if level == "all" else (self.model, level)
        options = {"threads": threads, "kernels": self.kernels}
        session = passlens.InferenceSession(model, level, options=options)
        return partial(session.run, None, self.feeds)

    def onnxruntime(self, threads: int = 1) -> Call:
        return partial(onnxruntime_session(self.source, threads=threads).run, None, self.feeds)


def load_model(name: str, folder: Path) -> tuple[bytes | Path, Mapping[str, Any]]:
    """Its file or its bytes, and the inputs to time it on."""
    if name in SAMPLES:
        rng = np.random.default_rng(0)
        shapes = dict.fromkeys("ABC", (50, 1)) if name == SUM else {"image": (1, 1, 8, 8)}
        feeds = {key: rng.random(shape, np.float32) for key, shape in shapes.items()}
        return passlens.load(SAMPLES[name]).to_proto().SerializeToString(), feeds
    if name not in (*NAMES, *RECENT, *T5):
        return folder / f"{name}.onnx", dict(np.load(folder / f"{name}.inputs.npz"))
    path = fetch(name, folder)
    return path, workloads(name, path)[f"{name}, decode" if name in DECODERS else name]


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.2f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"


def error(expected: Sequence[Any], actual: Sequence[Any]) -> str:
    """The largest difference, relative to the largest expected value."""
    pairs = list(zip(expected, actual, strict=True))
    if any(want.shape != got.shape for want, got in pairs):
        return "shapes differ"
    pairs = [(want.astype(float), got) for want, got in pairs if want.size]
    return f"{max(np.abs(a - b).max() / (np.abs(a).max() or 1) for a, b in pairs):.0e}"


def against(figure: float, target: float | None) -> str:
    return "" if target is None else f"{target}" + " (missed)" * (figure > target)


def speed(case: Case, seconds: float, threads: int = 1) -> Row:
    ours, theirs = case.ours("all", threads), case.onnxruntime(threads)
    difference = error(theirs(), ours())
    our_time, their_time = alternate([ours, theirs], seconds, pause=0.1 if threads > 1 else 0)
    return {
        "passlens": duration(our_time),
        "onnxruntime": duration(their_time),
        "Ratio": (ratio := our_time / their_time),
        "Target": against(ratio, TARGETS.get(case.name) if threads == 1 else None),
        "Relative error": difference,
    }


def means(section: str, rows: Mapping[str, Row]) -> list[Row]:
    """The geometric means that have a target, if their models were measured."""
    if section == "threads" and rows.keys() >= {*NAMES}:
        names, label, target = [*NAMES], "the seven models", TWO_THREADS_TARGET
    elif section == "speed" and (
        names := [n for n in rows if n not in (*SAMPLES, *NAMES, *RECENT)]
    ):
        label, target = ", ".join(names), OTHERS_TARGET
    else:
        return []
    mean = statistics.geometric_mean(rows[name]["Ratio"] for name in names)
    return [{"Model": f"Geometric mean of {label}", "Ratio": mean, "Target": against(mean, target)}]


def levels(case: Case, seconds: float) -> Row:
    times = alternate([case.ours(level) for level in LEVELS], seconds)
    return {
        level: f"{duration(taken)} ({taken / times[0]:.2f})"
        for level, taken in zip(LEVELS, times, strict=True)
    }


def reference(case: Case, seconds: float) -> Row:
    from onnx.reference import ReferenceEvaluator
    from threadpoolctl import threadpool_limits

    if case.name not in (*SAMPLES, *NAMES):
        return {}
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


def start(case: Case, seconds: float) -> Row:
    unloaded = replace(case)
    turns = [[in_new_process(first_run, unloaded, k) for k in ("auto", "numpy")] for _ in range(3)]
    auto, numpy = (statistics.median(turn[at][0] for turn in turns) for at in (0, 1))
    return {
        "Kernels": turns[0][0][1],
        "Default": f"{auto:.2f} s",
        "kernels=numpy": f"{numpy:.2f} s",
        "More": f"{auto - numpy:+.2f} s",
        "Target": against(auto - numpy, START_TARGET),
    }


def first_run(case: Case, kernels: str) -> tuple[float, str]:
    """The seconds from a file to its outputs, and the kernels that made them."""
    open_session = passlens.InferenceSession  # Imports the engine, which both need alike.
    begin = time.perf_counter()
    session = open_session(case.source, options={"threads": 1, "kernels": kernels})
    session.run(None, case.feeds)
    return time.perf_counter() - begin, session.kernels


def memory(case: Case, seconds: float) -> Row:
    files = {"As given": case.source, "Saved at level all": case.optimized()}
    theirs = in_new_process(peak_megabytes, replace(case), True)
    peaks = {
        label: in_new_process(peak_megabytes, replace(case, source=file), False)
        for label, file in files.items()
    }
    return {
        "onnxruntime": f"{theirs:,.0f} MB",
        **{label: f"{peak:,.0f} MB ({peak / theirs:.2f})" for label, peak in peaks.items()},
        "Target": against(max(peaks.values()) / theirs, MEMORY_TARGET),
    }


def peak_megabytes(case: Case, on_onnxruntime: bool) -> float:
    if on_onnxruntime:
        call = case.onnxruntime()
    else:
        session = passlens.InferenceSession(case.source, options="threads=1")
        call = partial(session.run, None, case.feeds)
    timed(call, 3)
    return resident_bytes(peak=True) / 2**20


SECTIONS: dict[str, tuple[str, Callable[[Case, float], Row]]] = {
    "speed": ("One thread", speed),
    "threads": ("Two threads", partial(speed, threads=2)),
    "levels": ("By level, one thread", levels),
    "reference": ("Against onnx.reference, one thread", reference),
    "start": ("A session and its first run, in a new process", start),
    "memory": ("Peak memory", memory),
}
KERNELS = "kernels"


def describe_machine(kernels: str) -> str:
    import onnxruntime
    from threadpoolctl import threadpool_info

    used = passlens.InferenceSession(SAMPLES[CNN], options={"kernels": kernels}).kernels
    blas = (f"{b['internal_api']} for {b.get('architecture', '?')}" for b in threadpool_info())
    return f"Kernels: {used}. BLAS: {', '.join(blas)}. onnxruntime {onnxruntime.__version__}."


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    listed = {"type": lambda text: text.split(","), "metavar": "A,B"}
    usual = [*dict.fromkeys([*SAMPLES, *NAMES, *TARGETS, *T5])]
    parser.add_argument("--models", type=Path, default=DEFAULT_FOLDER, help="where they are kept")
    parser.add_argument("--results", type=Path, help="keep optimized models here, and reuse them")
    parser.add_argument("--only", default=usual, help="which models", **listed)
    parser.add_argument("--sections", default=[*SECTIONS, KERNELS], **listed)
    parser.add_argument("--kernels", default="compiled", help="those to time, such as avx2")
    parser.add_argument("--seconds", type=float, default=2, help="least time to spend on a row")
    arguments = parser.parse_args()
    own = {file.name.removesuffix(".inputs.npz") for file in arguments.models.glob("*.inputs.npz")}
    unknown = {*arguments.only} - {*usual, *RECENT, *own}
    if unknown := unknown | {*arguments.sections} - {*SECTIONS, KERNELS}:
        parser.error(f"no such model or section: {', '.join(sorted(unknown))}")
    if arguments.results and arguments.results.resolve() == arguments.models.resolve():
        parser.error("--results needs a folder of its own")
    if arguments.kernels == "numpy" and KERNELS in arguments.sections:
        arguments.sections.remove(KERNELS)
    return arguments


def main() -> None:
    if os.environ.keys() & BLAS_PINS:  # OpenBLAS has read them already, so start again.
        unpinned = {name: value for name, value in os.environ.items() if name not in BLAS_PINS}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], unpinned)
    arguments = parse_arguments()
    print(describe_machine(arguments.kernels), flush=True)
    rows: dict[str, dict[str, Row]] = {s: {} for s in arguments.sections if s in SECTIONS}
    with tempfile.TemporaryDirectory() as scratch:
        (results := arguments.results or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in arguments.only if rows else ():
            print(f"Measuring {name}", file=sys.stderr)
            case = Case(name, *load_model(name, arguments.models), results, arguments.kernels)
            for section, found in rows.items():
                if measured := SECTIONS[section][1](case, arguments.seconds):
                    found[name] = {"Model": case.label, **measured}
    for section, found in rows.items():
        table = [*found.values(), *means(section, found)]
        shown = [row | {"Ratio": f"{row['Ratio']:.2f}"} if "Ratio" in row else row for row in table]
        if shown:
            print_table(SECTIONS[section][0], shown)
    if KERNELS in arguments.sections:
        from benchmarks.kernel_shares import kernel_shares  # No new process may load the compiler.

        shares = kernel_shares(arguments.kernels, arguments.seconds / 4)
        print_table("Share of one core's peak", [*shares])


if __name__ == "__main__":
    main()
