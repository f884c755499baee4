"""Find where a table starts, under any titles, comments and export details."""

from collections import Counter
from itertools import groupby
from typing import Any

import numpy as np

from nearkin.files.layout.sample import CellSample, are_units, is_comment, text_of

_FULL = 0.7  # of the cells that a usual row fills: a title has fewer


class TopRows:
    """A table's first rows, each compared with the later half of them, which is taken for data."""

    def __init__(self, sample: CellSample, delimited: bool) -> None:
        self.rows, self.filled, self.delimited = sample.rows, sample.filled, delimited
        self.counts = sample.filled.sum(axis=1)
        self.comments = np.array([is_comment(cells) for _, cells in self.rows])
        plain = np.flatnonzero(~self.comments)
        plain = plain if len(plain) > 1 else np.arange(len(self.rows))
        later = plain[len(plain) // 2 :]
        later = later[self.counts[later] > 1] if (self.counts[later] > 1).any() else later
        self.usual_count = np.sort(self.counts[later])[(len(later) - 1) // 2]
        self.width = Counter(len(self.rows[row][1]) for row in later).most_common(1)[0][0]
        values, words = sample.values_and_words(sample.column_kinds(later))
        self.has_values, self.has_words = values.any(axis=1), words.any(axis=1)
        self.wordy = self.has_words & ~self.has_values  # as a header is
        # The columns that need a name are all in use but the first, which may hold row labels.
        self.needed = sample.filled[later].any(axis=0)
        self.corner = self.needed.argmax()
        self.needed[self.corner] = False
        self.named = (sample.filled & self.needed).sum(axis=1)

    def first_of_data(self) -> int:
        """Return the first row of a table that has no header."""
        possible = (self.counts >= min(self.usual_count, 2)) | self.has_values
        return self._first(possible)

    def header(self) -> int:
        """Return the first row that is full enough, unless a better one precedes the data."""
        unlabelled = (self.named == self.needed.sum()) & ~self.filled[:, self.corner]
        paired = np.r_[False, (self.filled[1:] | self.filled[:-1])[:, self.needed].all(axis=1)]
        full = self.counts >= _FULL * self.usual_count
        best = self._first(full | unlabelled | (paired & self.wordy & (self.counts > 1)))
        if best and self.lacks_corner(best - 1) and not self._is_apart(best):
            best -= 1
        data = 0
        for row in range(best + 1, len(self.rows)):
            if self.has_values[row] and not self.has_words[row]:
                data += 1 if self.counts[row] <= 2 else 2  # one "Year,2024" may be a detail
            elif self.has_values[row] and self.counts[row] > 2:
                data += 2
            if data > 1:
                break
            best = row if self._is_better(row, best) else best
        return best

    def lacks_corner(self, row: int) -> bool:
        """Tell a row with a cell for each column but the first, as R writes over row labels."""
        size = len(self.rows[row][1])
        whole = self.counts[row] == size == self.width - 1 > 1
        return self.delimited and bool(whole) and not self.comments[row]

    def _first(self, possible: Any) -> int:
        rows = np.flatnonzero(possible).tolist()
        return next((row for row in rows if not self._is_comment(row)), 0)

    def _is_comment(self, row: int) -> bool:
        """Tell a comment from a header such as `#,name,age`, and from a row such as `#fff,1,2`."""
        if not self.comments[row]:
            return False
        if self.delimited and len(self.rows[row][1]) != self.width:
            return True
        after = row + 1
        if after == len(self.rows):
            return False
        return bool(self.wordy[after] or (self.comments[after] and not self.has_values[after]))

    def _is_apart(self, row: int) -> bool:
        return self.rows[row][0] > self.rows[row - 1][0] + 1

    def _is_better(self, row: int, best: int) -> bool:
        # An empty line parts a table from its titles, unless all its rows are double-spaced.
        apart = self._is_apart(row) and not any(map(self._is_apart, range(best + 1, row)))
        if self.named[row] > self.named[best]:
            return bool(self.wordy[row] or (apart and not self.has_values[row]))
        cells, earlier = self.rows[row][1], self.rows[best][1]
        if not self.wordy[row] or self.named[row] < self.named[best] or are_units(cells):
            return False
        too_wide = self.delimited and self.counts[best] > self.width == len(cells)
        details = apart and self.counts[best] <= 2 and row > best + 1
        return bool(too_wide or details or (_names_groups(earlier) and not _names_groups(cells)))


def _names_groups(cells: list[Any]) -> bool:
    """Tell a row such as `size,size,weight,weight`. One pair may only be a repeated name."""
    names = list(map(text_of, cells))
    repeats = sum(len(list(run)) - 1 for name, run in groupby(names) if name)
    return repeats > (1 if names[0] else 0)
