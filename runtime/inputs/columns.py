"""Tables whose columns are named after a model's inputs and feed one each."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from onnx import TensorProto

from passlens.runtime.graph.model import Model, Value
from passlens.runtime.graph.tensor import Array
from passlens.runtime.graph.value_types import TensorType
from passlens.runtime.inputs.categories import caseless, with_known_categories
from passlens.runtime.inputs.delimited import (
    WHITESPACE,
    DelimitedTable,
    OnNote,
    Row,
    name_list,
    shortened,
    split_table,
)
from passlens.runtime.inputs.fitting import Reader, TensorError, fit, tensor_type
from passlens.runtime.inputs.nested_lists import tensor_from_json
from passlens.runtime.inputs.numerals import quoted, tidy
from passlens.runtime.inputs.summary_rows import without_summaries
from passlens.runtime.inputs.tables import decimal_mark, read_numbers
from passlens.runtime.wording import counted

HEADER_WITHIN = 50
"""How many lines from the top the header is looked for."""
_MISSING = ("", "na", "n/a", "#n/a", "null")


def read_columns(text: str, model: Model, on_note: OnNote) -> dict[str, Reader]:
    """A reader for each input that has a column. Empty if no header names any."""
    inputs = model.graph.required_inputs
    headers = (
        (len(_matches(row.cells, inputs)), delimiter, row)
        for delimiter, row in _first_rows(text if len(inputs) > 1 else "")
    )
    count, delimiter, header = max(headers, key=lambda h: h[0], default=(0, "", Row(0, ())))
    if not count:
        return {}
    columns = _columns(header.cells, inputs)
    whole = split_table(text, delimiter, strings=True)
    table = replace(whole, rows=_samples(whole, header, text.split("\n")), gaps=())
    numeric = {columns[v.name] for v in inputs if v.name in columns and not _is_text(v)}
    numbers = [
        Row(row.line, [tidy(cell) if at in numeric else "" for at, cell in enumerate(row.cells)])
        for row in table.rows
    ]
    mark = decimal_mark(replace(table, rows=numbers))

    used = {row.line for row in (header, *table.rows)}
    dropped = [f"line {r.line} ({quoted(_label(r))})" for r in whole.rows if r.line not in used]
    on_note(_describe(counted(len(table.rows), "row"), header.cells, columns, inputs, dropped))
    readers = {
        name: partial(_read_column, table, at, mark, on_note) for name, at in columns.items()
    }
    return with_known_categories(readers, model, on_note)


def read_records(document: Any, model: Model, on_note: OnNote) -> dict[str, Reader]:
    """The same for a JSON list of objects, whose keys name the columns."""
    inputs = model.graph.required_inputs
    is_list = isinstance(document, list) and all(isinstance(record, dict) for record in document)
    names = list(document[0]) if is_list and document and len(inputs) > 1 else []
    if not (columns := _columns(names, inputs)):
        return {}
    keys = {name: names[at] for name, at in columns.items()}
    for index, record in enumerate(document):
        if lacking := [key for key in keys.values() if key not in record]:
            raise TensorError(f"Record {index} has no {quoted(lacking[0])}, as record 0 has.")
    on_note(_describe(counted(len(document), "record"), names, columns, inputs, []))
    readers = {
        name: partial(tensor_from_json, [[record[key]] for record in document])
        for name, key in keys.items()
    }
    return with_known_categories(readers, model, on_note)


def _first_rows(text: str) -> Iterator[tuple[str, Row]]:
    """The lines that might be the header, as each delimiter would split them."""
    start = "\n".join(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN])
    for delimiter in "\t;,|" + WHITESPACE:
        with suppress(TensorError):
            yield from ((delimiter, row) for row in split_table(start, delimiter).rows)


def _folded(name: str) -> str:
    """Exporters turn "Petal width (cm)" into "petal_width__cm_"."""
    return re.sub(r"[\W_]", "", caseless(name))


def _matches(names: Sequence[str], inputs: Sequence[Value]) -> dict[str, list[int]]:
    """For each input of one column, those of its exact name or, failing that, of a like one."""
    exact = {value.name for value in inputs}
    loose = [None if name in exact else _folded(name) or None for name in names]
    found = {}
    for value in filter(_takes_one_column, inputs):
        alike = _folded(value.name)
        if places := [at for at, name in enumerate(names) if name == value.name] or [
            at for at, name in enumerate(loose) if name == alike
        ]:
            found[value.name] = places
    return found


def _columns(names: Sequence[str], inputs: Sequence[Value]) -> dict[str, int]:
    owners: dict[int, str] = {}
    for name, (at, *others) in _matches(names, inputs).items():
        if others:
            raise TensorError(
                f'Columns {at + 1} and {others[0] + 1} are both named like "{name}". Remove one.'
            )
        if owners.setdefault(at, name) != name:
            raise TensorError(
                f'Column {at + 1} ({quoted(names[at])}) may be for "{owners[at]}" or "{name}". '
                "Spell it exactly as its input is."
            )
    return {name: at for at, name in sorted(owners.items())}


def _takes_one_column(value: Value) -> bool:
    if not isinstance(value.type, TensorType) or (shape := value.type.shape) is None:
        return False
    return all(size == 1 for size in shape[1:])


def _is_text(value: Value) -> bool:
    return tensor_type(value).elem_type == TensorProto.STRING


def _label(row: Row) -> str:
    return next(filter(None, row.cells), "")


def _samples(table: DelimitedTable, header: Row, lines: Sequence[str]) -> list[Row]:
    """The rows below the header, each as wide as it, less comments, repeated headers and totals."""
    width, rows = len(header.cells), []
    for row in (row for row in table.rows if row.line > header.line):
        cells = [cell.strip() for cell in row.cells]
        is_comment = len(cells) < width and cells[0].startswith("#")
        if is_comment or not any(cells) or list(map(tidy, cells)) == header.cells:
            continue
        if width > 1 and len(cells) == 1 and lines[row.line - 1].strip() == cells[0]:
            raise TensorError(  # Padding it would make a sample of a footnote.
                f"Line {row.line} holds only {quoted(cells[0])}, but line {header.line} names "
                f"{width} columns. Complete it, or remove it."
            )
        if any(cells[width:]):
            raise TensorError(
                f"Line {row.line} has {len(cells)} values, but line {header.line} names {width} "
                f"columns. Put quotes around a value that holds {quoted(table.delimiter)}."
            )
        rows.append(Row(row.line, (cells + [""] * width)[:width]))
    if not rows:
        raise TensorError(f"It has no rows below the names on line {header.line}.")
    return without_summaries(rows)


def _read_column(
    table: DelimitedTable, at: int, mark: str, on_note: OnNote, declared: Value
) -> Array:
    """As in pandas, an empty cell is NaN or an empty string, for a model's imputer to fill."""
    is_text, is_float = _is_text(declared), tensor_type(declared).dtype.kind == "f"
    cells = [row.cells[at] if is_text else tidy(row.cells[at]) for row in table.rows]
    absent = ("",) if is_text else _MISSING if is_float else ()
    if missing := [i for i, cell in enumerate(cells) if cell.lower() in absent]:
        lines = shortened([str(table.rows[index].line) for index in missing])
        on_note(
            f'"{declared.name}" is {"an empty string" if is_text else "NaN"} where its value is '
            f"missing, on line{'s' * (len(missing) > 1)} {lines}."
        )
        cells = [cell if is_text or cell.lower() not in absent else "nan" for cell in cells]
    rows = [Row(row.line, [cell]) for row, cell in zip(table.rows, cells, strict=True)]
    column = replace(table, rows=rows, first_column=at + 1)
    if is_text:
        return fit(np.array(cells, object)[:, None], declared, flattened=True, locate=column.locate)
    return read_numbers(column, declared, mark)


def _describe(
    rows: str,
    names: Sequence[str],
    columns: Mapping[str, int],
    inputs: Sequence[Value],
    dropped: Sequence[str],
) -> str:
    used = [
        quoted(name) if names[at] == name else f"{quoted(names[at])} for {quoted(name)}"
        for name, at in columns.items()
    ]
    note = f"Used {rows}, and the column{'s' * (len(used) > 1)} {shortened(used)}."
    unused = (at for at in range(len(names)) if at not in columns.values())
    if dropped := [*(f"column {at + 1} ({quoted(names[at])})" for at in unused), *dropped]:
        note += f" Left out {shortened(dropped)}."
    if lacking := [value.name for value in inputs if value.name not in columns]:
        note += f" It has no column for {name_list(lacking)}."
    return note
