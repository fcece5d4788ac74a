"""Op-count tables, and CSV that a spreadsheet cannot take for formulas."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from passlens.runtime.checking.quantized.layer_errors import QuantizationErrors
from passlens.runtime.graph.model import Model
from passlens.runtime.graph.statistics import operator_counts
from passlens.runtime.passes.trace import Step, Trace


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]


def step_label(step: Step) -> str:
    return step.label


def op_count_table(before: Model, after: Model) -> Table:
    """One row an operator, the largest changes first, and a last row of totals."""
    old, new = operator_counts(before), operator_counts(after)
    ops = sorted(old | new, key=lambda op: (-abs(new[op] - old[op]), -new[op], op))
    rows = [[op, old[op], new[op], new[op] - old[op]] for op in ops]
    rows.append(["Total", old.total(), new.total(), new.total() - old.total()])
    return Table(["Operator", "Before", "After", "Change"], rows)


def pipeline_table(trace: Trace) -> Table:
    """Operator by step, for the steps that changed something, and a last row of totals."""
    steps = [step for step in trace.steps if step.changed]
    counts = [operator_counts(trace.original), *(operator_counts(step.after) for step in steps)]
    ops = sorted({op for count in counts for op in count}, key=lambda op: (-counts[0][op], op))
    rows = [[op, *(count[op] for count in counts)] for op in ops]
    rows.append(["Total", *(count.total() for count in counts)])
    return Table(["Operator", "original", *map(step_label, steps)], rows)


def layer_error_table(errors: QuantizationErrors) -> Table:
    """The most harmful layer first. The figures are SQNRs, or None where not measured."""
    rows = [
        [
            it.node.label,
            it.node.op_type,
            it.output_sqnr,
            it.own_sqnr,
            it.expected_sqnr,
            it.sqnr,
            it.cause,
        ]
        for it in errors.ranked
    ]
    return Table(["Layer", "Operator", "At outputs", "Own", "Expected", "So far", "Cause"], rows)


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Text that would start a formula gets an apostrophe before it. Numbers stay numbers."""
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in (header, *rows))
    return text.getvalue()


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula else cell
