"""`passlens diff`: how two models differ, in structure and in results."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passlens.app.cli import options as shared
from passlens.app.cli.console import VERDICT_STYLES, print_json, print_table, progress, say
from passlens.app.cli.verdicts import say_details, verdict_data
from passlens.runtime.errors import PasslensError
from passlens.runtime.wording import counted

if TYPE_CHECKING:
    from passlens.runtime.checking.divergence import Divergence
    from passlens.runtime.checking.model_comparison import ModelComparison
    from passlens.runtime.checking.quantized.layer_errors import QuantizationErrors
    from passlens.runtime.diff.structure import ModelDiff

_CHANGE_LINES = 12
_TABLE_ROWS = 6
_FAULT_LINES, _DOUBT_LINES, _LAYER_ROWS = 5, 2, 10


def diff(
    a: Annotated[str, typer.Argument(metavar="A", help=shared.MODEL_HELP)],
    b: Annotated[
        str | None, typer.Argument(metavar="[B]", help="The model to compare with it.")
    ] = None,
    results_only: Annotated[
        bool, typer.Option("--results-only", help="Let only the results decide the exit code.")
    ] = False,
    provider: shared.Provider = "builtin",
    options: shared.ProviderOptions = None,
    kernels: shared.Kernels = None,
    against: Annotated[
        str | None,
        typer.Option("--against-provider", metavar="NAME", help="Compare two runtimes on A."),
    ] = None,
    against_options: Annotated[
        str | None, typer.Option("--against-options", metavar="K=V;K=V", help="Options for it.")
    ] = None,
    archive: shared.InputArchive = None,
    files: shared.InputFiles = None,
    dims: shared.Dims = None,
    normalization: shared.Normalization = None,
    sample_rate: shared.SampleRate = None,
    texts: shared.Texts = None,
    tokenizer_path: shared.TokenizerPath = None,
    omitted: shared.Omitted = None,
    only_given: shared.OnlyGiven = False,
    as_json: shared.Json = False,
) -> None:
    """Compare two models, or two providers on one: what changed, and where results first part."""
    from passlens.runtime.checking.model_comparison import compare_results
    from passlens.runtime.checking.provider_comparison import compare_runtimes, runtime_name
    from passlens.runtime.diff.structure import diff_models
    from passlens.runtime.formats.reading import load

    if (b is None) == (against is None):
        raise PasslensError("Give either a second model or --against-provider.")
    if against_options and against is None:
        raise PasslensError("--against-options are for --against-provider.")
    options = shared.provider_options(provider, options, kernels)
    first = load(a)
    second = first if b is None else load(b)
    tokenizer = shared.tokenizer_of(first, texts, tokenizer_path)
    feeds = shared.given_feeds(
        first, archive, files, dims, normalization, omitted, sample_rate, texts, tokenizer
    )
    settings = shared.check_settings(feeds, dims, only_given, provider, options)
    with progress("Comparing") as report:
        if against is None:
            comparison = compare_results(diff_models(first, second), settings, on_progress=report)
        else:
            comparison = compare_runtimes(first, settings, against, against_options)
    if as_json:
        print_json(_record(comparison))
    elif against is None:
        _print_structure(comparison.structure, briefly=bool(comparison.quantization))
        _print_results(comparison)
    else:
        say(f"{runtime_name(provider, options)} against {runtime_name(against, against_options)}")
        _print_results(comparison)
    results_only = results_only or against is not None
    status = comparison.results.status
    if results_only and status == "not checked":
        raise PasslensError("Only the results count, and they could not be checked.")
    if status == "different" or not (results_only or comparison.structure.same_structure):
        raise typer.Exit(1)


def _print_structure(structure: ModelDiff, briefly: bool) -> None:
    style = "bold green" if structure.same_structure else "bold yellow"
    say(f"Structure: {structure.verdict}", style)
    _print_changes(structure, briefly)


def _print_results(comparison: ModelComparison) -> None:
    results = comparison.results
    if comparison.quantization:
        _print_quantization(comparison.quantization)
        return
    say(f"Results: {comparison.results_verdict}", f"bold {VERDICT_STYLES[results.status]}")
    say(f"  {results.reason}")
    say_details(results)
    if divergence := comparison.divergence:
        say(f"First divergence: {divergence.node}", "bold")
        for line in divergence.details:
            say(f"  {line}")
    elif comparison.untraced:
        say(f"  The first diverging tensor was not found. {comparison.untraced}")
    elif comparison.restructured:
        say("B is A restructured, with the same results.")


def _print_quantization(errors: QuantizationErrors) -> None:
    from passlens.viz.tables import layer_error_table

    say(f"Results: {errors.verdict}", "bold red" if errors.faults else "bold yellow")
    say(f"  {errors.summary}")
    for note in errors.notes:
        say(f"  {note}", "dim")
    doubts = [layer for layer in errors.ranked if layer.cause not in ("noise", "fault")]
    for layers, most in ((errors.faults, _FAULT_LINES), (doubts, _DOUBT_LINES)):
        for layer in layers[:most]:
            say(f"{layer.cause.capitalize()}: {layer.node}", "bold")
            say(f"  {layer.explanation}")
    say()
    table = layer_error_table(errors)
    print_table(
        table.header,
        [[row[0], row[1], *map(_decibels, row[2:-1]), row[-1]] for row in table.rows[:_LAYER_ROWS]],
    )
    if (more := len(table.rows) - _LAYER_ROWS) > 0:
        say(f"... and {counted(more, 'layer')} more, which --json lists", "dim")


def _decibels(sqnr: float | None) -> str:
    return "" if sqnr is None else f"{sqnr:.1f} dB"


def _print_changes(structure: ModelDiff, briefly: bool) -> None:
    """Quantizing changes nearly every node, so `briefly` leaves it at the interface and counts."""
    from passlens.viz.tables import op_count_table

    lines = max(2, _CHANGE_LINES // max(len(structure.counts), 1))
    counts = op_count_table(structure.a, structure.b)
    moved = [row for row in counts.rows[:-1] if row[-1]]
    for kind, group in groupby(structure.changes, lambda change: change.kind):
        changes = list(group)
        if briefly and kind not in ("interface", "opset"):
            continue
        if kind == "operator" and moved and len(changes) > lines:
            continue  # The table says it better.
        for change in changes[:lines]:
            say(f"  {kind:<10} {change}")
        if len(changes) > lines:
            say(f"  {kind:<10} ... and {len(changes) - lines:,} more, which --json lists", "dim")
    for note in structure.notes[:3]:
        say(f"  {note}", "dim")
    if len(structure.notes) > 3:
        say(f"  ... and {len(structure.notes) - 3:,} more notes, which --json lists", "dim")
    say()
    if moved:
        rows, rest = moved[:_TABLE_ROWS], moved[_TABLE_ROWS:]
        if rest:
            rows.append(
                [f"({len(rest)} more)", *(sum(row[at] for row in rest) for at in (1, 2, 3))]
            )
        rows.append(counts.rows[-1])
        print_table(["Operator", "A", "B", "Change"], [[*r[:3], f"{r[3]:+,}"] for r in rows])


def _record(comparison: ModelComparison) -> dict[str, Any]:
    structure, results, errors = comparison.structure, comparison.results, comparison.quantization
    changes = [
        {
            "kind": change.kind,
            "op": change.node and change.node.op_type,
            "a": change.before and change.before.label,
            "b": change.after and change.after.label,
            "description": change.description,
        }
        for change in structure.changes
    ]
    return {
        "version": 1,
        "structure": {
            "same": structure.same_structure,
            "changes": changes,
            "notes": structure.notes,
            "op_counts": {"a": structure.a.op_counts(), "b": structure.b.op_counts()},
        },
        "results": verdict_data(results),
        "first_divergence": comparison.divergence and _divergence(comparison.divergence),
        "quantization": errors and _quantization(errors),
    }


def _quantization(errors: QuantizationErrors) -> dict[str, Any]:
    layers = [
        {
            "node": layer.node.label,
            "op": layer.node.op_type,
            "tensor": {"float": layer.tensor, "quantized": layer.partner},
            "sqnr": layer.sqnr,
            "own_sqnr": layer.own_sqnr,
            "expected_sqnr": layer.expected_sqnr,
            "output_sqnr": layer.output_sqnr,
            "range": layer.range,
            "cause": layer.cause,
            "explanation": layer.explanation,
        }
        for layer in errors.layers
    ]
    return {
        "quantized": "a" if errors.swapped else "b",
        "formats": errors.formats,
        "output": errors.accuracy.output,
        "sqnr": errors.accuracy.sqnr,
        "cosine": errors.accuracy.cosine,
        "top1": errors.accuracy.top1,
        "generated_inputs": errors.generated_inputs,
        "faults": len(errors.faults),
        "layers": layers,
        "notes": errors.notes,
    }


def _divergence(divergence: Divergence) -> dict[str, Any]:
    pair = divergence.pair
    return {
        "node": divergence.node.label,
        "op": divergence.node.op_type,
        "tensor": {"a": divergence.value, "b": pair.partner.name},
        "iteration": pair.turn,
        "max_error": pair.difference.max_error,
        "relative_error": pair.difference.relative_error,
        "cause": "noise" if divergence.noise else "fault",
        "explanation": divergence.explanation,
    }
