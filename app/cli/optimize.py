"""`passlens optimize`"""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import complain, print_json, print_table, progress, say
from passlens.app.cli.verdicts import cautions_of, say_cautions, say_verdict, verdict_data

if TYPE_CHECKING:
    from passlens.runtime.checking.verdict import Verdict
    from passlens.runtime.passes.trace import Trace


def optimize(
    model: shared.ModelArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="Without it, nothing is written."),
    ] = None,
    level: shared.Level = "extended",
    passes: shared.Passes = None,
    skip: shared.Skip = None,
    opset: shared.Opset = None,
    operators: shared.Operators = None,
    rules: shared.Rules = None,
    optimizer: shared.Optimizer = None,
    no_verify: Annotated[bool, typer.Option("--no-verify", help="Do not run the models.")] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Print every rewrite and near miss.")
    ] = False,
    archive: shared.InputArchive = None,
    files: shared.InputFiles = None,
    dims: shared.Dims = None,
    normalization: shared.Normalization = None,
    sample_rate: shared.SampleRate = None,
    texts: shared.Texts = None,
    tokenizer_path: shared.TokenizerPath = None,
    omitted: shared.Omitted = None,
    only_given: shared.OnlyGiven = False,
    provider: shared.Provider = "builtin",
    options: shared.ProviderOptions = None,
    as_json: shared.Json = False,
) -> None:
    """Optimize a model, check that its results are the same, and save it."""
    from passlens.runtime.formats.reading import load
    from passlens.runtime.passes.blame import verdict_without_running, verify_trace

    if output:
        shared.check_output(output)
    original = load(model)
    tokenizer = shared.tokenizer_of(original, texts, tokenizer_path)
    feeds = shared.given_feeds(
        original, archive, files, dims, normalization, omitted, sample_rate, texts, tokenizer
    )
    settings = shared.check_settings(feeds, dims, only_given, provider, options)
    pipeline = shared.pipeline_of(level, passes, rules, skip, opset, operators, optimizer)
    trace = shared.trace_of(original, pipeline, keep_failure=True)
    if no_verify:
        verdict = verdict_without_running(trace)
    else:
        with progress("Verifying") as report:
            verdict = verify_trace(trace, settings, on_progress=report)
    written = None if verdict.refuses else output
    if written:
        trace.model.save(written)
    cautions = cautions_of(trace, fusions=not no_verify and not verdict.refuses)

    if as_json:
        print_json({**_as_data(trace, verdict, written), "cautions": [*map(asdict, cautions)]})
    else:
        _print_trace(trace, explain)
        say_verdict(verdict)
        say_cautions(cautions)
        say(f"Wrote {written}" if written else "Nothing was written.")
    if not trace.converged:
        complain("The passes still had work to do when the rounds ran out.", "Warning")
    if verdict.refuses or any(caution.misses_target for caution in cautions):
        raise typer.Exit(1)


def _print_trace(trace: Trace, explain: bool) -> None:
    from passlens.viz.tables import op_count_table, step_label

    steps = [step for step in trace.steps if step.changed]
    misses = _near_misses(trace)
    if explain:
        for step in steps:
            say(step_label(step), "bold")
            for rewrite in step.rewrites:
                say(f"  {rewrite.rule}: {rewrite.reason}")
        if misses:
            say("Near misses", "bold")
        for miss in misses:
            place = f' at "{miss["node"]}"' if miss["node"] else ""
            say(f"  {miss['rule']}{place}: {miss['reason']}")
        say()
    elif steps:
        rewrites, change = Counter[str](), Counter[str]()
        for step in steps:
            rewrites[step.name] += len(step.rewrites)
            change[step.name] += step.after.op_counts().total() - step.before.op_counts().total()
        rows = [(name, count, _signed(change[name])) for name, count in rewrites.items()]
        print_table(["Pass", "Rewrites", "Nodes"], rows)
    table = op_count_table(trace.original, trace.model)
    print_table(table.header, [(*row[:-1], _signed(row[-1])) for row in table.rows])
    if misses and not explain:
        say(f"Near misses: {len(misses)}. --explain gives the reasons.")


def _near_misses(trace: Trace) -> list[dict[str, Any]]:
    """Those that still stood when each pass last ran, at nodes that are in the result."""
    kept = {node.id for node in trace.model.graph.walk()}
    return [
        {"rule": miss.rule, "node": miss.node and miss.node.label, "reason": miss.reason}
        for step in {step.name: step for step in trace.steps}.values()
        for miss in step.refusals
        if miss.node is None or miss.node.id in kept
    ]


def _as_data(trace: Trace, verdict: Verdict, written: Path | None) -> dict[str, Any]:
    guilty = None if verdict.guilty_step is None else trace.steps[verdict.guilty_step]
    at = verdict.guilty_rewrite
    return {
        "output": written,
        "before": dict(trace.original.op_counts()),
        "after": dict(trace.model.op_counts()),
        "steps": [
            {
                "name": step.name,
                "round": step.round,
                "nodes": step.after.op_counts().total(),
                "rewrites": [
                    {
                        "rule": rewrite.rule,
                        "reason": rewrite.reason,
                        "removed": [node.label for node in rewrite.removed],
                        "added": [node.label for node in rewrite.added],
                        "changed": [node.label for node in rewrite.changed],
                    }
                    for rewrite in step.rewrites
                ],
            }
            for step in trace.steps
            if step.changed
        ],
        "near_misses": _near_misses(trace),
        "verification": {
            **verdict_data(verdict),
            "guilty_pass": guilty and guilty.name,
            "guilty_rule": guilty.rewrites[at].rule if guilty and at is not None else None,
        },
    }


def _signed(change: int) -> str:
    return f"{change:+,}" if change else ""
