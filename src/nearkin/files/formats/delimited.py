"""Delimited text: its dialect, and its rows.

The text is taken in chunks. Arrow parses a chunk of whole, well-quoted rows of one width. The
standard library's strict parser takes any other chunk, such as one with a title, a comment or a
footer, and reports damage with its line.
"""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearkin.arrays import Longs
from nearkin.files.cells import TEXT
from nearkin.files.options import LONGEST_ROW, Options, option
from nearkin.files.schema.forms import SPACED
from nearkin.files.schema.texts import Texts

Row = tuple[int, list[Any]]  # its line, and its cells

_SNIFFED_LINES, _SNIFFED_CELLS = 60, 240
_DELIMITERS, _QUOTED = re.compile("[,;\t|]"), re.compile('"[^"]*"')
_FIRST_ROWS = 12  # so many always come one by one, for the header to be found among them
_FOOTER_SIZE, _CHUNK = 1 << 12, 1 << 21  # characters
_CHUNK_ROWS = 128  # at least, so that a wide table's chunks outweigh the work for each column
_NO_DELIMITER = "\0"  # which no text has


class Dialect(NamedTuple):
    delimiter: str
    quote: str = '"'  # "" if quotation marks are plain characters
    escape: str = ""


class Run(NamedTuple):
    """Consecutive rows of the same width."""

    lines: Longs
    cells: pa.Table
    rows: Callable[[], list[Row]]  # parses them again, one by one


def find_dialect(text: io.TextIOBase, options: Options) -> Dialect:
    import clevercsv  # van den Burg et al. (2019), "Wrangling messy CSV files"

    lines = _first_lines(text)
    delimiter = options.delimiter or _unusual_delimiter(lines)
    if delimiter == _NO_DELIMITER or not lines:
        return Dialect(delimiter or ",")
    # Names such as "time, s" over decimal commas would make commas look as regular as these.
    counts = {mark: {_QUOTED.sub("", line).count(mark) for line in lines} for mark in "\t;"}
    regular = (mark for mark, seen in counts.items() if len(seen) == 1 and 0 not in seen)
    delimiter = delimiter or next(regular, None)
    sample = "".join(lines).replace("\0", "")  # which `parse` reports
    found = clevercsv.Sniffer().sniff(sample, [delimiter] if delimiter else list(",;\t|"))
    if found is None:
        return Dialect(delimiter or ",")
    delimiter, quote = delimiter or found.delimiter or ",", found.quotechar
    if quote != "'" and (quote or delimiter != "\t" or '"' not in sample):
        quote = '"'  # as later rows may have, unless this is TSV that has shown it does not quote
    return Dialect(delimiter, quote, "\\" if found.escapechar == "\\" else "")


def _first_lines(text: io.TextIOBase) -> list[str]:
    """Return lines to judge the dialect by, without comments unless there is nothing else."""
    lines, comments, cells = list[str](), list[str](), 0
    while len(lines) < _SNIFFED_LINES and (cells < _SNIFFED_CELLS or len(lines) < 3):
        if len(comments) > 100 * _SNIFFED_LINES or not (line := text.readline(LONGEST_ROW)):
            break
        line = _first_cells(line)
        if line.startswith("#"):
            comments.append(line)
        elif line.strip():
            lines.append(line)
            cells += len(_DELIMITERS.findall(line))
    return lines or comments[-_SNIFFED_LINES:]


def _first_cells(line: str) -> str:
    """Cut a very wide line after some cells, since the sniffer is slow for each."""
    start = re.match(rf'(?:(?:"[^"]*+"|[^,;\t| "]++)*+[,;\t| ]++){{{_SNIFFED_CELLS // 4}}}', line)
    return line[: 1 << 14] if start is None else start[0][:-1] + "\n"


def _unusual_delimiter(lines: list[str]) -> str | None:
    """Recognise one column of values such as `1,5`, and columns of values between spaces."""
    if len(lines) < 2:
        return None
    texts = Texts.of(pa.array([line.replace('""', "") for line in lines[1:]], TEXT))
    two_numbers = len(lines[0].split()) > 1 and texts.where(SPACED.__contains__).all()  # 50 150
    if not _DELIMITERS.search(lines[0]) and "text" not in texts.kinds() and not two_numbers:
        return _NO_DELIMITER
    rows = [re.findall(r'"[^"]*"|\S+', line) for line in lines]
    width = len(rows[len(rows) // 2 :][0])
    full = [number for number, row in enumerate(rows) if len(row) == width]
    if width < 2 or len(full) < max(2, 0.8 * len(rows[full[0] :])):
        return None
    if _DELIMITERS.search(_QUOTED.sub("", lines[full[0]])):
        return None
    cells = pa.array([cell for number in full for cell in rows[number]], TEXT)
    kinds = Texts.of(cells).kinds().reshape(-1, width)
    # Under a shorter line, values are more likely the rows of one column, unless R has named them.
    labelled = full[0] == 1 and len(rows[0]) == width - 1 > 1 and lines[0].startswith('"')
    titled = full[0] > 0 and "number" in kinds[0] and not labelled
    return " " if (kinds[1:] != "text").all(axis=0).any() and not titled else None


def parse(text: io.TextIOBase, dialect: Dialect) -> Iterator[Row | Run]:
    """Yield the text's rows, in runs where it is regular. The first and last come one by one."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    line, unfinished = 1, ""
    for chunk, last, parsed in _parsed_ahead(_chunks(text, dialect.quote), dialect):
        if parsed is not None and not unfinished:
            cells, starts = parsed
            yield Run(line + starts[:-1], cells, partial(_all_rows, chunk, dialect, line))
            line += int(starts[-1])
            continue
        rows, line, unfinished = _rows(unfinished + chunk, dialect, line, last=last)
        yield from rows


def _chunks(text: io.TextIOBase, quote: str) -> Iterator[tuple[str, bool]]:
    """Yield whole lines, and whether they are the last. The first and last chunks are short."""
    first = [text.readline(LONGEST_ROW) for _ in range(_FIRST_ROWS)]
    line_size = sum(map(len, first)) // _FIRST_ROWS
    footer, size = _FOOTER_SIZE + 2 * line_size, max(_CHUNK, min(_CHUNK_ROWS * line_size, 1 << 26))
    rest = "".join(first) + text.read(footer + _FOOTER_SIZE)
    while True:
        if "\0" in rest:
            raise ValueError("is not plain text: it holds NUL characters. Save it again as CSV.")
        cut = _end_of_rows(rest, len(rest) - footer, quote)
        if len(rest) - cut > LONGEST_ROW + footer:
            raise ValueError(f"has a line longer than the limit of {LONGEST_ROW:,} characters.")
        if cut:
            yield rest[:cut], False
        if not (more := text.read(size)):
            yield rest[cut:], True
            return
        rest = rest[cut:] + more


def _end_of_rows(text: str, end: int, quote: str) -> int:
    """Return the start of a line before `end`: if one is near, one that is outside quotes.

    This is only to save time. The parsers check that a chunk holds whole rows.
    """
    first = cut = _line_start(text, max(end, 0))
    quotes = text.count(quote, 0, cut) if quote and quote in text else 0
    for _ in range(_CHUNK_ROWS):
        if quotes % 2 == 0 and cut:
            return cut
        cut, after = _line_start(text, max(cut - 2, 0)), cut
        quotes -= text.count(quote or "\0", cut, after)
    return first


def _line_start(text: str, place: int) -> int:
    start = text.rfind("\n", 0, place) + 1
    start = max(start, text.rfind("\r", start, place) + 1)
    return start + (start > 0 and text[start - 1 : start + 1] == "\r\n")


def _parsed_ahead(
    chunks: Iterator[tuple[str, bool]], dialect: Dialect
) -> Iterator[tuple[str, bool, Any]]:
    """Add to each chunk what Arrow makes of it, working on the next few in threads meanwhile."""
    yield *next(chunks), None
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        waiting: deque[tuple[str, Future[Any]]] = deque()
        for chunk, last in chunks:
            if not last:
                waiting.append((chunk, pool.submit(_regular, chunk, dialect)))
            while len(waiting) > (0 if last else min(pa.cpu_count(), 8)):
                ready, parsed = waiting.popleft()
                yield ready, False, parsed.result()
            if last:
                yield chunk, True, None


def _regular(chunk: str, dialect: Dialect) -> tuple[pa.Table, Longs] | None:
    """Parse a chunk with Arrow, unless it is one that the two parsers might read differently.

    Returns the cells; and the lines before each row, followed by the number of lines.
    """
    delimiter, quote, escape = dialect
    mark = "\x1f" if delimiter == _NO_DELIMITER else delimiter
    if (escape and escape in chunk) or not mark.isascii() or chunk.startswith("\ufeff"):
        return None
    data, quoted = pa.py_buffer(chunk.encode()), bool(quote) and quote in chunk
    if delimiter == " ":
        data, size = _without_runs_of_spaces(data), data.size
        if quoted and data.size < size:
            return None
    multiline = quoted and not _is_well_quoted(data, mark, quote, "\\r\\n")
    if multiline and not _is_well_quoted(data, mark, quote, ""):
        return None
    options = pyarrow.csv.ParseOptions(
        delimiter=mark,
        quote_char=quote or False,
        ignore_empty_lines=False,
        newlines_in_values=multiline,
    )
    lines = (line[0] for line in re.finditer(r"[^\r\n]+[\r\n]", chunk))
    names = [str(place) for place, _ in enumerate(next(_reader(lines, dialect), [""]))]
    try:
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=data.size + 1, use_threads=False
            ),
            options,
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    heights = np.ones(len(cells), np.int64)
    signs = {"\n": 1, "\r": 1, "\r\n": -1} if multiline and "\r" in chunk else {"\n": 1}
    for column in cells.columns if multiline else ():
        for end, sign in signs.items():
            heights += sign * pc.count_substring(column, end).to_numpy()
    return cells, np.r_[0, heights.cumsum()]


def _is_well_quoted(data: pa.Buffer, delimiter: str, quote: str, not_in_cells: str) -> bool:
    """Check RFC 4180's grammar, as Arrow does not. An unquoted cell may hold a quote: 5" disk."""
    ends = f"\\x{ord(delimiter):02x}\\r\\n"
    bare = f"{'' if delimiter == ' ' else ' *'}(?:[^ {quote}{ends}][^{ends}]*)?"
    cell = f"(?:{quote}(?:[^{quote}{not_in_cells}]|{quote}{quote})*{quote}|{bare})"
    offsets = pa.py_buffer(np.array([0, data.size], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, data])
    return pc.match_substring_regex(whole, f"^(?:{cell}[{ends}])*$")[0].as_py()


def _without_runs_of_spaces(data: pa.Buffer) -> pa.Buffer:
    """Drop the spaces that align columns: those after a space, or at the start of a line."""
    codes = np.frombuffer(data, np.uint8)
    extra = codes == ord(" ")
    extra[1:] &= extra[:-1] | (codes[:-1] == ord("\n")) | (codes[:-1] == ord("\r"))
    return pa.py_buffer(codes[~extra]) if extra.any() else data


def _all_rows(chunk: str, dialect: Dialect, line: int) -> list[Row]:
    return _rows(chunk, dialect, line, last=True)[0]


def _rows(chunk: str, dialect: Dialect, line: int, *, last: bool) -> tuple[list[Row], int, str]:
    """Return a chunk's rows, the next line's number, and the text of a row that is unfinished."""
    delimiter, quote, escape = dialect
    if escape:  # it escapes only these, so `\N` and `C:\data` stay whole
        chunk = re.sub(r"\\(.?)", lambda m: _escaped(m[1], dialect), chunk)
    elif quote and delimiter != " " and re.search(f"{quote} +[{re.escape(delimiter)}\r\n]", chunk):
        # Stray spaces after a quoted cell, which the strict parser would refuse.
        start = rf"(?<![^{re.escape(delimiter)}\r\n])"
        quoted = rf"{quote}(?:[^{quote}]++|{quote}{quote})*+{quote}"
        chunk = re.sub(rf"({start} *{quoted}) *", r"\1", chunk)
    lines = io.StringIO(chunk, newline="").readlines()
    reader = _reader(lines, dialect)
    rows, done = [], 0
    try:
        for cells in reader:
            if cells:
                rows.append((line + done, cells))
            done = reader.line_num
    except csv.Error as error:
        if last or "end of data" not in str(error):
            raise ValueError(
                f"line {line + done}: a quotation mark is left open, or one inside a quoted cell "
                f"is not doubled. Mend it, or if the columns are split wrongly, use "
                f"{option('delimiter', 'CHARACTER')}."
            ) from None
    return rows, line + done, "".join(lines[done:])


def _reader(lines: Iterable[str], dialect: Dialect) -> Any:
    return csv.reader(
        lines,
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape or None,
        skipinitialspace=True,
        strict=True,
    )


def _escaped(character: str, dialect: Dialect) -> str:
    special = character in ("", "\r", dialect.escape, dialect.quote, dialect.delimiter)
    return dialect.escape * (1 if special else 2) + character
