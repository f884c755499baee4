"""Gather the rows under a header into grids, and tell them from damage and from a footer."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.files.cells import TEXT, Grid, as_column
from nearkin.files.formats.delimited import Row, Run
from nearkin.files.formats.workbooks import Unsaved
from nearkin.files.layout.header import Header, find_header
from nearkin.files.layout.sample import VALUE_KINDS, Sample, is_blank, is_comment, text_of
from nearkin.files.options import Options, Say, option
from nearkin.files.schema.patterns import equal
from nearkin.files.schema.plain import bytes_of

_TOP_ROWS, _TOP_CELLS, _MOST_COMMENTS = 200, 20_000, 10_000  # in which to look for the header
_FEWEST_TOP_ROWS = 12
_LONGEST_FOOTER = 50
_GRID_CELLS = 1 << 18
_BLANK_STARTS = (*range(ord(" ") + 1), 0xC2, 0xEF)  # in UTF-8; the last two start NBSP and a BOM
_REMARK = re.compile(r": |(\S+ ){5}")  # longer than a name
_TOTAL = re.compile(r"(grand )?(totals?|sum)\s*:?", re.I)


def grids_of(
    items: Iterator[Row | Run],
    options: Options,
    say: Say,
    *,
    delimited: bool,
    known: Iterable[str] = (),
    keep_totals: bool = False,
) -> Iterator[Grid]:
    """Yield the table, as at least one grid; or for a sheet, as one, so that types are agreed."""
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
    header = find_header(top, options, say, delimited=delimited, known=list(known))
    body = _Body(header, options, say, delimited, keep_totals)
    return body.grids(chain(top[header.start :], after, items))


class _Body:
    def __init__(
        self, header: Header, options: Options, say: Say, delimited: bool, keep_totals: bool
    ) -> None:
        self.header, self.options, self.say = header, options, say
        self.delimited, self.keep_totals = delimited, keep_totals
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
            self.say(f"skipped {count:,} {reason}, from line {line} on.")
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
                    self._skip("rows' notes beside the table", line)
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
        """Count the last rows that are notes or totals. A row that could be data is neither."""
        if len(self.places) < 2 or not rows:
            return 0
        rows = rows[-max(_TOP_CELLS // self.width, 3) :]
        tail = Sample(rows, self.options.missing, self.width)
        start = self._first_note(tail)
        while start and self._is_total(tail, start - 1):
            start -= 1
        return len(rows) - start

    def _first_note(self, tail: Sample) -> int:
        """Return the row that starts the notes under a table, or the number of rows."""
        rows, kinds, key = tail.rows, self.header.kinds[: self.width], self.places[0]
        values, words = tail.values_and_words(kinds)
        valued, marked = np.isin(kinds, VALUE_KINDS), tail.kinds[:, : self.width] == "missing"
        marked[:, key] = False  # where a legend names a marker
        has_values = (values | (valued & marked)).any(axis=1)
        counts, sizes = tail.filled.sum(axis=1), np.array([len(cells) for _, cells in rows])
        sparse, misfit = 2 * counts <= len(self.places), self.delimited & (sizes != self.width)

        def is_remark(row: int) -> bool:
            return (counts[row] == 1 or misfit[row]) and self._is_remark(rows[row][1])

        start = len(rows)
        while start and (
            (not has_values[start - 1] and (valued.any() or sparse[start - 1]))
            or is_remark(start - 1)
        ):
            start -= 1
        # Some of the rows from here on may be data whose values are all missing.
        lines = np.array([line for line, _ in rows])
        apart = np.diff(lines, prepend=lines[0]) > 1 + np.array([0, *map(_breaks, rows[:-1])])
        if apart[:start].sum() > start / 2:  # the rows are double-spaced
            apart[:] = False
        if self.keep_totals:  # a last row that only stands apart is still asked about
            apart[-1] &= words[-1].any()
        for row in range(start, len(rows)):
            cut_short = counts[row] == 1 and sizes[row] < self.width and misfit[row]
            if apart[row] or is_remark(row) or cut_short:
                return row
            if words[row].any() and not tail.filled[row, key] and sparse[row:].all():
                while row > start and sparse[row - 1]:  # words are scattered under the table
                    row -= 1
                return row
        return len(rows)

    def _is_remark(self, cells: list[Any]) -> bool:
        """Tell a sentence, in a column whose other cells are not sentences."""
        place, top = self.places[0], self.header.top
        first = text_of(cells[place]) if place < len(cells) else ""
        full = [
            text_of(row[place])
            for (_, row), filled in zip(top.rows, top.filled.sum(axis=1), strict=True)
            if filled > 1 and place < len(row) and row is not cells
        ][self.header.start :]
        return bool(_REMARK.search(first)) and 4 * sum(map(bool, map(_REMARK.search, full))) <= len(
            full
        )

    def _is_total(self, tail: Sample, row: int) -> bool:
        """Tell a row of totals from one that is named Total, as an oil company is."""
        line, cells = tail.rows[row]
        place = int(tail.filled[row].argmax())
        if place >= self.width or not _TOTAL.fullmatch(text_of(cells[place])):
            return False
        top, kinds = self.header.top, self.header.kinds[: self.width]
        above = [n for n, (at, _) in enumerate(top.rows) if n >= self.header.start and at < line]
        if kinds[place] in VALUE_KINDS or self.keep_totals or not above:
            return bool(above) and kinds[place] in VALUE_KINDS
        labels = top.filled[above, : self.width].all(axis=0) & (kinds != "number")
        if (labels & ~tail.filled[row, : self.width]).any() or Unsaved in map(type, cells):
            return True
        sums = np.nansum(top.numbers[above, : self.width], axis=0)
        with np.errstate(all="ignore"):
            ratios = tail.numbers[row, : self.width] / sums
        most = 1.01 if top.rows[-1][0] >= line else np.inf  # if the top is not all, the sum is more
        return bool(((ratios >= 0.99) & (ratios <= most) & (sums != 0)).any())


def _key(cell: Any) -> str:
    return text_of(cell).lstrip("\ufeff").casefold()


def _breaks(row: Row) -> int:
    """Count the line ends inside a row's cells."""
    return sum(len(re.findall(r"\r\n?|\n", cell)) for cell in row[1] if type(cell) is str)


def _sheet_column(name: str, cells: Any, lines: Any) -> pa.Array:
    """A sheet has only one type of number. A column of whole ones is taken as integers."""
    if Unsaved in set(map(type, cells)):
        line = lines[[*map(type, cells)].index(Unsaved)]
        raise ValueError(
            f"line {line}, column {name!r}: its formula has no saved value. Open the workbook in a "
            "spreadsheet program, and save it again."
        )
    column = as_column(cells)
    if column.type == pa.float64():
        numbers = column.fill_null(0).to_numpy()
        if ((numbers % 1 == 0) & (np.abs(numbers) < 2**53)).all():
            return column.cast(pa.int64())
    return column
