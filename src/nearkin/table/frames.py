"""The differences between frame libraries. Inside the table models, every table is pandas."""

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from sklearn.utils import check_array

from nearkin.search.tensors import on_host

_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}  # floats would round them


@dataclass(frozen=True)
class Origin:
    """Where a table came from, so that results can go back the same way."""

    library: str  # "pandas", "polars", "pyarrow" or "array"
    schema: Any = None  # Arrow's, for the two libraries that use it

    def result(self, frame: pd.DataFrame) -> Any:
        """Convert a frame that we made. Users of arrays get pandas."""
        if self.schema is None:
            return frame
        return self._native(pa.Table.from_pandas(frame, preserve_index=False))

    def rows(self, frame: pd.DataFrame) -> Any:
        """Convert the user's own rows, with their own types."""
        if self.schema is None:
            return frame.to_numpy() if self.library == "array" else frame
        columns = [
            pa.array(frame[field.name], from_pandas=True).cast(field.type) for field in self.schema
        ]
        return self._native(pa.Table.from_arrays(columns, schema=self.schema))

    def undeclared(self, name: Any) -> "Origin":
        """Forget which levels a column was declared with: a polars Enum becomes a Categorical."""
        if self.schema is None:
            return self
        place = self.schema.get_field_index(name)
        return Origin(self.library, self.schema.set(place, self.schema[place].remove_metadata()))

    def _native(self, table: Any) -> Any:
        return nw.from_arrow(table, backend=self.library).to_native()  # type: ignore[arg-type]


def as_frame(table: Any) -> tuple[pd.DataFrame, Origin]:
    """Return a pandas, polars or Arrow table, or an array, as a pandas frame."""
    if sparse.issparse(table):
        raise TypeError("The table models take no sparse matrix. Use nearkin.neighbors for that.")
    wrapped = nw.from_native(table, eager_only=True, pass_through=True)
    if isinstance(table, pd.DataFrame):
        frame, origin = table, Origin("pandas")
    elif isinstance(wrapped, nw.DataFrame):
        arrow = wrapped.to_arrow()
        frame = _signed(arrow).to_pandas(types_mapper=_NULLABLE.get).reset_index(drop=True)
        library = "polars" if wrapped.implementation.is_polars() else "pyarrow"
        origin = Origin(library, arrow.schema.remove_metadata())
    else:
        frame, origin = _from_array(on_host(table)), Origin("array")
    if frame.columns.has_duplicates:
        raise ValueError(f"Column {frame.columns[frame.columns.duplicated()][0]!r} is repeated.")
    return frame, origin


def _signed(table: Any) -> Any:
    """Give categories the signed codes that pandas needs."""
    fields = [
        field.with_type(pa.dictionary(pa.int32(), field.type.value_type, field.type.ordered))
        if pa.types.is_dictionary(field.type)
        else field
        for field in table.schema
    ]
    return table.cast(pa.schema(fields))


def _from_array(table: Any) -> pd.DataFrame:
    listed = isinstance(table, list | tuple)  # as objects, so that text leaves numbers numbers
    array = check_array(
        np.array(table, object) if listed else table, dtype=None, ensure_all_finite=False
    )
    frame = pd.DataFrame(array).infer_objects()
    return frame.mask(table.mask) if np.ma.is_masked(table) else frame


def listed(labels: Any, most: int = 5) -> str:
    """Spell out the first few labels, and count the rest."""
    labels = pd.Index(labels)
    rest = f" and {len(labels) - most:,} more" if len(labels) > most else ""
    return ", ".join(map(repr, labels[:most].tolist())) + rest
