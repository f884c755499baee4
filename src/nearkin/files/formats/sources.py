"""Unpack a file, tell its format by its first bytes, and hand it to that format's parser."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import pyarrow as pa

from nearkin.files.archive import starts_as_archive
from nearkin.files.cells import Grid
from nearkin.files.formats import columnar, delimited, records, workbooks
from nearkin.files.options import UNPACKING_ALLOWANCE, UNPACKING_RATIO, Options, Say, option
from nearkin.files.schema.batches import Strings

DAMAGE = (
    EOFError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    pa.ArrowException,
)

_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_OTHER_FILES = {
    b"%PDF": "a PDF document",
    b"SQLite format": "a SQLite database",
    b"\x93NUMPY": "a NumPy array",
    b"\x89HDF": "an HDF5 file",
    b"\x80\x04\x95": "a Python pickle",
    b"\x80\x05\x95": "a Python pickle",
    b"$FL2": "an SPSS file",
    b"<stata_dta>": "a Stata file",
    b"\0" * 12 + b"\xc2\xea\x81\x60": "a SAS file",
    b"RDX2\n": "an R data file",
    b"RDX3\n": "an R data file",
    b"X\n\0\0\0": "an R data file",
    b"FEA1": "a version 1 Feather file",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"Rar!\x1a": "a RAR archive",
}
_OTHER_TEXTS = {
    r"(?is)<\?xml.*schemas-microsoft-com:office:spreadsheet": "an Excel 2003 XML sheet",
    r"(?is)(?:<[!?][^>]*>\s*)*<(?:!doctype html|html|head|meta|table|style|div)\b": "an HTML page",
    r"(?i)MIME-Version:": "an HTML page in a web archive",
    r"<\?xml": "an XML document",
    r"(?i)(?:%.*+\s*+)*+@relation\b": "an ARFF file",
}
# JSON after a comment or a code fence is still JSON, so that the error says what is wrong with it.
_JSON = r'(?:(?://|```).*+\s*+)*+(?:(\{)\s*["}]|\[\s*(?:[{[]|\]\s*$))'
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp932", "cp949"]
_ENCODINGS += ["ascii", "gb18030", *(f"cp125{number}" for number in range(9))]
_SAMPLE_BYTES = 1 << 22


class OpenFile(NamedTuple):
    """An open file. Each call of its one function reads it from the start."""

    strings: Strings
    rows: Callable[[], Iterator[Any]] | None = None  # with the header somewhere near the top
    grids: Callable[[bool], Iterator[Grid]] | None = None  # takes whether all are wanted at once
    delimiter: str = ""


def open_source(path: Any, options: Options, say: Say, stack: ExitStack) -> OpenFile:
    """`-` is standard input."""
    file: IO[bytes] = stack.enter_context(sys.stdin.buffer if path == "-" else open(path, "rb"))  # noqa: SIM115
    if path == "-" or not file.seekable():
        file = _copied(file, float("inf"), stack)
    most = UNPACKING_ALLOWANCE + UNPACKING_RATIO * file.seek(0, os.SEEK_END)
    for mark, opener in _OPENERS.items():
        if re.match(mark, _peek(file, 8)):
            file = _copied(opener(file), most, stack)
    if _peek(file, 4) == b"PK\3\4" and (member := _only_member(file, most)):
        file = _copied(member, most, stack)
    start = _peek(file, 16)
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        if start.startswith(b"PK") and _only_member(file, most):
            raise ValueError("is a ZIP inside a ZIP. Unpack it first.")
        rows = workbooks.sheet_rows(file, options.sheet, say)
        return OpenFile("sheet", rows=lambda: iter(rows))
    if start.startswith(b"PAR1"):
        _check_size(columnar.parquet_size(file), most)
        return OpenFile("declared", grids=lambda whole: columnar.parquet_grids(file, whole))
    if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        return OpenFile("declared", grids=lambda _: columnar.feather_grids(file, start[0] == 0xFF))
    for mark, name in _OTHER_FILES.items():
        if start.startswith(mark):
            raise _unsupported(name)
    return _text_source(file, options, say, stack)


def _peek(file: IO[bytes], size: int) -> bytes:
    file.seek(0)
    start = file.read(size)
    file.seek(0)
    return start


def _copied(given: IO[bytes], most: float, stack: ExitStack) -> IO[bytes]:
    """Return a stream as a temporary file, which can be read more than once."""
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with given:
        while file.write(given.read(1 << 24)):
            _check_size(file.tell(), most)
    return file


def _only_member(file: IO[bytes], most: int) -> IO[bytes] | None:
    """Open the one file in a ZIP, or return None for a workbook."""
    if starts_as_archive(file):
        raise ValueError("is a model file, but a table is needed here.")
    archive = zipfile.ZipFile(file)
    _check_size(sum(entry.file_size for entry in archive.infolist()), most)
    names = [name for name in archive.namelist() if not re.match("__MACOSX|.*/$", name)]
    if "[Content_Types].xml" in names or "content.xml" in names:
        return None
    if len(names) != 1:
        raise ValueError(f"is a ZIP of {len(names)} files, not one table. Unpack it first.")
    if archive.getinfo(names[0]).flag_bits & 1:
        raise ValueError("is a ZIP that is locked with a password. Unpack it first.")
    return archive.open(names[0])


def _check_size(unpacked: int, most: float) -> None:
    if unpacked > most:
        raise ValueError(
            f"unpacks to more than {int(most) >> 20:,} MB, which is the limit for an archive of "
            "its size. If you trust it, unpack it or save it as CSV first."
        )


def _unsupported(name: str) -> ValueError:
    return ValueError(f"is {name}, which nearkin does not read. Save its table as CSV or .xlsx.")


def _text_source(file: IO[bytes], options: Options, say: Say, stack: ExitStack) -> OpenFile:
    import chardet

    sample = _peek(file, _SAMPLE_BYTES)
    encoding = (
        options.encoding
        or chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise ValueError(
            "is not text, or any other kind of table that nearkin reads. If it is text with many "
            f"control characters, use {option('encoding', 'NAME')}."
        )
    encoding = "utf-8" if encoding == "ascii" else encoding  # its superset, for the later lines
    try:
        text = stack.enter_context(io.TextIOWrapper(file, encoding, newline=""))
    except LookupError:
        raise ValueError(f"cannot be read as {encoding!r}, which is no known encoding.") from None
    if not (options.encoding or encoding.lower().startswith("utf")):
        say(f"read as {encoding}. If letters look wrong, use {option('encoding', 'NAME')}.")

    def rewound() -> io.TextIOWrapper:
        text.seek(0)
        return text

    start = text.read(1 << 16).lstrip()
    for pattern, name in _OTHER_TEXTS.items():
        if re.match(pattern, start):
            raise _unsupported(name)
    if found := re.match(_JSON, start):
        parse = records.line_records if found[1] else records.array_records
        names: dict[str, None] = {}  # kept between readings, so that the second has every column

        def grids(whole: bool) -> Iterator[Grid]:
            return records.record_grids(parse(rewound()), names, whole)

        return OpenFile("declared", grids=grids)
    dialect = delimited.find_dialect(rewound(), options)
    return OpenFile("untyped", lambda: delimited.parse(rewound(), dialect), None, dialect.delimiter)
