"""Probabilities, sets, intervals and audits describe new cases, whatever repeats in the table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import Classifier, Regressor
from nearkin.table.columns.duplicates import connected_rows, number_copies
from nearkin.table.columns.kinds import Number

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")


def noisy(rng, rows, levels=None):
    cells = rng.normal(size=(rows, 4)) if levels is None else rng.integers(0, levels, (rows, 4))
    X = pd.DataFrame(cells, columns=list("abcd"))
    return X, (X.a - X.a.mean()) / X.a.std() + rng.normal(size=rows)


def covered(model, X, y):
    low, high = model.predict_interval(X, 0.9).T
    return np.mean((low <= y) & (y <= high))


def overconfidence(model, X, y):
    return model.predict_proba(X).max(axis=1).mean() - model.score(X, y)


@pytest.mark.parametrize("levels", [None, 10])
@pytest.mark.parametrize("repeats", ["twice", "some", "uneven"])
@pytest.mark.parametrize("identifier", [None, "id", "voucher"])
def test_copies_do_not_flatter_a_model(rng, levels, repeats, identifier):
    (X, y), (new, truth) = noisy(rng, 400, levels), noisy(rng, 2000, levels)
    counts = {"twice": 2, "some": 1 + (X.index < 100), "uneven": rng.integers(1, 8, 400)}[repeats]
    X, y = X.loc[X.index.repeat(counts)], y.repeat(counts)
    if identifier:  # a voucher is not known as an identifier, so it is a feature
        X[identifier] = 5000 + np.arange(len(X))
        new[identifier] = rng.choice(X[identifier], len(new))
    # With 400 distinct rows, both figures vary by 0.025 from sample to sample.
    assert covered(Regressor().fit(X, y), new, truth) > 0.82
    assert abs(overconfidence(Classifier().fit(X, y > 0), new, truth > 0)) < 0.09


def test_the_order_of_copies_and_groups_changes_nothing(rng):
    X, y = noisy(rng, 200)
    rows, groups = np.r_[:200, :80], rng.integers(0, 50, 200)
    found = [
        Classifier().fit(X.iloc[each], y.iloc[each] > 0, groups=names[each]).predict_proba(X)
        for each, names in [(rows, groups), (rng.permutation(rows), (-groups).astype(str))]
    ]
    assert_allclose(*found, atol=1e-4)


def copies_among(values, targets=None):
    columns = [Number(position) for position in range(values.shape[1])]
    return len(values) - 1 - number_copies(columns, values * 1.0, targets).max()


@pytest.mark.parametrize(("columns", "levels", "rows"), [(4, 2, 2000), (8, 2, 2000), (3, 10, 3000)])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_rows_that_are_equal_by_chance_are_no_copies(rng, columns, levels, rows, noise):
    X = rng.integers(0, levels, (rows, columns))
    assert copies_among(X, (X.sum(axis=1) + (rng.random(rows) < noise)) % 2) < 0.01 * rows


def test_repeated_measurements_are_no_copies(rng):
    products = rng.integers(0, 200, 2000)
    X = rng.normal(size=(200, 3))[products]
    assert copies_among(X, rng.normal(size=2000)) == copies_among(X, rng.integers(0, 2, 2000)) == 0


def test_a_small_table_of_all_its_cases_is_learned_from_equal_rows(rng):
    X = rng.integers(0, 2, (1500, 5))
    y = X.sum(axis=1) % 2
    assert Classifier().fit(X, y).predict_proba(X)[np.arange(1500), y].min() > 0.95


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(-1, 5), st.integers(-1, 5)), min_size=1, max_size=12))
def test_linking_matches_a_naive_closure(pairs):
    labels = np.array(pairs).T
    together = np.eye(len(pairs), dtype=bool)
    for own in labels:
        together |= (own == own[:, None]) & (own >= 0)
    numbers = connected_rows(list(labels))
    assert_array_equal(numbers == numbers[:, None], np.linalg.matrix_power(together, len(pairs)))


@pytest.fixture
def visits(rng):
    """Six visits by each customer, whose churn is a coin flip that their rows give away."""
    customers = np.arange(200).repeat(6)
    frame = pd.DataFrame({"who": customers + 1000, "age": rng.normal(size=200)[customers]})
    return frame.assign(spend=rng.normal(size=1200)), rng.integers(0, 2, 200)[customers]


def is_honest(model):
    return model.sweep_[model.k_] > 0.65


@pytest.mark.parametrize("text", [False, True])
def test_a_repeating_identifier_gives_the_groups_unless_overruled(visits, text):
    frame, churn = visits[0].rename(columns={"who": "CustomerID"}), visits[1]
    frame["CustomerID"] = "C-" + frame.CustomerID.astype(str) if text else frame.CustomerID
    model = Classifier().fit(frame, churn)
    assert is_honest(model)
    assert model.columns_.kind["CustomerID"] == "groups"
    assert "held out together" in model.columns_.note["CustomerID"]
    assert (model.audit().prediction == model.audit().target).mean() < 0.65
    assert len(model.predict(frame.drop(columns="CustomerID"))) == 1200
    ignoring = Classifier(columns={"CustomerID": "ignored"}).fit(frame, churn)
    assert is_honest(ignoring)
    assert ignoring.columns_.kind["CustomerID"] == "ignored"
    assert not is_honest(Classifier(columns={"CustomerID": "category"}).fit(frame, churn))


@pytest.mark.parametrize("items", [40, 400])
def test_of_two_crossed_identifiers_the_telling_one_gives_the_groups(rng, visits, items):
    frame = (
        visits[0].rename(columns={"who": "user_id"}).assign(item_id=rng.integers(0, items, 1200))
    )
    model = Classifier().fit(frame, visits[1])
    assert model.columns_.kind[["user_id", "item_id"]].tolist() == ["groups", "ignored"]
    assert is_honest(model)


def test_groups_are_a_name_or_an_array_and_last_through_updates(visits, tmp_path):
    frame, churn = visits
    bare, who = frame.drop(columns="who"), frame.who
    expected = Classifier().fit(bare, churn, groups=who)
    assert is_honest(expected)
    Classifier().fit(frame[::2], churn[::2], groups="who").save(tmp_path / "named")
    Classifier().fit(bare[::2], churn[::2], groups=who[::2]).save(tmp_path / "array")
    late, labels = frame[1::2], churn[1::2]
    for model in (
        Classifier().fit(pl.from_pandas(frame), churn, groups="who"),
        Classifier().fit(bare, churn, groups=pl.Series(who.astype(str))),
        Classifier().fit(frame, churn, groups=who.to_numpy()),
        Classifier(columns={"who": "groups"}).fit(frame, churn),
        nearkin.load(tmp_path / "named").partial_fit(late, labels),
        nearkin.load(tmp_path / "array").partial_fit(bare[1::2], labels, groups=late.who * 1.0),
        Classifier().fit(frame[::2], churn[::2]).partial_fit(late, labels, groups="who"),
    ):
        assert_allclose(model.predict_proba(bare), expected.predict_proba(bare), atol=1e-4)


def test_a_model_that_lacks_some_groups_does_not_learn_again(visits):
    bare, churn, who = visits[0].drop(columns="who"), visits[1], visits[0].who
    model = Classifier().fit(bare[:600], churn[:600], groups=who[:600])
    with pytest.warns(UserWarning, match="does not know the groups of all its rows"):
        model.partial_fit(bare[600:], churn[600:])
    assert is_honest(model)
    assert model.n_samples_fit_ == 1200


@pytest.mark.parametrize("flaw", ["blank", "tie"])
def test_an_identifier_with_a_flaw_does_not_hide_copies(rng, flaw):
    (X, y), (new, truth), rows = noisy(rng, 400), noisy(rng, 1000), np.r_[:400, :400]
    loaded = pd.Series(pd.date_range("2024", periods=800, freq="s")).to_numpy(copy=True)
    loaded[0] = np.datetime64("NaT") if flaw == "blank" else loaded[1]
    model = Regressor().fit(X.iloc[rows].assign(loaded=loaded), y.iloc[rows])
    assert covered(model, new.assign(loaded=rng.choice(loaded, 1000)), truth) > 0.82


def test_bad_groups_and_times_are_named(visits):
    frame, churn = visits
    for given_, message in [
        ({"groups": "whom"}, "groups names 'whom'"),
        ({"groups": [1, 2]}, r"groups has shape \(2,\)"),
        ({"groups": np.ones(1200)}, "All rows are in one group"),
        ({"groups": frame.who.mask(frame.index == 3)}, "groups is missing in rows 3"),
        ({"time": ["soon", "late"] * 600}, "must be dates or numbers"),
        ({"time": np.ones(1200)}, "All rows have the same time"),
    ]:
        with pytest.raises(ValueError, match=message):
            Classifier().fit(frame, churn, **given_)
    with pytest.raises(ValueError, match="'spend' is missing in rows 3"):
        Classifier().fit(frame.assign(spend=frame.spend.drop(3)), churn, time="spend")
    with pytest.raises(ValueError, match="time is a number, but the added rows give a date"):
        Classifier().fit(frame, churn, time="spend").partial_fit(frame[:1], [0], time=["2024-05"])
    with pytest.raises(ValueError, match="the added rows need a time too"):
        Classifier().fit(frame, churn, time=frame.spend).partial_fit(frame[:1] + 1, churn[:1])


def walk(rng, rows):
    frame = pd.DataFrame({"on": pd.date_range("2020", periods=rows), "x": rng.normal(size=rows)})
    return frame, frame.x + rng.normal(size=rows).cumsum()


def test_intervals_with_time_hold_for_later_rows(rng):
    with_time, without = [], []
    for _ in range(8):
        X, y = walk(rng, 660)
        with_time.append(covered(Regressor().fit(X[:600], y[:600], time="on"), X[600:], y[600:]))
        without.append(covered(Regressor().fit(X[:600], y[:600]), X[600:], y[600:]))
    assert np.mean(with_time) > 0.8
    assert np.mean(without) < 0.6


@pytest.mark.parametrize("learn", [True, False])
def test_time_is_a_name_or_an_array_and_lasts_through_updates(rng, tmp_path, learn):
    X, y = walk(rng, 300)
    expected = Regressor(learn=learn).fit(X, y, time="on").predict_interval(X)
    Regressor(learn=learn).fit(X[:100], y[:100], time="on").save(tmp_path / "named")
    Regressor(learn=learn).fit(X[:100], y[:100], time=range(100)).save(tmp_path / "array")
    for model in (
        Regressor(learn=learn).fit(X[::-1], y[::-1], time=X.on[::-1].astype(str)),
        nearkin.load(tmp_path / "named").partial_fit(X[100:], y[100:]),
        nearkin.load(tmp_path / "array").partial_fit(X[100:], y[100:], time=range(100, 300)),
    ):
        assert_allclose(model.predict_interval(X), expected, atol=1e-3)


def test_groups_and_time_work_together_on_a_panel(visits):
    frame, churn = visits
    assert is_honest(Classifier().fit(frame, churn, groups="who", time=frame.index % 6))


def rare(rng, rows):
    X = noisy(rng, rows)[0]
    risk = 1 / (1 + np.exp(3.2 - 0.7 * X.a))
    return X, np.where(rng.random(rows) < risk, "bad", np.where(X.b > 0, "good", "fine"))


def test_sets_cover_each_class_and_an_audit_judges_within_each(rng):
    (X, y), (new, truth) = rare(rng, 3000), rare(rng, 6000)
    model = Classifier().fit(X, y)
    sets, report = model.predict_set(new, 0.9), model.audit()
    for number, name in enumerate(model.classes_):
        assert sets[truth == name, number].mean() > 0.83
    assert sets.sum(axis=1).mean() < 2
    assert report.contradicted[report.target == "bad"].mean() < 0.35


def test_many_small_classes_still_get_small_sets(rng):
    centres, y = 3 * rng.normal(size=(60, 8)), np.arange(1800) % 60
    X = centres[y] + rng.normal(size=(1800, 8))
    sets = Classifier().fit(X[:600], y[:600]).predict_set(X[600:], 0.95)
    assert sets[np.arange(1200), y[600:]].mean() > 0.94
    assert sets.sum(axis=1).mean() < 3


@pytest.mark.parametrize("sign", [1, -1])
def test_intervals_keep_the_sign_of_the_target(rng, sign):
    X, y = noisy(rng, 600)
    counts = sign * rng.poisson(np.exp(y / 2 - 1))
    model = Regressor().fit(X, counts)
    assert (sign * model.predict_interval(X)).min() == 0
    assert (sign * model.report(X)[["low", "high"]]).min(axis=None) == 0
    assert Regressor().fit(X, y).predict_interval(X).min() < 0


@pytest.mark.parametrize("columns", [6, 100])
def test_importances_are_what_predictions_depend_on(rng, columns):
    frame = pd.DataFrame(rng.normal(size=(1500, columns))).add_prefix("c")
    frame["flag"] = rng.choice(["no", "yes"], 1500)
    y = 4 * (frame.flag == "yes") + frame.c3
    shares = pd.Series(Regressor().fit(frame, y).feature_importances_, frame.columns)
    assert_allclose(shares[["flag", "c3"]], [0.8, 0.2], atol=0.06)  # their shares of the variance
