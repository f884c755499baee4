"""Table models take and lose rows without learning again."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import Classifier, Regressor

pytestmark = pytest.mark.filterwarnings("ignore::nearkin.UnfamiliarWarning")


def test_new_rows_classes_and_categories_keep_the_distance(graded):
    frame, labels = graded
    model = Classifier().fit(frame[:300], labels[:300])
    before, first = model.predict_proba(frame), model.explain(frame[:1])[0].neighbors
    more = frame[300:].assign(town="Oslo")
    model.partial_fit(more, ["abroad"] * 100)
    assert list(model.classes_) == ["abroad", "cheap", "dear"]
    assert (model.predict(more) == "abroad").mean() > 0.9
    shared = first.merge(model.explain(frame[:1])[0].neighbors, on="row")
    assert_allclose(shared.distance_x, shared.distance_y)
    assert_allclose(model.remove(more.index).predict_proba(frame), before)


def test_a_polars_enum_forgets_a_removed_level(tmp_path):
    levels = ["low", "secret", "high"]
    table = pl.DataFrame({"e": pl.Series([*levels, "low"], dtype=pl.Enum(levels))})
    nearkin.Lookalikes().fit(table).remove([1]).save(tmp_path / "model")
    assert b"secret" not in (tmp_path / "model").read_bytes()
    found = nearkin.load(tmp_path / "model").find(table[:1], 3)[0]
    assert found.rows["e"].to_list() == ["low", "low", "high"]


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
    assert model.partial_fit(more.rename_axis("customer")).remove(6).n_samples_fit_ == 23


def test_a_failed_update_changes_nothing(homes):
    frame, price = homes
    model = Regressor().fit(frame, price)
    state = model._state
    for update in (
        lambda: model.partial_fit(frame.assign(area="big"), price),
        lambda: model.partial_fit(frame.assign(state="ruined"), price),
        lambda: model.partial_fit(frame, price * np.nan),
        lambda: model.remove(["h1", "nobody"]),
        lambda: model.remove(frame.index),
    ):
        with pytest.raises(ValueError, match=r"big|ruined|missing|nobody|every row"):
            update()
    assert model._state is state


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


def test_a_model_owns_its_rows(rng):
    X, y = rng.random((50, 2)), rng.random(50)
    model, asked = Regressor().fit(X, y), X.copy()
    before = model.predict(asked)
    X[:], y[:] = 0, 0
    assert_array_equal(model.remove([]).predict(asked), before)
