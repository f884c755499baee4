"""From files to tables, to rows that a fitted model can take, and back to files."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.cli.options import Input, say
from nearkin.files.cells import is_text
from nearkin.files.tables import Expected, Table, read_blocks, read_whole
from nearkin.files.text import find_column
from nearkin.files.writing import Block
from nearkin.table.columns.written import Written
from nearkin.table.model.source import expected_schema


def read(path: str, reading: Input) -> Table:
    table = read_whole(path, reading.options(), say)
    if table.values.empty:
        raise ValueError(f"{path} has column names, but no rows.")
    # What was read as text stays text, where a model would take such strings for numbers.
    for name, schema in table.schema.items():
        if schema.kind == "text" and Written.of(table.values[name]).schema():
            table.values[name] = table.values[name].astype("category")
    return table


def stored_frame(model: Any) -> pd.DataFrame:
    return model._fitted().table.rows.frame


def read_new(
    model: Any, path: str, reading: Input, *, whole: bool = False, target: Any = None
) -> Iterator[Table]:
    """Read the model's columns, and any `target`, under the schema of its training table."""
    stored = model._fitted().table
    schema = expected_schema(stored, getattr(model, "source_", None), target, displayed=whole)
    expected = Expected(schema, every_row=target is None)
    needed = [str(column.name) for column in stored.used] + [target] * (target is not None)
    names = {str(column.name): column.name for column in stored.columns}
    given = path, reading.options(), say, expected
    for table in [read_whole(*given)] if whole else read_blocks(*given):
        for name in (name for name in needed if name not in table.values):
            try:
                find_column(name, table.cells.column_names)
            except ValueError as error:
                raise ValueError(f"{path} lacks a training column. {error}") from None
        values = table.values.rename(columns=names)
        plain = stored.rows.origin.library == "array"
        yield table._replace(
            values=values.reindex(columns=list(names.values())) if plain and not target else values
        )


def to_write(table: Table, rows: Any = None, *, typed: bool = False) -> Block:
    """Return rows, by position, as they were written; or if `typed`, with numbers as numbers."""
    cells, kinds = table.cells, {name: own.kind for name, own in table.schema.items()}
    if typed:
        fields, columns = list(cells.schema), cells.columns
        for number, field in enumerate(fields):
            written = is_text(field.type) or pa.types.is_union(field.type)
            if written and kinds.get(field.name) == "number":
                columns[number] = pa.array(table.values[field.name], from_pandas=True)
                fields[number] = pa.field(field.name, columns[number].type)
        cells = pa.table(columns, schema=pa.schema(fields, cells.schema.metadata))
    untyped = {name for name in cells.column_names if kinds.get(name) != "text"}
    cells = cells if rows is None else cells.take(np.asarray(rows, np.int64))
    return Block(table.header, cells, () if table.typed or typed else untyped)


def pick(table: Table, lines: list[int] | None) -> pd.DataFrame:
    """Return the values on these lines, or all of them."""
    index = table.values.index
    if absent := [line for line in lines or () if line not in index]:
        span = f"They run from line {index[0]} to {index[-1]}." if len(index) else "There are none."
        raise ValueError(f"No row is on line {absent[0]}. {span}")
    return table.values.loc[lines] if lines else table.values
