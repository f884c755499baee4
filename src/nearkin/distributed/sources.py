"""From whatever holds the rows to a Dask array of whole rows, in chunks of known length."""

import math
import os
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.array.utils import meta_from_array

from nearkin.arrays import Array, is_sparse
from nearkin.distributed.ordering import in_fixed_order
from nearkin.distributed.parquet import read_parquet
from nearkin.distributed.tasks import Lazy, chunk_bytes, fetch, task
from nearkin.search import check_rows, check_shape


def is_lazy(given: object) -> bool:
    """Tell a path or a Dask collection from values that are already in memory."""
    return isinstance(given, str | os.PathLike) or dask.is_dask_collection(given)


def opened(given: Any) -> Any:
    """Return a folder of Parquet files as a Dask frame, and anything else as it is."""
    if not isinstance(given, str | os.PathLike):
        return given
    try:
        return read_parquet(given)
    except (ValueError, FileNotFoundError) as error:
        raise type(error)(f"{given} is not a folder of readable .parquet files. {error}") from None


def selected(given: Any, names: list[Any] | None, name: str) -> Any:
    """Take a frame's columns by name. Those of an array go by their order."""
    if names is None or not hasattr(given, "columns"):
        return given
    if absent := [each for each in names if each not in list(given.columns)]:
        raise ValueError(f"{name} has no column {absent[0]!r}.")
    return given[names]


def as_table(given: Any, name: str) -> da.Array:
    """Check the shape and type. Values are checked by the task that reads them."""
    (given,) = in_fixed_order(given)
    if isinstance(given, dd.DataFrame):
        given = _frame_as_array(given, name)
    elif is_sparse(meta_from_array(given) if isinstance(given, da.Array) else given):
        raise ValueError(f"{name} is sparse, but a cluster searches dense rows only.")
    elif not isinstance(given, da.Array):
        rows = check_rows(given, name, 1, allow_nan=True)
        given = da.from_array(rows, (-1, -1) if rows.size == 0 else ("auto", -1), name=False)
    table = with_lengths(given)
    check_shape(table, name, limited=False)
    table = table.rechunk({1: -1})
    return split_chunks(table, chunk_bytes() // max(table.shape[1] * table.dtype.itemsize, 1))


def with_lengths(array: da.Array) -> da.Array:
    """Count the rows in each chunk, if Dask does not yet know them."""
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def split_chunks(table: da.Array, max_rows: int) -> da.Array:
    """Cut chunks that are longer than `max_rows` into equal parts."""
    lengths = []
    for length in table.chunks[0]:
        parts = max(math.ceil(length / max(max_rows, 1)), 1)
        lengths += [(length + part) // parts for part in range(parts)]
    return table.rechunk({0: tuple(lengths)})


def chunks_of(array: da.Array) -> list[tuple[Lazy, int]]:
    """Return each chunk, and the number of its first row."""
    firsts = np.cumsum([0, *array.chunks[0][:-1]]).tolist()
    return list(zip(array.to_delayed().ravel(), firsts, strict=True))


def as_array(frame: Any, convert: Callable[..., Array], dtype: Any, *arguments: Any) -> da.Array:
    """Call `convert(partition, first_row, dtype, *arguments)` over a frame or a series.

    Dask may take a frame's types from its first partition, so `dtype` is widened to fit them all.
    """
    parts = frame.to_delayed()  # Dask may join small files, so only these say how many there are
    lengths, found = zip(*fetch([task(_length_and_dtypes, part) for part in parts]), strict=True)
    if np.dtype(dtype).kind in "biuf":
        dtype = np.result_type(dtype, *set().union(*found))
    chunks = []
    for part, length, first in zip(parts, lengths, accumulate(lengths, initial=0), strict=False):
        converted = task(convert, part, first, dtype, *arguments)
        chunks.append(da.from_delayed(converted, (length, *frame.shape[1:]), dtype))
    return da.concatenate(chunks)


def _length_and_dtypes(part: pd.DataFrame | pd.Series) -> tuple[int, set[np.dtype[Any]]]:
    """Return the number of rows, and the types of any numbers in them."""
    dtypes = map(plain_dtype, part.dtypes if part.ndim == 2 else [part.dtype])
    return len(part), {each for each in dtypes if len(part) and each.kind in "biuf"}


def plain_dtype(dtype: Any) -> np.dtype[Any]:
    """Return what NumPy holds a pandas type as, given no missing values."""
    dtype = getattr(dtype, "categories", dtype)
    dtype = getattr(dtype, "dtype", dtype)
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return dtype if isinstance(dtype, np.dtype) else np.dtype(object)


def _frame_as_array(frame: dd.DataFrame, name: str) -> da.Array:
    for column, dtype in frame.dtypes.items():
        if plain_dtype(dtype).kind not in "biuf":
            raise ValueError(
                f"Column {column!r} of {name} holds {dtype}, not numbers. Leave it out, by naming "
                "the others in `columns`."
            )
    dtype = np.result_type(*map(plain_dtype, frame.dtypes), "f4")
    return as_array(frame, _numbers, dtype, name)


def _numbers(frame: pd.DataFrame, first: int, dtype: np.dtype[Any], name: str) -> Array:
    for column in frame.select_dtypes("integer"):  # which floats might round
        cells = frame[[column]].fillna(0).to_numpy(plain_dtype(frame[column].dtype))
        check_rows(cells, f"Column {column!r} of {name}, counted from row {first},", 1)
    plain = all(isinstance(each, np.dtype) for each in frame.dtypes)  # these need no copy
    return (frame if plain else frame.astype(dtype)).to_numpy(dtype)
