"""Formats, dialects, and what surrounds a table: no row is lost, and no note becomes a row."""

import io
import zipfile

import openpyxl
import pytest
from sheets import ods_bytes, xls_bytes, xlsx_bytes

ROWS = "".join(f"p{n},{n + 0.5},{10 * n}\n" for n in range(1, 9))
TABLE = "name,size,count\n" + ROWS
IMPORT_IDS = ",".join(f'"{{""ImportId"":""q{n}""}}"' for n in range(3))


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("name,size,count\n,mm,kg\n" + ROWS, "line 2, as units"),
        ("name,size,count\n(text),(m/s),(n)\n" + ROWS, "line 2, as units"),
        (f"name,size,count\nWho?,How big?,How many?\n{IMPORT_IDS}\n" + ROWS, "line 2 and 3"),
        (",measures,measures\n" + TABLE, "above line 2"),
        ("Report,of,\nsizes,,\n" + TABLE, "above line 3"),
        ("sep=,\n" + TABLE, "above line 2"),
        ("# a, b\n" * 300 + TABLE, "above line 301"),
        (TABLE + "\nKey,,\n:,no figure,\n", "from line 11"),
        (TABLE + "Source: the office, 2024\n", "from line 10"),
        (TABLE + "Total,40,360\n", "from line 10"),
        (TABLE + "Total,40,360\nAverage,5,45\n", "from line 10"),
        ("name,size,count\n----,--,-\n" + ROWS, "line 2, as units"),
        ("Logger,7,north field,on,battery\n" + TABLE, "above line 2"),
        (TABLE + "Some,,\n,notes,\n", "from line 10"),
        (TABLE.replace("20\n", "20,,check this\n"), "beside the table, from line 3"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_is_not_a_row_is_skipped_with_a_note(read, content, note):
    with pytest.warns(UserWarning, match=note):
        table = read(content)
    assert table.equals(read(TABLE))


@pytest.mark.parametrize(
    "content",
    [
        TABLE + "Total,3.5,20\n",
        TABLE + "Western Sahara,,\n",
        TABLE + "\nChad,NA,NA\n",
        "name,size,count\nChad,none,none\n" + ROWS,
        "name,size,count\nChad,,\n" + ROWS,
        "name,size,count\nChad,<0.5,<1\n" + ROWS,
        "name,size,size\nChad,absent,refused\n" + ROWS,
        TABLE + "\nChad,<0.5,<1\n",
        TABLE + "Dune: Part Three,,\n",
        "colour,size,count\n" + ROWS.replace("p", "#ff000") + "#fff,1,2\n",
        "review,size,count\n" + ROWS.replace("p", "a b c d e f ") + "one more of the same kind,,\n",
    ],
    ids=lambda value: value[-24:],
)
@pytest.mark.filterwarnings("ignore:.*(read as text|are repeated)")
def test_a_row_that_could_be_data_is_kept(read, content):
    assert len(read(content)) == 9


@pytest.mark.parametrize(
    "content",
    [
        "1,Ash,M\n2,Elm,F\n3,Oak,M\n",
        "1990,a\n1991,b\n1992,a\n",
        "1,2,3\n4,5,6\n",
        "0\n1.5\n2.5\n",
        "2024-01-01,a\n2024-01-02,b\n",
        "Ash,M\nElm,F\nOak,M\n",
        "Ann,1990,2005\nBob,1985,2010\n",
        "Ann,NA\nBob,5\nCy,7\n",
    ],
)
def test_a_first_line_that_could_be_data_is_not_taken_for_names(read, content):
    with pytest.raises(ValueError, match="line 1 looks like data"):
        read(content)
    assert len(read(content, header=False)) == content.count("\n")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("w h\n50 150\n51 151\n", {"w": [50, 51], "h": [150, 151]}),
        ('  who    w\n"A B"  1,5\n    C  2,5 \n', {"who": ["A B", "C"], "w": [1.5, 2.5]}),
        ("full name\nAnn Lee\nBob Ray\n", {"full name": ["Ann Lee", "Bob Ray"]}),
        ("body mass\n39 kg\n40 kg\n", {"body mass": [39, 40]}),
        ("t, s;x, m\n1,5;2,5\n2,5;3,5\n", {"t, s": [1.5, 2.5], "x, m": [2.5, 3.5]}),
        ("RDX,TNT\n1,2\n", {"RDX": [1], "TNT": [2]}),
        ("price\n1,5\n2,5\n", {"price": [1.5, 2.5]}),
        ("n,s\n1,'x, y'\n2,'z'\n", {"n": [1, 2], "s": ["x, y", "z"]}),
        ("n,s\n1,'90s\n2,'80s\n", {"n": [1, 2], "s": ["'90s", "'80s"]}),
        ('n,s\n1,"a \\"b\\""\n2,"C:\\d"\n', {"n": [1, 2], "s": ['a "b"', "C:\\d"]}),
        ('n, s\n1, "x, y" \n2, 5" disk\n', {"n": [1, 2], "s": ["x, y", '5" disk']}),
        ('n\ts\n1\t"Al" Y\n2\tB\n', {"n": [1, 2], "s": ['"Al" Y', "B"]}),
        ('n,s\n1,"a, b\nc, d\ne, f"\n2,g\n', {"n": [1, 2], "s": ["a, b\nc, d\ne, f", "g"]}),
        (",city\nAnn,Oslo\nBob,Rome\n", {"Unnamed: 0": ["Ann", "Bob"], "city": ["Oslo", "Rome"]}),
        ('"a" "b"\n"1" 5 "x"\n"2" 6 "y"\n', {"Unnamed: 0": [1, 2], "a": [5, 6], "b": ["x", "y"]}),
        ("a\tb\nA\tp\tx\nB\tq\ty\n", {"Unnamed: 0": ["A", "B"], "a": ["p", "q"], "b": ["x", "y"]}),
        ("# t v\n1.0e+00 2.5\n2.0e+00 3.5\n", {"t": [1, 2], "v": [2.5, 3.5]}),
        (",0,1\n0,5,6\n1,7,8\n", {"Unnamed: 0": [0, 1], "0": [5, 7], "1": [6, 8]}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_dialects(read, content, expected):
    assert read(content).to_dict("list") == expected


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("Lamp,UV\nSpeed,200\nSlit,1.0\nPoints,30\n\nnm,abs\n" + "400,0.1\n" * 9, "nm abs"),
        (
            "id,day,Which?,,\n,,red,green,blue\n" + "1,2024-01-05,1,0,1\n" * 9,
            "id day red green blue",
        ),
        ("Price,close,high\nTicker,A,A\nDate,,\n" + "2024-01-05,1,2\n" * 9, "Price close high"),
        (xlsx_bytes([["a", "b"], [], *[[1, 2]] * 9], merges=[(0, 1, 0), (0, 1, 1)]), "a b"),
    ],
    ids=["details", "two rows", "index name", "merged"],
)
def test_headers_of_several_rows(read, content, names):
    table = read(content)
    assert (list(table), len(table)) == (names.split(), 9)


def test_a_file_that_is_cut_short_has_no_footer(read):
    with pytest.raises(ValueError, match="line 4 has fewer cells"):
        read("day,a\n2024-01-01,1\n2024-01-02,3\n2024-01-0")


def test_an_empty_quoted_cell_is_a_row_of_a_single_column(read):
    for mark in ".,":
        assert read(f'x\n1{mark}5\n""\n2{mark}5\n\n').x.fillna(0).tolist() == [1.5, 0, 2.5]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ('7,"open', ": a quotation mark"),
        ('7,"shut"up', ": a quotation mark"),
        ("7", " has fewer cells"),
        ("7,a,b", ", column 3"),
        ("N,Note", " repeats the header"),
        ("seven,a", ", column 'n'"),
    ],
)
@pytest.mark.parametrize("row", [3, 100_000, 199_990])
def test_damage_anywhere_in_a_long_file_is_named_by_its_line(read, damage, message, row):
    rows = ['1,"two\nlines"', *["2,fine"] * 200_000]
    rows[row] = damage
    with pytest.raises(ValueError, match=f"line {row + 3}{message}"):
        read("n,note\n" + "\n".join(rows) + "\n\n\n")


@pytest.mark.parametrize("write", [xlsx_bytes, xls_bytes, ods_bytes])
def test_a_merged_cell_holds_for_each_of_its_rows(read, write):
    rows = [["x", "region"], [1, "North"], [2, None], [3, None], [4, None], [5, "South"]]
    regions = read(write(rows, merges=[(1, 3, 1)])).region
    assert regions.fillna("").tolist() == ["North", "North", "North", "", "South"]


def with_formula_values(*values):
    """Return a workbook whose two formulas have these saved values."""
    given = xlsx_bytes([["a", "b"], [1, "=A2*2"], [2, "=A3*2"]], formulas=True)
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(given)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b"<v></v>", b"<v />")
            for value in values:
                content = content.replace(b"<v />", b"<v>%d</v>" % value, 1)
            new.writestr(name, content)
    return buffer.getvalue()


def test_a_formula_gives_its_saved_value_or_an_error(read):
    assert read(with_formula_values(0, 4)).b.tolist() == [0, 4]
    for values, line in ((), 2), ((2,), 3), ((0, 0), 2):  # XlsxWriter leaves zeros
        with pytest.raises(ValueError, match=f"line {line}, column 'b': its formula has no saved"):
            read(with_formula_values(*values))
    with pytest.warns(UserWarning, match="totals"):
        table = read(xlsx_bytes([["a", "b"], ["x", 1], ["Total", "=SUM(B2)"]], formulas=True))
    assert table.b.tolist() == [1]


def test_a_hidden_first_sheet_is_passed_over(read):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["settings"])
    book.active.sheet_state = "hidden"
    book.active = book.create_sheet("data")
    book.active.append(["x"])
    book.save(buffer)
    assert [*read(buffer.getvalue()), *read(buffer.getvalue(), sheet=1)] == ["x", "settings"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("% iris\n\n@RELATION iris\n@attribute a numeric\n@data\n1\n", "ARFF"),
        ("<html><body><table><tr><td>1</td></tr></table>", "HTML"),
        ('<?xml version="1.0"?>\n<!DOCTYPE html>\n<html>', "HTML"),
        ('<?xml?><Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet">', "Excel 2003"),
        (b"RDX3\nX\n\0", "R data"),
        (b"SQLite format 3\0", "SQLite"),
        ('{"a": {"0": 1, "1": 2}, "b": {"0": 3, "1": 4}}', "orient='records'"),
        ('{"count": 1, "items": [{"a": 1}]}', "one JSON object"),
        ("[[1, 2], [3, 4]]", "item 1 is no object"),
        ('[\n{"a": 1},\n]', "line [23]: JSON"),
        (xlsx_bytes([["a"]])[:-50], "damaged"),
        (b"PAR1 and no more", "damaged"),
        (b"a,b\n" + b"1,x\n" * (1 << 20) + "2,Café\n".encode("cp1252"), "Caf.* --encoding"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_other_formats_and_broken_files_are_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)
