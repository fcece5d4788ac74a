"""`passlens inspect`"""

from __future__ import annotations

from typing import Annotated

import typer

from passlens.app.cli.console import print_json, print_table, say
from passlens.app.cli.options import Json, ModelArgument, ProviderOptions
from passlens.runtime.errors import PasslensError


def inspect(
    model: ModelArgument,
    provider: Annotated[
        str | None,
        typer.Option("--provider", metavar="NAME", help="Show which nodes this provider takes."),
    ] = None,
    options: ProviderOptions = None,
    as_json: Json = False,
) -> None:
    """Show a model's inputs, outputs, repeated blocks, op counts, parameters and problems."""
    from passlens.runtime.formats.reading import load
    from passlens.runtime.wording import show_bytes
    from passlens.viz.model_summary import BLOCK_HEADER, block_rows, summarize

    if options and not provider:
        raise PasslensError("--options are for a provider. Name it with --provider.")
    loaded = load(model)
    facts = summarize(loaded)
    placement = None
    if provider:  # These import the kernels, which is slow.
        from passlens.runtime.execution.placement import place_nodes
        from passlens.viz.charts.placement import fallback_table, partition_table, placement_record

        placement = place_nodes(loaded, provider, options)
    if as_json:
        print_json(facts | ({"placement": placement_record(placement)} if placement else {}))
        return

    opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
    say(facts["name"] or model, "bold")
    say(f"Opsets: {opsets or 'none'}; IR version {facts['ir_version']}")
    if facts["producer"]:
        say(f"Producer: {facts['producer']}")
    say(f"Parameters: {facts['parameters']:,} ({show_bytes(facts['weight_bytes'])})")
    say()
    inputs = [
        (value["name"], value["type"] + (" (has a default)" if value["has_default"] else ""))
        for value in facts["inputs"]
    ]
    print_table(["Input", "Type"], inputs)
    print_table(["Output", "Type"], [(value["name"], value["type"]) for value in facts["outputs"]])
    if facts["blocks"]:
        print_table(BLOCK_HEADER, block_rows(facts["blocks"]))
    print_table(["Operator", "Count"], [*facts["operators"].items(), ("Total", facts["nodes"])])
    say("Problems" if facts["problems"] else "No problems found.", "bold")
    for problem in facts["problems"]:
        say(f"- {problem}", "yellow")
    if placement:
        say()
        say(str(placement), "bold")
        print_table(*partition_table(placement))
        if placement.fallbacks:
            print_table(*fallback_table(placement))
