"""Find the line of column names among a table's first rows, and where its data starts."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nearkin.files.formats.delimited import Row
from nearkin.files.layout.sample import VALUE_KINDS, Sample, is_comment, text_of
from nearkin.files.options import Options, Say, check_size
from nearkin.files.schema.numerals import is_unit_symbol
from nearkin.files.text import name_key

_FULL = 0.7  # of the cells that a usual row fills: a title has fewer
_YEARS = 1800, 2200
_BRACKETED = re.compile(r"[(\[].*[)\]]|:?-{3,}:?|units?:?|[ymdhs]{1,4}([-/:. ][ymdhs]{1,4})+", re.I)


class Header(NamedTuple):
    names: list[str]  # as typed
    places: list[int]  # of the named columns, among a row's cells
    top: Sample  # the first rows
    start: int  # the first of them that is data
    kinds: Any  # at each place, judging by those


def find_header(
    rows: Sequence[Row], options: Options, say: Say, *, delimited: bool, known: Collection[str] = ()
) -> Header:
    """`known` are names that the table is expected to have."""
    if not rows:
        raise ValueError("is empty.")
    check_size(0, max(len(cells) for _, cells in rows))
    top = Sample(rows, options.missing)
    first = _first_row(top, options, delimited)
    line, cells = rows[first]
    if first:
        say(f"skipped the lines above line {line}, as a title or comments.")
    start = first + bool(options.header)
    used = np.flatnonzero(top.filled[first:].any(axis=0))
    if not options.header:
        places = list(range(used[0], len(cells) if delimited else used[-1] + 1))
        names = [f"column {number}" for number in range(1, len(places) + 1)]
        return Header(names, places, top, start, top.column_kinds(slice(start, None)))
    # Only the first column may go without a name, as row labels do.
    places = sorted({*np.flatnonzero(top.filled[first]).tolist(), int(used[0])})
    names = [cell if type(cell := cells[place]) is str else text_of(cell) for place in places]
    expected = set(map(name_key, known))
    as_expected = expected and 2 * len(expected & set(map(name_key, names))) > len(expected)
    if options.header is True and not as_expected and _could_be_data(top, first):
        raise ValueError(
            f"line {line} looks like data, not names. Use --no-header (header=False in Python), "
            f"or --header-line {line} (header={line}) if they are names."
        )
    if extra := _extra_header_rows(top, start):
        which = " and ".join(str(line) for line, _ in rows[start : start + extra])
        say(f"skipped line {which}, as units or descriptions of the columns.")
    return Header(names, places, top, start + extra, top.column_kinds(slice(start + extra, None)))


def _first_row(top: Sample, options: Options, delimited: bool) -> int:
    """Return the place of the header, or without one, of the first row."""
    lines = [line for line, _ in top.rows]
    if not isinstance(options.header, bool):
        if options.header not in lines:
            raise ValueError(f"has no header on line {options.header}.")
        return lines.index(options.header)
    comments, counts = (
        np.array([is_comment(cells) for _, cells in top.rows]),
        top.filled.sum(axis=1),
    )
    plain = np.flatnonzero(~comments if (~comments).sum() > 1 else comments | ~comments)
    later = plain[len(plain) // 2 :]
    later = later[counts[later] > 1] if (counts[later] > 1).any() else later
    usual = np.sort(counts[later])[(len(later) - 1) // 2]
    width = Counter(len(top.rows[row][1]) for row in later).most_common(1)[0][0]
    values, words = (each.any(axis=1) for each in top.values_and_words(top.column_kinds(later)))
    wordy, used = words & ~values, top.filled[later].any(axis=0)
    used[corner := used.argmax()] = False  # row labels need no name

    def could_be_first(row: int) -> bool:
        if comments[row]:  # unless it is a header, such as "#,name,age"
            more = row + 1 < len(lines) and (
                wordy[row + 1] or (comments[row + 1] and not values[row + 1])
            )
            if more or (delimited and len(top.rows[row][1]) != width):
                return False
        if options.header:
            return counts[row] >= _FULL * usual or (
                top.filled[row, used].all() and not top.filled[row, corner]
            )
        return counts[row] >= min(usual, 2) or values[row]

    best = next(filter(could_be_first, range(len(lines))), 0)
    if not options.header:
        return best
    # A title can be as full as a header. Then a better one follows, before any data does.
    named, data = (top.filled & used).sum(axis=1), 0
    for row in range(best + 1, len(lines)):
        data += values[row] * (1 if counts[row] <= 2 else 2)  # "Year,2024" may be a detail
        if data > 1:
            break
        apart = lines[row] > lines[row - 1] + 1 and lines[best] + row - best == lines[row - 1] + 1
        if named[row] > named[best] and (wordy[row] or (apart and not values[row])):
            best = row
        elif wordy[row] and named[row] == named[best] and not _are_units(top.rows[row][1]):
            groups = _has_repeats(top.rows[best][1]) and not _has_repeats(top.rows[row][1])
            best = row if groups or (apart and counts[best] <= 2 and row > best + 1) else best
    return best


def _has_repeats(cells: list[Any]) -> bool:
    """Tell a row such as `size,size,weight`, which names groups of columns."""
    names = list(map(text_of, cells))
    return any(name and name == after for name, after in pairwise(names))


def _could_be_data(top: Sample, row: int) -> bool:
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
    return not _numbers_are_names(top.numbers[row, numbers], top.numbers[below, numbers], own[0])


def _are_years(numbers: Any) -> bool:
    numbers = numbers[~np.isnan(numbers)]
    return bool(((numbers >= _YEARS[0]) & (numbers <= _YEARS[1]) & (numbers % 1 == 0)).all())


def _numbers_are_names(names: Any, below: Any, first_kind: str) -> bool:
    """They can be years, a count or a rising scale, if the numbers below them are no such thing."""
    low, high, steps = np.fmin.reduce(below), np.fmax.reduce(below), np.diff(names)
    if _are_years(names) and len(set(names)) == len(names):
        beyond = (names < 2 * low - high) | (names > 2 * high - low)
        return not _are_years(below) and (len(names) > 1 or bool(beyond.all()))
    if names[0] in (0, 1) and (steps == 1).all():  # as pandas numbers its columns
        fractional = len(names) > 1 and (np.nan_to_num(below) % 1).any()
        if fractional or first_kind == "blank" or len(names) >= (5 if names[0] else 3):
            return True
    if len(names) < 3 or not (steps > 0).all():
        return False
    reach = np.maximum(high - low, np.abs(high))
    unlike = (names < low - reach) | (names > high + reach)
    even = np.allclose(steps, steps[0]) and (len(names) >= 8 or first_kind == "text")
    return bool(unlike.mean() > 0.5 or (even and unlike.any()))


def _extra_header_rows(top: Sample, start: int) -> int:
    """Count the rows under the names that give units or descriptions."""
    for count, (_, cells) in enumerate(top.rows[start : start + 2], 1):
        if text_of(cells[0]).startswith('{"ImportId"'):  # as Qualtrics writes under each question
            return count
    for count in range(2):
        if start + count + 1 >= len(top.rows):
            return count
        row, kinds = start + count, top.column_kinds(slice(start + count + 1, None))
        values, words = (each[row] for each in top.values_and_words(kinds))
        cells = top.rows[row][1]
        distinct = len({text_of(cells[place]) for place in np.flatnonzero(words)})
        unlabelled = not (top.filled[row] & (kinds == "text")).any()
        described = distinct > 2 or (distinct == 2 and unlabelled)
        if values.any() or not (described or (_are_units(cells) and (distinct or _is_rule(cells)))):
            return count
    return 2


def _is_rule(cells: list[Any]) -> bool:
    return all(re.fullmatch("(:?-{3,}:?)?", text_of(cell)) for cell in cells)


def _are_units(cells: list[Any]) -> bool:
    texts = [text for cell in cells if (text := text_of(cell)) not in ("", "-")]
    units = [text for text in texts if _BRACKETED.fullmatch(text) or is_unit_symbol(text)]
    return 2 * len(units) > len(texts)
