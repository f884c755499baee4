"""NEW is read under the model's schema, and its cells are written back as they came."""

import datetime
import json
import random
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from sheets import xlsx_bytes

import nearkin


def put(name, header, rows, sep=","):
    pd.DataFrame(list(rows), columns=header.split(",")).to_csv(name, index=False, sep=sep)


def fit(run, spell, *options, sep=","):
    """Fit the number 0 to 59 from one column, whose cells spell it."""
    put("t.csv", "x,y", ((spell(n), n) for n in range(60)), sep)
    run("fit t.csv --target y -o m.nearkin", *options)


def predicted(run, *cells, sep=","):
    put("n.csv", "x,other", ((cell, "a") for cell in cells), sep)
    return run("predict m.nearkin n.csv").frame().prediction.astype(float).tolist()


def day_first(n):
    return (pd.Timestamp("2024-01-01") + pd.Timedelta(days=3 * n)).strftime("%d/%m/%Y")


@pytest.mark.parametrize(
    ("spell", "cells", "expected"),
    [
        (lambda n: f"{n}%", ["50%", "0.1"], [50, 10]),
        (lambda n: n / 100, ["50%"], [50]),
        (lambda n: 100 * n, ["$5000"], [50]),
        (lambda n: f"{n + 1}.000,5", ["51.000"], [50]),
        (lambda n: n + 0.5, ["50,5"], [50]),
        (day_first, ["01/04/2024", "2024-01-31"], [30, 10]),
        (lambda n: f"1:{n:02}.5", ["1:50"], [50]),
    ],
)
def test_a_cell_means_what_it_did_in_training(run, spell, cells, expected):
    fit(run, spell)
    assert predicted(run, *cells) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("spell", "cells", "message"),
    [
        (lambda n: f"${n}", ["$5", "¥400"], "line 3, column 'x': '¥400' is in another currency"),
        (lambda n: f"{n} kg", ["5 lb"], "line 2, column 'x': '5 lb' has another unit"),
        (lambda n: f"{n}%", ["50"], "line 2, column 'x': '50' has no % sign"),
        (lambda n: n, ["50%"], "line 2, column 'x': '50%' has another unit"),
        (lambda n: f"{n},5", ["1.125"], "line 2, column 'x': '1.125' may have a decimal mark"),
        (day_first, ["01/02/2024", "01/13/2024"], "line 3, .* does not fit the order dmy"),
    ],
)
def test_a_contradiction_is_an_error_with_its_line(run, spell, cells, message):
    fit(run, spell)
    put("n.csv", "x,other", ((cell, "a") for cell in cells))
    assert pd.Series([run("predict m.nearkin n.csv", code=1).err]).str.contains(message)[0]


def test_the_model_keeps_missing_values_and_reads_a_frame_under_its_schema(run):
    fit(run, lambda n: -99 if n % 10 == 9 else f"{n},5 €", "--missing -99", sep=";")
    assert predicted(run, "-99.0") == predicted(run, "")
    model = nearkin.load("m.nearkin")
    assert model.predict(pd.DataFrame({"x": ["20,5 €"]})) == model.predict(
        pd.DataFrame({"x": [20.5]})
    )


def test_a_percent_cell_of_a_sheet_is_the_percentage_of_a_csv(run):
    fit(run, lambda n: f"{n}%")
    Path("n.xlsx").write_bytes(xlsx_bytes([["x"], [0.5]]))
    assert [float(run("predict m.nearkin n.xlsx").frame().prediction[0])] == predicted(run, "50%")


def random_new_rows(rng, rows):
    """Return columns in which only a few cells show the conventions."""
    days = [pd.Timestamp(2024, rng.randrange(1, 13), rng.randrange(1, 13)) for _ in range(rows)]
    days[rng.randrange(rows)] = pd.Timestamp("2024-03-25")
    sizes = [f"{rng.randrange(1, 9)},{rng.randrange(100, 999)}" for _ in range(rows)]
    sizes[rng.randrange(rows)] = rng.choice(["7,5", "1,200.5"])
    form = rng.choice(["%d/%m/%Y", "%m/%d/%Y"])
    return {
        "size": sizes,
        "day": [day.strftime(form) for day in days],
        "rate": [rng.choice(["2%", "60%", "0.3", ""]) for _ in range(rows)],
        "code": [rng.choice(["7", "007", "NA", "Total"]) for _ in range(rows)],
        "extra": [rng.choice([1, 2.5, "a\nb", None]) for _ in range(rows)],
    }


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
def test_any_split_into_blocks_gives_the_same_predictions(run, monkeypatch, suffix):
    rng = np.random.default_rng(0)
    train = {
        "size": rng.integers(0, 9000, 80),
        "day": pd.date_range("2024", periods=80, freq="4D"),
        "rate": rng.random(80),
        "code": rng.choice(["7", "007", "Total"], 80),
    }
    y = train["size"] / 9000 + train["rate"] + np.arange(80) / 80
    pd.DataFrame(train | {"y": y}).to_csv("t.csv", index=False)
    run("fit t.csv --target y -o m.nearkin")
    for seed in range(4):
        rng = random.Random(seed)
        new = pd.DataFrame(random_new_rows(rng, 45))
        {
            "csv": lambda path, new=new: new.to_csv(path, index=False),
            "jsonl": lambda path, new=new: new.to_json(path, orient="records", lines=True),
            "parquet": lambda path, new=new: new.astype(str).to_parquet(path, row_group_size=7),
            "xlsx": lambda path, new=new: new.to_excel(path, index=False, engine="openpyxl"),
        }[suffix](f"n.{suffix}")
        expected = run(f"predict m.nearkin n.{suffix}")
        assert len(expected.frame()) == 45
        for size in 1, rng.randrange(2, 44):
            with monkeypatch.context() as patch:
                patch.setattr("nearkin.files.tables._BLOCK_CELLS", 1)
                patch.setattr("nearkin.files.tables._FEWEST_BLOCK_ROWS", size)
                patch.setattr("nearkin.files.formats.records._BLOCK_RECORDS", size + 1)
                assert run(f"predict m.nearkin n.{suffix}").out == expected.out
                run(f"predict m.nearkin n.{suffix} -o out.parquet")
            predictions = expected.frame().prediction.map(float).tolist()
            assert pd.read_parquet("out.parquet").prediction.tolist() == predictions


def test_predict_answers_every_row_and_later_keys_get_a_column(run, monkeypatch):
    fit(run, lambda n: n)
    Path("n.csv").write_text("name,x\nShell,20\nBP,30\nTotal,50\n")
    assert run("predict m.nearkin n.csv").frame().name.tolist() == ["Shell", "BP", "Total"]
    Path("n.csv").write_text("name,x\nShell,20\nBP,30\n\nEni,\nOMV,\n")
    assert len(run("predict m.nearkin n.csv").frame()) == 4
    Path("n.csv").write_text("name,x\n")
    assert run("predict m.nearkin n.csv").out == "name,x,prediction,low,high,unfamiliar\n"
    monkeypatch.setattr("nearkin.files.formats.records._BLOCK_RECORDS", 1)
    Path("n.jsonl").write_text('{"x": 1}\n{}\n{"x": 2, "late": {"a": [1]}}\n')
    rows = map(json.loads, run("predict m.nearkin n.jsonl --json").out.splitlines())
    assert [row["late"] for row in rows] == [None, None, {"a": [1]}]


PASSED = pa.table(
    {
        "x": pa.array([3.5, None, 20, 30], pa.float32()),
        "vector": [np.arange(1500) / 7] * 3 + [None],
        "day": [datetime.date(2024, 5, 6)] * 4,
        "at": pa.array([1_700_000_000_123_456_789] * 4, pa.timestamp("ns", "Asia/Tokyo")),
        "took": [datetime.timedelta(hours=100)] * 4,
        "price": [Decimal("1.10")] * 4,
        "big": pa.array([2**63 + 1, None, 1, 2], pa.uint64()),
        "zip": ["10001", "NA", "", " 7"],
        "size": pa.DictionaryArray.from_arrays([0, 1, 0, 1], ["S", "L"], ordered=True),
        "blob": [b"\xff"] * 4,
        "nested": [{"a": 1, "b": ["x"]}] * 4,
    }
)


@pytest.mark.parametrize("command", ["predict m.nearkin", "impute", "outliers", "similar -k 1"])
def test_typed_columns_pass_through_unchanged(run, command):
    fit(run, lambda n: n)
    parquet.write_table(PASSED, "n.parquet")
    given = parquet.read_table("n.parquet")
    for suffix, load in ("parquet", parquet.read_table), ("feather", feather.read_table):
        run(f"{command} n.parquet -o out.{suffix}")
        found = load(f"out.{suffix}")
        rows = np.array(found["row"]) - 1 if "row" in found.column_names else np.arange(4)
        for name in given.column_names:
            assert found[name].type == given[name].type
            for old, new in zip(given[name].take(rows), found[name], strict=True):
                assert old == new or (command == "impute" and not old.is_valid)


def test_typed_columns_are_whole_in_formats_that_lack_their_types(run):
    fit(run, lambda n: n)
    parquet.write_table(PASSED, "n.parquet")
    row = run("predict m.nearkin n.parquet").frame().iloc[0]
    assert json.loads(row.vector) == PASSED["vector"][0].as_py()
    assert row[["day", "took", "price"]].tolist() == ["2024-05-06", "100:00:00", "1.10"]
    assert row["at"] == "2023-11-15 07:13:20.123456789+09:00"
    record = json.loads(run("predict m.nearkin n.parquet --json").out.splitlines()[0])
    assert (record["big"], record["nested"]) == (2**63 + 1, {"a": 1, "b": ["x"]})
    parquet.write_table(PASSED.drop_columns("vector"), "n.parquet")
    run("predict m.nearkin n.parquet -o out.xlsx")
    cells = dict(zip(*list(openpyxl.load_workbook("out.xlsx").active.values)[:2], strict=True))
    assert (cells["zip"], cells["big"], cells["price"]) == ("10001", str(2**63 + 1), 1.1)
    assert (cells["day"].day, cells["took"]) == (6, datetime.timedelta(hours=100))


def test_impute_fills_only_missing_cells_and_spells_them_as_the_column_does(run):
    rows = [[f"{n},5%", f"{n * 3} €", "Na" if n % 2 else "K", n % 5 or "none"] for n in range(60)]
    rows[7][0], rows[9][1] = "", "-"
    put("t.csv", "rate,price,ion,children", rows, ";")
    found = run("impute t.csv").frame().to_numpy().tolist()
    assert float(found[7][0].removesuffix("%").replace(",", ".")) == pytest.approx(7.5, abs=3)
    assert int(found[9][1].removesuffix(" €")) == pytest.approx(27, abs=9)
    found[7][0], found[9][1] = "", "-"
    assert found == [list(map(str, row)) for row in rows]


def test_strings_of_digits_in_parquet_are_levels_or_identifiers(run):
    rows = np.arange(120)
    columns = {"zip": rows % 3 + 10_001, "serial": rows * 7, "customer_id": rows // 4 + 100}
    pd.DataFrame(columns).astype(str).assign(y=rows % 3 * 1.5).to_parquet("t.parquet")
    run("fit t.parquet --target y -o m.nearkin")
    assert nearkin.load("m.nearkin").columns_.kind.tolist() == ["category", "ignored", "groups"]


def test_thousands_keep_their_value_in_every_output(run):
    put("t.csv", "price,size", [["1.200", "3,5"], ["950", "2,5"], ["2.400", "7,5"]] * 4, ";")
    for suffix in "csv", "xlsx", "parquet":
        run(f"outliers t.csv -o out.{suffix}")
        found = nearkin.read_table(f"out.{suffix}")
        assert (set(found.price), set(found["size"])) == ({1200, 950, 2400}, {3.5, 2.5, 7.5})


def test_where_takes_a_cell_as_the_file_writes_it(run):
    put("t.csv", "rate,day", ((f"{n % 3}0%", day_first(n % 20)) for n in range(1, 61)))
    assert set(run("similar t.csv --row 2 --where rate=20%").frame().rate) == {"20%"}
    assert set(run("similar t.csv --row 2 --where day=07/01/2024").frame().day) == {"07/01/2024"}


def test_months_and_periods_are_dates(run):
    table = pd.DataFrame(
        {"month": pd.period_range("2020-01", periods=60, freq="M"), "y": range(60)}
    )
    table.to_csv("t.csv", index=False)
    table.to_parquet("t.parquet")
    for train in "t.csv", "t.parquet":
        run(f"fit {train} --target y -o m.nearkin")
        for new in "t.csv", "t.parquet":
            found = run(f"predict m.nearkin {new}").frame()
            assert found.month[30] == "2022-07"
            assert float(found.prediction[30]) == pytest.approx(30, abs=1)


@pytest.mark.parametrize("copies", [1, 50])  # for Python's engine, and for Arrow's
def test_a_formula_after_any_white_space_stays_text(run, copies):
    fit(run, lambda n: n)
    notes = [f"{space}=1+1" for space in map(chr, range(0x3001)) if space.isspace()] * copies
    pd.DataFrame({"x": 1, "note": notes}).to_parquet("n.parquet")
    assert run("predict m.nearkin n.parquet").frame().note.tolist() == [f"'{n}" for n in notes]
