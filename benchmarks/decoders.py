"""Greedy tokens on the built-in runtime and on onnxruntime: `python -m benchmarks.decoders`.

Each decoder continues one prompt on onnxruntime, and on the built-in runtime both as exported and
at level all. Where tokens depart from onnxruntime's, it reads the sequence up to there again, and
the table has the gap between its logits for the two tokens. A gap under 0.1, which is a tenth of
the probability, is a near tie. Any other departure makes the exit status 1. Speeds are those of the
second of two loops, on one thread; the first is a short one.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import passlens
from benchmarks.models import DECODERS, fetch
from benchmarks.tables import print_table
from passlens.runtime.execution.session import Session
from passlens.runtime.timing.greedy import generate
from passlens.runtime.timing.workload import Workload, WorkloadChoice, make_workload, run_once_on

PROMPT = np.array([[504, 3575, 282, 4649, 314, 260, 2240, 282]])
"""SmolLM2's tokens for "The capital of France is the city of"."""
TINY_VOCABULARY = 512
NEAR_TIE = 0.1
SAME, TIED, DIFFERENT = "same", "near tie", "DIFFERENT"


def compare(name: str, path: Path, count: int) -> Iterator[dict[str, str]]:
    model = passlens.load(path)
    prompt = PROMPT % TINY_VOCABULARY if name.startswith("llama_tiny") else PROMPT

    def workload(ids: np.ndarray) -> Workload:
        choice = WorkloadChoice(new_tokens=count)
        return make_workload([model], {"input_ids": ids}, {}, choice, run_once_on())

    judge, work, expected = Session(model, "cpu", "threads=1"), workload(prompt), None
    sessions = {
        "onnxruntime": judge,
        "built-in": Session(model, options="threads=1"),
        "built-in, level all": Session(passlens.optimize(model, "all").model, options="threads=1"),
    }
    for runtime, session in sessions.items():
        generate(session, work.decoder, work.feeds[0], 2)
        result = generate(session, work.decoder, work.feeds[0], count)
        [tokens] = result.tokens
        expected = tokens if expected is None else expected
        row = {"Model": name, "Runtime": runtime, "Tokens": SAME}
        if (departures := np.flatnonzero(tokens != expected)).size:
            at = departures[0]
            [feeds] = workload(np.append(prompt, expected[None, :at], axis=1)).feeds
            logits = judge.run(["logits"], feeds)[0][0, -1].astype(float)
            gap = abs(logits[expected[at]] - logits[tokens[at]])
            row["Tokens"] = TIED if gap < NEAR_TIE else DIFFERENT
            row["Departure"] = f"token {at + 1}, gap {gap:.3f}"
        first, rate = result.first_token * 1000, result.tokens_per_second
        yield row | {"First token (ms)": f"{first:.1f}", "Tokens a second": f"{rate:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=Path, help="the folder that holds or gets the models")
    default = "smollm2", "smollm2_genai_int4"
    parser.add_argument("--only", nargs="+", choices=DECODERS, default=default)
    parser.add_argument("--new-tokens", type=int, default=24)
    given = parser.parse_args()
    rows = [
        row
        for name in given.only
        for row in compare(name, fetch(name, given.models), given.new_tokens)
    ]
    print_table(f"{given.new_tokens} greedy tokens, against onnxruntime's", rows)
    sys.exit(any(row["Tokens"] == DIFFERENT for row in rows))


if __name__ == "__main__":
    main()
