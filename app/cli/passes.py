"""`passlens passes`"""

from __future__ import annotations

from passlens.app.cli.console import print_json, print_table
from passlens.app.cli.options import Json, Level, Rules, Skip, parse_list, rules_of


def passes(
    level: Level = "all", skip: Skip = None, rules: Rules = None, as_json: Json = False
) -> None:
    """List the passes, in the order in which they run."""
    from passlens.runtime.passes.pipeline import pipeline

    chosen = pipeline(level, rules=rules_of(rules), skip=parse_list(skip) or ())
    if as_json:
        print_json(
            [
                {
                    "name": entry.name,
                    "level": entry.level,
                    "summary": entry.summary,
                    "rules": [{"name": rule.name, "doc": rule.doc} for rule in entry.rules],
                }
                for entry in chosen
            ]
        )
    else:
        rows = [(entry.name, entry.level, " ".join(entry.summary.split())) for entry in chosen]
        print_table(["Pass", "From level", "What it does"], rows)
