"""From files to tables, and to rows that a fitted model can take."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from nearkin.cli.options import Input, say
from nearkin.files.contents import Reading
from nearkin.files.tables import Table, read_blocks, read_whole
from nearkin.files.text import find_column
from nearkin.files.writing import Block
from nearkin.table.columns.inference import infer_kind
from nearkin.table.columns.kinds import Constant, Levelled, Number, UsedColumn

_AS_READ = {"duration": "time", "latitude": "number", "longitude": "number"}


def read(path: str, reading: Input) -> Table:
    table = read_whole(path, reading.options(), say)
    if table.values.empty:
        raise ValueError(f"{path} has column names, but no rows.")
    return table


def stored_frame(model: Any) -> pd.DataFrame:
    return model._fitted().table.rows.frame


def read_new(
    model: Any, path: str, reading: Input, *, whole: bool = False, target: Any = None
) -> Iterator[Table]:
    """Read the model's columns, and any `target`, as they were read in training."""
    stored = model._fitted().table
    readings = getattr(model, "source_", {}).get("readings", {})
    like: dict[str, Any] = {}
    for column in stored.columns:
        name = str(column.name)
        known = Reading(*readings[name]) if name in readings else None
        if isinstance(column, UsedColumn):
            like[name] = known or _reading_for(column)
        elif isinstance(column, Constant) and stored.rows.frame[column.name].notna().any():
            like[name] = known or _reading_for(infer_kind(name, stored.rows.frame[column.name]))
        elif whole:  # kept only for display
            like[name] = Reading("text") if known is None or known.kind == "text" else None
        elif isinstance(column, Constant):  # it was empty, so any cell is a change
            like[name] = Reading("text")
    needed = [str(column.name) for column in stored.used]
    if target is not None:
        like[target] = Reading(*readings[target]) if target in readings else None
        needed.append(target)
    names = {str(column.name): column.name for column in stored.columns}
    for table in read_blocks(path, reading.options(), say, like, whole=whole):
        for name in set(needed) - set(table.values):
            try:
                find_column(name, table.cells)
            except ValueError as error:
                raise ValueError(f"{path} lacks a training column. {error}") from None
        values = table.values.rename(columns=names)
        plain = stored.rows.origin.library == "array"
        yield table._replace(
            values=values.reindex(columns=list(names.values())) if plain and not target else values
        )


def _reading_for(column: UsedColumn) -> Reading:
    """Say how to read a column of a model that was fitted in Python."""
    if isinstance(column, Levelled):
        return Reading("text", keeps_na="na" in map(str.lower, column.levels))
    if isinstance(column, Number) and column.from_text:  # the model allows for odd cells
        return Reading("text")
    return Reading(_AS_READ.get(column.kind, column.kind))


def to_write(table: Table, rows: Any = slice(None), *, typed: bool = False) -> Block:
    """Return rows, by position, as they were written; or if `typed`, with numbers as numbers."""
    kinds, cells = {name: own.kind for name, own in table.readings.items()}, table.cells.iloc[rows]
    numbers = [name for name, kind in kinds.items() if kind == "number" and typed]
    for name in numbers:
        cells[name] = table.values[name].array[rows]
    return Block(table.header, cells, {name for name, kind in kinds.items() if kind == "text"})


def pick(table: Table, lines: list[int] | None) -> Table:
    if absent := [line for line in lines or () if line not in table.cells.index]:
        first, last = table.cells.index[[0, -1]]
        raise ValueError(f"No row is on line {absent[0]}. They run from line {first} to {last}.")
    return (
        table._replace(cells=table.cells.loc[lines], values=table.values.loc[lines])
        if lines
        else table
    )
