"""What a column's cells mean: no value changes by a guess, or because of the cells around it."""

import datetime
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from sheets import xlsx_bytes

from nearkin import read_table

pytestmark = pytest.mark.filterwarnings("ignore:.*read as text")


def text_of(sep=",", **columns):
    return pd.DataFrame(columns | {"other": "x"}).to_csv(index=False, sep=sep)


def seconds(*values):
    return [pd.Timedelta(seconds=each) for each in values]


@pytest.mark.parametrize(
    "cells",
    [
        ["01E2", "02E1", "10E1"],
        ["10E1", "12E3", "4410"],
        ["10.20.300", "10.21.300"],
        ["10.200.300", "10.201.300"],
        ["192.168.101.201", "192.168.120.150"],
        ["12A", "14A", "9A"],
        ["1st", "21st"],
        ["1935-", "1940-"],
        ["(1)", "(2)"],
        ["008.45", "250.01"],
        ["+4915112345678", "+4915112345679"],
        ["1.2.10", "1.3.11"],
        ["12-34-56", "20-45-77"],
        ["2010-11", "2011-12"],
        ["Na", "K", "Ca"],
        ["Nan", "Nat", "Null", "none", "-"],
        ["1", "none", "2", "3"],
        ["45:10", "1:02:30"],
        ["19:30", "1:02:30"],
        ["AUD-001", "NOK-2"],
        ["EUR001", "EUR002"],
        ["2024-01-15 10:00-11:00"],
    ],
    ids=lambda cells: cells[0],
)
def test_codes_and_words_stay_as_they_are(read, cells):
    table = read(text_of(a=cells, load=["1.125"] * len(cells)))
    assert table.a.tolist() == cells
    assert table.load.tolist() == [1.125] * len(cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["60%"], [0.6]),
        (["60%", "2%", "45.1 %", "1e-03%"], [0.6, 0.02, 0.451, 1e-5]),
        (["1e5", "2E+03", "1.5e3"], [1e5, 2e3, 1500]),
        (["1.5", "60200000000000000000000", "inf"], [1.5, 6.02e22, np.inf]),
        (["1.234.567", "950"], [1234567, 950]),
        (["kr. 12,5", "-7,5 kr.", "kr. 3"], [12.5, -7.5, 3]),
        (["$(1,200.50)", "$-3", "$ .5"], [-1200.5, -3, 0.5]),
        (["36 months", "60 months", "12"], [36, 60, 12]),
        (["1 day", "2 days", "3 days"], [1, 2, 3]),
        (["€5", "7 EUR", "€ -"], [5, 7, 0]),
        (["12/31/9999", "01/15/2024"], ["9999-12-31", "2024-01-15"]),
        (["1", ":", "***", "Na", "2"], [1, np.nan, np.nan, np.nan, 2]),
        (["1:26.572", "1:27", "59.5"], seconds(86.572, 87, 59.5)),
        (["100:00:00", "1:27", "-0:30"], seconds(360_000, 5220, -1800)),
        (["12:05 AM", "12:05 pm", "9:05:01 PM"], seconds(300, 43_500, 75_901)),
        (
            ["2 days 04:00:00", "1 day, 0:00:01", "-1 days +23:00:00"],
            seconds(187_200, 86_401, -3600),
        ),
        (["9999-12-31", "2024-02-29T10"], ["9999-12-31", "2024-02-29 10:00"]),
        (["Mon, 15 Jan 2024 9:05 pm", "3rd Sept. 99"], ["2024-01-15 21:05", "1999-09-03"]),
        (["15JAN2024", "March 2nd, 2024"], ["2024-01-15", "2024-03-02"]),
        (["13/01/2024 10:00+02", "1/2/2024 0:00Z"], ["2024-01-13 08:00Z", "2024-02-01 00:00Z"]),
    ],
    ids=lambda cells: str(cells[0]),
)
def test_values_as_people_write_them(read, cells, expected):
    expected = [pd.Timestamp(each) if isinstance(each, str) else each for each in expected]
    found = read(text_of(a=cells)).a.tolist()
    assert [None if pd.isna(each) else each for each in found] == [
        None if pd.isna(each) else each for each in expected
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": ["45", "50%"]}, "line 2, column 'a': '45' has no % sign"),
        ({"a": ["1.125", "2.250"], "picked": ["1,2", "3"]}, "'1.125' may have a decimal mark"),
        ({"a": ["1.125"] * 30 + ["3,5"]}, "'1.125' may have a decimal mark"),
        ({"a": ["1.200 €", "950 €"]}, "'1.200 €' may have a decimal mark"),
        ({"a": ["98/01/15", "01/03/05"]}, "line 2, .* --dates ymd"),
        ({"a": ["5 kg"] * 30 + ["5 lb"]}, "line 32, .* another unit"),
        ({"a": ["3"] * 30 + ["none"]}, "line 32, .* 'none' is not a number"),
        ({"a": ["31/02/2024"]}, "no date in the calendar"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_doubt_or_a_contradiction_is_named(read, columns, message):
    with pytest.raises(ValueError, match=message):
        read(text_of(**columns))


def test_one_column_settles_another_only_beyond_doubt(read):
    assert read(text_of(";", a=["1.125"], b=["2,5"])).a[0] == 1125
    assert read(text_of("\t", a=["1.125"], b=["1.234,5"])).a[0] == 1125
    assert read(text_of(a=["1,125"], b=["2.5"])).a[0] == 1125
    assert read(text_of(";", a=["10.200.300"], b=["2,5"])).a[0] == 10_200_300
    assert read(text_of(a=["01/02/2024"], b=["01/13/2024"])).a[0] == pd.Timestamp("2024-01-02")
    assert read(text_of(a=["01/03/05"]), dates="ymd").a[0] == pd.Timestamp("2001-03-05")


def test_number_overrules_what_looks_like_codes_or_is_declared_as_text(read):
    table = read(text_of(a=["007", "012"], b=["12A", "9A"]), number=["a"])
    assert table.to_dict("list") == {"a": [7, 12], "b": ["12A", "9A"], "other": ["x", "x"]}
    assert read('{"a": "1.5"}\n{"a": "NA"}', number="a").a.fillna(0).tolist() == [1.5, 0]


def columnar(table, write=parquet.write_table):
    buffer = pa.BufferOutputStream()
    write(pa.table(table), buffer)
    return buffer.getvalue().to_pybytes()


DAYS = [datetime.datetime(2024, 1, 5), datetime.datetime(1900, 3, 1), datetime.datetime(2024, 1, 6)]
SENTINELS = {"rain": [1.5, -99.9, 2.5], "n": [1, -999, 3], "day": DAYS, "site": ["a", "n.d.", "c"]}
RECORDS = pd.DataFrame(SENTINELS).astype({"day": str}).to_dict("records")


@pytest.mark.parametrize(
    "content",
    [
        "rain;n;day;site\n1,5;1;5.1.2024;a\n-99,90;-999;1.3.1900;N.D.\n2,5;3;6.1.2024;c\n",
        xlsx_bytes([list(SENTINELS), *zip(*SENTINELS.values(), strict=True)]),
        columnar(SENTINELS | {"rain": pa.array(SENTINELS["rain"], pa.float32())}),
        columnar(SENTINELS | {"site": pa.array(SENTINELS["site"]).dictionary_encode()}),
        json.dumps(RECORDS),
    ],
    ids=["CSV", "xlsx", "float32", "categorical", "JSON"],
)
def test_missing_works_by_value_in_every_format(read, content):
    table = read(content, missing=[-99.9, "-999.0", "1900-03-01", "n.d."], dates="dmy")
    assert table.isna().to_numpy().tolist() == [[False] * 4, [True] * 4, [False] * 4]


def test_a_missing_zero_is_not_false(read):
    for content in "n,ok\n0,false\n1,true\n", columnar({"n": [0, 1], "ok": [False, True]}):
        table = read(content, missing=0)
        assert (table.n.isna().tolist(), table.ok.tolist()) == ([True, False], [False, True])


TYPED = {
    "zip": ["10001", "94107", None],
    "version": ["1.1", "1.10", " 2"],
    "word": ["NA", "null", ""],
    "unsure": ["01/02/2024", "03/04/2024", None],
    "day": ["2024-01-02", None, "2024-03-04"],
    "big": [2**60 + 1, None, 3],
    "vector": [[0.5, 1.5], [2.5], None],
}


@pytest.mark.parametrize("form", ["Parquet", "Feather", "polars", "JSON"])
def test_typed_formats_keep_their_types(read, form, tmp_path):
    pl.DataFrame(TYPED).write_ipc(tmp_path / "views")
    rows = [dict(zip(TYPED, row, strict=True)) for row in zip(*TYPED.values(), strict=True)]
    content = {
        "Parquet": columnar(TYPED),
        "Feather": columnar(TYPED, feather.write_feather),
        "polars": (tmp_path / "views").read_bytes(),
        "JSON": json.dumps(rows, indent=2),
    }
    table = read(content[form])
    for name in "zip", "version", "word", "unsure", "big":
        assert table[name].astype(object).where(table[name].notna(), None).tolist() == TYPED[name]
    assert table.day[2] == pd.Timestamp("2024-03-04")
    assert table.vector[0].tolist() == [0.5, 1.5]


def test_decimals_and_times_become_numbers_and_durations(read):
    table = read(columnar({"price": [Decimal("19.99")], "at": [datetime.time(9, 30)]}))
    assert table.iloc[0].tolist() == [19.99, pd.Timedelta(hours=9.5)]


def test_identifiers_periods_and_an_index_from_pandas_are_kept(read):
    months = pd.period_range("2020-01", periods=2, freq="M")
    frame = pd.DataFrame({"id": [Decimal(10**20), Decimal(10**20 + 1)], "month": months})
    table = read(frame.set_axis(pd.RangeIndex(1990, 1992, name="year")).to_parquet())
    assert table.id.tolist() == [str(10**20), str(10**20 + 1)]
    assert (table.month.tolist(), table.year.tolist()) == (list(months), [1990, 1991])
    assert read(frame.set_axis(["a", "b"]).to_parquet())["Unnamed: 0"].tolist() == ["a", "b"]
    assert list(read(frame.set_axis([7, 3]).to_parquet())) == ["id", "month"]


def test_a_sheet_keeps_its_types_and_reads_numbers_stored_as_text(read):
    rows = [["x", "stored", "version", "code", "took", "born", "zip"]]
    rows += [[6.02e23, "1.5", "1.1", 7, datetime.timedelta(hours=50), DAYS[0], 90210]]
    rows += [[1.125, 2, "1.10", "A7", datetime.time(3), datetime.datetime(1850, 6, 1), "00501"]]
    rows += [["n/a", "3,000.5", "2", "B", "1:30:00", "2024-01-06", 10001]]
    table = read(xlsx_bytes(rows))
    assert table.x.fillna(0).tolist() == [6.02e23, 1.125, 0]
    assert table.stored.tolist() == [1.5, 2, 3000.5]
    assert table.version.tolist() == ["1.1", "1.10", "2"]
    assert table.code.tolist() == ["7", "A7", "B"]
    assert table.took.tolist() == seconds(180_000, 10_800, 5400)
    assert table.born.dt.year.tolist() == [2024, 1850, 2024]
    assert table.zip.tolist() == ["90210", "00501", "10001"]


def test_a_long_file_is_judged_by_all_its_rows(tmp_path):
    rows = 150_000
    cells = {"code": ["7"] * rows + ["007"], "day": ["01/02/2024"] * rows + ["01/13/2024"]}
    (tmp_path / "long.csv").write_text(text_of(**cells, note=["a"] * rows + ["é"]), "utf-8")
    table = read_table(tmp_path / "long.csv")
    assert table.iloc[0].tolist() == ["7", pd.Timestamp("2024-01-02"), "a", "x"]
    assert table.note[rows] == "é"
