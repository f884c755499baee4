"""A pandas frame as Arrow bytes and plain values, for the model file."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def as_tuples(value: Any) -> Any:
    """Undo what JSON does to tuples, which may be the names of columns or rows."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def pack_frame(frame: pd.DataFrame) -> dict[str, Any]:
    """Number the index's levels and the columns, since Arrow takes only text as names."""
    levels = [
        pd.Series(frame.index.get_level_values(level)) for level in range(frame.index.nlevels)
    ]
    parts = [*levels, *(cells.reset_index(drop=True) for _, cells in frame.items())]
    objects = [number for number, cells in enumerate(parts) if cells.dtype == object]
    mixed = [number for number, cells in enumerate(parts) if not _suits_arrow(cells)]
    for number in mixed:
        parts[number] = pd.Series(list(map(_as_json, parts[number])), dtype=object)
    numbered = pd.DataFrame({str(number): cells for number, cells in enumerate(parts)}, copy=False)
    table, sink = pa.Table.from_pandas(numbered, preserve_index=False), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return {
        "table": memoryview(sink.getvalue()),
        "index": list(frame.index.names),
        "columns": frame.columns.tolist(),
        "objects": objects,
        "json": mixed,
    }


def unpack_frame(packed: dict[str, Any], rows: int) -> pd.DataFrame:
    """Read a frame that should have this many rows."""
    table = pa.ipc.open_file(packed["table"]).read_all()
    table.validate(full=True)
    if table.num_rows != rows:
        raise ValueError(f"a table declares {table.num_rows} rows, where there are {rows}")
    parts = [cells for _, cells in table.to_pandas(integer_object_nulls=True).items()]
    for number in packed["json"]:
        parts[number] = pd.Series([as_tuples(json.loads(c)) for c in parts[number]], dtype=object)
    for number in packed["objects"]:
        parts[number] = parts[number].astype(object)
    names = as_tuples(packed["index"])
    frame = pd.DataFrame(dict(enumerate(parts[len(names) :])), pd.RangeIndex(rows), copy=False)
    frame.columns = pd.Index(list(as_tuples(packed["columns"])))
    if len(names) > 1:
        return frame.set_axis(pd.MultiIndex.from_arrays(parts[: len(names)], names=names))
    return frame.set_axis(pd.Index(parts[0], dtype=parts[0].dtype).rename(names[0]))


def _suits_arrow(cells: pd.Series) -> bool:
    """Tell whether Arrow holds a column as it is, and does not refuse or convert its cells."""
    values = cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    if values.dtype == object and pd.api.types.infer_dtype(values.dropna()).startswith("mixed"):
        return False
    try:
        pa.array(cells, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return False
    return True


def _as_json(cell: Any) -> str:
    def plain(value: Any) -> Any:
        return (
            value.tolist() if isinstance(value, np.number | np.bool_ | np.ndarray) else str(value)
        )

    return json.dumps(None if pd.isna(cell) is True else cell, default=plain, skipkeys=True)
