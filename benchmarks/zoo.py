"""How the time of `passlens check` grows with a zoo: python -m benchmarks.zoo [JOBS]

The zoo is the samples, over and over. Each time includes starting the processes or the cluster.
"""

import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from passlens.sample_models import SAMPLES

FEW, MANY = 10, 100


def seconds_to_check(folder: Path, *flags: str) -> float:
    command = [sys.executable, "-m", "passlens", "check", "models", "--baselines", "baselines"]
    start = time.perf_counter()
    subprocess.run([*command, *flags], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main(jobs: str = "2") -> None:
    ways = [("--jobs", jobs), ("--jobs", jobs, "--dask", "local")]
    seconds = {}
    for count in (FEW, MANY):
        with tempfile.TemporaryDirectory() as name:
            (models := Path(name, "models")).mkdir()
            # Both zoos have the same mix of models.
            samples = itertools.cycle(list(SAMPLES.values())[:FEW])
            for at, sample in enumerate(itertools.islice(samples, count)):
                shutil.copy(sample.path, models / f"{at}_{sample.path.name}")
            seconds_to_check(Path(name), "--update", "--no-verify", *ways[0])
            for flags in ways:
                seconds[flags, count] = seconds_to_check(Path(name), *flags)
    print(f"| Flags | {FEW} models | {MANY} models | Each further model |\n|---|---|---|---|")
    for flags in ways:
        few, many = seconds[flags, FEW], seconds[flags, MANY]
        each = 1000 * (many - few) / (MANY - FEW)
        print(f"| `{' '.join(flags)}` | {few:.1f} s | {many:.1f} s | {each:.0f} ms |")


if __name__ == "__main__":
    main(*sys.argv[1:])
