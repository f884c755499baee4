"""Read a table's column names, tell them from data, and skip any rows of units under them."""

import re
from collections.abc import Collection
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from nearkin.files.formats.delimited import Row
from nearkin.files.layout.sample import VALUE_KINDS, CellSample, are_units, is_blank, text_of
from nearkin.files.layout.titles import TopRows
from nearkin.files.options import Options, Say, check_size
from nearkin.files.text import name_key

_YEARS = 1800, 2200
_LONG_SCALE = 8  # so many numbers in even steps are hardly data
_MOST_EXTRA_ROWS = 2


class Header(NamedTuple):
    names: list[str]  # as typed
    places: list[int]  # of the named columns, among a row's cells
    top: CellSample  # the first rows
    start: int  # the first of them that is data
    kinds: Any  # at each place, judging by those
    delimiter: str  # "" in a sheet


def find_header(
    rows: list[Row], options: Options, say: Say, delimiter: str, known: Collection[str]
) -> Header:
    """`known` are names that the table is expected to have."""
    if not rows:
        raise ValueError("is empty.")
    check_size(0, max(len(cells) for _, cells in rows))
    if delimiter == " " and options.header:
        rows = _with_commented_names(rows)
    top = CellSample(rows, options.missing)
    judged = TopRows(top, bool(delimiter))
    first = _first_row(judged, options.header)
    line, cells = rows[first]
    if first:
        say(f"skipped the lines above line {line}, as a title or comments.")
    used = np.flatnonzero(top.filled[first:].any(axis=0))
    if not options.header:
        places = list(range(used[0], len(cells) if delimiter else used[-1] + 1))
        names = [f"column {number}" for number in range(1, len(places) + 1)]
        return Header(names, places, top, first, top.column_kinds(slice(first, None)), delimiter)

    # Between commas, a cell too many is more likely a number that a decimal comma has split.
    if delimiter in (" ", "\t") and judged.lacks_corner(first):
        rows[first] = line, ["", *cells]
        top = CellSample(rows, options.missing)
    cells = _with_names_from_above(top, first, judged.needed)
    # Only the first column may go without a name, as row labels do.
    places = sorted({*(n for n, cell in enumerate(cells) if not is_blank(cell)), int(used[0])})
    names = [cell if type(cell := cells[place]) is str else text_of(cell) for place in places]
    expected = set(map(name_key, known))
    as_expected = 2 * len(expected & set(map(name_key, names))) > len(expected)
    if options.header is True and not as_expected and _could_be_data(top, first):
        raise ValueError(
            f"line {line} looks like data, not names. Use --no-header (header=False in Python), "
            f"or --header-line {line} (header={line}) if they are names."
        )
    start = first + 1 + _extra_rows(top, first)
    if extra := " and ".join(str(line) for line, _ in rows[first + 1 : start]):
        say(f"skipped line {extra}, as units or descriptions of the columns.")
    return Header(names, places, top, start, top.column_kinds(slice(start, None)), delimiter)


def _first_row(top: TopRows, header: bool | int) -> int:
    if isinstance(header, bool):
        return top.header() if header else top.first_of_data()
    lines = [line for line, _ in top.rows]
    if header not in lines:
        raise ValueError(f"has no header on line {header}.")
    return lines.index(header)


def _with_commented_names(rows: list[Row]) -> list[Row]:
    """Take the `#` off a line such as `# x y`, as NumPy writes it right above the numbers."""
    first = next((n for n, (_, cells) in enumerate(rows) if not cells[0].startswith("#")), 0)
    (line, comment), data = rows[first - 1], rows[first][1]
    if first and comment[0] == "#" and len(comment) == len(data) + 1 and data[0][-1:].isdigit():
        return [*rows[: first - 1], (line, comment[1:]), *rows[first:]]
    return rows


def _with_names_from_above(top: CellSample, row: int, needed: Any) -> list[Any]:
    """In a header of two rows, a column that is not subdivided has its name in the upper one."""
    cells, unnamed = top.rows[row][1], needed & ~top.filled[row]
    adjacent = row > 0 and top.rows[row - 1][0] + 1 == top.rows[row][0]
    if not (adjacent and unnamed.any() and top.filled[row - 1, unnamed].all()):
        return cells
    pairs = zip_longest(cells, top.rows[row - 1][1])
    return [above if is_blank(own) else own for own, above in pairs]


def _could_be_data(top: CellSample, row: int) -> bool:
    below = slice(row + 1, None)
    kinds, own = top.column_kinds(below), top.kinds[row]
    valued = np.isin(kinds, VALUE_KINDS)
    if not valued.any() and (own == "number").sum() < 2:  # names do not recur in their columns
        names = list(map(text_of, top.rows[row][1]))
        return any(
            name and name == text_of(cell)
            for _, cells in top.rows[below]
            if list(map(text_of, cells)) != names
            for name, cell in zip(names, cells, strict=False)
        )
    alike = valued & ((own == kinds) | (own == "missing"))
    numbers = own == "number"
    if (valued & ~alike & top.filled[row]).any() or not alike.any():  # a word heads some values
        if numbers.sum() < 2 or 2 * numbers.sum() < top.filled[row].sum():
            return False
        steps = np.diff(top.numbers[row, numbers])
        return not ((steps > 0).all() or (steps < 0).all() or _are_years(top.numbers[row, numbers]))
    if (alike & ~numbers).any():
        return True
    spelled = [text_of(top.rows[row][1][place]) for place in np.flatnonzero(numbers)]
    if not all(map(str.isdigit, spelled)):
        return not _is_a_scale(top.numbers[row, numbers], top.numbers[below, numbers], own[0])
    return not _numbers_are_names(top.numbers[row, numbers], top.numbers[below, numbers], own[0])


def _are_years(numbers: Any) -> bool:
    numbers = numbers[~np.isnan(numbers)]
    return bool(((numbers >= _YEARS[0]) & (numbers <= _YEARS[1]) & (numbers % 1 == 0)).all())


def _numbers_are_names(names: Any, below: Any, first_kind: str) -> bool:
    """Whole numbers can be years, a count or a scale, if those below them are no such thing."""
    if _are_years(names) and len(set(names)) == len(names):
        low, high = np.fmin.reduce(below), np.fmax.reduce(below)
        beyond = (names < 2 * low - high) | (names > 2 * high - low)
        return not _are_years(below) and (len(names) > 1 or bool(beyond.all()))
    if names[0] in (0, 1) and (np.diff(names) == 1).all():  # as pandas numbers its columns
        fractional = len(names) > 1 and (np.nan_to_num(below) % 1 > 0).mean() > 0.5
        if fractional or first_kind == "blank" or len(names) >= (5 if names[0] else 3):
            return True
    return _is_a_scale(names, below, first_kind)


def _is_a_scale(names: Any, below: Any, first_kind: str) -> bool:
    """Tell rising numbers, such as wavelengths, that lie outside the range of their columns."""
    low, high, steps = np.fmin.reduce(below), np.fmax.reduce(below), np.diff(names)
    if len(names) < 3 or not (steps > 0).all():
        return False
    margin = np.maximum(high - low, np.abs(high))
    unlike = (names < low - margin) | (names > high + margin)
    even = np.allclose(steps, steps[0]) and (len(names) >= _LONG_SCALE or first_kind == "text")
    return bool(unlike.mean() > 0.5 or (even and unlike.any()))


def _extra_rows(top: CellSample, header: int) -> int:
    """Count the rows under the names that give units or descriptions."""
    following = top.rows[header + 1 : header + 1 + _MOST_EXTRA_ROWS]
    for count, (_, cells) in enumerate(following, 1):
        if text_of(cells[0]).startswith('{"ImportId"'):  # as Qualtrics writes under each question
            return count
    kept = (n for n in range(len(following)) if not _is_extra(top, header + 1 + n, header))
    return next(kept, len(following))


def _is_extra(top: CellSample, row: int, header: int) -> bool:
    texts = list(map(text_of, top.rows[row][1]))
    if len(texts) > 1 and texts == list(map(text_of, top.rows[header][1])):
        return True  # names that are merged over two rows
    if any("--" in text for text in texts) and all(re.fullmatch(":?-*:?", t) for t in texts):
        return row == header + 1  # a rule
    kinds = top.column_kinds(slice(row + 1, None))
    values, words = (each[row] for each in top.values_and_words(kinds))
    filled = np.flatnonzero(top.filled[row])
    if values.any() or row + 1 == len(top.rows) or not len(filled):
        return False
    if filled.tolist() == [0]:  # the name of the row labels, which pandas puts on a line of its own
        grouped = header > 0 and not top.filled[header, 0] and not top.filled[header - 1, 0]
        return bool(grouped or (words[0] and row > header + 1))
    # Words such as "refused" or "<0.5" stand in for values, and then the row is data.
    distinct = {texts[place] for place in np.flatnonzero(words)}
    if not distinct or any(text[0] in "<>#" for text in distinct):
        return False
    labelled = (top.filled[row] & (kinds == "text")).any()
    questions = sum(text.endswith("?") for text in texts) > 1
    return are_units(texts) or questions or (len(distinct) > 1 and not labelled)
