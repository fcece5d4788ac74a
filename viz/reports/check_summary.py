"""The results of a check, in the forms that CI systems read."""

from __future__ import annotations

import re
from typing import Any
from xml.etree import ElementTree

from passlens.runtime.regression.check import CheckResult
from passlens.runtime.regression.suite import Results
from passlens.viz.reports.templating import visible

MAX_DIFFERENCES = 20


def listed_differences(outcome: CheckResult, limit: int = MAX_DIFFERENCES) -> list[str]:
    lines = [line if len(line) <= 400 else f"{line[:400]}..." for line in outcome.differences]
    more = len(lines) - limit
    return [*lines[:limit], f"... and {more:,} more"] if more > 1 else lines


def remark(outcome: CheckResult) -> str:
    """The summary, with a lossy result's figures, or why the outputs were not compared."""
    status, reason = outcome.verification
    if status == "lossy" and reason != outcome.summary:
        return f"{outcome.summary} Lossy: {reason}"
    unchecked = status == "not checked" and reason
    return f"{outcome.summary} Not verified: {reason}" if unchecked else outcome.summary


def to_json(results: Results) -> dict[str, Any]:
    return {
        "passed": not results.failures,
        "models": [
            {
                "name": outcome.name,
                "baseline": str(outcome.baseline),
                "status": outcome.status,
                "summary": outcome.summary,
                "step": outcome.step,
                "differences": list(outcome.differences),
                "verification": dict(zip(("status", "reason"), outcome.verification, strict=True)),
            }
            for outcome in results.outcomes
        ],
        "stale": list(map(str, results.stale)),
    }


def to_junit(results: Results) -> bytes:
    """One test case a model. A stale baseline is a skipped one."""
    errors = sum(outcome.status == "error" for outcome in results.outcomes)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name="passlens check",
        tests=str(len(results.outcomes) + len(results.stale)),
        failures=str(len(results.failures) - errors),
        errors=str(errors),
        skipped=str(len(results.stale)),
        time=f"{sum(outcome.seconds for outcome in results.outcomes):.3f}",
    )

    def case(name: str, seconds: float) -> ElementTree.Element:
        return ElementTree.SubElement(
            suite, "testcase", classname="passlens", name=visible(name), time=f"{seconds:.3f}"
        )

    for outcome in results.outcomes:
        tag = (
            "system-out" if outcome.passed else "error" if outcome.status == "error" else "failure"
        )
        element = ElementTree.SubElement(case(outcome.name, outcome.seconds), tag)
        element.text = "\n".join(map(visible, [remark(outcome), *listed_differences(outcome)]))
        if not outcome.passed:
            element.attrib.update(type=outcome.status, message=visible(outcome.summary))
    for path in results.stale:
        ElementTree.SubElement(case(path.name, 0), "skipped", message="Stale: its model is gone.")
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return xml


def to_markdown(results: Results) -> str:
    """Every text that comes from a model is set as code, where Markdown reads nothing into it."""
    verdict = "failed" if results.failures else "passed"
    lines = [f"## passlens check {verdict}", "", results.headline, ""]
    lines += ["| Model | Result | Step | Verification |", "|---|---|---|---|"]
    for outcome in sorted(results.outcomes, key=lambda outcome: outcome.passed):
        status = outcome.status if outcome.passed else f"**{outcome.status}**"
        name, step = (_code(x).replace("|", "\\|") for x in (outcome.name, outcome.step or ""))
        lines.append(f"| {name} | {status} | {step} | {outcome.verification[0]} |")
    for outcome in results.failures:
        details = [remark(outcome), *listed_differences(outcome)]
        lines += ["", f"### {_code(outcome.name)}", "", *(f"    {visible(x)}" for x in details)]
    if results.stale:
        lines += ["", "### Stale baselines", "", *(f"- {_code(str(p))}" for p in results.stale)]
    return "\n".join([*lines, ""])


def _code(text: str) -> str:
    text = re.sub(r"\\(?=\|)", r"\\x5c", visible(text))  # It would undo the escape of the bar.
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text)
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""
