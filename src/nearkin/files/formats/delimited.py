"""Delimited text: its dialect, and its rows.

The text is taken in chunks. Arrow parses a chunk in which every line is one whole, well-quoted row
of the usual width. The standard library's strict parser takes any other chunk, such as one with a
title, a footer or a cell of several lines, and reports damage with its line.
"""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearkin.files.cells import TEXT
from nearkin.files.options import LONGEST_ROW, Options, option
from nearkin.files.schema.forms import SPACED
from nearkin.files.schema.texts import Texts

Row = tuple[int, list[Any]]  # its line, and its cells

_SNIFFED_LINES, _SNIFFED_CHARACTERS = 60, 1 << 14
_FIRST_ROWS = 12  # so many always come one by one, for the header to be found among them
_SMALL_CHUNK, _CHUNK, _CHUNK_ROWS = 1 << 14, 1 << 22, 256
_NO_DELIMITER = "\0"  # which no text has


class Dialect(NamedTuple):
    delimiter: str
    quote: str = '"'  # "" if quotation marks are plain characters
    escape: str = ""


class Run(NamedTuple):
    """Consecutive lines, each a row of the same width."""

    line: int
    cells: pa.Table
    rows: Callable[[], list[Row]]  # parses them again, one by one


def find_dialect(text: io.TextIOBase, options: Options) -> Dialect:
    import clevercsv  # van den Burg et al. (2019), "Wrangling messy CSV files"

    lines = _first_lines(text)
    delimiter = options.delimiter or _unusual_delimiter(lines)
    if delimiter == _NO_DELIMITER or not lines:
        return Dialect(delimiter or ",")
    sample = "".join(lines).replace("\0", "")  # which `parse` reports
    found = clevercsv.Sniffer().sniff(sample, [delimiter] if delimiter else list(",;\t|"))
    if found is None:
        return Dialect(delimiter or ",")
    delimiter, quote = delimiter or found.delimiter or ",", found.quotechar
    if quote != "'" and (quote or delimiter != "\t" or '"' not in sample):
        quote = '"'  # as later rows may have, unless this is TSV that has shown it does not quote
    return Dialect(delimiter, quote, "\\" * (found.escapechar == "\\"))


def _first_lines(text: io.TextIOBase) -> list[str]:
    """Return whole lines to judge the dialect by, without comments unless there is nothing else."""
    lines, comments, size = list[str](), list[str](), 0
    while len(lines) < _SNIFFED_LINES and (size < _SNIFFED_CHARACTERS or len(lines) < 2):
        if len(comments) > 100 * _SNIFFED_LINES or not (line := text.readline(LONGEST_ROW)):
            break
        if line.startswith("#"):
            comments.append(line)
        elif line.strip():
            lines.append(line)
            size += len(line)
    if size > 4 * _SNIFFED_CHARACTERS or len(lines[0] if lines else "") > _SNIFFED_CHARACTERS // 4:
        return [line[: _SNIFFED_CHARACTERS // 4] + "\n" for line in lines]
    return lines or comments[-_SNIFFED_LINES:]


def _unusual_delimiter(lines: list[str]) -> str | None:
    """Recognise one column of values such as `1,5`, and columns of values between spaces."""
    if len(lines) < 2:
        return None
    texts = Texts.of(pa.array(lines[1:], TEXT))
    two_numbers = len(lines[0].split()) > 1 and texts.where(SPACED.__contains__).all()  # 50 150
    if not re.search("[,;\t|]", lines[0]) and "text" not in texts.kinds() and not two_numbers:
        return _NO_DELIMITER
    rows = [re.findall(r'"[^"]*"|\S+', line) for line in lines]
    width = len(rows[len(rows) // 2 :][0])
    full = [number for number, row in enumerate(rows) if len(row) == width]
    if width < 2 or len(full) < max(2, 0.8 * len(rows[full[0] :])):
        return None
    if re.search("[,;\t|]", re.sub(r'"[^"]*"', "", lines[full[0]])):
        return None
    cells = pa.array([cell for number in full for cell in rows[number]], TEXT)
    kinds = Texts.of(cells).kinds().reshape(-1, width)
    titled = full[0] > 0 and "number" in kinds[0]  # so more likely names of one column, then rows
    return " " if (kinds[1:] != "text").all(axis=0).any() and not titled else None


def parse(text: io.TextIOBase, dialect: Dialect) -> Iterator[Row | Run]:
    """Yield the text's rows, in runs where it is regular. The last rows come one by one."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    line, rest, width, parsed, row_size = 1, "", 0, 0, 0
    while True:
        size = _SMALL_CHUNK if parsed < _FIRST_ROWS else max(_CHUNK, _CHUNK_ROWS * row_size)
        more = text.read(max(size, len(rest)))
        if "\0" in more:
            raise ValueError("is not plain text: it holds NUL characters. Save it again as CSV.")
        chunk = rest + more
        cut = _last_break(chunk, len(chunk) - _SMALL_CHUNK // 4 - row_size) if more else len(chunk)
        chunk, rest = chunk[:cut], chunk[cut:]
        if more and parsed >= _FIRST_ROWS and (cells := _regular(chunk, dialect, width)):
            yield Run(line, cells, lambda c=chunk, at=line: _rows(c, dialect, at, last=True)[0])  # type: ignore[misc]
            line += len(cells)
            continue
        rows, line, unfinished = _rows(chunk, dialect, line, last=not more)
        yield from rows
        if not more:
            return
        if len(rest := unfinished + rest) > 2 * LONGEST_ROW:
            problem = "a quotation mark is left open, or the row is" if unfinished else "the row is"
            raise ValueError(f"line {line}: {problem} longer than {LONGEST_ROW:,} characters.")
        if rows:
            width = max(len(cells) for _, cells in rows[-3:])
            parsed, row_size = parsed + len(rows), len(chunk) // len(rows)


def _last_break(text: str, end: int) -> int:
    """Return where the last line that starts before `end` starts."""
    end = max(end, 0)
    after = text.rfind("\n", 0, end) + 1
    after = max(after, text.rfind("\r", after, end) + 1)
    return after + (after > 0 and text[after - 1 : after + 1] == "\r\n")


def _regular(chunk: str, dialect: Dialect, width: int) -> pa.Table | None:
    """Parse a chunk with Arrow, unless it is one that the two parsers might read differently."""
    delimiter, quote, escape = dialect
    mark = "\x1f" if delimiter == _NO_DELIMITER else delimiter
    if (
        (escape and escape in chunk)
        or not mark.isascii()
        or chunk.startswith("\ufeff")
        or not width
    ):
        return None
    if delimiter == " " and ("  " in chunk or "\n " in chunk or chunk.startswith(" ")):
        return None
    data = pa.py_buffer(chunk.encode())
    if quote and quote in chunk:
        ends = f"\\x{ord(mark):02x}\\r\\n"
        bare = f" *(?:[^ {quote}{ends}][^{ends}]*)?"
        cell = f"(?:{quote}(?:[^{quote}\\r\\n]|{quote}{quote})*{quote}|{bare})"
        ends_at = pa.py_buffer(np.array([0, data.size], np.int64))
        whole = pa.Array.from_buffers(TEXT, 1, [None, ends_at, data])
        if not pc.match_substring_regex(whole, f"^(?:{cell}[{ends}])*$")[0].as_py():
            return None
    names = list(map(str, range(width)))
    with suppress(pa.ArrowInvalid):
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(1 << 20, width << 11)),
            pyarrow.csv.ParseOptions(delimiter=mark, quote_char=quote or False, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )
    return None


def _rows(chunk: str, dialect: Dialect, line: int, *, last: bool) -> tuple[list[Row], int, str]:
    """Return a chunk's rows, the next line's number, and the text of a row that is unfinished."""
    delimiter, quote, escape = dialect
    if escape:  # it escapes only these, so `\N` and `C:\data` stay whole
        chunk = re.sub(rf"\\(.?)", lambda m: _escaped(m[1], dialect), chunk)
    elif quote and delimiter != " " and f"{quote} " in chunk:  # stray spaces after a quoted cell
        start = rf"(?<![^{re.escape(delimiter)}\r\n])"
        chunk = re.sub(
            rf"({start} *{quote}(?:[^{quote}]++|{quote}{quote})*+{quote}) *", r"\1", chunk
        )
    lines = io.StringIO(chunk, newline="").readlines()
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        escapechar=escape or None,
        skipinitialspace=True,
        strict=True,
    )
    rows, done = [], 0
    try:
        for cells in reader:
            if cells:
                rows.append((line + done, cells))
            done = reader.line_num
    except csv.Error as error:
        if last or "end of data" not in str(error):
            raise ValueError(
                f"line {line + done}: a quotation mark is left open, or one inside a quoted cell is "
                f"not doubled. Mend it, or use {option('delimiter', 'CHARACTER')} if that is wrong."
            ) from None
    return rows, line + done, "".join(lines[done:])


def _escaped(character: str, dialect: Dialect) -> str:
    special = character in ("", "\r", dialect.escape, dialect.quote, dialect.delimiter)
    return dialect.escape * (1 if special else 2) + character
