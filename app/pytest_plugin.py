"""The `check_optimization` fixture.

pytest imports this file in every project that has passlens installed, so the engine is imported
only when the fixture is called.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("passlens").addoption(
        "--passlens-update", action="store_true", help="Record the baselines that differ."
    )


@pytest.fixture
def check_optimization(request: pytest.FixtureRequest) -> Callable[..., None]:
    """Fail unless a model is optimized as its baseline says, and computes what it did before.

    `check_optimization(model, level="extended", passes=None, rules=(), skip=(), inputs=(),
    baseline=None, quantize=None, calibration=None, min_sqnr=None, keep=())`
    """
    calls = itertools.count(1)

    def check(
        model: Any,
        level: str = "extended",
        *,
        passes: Sequence[str] | None = None,
        rules: Sequence[Any] = (),
        skip: Sequence[str] = (),
        opset: int | None = None,
        operators: str | Path | Sequence[str] | None = None,
        inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
        baseline: str | Path | None = None,
        quantize: str | None = None,
        calibration: Any = None,
        min_sqnr: float | None = None,
        keep: Sequence[str] = (),
        activations: str = "auto",
    ) -> None:
        __tracebackhide__ = True
        from passlens.runtime.passes.pipeline import Pipeline, make_pipeline
        from passlens.runtime.passes.precision.settings import QuantizeSettings
        from passlens.runtime.regression.check import Case, Checker
        from passlens.viz.reports.check_summary import listed_differences, remark

        chosen = make_pipeline(level, passes, rules, skip, opset, operators)
        if passes is not None:  # A baseline then records no level.
            chosen = replace(chosen, level=Pipeline.level)
        if quantize:
            names = keep if isinstance(keep, str) else tuple(keep)  # The settings refuse a str.
            lossy = QuantizeSettings(quantize, min_sqnr, names, activations)  # type: ignore[arg-type]
            chosen = replace(chosen, quantization=lossy)
        path = request.path.parent / (baseline or _default_path(request, next(calls)))
        update = request.config.getoption("--passlens-update")
        checker = Checker(chosen, rules, update=update, inputs=inputs, calibration=calibration)
        outcome = checker.check(Case(path.stem, model, path))
        if not outcome.passed:
            lines = [remark(outcome), *listed_differences(outcome), f"Baseline: {path}"]
            pytest.fail("\n".join(lines).replace(" --update", " --passlens-update"))

    return check


def _default_path(request: pytest.FixtureRequest, call: int) -> Path:
    """Named after the test. A name that had to be changed gets a checksum, to stay its own."""
    from zlib import crc32

    from passlens.runtime.regression.baseline import SUFFIX

    test = request.node.nodeid.partition("::")[2].replace("::", ".")
    name = re.sub(r"[^\w.\[\]-]", "_", test, flags=re.ASCII)[:120]
    if name != test:
        name += f"-{crc32(test.encode()):08x}"
    return Path("baselines", request.path.stem, f"{name}{f'.{call}' * (call > 1)}{SUFFIX}")
