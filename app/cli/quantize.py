"""`passlens quantize`"""

from __future__ import annotations

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from passlens.app.cli import options as shared
from passlens.app.cli import precision
from passlens.app.cli.console import print_json, print_table, progress, say
from passlens.app.cli.verdicts import say_verdict, verdict_data

if TYPE_CHECKING:
    from passlens.runtime.passes.precision.records import Layer, Quantization
    from passlens.runtime.passes.trace import Trace

_SHOWN_LAYERS = 10


def quantize(
    model: shared.ModelArgument,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="Without it, nothing is written."),
    ] = None,
    to: Annotated[str, typer.Option(metavar="TYPE", help="float16, int8 or int4.")] = "int8",
    calibration: precision.SamplePaths = None,
    min_sqnr: precision.MinSqnr = None,
    keep: precision.Keep = None,
    activations: precision.Activations = "auto",
    level: shared.Level = "extended",
    skip: shared.Skip = None,
    opset: shared.Opset = None,
    no_verify: Annotated[
        bool, typer.Option("--no-verify", help="Do not check the optimization that comes first.")
    ] = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Print every layer, with its reason.")
    ] = False,
    dims: shared.Dims = None,
    normalization: shared.Normalization = None,
    sample_rate: shared.SampleRate = None,
    tokenizer_path: shared.TokenizerPath = None,
    as_json: shared.Json = False,
) -> None:
    """Lower a model's precision, measure what that costs layer by layer, and save it."""
    from passlens.runtime.checking.settings import CheckSettings
    from passlens.runtime.formats.reading import load
    from passlens.runtime.passes.blame import verdict_without_running, verify_trace
    from passlens.runtime.passes.manager import run_pipeline

    if output:
        shared.check_output(output)
    settings = precision.quantize_settings(to, min_sqnr, keep, activations)
    pipeline = replace(shared.pipeline_of(level, skip=skip, opset=opset), quantization=settings)
    original, sizes = load(model), shared.parse_dims(dims)
    samples = precision.samples_of(
        original, settings, calibration, sizes, normalization, sample_rate, tokenizer_path
    )
    with progress("Quantizing") as report:
        report(None, "Optimizing")
        trace = run_pipeline(original, pipeline, samples=samples, on_progress=report)
        verdict = verdict_without_running(trace)
        if not (no_verify or verdict.refuses):
            own = samples.for_verifying() if samples else []
            checking = CheckSettings(own, {} if own else sizes)
            verdict = verify_trace(trace, checking, on_progress=report)
    record = trace.quantization
    assert record
    written = None if verdict.refuses else output
    if written:
        trace.model.save(written)

    if as_json:
        print_json({"output": written, **_as_data(record), "verification": verdict_data(verdict)})
    else:
        _print_layers(record, explain)
        if explain:
            _print_reasons(trace)
        _print_figures(record)
        say_verdict(verdict)
        say(f"Wrote {written}" if written else "Nothing was written.")
    if verdict.refuses:
        raise typer.Exit(1)


def _print_layers(record: Quantization, explain: bool) -> None:
    from passlens.runtime.wording import counted, show_bytes

    layers = record.layers
    shown = layers if explain else layers[:_SHOWN_LAYERS]
    rows = [
        (
            layer.name,
            "" if layer.sqnr is None else f"{min(layer.sqnr, 999):.1f} dB",
            show_bytes(layer.float_bytes),
            layer.method if layer.quantized else "float",
        )
        for layer in shown
    ]
    print_table(["Layer, most harmful first", "SQNR alone", "Weights", "Result"], rows)
    in_float = [layer for layer in layers if not layer.quantized]
    done = f"{len(layers) - len(in_float):,} of {counted(len(layers), 'layer')}"
    say(f"Quantized {done}.{'' if explain else ' --explain lists them all, with reasons.'}")
    for layer in in_float if explain else in_float[:_SHOWN_LAYERS]:
        say(f"  {layer.nodes[0]}: {layer.reason}")
    if not explain and len(in_float) > _SHOWN_LAYERS:
        say(f"  And {len(in_float) - _SHOWN_LAYERS:,} more in float.")
    say()


def _print_reasons(trace: Trace) -> None:
    from passlens.viz.tables import step_label

    for step in (step for step in trace.steps if step.lossy):
        say(step_label(step), "bold")
        for rewrite in step.rewrites:
            nodes = (*rewrite.changed, *rewrite.removed, *rewrite.added)
            say(f"  {nodes[0].label}: {rewrite.reason}" if nodes else f"  {rewrite.reason}")
        say()


def _print_figures(record: Quantization) -> None:
    from passlens.runtime.wording import show_bytes

    before, after = record.bytes_before, record.bytes_after
    rows = [("Size of the weights", show_bytes(before), show_bytes(after), _ratio(before, after))]
    if latency := record.latency:
        times = (f"{seconds * 1e3:,.3g} ms" for seconds in (latency.before, latency.after))
        label = f"Latency under {latency.runtime}, one thread"
        rows.append((label, next(times), next(times), _ratio(latency.before, latency.after)))
    print_table(["", "Before", "After", "Ratio"], rows)


def _ratio(before: float, after: float) -> str:
    return f"{after / before:.2f}" if before else ""


def _as_data(record: Quantization) -> dict[str, Any]:
    accuracy = record.accuracy
    return {
        **asdict(record.settings),
        "sqnr": accuracy.sqnr,
        "cosine": accuracy.cosine,
        "top1": accuracy.top1,
        "sqnr_by_output": accuracy.by_output,
        "meets_budget": record.meets_budget,
        "weight_bytes": {"before": record.bytes_before, "after": record.bytes_after},
        "latency": record.latency and asdict(record.latency),
        "samples": {
            "calibration": record.calibration_samples,
            "held_back": accuracy.samples,
            "generated": record.generated,
        },
        "layers": [_layer_data(layer) for layer in record.layers],
    }


def _layer_data(layer: Layer) -> dict[str, Any]:
    return {
        "name": layer.name,
        "nodes": [node.label for node in layer.nodes],
        "quantized": layer.quantized,
        "method": layer.method,
        "sqnr": layer.sqnr,
        "float_bytes": layer.float_bytes,
        "quantized_bytes": layer.quantized_bytes,
        "reason": layer.reason,
    }
