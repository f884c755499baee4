"""Parquet and Feather (Arrow IPC), whose columns declare their types."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from nearkin.files.cells import Grid
from nearkin.files.options import check_size

_BLOCK_CELLS, _FEWEST_ROWS = 1 << 20, 1024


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
    if streamed:
        stream = pa.ipc.open_stream(file)
        return _grids(stream.schema, map(_validated, stream))
    opened = pa.ipc.open_file(file)
    batches = map(opened.get_batch, range(opened.num_record_batches))
    return _grids(opened.schema, map(_validated, batches))


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # the format holds raw offsets, which Arrow would trust
    return batch


def _grids(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Grid]:
    """Yield at least one grid, without the row numbers that pandas stores."""
    kept = [n for n, name in enumerate(schema.names) if not name.startswith("__index_level_")]
    usual = pa.schema([_without_views(schema.field(n)) for n in kept], schema.metadata)
    done = 0
    for batch in batches:
        cells = pa.Table.from_batches([batch]).select(kept)
        cells = cells if cells.schema == usual else cells.cast(usual)
        yield Grid(cells, np.arange(done + 1, done + 1 + len(cells)))
        done += len(cells)
    if not done:
        yield Grid(usual.empty_table(), np.arange(0))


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
    usual = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return (
        field if isinstance(kind, pa.BaseExtensionType) else field.with_type(usual.get(kind, kind))
    )
