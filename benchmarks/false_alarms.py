"""How often a benchmark of a model against itself claims a difference.

Each trial is one call of `passlens.benchmark(model, model)` with new sessions and a short time
budget, on the real clock. Every claim of a difference is a false alarm; the aim is at most 1 in
20. Beside it is what the usual method makes of the same samples: a 99% interval for the
difference of the means that takes each sample as independent. So that keeping quiet cannot pass
for honesty, the table also has the smallest speed-up that the interval would have shown, as the
median over the trials.
"""

import argparse
import math
import statistics
from pathlib import Path

import passlens
from benchmarks.models import example_inputs, fetch
from benchmarks.tables import print_table

SAMPLES = ("three_input_sum", "digits_cnn", "tiny_transformer")
Z_99 = 2.576


def usual_claim(result):
    before, after = result.timings
    spread = math.hypot(before.stddev, after.stddev) / math.sqrt(len(before.samples))
    return abs(before.mean - after.mean) > Z_99 * spread


def row(name, model, inputs, provider, trials, seconds):
    results = [
        passlens.benchmark(
            model, model, inputs=inputs, seconds=seconds, provider=provider, options="threads=1"
        )
        for _ in range(trials)
    ]
    gains = [result.speedups[0] for result in results]
    alarms = sum(gain.measurable for gain in gains)
    smallest = statistics.median(gain.ratio / gain.low for gain in gains)
    return {
        "Model": name,
        "Provider": provider,
        "Budget": f"{seconds:g} s",
        "Trials": trials,
        "False alarms": alarms,
        "With the usual method": sum(map(usual_claim, results)),
        "Smallest speed-up shown": f"{smallest:.3f}×",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="Also run minilm, kept in this folder.")
    parser.add_argument("--trials", type=int, default=60)
    arguments = parser.parse_args()
    rows = [
        row(sample, passlens.load(f"sample:{sample}"), None, provider, arguments.trials, 0.3)
        for sample in SAMPLES
        for provider in ("builtin", "cpu")
    ]
    if arguments.models:
        model, inputs = passlens.load(fetch("minilm", arguments.models)), example_inputs("minilm")
        rows.append(row("minilm", model, inputs, "builtin", arguments.trials // 3, 2))
    print_table("False alarms", rows)


if __name__ == "__main__":
    main()
