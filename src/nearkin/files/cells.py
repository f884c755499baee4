"""A file's cells as Arrow arrays, in the types that the file gave them.

A column of a workbook or of JSON may mix types, such as numbers and the text `n/a`. It is then an
Arrow union, so that every cell can be written back as it came.
"""

import datetime
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.arrays import Floats, Longs

TEXT = pa.large_string()  # the layout that pandas keeps text in, so it is not copied
REFUSALS = pa.ArrowException, TypeError, ValueError, OverflowError  # of `pa.array`
# Neither pandas nor Arrow can take rows from these types, which polars writes.
WITHOUT_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}

# As floats, which pandas makes of integers beside a null, they would be rounded and spelled anew.
_NULLABLE = {
    pa.type_for_alias(name.lower()): pd.api.types.pandas_dtype(name)
    for name in ("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64")
}


class Grid(NamedTuple):
    """Some rows of a table, under its column names as they were typed."""

    cells: pa.Table
    lines: Longs

    def slice(self, start: int, stop: int) -> "Grid":
        return Grid(self.cells[start:stop], self.lines[start:stop])


def joined(grids: Sequence[Grid]) -> Grid:
    lines = np.concatenate([grid.lines for grid in grids])
    return Grid(pa.concat_tables([grid.cells for grid in grids]), lines)


def renamed(cells: pa.Table, names: list[str]) -> pa.Table:
    return cells.rename_columns(names).replace_schema_metadata(cells.schema.metadata)


def with_columns(cells: pa.Table, changed: Mapping[str, Any]) -> pa.Table:
    """Replace some columns in one step. `set_column` would copy the schema for each."""
    columns = list(map(changed.get, cells.column_names, cells.columns))
    fields = [
        field if field.type == own.type else pa.field(field.name, own.type)
        for field, own in zip(cells.schema, columns, strict=True)
    ]
    return pa.table(columns, schema=pa.schema(fields, cells.schema.metadata))


def fit_integers(values: Floats) -> bool:
    """Tell whether floats are all whole, and small enough to be exact."""
    return bool(((np.abs(values) < 2**53) & (np.floor(values) == values)).all())


def as_column(cells: Sequence[Any]) -> pa.Array:
    """Return Python values as an array, or as a union if they have several types."""
    types = set(map(type, cells)) - {type(None)}
    if len(types) < 2:
        return _of_one_type(cells, types.pop() if types else type(None))
    order = sorted(types, key=str)
    numbers = {kind: number for number, kind in enumerate(order)}
    codes = pa.array([numbers.get(type(cell), 0) for cell in cells], pa.int8())
    children = [
        _of_one_type([cell if type(cell) is kind else None for cell in cells], kind)
        for kind in order
    ]
    return pa.UnionArray.from_sparse(codes, children)


def _of_one_type(cells: Sequence[Any], kind: type) -> pa.Array:
    if kind is str:
        return pa.array(cells, TEXT)
    if kind is not dict:  # as a struct, each would gain the keys of all the others
        with suppress(*REFUSALS):
            array = pa.array(cells)
            if kind is not list or "struct" not in str(array.type):
                return array
    spelled = [None if cell is None else json.dumps(cell) for cell in cells]
    return pa.array(spelled, TEXT) if kind is int else pa.array(spelled, pa.json_())


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_large_string(kind) or pa.types.is_string(kind)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def kind_of(kind: pa.DataType) -> str:
    """Return the schema's word for an Arrow type."""
    if pa.types.is_dictionary(kind):
        return "text" if is_text(kind.value_type) else "other"
    if is_number(kind):
        return "number"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return "duration"
    return "boolean" if pa.types.is_boolean(kind) else "text" if is_text(kind) else "other"


def split(cells: pa.ChunkedArray) -> tuple[Any, Any]:
    """Return a column's typed cells and its texts. Each is null where the other is not, or None.

    Where there are several types besides text, only the commonest kind stays typed.
    """
    if cells.type == TEXT:
        return None, cells
    if is_text(cells.type) or pa.types.is_null(cells.type):
        return None, cells.cast(TEXT)
    if pa.types.is_decimal(cells.type) and cells.type.scale == 0 and _beyond_int64(cells):
        return None, cells.cast(TEXT)  # identifiers, which floats would merge
    if not pa.types.is_union(cells.type):
        return cells, None
    union = cells.combine_chunks()
    parts = [union.field(number) for number in range(union.type.num_fields)]
    typed = [part for part in parts if kind_of(part.type) not in ("text", "other")]
    if not typed:
        return None, pa.chunked_array([spelled(union)])
    kind = kind_of(min(typed, key=lambda part: part.null_count).type)
    same = [in_usual_type(part) for part in typed if kind_of(part.type) == kind]
    if kind == "number" and len(same) > 1:
        same = [part.cast(pa.float64(), safe=False) for part in same]
    rest = [spelled(part) for part in parts if kind_of(part.type) != kind]
    texts = pa.chunked_array([pc.coalesce(*rest)]) if rest else None
    return pa.chunked_array([pc.coalesce(*same)]), texts


def _beyond_int64(decimals: pa.ChunkedArray) -> bool:
    return any(abs(end or 0) >= 2**63 for end in pc.min_max(decimals).as_py().values())


def in_usual_type(cells: Any) -> Any:
    """Make dates timestamps, times of day durations, and decimals plain numbers."""
    kind = cells.type
    if pa.types.is_date(kind):
        return cells.cast(pa.timestamp("us"))
    if pa.types.is_time(kind):
        unit = "ns" if kind.unit == "ns" else "us"
        return cells.cast(pa.time64(unit)).cast(pa.int64()).cast(pa.duration(unit))
    if pa.types.is_decimal(kind):
        if kind.scale == 0:
            return cells.cast(pa.int64())
        return cells.cast(TEXT).cast(pa.float64())  # a direct cast does not round correctly
    return cells


def as_python(cells: Any) -> list[Any]:
    """Return a column as Python values, with None for missing ones and for NaN."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return as_python(cells.cast(kind.value_type))
    if isinstance(kind, pa.JsonType):
        return [cell and json.loads(cell) for cell in cells.to_pylist()]
    if isinstance(kind, pa.ExtensionType):  # pandas' periods and intervals
        return [None if pd.isna(cell) else cell for cell in cells.to_pandas()]
    if pa.types.is_union(kind):
        union = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
        parts = [as_python(union.field(number)) for number in range(kind.num_fields)]
        return [next((c for c in row if c is not None), None) for row in zip(*parts, strict=True)]
    if pa.types.is_floating(kind):
        if kind != pa.float64():  # by way of its shortest spelling, so that 0.1 stays 0.1
            cells = cells.cast(pa.float32()).cast(TEXT).cast(pa.float64())
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    return cells.to_pylist()


def spell(cell: Any) -> str:
    """Return a typed cell as the text that reads back as it.

    >>> [spell(each) for each in (7.0, datetime.timedelta(hours=100, seconds=1.5), [1, None])]
    ['7', '100:00:01.5', '[1, null]']
    """
    if isinstance(cell, datetime.timedelta):
        minutes, rest = divmod(abs(cell), datetime.timedelta(minutes=1))
        seconds = f"{rest.total_seconds():09.6f}".rstrip("0").rstrip(".")
        return f"{'-' if cell.days < 0 else ''}{minutes // 60}:{minutes % 60:02}:{seconds}"
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=spell, ensure_ascii=False)
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    return cell.hex() if isinstance(cell, bytes) else str(cell)


def spelled(cells: Any) -> Any:
    """Return any column as text."""
    if is_text(cells.type) or pa.types.is_integer(cells.type):
        return cells.cast(TEXT)
    return pa.array([None if cell is None else spell(cell) for cell in as_python(cells)], TEXT)


def as_pandas(column: Any) -> pd.Series:
    """Convert a column, so that no cell's value or type depends on the other rows."""
    kind = column.type
    if isinstance(kind, pa.JsonType):
        return as_objects(as_python(column))
    if pa.types.is_nested(kind):
        return as_objects([_nested_cell(scalar) for scalar in column])
    if not pa.types.is_dictionary(kind):
        return column.to_pandas(types_mapper=_NULLABLE.get if pa.types.is_integer(kind) else None)
    # Arrow's own conversion refuses unsigned codes, and values that are null or repeated.
    column = column.combine_chunks()
    places, levels = pd.factorize(as_pandas(column.dictionary))
    codes = np.append(places, -1)[column.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
    cells = pd.Categorical.from_codes(codes, levels, kind.ordered)
    # Unless they declare an order, unused values are left from rows that were sliced away.
    return pd.Series(cells if kind.ordered else cells.remove_unused_categories())


def _nested_cell(scalar: Any) -> Any:
    """Convert a list or a struct alone. In a column, one null would turn all integers to floats."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StructScalar):
        return {name: _nested_cell(each) for name, each in scalar.items()}
    if isinstance(scalar, pa.MapScalar):
        return [(_nested_cell(pair[0]), _nested_cell(pair[1])) for pair in scalar.values]
    if not isinstance(scalar, pa.ListScalar):
        return scalar.as_py()
    items = scalar.values
    if pa.types.is_primitive(items.type) and not (items.null_count or pa.types.is_date(items.type)):
        return items.to_numpy(zero_copy_only=False, writable=True)
    return np.fromiter(map(_nested_cell, items), object, len(items))


def as_objects(cells: list[Any]) -> pd.Series:
    return pd.Series(np.fromiter(cells, object, len(cells)), dtype=object)
