"""Timing contenders in turns, reading memory, and the peer that most of them meet."""

from __future__ import annotations

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Also for the peers that import onnxruntime.

T = TypeVar("T")
Call = Callable[[], Any]


def alternate(
    calls: Sequence[Call], seconds: float = 0, *, turns: int = 7, pause: float = 0
) -> list[float]:
    """The median time of each call, over at least `turns` turns and `seconds` in all.

    Each is called twice to warm up, and calls under a millisecond are timed in batches of 50.
    With a `pause`, each turn starts with that and one untimed call.
    """
    shortest = min(timed(call, 1) for call in (*calls, *calls))
    batch = 50 if shortest < 1e-3 else 1
    samples: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while len(samples[0]) < turns or time.perf_counter() < end:
        for call, times in zip(calls, samples, strict=True):
            if pause:
                time.sleep(pause)
                call()
            times.append(timed(call, batch))
    return [statistics.median(times) for times in samples]


def timed(call: Call, batch: int) -> float:
    start = time.perf_counter()
    for _ in range(batch):
        call()
    return (time.perf_counter() - start) / batch


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resident_bytes(*, peak: bool = False) -> int:
    """Of this process, on Linux. getrusage would count the peak of the parent too."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0])


def onnxruntime_session(
    source: bytes | Path | str, level: str = "ENABLE_ALL", *, threads: int = 1, save_to: str = ""
) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    options.optimized_model_filepath = save_to
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Else its idle threads would spin into the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
