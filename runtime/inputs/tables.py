"""Tensors from CSV, TSV and other delimited text.

A table may have a title, a header and an index column around its numbers. Those that are plainly
so are dropped. Where the text alone cannot tell, the input's declared shape decides, and where that
cannot either, the table is refused.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.inputs.delimited import (
    WHOLE_LINE,
    DelimitedTable,
    OnNote,
    Row,
    describe_use,
    guess_delimiter,
    ignore_note,
    split_table,
)
from passlens.runtime.inputs.fitting import TensorError, fit, tensor_type
from passlens.runtime.inputs.numerals import is_number, parse_number, quoted, resembles_number
from passlens.runtime.inputs.summary_rows import without_summaries

_UNNAMED = re.compile(r"|Unnamed: [\d.]+")
_COMMENT = re.compile(r"^[ \t]*#(?![A-Z/0]+[!?]|N/A|##+$).*", re.MULTILINE)  # But not #DIV/0!


class _AmbiguousMark(TensorError):
    """A number such as 1,234, with nothing around it to say what its mark means."""


def read_table(
    text: str, declared: Value, *, typed: bool = False, on_note: OnNote = ignore_note
) -> Array:
    """`typed` text is all values: nothing in it is taken for a title, a header or an index.

    `on_note` is told which lines and columns were used, and which were left out.
    """
    hint = re.match(r'"?sep=([\t;,|:])"?\n', text)  # Excel's way to name the delimiter.
    text = text[hint.end() - 1 :] if hint else text
    if tensor_type(declared).elem_type == TensorProto.STRING:
        whole, table, values = _read_strings(text, declared, hint[1] if hint else None, typed)
        on_note(describe_use(whole, table))
        return values
    text = _COMMENT.sub("", text)
    whole = split_table(text, hint[1] if hint else guess_delimiter(text))
    if typed:
        return read_numbers(whole, declared)

    table = _drop_labels(whole)
    try:
        values = read_numbers(table, declared)
    except TensorError as error:
        table, values = _only_other_reading(text, table, declared, error)
    table, values = _without_column_numbers(table, declared, values)
    on_note(describe_use(whole, table))
    return values


def _only_other_reading(
    text: str, table: DelimitedTable, declared: Value, failure: TensorError
) -> tuple[DelimitedTable, Array]:
    """The one that suits the input, where the plain reading met with `failure`."""
    fitting = {}
    for description, other in _other_readings(text, table, declared):
        try:
            fitting[description] = other, read_numbers(other, declared)
        except _AmbiguousMark as error:
            raise error from None
        except TensorError:
            continue
    if not fitting:
        raise failure
    if len(fitting) > 1:
        raise TensorError(
            f"Line {table.rows[0].line} is ambiguous: the table may have {' or '.join(fitting)}. "
            "Save the values alone, with decimal points."
        ) from None
    return fitting.popitem()[1]


def _drop_labels(table: DelimitedTable) -> DelimitedTable:
    """Without the title, header and index that can be told from the text alone."""
    widths = Counter(len(row.cells) for row in table.rows if any(map(is_number, row.cells)))
    if not widths:
        last = table.rows[-1]
        raise TensorError(f"It holds no numbers: line {last.line} starts {quoted(last.cells[0])}.")
    width = max(widths, key=lambda n: (widths[n], n))
    start = next((i for i, row in enumerate(table.rows) if not _is_heading(row, width)), 0)
    if width == 1 and start and _is_value_with_words(table.rows[start - 1], start > 1):
        start -= 1
    above = table.rows[start - 1] if start else Row(0, ())
    table = replace(
        table,
        rows=table.rows[start:],
        header=above.cells if len(above.cells) == width else (),
        gaps=[line for line in table.gaps if line > above.line],
    )
    table = replace(table, rows=without_summaries(table.rows))
    while table.width > 1:
        column = [row.cells[0] if row.cells else "" for row in table.rows]
        if not table.header and not column[0] and any(column) and _counts(table.rows[0].cells[1:]):
            table = table.without_first_row()  # pandas' default: ",0,1,2".
        elif _is_index(column, table.header):
            table = table.without_first_column()
        else:
            break
    return table


def _is_index(column: Sequence[str], header: Sequence[str]) -> bool:
    """Whether a first column is unnamed, a count named "index", all labels, or an empty margin."""
    if header and _UNNAMED.fullmatch(header[0]):
        return True
    if header and header[0].lower() == "index" and (_counts(column) or _counts(column, 1)):
        return True
    if len(column) == 1 and not header:
        return False
    return not any(column) or (all(column) and not any(map(resembles_number, column)))


def _is_heading(row: Row, width: int) -> bool:
    if len(row.cells) != width:
        return not is_number(next(cell for cell in row.cells if cell))
    return not any(map(resembles_number, row.cells))


def _is_value_with_words(row: Row, below_heading: bool) -> bool:
    """In a single column, no other cell of the row shows that "about 1.5" is not a header."""
    number = r"\d+([.,]\d+)?" if below_heading else r"\d+[.,]\d+"
    return bool(re.fullmatch(rf"\w+ -?{number}|-?{number} \w+", " ".join(row.cells)))


def _counts(cells: Sequence[str], start: int = 0) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, start))


def _is_numbered_header(table: DelimitedTable) -> bool:
    """Whether the first row could be the "0,1,2" that pandas writes above unnamed columns."""
    return not table.header and len(table.rows) > 1 and _counts(table.rows[0].cells)


def _without_column_numbers(
    table: DelimitedTable, declared: Value, values: Array
) -> tuple[DelimitedTable, Array]:
    """`values` are those of the whole table. Its first row may be pandas' "0,1,2" instead."""
    if not _is_numbered_header(table):
        return table, values
    rest = table.without_first_row()
    try:
        fewer = read_numbers(rest, declared)
    except TensorError:
        return table, values
    # pandas writes every float with a decimal mark. One 0 above floats, though, is no evidence.
    if all(re.search(r"[.,]", cell) for row in rest.rows for cell in row.cells):
        if table.width > 1:
            return rest, fewer
    elif table.width == 1 or _counts(rest.rows[0].cells, table.width):
        return table, values  # A column of whole numbers, or the counting goes on.
    raise TensorError(
        f"Line {table.rows[0].line} counts from 0, and may be values or pandas' column numbers. "
        "Delete it if it is a header; if not, put a line of column names above it."
    )


def _other_readings(
    text: str, table: DelimitedTable, declared: Value
) -> Iterator[tuple[str, DelimitedTable]]:
    """What else a table may mean, when its plain reading does not suit the input."""
    shape = tensor_type(declared).shape
    if shape is None or sum(not isinstance(dim, int) for dim in shape) > 1:
        return  # Nearly anything would fit, so that fitting is no evidence.
    if _is_numbered_header(table):
        yield "a header of column numbers", table.without_first_row()
    column = [row.cells[0] for row in table.rows if row.cells]
    counts = _counts(column) or (table.header and _counts(column, 1))
    if table.width > 1 and len(column) > 1 and counts:
        yield "an index column", table.without_first_column()
    if table.header and isinstance(shape[-1] if shape else 1, int):
        cut = [Row(row.line, row.cells[: table.width - 1]) for row in table.rows]
        last = [cell for row in table.rows for cell in row.cells[table.width - 1 :]]
        if table.width > 1 and not any(map(resembles_number, last)):
            yield "a last column of labels", replace(table, rows=cut, header=table.header[:-1])
    is_column = len(shape) < 2 or shape[-1] == 1
    if is_column and table.delimiter == "," and len(table.header) < 2:
        with suppress(TensorError):
            yield "one column with decimal commas", _drop_labels(split_table(text, WHOLE_LINE))


def _check_rectangular(table: DelimitedTable) -> None:
    for row in table.rows:
        if len(row.cells) != table.width:
            starts = f" (it starts {quoted(row.cells[0])})" if row.cells else ""
            raise TensorError(
                f"Line {row.line} has {len(row.cells)} values{starts}, but line "
                f"{table.rows[0].line} has {table.width}. Every row needs the same number."
            )
    if len(table.header) > table.width:
        raise TensorError(f"Line {table.rows[0].line} has fewer values than the header has names.")


def _refuse_gaps(table: DelimitedTable, declared: Value) -> None:
    """Only an input of fixed size can show that an empty cell is spacing, and no lost value."""
    shape = tensor_type(declared).shape
    sizes = [None] if shape is None else shape
    complete = math.prod(n if isinstance(n, int) else 0 for n in sizes) == len(table.rows)
    if table.gaps and table.width == 1 and not complete:
        raise TensorError(f"Line {table.gaps[0]}, column 1 is empty. Fill it, or remove its line.")


def read_numbers(table: DelimitedTable, declared: Value, mark: str = "") -> Array:
    """The decimal `mark` follows from the table, unless that is part of a larger one."""
    _check_rectangular(table)
    _refuse_gaps(table, declared)
    cells = [cell for row in table.rows for cell in row.cells]
    mark = mark or decimal_mark(table)
    numbers = [parse_number(cell, mark) for cell in cells]
    if None in numbers:
        index = numbers.index(None)
        found = f"{quoted(cells[index])}, not a number" if cells[index] else "empty"
        if is_number(cells[index]):
            found = f'{quoted(cells[index])}, but other numbers have "{mark}" as the decimal mark'
        raise TensorError(f"{table.locate(index)} is {found}. Correct it, or remove its line.")
    values = np.array(numbers, object).reshape(len(table.rows), table.width)
    return fit(values, declared, flattened=True, locate=table.locate)


def decimal_mark(table: DelimitedTable) -> str:
    """The first number that can be read only one way settles it; 1,234 can be read in two."""
    usual = "," if table.delimiter == ";" else "."
    cells, doubtful = [cell for row in table.rows for cell in row.cells], None
    for index, cell in enumerate(cells):
        if "." in cell or "," in cell:
            marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
            if len(marks) == 1:
                return marks[0]
            if marks and usual not in cell and doubtful is None:
                doubtful = index
    if doubtful is not None:
        raise _AmbiguousMark(
            f"{table.locate(doubtful)} is {quoted(cells[doubtful])}, which is ambiguous: the mark "
            "may set off thousands or decimals. Save the numbers without thousands separators, "
            "with commas between them and decimal points."
        )
    return usual


def _read_strings(
    text: str, declared: Value, delimiter: str | None, typed: bool
) -> tuple[DelimitedTable, DelimitedTable, Array]:
    """The whole table, the part that was used, and its values.

    Any cell can be a string, so only the declared shape can tell a delimiter or a header.
    """
    shape = tensor_type(declared).shape
    one_a_line = shape is not None and (len(shape) < 2 or shape[-1] == 1)
    tables = []
    if delimiter or one_a_line:
        tables.append(split_table(text, delimiter or WHOLE_LINE, strings=True))
    for candidate in "\t;,":
        with suppress(TensorError):
            if (table := split_table(text, candidate, strings=True)).width > 1:
                tables.append(table)
    tables = tables or [split_table(text, WHOLE_LINE, strings=True)]
    readings = [(table, table) for table in tables]
    if not typed:
        readings += [(table, table.without_first_row()) for table in tables if len(table.rows) > 1]
    errors = []
    for whole, table in readings:
        try:
            _check_rectangular(table)
            cells = np.array([row.cells for row in table.rows], object)
            return whole, table, fit(cells, declared, flattened=True, locate=table.locate)
        except TensorError as error:
            errors.append(error)
    raise errors[0]
