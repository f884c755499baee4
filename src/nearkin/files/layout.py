"""Find the header in a grid of cells, and tell its rows from titles, footers and damage."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from nearkin.files.numerals import is_numeral
from nearkin.files.options import MOST_COLUMNS, Options, Say, option
from nearkin.files.sources import Row

_SURVEYED = 200  # rows
_LONGEST_FOOTER = 50
_REMARK = re.compile(r": |(\S+ ){5}")  # longer than a name
_TOTAL = re.compile(r"(grand )?(totals?|sum)\s*:?", re.I)


class Layout(NamedTuple):
    names: list[str]  # as typed
    rows: Iterator[Row]  # each with a cell for each name


def _text(cell: Any) -> str:
    return " ".join(str(cell).split())


def _filled(cells: list[Any]) -> list[int]:
    return [place for place, cell in enumerate(cells) if _text(cell)]


def _is_comment(cells: list[Any]) -> bool:
    return _text(cells[0]).startswith(("#", "//"))


def find_layout(rows: Iterator[Row], options: Options, say: Say, *, delimited: bool) -> Layout:
    """A `delimited` row must have all its cells, whereas a sheet leaves off its last empty ones."""
    rows = (row for row in rows if any(cell != "" and _text(cell) for cell in row[1]))
    top = list(islice(rows, _SURVEYED))
    if not top:
        raise ValueError("is empty.")
    if (widest := max(len(cells) for _, cells in top)) > MOST_COLUMNS:
        raise ValueError(f"has {widest:,} columns, but the limit is {MOST_COLUMNS:,}.")
    first = _first_row(top, options, delimited)
    if first:
        say(f"skipped the lines above line {top[first][0]}, as a title or comments.")
    (line, header), body = top[first], top[first + bool(options.header) :]
    used = {place for _, cells in top[first:] for place in _filled(cells)}
    if options.header:
        if options.header is True:
            _check_names(line, header, body)
        # Only the first column may go without a name, as row labels do.
        places = sorted({*_filled(header), min(used)})
        names = [str(header[place]) for place in places]
    else:
        places = list(range(min(used), len(header) if delimited else max(used) + 1))
        names = [f"column {number}" for number in range(1, len(places) + 1)]
    checked = _body(chain(body, rows), places, names, say, delimited)
    return Layout(names, checked)


def _first_row(top: list[Row], options: Options, delimited: bool) -> int:
    """Return the place of the first row that is as full as a header must be."""
    if not isinstance(options.header, bool):
        lines = [line for line, _ in top]
        if options.header not in lines:
            raise ValueError(f"has no header on line {options.header}.")
        return lines.index(options.header)
    plain = [cells for _, cells in top if not _is_comment(cells)] or [top[-1][1]]
    later = plain[len(plain) // 2 :]
    usual = sorted(len(_filled(cells)) for cells in later)[(len(later) - 1) // 2]
    width = Counter(map(len, later)).most_common(1)[0][0]
    for place, (_, cells) in enumerate(top):
        filled = len(_filled(cells))
        if filled < (0.7 * usual if options.header else min(usual, 2)):
            continue
        after = top[place + 1][1] if place + 1 < len(top) else cells
        named_below = not any(map(is_numeral, after)) and any(map(is_numeral, later[-1]))
        if named_below and filled < min(usual, len(_filled(after))):
            continue  # a title with a delimiter in it
        misfit = _is_comment(after) or named_below or (delimited and len(cells) != width)
        if _is_comment(cells) and misfit:  # or else it is a header, such as "#,name,age"
            continue
        return place
    return 0


def _check_names(line: int, header: list[Any], body: list[Row]) -> None:
    """Numbers can be names if they are years, a count, or rise and are unlike those below."""
    cells = [header[place] for place in _filled(header)]
    values = _values(cells)
    steps = {round(high - low, 9) for low, high in pairwise(values)}
    if len(set(values)) == len(values) and all(value in range(1800, 2200) for value in values):
        return
    rising = all(step > 0 for step in steps)
    counted = values in ([0], [1], [0, 1], [1, 2]) or (len(values) > 2 and len(steps) == 1)
    mostly = 2 * len(values) >= len(cells) and len(values) > 1
    if (mostly and not rising) or (not counted and _is_like_the_rest(header, body)):
        raise ValueError(
            f"line {line} looks like data, not names. Use --no-header (header=False in Python), "
            f"or --header-line {line} (header={line}) if they are names."
        )


def _values(cells: list[Any]) -> list[float]:
    """Return roughly what the numbers among these cells are."""
    numbers = (re.sub(r"[^\d.-]", "", str(c).replace(",", ".")) for c in cells if is_numeral(c))
    return [float(each) for each in numbers if re.fullmatch(r"-?\d+\.?\d*", each)]


def _is_like_the_rest(header: list[Any], body: list[Row]) -> bool:
    """Tell whether each column of numbers, and there is one, is headed by a number of its range."""
    alike = False
    for place, name in enumerate(header):
        below = _values([cells[place] for _, cells in body if place < len(cells)])
        if 2 * len(below) > len(body):
            low, high = min(below), max(below)
            if not any(2 * low - high <= own <= 2 * high - low for own in _values([name])):
                return False
            alike = True
    return alike


def _body(
    rows: Iterator[Row], places: list[int], names: list[str], say: Say, delimited: bool
) -> Iterator[Row]:
    """Yield the table's rows. One that may be a footer is held until another row follows it."""
    width, keys, count = places[-1] + 1, [_text(name).casefold() for name in names], len(places)
    unnamed, last = set(range(width)) - set(places), 0
    held: list[tuple[int, list[Any], bool]] = []
    comments: list[int] = []
    for line, given in rows:
        cells, short = given, len(given) < width
        if len(given) != count or unnamed:
            if delimited and _is_comment(given) and len(given) != width:
                comments.append(line)
                continue
            if extra := [p for p in _filled(given) if p >= width or p in unnamed]:
                raise ValueError(
                    f"line {line}, column {extra[0] + 1}: {_text(given[extra[0]])[:40]!r} is in a "
                    "column with no name. Name it, or quote the cell that a delimiter has split "
                    f"(a decimal comma?), or use {option('delimiter', 'CHARACTER')}."
                )
            cells = [given[place] if place < len(given) else "" for place in places]
        first = _text(cells[0]).casefold().lstrip("\ufeff")
        if first == keys[0] and count > 1 and [_text(c).casefold() for c in cells[1:]] == keys[1:]:
            raise ValueError(f"line {line} repeats the header. Remove it, and any title above it.")
        alone = count > 1 and cells[1] == cells[-1] == "" and len(_filled(cells)) == 1
        apart = held or line > last + 1 or _REMARK.search(first) or (short and delimited)
        last = line
        if (alone and apart and not is_numeral(first)) or _TOTAL.fullmatch(first):
            held.append((line, cells, short and delimited))
            if len(held) < _LONGEST_FOOTER:
                continue
        else:
            held.append((line, cells, short and delimited))
        for number, kept, lacking in held:
            if lacking:
                raise ValueError(f"line {number} has fewer cells than the header's {width}.")
            yield number, kept
        held = []
    if comments:
        say(f"skipped {len(comments):,} comment lines, from line {comments[0]} on.")
    if held:
        say(f"skipped the lines from line {held[0][0]} on, as a footer or totals.")
