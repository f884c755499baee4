"""Put values into a file's missing cells, as that file would have written them."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Mask
from nearkin.files.cells import as_column, as_python, is_text, with_columns
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.schema.numerals import is_currency
from nearkin.files.tables import Table


def with_filled(table: Table, filled: pd.DataFrame, missing: pd.DataFrame) -> Table:
    """Return the table with the `filled` values where `missing` is true. No other cell changes."""
    changed = {
        name: _filled(table.cells[name], filled[name], missing[name].to_numpy(), table.schema[name])
        for name in missing.columns[missing.any()]
    }
    return table._replace(cells=with_columns(table.cells, changed), values=filled)


def _filled(cells: pa.ChunkedArray, values: pd.Series, missing: Mask, schema: ColumnSchema) -> Any:
    """Copy the cell of a row that has the same value. Any other value is a new number."""
    codes, distinct = pd.factorize(values.map(repr) if values.dtype == object else values)
    donors = np.full(len(distinct) + 1, -1)
    donors[codes[~missing][::-1]] = np.flatnonzero(~missing)[::-1]
    rows = np.where(missing, donors[codes], np.arange(len(missing)))
    copied, new = cells.take(np.maximum(rows, 0)), rows < 0
    if not new.any():
        return copied
    numbers = values[new].tolist()
    if pa.types.is_union(cells.type):
        mixed = np.fromiter(as_python(copied), object, len(copied))
        mixed[new] = numbers
        return as_column(mixed.tolist())
    if is_text(cells.type):
        numbers = [_spelled(number, schema) for number in numbers]
    written = pa.array(numbers).cast(cells.type, safe=False)
    return pc.replace_with_mask(copied.combine_chunks(), new, written)


def _spelled(number: float, schema: ColumnSchema) -> str:
    unit = schema.unit or ""
    digits = f"{number * (100 if unit == '%' else 1):.15g}".replace(".", schema.decimal or ".")
    if is_currency(unit) and schema.decimal != ",":
        return unit + digits
    return digits + (unit if unit in ("", "%") else f" {unit}")
