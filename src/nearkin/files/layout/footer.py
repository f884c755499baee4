"""Count the last rows of a table that are notes or totals. A row that could be data is neither."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from nearkin.files.formats.delimited import Row
from nearkin.files.formats.workbooks import Unsaved
from nearkin.files.layout.header import Header
from nearkin.files.layout.sample import VALUE_KINDS, CellSample, text_of

_REMARK = re.compile(r": |(\S+ ){5}")  # longer than a name
_NOTE = re.compile(r"(data )?(sources?|notes?|legend|key)\s*:|[*\u2020©] ?\w", re.I)
_TOTAL = re.compile(r"(grand )?(totals?|sum)\s*:?", re.I)
_SUMMARY = re.compile(r"(sub-?total|average|mean|median|count|min(imum)?|max(imum)?)\s*:?", re.I)


class Footer:
    """With `every_row`, the rows are to be answered, and so a doubtful one is kept."""

    def __init__(
        self, rows: Sequence[Row], header: Header, missing: Sequence[str], *, every_row: bool
    ) -> None:
        self.rows, self.header, self.every_row = rows, header, every_row
        self.key, self.width = header.places[0], header.places[-1] + 1
        self.tail, self.kinds = CellSample(rows, missing, self.width), header.kinds[: self.width]
        self.valued = np.isin(self.kinds, VALUE_KINDS)
        self.counts = self.tail.filled.sum(axis=1)
        self.sparse = 2 * self.counts <= len(header.places)

    def length(self) -> int:
        start = row = self._first_note()
        while row and (
            _SUMMARY.fullmatch(label := self._label(row - 1)) or _TOTAL.fullmatch(label)
        ):
            row -= 1
            start = row if _TOTAL.fullmatch(label) and self._holds_totals(row) else start
        return len(self.rows) - start

    def _first_note(self) -> int:
        values, words = self.tail.values_and_words(self.kinds)
        marked = self.valued & (self.tail.kinds[:, : self.width] == "missing")
        marked[:, self.key] = False  # where a legend names a marker
        is_data = (values | marked).any(axis=1) if self.valued.any() else ~self.sparse
        start = len(self.rows)
        while start and (not is_data[start - 1] or self._is_remark(start - 1)):
            start -= 1
        # Some of the rows from here on may still be data, whose values are all missing.
        apart = self._apart(start)
        apart &= self.counts < max(len(self.header.places), 3)
        if self.every_row:  # standing apart is not enough
            telling = words.any(axis=1) | [self._is_sentence(row) for row in range(len(self.rows))]
            apart &= np.logical_or.accumulate(telling[::-1])[::-1]
        for row in range(start, len(self.rows)):
            alone = self._misfits(row) and len(self.rows[row][1]) == 1
            if apart[row] or self._is_remark(row) or (alone and not self._label(row)[0].isdigit()):
                return row
            if words[row].any() and not self.tail.filled[row, self.key] and self.sparse[row:].all():
                while row > start and self.sparse[row - 1]:  # words are scattered under the table
                    row -= 1
                return row
        return len(self.rows)

    def _apart(self, data_rows: int) -> Any:
        """Mark the rows that follow an empty line, unless most of the data does too."""
        lines = np.array([line for line, _ in self.rows])
        apart = np.diff(lines, prepend=lines[0]) > 1
        if self.header.delimiter:
            apart[1:] = np.diff(lines) > [_height(cells) for _, cells in self.rows[:-1]]
        return apart & (apart[:data_rows].sum() <= data_rows / 2)

    def _label(self, row: int) -> str:
        return text_of(self.rows[row][1][self.tail.filled[row].argmax()])

    def _misfits(self, row: int) -> bool:
        size = len(self.rows[row][1])
        extra = self.tail.filled[row, self.width :].any()
        return bool(self.header.delimiter) and (size < self.width or bool(extra))

    def _is_sentence(self, row: int) -> bool:
        return bool(_REMARK.search(self._label(row)))

    def _is_remark(self, row: int) -> bool:
        """Tell a sentence that cannot be a row of the table, or that says it is a note."""
        if self._misfits(row):
            return self._is_sentence(row)
        if self.counts[row] > 1 or not self.tail.filled[row, self.key]:
            return False
        return bool(
            _NOTE.match(self._label(row)) or (self.valued[self.key] and self._is_sentence(row))
        )

    def _holds_totals(self, row: int) -> bool:
        """Tell a row of totals from one that is named Total, as an oil company is."""
        (line, cells), top = self.rows[row], self.header.top
        place = int(self.tail.filled[row].argmax())
        above = [
            number
            for number, (at, own) in enumerate(top.rows)
            if number >= self.header.start and at < line
            if not any(_SUMMARY.fullmatch(text_of(cell)) for cell in own[place : place + 1])
        ]
        if not above or place >= self.width:
            return False
        if self.valued[place] or self.every_row:
            return bool(self.valued[place])
        labelled = top.filled[above, : self.width].all(axis=0) & (self.kinds != "number")
        if (labelled & ~self.tail.filled[row, : self.width]).any() or Unsaved in map(type, cells):
            return True
        sums = np.nansum(top.numbers[above, : self.width], axis=0)
        with np.errstate(all="ignore"):
            ratios = self.tail.numbers[row, : self.width] / sums
        most = 1.01 if top.rows[-1][0] >= line else np.inf  # beyond the top, the sum only grows
        return bool(((ratios >= 0.99) & (ratios <= most) & (sums != 0)).any())


def _height(cells: list[str]) -> int:
    """Count the lines that a delimited row takes."""
    return 1 + len(re.findall(r"\r\n?|\n", ",".join(cells)))
