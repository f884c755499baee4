"""From files to tables, to rows that a fitted model can take, and back to files."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.cli.options import InputOptions, say
from nearkin.files.cells import TEXT, is_text, with_columns
from nearkin.files.schema.batches import CellError, Columns
from nearkin.files.tables import Expected, Table, read_blocks, read_whole
from nearkin.files.text import find_column
from nearkin.files.writing import Block
from nearkin.table.columns.text import TextCells
from nearkin.table.model.training_file import expected_schema
from nearkin.table.predictor import Predictor

_ONE_POINT = r"^([^.,]*[0-9])[.]([0-9]{3}[^.,]*)$"


def read(path: str, reading: InputOptions) -> Table:
    table = read_whole(path, reading.options(), say)
    if table.values.empty:
        raise ValueError(f"{path} has column names, but no rows.")
    # Text stays text, where a model would take such strings for values; but months are dates.
    asked = {find_column(name, table.values) for name in reading.text or ()}
    for name, schema in table.schema.items():
        written = schema.kind == "text" and TextCells.of(table.values[name]).schema()
        if written and (written.kind != "date" or name in asked):
            table.values[name] = table.values[name].astype("category")
    return table


def read_new(
    model: Predictor,
    path: str,
    reading: InputOptions,
    *,
    whole: bool = False,
    target: str | None = None,
) -> Iterator[Table]:
    """Read the model's columns, and any `target`, under the schema of its training table."""
    stored = model.state_.table
    schema = expected_schema(stored, model.source_, target, displayed=whole)
    expected = Expected(schema, every_row=target is None)
    needed = [str(column.name) for column in stored.used] + ([] if target is None else [target])
    names = {str(column.name): column.name for column in stored.columns}
    given = path, reading.options(), say, expected
    for table in [read_whole(*given)] if whole else read_blocks(*given):
        for name in (name for name in needed if name not in table.values):
            try:
                find_column(name, table.cells.column_names)
            except ValueError as error:
                raise ValueError(f"{path} lacks a training column. {error}") from None
        values = table.values.rename(columns=names)
        if stored.rows.origin.is_array and not target:  # its columns go by position
            values = values.reindex(columns=list(names.values()))
        yield table._replace(values=values)


def to_write(table: Table, rows: Any = None, *, typed: bool = False) -> Block:
    """Return rows, by position, as they were written; or if `typed`, with numbers as numbers."""
    changed = {}
    for name, schema in table.schema.items():
        own = table.cells[name]
        if schema.kind != "number":
            continue
        if typed and (is_text(own.type) or pa.types.is_union(own.type)):
            changed[name] = pa.array(table.values[name], from_pandas=True)
        elif schema.decimal == "," and is_text(own.type):  # or 1.200 would be read back as 1.2
            changed[name] = pc.replace_substring_regex(own, _ONE_POINT, r"\1\2")
    cells = with_columns(table.cells, changed)
    cells = cells if rows is None else cells.take(np.asarray(rows, np.int64))
    return Block(table.header, cells, _decimal_marks(table) if table.delimiter else {})


def _decimal_marks(table: Table) -> dict[str, str]:
    """Return the mark of each column that is not text. One that was not read has the file's."""
    marks = {name: own.decimal or "." for name, own in table.schema.items() if own.kind != "text"}
    unread = "" if table.delimiter == ";" or "," in marks.values() else "."
    return {name: unread for name in table.cells.column_names if name not in table.schema} | marks


def as_value(table: Table, name: str, text: str) -> Any:
    """Return what a cell of this column would mean, or the text itself if it would not fit."""
    cells = {name: pa.chunked_array([[text]], TEXT)}
    if table.schema[name].kind != "text":
        with suppress(CellError):
            return Columns(cells, [0], "untyped").values(table.schema)[name][0]
    return text


def pick(table: Table, lines: list[int] | None) -> pd.DataFrame:
    """Return the values on these lines, or all of them."""
    index = table.values.index
    if absent := [line for line in lines or () if line not in index]:
        hint = f"They run from line {index[0]} to {index[-1]}." if len(index) else "There are none."
        raise ValueError(f"No row is on line {absent[0]}. {hint}")
    return table.values.loc[lines] if lines else table.values
