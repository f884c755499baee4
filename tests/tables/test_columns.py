"""What is done with each column of a raw table."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from nearkin import Classifier, Lookalikes, Regressor

ROWS = 120
COUNT = np.arange(ROWS)


@pytest.mark.parametrize(
    ("name", "cells", "kind", "note"),
    [
        ("x", COUNT[::-1] + 1, "ignored", "a row number"),
        ("customerId", COUNT * 7919, "ignored", "an identifier"),
        ("x", [f"name {n}" for n in COUNT], "ignored", "nearly unique text"),
        ("x", [7] * ROWS, "ignored", "constant"),
        ("x", [None] * ROWS, "ignored", "constant"),
        ("x", COUNT + 1900, "number", ""),
        ("x", COUNT + 1_700_000_000, "number", ""),
        ("paid", COUNT * 7919, "number", ""),
        ("x", [decimal.Decimal(int(n)) / 4 for n in COUNT], "number", ""),
        ("x", ["?", *map(str, COUNT[1:] / 4)], "number", "'?' taken as missing"),
        ("x", ["007", "010"] * 60, "category", ""),
        ("x", ["1", "2", "3", "4+"] * 30, "category", ""),
        ("x", [True, None, False] * 40, "boolean", ""),
        ("x", pd.date_range("2024", periods=ROWS, tz="Asia/Tokyo"), "date", ""),
        ("x", pd.date_range("2024", periods=ROWS).astype(str), "date", "text read as dates"),
        ("x", [datetime.date(1492, 1, 1 + n % 9) for n in COUNT], "date", ""),
        ("x", [datetime.time(n % 24, 30) for n in COUNT], "time", ""),
        ("x", pd.to_timedelta(COUNT, "h"), "duration", ""),
        ("x", ["Yes", "yes ", "No", "NO"] * 30, "category", "merged 'NO/No', 'Yes/yes '"),
        ("x", ["AA", "Aa", "aa"] * 40, "category", "letter case tells levels apart"),
        ("x", ["AA", "Aa", "BB", "Bb"] * 30, "category", "letter case tells levels apart"),
        ("x", [[1], [2]] * 60, "category", ""),
    ],
)
def test_kinds(rng, name, cells, kind, note):
    frame = pd.DataFrame({name: cells, "other": rng.normal(size=ROWS)})
    model = Lookalikes().fit(frame)
    assert model.columns_.kind[name] == kind
    assert note in model.columns_.note[name]
    assert model.find(frame[3:4], 1)[0].neighbors.to_numpy().tolist() == [[3, 0]]


def test_arrays_and_last_columns_are_kept_and_the_user_overrules():
    assert set(Lookalikes().fit(np.c_[COUNT, np.ones(ROWS)]).columns_.kind) == {"number"}
    frame = pd.DataFrame({"id": COUNT, "zip": COUNT % 3, "size": ["S", "L", "M"] * 40, "one": 1})
    assert Lookalikes().fit(frame[["id", "one"]]).columns_.kind.tolist() == ["number", "ignored"]
    asked = {"id": "number", "zip": "category", "size": ["S", "M", "L"]}
    kinds = Lookalikes(columns=asked).fit(frame).columns_.kind
    assert kinds.tolist() == ["number", "category", "ordered", "ignored"]
    for wrong, message in ({"sise": "number"}, "'sise'"), ({"size": ["S"]}, "outside its order"):
        with pytest.raises(ValueError, match=message):
            Lookalikes(columns=wrong).fit(frame)


def test_queries_match_by_name_and_spelling(homes):
    frame, price = homes
    model, new = Regressor().fit(frame, price), frame[:30]
    untidy = new[new.columns[:1:-1]].assign(town=" " + new.town.str.upper(), extra=1)
    assert_allclose(model.predict(untidy), model.predict(new), rtol=0)
    with pytest.raises(ValueError, match="lacks these training columns: 'town'"):
        model.predict(new.drop(columns="town"))
    with pytest.raises(ValueError, match="'area' has 'big' in row 'h0', which is not a number"):
        model.predict(new.assign(area="big"))
    with pytest.raises(ValueError, match="'area' has 'inf' in row 'h0', which is infinite"):
        model.predict(new.assign(area=np.inf))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_frames_come_back_in_their_own_library_and_types(graded, convert):
    table = convert(graded[0].reset_index(drop=True))
    if isinstance(table, pl.DataFrame):
        table = table.cast({"state": pl.Enum(["poor", "fair", "good"]), "sold": pl.Date})
    model = Classifier().fit(table, graded[1])
    assert_allclose(model.predict_proba(table), Classifier().fit(*graded).predict_proba(graded[0]))
    why = model.explain(table[:1])[0]
    assert {type(each) for each in (why.neighbors, why.contributions, why.rows)} == {type(table)}
    assert why.rows[:1].equals(table[:1])
    assert why.rows.schema == table.schema


def test_bad_targets_are_named(graded):
    frame, labels = graded
    with pytest.raises(ValueError, match=r"missing .* in rows 'h3', 'h4'"):
        Classifier().fit(frame, labels.mask(frame.index.isin(["h3", "h4"])))
    with pytest.raises(ValueError, match="missing"):
        Classifier().fit(frame[:3], ["a", np.nan, "b"])
    with pytest.raises(ValueError, match="Use Regressor"):
        Classifier().fit(frame, frame.noise)
    with pytest.raises(ValueError, match="use Classifier"):
        Regressor().fit(frame, labels)


@pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")
def test_small_and_lopsided_tables(rng, graded):
    frame, labels = graded
    assert set(Classifier().fit(frame, ["a"] * 400).predict(frame)) == {"a"}
    assert set(Regressor().fit(frame, [2.5] * 400).predict(frame)) == {2.5}
    assert Classifier().fit([[0], [1]], [5, 6]).predict([[0.1], [0.9]]).tolist() == [5, 6]
    lone = Classifier().fit(frame, ["lone", *labels[1:]])
    assert lone.predict_proba(frame).shape == (400, 3)
    assert Classifier().fit(np.ones((50, 2)), [0] * 10 + [1] * 40).predict([[1, 1]]) == 1
    assert Regressor().fit(frame[["town"]], frame.town == "Ayr").predict(frame[:9]).round(
        3
    ).tolist() == ((frame.town[:9] == "Ayr").tolist())
    wide, y = rng.normal(size=(60, 5000)), np.arange(60) % 2
    wide[:, 7] += 6 * y
    assert Classifier().fit(wide[:40], y[:40]).score(wide[40:], y[40:]) > 0.9
