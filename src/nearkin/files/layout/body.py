"""Gather the rows under a header into grids, and tell them from damage and from a footer."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.files.cells import TEXT, Grid, as_column, fit_integers
from nearkin.files.formats.delimited import Row, Run
from nearkin.files.formats.workbooks import Unsaved
from nearkin.files.layout.footer import Footer
from nearkin.files.layout.header import Header, find_header
from nearkin.files.layout.sample import is_blank, is_comment, text_of
from nearkin.files.options import Options, Say, option
from nearkin.files.schema.patterns import equal
from nearkin.files.schema.plain import bytes_of

_TOP_ROWS, _TOP_CELLS, _MOST_COMMENTS = 200, 20_000, 10_000  # in which to look for the header
_FEWEST_TOP_ROWS = 12
_LONGEST_FOOTER = 50
_GRID_CELLS = 1 << 18
_BLANK_STARTS = (*range(ord(" ") + 1), 0xC2, 0xEF)  # in UTF-8; the last two start NBSP and a BOM


def grids_of(
    items: Iterator[Row | Run],
    options: Options,
    say: Say,
    delimiter: str,
    *,
    known: Collection[str],
    every_row: bool,
) -> Iterator[Grid]:
    """Yield the table, as at least one grid; or for a sheet, as one, so that its types agree."""
    top, after = _top_rows(items, options)
    header = find_header(top, options, say, delimiter, known)
    body = _Body(header, options, say, every_row)
    return body.grids(chain(header.top.rows[header.start :], after, items))


def _top_rows(items: Iterator[Row | Run], options: Options) -> tuple[list[Row], list[Row | Run]]:
    """Take the rows among which to look for the header, and any item that was taken after them."""
    top, cells, comments, after = list[Row](), 0, 0, list[Row | Run]()
    for item in items:
        rows = len(top) - comments
        enough = rows >= _TOP_ROWS or (rows >= _FEWEST_TOP_ROWS and cells >= _TOP_CELLS)
        line = item.lines[0] if isinstance(item, Run) else item[0]
        wanted = not isinstance(options.header, bool) and line <= options.header + 2
        if isinstance(item, Run) and (wanted or rows < _FEWEST_TOP_ROWS // 2):
            top += [row for row in item.rows() if not all(map(is_blank, row[1]))]
        elif isinstance(item, Run) or ((enough or comments > _MOST_COMMENTS) and not wanted):
            after.append(item)
            break
        elif not all(map(is_blank, item[1])) or (top and item[1] == [""]):
            top.append(item)
            cells, comments = cells + len(item[1]), comments + is_comment(item[1])
    return top, after


class _Body:
    def __init__(self, header: Header, options: Options, say: Say, every_row: bool) -> None:
        self.header, self.options, self.say = header, options, say
        self.delimited, self.every_row = bool(header.delimiter), every_row
        self.places, self.width = header.places, header.places[-1] + 1
        self.unnamed = sorted(set(range(self.width)) - set(self.places))
        self.keys = [_key(name) for name in header.names]
        self.skipped: dict[str, list[int]] = {}  # the first line and the count, by reason

    def grids(self, items: Iterable[Row | Run]) -> Iterator[Grid]:
        held: list[Row] = []
        most = _LONGEST_FOOTER + _GRID_CELLS // self.width if self.delimited else float("inf")
        for item in items:
            if isinstance(item, Run) and self._is_plain(item.cells):
                yield from [self._grid(held)] if held else []
                cells = item.cells.select(self.places).rename_columns(self.header.names)
                yield Grid(cells, item.lines)
                held = []
                continue
            held += self._rows(item.rows() if isinstance(item, Run) else [item])
            if len(held) > most:
                yield self._grid(held[:-_LONGEST_FOOTER])
                held = held[-_LONGEST_FOOTER:]
        end = len(held) - self._footer_length(held[-_LONGEST_FOOTER - 1 :])
        for reason, (line, count) in self.skipped.items():
            self.say(f"skipped {reason}, from line {line} on ({count:,} in all).")
        if end < len(held):
            self.say(f"skipped the lines from line {held[end][0]} on, as a footer or totals.")
        yield self._grid(held[:end])

    def _is_plain(self, cells: pa.Table) -> bool:
        """Tell whether no row of a run needs a look: none is empty, a header or has stray cells."""
        if cells.num_columns < self.width:
            return False
        for place in [*self.unnamed, *range(self.width, cells.num_columns)]:
            if not equal(pc.utf8_trim_whitespace(cells[place]), "").all():
                return False
        # The rows in which each cell so far could be blank, or be its name, by its first byte.
        suspects = np.arange(len(cells))
        for key, place in zip(self.keys, self.places, strict=True):
            data, starts = bytes_of(cells[place].chunk(0))
            possible = np.zeros(256, bool)
            possible[[*_BLANK_STARTS, *key[:1].encode()[:1], *key[:1].upper().encode()[:1]]] = True
            own = starts[suspects]
            empty = own == starts[suspects + 1]
            suspects = suspects[empty | possible[data.take(own, mode="clip") if len(data) else 0]]
            if not len(suspects):
                break
        return not len(suspects)

    def _rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Leave out comments, empty rows, and notes that an empty column parts from the table."""
        for line, cells in rows:
            if len(cells) != self.width:
                if self.delimited and is_comment(cells) and not self._fills_the_width(cells):
                    self._skip("comment lines", line)
                    continue
                beyond = cells[self.width :]
                if len(beyond) > 1 and is_blank(beyond[0]) and not all(map(is_blank, beyond)):
                    self._skip("notes beside the table", line)
                    cells = cells[: self.width]
            # In one column, a quoted empty cell is a missing value.
            if not all(map(is_blank, cells)) or (self.width == 1 and cells == [""]):
                yield line, cells

    def _fills_the_width(self, cells: list[Any]) -> bool:
        return len(cells) >= self.width and all(map(is_blank, cells[self.width :]))

    def _skip(self, reason: str, line: int) -> None:
        self.skipped.setdefault(reason, [line, 0])[1] += 1

    def _grid(self, rows: list[Row]) -> Grid:
        table = [self._named_cells(line, cells) for line, cells in rows]
        lines = np.array([line for line, _ in rows], np.int64)
        if self.delimited:
            flat = pa.array([*chain.from_iterable(zip(*table, strict=True))], TEXT)
            columns = [flat.slice(n * len(rows), len(rows)) for n in range(len(self.places))]
        else:
            parts = zip(*table, strict=True) if rows else [()] * len(self.places)
            columns = [
                _sheet_column(name, cells, lines)
                for name, cells in zip(self.header.names, parts, strict=True)
            ]
        return Grid(pa.table(columns, self.header.names), lines)

    def _named_cells(self, line: int, cells: list[Any]) -> list[Any]:
        if len(cells) != self.width or self.unnamed:
            if len(cells) < self.width and self.delimited:
                raise ValueError(f"line {line} has fewer cells than the header's {self.width}.")
            cells = cells + [None] * (self.width - len(cells))
            for place in [*self.unnamed, *range(self.width, len(cells))]:
                if not is_blank(cells[place]):
                    raise ValueError(
                        f"line {line}, column {place + 1}: {text_of(cells[place])[:40]!r} is in a "
                        "column with no name. Name it, or quote the cell that a delimiter has "
                        f"split (a decimal comma?), or use {option('delimiter', 'CHARACTER')}."
                    )
            cells = [cells[place] for place in self.places]
        last = len(cells) > 1 and type(cells[-1]) is str and " ".join(cells[-1].split()).casefold()
        if last == self.keys[-1] and self.keys == [_key(cell) for cell in cells]:
            raise ValueError(f"line {line} repeats the header. Remove it, and any title above it.")
        return cells

    def _footer_length(self, rows: list[Row]) -> int:
        if len(self.places) < 2 or not rows:
            return 0
        rows = rows[-max(_TOP_CELLS // self.width, 3) :]
        return Footer(rows, self.header, self.options.missing, every_row=self.every_row).length()


def _key(cell: Any) -> str:
    return text_of(cell).lstrip("\ufeff").casefold()


def _sheet_column(name: str, cells: Any, lines: Any) -> pa.Array:
    """A sheet has only one type of number. A column of whole ones is taken as integers."""
    if Unsaved in set(map(type, cells)):
        line = lines[[*map(type, cells)].index(Unsaved)]
        raise ValueError(
            f"line {line}, column {name!r}: its formula has no saved value. Open the workbook in a "
            "spreadsheet program, and save it again."
        )
    column = as_column(cells)
    whole = column.type == pa.float64() and fit_integers(column.fill_null(0).to_numpy())
    return column.cast(pa.int64()) if whole else column
