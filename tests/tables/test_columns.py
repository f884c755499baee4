"""What is done with each column of a raw table."""

import datetime
import decimal
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from nearkin import Classifier, Imputer, Lookalikes, OutlierDetector, Regressor

ROWS = 120
COUNT = np.arange(ROWS)


@pytest.mark.parametrize(
    ("name", "cells", "kind", "note"),
    [
        ("x", COUNT[::-1] + 1, "ignored", "a row number"),
        ("X", np.r_[3:100:2, 100:240:2, 4], "ignored", "a row number"),
        ("temp", COUNT + 50, "number", ""),
        ("x", COUNT + 50, "number", ""),
        ("dose_mg", COUNT + 1, "number", ""),
        ("record", COUNT + 5000, "ignored", "an identifier"),
        ("customer_id", COUNT // 3, "ignored", "a repeating identifier"),
        ("Patient No", [f"p{n // 6}" for n in COUNT], "ignored", "a repeating identifier"),
        ("patient", COUNT // 3, "ignored", "a repeating identifier"),
        ("IDCustomer", COUNT // 3, "ignored", "a repeating identifier"),
        ("order_id", np.r_[np.nan, COUNT[1:] * 7], "ignored", "an identifier"),
        ("n_trees", COUNT + 1, "number", ""),
        ("x", pd.period_range("2005-01", periods=ROWS, freq="M").astype(str), "date", "text"),
        ("type_id", COUNT % 4, "number", ""),
        ("uv_index", COUNT % 12, "number", ""),
        ("week_number", COUNT % 52, "number", ""),
        ("x", pd.period_range("2005-01", periods=ROWS, freq="M"), "date", ""),
        ("x", pd.period_range("2005Q1", periods=ROWS, freq="Q").astype(object), "date", ""),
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


def test_repeated_rows_do_not_hide_names_and_row_numbers(rng):
    frame = pd.DataFrame({"n": COUNT, "name": [f"n{n}" for n in COUNT], "x": rng.normal(size=ROWS)})
    kinds = Lookalikes().fit(pd.concat([frame] * 3)).columns_.kind
    assert kinds.tolist() == ["ignored", "ignored", "number"]


def great_circle_nearest(stored, asked):
    (a, b), (c, d) = np.radians(stored).T, np.radians(asked).T[:, :, None]
    return (np.sin(a) * np.sin(c) + np.cos(a) * np.cos(c) * np.cos(b - d)).argmax(axis=1)


@pytest.mark.parametrize(
    ("names", "low", "high"),
    [
        (["lat", "lon"], (-90, -180), (90, 180)),
        (["startlat", "StartLongitude_deg"], (60, -170), (61, -20)),
        (["pickup_lat", "pickupLng"], (-20, 175), (-15, 185)),
        (["y", "x"], (52.5, 13.4), (52.5001, 13.401)),
    ],
)
def test_the_nearest_place_is_the_nearest_on_the_globe(rng, names, low, high):
    stored, asked = rng.uniform(low, high, (2, 200, 2))
    expected = great_circle_nearest(stored, asked) if high[0] - low[0] > 0.1 else None
    if expected is None:  # too near for cosines, and flat enough for a plane
        gaps = (stored - asked[:, None]) * [1, np.cos(np.radians(low[0]))]
        expected = (gaps**2).sum(axis=2).argmin(axis=1)
    stored[:, 1] = (stored[:, 1] + 180) % 360 - 180
    columns = {"y": "latitude", "x": "longitude"} if "x" in names else None
    model = Lookalikes(columns=columns).fit(pd.DataFrame(stored, columns=names))
    found = model.find(pd.DataFrame(asked, columns=names), 1)
    assert [why.neighbors.row[0] for why in found] == expected.tolist()
    assert model.columns_.kind.tolist() == ["latitude", "longitude"]


def test_places_across_the_date_line_are_learned_and_filled(rng):
    east = rng.uniform(170, 190, 400)
    frame = pd.DataFrame({"lat": rng.uniform(-20, -10, 400), "lon": (east + 180) % 360 - 180})
    model = Regressor().fit(frame, east)
    asked = pd.DataFrame({"lat": -15, "lon": [179.99, -179.99, 180.01]})
    assert_allclose(model.predict(asked), 180, atol=0.2)
    filled = Imputer().fit(frame.assign(east=east)).transform(asked.assign(lon=np.nan, east=185))
    assert_allclose(filled.lon, -175, atol=0.3)


def test_numbers_that_are_no_place_stay_numbers(rng):
    frame = pd.DataFrame({"lat": rng.uniform(0, 500, 50), "long": rng.uniform(0, 9, 50)})
    assert set(Lookalikes().fit(frame).columns_.kind) == {"number"}
    with pytest.raises(ValueError, match="no place in degrees"):
        Lookalikes(columns={"lat": "latitude", "long": "longitude"}).fit(frame)
    with pytest.raises(ValueError, match='one "longitude" for each'):
        Lookalikes(columns={"long": "latitude"}).fit(frame)


@pytest.mark.parametrize("written", [False, True])
def test_times_with_and_without_a_zone_are_not_mixed(written):
    def frame(times):
        return pd.DataFrame({"at": times.astype(str) if written else times})

    naive = pd.date_range("2024", periods=50, freq="7h")
    zoned = naive.tz_localize("Australia/Brisbane")
    model = Lookalikes().fit(frame(zoned))
    assert model.find(frame(zoned.tz_convert("UTC"))[9:10])[0].neighbors.row[0] == 9
    assert len(model.find(pd.DataFrame({"at": [pd.NaT]}))) == 1
    with pytest.raises(ValueError, match="without a time zone, where others have one"):
        model.find(frame(naive))
    with pytest.raises(ValueError, match="in a time zone, where others have none"):
        Lookalikes().fit(frame(naive)).partial_fit(frame(zoned))
    with pytest.raises(ValueError, match=r"row 0, which is without a time zone"):
        Lookalikes().fit(pd.concat([frame(naive[:1]), frame(zoned)]))


DAYS = pd.to_datetime(["2024-01-01", "2024-06-01"])


@pytest.mark.parametrize(
    "forms",
    [
        [[False, True], [0, 1], [0.0, 1.0], ["FALSE", "true"], pd.array([False, True], "boolean")],
        [[7, 25], ["7", "25"], [7.0, 25.0], [decimal.Decimal("7.00"), decimal.Decimal("25")]],
        [[0.1, 2.7], np.float32([0.1, 2.7]), ["0.1", "2.7"]],
        [DAYS, DAYS.date, DAYS.astype(str)],
    ],
)
@pytest.mark.parametrize("ordered", [False, True])
def test_a_level_matches_across_dtypes(forms, ordered):
    for stored, asked in itertools.product(forms, repeat=2):
        cells = pd.Categorical(stored, stored, ordered=ordered)
        model, new = Lookalikes().fit(pd.DataFrame({"c": cells})), pd.DataFrame({"c": asked})
        assert [why.neighbors.iloc[0].tolist() for why in model.find(new)] == [[0, 0], [1, 0]]
        assert len(model.partial_fit(new[:1]).find(new[:1])[0].rows.c.cat.categories) == 2


def test_two_strings_match_only_by_their_spelling():
    model = Lookalikes().fit(pd.DataFrame({"version": ["1.1", "2.0", "beta"]}))
    assert model.find(pd.DataFrame({"version": ["1.10"]}))[0].neighbors.distance.min() > 0


@pytest.mark.parametrize(("usual", "other"), [(0, 1), (1e6, 1e6 + 1), ("ok", "down"), (None, 3)])
@pytest.mark.parametrize("method", ["distance", "local"])
def test_a_change_in_a_constant_column_is_odd_and_unfamiliar(rng, usual, other, method):
    frame = pd.DataFrame({"load": rng.normal(size=200), "state": usual})
    new = pd.DataFrame({"load": 0.0, "state": [usual, other]})
    model = Regressor().fit(frame, frame.load)
    assert model.is_unfamiliar(new).tolist() == [False, True]
    assert "where it was always" in model.why_unfamiliar(new)[1]
    assert not model.is_unfamiliar(new[["load"]]).any()
    for convert in pd.DataFrame.copy, pd.DataFrame.to_numpy:
        detector = OutlierDetector(method=method).fit(convert(frame))
        assert detector.predict(convert(new)).tolist() == [1, -1]
        why = detector.explain(convert(new))[1]
        assert next(iter(why.differences)) in ("state", 1)
        assert_allclose(why.contributions.sum(axis=1), why.neighbors.distance)


@pytest.mark.parametrize("as_text", [False, True])
def test_an_odd_cell_is_missing_and_unfamiliar_in_any_batch(rng, as_text):
    frame = pd.DataFrame({"n": rng.normal(size=ROWS), "on": pd.date_range("2024", periods=ROWS)})
    model = Regressor().fit(frame.astype(str) if as_text else frame, frame.n)
    new = frame[:40].astype(object)
    new.loc[0, "n"], new.loc[1, "on"] = "none given", "soon"
    expected = model.report(frame[:40].mask(new.isin(["none given", "soon"])))
    pd.testing.assert_frame_equal(model.report(new), expected)
    pd.testing.assert_frame_equal(model.report(new[:1]), expected[:1])
    assert model.why_unfamiliar(new)[0] == "n 'none given' is not among the stored values"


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
