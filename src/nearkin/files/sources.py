"""From a path to its rows, whatever the format, without holding more than a row at a time."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import shutil
import sys
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

from nearkin.files.archive import starts_as_archive
from nearkin.files.options import (
    LONGEST_LINE,
    UNPACKING_ALLOWANCE,
    UNPACKING_RATIO,
    Options,
    Say,
    option,
)

Row = tuple[int, list[Any]]  # its line, and its cells

UNREADABLE = (EOFError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error)
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_OPENERS |= {b"BZh%d1AY" % level: bz2.open for level in range(1, 9)}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp932", "cp949"]
_ENCODINGS += ["ascii", "gb18030", *(f"cp125{number}" for number in range(9))]
_SAMPLE_BYTES, _SNIFFED_LINES = 1 << 22, 60


class Source(NamedTuple):
    """One of the first three is given."""

    rows: Iterator[Row] | None = None  # a grid, with its header somewhere near the top
    records: Iterator[tuple[int, dict[str, Any]]] | None = None
    parquet: Any = None
    delimiter: str = ""


def open_source(path: Any, options: Options, say: Say, stack: ExitStack) -> Source:
    """Tell the format by the first bytes. `-` is standard input."""
    file: IO[bytes] = stack.enter_context(sys.stdin.buffer if path == "-" else open(path, "rb"))  # noqa: SIM115
    if path == "-" or not file.seekable():
        given, file = file, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(given, file)
    most = UNPACKING_ALLOWANCE + UNPACKING_RATIO * file.seek(0, os.SEEK_END)
    start = _peek(file, 8)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("is an old .xls or a locked workbook. Save it as .xlsx or CSV.")
    if start.startswith(b"PAR1"):
        return Source(parquet=_parquet(file, most))
    if start.startswith(b"PK\3\4"):
        archive = zipfile.ZipFile(file)
        _check_size(sum(entry.file_size for entry in archive.infolist()), most)
        if "[Content_Types].xml" in archive.namelist():
            return Source(rows=_sheet_rows(file, options.sheet, say))
        if starts_as_archive(file):
            raise ValueError("is a model file, but a table is needed here.")
        names = [
            name
            for name in archive.namelist()
            if not name.startswith("__MACOSX") and name[-1] != "/"
        ]
        if len(names) != 1:
            raise ValueError(f"is a ZIP of {len(names)} files, not one table. Unpack it first.")
        file = stack.enter_context(archive.open(names[0]))
    for mark, opener in _OPENERS.items():
        if start.startswith(mark):
            file = stack.enter_context(opener(file))
            while file.read(1 << 24):
                _check_size(file.tell(), most)
    return _text_source(file, options, say, stack)


def _peek(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    start = file.read(size)
    file.seek(0)
    return start


def _check_size(unpacked: int, most: int) -> None:
    if unpacked > most:
        raise ValueError(
            f"unpacks to more than {most >> 20:,} MB, which is the limit for an archive of its "
            "size. If you trust it, unpack it or save it as CSV first."
        )


def _parquet(file: IO[bytes], most: int) -> Any:
    from pyarrow import parquet

    opened = parquet.ParquetFile(file)
    groups = map(opened.metadata.row_group, range(opened.num_row_groups))
    _check_size(sum(group.total_byte_size for group in groups), most)
    return opened


def _sheet_rows(file: IO[bytes], wanted: str | int | None, say: Say) -> Iterator[Row]:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        named = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
        named |= {sheet.title.casefold(): sheet for sheet in sheets}
        titles = [sheet.title for sheet in sheets]
        if (sheet := named.get(str(wanted or 1).casefold())) is None:
            raise ValueError(f"has no sheet {wanted!r}. It has {titles}.")
        if wanted is None and len(sheets) > 1:
            say(f"read the first sheet of {titles}. Choose with {option('sheet', 'NAME')}.")
        sheet.reset_dimensions()  # which some programs declare wrongly
        for line, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            yield line, ["" if cell is None else cell for cell in cells]
    except (KeyError, SyntaxError, OSError) as error:
        raise ValueError(f"is not a readable workbook: {error}") from None


def _text_source(file: IO[bytes], options: Options, say: Say, stack: ExitStack) -> Source:
    import chardet
    import clevercsv

    sample = _peek(file, _SAMPLE_BYTES)
    encoding = (
        options.encoding
        or chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    )
    encoding = "utf-8" if encoding == "ascii" else encoding  # for the lines after the sample
    if encoding is None:
        raise ValueError("is not text, or any other kind of table that nearkin reads.")
    if not options.encoding and not encoding.lower().startswith("utf"):
        say(f"read as {encoding}. If letters look wrong, use {option('encoding', 'NAME')}.")
    try:
        text = stack.enter_context(io.TextIOWrapper(file, encoding, newline=""))
    except LookupError:
        raise ValueError(f"cannot be read as {encoding!r}, which is no known encoding.") from None
    top = "".join(line[:4000] for _, line in zip(range(_SNIFFED_LINES), _lines(text), strict=False))
    text.seek(0)
    if top.lstrip().startswith(("{", "[{", "[\n")):
        return Source(records=_records(text))
    dialect = options.delimiter or clevercsv.Sniffer().sniff(top or ",", list(",;\t|"))
    delimiter = getattr(dialect, "delimiter", dialect) or ","
    return Source(rows=_delimited_rows(text, delimiter), delimiter=delimiter)


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
    try:
        while line := text.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise ValueError(
                    f"has a line longer than the limit of {LONGEST_LINE:,} characters."
                )
            if "\0" in line:
                raise ValueError(
                    "is not plain text: it holds NUL characters. Save it again as CSV."
                )
            yield line
    except UnicodeError:
        raise ValueError(
            f"is not all {text.encoding}. Name its encoding with {option('encoding', 'NAME')}."
        ) from None


def _delimited_rows(text: io.TextIOWrapper, delimiter: str) -> Iterator[Row]:
    reader, line = (
        csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=delimiter != " "),
        1,
    )
    try:
        for cells in reader:
            if reader.line_num > line and (inner := max(cells, key=len)).count(delimiter) > 1:
                _check_closed(inner, delimiter, len(cells), line)
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}. Is a quotation mark left open?") from None


def _check_closed(cell: str, delimiter: str, width: int, line: int) -> None:
    """Refuse a cell that has swallowed whole rows."""
    swallowed = [part.count(delimiter) for part in cell.splitlines()[1:]]
    if len(swallowed) > 1 and swallowed[:-1] == [width - 1] * (len(swallowed) - 1) and width > 1:
        raise ValueError(f"line {line}: a quotation mark is left open, so it runs over later rows.")


def _records(text: io.TextIOWrapper) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, typed in enumerate(_lines(text), 1):
        try:
            record = json.loads(typed) if typed.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise ValueError(f"line {line}: JSON Lines needs one whole object on each line.")
        if record:
            yield line, record
