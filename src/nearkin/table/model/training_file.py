"""The schema under which a model reads new rows from a file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.schema.forms import MARKERS
from nearkin.table.columns.cells import spelling
from nearkin.table.columns.inference import infer_kind
from nearkin.table.columns.kinds import Column, Constant, Levelled, Quantity, UsedColumn
from nearkin.table.model.rows import StoredTable


class TrainingFile(NamedTuple):
    """What a model keeps of the file that it was fitted on."""

    target: str
    schema: dict[str, ColumnSchema]

    def applied_to(self, column: Column) -> Column:
        """Have a column read the text in a frame as it would be read from a file."""
        own = self.schema.get(column.name)
        if not isinstance(column, Quantity) or own is None or own.kind != column.schema_kind:
            return column
        if own.points:  # migrated from version 1, whose models read only plain text in a frame
            return column
        return replace(column, schema=replace(own, decimal=own.decimal or ".", zoned=None))


def expected_schema(
    table: StoredTable, source: TrainingFile | None, target: str | None, *, displayed: bool
) -> dict[str, ColumnSchema | None]:
    """Return the columns to read: those in use, any `target`, and perhaps those only `displayed`.

    Without a `source`, the model was fitted in Python, and its own columns tell how.
    """
    known: Mapping[str, ColumnSchema] = source.schema if source else {}
    expected: dict[str, ColumnSchema | None] = {}
    for column in table.columns:
        name = str(column.name)
        cells = table.rows.frame[column.name]
        stored = known.get(name)
        if isinstance(column, UsedColumn) or (isinstance(column, Constant) and cells.notna().any()):
            expected[name] = for_new_rows(stored or _schema_of(column, cells), cells)
        elif displayed:  # a cell that is only shown must not stop the command
            own = stored or ColumnSchema("text")
            expected[name] = own if own.kind == "text" else None
        elif isinstance(column, Constant):  # it was empty, so any cell is a change
            expected[name] = ColumnSchema("text", missing=stored.missing if stored else ())
    if target is not None:
        stored = known.get(target)
        expected[target] = stored and for_new_rows(stored, pd.Series(table.rows.targets))
    return expected


def for_new_rows(schema: ColumnSchema, stored: pd.Series) -> ColumnSchema:
    """Let new rows have percentages where the `stored` numbers are mostly fractions, only."""
    if schema.kind != "number" or schema.unit is not None or stored.dtype.kind not in "iuf":
        return schema
    sizes = np.abs(stored.to_numpy(np.float64, na_value=np.nan))
    mostly_above_one = (sizes > 1).sum() > ((sizes > 0) & (sizes <= 1)).sum()
    return replace(schema, unit="") if mostly_above_one else schema


def _schema_of(column: Column, cells: pd.Series) -> ColumnSchema:
    if isinstance(column, Constant):
        column = infer_kind(column.name, cells)
    if isinstance(column, Levelled):
        if cells.dtype == object and not column.from_text:  # such as lists
            return ColumnSchema("other")
        levels = set(column.levels)
        keeps = tuple(each for each in MARKERS if spelling(each, column.cased) in levels)
        return ColumnSchema("text", keeps=keeps)
    if isinstance(column, Quantity) and column.from_text:  # it reads text itself, odd cells too
        return ColumnSchema("other")
    return ColumnSchema(column.schema_kind if isinstance(column, Quantity) else "number")
