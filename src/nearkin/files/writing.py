"""Write a table, a block at a time. Cells keep their types, and none is taken for a formula."""

import csv
import datetime
import io
import json
import math
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate
from pathlib import Path
from types import MappingProxyType
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from nearkin.files.atomic import replacing
from nearkin.files.cells import (
    REFUSALS,
    TEXT,
    as_python,
    is_text,
    kind_of,
    spell,
    spelled,
    split,
    with_columns,
)
from nearkin.files.schema.numerals import is_plain_amount
from nearkin.files.schema.patterns import matches
from nearkin.files.text import printable

TYPED_FORMATS = ".jsonl", ".parquet", ".feather"

_FORMATS = ".csv", ".tsv", ".xlsx", *TYPED_FORMATS
_SPACE = "[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]"  # Python's \s
_FORMULA = f"(?s)(?:{_SPACE}*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r]).*"
_NEGATIVE = r"-[0-9]+(?:[.:][0-9]+)*(?:e[-+][0-9]+)?"
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_WHOLE = "-?(0|[1-9][0-9]{0,8})"
_PLAIN_NUMBERS = {mark: re.compile(f"{_WHOLE}([{mark}][0-9]{{1,6}})?") for mark in ".,"}
_PLAIN_NUMBERS[""] = re.compile(_WHOLE)
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_576, 16_384, 32_767
_WRITTEN_CELLS = 1 << 18  # at a time, as Python objects


class Block(NamedTuple):
    header: list[str]  # as typed, so perhaps with repeats; the names of `cells` have none
    cells: pa.Table
    # Columns of delimited text that may hold numbers, each with its decimal mark or "" if unsure.
    untyped: Mapping[str, str] = MappingProxyType({})


def as_cells(frame: pd.DataFrame) -> pa.Table:
    """Return a frame's columns. One whose objects Arrow has no type for becomes text."""

    def column(cells: pd.Series) -> Any:
        with suppress(*REFUSALS):
            return pa.array(cells, from_pandas=True)
        return pa.array(cells.astype(object).map(spell, na_action="ignore"), TEXT, from_pandas=True)

    return pa.table([column(cells) for _, cells in frame.items()], list(map(str, frame.columns)))


def beside(theirs: Block, ours: pd.DataFrame, *, first: bool = False) -> Block:
    """Put our columns after the user's, or `first`, under names that theirs do not have."""
    header, cells, untyped = theirs
    taken, names = {name.casefold() for name in cells.column_names}, []
    for name in ours:
        while name in taken:
            name = f"nearkin_{name}"
        names.append(name)
    parts = [cells, as_cells(ours).rename_columns(names)][:: -1 if first else 1]
    schema = pa.schema([field for part in parts for field in part.schema], cells.schema.metadata)
    joined = pa.table([column for part in parts for column in part.columns], schema=schema)
    return Block(names + header if first else header + names, joined, untyped)


def format_of(path: Path) -> str:
    others = {".ndjson": ".jsonl", ".txt": ".csv", ".arrow": ".feather"}
    suffix = others.get(path.suffix.lower(), path.suffix.lower())
    if suffix not in _FORMATS:
        raise ValueError(f"Cannot write {path}: end it in one of {', '.join(_FORMATS)}.")
    return suffix


def write_blocks(
    blocks: Iterable[Block], path: Path | None, *, as_json: bool, escape: bool
) -> None:
    """Write to `path` in the format of its suffix, or to standard output as CSV or JSON Lines."""
    if path is None:
        _write_text(blocks, sys.stdout, ".jsonl" if as_json else ".csv", escape)
        return
    suffix = format_of(path)
    with replacing(path) as file:
        if suffix == ".xlsx":
            _write_sheet(blocks, file)
        elif suffix in (".parquet", ".feather"):
            try:
                _write_columnar(blocks, file, suffix)
            except pa.ArrowNotImplementedError as error:
                raise ValueError(f"{path} cannot hold a column's type: {error}") from None
        else:
            text = io.TextIOWrapper(file, "utf-8", newline="")
            _write_text(blocks, text, suffix, escape)
            text.detach()


def _pieces(cells: pa.Table) -> Iterator[list[pa.ChunkedArray]]:
    size = max(_WRITTEN_CELLS // cells.num_columns, 256)
    return (cells[start : start + size].columns for start in range(0, len(cells), size))


def _write_text(blocks: Iterable[Block], out: IO[str], suffix: str, escape: bool) -> None:
    terminal = out.isatty()
    writer = csv.writer(_LineFeedWriter(out), delimiter="\t" if suffix == ".tsv" else ",")
    for number, (header, cells, _) in enumerate(blocks):
        if number == 0 and suffix != ".jsonl":
            writer.writerow(_safe(pa.array(header, TEXT), escape, terminal))
        names = cells.column_names
        for columns in _pieces(cells):
            if suffix == ".jsonl":
                rows = zip(*map(_json_cells, columns), strict=True)
                records = (dict(zip(names, row, strict=True)) for row in rows)
                out.writelines(json.dumps(each, default=spell) + "\n" for each in records)
            else:
                writer.writerows(zip(*_text_cells(columns, escape, terminal), strict=True))
    out.flush()


def _json_cells(column: pa.ChunkedArray) -> list[Any]:
    cells = as_python(column)
    plain = pa.types.is_floating(column.type) or kind_of(column.type) == "other"
    return list(map(_finite, cells)) if plain else cells


def _finite(cell: Any) -> Any:
    """JSON has no word for infinity or NaN."""
    if isinstance(cell, list):
        return list(map(_finite, cell))
    if isinstance(cell, dict):
        return {key: _finite(each) for key, each in cell.items()}
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _text_cells(columns: list[pa.ChunkedArray], escape: bool, terminal: bool) -> list[list[Any]]:
    """Return each column's cells. Those that need a check get it together, in one array."""
    plain = [kind_of(each.type) == "boolean" or pa.types.is_floating(each.type) for each in columns]
    texts = [spelled(each) for each, is_plain in zip(columns, plain, strict=True) if not is_plain]
    chunks = [chunk for each in texts for chunk in getattr(each, "chunks", [each])]
    checked = _safe(pa.chunked_array(chunks, TEXT).combine_chunks(), escape, terminal)
    rows, ends = len(columns[0]), accumulate(not is_plain for is_plain in plain)
    return [
        as_python(column) if is_plain else checked[(end - 1) * rows : end * rows]
        for column, is_plain, end in zip(columns, plain, ends, strict=True)
    ]


def _safe(texts: pa.Array, escape: bool, terminal: bool) -> list[str]:
    """Put ' before what a spreadsheet would run, and spell out what a terminal would obey."""
    texts = texts.fill_null("")
    cells = texts.to_numpy(zero_copy_only=False).tolist()
    if escape:
        suspects = np.flatnonzero(matches(texts, _FORMULA))
        for row in suspects[~matches(texts.take(suspects), _NEGATIVE)].tolist():
            cells[row] = cells[row] if is_plain_amount(cells[row]) else f"'{cells[row]}"
    return list(map(printable, cells)) if terminal else cells


class _LineFeedWriter(NamedTuple):
    """Ends rows with a line feed. The writer's own ending makes it quote both kinds of break."""

    out: IO[str]

    def write(self, row: str) -> None:
        self.out.write(row[:-2] + "\n")


def _write_columnar(blocks: Iterable[Block], file: IO[bytes], suffix: str) -> None:
    """Set the blocks aside first: one from JSON may need wider types than those before it."""
    from pyarrow import parquet

    with tempfile.TemporaryFile() as aside:
        schemas, starts = [], []
        for block in blocks:
            cells = _without_unions(block.cells)
            schemas.append(cells.schema)
            starts.append(aside.tell())
            with pa.ipc.new_stream(aside, cells.schema) as stream:
                stream.write_table(cells)
        schema = _common_schema(schemas)

        def tables() -> Iterator[pa.Table]:
            for start in starts:
                aside.seek(start)
                cells = pa.ipc.open_stream(aside).read_all()
                yield pa.table(list(map(_as_type, cells.columns, schema.types)), schema=schema)

        if suffix == ".parquet":
            with parquet.ParquetWriter(file, schema) as writer:
                for cells in tables():
                    writer.write_table(cells)
            return
        # A Feather file has one dictionary for each categorical column, so those need all blocks.
        coded = any(map(pa.types.is_dictionary, schema.types))
        with pa.ipc.new_file(file, schema) as writer:
            for cells in [pa.concat_tables(tables()).unify_dictionaries()] if coded else tables():
                writer.write_table(cells)


def _without_unions(cells: pa.Table) -> pa.Table:
    """Give a column of mixed cells their one kind, if they have one, and otherwise make it text."""
    changed = {}
    for name in (field.name for field in cells.schema if pa.types.is_union(field.type)):
        typed, texts = split(cells[name])
        changed[name] = typed if texts is None else spelled(cells[name])
    return with_columns(cells, changed)


def _common_schema(schemas: list[pa.Schema]) -> pa.Schema:
    def common(fields: tuple[pa.Field, ...]) -> pa.Field:
        with suppress(pa.ArrowException):
            alone = [pa.schema([field]) for field in dict.fromkeys(fields)]
            return pa.unify_schemas(alone, promote_options="permissive")[0]
        return fields[0].with_type(TEXT)

    metadata = dict(schemas[0].metadata or {})
    if b"pandas" in metadata:  # which restores its dtypes; but the rows and columns are not its own
        described = json.loads(metadata[b"pandas"]) | {"index_columns": [], "column_indexes": []}
        metadata[b"pandas"] = json.dumps(described)
    return pa.schema(map(common, zip(*schemas, strict=True)), metadata)


def _as_type(column: pa.ChunkedArray, kind: pa.DataType) -> Any:
    if column.type == kind:
        return column
    return spelled(column) if is_text(kind) else column.cast(kind, safe=False)


def _write_sheet(blocks: Iterable[Block], file: IO[bytes]) -> None:
    import openpyxl

    book, written = openpyxl.Workbook(write_only=True), 1
    sheet = book.create_sheet("nearkin")

    def cell_of(value: Any, mark: str | None = None) -> Any:
        if mark is not None and _PLAIN_NUMBERS[mark].fullmatch(value or ""):
            return float(value.replace(",", "."))
        if value is None or value == "" or _fits_a_sheet(value):
            return None if value == "" else value
        text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", spell(value))
        if len(text) > _SHEET_CELL:
            raise ValueError(f"A sheet's cell holds {_SHEET_CELL:,} characters. Write CSV instead.")
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    try:
        for number, (header, cells, untyped) in enumerate(blocks):
            if (written := written + len(cells)) > _SHEET_ROWS or len(header) > _SHEET_COLUMNS:
                raise ValueError("The result is too large for a sheet. Write CSV or Parquet.")
            if number == 0:
                sheet.append(list(map(cell_of, header)))
            marks = [untyped.get(name) for name in cells.column_names]
            for columns in _pieces(cells):
                for row in zip(*map(as_python, columns), strict=True):
                    sheet.append(list(map(cell_of, row, marks)))
    finally:
        book.save(file)  # which also deletes its temporary copy of the rows


def _fits_a_sheet(value: Any) -> bool:
    """A sheet's numbers have 15 digits, and its dates start in 1900 and have no zone."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return len(Decimal(value).normalize().as_tuple().digits) <= 15
    if isinstance(value, datetime.date) and value.year < 1900:
        return False
    temporal = isinstance(value, datetime.date | datetime.time | datetime.timedelta)
    return temporal and getattr(value, "tzinfo", None) is None
