"""The differences between frame libraries. Inside the table models, every table is pandas."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.utils import check_array

from nearkin.arrays import on_host
from nearkin.files.cells import REFUSALS, WITHOUT_VIEWS, as_objects, as_pandas

# Polars types that Arrow lacks. The schema has such a column as null, and its type as metadata.
_BEYOND_ARROW = {b"Int128": nw.Int128, b"UInt128": nw.UInt128, b"Object": nw.Object}
_POLARS_TYPE = b"nearkin.polars_type"


@dataclass(frozen=True)
class TableOrigin:
    """Where a table came from, so that results can go back the same way."""

    library: str  # "pandas", "polars", "pyarrow" or "array"
    schema: pa.Schema | None = None  # for the two libraries that use Arrow

    @property
    def is_array(self) -> bool:
        return self.library == "array"

    def result(self, frame: pd.DataFrame) -> Any:
        """Convert a frame that we made. Users of arrays get pandas."""
        if self.schema is None:
            return frame
        arrays = [_inferred(cells) for _, cells in frame.items()]
        return self._native(pa.table(arrays, names=list(map(str, frame.columns))))

    def rows(self, frame: pd.DataFrame) -> Any:
        """Convert the user's own rows. A column keeps its type if that can hold its cells."""
        if self.schema is None:
            return frame.to_numpy() if self.is_array else frame
        fields, arrays, beyond = [], [], []
        for field in self.schema:
            cells = frame[field.name]
            if kind := (field.metadata or {}).get(_POLARS_TYPE):
                beyond.append(_as_polars(cells, _BEYOND_ARROW[kind]))
                array = pa.nulls(len(cells))
            else:
                array = _as_arrow(cells, field.type)
            declared = array.type == field.type and self._declares(field, cells)
            fields.append(field if declared else field.with_type(array.type).remove_metadata())
            arrays.append(array)
        table = self._native(pa.Table.from_arrays(arrays, schema=pa.schema(fields)))
        return nw.from_native(table).with_columns(beyond).to_native() if beyond else table

    def undeclared(self, name: Any) -> "TableOrigin":
        """Forget which levels a column was declared with: a polars Enum becomes a Categorical."""
        if self.schema is None:
            return self
        position = self.schema.get_field_index(name)
        field = self.schema[position].remove_metadata()
        return TableOrigin(self.library, self.schema.set(position, field))

    def _declares(self, field: pa.Field, cells: pd.Series) -> bool:
        """Tell whether a column has only the levels that it was declared with, if any were."""
        if self.library != "polars" or not pa.types.is_dictionary(field.type):
            return True
        dtype = nw.from_native(self._native(pa.schema([field]).empty_table())).schema[field.name]
        return not isinstance(dtype, nw.Enum) or bool(cells.dropna().isin(dtype.categories).all())

    def _native(self, table: pa.Table) -> Any:
        return nw.from_arrow(table, backend=self.library).to_native()  # type: ignore[arg-type]


def as_frame(table: Any) -> tuple[pd.DataFrame, TableOrigin]:
    """Return a pandas, polars or Arrow table, or an array, as a pandas frame."""
    if sparse.issparse(table):
        raise TypeError("The table models take no sparse matrix. Use nearkin.neighbors for that.")
    wrapped = nw.from_native(table, eager_only=True, pass_through=True)
    if isinstance(table, pd.DataFrame):
        frame, origin = _without_views(table), TableOrigin("pandas")
    elif isinstance(wrapped, nw.DataFrame):
        frame, schema = _from_columnar(wrapped)
        origin = TableOrigin("polars" if wrapped.implementation.is_polars() else "pyarrow", schema)
    else:
        frame, origin = _from_array(on_host(table)), TableOrigin("array")
    if frame.columns.has_duplicates:
        raise ValueError(f"Column {frame.columns[frame.columns.duplicated()][0]!r} is repeated.")
    return frame, origin


def _without_views(frame: pd.DataFrame) -> pd.DataFrame:
    """Give Arrow's view types their usual layout, since pandas cannot select rows from them."""
    for position, dtype in enumerate(frame.dtypes):
        usual = _usual_layout(dtype.pyarrow_dtype) if isinstance(dtype, pd.ArrowDtype) else None
        if usual is not None:
            cells = pa.array(pa.array(frame.iloc[:, position]).to_pylist(), usual)
            frame = frame.copy(deep=False)
            frame.isetitem(position, pd.arrays.ArrowExtensionArray(cells))
    return frame


def _usual_layout(kind: pa.DataType) -> pa.DataType | None:
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return pa.large_list(kind.value_type)
    return WITHOUT_VIEWS.get(kind)


def _from_columnar(table: nw.DataFrame[Any]) -> tuple[pd.DataFrame, pa.Schema]:
    """Convert a polars or Arrow table, so that no cell depends on the other rows."""
    polars = table.implementation.is_polars()
    types = table.schema.items() if polars else ()
    beyond = {name: kind for name, dtype in types if (kind := _beyond_arrow(dtype))}
    nulls = [nw.lit(None).alias(name) for name in beyond]
    arrow = (table.with_columns(nulls) if nulls else table).to_arrow()
    schema = pa.schema(
        field.with_metadata({_POLARS_TYPE: beyond[field.name]}) if field.name in beyond else field
        for field in arrow.schema
    )
    columns = {
        number: as_objects(table[name].to_list()) if name in beyond else as_pandas(arrow[number])
        for number, name in enumerate(schema.names)
    }
    frame = pd.DataFrame(columns, pd.RangeIndex(len(table)), copy=False)
    return frame.set_axis(schema.names, axis=1), schema


def _beyond_arrow(dtype: Any) -> bytes | None:
    """Name the polars type in which to give a column back, if Arrow cannot hold it."""
    if isinstance(dtype, nw.List | nw.Array | nw.Struct):
        inner = [f.dtype for f in dtype.fields] if isinstance(dtype, nw.Struct) else [dtype.inner]
        return b"Object" if any(map(_beyond_arrow, inner)) else None
    return next((name for name, kind in _BEYOND_ARROW.items() if dtype == kind), None)


def _as_arrow(cells: pd.Series, wanted: pa.DataType) -> pa.Array:
    """Return the cells in the `wanted` type if it holds them exactly, or else in one that does."""
    if pa.types.is_nested(wanted) or isinstance(wanted, pa.BaseExtensionType):
        with suppress(*REFUSALS):
            return pa.array(list(map(_without_arrays, _with_nones(cells))), wanted)
    array = _inferred(cells, wanted)
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    if pa.types.is_dictionary(wanted):
        encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
        with suppress(*REFUSALS):
            return encoded.cast(wanted)
        return encoded
    with suppress(*REFUSALS):
        cast = array.cast(wanted)
        # A checked cast still makes True of 0.5, drops the time of day, and rounds to a decimal.
        coarse_types = pa.types.is_boolean, pa.types.is_date, pa.types.is_decimal
        if not any(is_a(wanted) for is_a in coarse_types) or cast.cast(array.type).equals(array):
            return cast
    return array


def _inferred(cells: pd.Series, wanted: pa.DataType | None = None) -> pa.Array:
    """Let Arrow choose a type. Cells of mixed kinds become text, or numbers if those are wanted."""
    with suppress(*REFUSALS):
        return pa.array(cells, from_pandas=True)
    texts = [None if cell is None else str(cell) for cell in _with_nones(cells)]
    array = pa.array(texts, pa.large_string())
    numeric = wanted is not None and (pa.types.is_integer(wanted) or pa.types.is_decimal(wanted))
    for kind in (wanted, pa.float64()) if numeric else ():
        with suppress(*REFUSALS):
            return array.cast(kind)
    return array


def _without_arrays(cell: Any) -> Any:
    """Turn the arrays in a nested cell into lists, which Arrow converts to more types."""
    if isinstance(cell, dict):
        return {name: _without_arrays(each) for name, each in cell.items()}
    if isinstance(cell, np.ndarray) and cell.dtype != object:
        return pa.array(cell).to_pylist()
    return list(map(_without_arrays, cell)) if isinstance(cell, np.ndarray) else cell


def _as_polars(cells: pd.Series, dtype: Any) -> Any:
    values = _with_nones(cells)
    if dtype != nw.Object:
        if any(value is not None and value % 1 for value in values):
            dtype = nw.Float64
        number = float if dtype == nw.Float64 else int
        values = [None if value is None else number(value) for value in values]
    return nw.new_series(str(cells.name), values, dtype, backend="polars")


def _with_nones(cells: pd.Series) -> list[Any]:
    return [None if absent else cell for cell, absent in zip(cells, cells.isna(), strict=True)]


def _from_array(table: Any) -> pd.DataFrame:
    if isinstance(table, list | tuple):
        table = np.array(table, object)  # or one text cell would make text of the numbers
    array = check_array(table, dtype=None, ensure_all_finite=False)
    frame = pd.DataFrame(array).infer_objects()
    if np.ma.is_masked(table):
        frame = frame.mask(table.mask)
    # A missing value or a fraction in another row may have rounded an integer.
    if array.dtype.kind in "Oiu":
        for position, floats in frame.select_dtypes("float").items():
            large = array[floats.abs() >= 2**53, position]
            if any(isinstance(cell, int | np.integer) for cell in large):
                frame[position] = pd.Series(array[:, position], dtype=object).where(floats.notna())
    return frame


def listed(labels: Any, most: int = 5) -> str:
    """Spell out the first few labels, and count the rest."""
    labels = pd.Index(labels)
    rest = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(map(repr, labels[:most].tolist())) + rest
