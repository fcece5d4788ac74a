"""Results as Markdown, ready for docs/benchmarks.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence


def print_table(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    """The keys of the rows head the columns. All but the first column are set flush right."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = ([str(row.get(column, "")) for column in columns] for row in rows)
    print(f"\n### {title}\n")
    for line in (columns, ["---", *["---:"] * (len(columns) - 1)], *cells):
        print(f"| {' | '.join(line)} |", flush=True)
