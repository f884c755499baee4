"""Parquet and Feather (Arrow IPC), whose columns declare their types."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.files.cells import WITHOUT_VIEWS, Grid, renamed
from nearkin.files.options import check_size

_BLOCK_CELLS, _FEWEST_ROWS = 1 << 20, 1024
_UNNAMED_INDEX = "__index_level_"

pa.array(pd.array([], "period[D]"))  # pandas tells Arrow of its own types only on first use


def parquet_size(file: IO[bytes]) -> int:
    """Return how many bytes the file unpacks to."""
    from pyarrow import parquet

    metadata = parquet.read_metadata(file)
    return sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))


def parquet_grids(file: IO[bytes], whole: bool) -> Iterator[Grid]:
    from pyarrow import parquet

    opened = parquet.ParquetFile(file)
    schema, rows = opened.schema_arrow, opened.metadata.num_rows
    check_size(rows * whole, len(schema))
    size = max(_BLOCK_CELLS // max(len(schema), 1), _FEWEST_ROWS)
    return _grids(schema, opened.read().to_batches() if whole else opened.iter_batches(size))


def feather_grids(file: IO[bytes], streamed: bool) -> Iterator[Grid]:
    file.seek(0)
    try:
        opened = pa.ipc.open_stream(file) if streamed else pa.ipc.open_file(file)
    except TypeError as error:  # from pandas' own types, such as a categorical of intervals
        raise pa.ArrowNotImplementedError(str(error)) from None
    batches = opened if streamed else map(opened.get_batch, range(opened.num_record_batches))
    return _grids(opened.schema, map(_validated, batches))


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # the format holds raw offsets, which Arrow would trust
    return batch


def _grids(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Grid]:
    """Yield at least one grid. A pandas index is a column, unless it only numbers the rows."""
    kept = [
        number
        for number, field in enumerate(schema)
        if not (field.name.startswith(_UNNAMED_INDEX) and pa.types.is_integer(field.type))
    ]
    usual = pa.schema([_without_views(schema.field(n)) for n in kept], schema.metadata)
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    ranges = [each for each in indexes if isinstance(each, dict) and each["name"] is not None]
    names = ["" if name.startswith(_UNNAMED_INDEX) else name for name in usual.names]
    done = 0
    for some in chain([[]], ([batch] for batch in batches)):
        cells = pa.Table.from_batches(some, schema).select(kept)
        cells = cells if cells.schema == usual else cells.cast(usual)
        cells = renamed(cells, names) if "" in names else cells
        rows = np.arange(done, done := done + len(cells))
        for index in ranges:  # which pandas stores as only its start and its step
            labels = pa.array(index["start"] + index["step"] * rows)
            cells = cells.append_column(str(index["name"]), labels)
        yield Grid(cells, rows + 1)


def _without_views(field: pa.Field) -> pa.Field:
    """Give the view types, which polars writes, a layout that Arrow can take rows from."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        values = _without_views(pa.field("", kind.value_type)).type
        return field.with_type(pa.dictionary(kind.index_type, values, kind.ordered))
    if pa.types.is_large_list(kind):
        return field.with_type(pa.large_list(_without_views(kind.value_field)))
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct(map(_without_views, kind)))
    if isinstance(kind, pa.BaseExtensionType):
        return field
    return field.with_type(WITHOUT_VIEWS.get(kind, kind))
