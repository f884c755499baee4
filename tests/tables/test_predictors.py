"""The table models learn, stay stable, explain themselves and know their limits."""

import io
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin import Classifier, Regressor, UnfamiliarWarning


def test_learning_finds_the_columns_that_matter(homes):
    frame, price = homes
    learned, plain = (Regressor(learn=each).fit(frame[:300], price[:300]) for each in (True, False))
    errors = [(each.predict(frame[300:]) - price[300:]).std() for each in (learned, plain)]
    assert errors[0] < min(12, errors[1] / 2)
    importances = pd.Series(learned.feature_importances_, frame.columns)
    assert set(importances.nlargest(2).index) == {"area", "town"}
    assert (importances.sum(), importances.id) == (pytest.approx(1), 0)
    assert learned.sweep_[learned.k_] == pytest.approx(learned.sweep_.min(), rel=1e-4)


def test_the_time_between_two_dates_is_learned(rng):
    start = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 9000, 400), "D")
    days = rng.integers(1, 30, 400)
    frame = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(days, "D")})
    assert Regressor().fit(frame[:300], days[:300]).score(frame[300:], days[300:]) > 0.99


@pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")
@pytest.mark.parametrize("learn", [True, False])
def test_order_names_units_and_threads_change_nothing(rng, learn):
    X = rng.integers(0, 4, (500, 4)) * 1.0
    y = (X[:, 0] + X[:, 1] + rng.integers(0, 3, 500)) // 3
    expected, order = Classifier(learn=learn).fit(X, y).predict_proba(X + 0.25), np.argsort(y)
    units = [0.37, 1e6, 1, 1e-9]
    model = Classifier(learn=learn, n_jobs=1).fit(X[order, ::-1] * units, -y[order])
    assert_allclose(model.predict_proba((X + 0.25)[:, ::-1] * units)[:, ::-1], expected, atol=1e-4)


def test_rows_tied_at_the_edge_share_the_last_places():
    X, y = [[0]] + [[1]] * 3000 + [[-1]] * 1000 + [[9]], [8.0] + [0] * 3000 + [4] * 1000 + [99]
    model = Regressor(3, weights="uniform", learn=False).fit(X, y)
    assert len(model.state_.training_set.index) == 4
    assert_allclose(model.predict([[0]]), (8 + 2 * 1) / 3)
    corners = np.r_[np.eye(30), -np.eye(30)]
    model = Regressor(2, weights="uniform", learn=False).fit(corners, np.arange(60.0))
    assert_allclose(model.predict(np.zeros((1, 30))), 29.5)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_without_learning_it_is_the_textbook_model(rng, metric, weights):
    X, y = rng.normal(size=(200, 3)) * [1, 50, 1e4], rng.normal(size=200)
    theirs = make_pipeline(StandardScaler(), KNeighborsRegressor(7, weights=weights, metric=metric))
    ours = Regressor(7, weights=weights, metric=metric, learn=False)
    assert_allclose(*(each.fit(X, y).predict(X * 0.9) for each in (ours, theirs)))


def test_embeddings_keep_a_plain_distance(rng):
    centres, y = rng.normal(size=(60, 128)), np.arange(600) % 60
    X = (centres[y] + 1.6 * rng.normal(size=(600, 128))) * rng.uniform(0.3, 3, (600, 1))
    model = Classifier().fit(X, y)
    assert (model.learned_, model.metric_) == (False, "cosine")


@pytest.mark.parametrize("options", [{}, {"metric": "manhattan"}, {"weights": "triangular"}])
def test_an_explanation_is_the_prediction(rng, homes, graded, options):
    frame, price = (pd.concat([part, part[:50]], ignore_index=True) for part in homes)
    frame, new, weights = frame.drop(columns="id"), frame[40:60], rng.random(450)
    price += rng.normal(size=450)
    model = Regressor(**options).fit(frame, price, weights)
    for why, value in zip(model.explain(new), model.predict(new), strict=True):
        assert why.neighbors.weight @ why.neighbors.adjusted_target == pytest.approx(value)
        assert why.neighbors.adjusted_target.between(price.min(), price.max()).all()
        assert_allclose(why.contributions.sum(axis=1), why.neighbors.distance)
        assert why.neighbors.distance[0] == 0
        pd.testing.assert_frame_equal(why.rows, frame.loc[why.neighbors.row])
    model = Classifier(class_weight="balanced", **options).fit(frame, price // 100, weights)
    for why, probabilities in zip(model.explain(new), model.predict_proba(new), strict=True):
        votes = why.neighbors.groupby("target").weight.sum().reindex(model.classes_, fill_value=0)
        assert_allclose(votes + why.prior, probabilities, atol=1e-12)
        assert probabilities.min() > 0
        assert why.prediction == model.classes_[probabilities.argmax()]


def test_an_explanation_is_short_and_keeps_text_as_text(graded):
    frame, labels = graded
    frame = frame.assign(id="<b>\x1b[2J" + frame.address)
    why = Classifier().fit(frame, labels + "<i>\x07").explain(frame[:1].assign(area=1e5))[0]
    text, page = repr(why), why._repr_html_()
    assert len(text.splitlines()) < 13
    assert "Unfamiliar: area 100,000 is above the stored" in text
    assert "\\x1b" in text
    assert not {"\x1b", "\x07"} & set(text)
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "<i>" not in page


def test_unfamiliar_rows_get_a_reason_and_one_warning(rng, homes):
    frame, price = homes
    model = Regressor().fit(frame[:300], price[:300])
    assert model.is_unfamiliar(frame[300:]).mean() < 0.05
    odd = frame[:3].assign(town=["Oslo", "Ayr", "Ayr"], noise=[0, np.nan, 0])
    reasons = model.why_unfamiliar(odd)
    assert reasons[0] == "town 'Oslo' is not among the stored values"
    assert "noise is missing" in reasons[1]
    with pytest.warns(UnfamiliarWarning, match="2 of 3 rows") as caught:
        assert np.isfinite(model.predict(odd)).all()
    assert len(caught) == 1
    angles = rng.uniform(0, 7, 500)
    ring = Regressor().fit(np.c_[np.cos(angles), np.sin(angles)], np.sin(3 * angles))
    assert "nearest stored row" in ring.why_unfamiliar([[0, 0]])[0]


@pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")
def test_learning_does_not_flatter_wide_noise(rng):
    covered, inside, losses = [], [], []
    for _ in range(6):
        X, y = rng.normal(size=(400, 50)), rng.normal(size=400)
        low, high = Regressor().fit(X[:80], y[:80]).predict_interval(X[80:], 0.8).T
        inside.append(np.mean((low <= y[80:]) & (y[80:] <= high)))
        labels = rng.integers(0, 3, 400)
        model = Classifier().fit(X[:80], labels[:80])
        covered.append(model.predict_set(X[80:], 0.8)[np.arange(320), labels[80:]].mean())
        losses.append(model.sweep_[model.k_])
    assert min(np.mean(covered), np.mean(inside)) > 0.76
    assert np.mean(losses) > np.log(3) - 0.04


def test_intervals_follow_the_local_spread(rng):
    X = rng.random((3000, 2))
    y = X[:, 1] + rng.normal(size=3000) * (0.02 + X[:, 0])
    low, high = Regressor().fit(X[:1500], y[:1500]).predict_interval(X[1500:], 0.9).T
    assert 0.87 < np.mean((low <= y[1500:]) & (y[1500:] <= high)) < 0.94
    assert np.corrcoef(high - low, X[1500:, 0])[0, 1] > 0.6
    assert np.isinf(Regressor().fit(X[:5], y[:5]).predict_interval(X[:1], 0.9)).all()


def test_rows_of_one_patient_are_held_out_together(rng):
    patients = np.arange(80).repeat(6)
    X = rng.normal(size=(80, 5))[patients] + 0.01 * rng.normal(size=(480, 5))
    y = rng.integers(0, 2, 80)[patients]
    assert Classifier().fit(X, y).sweep_.min() < 0.1
    assert Classifier().fit(X, y, groups=patients).sweep_.min() > 0.6


def test_weight_zero_removes_a_row(rng, graded):
    frame, labels = graded
    kept = rng.random(400) < 0.8
    weighted, cut = (
        Classifier().fit(frame, labels, kept),
        Classifier().fit(frame[kept], labels[kept]),
    )
    assert_array_equal(weighted.predict_proba(frame), cut.predict_proba(frame))


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(graded, monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("nearkin.table.progress._DELAY", 0)
    Classifier().fit(*graded)
    assert ("Learning the distance" in stream.getvalue()) == terminal
