"""Write a table, a block at a time, so that no cell is taken for a formula or a command."""

import csv
import datetime
import io
import json
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.files.atomic import replacing
from nearkin.files.numerals import is_numeral
from nearkin.files.text import printable

_FORMULA = re.compile(r"\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,8})(\.\d{1,6})?")
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_576, 16_384, 32_767


class Block(NamedTuple):
    header: list[str]  # as typed, so perhaps with repeats; the frame's own names have none
    frame: pd.DataFrame
    texts: Collection[Any] = ()  # the columns that are text, even where a cell looks like a number


def beside(theirs: Block, ours: pd.DataFrame, *, first: bool = False) -> Block:
    """Put our columns after the user's, or `first`, under names that theirs do not have."""
    header, cells, texts = theirs
    taken, names = {name.casefold() for name in map(str, cells)}, []
    for name in ours:
        while name in taken:
            name = f"nearkin_{name}"
        names.append(name)
    parts = [cells.reset_index(drop=True), ours.set_axis(names, axis=1).reset_index(drop=True)]
    frame = pd.concat(parts[::-1] if first else parts, axis=1).set_axis(cells.index)
    return Block(names + header if first else header + names, frame, texts)


def format_of(path: Path) -> str:
    suffix = {".ndjson": ".jsonl", ".txt": ".csv"}.get(path.suffix.lower(), path.suffix.lower())
    if suffix not in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"):
        raise ValueError(f"Cannot write {path}: end it in .csv, .tsv, .jsonl, .parquet or .xlsx.")
    return suffix


def write_blocks(
    blocks: Iterable[Block], path: Path | None, *, as_json: bool, escape: bool
) -> None:
    """Write to `path` in the format of its suffix, or to standard output as CSV or JSON Lines."""
    blocks = _same_columns(iter(blocks))
    if path is None:
        _write_text(blocks, sys.stdout, ".jsonl" if as_json else ".csv", escape)
        return
    suffix = format_of(path)
    with replacing(path) as file:
        if suffix in (".parquet", ".xlsx"):
            (_write_parquet if suffix == ".parquet" else _write_sheet)(blocks, file)
            return
        text = io.TextIOWrapper(file, "utf-8", newline="")
        _write_text(blocks, text, suffix, escape)
        text.detach()


def _same_columns(blocks: Iterator[Block]) -> Iterator[Block]:
    first = next(blocks)
    for block in chain([first], blocks):
        if block.header != first.header:
            raise ValueError(
                f"New columns appear near line {block.frame.index[0]}. List them all on line 1."
            )
        yield block


def _columns(frame: pd.DataFrame) -> list[list[Any]]:
    """Return plain Python cells, with None for missing ones."""
    return [own.astype(object).where(own.notna(), None).tolist() for _, own in frame.items()]


def _plain(cell: Any) -> Any:
    return cell.tolist() if isinstance(cell, np.generic | np.ndarray) else str(cell)


def _write_text(blocks: Iterator[Block], out: IO[str], suffix: str, escape: bool) -> None:
    terminal = out.isatty()
    writer = csv.writer(_Lines(out), delimiter="\t" if suffix == ".tsv" else ",")

    def shown(cell: Any) -> Any:
        if not isinstance(cell, str):
            return json.dumps(cell, default=_plain) if isinstance(cell, list | dict) else cell
        cell = f"'{cell}" if escape and _FORMULA.match(cell) and not is_numeral(cell) else cell
        return printable(cell) if terminal else cell

    for number, (header, frame, _) in enumerate(blocks):
        if suffix == ".jsonl":
            names = list(map(str, frame.columns))
            for row in zip(*_columns(frame.replace([np.inf, -np.inf], None)), strict=True):
                out.write(json.dumps(dict(zip(names, row, strict=True)), default=_plain) + "\n")
            continue
        if number == 0:
            writer.writerow(map(shown, header))
        writer.writerows(zip(*(map(shown, own) for own in _columns(frame)), strict=True))
    out.flush()


class _Lines(NamedTuple):
    """Ends rows with a line feed. The writer's own ending makes it quote both kinds of break."""

    out: IO[str]

    def write(self, row: str) -> None:
        self.out.write(row[:-2] + "\n")


def _write_parquet(blocks: Iterator[Block], file: IO[bytes]) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    def table_of(frame: pd.DataFrame) -> Any:
        loose = {name: "string" for name, own in frame.items() if own.dtype == object}
        return pa.Table.from_pandas(frame.astype(loose).rename(columns=str), preserve_index=False)

    first = table_of(next(blocks).frame)
    with parquet.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], (table_of(block.frame) for block in blocks)):
            writer.write_table(table.cast(first.schema))


def _write_sheet(blocks: Iterator[Block], file: IO[bytes]) -> None:
    import openpyxl

    book, written = openpyxl.Workbook(write_only=True), 0
    sheet = book.create_sheet("nearkin")

    def cell_of(value: Any, is_text: bool) -> Any:
        if isinstance(value, str) and not is_text and _PLAIN_NUMBER.fullmatch(value):
            return float(value)
        exact = isinstance(value, int | float) and abs(value) < 1e15
        naive = isinstance(value, datetime.date) and getattr(value, "tzinfo", None) is None
        if value in (None, "") if isinstance(value, str | None) else exact or naive:
            return None if value == "" else value
        text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
        if len(text) > _SHEET_CELL:
            raise ValueError(f"A sheet's cell holds {_SHEET_CELL:,} characters. Write CSV instead.")
        cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        cell.data_type = "s"
        return cell

    try:
        for header, frame, texts in blocks:
            are_text = [name in texts for name in frame]
            rows = [header] * (written == 0) + list(zip(*_columns(frame), strict=True))
            written += len(rows)
            if written > _SHEET_ROWS or len(header) > _SHEET_COLUMNS:
                raise ValueError("The result is too large for a sheet. Write CSV or Parquet.")
            for row in rows:
                sheet.append(list(map(cell_of, row, are_text)))
    finally:
        book.save(file)  # which also deletes its temporary copy of the rows
