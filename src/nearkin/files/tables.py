"""Read a table from a file: as the cells that were typed, and as what they mean."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from nearkin.files.contents import Reading, read_contents
from nearkin.files.layout import find_layout
from nearkin.files.options import MOST_CELLS, MOST_COLUMNS, Options, Say
from nearkin.files.sources import UNREADABLE, Source, open_source
from nearkin.files.text import find_column, name_key, printable

_BLOCK_CELLS = 1 << 18


class Table(NamedTuple):
    """Both frames are indexed by line, and have the same unique column names."""

    cells: pd.DataFrame
    values: pd.DataFrame
    header: list[str]  # as typed
    readings: dict[str, Reading]


def read_table(
    path: str | os.PathLike[str],
    header: bool | int = True,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Sequence[str] = (),
    text: Sequence[str] = (),
) -> pd.DataFrame:
    """Read CSV, TSV, compressed CSV, xlsx, Parquet or JSON Lines into a pandas frame.

    Whatever is ambiguous or damaged raises a `ValueError` that names its line and column. Lines
    that are skipped, such as a title, are named in a warning.

    Parameters
    ----------
    path : path, or "-" for standard input
    header : bool or int, default True
        Whether there are column names, or the line that they are on, counting from 1.
    sheet : str or int, optional
        A workbook's sheet, by name or counting from 1. By default the first.
    encoding, delimiter : str, optional
        By default these are detected.
    decimal : {".", ","}, optional
    dates : {"dmy", "mdy"}, optional
        These two are needed only where the file leaves them in doubt.
    missing : list of str
        More spellings of a missing value.
    text : list of str
        Columns to keep as text.
    """
    lists = ([each] if isinstance(each, str) else each for each in (missing, text))
    notes: list[str] = []
    table = read_whole(
        path, Options(header, sheet, encoding, delimiter, decimal, dates, *lists), notes.append
    )
    for note in notes:
        warnings.warn(printable(note), stacklevel=2)
    return table.values.reset_index(drop=True)


def read_whole(path: Any, options: Options, say: Say, like: Any = None) -> Table:
    (table,) = read_blocks(path, options, say, like, whole=True)
    return table


def read_blocks(
    path: Any,
    options: Options,
    say: Say,
    like: Mapping[str, Reading | None] | None = None,
    *,
    whole: bool = False,
) -> Iterator[Table]:
    """Yield the table a block at a time. With `like`, only those columns are read, and that way."""
    name, shown = "Standard input" if path == "-" else os.fspath(path), set[str]()

    def note(message: str) -> None:
        say(f"{name}: {message}")

    try:
        with ExitStack() as stack:
            source = open_source(path, options, note, stack)
            blocks = _blocks(source, options, note)
            known = {column: reading for column, reading in (like or {}).items() if reading}
            for number, (header, cells) in enumerate([_joined(blocks)] if whole else blocks):
                cells.columns = _names(header, like or {}, note if number == 0 else lambda _: None)
                for text in options.text if like is None else ():
                    find_column(text, cells)
                wanted = cells if like is None else cells[[each for each in cells if each in like]]
                values, readings = read_contents(
                    wanted, options, note, source.delimiter, known, shown
                )
                yield Table(cells, values, header, readings)
    except (*UNREADABLE, pa.ArrowException) as error:
        raise ValueError(f"{name} is damaged or cut short: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}{',' * str(error).startswith('line')} {error}") from None


def _blocks(source: Source, options: Options, say: Say) -> Iterator[tuple[list[str], pd.DataFrame]]:
    """Yield the header and some cells; at least once, even if there are no rows."""
    if source.parquet is not None:
        yield from _parquet_blocks(source.parquet)
    elif source.rows is not None:
        header, rows = find_layout(source.rows, options, say, delimited=bool(source.delimiter))
        size, dtype = max(_BLOCK_CELLS // len(header), 1), "str" if source.delimiter else object
        block = list(islice(rows, size))
        while True:
            lines, cells = [line for line, _ in block], [own for _, own in block]
            yield header, pd.DataFrame(cells, pd.Index(lines, int), range(len(header)), dtype)
            if not (block := list(islice(rows, size))):
                return
    elif source.records is not None:
        names: dict[str, None] = {}
        while records := dict(islice(source.records, _BLOCK_CELLS // 32)):
            names |= dict.fromkeys(key for record in records.values() for key in record)
            _check_size(len(records), len(names))
            cells = [[record.get(key) for key in names] for record in records.values()]
            yield list(names), pd.DataFrame(cells, list(records), dtype=object)


def _parquet_blocks(file: Any) -> Iterator[tuple[list[str], pd.DataFrame]]:
    schema, done = file.schema_arrow, 0
    _check_size(0, len(schema))
    header = [name for name in schema.names if not name.startswith("__index_level_")]
    size = max(_BLOCK_CELLS // max(len(header), 1), 1)
    batches = (
        file.iter_batches(size, columns=header)
        if file.metadata.num_rows
        else [schema.empty_table()]
    )
    for batch in batches:
        frame = batch.to_pandas(
            ignore_metadata=True, types_mapper={pa.int64(): pd.Int64Dtype()}.get
        )
        frame.index, done = pd.RangeIndex(done + 1, done + 1 + len(frame)), done + len(frame)
        frame.attrs["rows"] = file.metadata.num_rows
        yield list(frame.columns), frame.set_axis(range(frame.shape[1]), axis=1)


def _joined(blocks: Iterator[tuple[list[str], pd.DataFrame]]) -> tuple[list[str], pd.DataFrame]:
    header, parts, rows = list[str](), [], 0
    for header, cells in blocks:
        parts.append(cells)
        rows += len(cells)
        _check_size(cells.attrs.pop("rows", rows), len(header))
    if not header:
        raise ValueError("is empty.")
    return header, pd.concat(parts)


def _check_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise ValueError(f"has {columns:,} columns, but the limit is {MOST_COLUMNS:,}.")
    if rows * columns > MOST_CELLS:
        raise ValueError(f"has more than {MOST_CELLS:,} cells, the limit for a table read whole.")


def _names(header: list[str], like: Mapping[str, Any], say: Say) -> list[str]:
    """Tidy the names, spell them as `like` does, and number any that are repeated."""
    spelled, names, repeated = {name_key(name): name for name in like}, dict[str, None](), []
    tidy = [" ".join(name.lstrip("\ufeff").split()) or "Unnamed: 0" for name in header]
    given = set(tidy)
    for name in tidy:
        unique, copies = name, 1
        while unique in names or (copies > 1 and unique in given):
            copies += 1
            unique = f"{name}.{copies}"
        repeated += [name] * (copies == 2)
        known = spelled.get(name_key(unique), unique)
        names[unique if unique in like or known in given or known in names else known] = None
    if repeated:
        say(f"{len(repeated)} names are repeated, so they are numbered, as in {repeated[0]}.2.")
    return list(names)
