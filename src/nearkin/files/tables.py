"""Read a table from a file: as the cells that were typed, and as what they mean."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from nearkin.files.cells import Grid, joined, renamed
from nearkin.files.formats.sources import DAMAGE, OpenFile, open_source
from nearkin.files.layout.body import grids_of
from nearkin.files.options import Options, Say, check_size, option
from nearkin.files.schema.batches import CellError, Columns
from nearkin.files.schema.column_schema import ColumnSchema
from nearkin.files.schema.inference import Survey, infer_schema
from nearkin.files.text import find_column, name_key, printable

# A block has rows enough to outweigh the work that it takes for each column, however many.
_BLOCK_CELLS, _FEWEST_BLOCK_ROWS = 1 << 19, 1024
_MOST_NOTES = 5


class Table(NamedTuple):
    """`cells` and `values` have the same rows, and unique column names."""

    cells: pa.Table  # every column, as the file has it
    values: pd.DataFrame  # the columns that were asked for, indexed by line
    header: list[str]  # as typed
    schema: dict[str, ColumnSchema]
    delimiter: str  # "" if the format gives each cell a type


class Expected(NamedTuple):
    """The columns to read, each under its schema from training, or None if it has none."""

    schema: Mapping[str, ColumnSchema | None]
    every_row: bool = False  # whether a last row that may be totals is wanted too


def read_table(
    path: str | os.PathLike[str],
    header: bool | int = True,
    *,
    sheet: str | int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Sequence[Any] = (),
    text: Sequence[str] = (),
    number: Sequence[str] = (),
) -> pd.DataFrame:
    """Read delimited text, a workbook, Parquet, Feather or JSON into a pandas frame.

    Whatever is ambiguous or damaged raises a `ValueError` that names its line and column. Lines
    that are skipped, such as a title, are named in a warning.

    Parameters
    ----------
    path : str or path-like
        The file, or "-" for standard input.
    header : bool or int, default True
        Whether there are column names, or the line that they are on, counting from 1.
    sheet : str or int, optional
        A workbook's sheet, by name or counting from 1. By default the first that is not hidden.
    encoding, delimiter : str, optional
        By default these are detected.
    decimal : {".", ","}, optional
        The decimal mark. It is needed only where the file leaves it in doubt.
    dates : {"dmy", "mdy", "ymd"}, optional
        The order of day, month and year, where the file leaves that in doubt.
    missing : list, optional
        More values that stand for a missing one. `-99.9` finds `-99.90` too, in any format.
    text, number : list of str, optional
        Columns to keep as text, and to read as numbers, whatever their cells look like.

    Returns
    -------
    pandas.DataFrame
        A column for each of the file's, as numbers, booleans, dates, durations or text.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> from nearkin import read_table
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "prices.csv")
    ...     _ = path.write_text("item;price\\ntea;2,50\\ncake;n/a\\n")
    ...     read_table(path)
       item  price
    0   tea    2.5
    1  cake    NaN
    """
    lists = (
        [str(item) for item in (each if pd.api.types.is_list_like(each) else [each])]
        for each in (missing, text, number)
    )
    notes: list[str] = []
    options = Options(header, sheet, encoding, delimiter, decimal, dates, *lists)
    table = read_whole(path, options, notes.append)
    for note in notes:
        warnings.warn(printable(note), stacklevel=2)
    table.values.index = pd.RangeIndex(len(table.values))
    return table.values


def read_whole(path: Any, options: Options, say: Say, expected: Expected | None = None) -> Table:
    with _opened(path, options, say, expected) as file:
        parts, rows = [], 0
        for grid in file.grids(whole=True):
            parts.append(grid)
            check_size(rows := rows + len(grid.lines), grid.cells.num_columns)
        block = file.block(joined(parts))
        return file.table(block, file.schema(block.columns.surveys(file.markers), block))


def read_blocks(path: Any, options: Options, say: Say, expected: Expected) -> Iterator[Table]:
    """Yield the table a block at a time, all under one schema.

    A first pass over the file settles what training left open, so where the blocks end changes
    no value.
    """
    with _opened(path, options, say, expected) as file:
        surveys, count = dict[str, Survey](), 0
        for grid in _resized(file.grids(whole=False)):
            block, count = file.block(grid), count + 1
            for name, survey in block.columns.surveys(file.markers).items():
                surveys.setdefault(name, Survey(declared=True)).add(survey)
        schema = file.schema(surveys, block)
        again = map(file.block, _resized(file.grids(whole=False)))
        yield from (file.table(each, schema) for each in ([block] if count == 1 else again))


def _resized(grids: Iterable[Grid]) -> Iterator[Grid]:
    """Join and cut grids into blocks of one size, as far as their types agree."""
    held, empty = None, True
    for grid in grids:
        if held is not None and held.cells.schema == grid.cells.schema:
            grid = joined([held, grid])
        elif held is not None and len(held.lines):
            yield held
        size = max(_BLOCK_CELLS // max(grid.cells.num_columns, 1), _FEWEST_BLOCK_ROWS)
        whole = len(grid.lines) // size * size
        yield from (grid.slice(start, start + size) for start in range(0, whole, size))
        held, empty = grid.slice(whole, len(grid.lines)), empty and not len(grid.lines)
    if held is not None and (empty or len(held.lines)):
        yield held


@contextmanager
def _opened(path: Any, options: Options, say: Say, expected: Expected | None) -> Iterator["_File"]:
    """Within the block, each error and note names the file. A note is said once."""
    name, said = "Standard input" if path == "-" else os.fspath(path), set[str]()

    def note(message: str) -> None:
        if message not in said:
            said.add(message)
            say(f"{name}: {message}")

    try:
        with ExitStack() as stack:
            yield _File(open_source(path, options, note, stack), options, note, expected)
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end + 10]
        raise ValueError(
            f"{name} is not all {error.encoding}, near {near.decode('ascii', 'replace')!r}. Name "
            f"its encoding with {option('encoding', 'NAME')}."
        ) from None
    except pa.ArrowNotImplementedError as error:
        raise ValueError(f"{name} has a type that Arrow cannot read: {error}") from None
    except (*DAMAGE, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{name} is damaged or cut short: {error}") from None
    except ValueError as error:
        separator = ", " if str(error).startswith("line") else " "
        raise ValueError(f"{name}{separator}{error}") from None


class _Block(NamedTuple):
    grid: Grid
    names: list[str]
    columns: Columns


class _File:
    def __init__(
        self, source: OpenFile, options: Options, say: Say, expected: Expected | None
    ) -> None:
        self.source, self.options, self.say, self.expected = source, options, say, expected
        self.known = dict(expected.schema) if expected else {}
        stored = {marker for each in self.known.values() if each for marker in each.missing}
        self.markers = [*options.missing, *sorted(stored)]

    def grids(self, *, whole: bool) -> Iterator[Grid]:
        source, empty = self.source, True
        if source.rows is not None:
            grids = grids_of(
                source.rows(),
                replace(self.options, missing=self.markers),
                self.say,
                source.delimiter,
                known=self.known,
                every_row=self.expected is not None and self.expected.every_row,
            )
        elif source.grids is not None:
            grids = source.grids(whole)
        for grid in grids:
            empty = empty and not grid.cells.num_columns
            yield grid
        if empty:
            raise ValueError("is empty.")

    def block(self, grid: Grid) -> _Block:
        names = _names(grid.cells.column_names, self.known, self.say)
        wanted = {
            name: cells
            for name, cells in zip(names, grid.cells.columns, strict=True)
            if self.expected is None or name in self.known
        }
        return _Block(grid, names, Columns(wanted, grid.lines, self.source.strings))

    def schema(self, surveys: dict[str, Survey], block: _Block) -> dict[str, ColumnSchema]:
        known, options = dict(self.known), self.options
        for kind, asked in ("number", options.number), ("text", options.text):
            if self.expected is None:
                known |= {find_column(name, surveys): ColumnSchema(kind) for name in asked}
            else:  # the options of training may name columns that these rows lack
                keys = set(map(name_key, asked))
                free = [name for name in surveys if not known[name] and name_key(name) in keys]
                known |= dict.fromkeys(free, ColumnSchema(kind))
        schema, nearly = infer_schema(surveys, known, options, self.source.delimiter)
        for name, kind in list(nearly.items())[:_MOST_NOTES]:
            self.say(self._why_text(block, name, ColumnSchema(kind), surveys[name]))
        if len(nearly) > _MOST_NOTES:
            self.say(f"{len(nearly) - _MOST_NOTES:,} more such columns are read as text.")
        return schema

    def _why_text(self, block: _Block, name: str, nearly: ColumnSchema, survey: Survey) -> str:
        schema = infer_schema({name: survey}, {name: nearly}, self.options)[0]
        number = option("number", "COLUMN")
        try:
            block.columns.values(schema)
        except CellError as error:
            return (
                f"{error.place} is not like the {nearly.kind}s around it, and nor are many others, "
                f"so the column is read as text. If it marks a missing value, use "
                f"{option('missing', 'VALUE')}."
            )
        if nearly.kind == "number":
            why = "holds strings" if survey.declared else "may hold codes"
            return f"column {name!r} {why}, so it is read as text. For numbers, use {number}."
        return f"column {name!r} has times that may be h:m or m:s, so it is read as text."

    def table(self, block: _Block, schema: dict[str, ColumnSchema]) -> Table:
        cells, lines = block.grid
        values = pd.DataFrame(block.columns.values(schema), pd.Index(lines))
        named = cells if block.names == cells.column_names else renamed(cells, block.names)
        return Table(named, values, cells.column_names, schema, self.source.delimiter)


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
        if copies == 2:
            repeated.append(name)
        known = spelled.get(name_key(unique), unique)
        names[unique if unique in like or known in given or known in names else known] = None
    if repeated:
        say(f"{len(repeated)} names are repeated, so they are numbered, as in {repeated[0]}.2.")
    return list(names)
