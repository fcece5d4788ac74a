"""`passlens quantize` beside onnxruntime's quantizer, on the same samples.

onnxruntime runs both results, with all its optimizations on one thread. SQNR is over the first
output on evaluation samples that neither quantizer saw, and is computed here, not by passlens.
Latency is the median of turns on the first of them. Time and memory are those of the whole
command, with its checks; memory is the peak of its processes' proportional set sizes together.

The peer is `quantize_dynamic` for transformers and `quantize_static` in Q/DQ form for
convolutional networks, per channel, and `MatMulNBitsQuantizer` with symmetric blocks of 32 for
int4. `--emulate "qemu-x86_64 -cpu Haswell"` scores some samples again on a processor without VNNI.
"""

from __future__ import annotations

import argparse
import logging
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.measuring import alternate, in_new_process, onnxruntime_session
from benchmarks.models import DEFAULT_FOLDER, fetch
from benchmarks.samples import PARTS, sample_folder
from benchmarks.tables import print_table

KINDS = {"minilm": "text", "smollm2": "prompts"}
CONVOLUTIONAL = ("resnet50", "mobilenetv2")
MODELS = ("minilm", "resnet50", "vit", "mobilenetv2", "smollm2")
EMULATED_SAMPLES = 2
FIRST_OUTPUTS = """
import sys, numpy, onnxruntime
model, result, *files = sys.argv[1:]
session = onnxruntime.InferenceSession(model)
outputs = [session.run(None, dict(numpy.load(file)))[0].ravel() for file in files]
numpy.save(result, numpy.concatenate(outputs))
"""


@dataclass(frozen=True)
class Case:
    model: str
    to: str
    min_sqnr: int | None = None
    lead: float | None = None
    """The target: this many decibels over the peer, at much the same size and latency."""

    @property
    def name(self) -> str:
        return "-".join(str(part) for part in (self.model, self.to, self.min_sqnr) if part)


CASES = (
    Case("minilm", "int8", lead=4),
    Case("minilm", "int8", min_sqnr=28),
    Case("minilm", "int4", lead=3),
    Case("resnet50", "int8", lead=0),
    *(Case(model, "int8") for model in ("vit", "mobilenetv2", "smollm2")),
    Case("smollm2", "int4"),
    *(Case(model, "float16") for model in MODELS),
)


def run_ours(case: Case, model: Path, samples: Path, result: Path) -> tuple[float, float, int]:
    """Seconds, CPU seconds and peak bytes."""
    command = [sys.executable, "-m", "passlens", "quantize", model, "-o", result, "--to", case.to]
    command += ["--calibration", samples, *["--min-sqnr", case.min_sqnr] * bool(case.min_sqnr)]
    start, peak, busy = time.perf_counter(), 0, {}
    process = psutil.Popen([str(part) for part in command], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
            busy |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit(f"{case.name}: passlens exited with {process.returncode}.")
    return time.perf_counter() - start, sum(busy.values()), peak


def run_peer(case: Case, model: Path, samples: Path, result: Path) -> None:
    import onnx
    from onnxruntime import quantization as peer
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)
    if case.to == "int4":
        quantizer = MatMulNBitsQuantizer(
            onnx.load(model), block_size=32, is_symmetric=True, accuracy_level=4
        )
        quantizer.process()
        onnx.save(quantizer.model.model, result)
    elif case.model in CONVOLUTIONAL:
        feeds = (dict(np.load(file)) for file in sorted(samples.iterdir()))

        class Reader(peer.CalibrationDataReader):
            def get_next(self) -> Any:
                return next(feeds, None)

        folded = str(result.with_suffix(".folded.onnx"))
        onnxruntime_session(model, "ENABLE_BASIC", save_to=folded)
        types = {"activation_type": peer.QuantType.QUInt8, "weight_type": peer.QuantType.QInt8}
        peer.quantize_static(folded, result, Reader(), per_channel=True, **types)
    else:
        peer.quantize_dynamic(model, result, per_channel=True, weight_type=peer.QuantType.QInt8)


def sqnr(expected: Any, actual: Any) -> float:
    if not np.isfinite(actual).all():
        raise SystemExit("An output holds NaN or infinity.")
    signal, noise = (np.square(x).sum(dtype=np.float64) for x in (expected, actual - expected))
    return float(10 * np.log10(signal / noise))


def score(models: Sequence[Path], files: Sequence[Path]) -> tuple[list[float], list[float]]:
    """The SQNR and the share of the latency of each model after the first, the original."""
    sessions, feeds = [*map(onnxruntime_session, models)], [dict(np.load(f)) for f in files]
    expected, *actual = (
        np.concatenate([session.run(None, feed)[0].ravel() for feed in feeds])
        for session in sessions
    )
    original, *times = alternate([partial(s.run, None, feeds[0]) for s in sessions], 3)
    return [sqnr(expected, outputs) for outputs in actual], [t / original for t in times]


def emulated_loss(emulator: str, original: Path, model: Path, files: Sequence[Path]) -> float:
    """The decibels that `model` loses on the emulated processor."""

    def outputs(prefix: Sequence[str], path: Path) -> Any:
        result = model.with_suffix(".npy")
        script = [sys.executable, "-c", FIRST_OUTPUTS, path, result, *files[:EMULATED_SAMPLES]]
        subprocess.run([*prefix, *script], check=True, stderr=subprocess.DEVNULL)
        return np.load(result)

    expected = outputs([], original)
    return sqnr(expected, outputs([], model)) - sqnr(
        expected, outputs(shlex.split(emulator), model)
    )


def measure(case: Case, options: argparse.Namespace, folder: Path) -> dict[str, object]:
    model, kind = fetch(case.model, options.models), KINDS.get(case.model, "images")
    root = options.samples or options.models / "samples"
    calibration, evaluation = (sample_folder(root, part, kind, model) for part in PARTS)
    results, files = [folder / f"{case.name}.onnx"], sorted(evaluation.iterdir())
    seconds, busy, peak = run_ours(case, model, calibration, results[0])
    if case.to != "float16" and not case.min_sqnr:
        results.append(folder / f"{case.name}-peer.onnx")
        if not results[1].exists():
            in_new_process(run_peer, case, model, calibration, results[1])
    decibels, latencies = in_new_process(score, [model, *results], files)
    sizes = [result.stat().st_size / 1e6 for result in results]
    allowed = 6 * model.stat().st_size + 500e6
    met = [seconds < 120, peak < allowed]
    if case.min_sqnr:
        met += [decibels[0] >= case.min_sqnr - 2, sizes[0] < 45]
    elif case.lead is not None:
        met += [decibels[0] >= decibels[1] + case.lead, sizes[0] <= 1.1 * sizes[1]]
        met += [latencies[0] <= 1.15 * latencies[1]]

    def pair(values: Sequence[float], digits: int) -> str:
        return " / ".join(f"{value:.{digits}f}" for value in values)

    row: dict[str, object] = {
        "Ours / the peer's": case.name,
        "SQNR, dB": pair(decibels, 1),
        "MB": pair(sizes, 1),
        "Latency over float32": pair(latencies, 2),
        "Seconds": f"{seconds:.0f}",
        "CPU seconds": f"{busy:.0f}",
        "Peak MB": f"{peak / 1e6:,.0f} of {allowed / 1e6:,.0f}",
        "Targets": ""
        if case.lead is None and not case.min_sqnr
        else "met"
        if all(met)
        else "missed",
    }
    if options.emulate and case.lead is not None:
        losses = [emulated_loss(options.emulate, model, result, files) for result in results]
        row["dB lost without VNNI"] = pair(losses, 1)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    cases = {case.name: case for case in CASES}
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--models", type=Path, default=DEFAULT_FOLDER)
    parser.add_argument("--samples", type=Path, help="By default, samples/ among the models.")
    parser.add_argument("--results", type=Path, help="Keeps the models, and reuses the peer's.")
    parser.add_argument("--emulate", metavar="COMMAND")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.results or Path(scratch)).mkdir(parents=True, exist_ok=True)
        rows = [measure(cases[name], options, folder) for name in options.cases]
    print_table("Quantization", rows)
    sys.exit(any(row["Targets"] == "missed" for row in rows))


if __name__ == "__main__":
    main()
