"""A pandas frame as Arrow bytes and plain values, for the model file."""

import json
from typing import Any

import pandas as pd
import pyarrow as pa

from nearkin.files.stored_cells import pack_cell, unpack_cell
from nearkin.files.stored_columns import pack_column, unpack_column


def as_tuples(value: Any) -> Any:
    """Undo what JSON does to tuples, which may be the names of columns or rows."""
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def pack_frame(frame: pd.DataFrame) -> dict[str, Any]:
    """Return the frame's index and columns as one table, and its column labels as another."""
    columns = [cells for _, cells in frame.items()]
    return _pack_table(frame.index, columns) | {"labels": _pack_table(frame.columns, [])}


def unpack_frame(packed: dict[str, Any], rows: int) -> pd.DataFrame:
    """Read a frame that should have this many rows."""
    if "forms" not in packed:
        return _unpack_version_1(packed, rows)
    index, columns = _unpack_table(packed, rows)
    labels, _ = _unpack_table(packed["labels"], len(columns))
    return _frame_of(columns, index, labels)


def _pack_table(index: pd.Index, columns: list[pd.Series]) -> dict[str, Any]:
    """Number the index's levels and the columns, since Arrow takes only text as names."""
    levels = _levels_of(index)
    arrays, forms = zip(*map(pack_column, [*levels, *columns]), strict=True)
    table = pa.table(list(arrays), names=[str(number) for number in range(len(arrays))])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return {
        "table": memoryview(sink.getvalue()),
        "forms": list(forms),
        "index": list(map(pack_cell, index.names)),
        "multi": isinstance(index, pd.MultiIndex),
    }


def _levels_of(index: pd.Index) -> list[pd.Index]:
    if not isinstance(index, pd.MultiIndex):
        return [index]
    numbered = index.set_names([None] * index.nlevels)  # or a level named 0 would hide the first
    return [numbered.get_level_values(level) for level in range(index.nlevels)]


def _unpack_table(packed: dict[str, Any], rows: int) -> tuple[pd.Index, list[pd.Series]]:
    pairs = zip(_read_table(packed, rows).columns, packed["forms"], strict=True)
    parts = [unpack_column(chunks.combine_chunks(), form) for chunks, form in pairs]
    names = list(map(unpack_cell, packed["index"]))
    return _index_of(parts, names, packed["multi"]), parts[len(names) :]


def _unpack_version_1(packed: dict[str, Any], rows: int) -> pd.DataFrame:
    """Read a table that pandas converted, in which `json` lists the columns of untagged JSON."""
    table = _read_table(packed, rows)
    parts = [cells for _, cells in table.to_pandas(integer_object_nulls=True).items()]
    for number in packed["json"]:
        parts[number] = pd.Series([as_tuples(json.loads(c)) for c in parts[number]], dtype=object)
    for number in packed["objects"]:
        parts[number] = parts[number].astype(object)
    names, labels = as_tuples(packed["index"]), pd.Index(list(as_tuples(packed["columns"])))
    return _frame_of(parts[len(names) :], _index_of(parts, names, len(names) > 1), labels)


def _read_table(packed: dict[str, Any], rows: int) -> Any:
    table = pa.ipc.open_file(packed["table"]).read_all()
    table.validate(full=True)
    if table.num_rows != rows:
        raise ValueError(f"a table declares {table.num_rows} rows, where there are {rows}")
    return table


def _index_of(parts: list[pd.Series], names: Any, multi: bool) -> pd.Index:
    if multi:
        # `from_arrays` would sort the levels, which not every mix of objects allows.
        codes, levels = zip(*(part.factorize() for part in parts[: len(names)]), strict=True)
        return pd.MultiIndex(levels, codes, names=names)
    return pd.Index(parts[0], dtype=parts[0].dtype).rename(names[0])


def _frame_of(columns: list[pd.Series], index: pd.Index, labels: pd.Index) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)), copy=False)
    return frame.set_axis(labels, axis=1).set_axis(index)
