"""A pandas column of any dtype as one Arrow array, with a *form* that says how to read it back.

pandas' own conversion to Arrow and back changes or refuses many dtypes, so each family is laid
out here. A form is a list: the family's name, and then its parameters. Those of categories,
intervals and sparse columns include the form of the values within, so that binned dates are

    ["category", True, ["interval", "right", ["numpy"]]]

What no family holds exactly is stored cell by cell, as JSON.
"""

import json
from collections.abc import Iterable
from datetime import date, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.files.stored_cells import pack_cell, unpack_cell

Form = list[Any]

_MASKED = pd.arrays.BooleanArray, pd.arrays.IntegerArray, pd.arrays.FloatingArray
_ARROW_OBJECTS = {
    str: pa.large_string(),
    bytes: pa.large_binary(),
    bool: pa.bool_(),
    date: pa.date32(),
}
_VIEWS = pa.string_view(), pa.binary_view()


def pack_column(column: pd.Series | pd.Index) -> tuple[Any, Form]:
    """Return an Arrow array that holds the column's cells and no others, and its form."""
    try:
        return _pack_by_dtype(column)
    except (NotImplementedError, pa.ArrowException, UnicodeError):
        return _pack_as_json(column), ["json", "object"]


def unpack_column(array: Any, form: Form) -> pd.Series:
    values = _unpack_values(array, form)
    return pd.Series(values, dtype=values.dtype, copy=False)


def _pack_by_dtype(column: pd.Series | pd.Index) -> tuple[Any, Form]:
    dtype, values = column.dtype, column.array
    if isinstance(dtype, pd.CategoricalDtype):
        categories, form = pack_column(dtype.categories)
        if pa.types.is_dictionary(categories.type):  # Arrow writes no dictionary of a dictionary
            categories = categories.dictionary_decode()
        codes = pa.array(values.codes, mask=values.codes < 0)
        return pa.DictionaryArray.from_arrays(codes, categories), ["category", dtype.ordered, form]
    if isinstance(dtype, pd.IntervalDtype):
        (left, form), (right, other) = pack_column(values.left), pack_column(values.right)
        if form != other or form[0] == "json":
            raise NotImplementedError
        ends = pa.StructArray.from_arrays([left, right], ["left", "right"])
        return ends, ["interval", dtype.closed, form]
    if isinstance(dtype, pd.SparseDtype):
        dense = np.asarray(values)
        array, form = pack_column(pd.Series(dense, dtype=dense.dtype))
        return array, ["sparse", str(dtype.subtype), pack_cell(dtype.fill_value), form]
    if isinstance(dtype, pd.DatetimeTZDtype):
        zone = _zone_name(column)
        return pa.array(values.tz_convert(None).to_numpy()), ["zoned", zone]
    if isinstance(dtype, pd.PeriodDtype):
        return pa.array(values.asi8), ["period", dtype.name]
    if isinstance(dtype, pd.ArrowDtype):
        return without_hidden_values(pa.array(values)), ["arrow"]
    if isinstance(dtype, pd.StringDtype):
        form = ["string", dtype.storage, dtype.na_value is pd.NA]
        return without_hidden_values(pa.array(values)), form
    if isinstance(values, _MASKED):
        return without_hidden_values(pa.array(values)), ["nullable", dtype.name]
    if not isinstance(dtype, np.dtype):
        raise NotImplementedError
    if dtype.kind in "biufmM" and dtype.char != "g" and dtype.isnative:
        return pa.array(column.to_numpy()), ["numpy"]
    kinds = set(map(type, column.to_numpy())) - {type(None)}
    if len(kinds) == 1 and (known := _ARROW_OBJECTS.get(kinds.pop())):
        return pa.array(column.to_numpy(), known), ["object"]
    return _pack_as_json(column), ["json", dtype.char if dtype.char in "gG" else dtype.str]


def _unpack_values(array: Any, form: Form) -> Any:
    match form:
        case ["category", ordered, inner]:
            values = unpack_column(array.dictionary, inner)
            categories = pd.Index(values, values.dtype)
            codes = array.indices.fill_null(-1).to_numpy()
            if categories.has_duplicates:  # objects that printed alike, and are now text
                merged, categories = categories.factorize()
                codes = np.where(codes < 0, -1, merged[codes])
            return pd.Categorical.from_codes(codes, categories, ordered)
        case ["interval", closed, inner]:
            left, right = (unpack_column(ends, inner) for ends in array.flatten())
            return pd.arrays.IntervalArray.from_arrays(left, right, closed)
        case ["sparse", subtype, fill, inner]:
            dtype = pd.SparseDtype(subtype, unpack_cell(fill))
            return pd.arrays.SparseArray(_unpack_values(array, inner), dtype=dtype)
        case ["zoned", zone]:
            return pd.DatetimeIndex(_as_numpy(array), tz="UTC").tz_convert(_zone(zone)).array
        case ["period", name]:
            return pd.arrays.PeriodArray(_as_numpy(array), dtype=pd.PeriodDtype(name))
        case ["arrow"]:
            return pd.arrays.ArrowExtensionArray(array)
        case ["string", storage, has_na]:
            return pd.StringDtype(storage, pd.NA if has_na else np.nan).__from_arrow__(array)
        case ["nullable", name]:
            return pd.api.types.pandas_dtype(name).__from_arrow__(array)
        case ["numpy"]:
            return _as_numpy(array)
        case ["object"]:
            return array.to_pandas(date_as_object=True).to_numpy(object, na_value=None)
        case ["json", name] if np.dtype(name).kind in "ObiufcmMS":
            cells = (unpack_cell(json.loads(text)) for text in array.to_pylist())
            return np.fromiter(cells, object, len(array)).astype(np.dtype(name))
    raise ValueError(f"a column has the unknown form {form}")


def _as_numpy(array: Any) -> Any:
    return array.to_numpy(zero_copy_only=False, writable=True)


def _pack_as_json(column: pd.Series | pd.Index) -> Any:
    return pa.array([json.dumps(pack_cell(cell)) for cell in column.array], pa.large_string())


def _zone_name(column: pd.Series | pd.Index) -> str | float:
    """Return a name or an offset in seconds, from which `_zone` gives the same local times."""
    times, zone = pd.DatetimeIndex(column), column.dtype.tz
    if (offset := zone.utcoffset(None)) is not None and not isinstance(zone, ZoneInfo):
        return offset.total_seconds()
    name = pa.timestamp("s", zone).tz
    if type(zone).__module__.startswith("dateutil"):
        name = f"dateutil/{name}"
    try:
        if times.tz_convert(_zone(name)).tz_localize(None).equals(times.tz_localize(None)):
            return name
    except (LookupError, ValueError):
        pass
    raise NotImplementedError


def _zone(name: str | float) -> Any:
    if not isinstance(name, str):
        return timezone(timedelta(seconds=name))
    known = ZoneInfo(name.removeprefix("dateutil/"))  # which refuses paths outside the database
    return name if name.startswith("dateutil/") else known


def without_hidden_values(array: Any) -> Any:
    """Copy the cells to new buffers.

    Slicing or filtering leaves other rows' values in a dictionary and in the buffers of a view,
    and a null may lie over a value. Arrow would write them all to the file.
    """
    kind = array.type
    if pa.types.is_dictionary(kind):
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        used = array.indices.drop_null().unique().sort()
        values = _rebuilt((array.dictionary[code] for code in used.to_pylist()), kind.value_type)
        codes = pc.index_in(array.indices, used).cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(codes, values, ordered=kind.ordered)
    if kind.num_fields or isinstance(kind, pa.BaseExtensionType) or kind in _VIEWS:
        return _rebuilt(array, kind)  # `take` would share the buffers within
    copy = array.take(np.arange(len(array)))
    return copy.combine_chunks() if isinstance(copy, pa.ChunkedArray) else copy


def _rebuilt(scalars: Iterable[Any], kind: Any) -> Any:
    return pa.array([scalar if scalar.is_valid else None for scalar in scalars], kind)
