"""Checking many models: finding them and their baselines, and sharing them among processes."""

from __future__ import annotations

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pebble import ProcessExpired

from passlens.runtime.errors import PasslensError, unknown_name
from passlens.runtime.formats.reading import SAMPLE_PREFIX
from passlens.runtime.passes.user_rules import load_rules
from passlens.runtime.regression.baseline import SUFFIX
from passlens.runtime.regression.check import Case, Checker, CheckResult
from passlens.runtime.regression.cluster import LOCAL, on_cluster
from passlens.runtime.wording import counted
from passlens.runtime.workers import stop_pool, worker_pool
from passlens.sample_models import SAMPLES

MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson", ".textproto", ".txtpb")
"""Not .json, .pbtxt or .prototxt, which in a folder of models are mostly settings."""
_DIED = "Its process died, perhaps for lack of memory. Try fewer --jobs."


@dataclass(frozen=True)
class Suite:
    cases: Sequence[Case]
    stale: Sequence[Path]
    """Baselines whose models are gone."""


@dataclass(frozen=True)
class Results:
    outcomes: Sequence[CheckResult]
    stale: Sequence[Path] = ()

    @property
    def failures(self) -> list[CheckResult]:
        return [outcome for outcome in self.outcomes if not outcome.passed]

    @property
    def exit_code(self) -> int:
        statuses = {outcome.status for outcome in self.failures}
        return 1 if statuses - {"error"} else 2 if statuses else 0

    @property
    def headline(self) -> str:
        counts = Counter(outcome.status for outcome in self.outcomes)
        parts = [f"{count} {status}" for status, count in counts.most_common()]
        stale = f"; {counted(len(self.stale), 'stale baseline')}" if self.stale else ""
        return f"{counted(len(self.outcomes), 'model')}: {', '.join(parts)}{stale}."


def find_suite(paths: Sequence[str], baselines: Path) -> Suite:
    """A model's baseline has the model's path within its folder, with `.baseline` added."""
    if os.path.lexists(baselines) and not os.path.isdir(baselines):  # noqa: PTH112  Never raises.
        raise PasslensError(f'"{baselines}" is not a folder, so it cannot hold the baselines.')
    recorded = {
        path.relative_to(baselines).as_posix().removesuffix(SUFFIX): path
        for path in _files(baselines, (SUFFIX,))
    }
    found: dict[str, Path] = {}
    roots = set()
    for given in paths:
        for name, path in _models(given, recorded):
            roots.add(path.absolute().parents[name.count("/")])
            if os.path.realpath(found.setdefault(name, path)) != os.path.realpath(path):
                raise PasslensError(
                    f'"{found[name]}" and "{path}" would share a baseline. '
                    "Give a folder that holds both instead."
                )
    cases = [Case(name, found[name], baselines / f"{name}{SUFFIX}") for name in sorted(found)]
    stale = [
        path
        for name, path in recorded.items()
        if name not in found and not any(os.path.lexists(root / name) for root in roots)
    ]
    return Suite(cases, stale)


def _models(given: str, recorded: dict[str, Path]) -> list[tuple[str, Path]]:
    path = Path(os.path.expanduser(given))  # noqa: PTH111  Never raises.
    if given.startswith(SAMPLE_PREFIX):
        if (sample := given.removeprefix(SAMPLE_PREFIX)) not in SAMPLES:
            raise unknown_name("sample", sample, SAMPLES)
        path = SAMPLES[sample].path
    if os.path.isdir(path):  # noqa: PTH112
        if not (files := _files(path, MODEL_SUFFIXES)):
            raise PasslensError(f'There is no model ({", ".join(MODEL_SUFFIXES)}) in "{given}".')
        return [(file.relative_to(path).as_posix(), file) for file in files]
    if not os.path.lexists(path):
        raise PasslensError(f'There is no file or folder "{given}".')
    # One model out of a sub-folder still finds the baseline that the whole folder recorded.
    parts = path.absolute().parts
    tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
    return [(next((tail for tail in tails if tail in recorded), path.name), path)]


def _files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Hidden ones are left out: they hold environments, caches and editors' copies."""
    found: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        visible = (name for name in names if not name.startswith("."))
        found += (Path(parent, name) for name in visible if name.lower().endswith(suffixes))
    return sorted(found)


def run_suite(
    suite: Suite,
    checker: Checker,
    *,
    jobs: int = 1,
    dask: str | None = None,
    rule_files: Sequence[Path] = (),
    on_outcome: Callable[[CheckResult], None] = lambda outcome: None,
) -> Results:
    """Rules cannot be sent to another process, so each one loads them from `rule_files`.

    `dask` is a scheduler's address, or "local" for a cluster of `jobs` workers.
    """
    outcomes, jobs = {}, min(jobs, len(suite.cases))
    with closing(_outcomes(suite.cases, checker, jobs, dask, rule_files)) as arriving:
        for at, found in arriving:
            case = suite.cases[at]
            outcomes[case.name] = outcome = found or CheckResult(
                case.name, case.baseline, "error", _DIED
            )
            on_outcome(outcome)
    return Results([outcomes[case.name] for case in suite.cases], suite.stale)


def _outcomes(
    cases: Sequence[Case], checker: Checker, jobs: int, dask: str | None, rule_files: Sequence[Path]
) -> Generator[tuple[int, CheckResult | None]]:
    if dask is None and jobs < 2:
        yield from enumerate(map(checker.check, cases))
        return
    # A worker that is stopped cannot clear up, so its temporary files lie in a folder of ours.
    with tempfile.TemporaryDirectory(prefix="passlens-", ignore_cleanup_errors=True) as folder:
        scratch = folder if dask in (None, LOCAL) else None
        check = partial(_check, replace(checker, rules=()), rule_files, scratch)
        calls = [partial(check, case) for case in cases]
        yield from _in_processes(calls, jobs) if dask is None else on_cluster(dask, calls, jobs)


def _in_processes(
    calls: Sequence[Callable[[], CheckResult]], jobs: int
) -> Iterator[tuple[int, CheckResult | None]]:
    pool = worker_pool(jobs)
    try:
        tasks: dict[Future[CheckResult], int] = {
            pool.schedule(call): at for at, call in enumerate(calls)
        }
        for task in as_completed(tasks):
            try:
                yield tasks[task], task.result()
            except ProcessExpired:
                yield tasks[task], None
    finally:
        stop_pool(pool)


def _check(
    checker: Checker, rule_files: Sequence[Path], scratch: str | None, case: Case
) -> CheckResult:
    if scratch:
        tempfile.tempdir = os.environ["TMPDIR"] = scratch  # The variable is for its own workers.
    rules = [rule for file in rule_files for rule in load_rules(file)]
    return replace(checker, rules=rules).check(case)
