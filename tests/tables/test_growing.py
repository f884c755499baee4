"""Table models take and lose rows, and learn again when the new ones call for it."""

import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info

import nearkin
from nearkin import Classifier, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")


def test_a_few_new_rows_classes_and_categories_keep_the_distance(graded):
    frame, labels = graded
    model = Classifier().fit(frame[:300], labels[:300])
    before, first = model.predict_proba(frame), model.explain(frame[:1])[0].neighbors
    more = frame[300:304].assign(town="Oslo", area=[500, 600, 700, 800])
    model.partial_fit(more, ["abroad"] * 4)
    assert list(model.classes_) == ["abroad", "cheap", "dear"]
    assert model.predict(more).tolist() == ["abroad"] * 4
    assert model.predict_set(frame)[:, 0].all()  # nothing has calibrated the new class
    shared = first.merge(model.explain(frame[:1])[0].neighbors, on="row")
    assert_allclose(shared.distance_x, shared.distance_y)
    assert_allclose(model.remove(more.index).predict_proba(frame), before, atol=1e-6)


def test_many_rows_of_a_new_class_give_the_model_that_a_fit_would(graded):
    frame, labels = graded
    frame.iloc[300:, frame.columns.get_loc("town")], labels.iloc[300:] = "Oslo", "abroad"
    model = Classifier().fit(frame[:300], labels[:300]).partial_fit(frame[300:], labels[300:])
    assert (model.predict(frame[300:]) == "abroad").mean() > 0.9
    assert_array_equal(
        model.predict_proba(frame), Classifier().fit(frame, labels).predict_proba(frame)
    )


@pytest.mark.parametrize("batch", [365, 5])
def test_next_years_dates_are_told_apart(rng, batch):
    def days(first, last, rows):
        offsets = np.sort(rng.uniform(first, last, rows))
        dates = pd.Timestamp("2020") + pd.to_timedelta(offsets, "D")
        return pd.DataFrame({"on": dates, "z": rng.normal(size=rows)}), offsets // 90 % 2

    model, (later, labels) = Classifier().fit(*days(0, 1400, 1000)), days(1400, 1765, 100)
    for start in range(0, 100, batch):
        model.partial_fit(later[start : start + batch], labels[start : start + batch])
    assert model.score(*days(1400, 1765, 300)) > 0.9


def test_rows_beyond_the_range_are_told_apart_without_learning_again(rng):
    X = rng.random((2000, 1))
    model = Regressor(1).fit(X, X[:, 0])
    sweep, beyond = model.sweep_, np.array([[-3], [-2], [2], [3], [1e30]])
    model.partial_fit(beyond, np.arange(5.0))
    assert model.sweep_.equals(sweep)
    assert [why.neighbors.row[0] for why in model.explain(beyond * 1.01)] == [*range(2000, 2005)]


@pytest.mark.parametrize("first", [0, "no", np.nan])
@pytest.mark.parametrize("name", ["Regressor", "Lookalikes", "OutlierDetector", "Imputer"])
def test_a_constant_column_counts_once_it_varies(rng, name, first):
    frame = pd.DataFrame({"size": rng.random(303), "promo": first}).astype({"promo": object})
    frame.loc[300:, "promo"] = "yes" if first == "no" else 1
    y = frame["size"] + 100 * (frame.index >= 300)
    model = getattr(nearkin, name)().fit(frame[:300], y[:300]).partial_fit(frame[300:], y[300:])
    assert model.columns_.kind["promo"] != "ignored"
    if name == "Regressor":
        assert_allclose(model.predict(frame.assign(size=0.5)[299:301]), [0.5, 100.5], atol=5)


def test_a_column_that_added_rows_lack_stays_left_out(homes):
    frame, price = homes[0].assign(country="IE"), homes[1]
    bare = frame.drop(columns=["id", "address", "country"])
    model = Regressor().fit(frame[:100], price[:100]).partial_fit(bare[100:], price[100:])
    assert set(model.columns_.query("kind == 'ignored'").index) == {"id", "address", "country"}
    assert model.score(bare, price) > 0.95


def test_a_model_that_starts_too_small_to_learn_does_later(homes):
    frame, price = homes
    model = Regressor()
    for start in range(0, 100, 10):
        model.partial_fit(frame[start : start + 10], price[start : start + 10])
    assert model.learned_


def test_adding_the_same_rows_again_is_said(rng, graded):
    frame, labels = graded
    model = Classifier().fit(frame[:300], labels[:300])
    with pytest.warns(UserWarning, match="2 of the 12 added rows repeat stored rows"):
        model.partial_fit(frame[298:310].assign(id=range(12)), labels[298:310])
    few, y = rng.integers(0, 2, (600, 3)), rng.integers(0, 2, 600)
    model = Classifier().fit(few[:500], y[:500]).partial_fit(few[500:], y[500:])
    with pytest.warns(UserWarning, match="100 of the 100 added rows"):
        model.partial_fit(few[500:], y[500:])


def test_updates_from_several_threads_all_take_effect(rng):
    X, model = rng.random((400, 2)), Regressor()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda part: model.partial_fit(part, part[:, 0]), np.split(X, 8)))
    assert model.n_samples_fit_ == 400


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_an_update_can_update(rng):
    X = rng.random((60, 2))
    model, inside, done = nearkin.Lookalikes().fit(X[:50]), threading.Event(), threading.Event()

    def slow_labels():
        inside.set()
        done.wait()
        yield 0

    updater = threading.Thread(target=model.remove, args=[slow_labels()])
    updater.start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: print(model.partial_fit(X[50:]).find(X[:1])[0]), daemon=True
    )
    child.start()
    done.set()
    updater.join()
    child.join(120)
    assert child.exitcode == 0


def test_fits_in_threads_leave_blas_as_it_was(graded):
    before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: Classifier().fit(graded[0][:n], graded[1][:n]), [100, 400, 200]))
    assert threadpool_info()[: len(before)] == before


def test_a_polars_enum_forgets_a_removed_level(tmp_path):
    levels = ["low", "secret", "high"]
    table = pl.DataFrame({"e": pl.Series([*levels, "low"], dtype=pl.Enum(levels))})
    nearkin.Lookalikes().fit(table).remove([1]).save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
    found = nearkin.load(tmp_path / "model").find(table[:1], 3)[0]
    assert found.rows["e"].to_list() == ["low", "low", "high"]


def test_an_arrow_dictionary_forgets_a_removed_level():
    levels = pa.array(["low", "secret", "high", "low"]).dictionary_encode()
    model = nearkin.Lookalikes().fit(pd.DataFrame({"d": pd.arrays.ArrowExtensionArray(levels)}))
    assert b"secret" not in pickle.dumps(model.remove([1]))


def test_rows_without_labels_count_on_and_are_never_reused(rng):
    X = rng.random((30, 2))
    model = nearkin.Lookalikes().fit(X[:10]).remove([9]).partial_fit(X[10:])
    assert [why.neighbors.row[0] for why in model.find(X[[8, 10, 29]])] == [8, 10, 29]


def test_row_numbers_left_by_a_filter_do_not_clash_but_named_labels_may(rng):
    X = pd.DataFrame(rng.random((20, 2)))
    more = X[10:].reset_index(drop=True).drop([0, 4])
    model = nearkin.Lookalikes().fit(X[:10]).partial_fit(more)
    assert model.find(more[:1])[0].neighbors.row[0] == 10
    assert model.remove(5).n_samples_fit_ == 17
    assert model.partial_fit((more + 1).rename_axis("customer")).remove(6).n_samples_fit_ == 23


def test_a_failed_update_changes_nothing(homes):
    frame, price = homes
    model = Regressor().fit(frame, price)
    state = model.state_
    for update in (
        lambda: model.partial_fit(frame.assign(area="big"), price),
        lambda: model.partial_fit(frame.assign(state="ruined"), price),
        lambda: model.partial_fit(frame, price * np.nan),
        lambda: model.remove(["h1", "nobody"]),
        lambda: model.remove(frame.index),
    ):
        with pytest.raises(ValueError, match=r"big|ruined|missing|nobody|every row"):
            update()
    assert model.state_ is state


@pytest.mark.parametrize("name", ["Classifier", "Imputer", "OutlierDetector", "Lookalikes"])
def test_a_removed_row_leaves_no_trace_in_a_file(graded, tmp_path, name):
    frame, labels = graded
    frame["state"] = frame.state.cat.add_categories("secretly")
    frame.loc["h0", ["address", "town", "state"]] = "secret lane", " Secretville", "secretly"
    frame["kind"], labels["h0"] = pd.Categorical(frame.town), "secret class"
    model = getattr(nearkin, name)().fit(frame.rename(index={"h0": "secret label"}), labels)
    model.remove("secret label").save(tmp_path / "model")
    assert b"ecret" not in (tmp_path / "model").read_bytes()
    assert nearkin.load(tmp_path / "model").n_samples_fit_ == 399


@pytest.mark.parametrize("name", ["Regressor", "Imputer", "OutlierDetector"])
def test_a_removed_rows_numbers_leave_the_file(rng, tmp_path, name):
    frame = pd.DataFrame(rng.normal(size=(201, 2)), columns=["a", "b"])
    frame["lone"], frame["code"] = np.nan, [f"{n}.5" for n in range(201)]
    frame["town"], groups = ["Ayr", "Cork", "Ayr"] * 67, np.arange(201).astype(str).astype(object)
    frame.loc[7] = 987654.25, 0.0, 123456.75, "secret code", "CORK"
    frame.loc[8, "b"], groups[7] = np.nan, "secret group"
    middle = (frame.a - frame.a.median()).abs().idxmin()
    model, y = getattr(nearkin, name)(), frame.b.fillna(0) + rng.normal(size=201)
    model.fit(frame, y, **{"groups": groups} if name == "Regressor" else {})
    model.remove([7, middle]).save(tmp_path / "model")
    stored = (tmp_path / "model").read_bytes()
    for value in 987654.25, 123456.75, frame.a[middle], y[7]:
        assert np.float64(value).tobytes() not in stored
        assert repr(float(value)).encode() not in stored
    assert b"secret" not in stored
    assert b"CORK" not in stored
    assert nearkin.load(tmp_path / "model").n_samples_fit_ == 199


def test_removing_the_highest_row_leaves_the_other_distances(rng):
    X = rng.normal(size=(300, 2))
    model, highest = Regressor(10).fit(X, X.sum(axis=1)), int(X[:, 0].argmax())
    asked = X[X[:, 0] < 1]
    before = model.predict(asked)
    assert_allclose(model.remove(highest).predict(asked), before, atol=1e-5)


def test_a_model_owns_its_rows(rng):
    X, y = rng.random((50, 2)), rng.random(50)
    model, asked = Regressor().fit(X, y), X.copy()
    before = model.predict(asked)
    X[:], y[:] = 0, 0
    assert_array_equal(model.remove([]).predict(asked), before)
