"""The rows of a sheet in an Excel or OpenDocument workbook, as calamine reads them."""

import datetime
import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any
from xml.etree import ElementTree

from nearkin.files.formats.delimited import Row
from nearkin.files.options import Say, option

Place = tuple[int, int]  # a row and a column, from 0

_CELL = rb'<(?:\w+:)?c r="([A-Z]+)([0-9]+)"([^>]*)>'
_FORMULA = re.compile(_CELL + rb"<(?:\w+:)?f\b(?:[^>]*/>|[^<]*</[^>]*>)(?:<(?:\w+:)?v>([^<]*))?")
_NEGATIVE = re.compile(_CELL + rb"<(?:\w+:)?v>(-[0-9.]+)<")
_DURATION = re.compile(r"(-?)PT([0-9]{1,9})H([0-9]{2})M([0-9]{2}(?:[.][0-9]+)?)S")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class Unsaved:
    """Stands in a cell whose formula has never been calculated."""

    def __str__(self) -> str:
        return "="


def sheet_rows(file: IO[bytes], wanted: str | int | None, say: Say) -> list[Row]:
    """Return a sheet's rows, with None in empty cells. A merged cell is in each of its rows."""
    import python_calamine as calamine

    archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
    members = archive.namelist() if archive else []
    file.seek(0)
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
        name = _chosen(book.sheets_metadata, wanted, say)
        xml = _sheet_xml(archive, name) if archive and "xl/workbook.xml" in members else None
        # Finding merged cells reads the sheet a second time.
        merges = "content.xml" not in members and (xml is None or b"mergeCell" in xml)
        sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
        grid: list[Any] = sheet.to_python(False, preserve_errors=True, empty_as_none=True)
    except calamine.PasswordError:
        raise ValueError("is locked with a password. Save a copy without one.") from None
    except (calamine.CalamineError, KeyError, SyntaxError) as error:
        raise ValueError(f"is not a readable workbook: {error}") from None
    merged = [(first, last[0]) for first, last in sheet.merged_cell_ranges] if merges else []
    if archive and "content.xml" in members:
        merged = list(_opendocument_merges(archive.read("content.xml"), name))
        grid = [list(map(_as_duration, row)) for row in grid]
    for (top, column), bottom in merged:
        for row in grid[top + 1 : bottom + 1]:
            row[column : column + 1] = grid[top][column : column + 1]
    if archive and xml:
        _mend(grid, xml, archive.read("xl/workbook.xml"))
    return [
        (line, [cell.value if type(cell) is calamine.CellError else cell for cell in row])
        if calamine.CellError in map(type, row)
        else (line, row)
        for line, row in enumerate(grid, 1)
        if row.count(None) < len(row)
    ]


def _chosen(sheets: list[Any], wanted: str | int | None, say: Say) -> str:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in sheets if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is None:
        shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        if len(shown) > 1:
            say(f"read the first sheet of {shown}. Choose with {option('sheet', 'NAME')}.")
        wanted = shown[0] if shown else 1
    named = {str(number): name for number, name in enumerate(names, 1)}
    named |= {name.casefold(): name for name in names}
    if str(wanted).casefold() not in named:
        raise ValueError(f"has no sheet {wanted!r}. It has {names}.")
    return named[str(wanted).casefold()]


def _sheet_xml(archive: zipfile.ZipFile, name: str) -> bytes:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind("{*}sheets/*")
    sheet = next(each for each in sheets if each.get("name") == name)
    (link,) = (value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    return archive.read(posixpath.normpath(posixpath.join("/xl", target))[1:])


def _mend(grid: list[list[Any]], xml: bytes, workbook: bytes) -> None:
    """Put in what calamine does not report: formulas with no value, and dates before 1900."""
    formulas = _FORMULA.findall(xml) if b"f>" in xml else []
    # A program that cannot calculate leaves the values out; or writes 0, and asks for calculation.
    zeros = b'fullCalcOnLoad="1"' in workbook and all(value == b"0" for *_, value in formulas)
    for letters, number, attributes, value in formulas:
        if zeros or not (value or b't="str"' in attributes):
            row, column = _place(letters, number)
            grid.extend([] for _ in range(row + 1 - len(grid)))
            grid[row].extend([None] * (column + 1 - len(grid[row])))
            grid[row][column] = Unsaved()
    if b"v>-" in xml and any(datetime.time in map(type, row) for row in grid):
        in_1904 = re.search(rb'date1904="(1|true)"', workbook)
        epoch = datetime.datetime(1904, 1, 1) if in_1904 else datetime.datetime(1899, 12, 30)
        for letters, number, _, days in _NEGATIVE.findall(xml):
            row, column = _place(letters, number)
            if type(grid[row][column]) is datetime.time:
                grid[row][column] = epoch + datetime.timedelta(seconds=round(float(days) * 86_400))


def _place(letters: bytes, number: bytes) -> Place:
    from openpyxl.utils import column_index_from_string

    return int(number) - 1, column_index_from_string(letters.decode()) - 1


def _as_duration(cell: Any) -> Any:
    """Calamine leaves an OpenDocument duration in ISO 8601 unless it could be a time of day."""
    if not (found := type(cell) is str and _DURATION.fullmatch(cell)):
        return cell
    hours, minutes, seconds = map(float, found.groups()[1:])
    return datetime.timedelta(hours=hours, minutes=minutes, seconds=seconds) * int(f"{found[1]}1")


def _opendocument_merges(content: bytes, name: str) -> Iterator[tuple[Place, int]]:
    """Yield the first cell and the last row of each merged range."""
    if not re.search(rb'number-rows-spanned="(?!1")', content):
        return
    inside, row = False, 0
    for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
        if event == "start" and element.tag == f"{_TABLE}table":
            inside = element.get(f"{_TABLE}name") == name
        elif event == "end" and element.tag == f"{_TABLE}table-row":
            column = 0
            for cell in element if inside else ():
                if (spanned := int(cell.get(f"{_TABLE}number-rows-spanned", 1))) > 1:
                    yield (row, column), row + spanned - 1
                column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
            row += int(element.get(f"{_TABLE}number-rows-repeated", 1)) if inside else 0
            element.clear()
