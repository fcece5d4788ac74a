"""`passlens render`: a picture of a model, a step or a difference."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from passlens.app.cli import options, precision
from passlens.app.cli.console import say
from passlens.runtime.errors import PasslensError
from passlens.runtime.wording import counted

if TYPE_CHECKING:
    from passlens.viz.rendering import Picture


def render(
    context: typer.Context,
    model: options.ModelArgument,
    output: Annotated[
        Path,
        typer.Option("-o", "--output", metavar="FILE", help="A .svg, .png, .pdf or .dot file."),
    ],
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="Draw how this differs from MODEL.")
    ] = None,
    step: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A pass (cse; cse.2 in round 2), all, or result."),
    ] = None,
    level: Annotated[
        str | None,
        typer.Option("--level", metavar="LEVEL", help="Optimize at none, basic, extended or all."),
    ] = None,
    passes: options.Passes = None,
    skip: options.Skip = None,
    opset: options.Opset = None,
    operators: options.Operators = None,
    rules: options.Rules = None,
    optimizer: options.Optimizer = None,
    quantize: precision.Precision = None,
    calibration: precision.SamplePaths = None,
    min_sqnr: precision.MinSqnr = None,
    keep: precision.Keep = None,
    activations: precision.Activations = "auto",
    normalization: options.Normalization = None,
    harm: Annotated[
        bool, typer.Option("--harm", help="With --quantize, colour each layer by its harm.")
    ] = False,
    colour: Annotated[
        str | None,
        typer.Option(
            "--colour",
            "--color",
            metavar="BY",
            help="Colour the graph by time, parameters, multiply-adds or error.",
        ),
    ] = None,
    provider: options.Provider = "builtin",
    provider_options: options.ProviderOptions = None,
    archive: options.InputArchive = None,
    files: options.InputFiles = None,
    dims: options.Dims = None,
    overlay: Annotated[
        bool, typer.Option("--overlay", help="Before and after in one graph, not side by side.")
    ] = False,
    qdq_nodes: Annotated[
        bool, typer.Option("--qdq-nodes", help="Draw each Q and DQ as a node, not as a mark.")
    ] = False,
    boxes: Annotated[
        int,
        typer.Option(metavar="N", min=10, help="If given, draw about so many, not an overview."),
    ] = 1000,
    group: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Draw what is in one group or instance of the overview."),
    ] = None,
) -> None:
    """Draw a model, what passes do to it, or how another differs from it."""
    from passlens.viz.drawing.graphviz_pool import warm_up

    warm_up()  # It starts while onnx is imported.
    from passlens.runtime.formats.reading import load
    from passlens.runtime.passes.trace import Trace
    from passlens.viz import rendering
    from passlens.viz.colouring import check_colour
    from passlens.viz.quantization import record_heat

    rendering.picture_format(output)
    lossy = precision.quantize_settings(quantize, min_sqnr, keep, activations)
    if harm and (not lossy or step):
        raise PasslensError("--harm needs --quantize, and draws no --step.")
    optimizes = any(
        option is not None
        for option in (step, level, passes, skip, rules, opset, operators, optimizer, lossy)
    )
    if other and optimizes:
        raise PasslensError("Give either a second model or the passes to draw, not both.")
    if colour and check_colour(colour) and harm:
        raise PasslensError("Colour the graph with --colour or with --harm, not with both.")
    if colour == "error" and not (other or optimizes):
        raise PasslensError("An error is against the original: give a second model, or --level.")
    options.check_output(output)

    trace = Trace(original := load(model))
    sizes = options.parse_dims(dims)
    given = options.given_feeds(original, archive, files, dims, normalization)
    samples = precision.samples_of(original, lossy, calibration, sizes, normalization)
    if optimizes:
        pipeline = options.pipeline_of(
            level or "extended", passes, rules, skip, opset, operators, optimizer
        )
        trace = options.trace_of(original, replace(pipeline, quantization=lossy), samples)
    if colour and samples and not given:
        given = dict(next(iter(samples.for_verifying()), {}))
    record = trace.quantization
    source = context.get_parameter_source("boxes")
    picture = rendering.render(
        record.float_model if harm and record else trace if optimizes else original,
        other,
        step=step or "all",
        group=group,
        boxes=boxes if harm or (source and source.name == "COMMANDLINE") else None,
        overlay=overlay,
        qdq_nodes=qdq_nodes,
        colour=colour,
        inputs=given,
        dims=sizes,
        provider=provider,
        options=provider_options,
    )
    (replace(picture, heat=record_heat(record)) if harm and record else picture).save(output)

    say(f"Wrote {output}")
    if heat := picture.heat:
        totals = (side.show(side.total) for side in (heat.before, heat) if side)
        say(f"{heat.title}: {', then '.join(totals)} in all.")
    if record:
        say(f"Lossy: {record.accuracy}{', on generated inputs' * record.generated}.")
    _say_what_is_shown(picture)


def _say_what_is_shown(picture: Picture) -> None:
    from passlens.viz.drawing.group import Group

    first = picture.views[0]
    if first.start != first.end and not first.comparison.changes:
        say("No node differs, so the model is drawn alone.")
    if len(first.crumbs) > 1:
        say(f"It shows {first.title}.")
    if first.note:
        say(first.note)
    if collapsed := sum(view.collapsed for view in picture.views):
        say(f"{collapsed:,} nodes are collapsed into groups. --boxes N draws N of them.")
        blocks = (p for p in first.parts if isinstance(p, Group) and p.instances)
        if block := next(blocks, None):
            say(f'To draw one instance of {block.label}, add --group "{block.instances[0].label}".')
    if picture.left_out:
        say(f"It leaves out {counted(picture.left_out, 'subgraph')}. Raise --boxes to draw more.")
