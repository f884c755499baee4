"""Workbooks in each format, from rows of Python values. A merge is (top, bottom, column)."""

import datetime
import io

import openpyxl
import xlwt
from odf import opendocument, table, text


def _saved(book):
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def xlsx_bytes(rows, merges=(), *, formulas=False):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for row in () if formulas else book.active.iter_rows():
        for cell in row:
            cell.data_type = "s" if cell.data_type == "f" else cell.data_type
    for top, bottom, column in merges:
        book.active.merge_cells(None, top + 1, column + 1, bottom + 1, column + 1)
    return _saved(book)


def xls_bytes(rows, merges=()):
    book = xlwt.Workbook()
    sheet = book.add_sheet("one")
    dated, timed = (xlwt.easyxf(num_format_str=each) for each in ("yyyy-mm-dd hh:mm", "[h]:mm:ss"))
    for line, row in enumerate(rows):
        for place, cell in enumerate(row):
            if isinstance(cell, datetime.timedelta):
                sheet.write(line, place, cell / datetime.timedelta(1), timed)
            elif cell is not None:
                sheet.write(line, place, cell, *[dated] * isinstance(cell, datetime.date))
    for top, bottom, column in merges:
        sheet.merge(top, bottom, column, column)
    return _saved(book)


def _ods_cell(cell):
    if cell is None:
        return table.TableCell()
    if isinstance(cell, bool):
        return table.TableCell(valuetype="boolean", booleanvalue=str(cell).lower())
    if isinstance(cell, int | float):
        return table.TableCell(valuetype="float", value=cell)
    if isinstance(cell, datetime.date):
        return table.TableCell(valuetype="date", datevalue=cell.isoformat())
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(int(cell.total_seconds()), 60)
        spelled = f"PT{minutes // 60:02}H{minutes % 60:02}M{seconds:02}S"
        return table.TableCell(valuetype="time", timevalue=spelled)
    made = table.TableCell(valuetype="string")
    for line in cell.split("\n"):
        made.addElement(text.P(text=line))
    return made


def ods_bytes(rows, merges=()):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="one")
    cells = [list(map(_ods_cell, row)) for row in rows]
    for top, bottom, column in merges:
        cells[top][column].setAttribute("numberrowsspanned", bottom - top + 1)
        for row in cells[top + 1 : bottom + 1]:
            row[column] = table.CoveredTableCell()
    for row in cells:
        sheet.addElement(made := table.TableRow())
        for cell in row:
            made.addElement(cell)
    book.spreadsheet.addElement(sheet)
    return _saved(book)
