"""A file as people save it reads as a clean one does, or gets a message that names the cause."""

import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

PATH = Path(__file__).parents[2] / "examples/penguins.csv"
CLEAN = (
    pd.read_csv(PATH)
    .replace("Dream", "Drömö")
    .assign(seen=pd.date_range("2024-01-10", periods=344).as_unit("us"))
)


def text_of(frame=CLEAN, **options):
    return frame.to_csv(index=False, **options)


def with_mass(form):
    return CLEAN.assign(body_mass_g=CLEAN.body_mass_g.map(form.format, na_action="ignore"))


def written(method, **options):
    buffer = io.BytesIO()
    getattr(CLEAN, method)(buffer, **options)
    return buffer.getvalue()


def zipped(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


FORMS = {
    "semicolons and decimal commas": lambda: text_of(sep=";", decimal=","),
    "quoted decimal commas": lambda: text_of(decimal=","),
    "tabs": lambda: text_of(sep="\t"),
    "BOM": lambda: text_of().encode("utf-8-sig"),
    "UTF-16": lambda: text_of(sep="\t").encode("utf-16"),
    "Windows": lambda: text_of(lineterminator="\r\n").encode("cp1252"),
    "old Mac line ends": lambda: text_of(lineterminator="\r"),
    "empty rows": lambda: "\n" + text_of().replace("\n", "\n,,,,,,,,\n\n", 9),
    "title": lambda: "Penguins, by island\nExported,2024,,,,,,,\n\n" + text_of(),
    "comments": lambda: "# a, b, c, d, e, f, g, h, i\n# more\n" + text_of(),
    "footer": lambda: text_of() + "Total,,1,2,3,4,,,\n\nSource: Palmer Station\n",
    "spaces": lambda: text_of().replace(",", " , "),
    "last delimiter": lambda: text_of().replace("\n", ",\n"),
    **{f"missing as {mark}": lambda mark=mark: text_of(na_rep=mark) for mark in ("?", "NA", "n/a")},
    "thousands": lambda: text_of(with_mass("{:,.0f}")),
    "currency": lambda: text_of(with_mass("${:,.2f} ")),
    "euros": lambda: text_of(with_mass("{:_.0f} €"), sep=";", decimal=",").replace("_", "."),
    "percent": lambda: text_of(with_mass("{:.0%}")),
    **{
        f"dates as {form}": lambda form=form: text_of(date_format=form)
        for form in ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y", "%B %d, %Y", "%Y/%m/%d 00:00")
    },
    "gzip": lambda: gzip.compress(text_of().encode()),
    "bzip2": lambda: bz2.compress(text_of().encode()),
    "xz": lambda: lzma.compress(text_of().encode()),
    "zip": lambda: zipped("a.csv", text_of()),
    "xlsx": lambda: written("to_excel", index=False, startrow=2, startcol=1),
    "Parquet": lambda: written("to_parquet"),
    "JSON Lines": lambda: written("to_json", orient="records", lines=True, date_format="iso"),
}


@pytest.mark.filterwarnings("ignore:.*(skipped|read as)")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(read, form):
    table = read(FORMS[form]()).set_axis(CLEAN.columns, axis=1)
    pd.testing.assert_frame_equal(table, CLEAN, check_dtype=False)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["007", "12"], ["007", "12"]),
        (["NA", "DE", "FR"], ["NA", "DE", "FR"]),
        (["NA", "male", "None"], [np.nan, "male", "None"]),
        (["(1.5)", "\u22122", "3-", "-$4", "1e-3", "-"], [-1.5, -2, -3, -4, 0.001, np.nan]),
        (["1 234,5", "12", ",5"], [1234.5, 12, 0.5]),
        (["12,34,567", "1'000"], [1234567, 1000]),
        (["0.45", "50%", "0.6"], [0.45, 0.5, 0.6]),
        (["45%", "2%", "0.5%"], [0.45, 0.02, 0.005]),
        (["39.1 mm", "?", "40mm"], [39.1, np.nan, 40]),
        (["39 mm", "4 cm"], ["39 mm", "4 cm"]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["TRUE", "false"], [True, False]),
        (["1234567890123456789", "5"], ["1234567890123456789", "5"]),
        (["13:30", "9:05:01"], list(pd.to_timedelta(["13:30:00", "9:05:01"]))),
        (
            ["2025-03-04", "?", "13/04/2025"],
            list(pd.to_datetime(["2025-03-04", None, "2025-04-13"])),
        ),
    ],
)
def test_what_a_column_holds(read, cells, expected):
    found = read(text_of(pd.DataFrame({"a": cells, "b": "x"}))).a
    pd.testing.assert_series_equal(found, pd.Series(expected, name="a"), check_dtype=False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n5,x\n"1,234",y\n', "line 3, column 'a': '1,234' .* --decimal"),
        ("a;b\n1.234;x\n", "line 2, column 'a': '1.234' .* --decimal"),
        ("a,b\n03/04/2025,x\n", "line 2, column 'a': '03/04/2025' .* --dates"),
        ("a,b\n13/04/2025,x\n14/04/2025,x\n04/13/2025,x\n", "line 4, .* order dmy"),
        ("a,b\n2025-02-30,x\n", "line 2, .* no date"),
        (
            "a,b\n1,x\n2,x\n14.6 9,x\n" + "3,x\n" * 17,
            "line 4, column 'a': '14.6 9' is not a number",
        ),
        ('a,b\n1.5,x\n2.5,x\n"3,5",x\n', "line 4, .* decimal mark"),
        ("a,b\n$1,x\n€2,x\n", "line 3, .* another currency"),
        ("a,b\n1,x\nA,b\n2,y\n", "line 3 repeats the header"),
        ("a,b\n1,x\n2,x,7\n3,x\n", "line 3, column 3: '7' is in a column with no name"),
        ("a,b,c\n1,x,y\n2,x\n3,x,y\n", "line 3 has fewer cells"),
        ("a,b,c\n1,x,y\n3,x,y\n2", "line 4 has fewer cells"),
        ('a,b\n1,"x\n2,y\n3,y\n4,y\n', "line 2: a quotation mark"),
        ("5.1,3.5,rose\n4.9,3.0,rose\n", "line 1 looks like data"),
        ("39,77516,a\n50,83311,b\n38,215646,a\n", "line 1 looks like data"),
        ("39,clerk,m\n50,cook,f\n38,clerk,f\n", "line 1 looks like data"),
        ('{"a": 1}\n{"a": \n', "line 2: JSON Lines"),
        ("", "is empty"),
        ("a,b\n" + "1,x\n" * 50 + "2,\0\n", "NUL"),
        (bytes(range(256)) * 9, "is not"),
        (gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-9], "cut short"),
        (",".join(f"c{n}" for n in range(20_001)), "limit is 20,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_doubt_and_damage_are_named(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_options_settle_doubt(read):
    content = 'a,b,c,d\n"1,234",03/04/2025,1,1\n5,04/04/2025,2,2\n6,04/04/2025,n.d.,3\n'
    table = read(content, decimal=",", dates="dmy", missing="n.d.", text="d")
    assert table.iloc[0].tolist() == [1.234, pd.Timestamp("2025-04-03"), 1, "1"]
    assert read(content, decimal=".", dates="mdy", text=["c"]).iloc[0, 1].month == 3
    assert list(read("1,2\n3,4\n", header=False)) == ["column 1", "column 2"]


@pytest.mark.parametrize(
    "names", ["id,0,1,2", "id,10,20,30", "id,400,412,450", "id,2024,2020,2010"]
)
def test_numbers_that_are_names(read, names):
    assert list(read(f"{names}\na,1,5,40\nb,30,2,1\n")) == names.split(",")


def test_two_digit_years_do_not_depend_on_today(read):
    years = read("born,n\n13/01/65,1\n14/01/85,2\n15/01/49,3\n16/01/2065,4\n,5\n").born.dt.year
    assert years[:4].tolist() == [1965, 1985, 2049, 2065]


def test_a_last_row_with_only_a_name_is_a_row(read):
    assert len(read("name,2024,2023\nChad,1,2\nWestern Sahara,,\n")) == 2


def test_skipped_lines_and_other_sheets_are_named(read):
    with pytest.warns(UserWarning, match="skipped") as notes:
        read("Title\na,b\n1,2\n3,4\nTotal,6\n")
    assert ["line 2" in str(notes[0].message), "line 5" in str(notes[1].message)] == [True, True]
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as book:
        for name in ("One", "Two"):
            pd.DataFrame({name: ["007"]}).to_excel(book, sheet_name=name, index=False)
    with pytest.warns(UserWarning, match="first sheet"):
        assert list(read(buffer.getvalue())) == ["One"]
    assert read(buffer.getvalue(), sheet="two").Two.tolist() == ["007"]


@pytest.mark.parametrize("pack", [gzip.compress, lambda raw: zipped("[Content_Types].xml", raw)])
def test_a_small_archive_of_something_huge_is_refused(read, monkeypatch, pack):
    monkeypatch.setattr("nearkin.files.formats.sources.UNPACKING_ALLOWANCE", 1 << 20)
    with pytest.raises(ValueError, match="unpacks to more than"):
        read(pack(b"0,0\n" * (1 << 21)))
