"""Telling the rows of a spreadsheet that sum up the others from its samples."""

from __future__ import annotations

import math
import re
import statistics
from collections.abc import Callable, Sequence

from passlens.runtime.inputs.delimited import Row
from passlens.runtime.inputs.fitting import TensorError
from passlens.runtime.inputs.numerals import is_number, parse_number, quoted, resembles_number

Cells = Sequence[str]

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    r"(grand |sub-?)?totals?|sum|summe|gesamt|somme|totale|totaal|suma|soma|итого|合计|合計": sum,
    r"mean|average|avg|mittelwert|moyenne": statistics.fmean,
    r"median": statistics.median,
    r"min(imum)?": min,
    r"max(imum)?": max,
    r"std|stdev|std ?dev|sd": statistics.stdev,
    r"count": len,
}


def without_summaries(rows: Sequence[Row]) -> list[Row]:
    """A row is dropped if it is called a total or the like, and its numbers bear that out."""
    samples = [row for row in rows if not summary_of(row.cells)]
    if not samples:
        return list(rows)  # Such as a row of means and one of deviations, which are the values.
    kept: list[Row] = []
    section: list[Row] = []
    for row in rows:
        summary = summary_of(row.cells)
        # Spreadsheets often leave the label of a last row of sums empty.
        is_unlabelled = row is rows[-1] and not row.cells[0] and _are_labelled(kept)
        groups = ([r.cells for r in group if r is not row] for group in (samples, section))
        if (summary or is_unlabelled) and any(
            sums_up(row.cells, g, summary or sum) for g in groups
        ):
            section = []
        elif summary is sum:
            at, label = next((at, cell) for at, cell in enumerate(row.cells, 1) if cell)
            raise TensorError(
                f"Line {row.line}, column {at} is {quoted(label)}, but the line does not add up "
                "the others. Remove it if it is no sample; if it is one, relabel it."
            )
        else:
            kept.append(row)
            section.append(row)
    return kept


def _are_labelled(rows: Sequence[Row]) -> bool:
    return len(rows) > 1 and all(r.cells[0] and not resembles_number(r.cells[0]) for r in rows)


def summary_of(row: Cells) -> Callable[[list[float]], float] | None:
    """What the row's label says that it holds, as "Total" and "North subtotal:" do."""
    label = next((cell for cell in row if cell), "").lower().strip(" :.*")
    if is_number(label):
        return None
    for words, summary in _SUMMARIES.items():
        if re.fullmatch(rf"({words})" if summary is not sum else rf"(.* )?({words})( .*)?", label):
            return summary
    return None


def sums_up(row: Cells, others: Sequence[Cells], summary: Callable[[list[float]], float]) -> bool:
    """Whether the row's numbers are that summary of their columns, but for rounding.

    Half of them will do for a total, whose row often averages a rate. "Max" may be a name.
    """
    needed = 0.5 if summary is sum else 1
    for mark in ".,":
        agreeing = []
        for at, cell in enumerate(row):
            column = [
                parse_number(cells[at], mark) if at < len(cells) else None for cells in others
            ]
            if (stated := parse_number(cell, mark)) is None or not column or None in column:
                continue
            decimals = len(cell.partition(mark)[2])
            try:
                actual = summary([float(number or 0) for number in column])
                close = math.isclose(actual, stated, rel_tol=1e-3, abs_tol=0.51 * 10**-decimals)
            except (ArithmeticError, ValueError, AttributeError):  # Too few rows, or not finite.
                close = False
            agreeing.append(close)
        if agreeing and sum(agreeing) >= needed * len(agreeing):
            return True
    return False
