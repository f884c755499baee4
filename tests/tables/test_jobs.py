"""Filling, flagging, finding and auditing."""

import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import Classifier, Imputer, Lookalikes, OutlierDetector, Regressor


@pytest.fixture
def incomplete(rng, homes):
    full = homes[0].assign(price=homes[1].astype("f4"), garden=homes[0].garden.astype("boolean"))
    missing = rng.random(full.shape) < 0.1
    missing[:, :2] = False
    return full, full.mask(missing).astype(full.dtypes)


def test_the_imputer_keeps_types_and_cells_and_fills_with_real_values(incomplete):
    full, frame = incomplete
    before, filled = frame.copy(), Imputer().fit_transform(frame)
    pd.testing.assert_frame_equal(frame, before)
    pd.testing.assert_frame_equal(filled.mask(frame.isna()), frame)
    assert filled.dtypes.equals(frame.dtypes)
    assert filled.notna().all(axis=None)
    assert set(filled.town) == set(full.town)
    assert filled.sold.isin(full.sold).all()
    median_error = (frame.area.fillna(frame.area.median()) - full.area).abs().sum()
    assert (filled.area - full.area).abs().sum() < 0.6 * median_error


def test_the_imputer_on_polars_arrays_and_columns_that_were_whole(incomplete):
    full, frame = incomplete
    table = pl.from_pandas(frame[["area", "rooms", "town", "garden", "sold", "price"]])
    filled = Imputer().fit_transform(table)
    assert filled.schema == table.schema
    assert filled.null_count().sum_horizontal().item() == 0
    model = Imputer().fit(full)
    assert model.transform(full[:40].assign(town=np.nan)).town.isin(full.town).all()
    array = np.array([[1, np.nan, np.nan], [np.nan, 7, np.nan], [1, np.nan, np.nan]], "f4")
    assert_array_equal(
        Imputer().fit_transform(array), np.array([[1, 7, np.nan]] * 3, "f4"), strict=True
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_imputer_under_set_output_keeps_values_under_their_names(library):
    make = {"pandas": pd.DataFrame, "polars": pl.DataFrame}[library]
    train = make({"age": [30.0, 45, 50, 41], "pay": [2100.0, 2900, 4000, 3300], "note": [None] * 4})
    new = make({"pay": [2500.0], "extra": [1], "age": [35.0]})
    with sklearn.config_context(transform_output=library):
        by_default = Imputer().fit(train).transform(new)
    for filled in by_default, Imputer().set_output(transform=library).fit(train).transform(new):
        assert list(filled.columns) == ["age", "pay", "note"]
        assert (filled["age"][0], filled["pay"][0]) == (35, 2500)
    assert list(Imputer().fit(train).transform(new).columns) == ["pay", "extra", "age"]


def test_the_imputer_keeps_ordered_and_sparse_dtypes():
    size, levels = np.linspace(0, 3, 60, endpoint=False), ["low", "mid", "high"]
    grade = pd.Categorical.from_codes(size.astype(int), levels, ordered=True)
    spent = pd.arrays.SparseArray(np.where(size > 1, size, 0).astype("f4"), fill_value=0)
    imputer = Imputer().fit(pd.DataFrame({"size": size, "grade": grade, "spent": spent}))
    new = {
        "size": [0.1, 1.5, 2.9],
        "grade": pd.Categorical(["low", None, "high"], ["low", "high"], ordered=True),
        "spent": pd.array([0, 1.5, np.nan], spent.dtype),
    }
    filled = imputer.transform(pd.DataFrame(new))
    assert (filled.grade.tolist(), filled.grade.dtype) == (levels, grade.dtype)
    assert filled.spent.dtype == spent.dtype
    assert filled.spent[2] == pytest.approx(2.9, abs=0.1)


def test_donors_give_the_filled_value_and_are_not_near_empty(incomplete):
    _, frame = incomplete
    frame.loc["h1", frame.columns.drop(["id", "address", "area"])] = None
    frame.loc["h1", "area"] = 90.0
    model = Imputer().fit(frame)
    filled = model.transform(frame)
    for row in frame.index[frame.area.isna()][:5]:
        donors = model.donors(frame, row, "area")
        assert donors.weight @ donors.adjusted_value == pytest.approx(filled.area[row])
        assert_array_equal(donors.value, frame.area[donors.row])
        assert "h1" not in set(donors.row)
    assert (
        model.donors(frame, "h1", "town").groupby("value").weight.sum().idxmax()
        == filled.town["h1"]
    )
    with pytest.raises(ValueError, match="not one missing cell"):
        model.donors(frame, "h1", "area")


@pytest.mark.parametrize("method", ["distance", "local"])
def test_an_odd_combination_is_flagged_and_named(rng, method):
    size = rng.normal(size=500)
    frame = pd.DataFrame({"height": size, "weight": size + 0.1 * rng.normal(size=500)})
    frame["age"] = rng.random(500)
    frame.loc[:99] = frame.loc[200].to_numpy()
    frame.loc[499] = 2, -2, 0.5
    model = OutlierDetector(method=method).fit(frame)
    assert model.scores_.argmin() == 499
    assert model.predict()[499] == -1
    assert (model.predict() == -1).mean() < 0.06
    assert_allclose(model.score_samples(frame), model.scores_)
    rescaled = OutlierDetector(method=method).fit(frame[::-1] * [1e-9, 1, 1e9])
    assert_allclose(rescaled.scores_[::-1], model.scores_, rtol=1e-6)
    why = model.explain()[499]
    assert set(list(why.differences)[:2]) == {"height", "weight"}
    assert 499 not in set(why.neighbors.row)
    assert repr(why).startswith("An outlier")


@pytest.mark.parametrize("method", ["distance", "local"])
@pytest.mark.parametrize("fares", [[5.0], [5.0, 10, 20]])
@pytest.mark.parametrize("wild", [1, 3])
def test_wild_rows_among_repeated_rows_are_the_outliers(rng, method, fares, wild):
    frame = pd.DataFrame({"fare": rng.choice(fares, 300), "bags": rng.choice(len(fares), 300)})
    frame.iloc[:wild] = [[9000 + 500 * row, 40] for row in range(wild)]
    flags = OutlierDetector(method=method).fit_predict(frame)
    assert np.flatnonzero(flags == -1).tolist() == list(range(wild))


def test_lookalikes_obey_weights_and_filters(homes):
    frame, _ = homes
    only_area = Lookalikes(weights=dict.fromkeys(frame.columns, 0) | {"area": 1}).fit(frame)
    gaps = (frame.area - frame.area["h7"]).abs().drop("h7").sort_values()
    assert list(only_area.find(rows="h7", k=3)[0].neighbors.row) == list(gaps.index[:3])
    wanted = (frame.town == "Bath") & frame.garden
    for where in wanted, {"town": "bath", "garden": True}, lambda t: (t.town == "Bath") & t.garden:
        found = only_area.find(rows=["h7"], k=4, where=where)[0]
        assert list(found.neighbors.row) == list(gaps[wanted].index[:4])
    nothing = only_area.find(frame[:1], where={"town": "Oslo"})[0]
    assert len(nothing.rows) == 0
    assert "this row" in repr(nothing)
    assert len(Lookalikes().fit(frame[:3]).find(k=9)[0].neighbors) == 2


def test_an_audit_finds_flipped_labels_and_duplicates_that_disagree(graded):
    frame, labels = graded
    flipped = labels.where(np.arange(400) % 10 > 0, labels.map({"dear": "cheap", "cheap": "dear"}))
    duplicate = frame[1:2].set_axis(["duplicate"]).assign(id=4999)
    other = pd.Series(["dear" if labels.iloc[1] == "cheap" else "cheap"], ["duplicate"])
    report = Classifier().fit(pd.concat([frame, duplicate]), pd.concat([flipped, other])).audit()
    wrong = report.row.isin(frame.index[::10])
    assert wrong[:40].mean() > 0.7
    assert report.contradicted[:30].all()
    assert report.shapley[wrong].mean() < 0 < report.shapley[~wrong].mean()
    assert set(report.row[report.conflicting_duplicate]) == {"h1", "duplicate"}


def test_an_audit_leaves_a_rows_group_out_of_its_prediction():
    X, y = [[0], [0], [0], [5], [6], [8]], [1, 2, 9, 20, 30, 50]
    model = Regressor(1, weights="uniform", learn=False).fit(X, y, groups=list("aabbcc"))
    assert_allclose(model.audit().sort_values("row").prediction, [9, 9, 1.5, 30, 20, 20])


def test_an_audit_leaves_each_row_out_of_its_own_prediction():
    model = Regressor(2, weights="uniform", learn=False).fit(
        [[0], [0], [0], [5], [6]], [1, 2, 9, 20, 30]
    )
    assert_allclose(model.audit().sort_values("row").prediction, [5.5, 5, 1.5, 17, 12])


@pytest.mark.parametrize("k", [1, 3, 9])
def test_shapley_values_match_full_enumeration(rng, k):
    X, y, tests, truths = rng.random((7, 1)), np.arange(7) % 3, rng.random((4, 1)), [0, 1, 2, 1]

    def worth(rows):
        nearest = (sorted(rows, key=lambda row: abs(X[row, 0] - test))[:k] for (test,) in tests)
        return np.mean(
            [sum(y[near] == truth) / k for near, truth in zip(nearest, truths, strict=True)]
        )

    expected = np.zeros(7)
    for row, size in itertools.product(range(7), range(7)):
        for others in itertools.combinations(set(range(7)) - {row}, size):
            expected[row] += (worth([*others, row]) - worth(others)) / (7 * math.comb(6, size))
    report = Classifier(learn=False).fit(X, y).audit(tests, truths, k)
    assert_allclose(report.sort_values("row").shapley, expected, atol=1e-12)
