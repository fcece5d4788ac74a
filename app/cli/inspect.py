"""`passlens inspect`"""

from __future__ import annotations

from passlens.app.cli.console import print_json, print_table, say
from passlens.app.cli.options import Json, ModelArgument


def inspect(model: ModelArgument, as_json: Json = False) -> None:
    """Show a model's inputs, outputs, op counts, parameters and problems."""
    from passlens.runtime.formats.reading import load
    from passlens.runtime.wording import show_bytes
    from passlens.viz.model_summary import summarize

    facts = summarize(load(model))
    if as_json:
        print_json(facts)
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
    print_table(["Operator", "Count"], [*facts["operators"].items(), ("Total", facts["nodes"])])
    say("Problems" if facts["problems"] else "No problems found.", "bold")
    for problem in facts["problems"]:
        say(f"- {problem}", "yellow")
