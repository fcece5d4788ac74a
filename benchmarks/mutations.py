"""How many planted faults the verdict catches, and how many correct results it refuses.

Faults of each kind in faults.py are planted at random nodes. One counts only if the faulty model
still runs, and onnxruntime shows it to change a result: some element must move by more than 0.1% of
its own size, or of its output's root mean square if that is larger. The search for such an input
shares no code with the verifier. It starts from known inputs, tries five magnitudes and two sizes,
and knows which row of a table a fault is in.

Each fault is then judged twice: as a pair of models, which is what `verify` and `diff` see, and as
a rewrite, which `optimize` also checks where it happens. For false alarms, the same models and
random graphs are optimized at level all and verified.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

import passlens
from benchmarks.faults import KINDS, Fault, faults
from benchmarks.tables import print_table
from passlens import Model, PasslensError, Patch
from passlens.runtime.checking.gate import Gate
from passlens.runtime.passes.blame import verify_trace
from passlens.runtime.passes.local.checker import RewriteChecker
from passlens.runtime.passes.trace import Rewrite, Step
from passlens.runtime.rewriting.patch import patch_model
from tests.oracle import open_onnxruntime
from tests.passes.random_graphs import RandomGraph

TRAPS = Path(__file__).parents[1] / "tests" / "traps"
SAMPLES = ("digits_cnn", "tiny_transformer", "gemm_clip", "lesson_control_flow")
REAL = ("llama_tiny", "yolo_nms", "mobilenetv2", "minilm")
MAGNITUDES = (1, 0.01, 10, 100, 1000)
LEAST_CHANGE = 1e-3
ATTEMPTS = 3
"""How many faults of a kind are tried in a model, until one changes a result."""


@dataclass
class Subject:
    name: str
    model: Model
    known_inputs: list[dict[str, np.ndarray]]

    @cached_property
    def gate(self) -> Gate:
        """It runs the original once for all faults."""
        return Gate(self.model)

    def is_changed_by(self, mutant: Model, row: int | None) -> bool:
        try:
            run = open_onnxruntime(mutant)
            run(self.known_inputs[0])
        except Exception:
            return False  # Too easy.
        for feeds, expected in (*self._results, *self._run_all(self._reaching(row))):
            try:
                actual = run(feeds)
            except Exception:
                return True
            if any(map(differ, expected, actual)):
                return True
        return False

    @cached_property
    def _results(self):
        return list(self._run_all(self._widened()))

    @cached_property
    def _run(self):
        return open_onnxruntime(self.model)

    def _run_all(self, candidates):
        for feeds in candidates:
            with contextlib.suppress(Exception):  # The original refuses these.
                yield feeds, self._run(feeds)

    def _widened(self):
        rng = np.random.default_rng(7)
        yield from self.known_inputs
        for at, magnitude in enumerate(MAGNITUDES):
            for feeds in (self.known_inputs[at % len(self.known_inputs)], self._grown(3, 3)):
                yield {name: redrawn(array, magnitude, rng) for name, array in feeds.items()}

    def _reaching(self, row):
        """The row as each integer input's value, and as a position in a long sequence."""
        first = self.known_inputs[0]
        integers = [name for name, array in first.items() if array.dtype.kind == "i"]
        if row is not None and integers:
            yield from ({**first, name: np.full_like(first[name], row)} for name in integers)
            length = max((first[name].shape or (1,))[-1] for name in integers)
            if row < 4096:
                yield self._grown(1, row // length + 1)

    def _grown(self, batches, lengths):
        """The first known inputs, repeated along their free axes. That keeps sums of sizes true."""
        feeds = dict(self.known_inputs[0])
        for value in (value for value in self.model.graph.inputs if value.name in feeds):
            free = enumerate(not isinstance(size, int) for size in value.type.shape or ())
            repeats = [(lengths if axis else batches) if is_free else 1 for axis, is_free in free]
            feeds[value.name] = np.tile(feeds[value.name], repeats)
        return feeds


def redrawn(array, magnitude, rng):
    if array.dtype.kind == "f":
        return np.asarray(rng.normal(0, magnitude, array.shape), array.dtype)
    if array.dtype.kind == "b":
        return np.asarray(rng.random(array.shape) < 0.5)
    return rng.permutation(array.ravel()).reshape(array.shape)


def differ(expected, actual) -> bool:
    if np.shape(expected) != np.shape(actual):
        return True
    want, got = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    if not (finite := np.isfinite(want)).any():
        return False
    want, got = want[finite], got[finite]
    least = LEAST_CHANGE * np.maximum(np.abs(want), np.sqrt(np.mean(want**2)))
    return not (np.abs(got - want) <= least * (20 if expected.dtype == np.float16 else 1)).all()


def plain_inputs(model: Model) -> dict[str, np.ndarray]:
    rng, feeds = np.random.default_rng(0), {}
    for value in model.graph.required_inputs:
        shape = [size if isinstance(size, int) else 2 for size in value.type.shape]
        feeds[value.name] = redrawn(rng.integers(0, 2, shape).astype(value.type.dtype), 1, rng)
    return feeds


def small_subjects() -> Iterator[Subject]:
    for name in SAMPLES:
        yield Subject(name, model := passlens.load(f"sample:{name}"), [plain_inputs(model)])
    for path in sorted(TRAPS.glob("*.onnxtxt")):
        model, listed = passlens.load(path), path.with_suffix(".feeds.json")
        if any("Random" in op or op == "Dropout" for op in model.op_counts()):
            continue  # Their results change by themselves.
        dtypes = {value.name: value.type.dtype for value in model.graph.inputs}
        sets = json.loads(listed.read_text("utf-8")) if listed.exists() else [plain_inputs(model)]
        feeds = [{name: np.array(v, dtypes[name]) for name, v in one.items()} for one in sets]
        yield Subject(path.stem, model, feeds)


def random_subjects(seeds: range) -> Iterator[Subject]:
    for seed in seeds:
        built = RandomGraph(random.Random(seed))
        yield Subject(f"random graph {seed}", built.model(), built.feeds())


def real_subjects(folder: Path, names: list[str]) -> Iterator[Subject]:
    for name in names:
        model, stored = passlens.load(folder / f"{name}.onnx"), folder / f"{name}.inputs.npz"
        yield Subject(
            name, model, [dict(np.load(stored)) if stored.exists() else plain_inputs(model)]
        )


def planted(subject: Subject, most: int, seed: int) -> Iterator[tuple[Fault, Model]]:
    """Up to `most` faults, each of another kind, that demonstrably change a result."""
    rng = random.Random(f"{subject.name} {seed}")

    def first(kind: str) -> Iterator[tuple[Fault, Model]]:
        for fault in islice(faults(subject.model, kind, rng), ATTEMPTS):
            with contextlib.suppress(PasslensError):
                mutant = patch_model(subject.model, [(fault.scope, fault.patch)])
                if subject.is_changed_by(mutant, fault.row):
                    yield fault, mutant
                    return

    return islice(
        (found for kind in rng.sample([*KINDS], len(KINDS)) for found in first(kind)), most
    )


def judged(subject: Subject, fault: Fault, mutant: Model) -> tuple[str, str]:
    """The status as a pair of models, and as a rewrite."""
    rewrite = Rewrite(fault.kind, fault.patch.reason, scope=fault.scope, patch=fault.patch)
    local = RewriteChecker().check(Step("fault", subject.model, mutant, (rewrite,))).get(0)
    pair = subject.gate.check(mutant)
    if not pair.refuses:
        print(f"Missed in {subject.name}: {fault.kind}, {fault.patch.reason}. {pair}", flush=True)
    return pair.status, "different" if local is not None and local.refuses else pair.status


def count_faults(groups: dict[str, tuple[Iterator[Subject], int]], seed: int) -> None:
    by_kind, by_group = defaultdict(list), defaultdict(list)
    for group, (subjects, most) in groups.items():
        for subject in subjects:
            print(subject.name, file=sys.stderr)
            for fault, mutant in planted(subject, most, seed):
                by_kind[fault.kind].append(statuses := judged(subject, fault, mutant))
                by_group[group].append(statuses)
            if subject.name == "minilm":
                zeroed_positions(subject)
    by_group["all"] = [statuses for found in by_kind.values() for statuses in found]
    for title, table in (("Kind", dict(sorted(by_kind.items()))), ("Models", by_group)):
        rows = [
            {
                title: name,
                "Faults": len(found),
                "Different, as a pair": sum(pair == "different" for pair, _ in found),
                "Equal, as a pair": sum(pair == "equal" for pair, _ in found),
                "Different, as a rewrite": sum(step == "different" for _, step in found),
                "Equal, as a rewrite": sum(step == "equal" for _, step in found),
            }
            for name, found in table.items()
        ]
        print_table(f"Planted faults by {title.lower()}", rows)


def zeroed_positions(subject: Subject) -> None:
    """The fault that three short random inputs can never find."""
    graph, name = subject.model.graph, "embeddings.position_embeddings.weight"
    table = graph.initializers[name].array.copy()
    table[100:] = 0
    mutant = patch_model(
        subject.model, [((), Patch("", remove_initializers=[name], initializers={name: table}))]
    )
    print(f"\nminilm's position table, zeroed from row 100 on. {subject.gate.check(mutant)}")


def count_alarms(groups: dict[str, Iterator[Subject]]) -> None:
    rows = []
    for group, subjects in groups.items():
        counts = Counter(dict.fromkeys(("equal", "not checked", "different"), 0))
        for subject in subjects:
            verdict = verify_trace(passlens.optimize(subject.model, "all"))
            counts[verdict.status] += 1
            if not verdict:
                print(f"{subject.name}: {verdict}", flush=True)
        rows.append({"Models": group} | {status.capitalize(): n for status, n in counts.items()})
    print_table("Verdicts on optimized models", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="Also use the real models in this folder.")
    parser.add_argument("--real", nargs="+", default=REAL, metavar="NAME")
    parser.add_argument("--no-small", action="store_true", help="Use the real models alone.")
    parser.add_argument("--only", choices=("faults", "alarms"))
    parser.add_argument("--random", type=int, default=2000, help="Random graphs, for alarms.")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    start = arguments.seed * arguments.random

    def groups(count: int) -> dict[str, Iterator[Subject]]:
        small = {"small": small_subjects(), "random": random_subjects(range(start, start + count))}
        real = {"real": real_subjects(arguments.models, arguments.real)} if arguments.models else {}
        return real if arguments.no_small else small | real

    if arguments.only != "alarms":
        most = {"small": 12, "random": 3, "real": 10}
        count_faults(
            {name: (found, most[name]) for name, found in groups(30).items()}, arguments.seed
        )
    if arguments.only != "faults":
        count_alarms(groups(arguments.random))


if __name__ == "__main__":
    main()
