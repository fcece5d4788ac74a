"""Delimited text as rows of cells that remember their place in the file."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from passlens.runtime.inputs.fitting import TensorError
from passlens.runtime.inputs.numerals import quoted, tidy
from passlens.runtime.wording import counted

WHITESPACE, WHOLE_LINE = " ", "\0"
MOST_NAMED = 12

OnNote: TypeAlias = Callable[[str], object]
"""Hears which rows and columns of a file were used."""


def ignore_note(note: str) -> None:
    pass


@dataclass(frozen=True)
class Row:
    line: int
    cells: Sequence[str]


@dataclass(frozen=True)
class DelimitedTable:
    rows: Sequence[Row]
    delimiter: str
    header: Sequence[str] = ()
    first_column: int = 1
    gaps: Sequence[int] = ()
    """The lines that hold only "", which is how a single column spells an empty cell."""

    def without_first_column(self) -> DelimitedTable:
        rows = [Row(row.line, row.cells[1:]) for row in self.rows]
        return replace(self, rows=rows, header=self.header[1:], first_column=self.first_column + 1)

    def without_first_row(self) -> DelimitedTable:
        return replace(self, rows=self.rows[1:], header=self.rows[0].cells)

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    def locate(self, index: int) -> str:
        row, column = divmod(index, self.width)
        return f"Line {self.rows[row].line}, column {self.first_column + column}"


def guess_delimiter(text: str) -> str:
    """Judged by the last line of numbers, as a title may hold any punctuation."""
    lines = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in text.split("\n")]
    numeric = [line for line in lines if re.search(r"(?i)\d|true|false|nan|inf", line)] or [text]
    for delimiter in "\t;|,":
        if delimiter in numeric[-1]:
            return delimiter
    return "," if any(re.match(r"[-+.\d]+,", line) for line in numeric) else WHITESPACE


def split_table(text: str, delimiter: str, *, strings: bool = False) -> DelimitedTable:
    """The rows that hold anything, less the empty cells at their ends."""
    if delimiter == WHITESPACE:
        text = text.replace("\t", " ")
    rows = []
    gaps = {number for number, line in enumerate(text.split("\n"), 1) if line.strip() == '""'}
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strings
    )
    try:
        for raw in reader:
            cells = raw if strings else [tidy(cell) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if strings and reader.line_num in gaps and not cells:
                cells = [""]
            if cells:
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise TensorError(f"Line {reader.line_num} cannot be split into cells: {error}.") from None
    if not rows:
        raise TensorError("It is empty.")
    return DelimitedTable(rows, delimiter, gaps=sorted(gaps))


def describe_use(whole: DelimitedTable, used: DelimitedTable) -> str:
    """Which lines and columns of `whole` are in `used`, and which are not."""
    lines, last = {row.line for row in used.rows}, used.first_column + used.width - 1
    names = f" ({name_list(used.header)})" if used.header else ""
    note = (
        f"Used {counted(len(lines), 'row')}, {_span('line', min(lines), max(lines))}, "
        f"and {_span('column', used.first_column, last)}{names}."
    )
    dropped = [
        f"line {row.line} ({quoted(next(filter(None, row.cells), ''))})"
        for row in whole.rows
        if row.line not in lines
    ]
    first = next(row for row in whole.rows if row.line in lines).cells
    if used.delimiter == whole.delimiter:
        dropped += (
            f"column {at} ({quoted(cell)})"
            for at, cell in enumerate(first, 1)
            if not used.first_column <= at <= last
        )
    return f"{note} Left out {shortened(dropped)}." if dropped else note


def name_list(names: Sequence[str]) -> str:
    return shortened([quoted(name) for name in names])


def shortened(items: Sequence[str]) -> str:
    more = f" and {len(items) - MOST_NAMED:,} more" if len(items) > MOST_NAMED else ""
    return ", ".join(items[:MOST_NAMED]) + more


def _span(noun: str, first: int, last: int) -> str:
    return f"{noun} {first}" if first == last else f"{noun}s {first} to {last}"
