"""The values of cells that came with a type, which are never spelled and judged again."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.files import cells as arrow
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.schema.conversion import missing_values
from nearkin.files.schema.patterns import as_mask
from nearkin.files.schema.texts import Texts


def as_numpy(typed: Any, dtype: Any) -> Any:
    return typed.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)


def in_own_type(typed: Any, markers: Texts | None = None) -> Any:
    """Return an array for pandas, which is nullable only if it must be."""
    if pa.types.is_union(typed.type):
        return arrow.as_objects(arrow.as_python(typed)).array
    typed = without_markers(typed, markers)
    plain = pa.types.is_integer(typed.type) or pa.types.is_boolean(typed.type)
    if pa.types.is_floating(typed.type) or (plain and not typed.null_count):
        return typed.to_numpy(zero_copy_only=False)
    return arrow.as_pandas(typed).array


def without_markers(typed: Any, markers: Texts | None) -> Any:
    """Make null the cells that have the value of a marker."""
    if markers is None:
        return typed
    if pa.types.is_dictionary(typed.type):
        gone = without_markers(typed.cast(typed.type.value_type), markers).is_null()
        return typed.take(pa.array(np.arange(len(typed)), mask=as_mask(gone)))
    kind = arrow.kind_of(typed.type)
    if kind == "text":
        named = pc.utf8_lower(markers.trimmed)
        marked = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(typed.cast(arrow.TEXT))), named)
    elif kind in ("number", "date", "duration"):
        values = missing_values(markers, ColumnSchema(kind))
        usual = arrow.in_usual_type(typed)
        # A float32 column holds the float32 nearest to -99.9.
        dtype = usual.type.to_pandas_dtype() if pa.types.is_floating(usual.type) else values.dtype
        marked = np.isin(as_numpy(usual, np.dtype(dtype)), values.astype(dtype))
    else:
        return typed
    return pc.if_else(marked, None, typed)
