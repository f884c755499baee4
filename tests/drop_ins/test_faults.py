"""Where scikit-learn goes wrong, the right value."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nearkin import neighbors
from nearkin.impute import KNNImputer


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_timestamps_keep_their_seconds(form):
    X = np.c_[1.7e9 + np.array([0.0, 3, 7, 12]), np.ones((4, 20))]
    model = neighbors.NearestNeighbors(n_neighbors=2, algorithm="brute").fit(form(X))
    assert model.kneighbors(form(X))[0].tolist() == [[0, 3], [0, 3], [0, 4], [0, 5]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "correlation", "nan_euclidean"])
def test_a_stored_row_is_at_distance_zero(rng, metric):
    X, y = rng.normal(size=(90, 25)).astype("f4") * 1e3, rng.random(90)
    model = neighbors.KNeighborsRegressor(weights="distance", metric=metric).fit(X, y)
    assert not model.kneighbors(X, 1)[0].any()
    assert_array_equal(model.predict(X), y)


@pytest.mark.parametrize("jitter", [0, 1e-13])
@pytest.mark.parametrize("copies", [8, 3000])
def test_outlier_factors_beside_duplicates_in_any_unit(rng, copies, jitter):
    X = np.r_[jitter * rng.random((copies, 1)), 0.01 * np.arange(1, 501)[:, None], [[50]]]
    factors = [
        -neighbors.LocalOutlierFactor(5).fit(X * unit).negative_outlier_factor_
        for unit in (1, 2.0**-70, 2.0**70)
    ]
    assert_allclose(factors[0][:copies], 1, rtol=1e-6 if jitter == 0 else 0.8)
    assert factors[0][:-1].max() < 3
    assert factors[0][-1] > 1000
    assert_array_equal(factors[1:], [factors[0]] * 2)


def test_identical_rows_are_all_ordinary():
    model = neighbors.LocalOutlierFactor(3).fit(np.ones((9, 2)))
    assert model.negative_outlier_factor_.tolist() == [-1] * 9


@pytest.mark.parametrize("metric", ["manhattan", "precomputed"])
def test_neighbors_that_do_not_exist_cannot_vote(metric):
    model = neighbors.KNeighborsClassifier(4, metric=metric).fit(1 - np.eye(3), [0, 1, 1])
    with pytest.raises(ValueError, match="n_neighbors = 4, n_samples_fit = 3"):
        model.predict(np.ones((1, 3)))


def test_an_empty_radius():
    with pytest.warns(UserWarning, match="no neighbors"):
        found = neighbors.RadiusNeighborsRegressor().fit([[0]], [[3, 4]]).predict([[9], [0]])
    assert_array_equal(found, [[np.nan, np.nan], [3, 4]])
    model = neighbors.RadiusNeighborsClassifier(outlier_label="neither").fit([[0], [5]], ["a", "b"])
    with pytest.warns(UserWarning, match="not in training classes"):
        assert model.predict([[9], [0]]).tolist() == ["neither", "a"]


def test_editing_the_inputs_changes_nothing(rng):
    X, y, w, columns = rng.random((40, 40)), rng.random(40), rng.random(40), rng.random(40)
    Q = np.where(np.eye(40), np.nan, X)
    models = [
        neighbors.KNeighborsRegressor(metric_params={"w": columns}).fit(X, y, w),
        neighbors.KNeighborsRegressor(metric="precomputed").fit(X, y, w),
    ]
    imputer, tree = KNNImputer(copy=False).fit(X), neighbors.KDTree(X)

    def answers():
        return *(m.predict(None) for m in models), imputer.transform(Q.copy()), tree.data

    before = answers()
    X[:], y[:], w[:], columns[:] = 1, 1, 1, 1
    for old, new in zip(before, answers(), strict=True):
        assert_array_equal(old, new)


def test_bad_cells_are_named_as_the_users_own():
    model = neighbors.NearestNeighbors(n_neighbors=1).fit(np.eye(2))
    with pytest.raises(ValueError, match="X has NaN at row 1, column 0"):
        model.kneighbors(np.array([[0, 0], [np.nan, 0]]))
    with pytest.raises(ValueError, match="masked cell at row 0, column 1"):
        model.kneighbors(np.ma.array([[0, 0]], mask=[[0, 1]]))
    with pytest.raises(ValueError, match="float64 would round"):
        KNNImputer().fit(pd.DataFrame({"time": [2**53 + 1], "value": [0.5]}))
