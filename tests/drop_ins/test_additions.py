"""Row and class weights, kernels, and choosing k."""

import numpy as np
import pytest
import sklearn
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    LeaveOneGroupOut,
    cross_val_predict,
)
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

from nearkin import neighbors

POINTS = [[0], [1], [2], [4]]


def test_weights_multiply_votes():
    model = neighbors.KNeighborsClassifier(3, class_weight={"a": 1, "b": 2})
    model.fit(POINTS, list("aabb"), sample_weight=[1, 3, 6, 9])
    assert_allclose(model.predict_proba([[0]]), [[0.25, 0.75]])
    model.set_params(n_neighbors=4, class_weight="balanced").fit(POINTS, list("aaab"), [1, 2, 3, 9])
    assert_allclose(model.predict_proba([[0]]), [[0.5, 0.5]])


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
@pytest.mark.parametrize("name", ["KNeighborsRegressor", "RadiusNeighborsRegressor"])
def test_weight_zero_removes_the_row(rng, name, metric):
    X, y, kept = rng.random((400, 2)), rng.random(400), rng.random(400) < 0.5
    model = getattr(neighbors, name)(metric=metric, weights="distance")
    assert_allclose(model.fit(X, y, kept).predict(X), model.fit(X[kept], y[kept]).predict(X))


@pytest.mark.parametrize(
    ("kernel", "weights"),
    [
        ("triangular", [1, 0.75, 0.5]),
        ("epanechnikov", [1, 15 / 16, 0.75]),
        ("gaussian", np.exp([0, -1 / 8, -0.5])),
    ],
)
def test_a_kernel_fades_towards_the_next_row_or_the_radius(kernel, weights):
    expected = [[*weights / np.sum(weights), 0]]
    nearest = neighbors.KNeighborsClassifier(3, weights=kernel).fit(POINTS, range(4))
    assert_allclose(nearest.predict_proba([[0]]), expected)
    within = neighbors.RadiusNeighborsClassifier(4, weights=kernel).fit(
        [*POINTS[:3], [5]], range(4)
    )
    assert_allclose(within.predict_proba([[0]]), expected)
    tied = neighbors.KNeighborsRegressor(2, weights=kernel).fit([[1], [1], [1]], [1, 3, 9])
    assert tied.predict([[0], [1]]).tolist() == [2, 2]


def half_scorer(model, X, y):
    return model.score(X[::2], y[::2])


@pytest.mark.parametrize(
    ("task", "scoring"),
    [
        ("Classifier", None),
        ("Classifier", "roc_auc"),
        ("Classifier", half_scorer),
        ("Regressor", None),
        ("Regressor", "neg_mean_absolute_error"),
    ],
)
def test_cross_validation_scores_as_a_grid_search_does(rng, task, scoring):
    X, groups = rng.normal(size=(150, 3)), rng.integers(0, 12, 150)
    y = (X[:, 0] + rng.normal(size=150) > 0) * 1
    grid = {"n_neighbors": [1, 4, 17], "weights": ["uniform", "distance"]}
    options = {"cv": GroupKFold(3), "scoring": scoring}
    theirs = GridSearchCV(getattr(sklearn.neighbors, f"KNeighbors{task}")(), grid, **options)
    ours = getattr(neighbors, f"KNeighbors{task}CV")(**grid, **options)
    for model in ours, theirs:
        model.fit(X, y, groups=groups)
    for key in "split1_test_score", "mean_test_score", "rank_test_score":
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key])
    assert ours.best_params_ == theirs.best_params_
    assert_allclose(ours.predict(X + 0.1), theirs.predict(X + 0.1))


@pytest.mark.parametrize("grouped", [False, True])
def test_leave_one_out_pools_its_predictions(rng, grouped):
    X, y, w = rng.normal(size=(70, 2)), rng.normal(size=70), rng.integers(0, 3, 70)
    groups = np.minimum(rng.integers(0, 30, 70), 14) if grouped else np.arange(70)
    model = neighbors.KNeighborsRegressorCV([1, 3], weights=["distance", "gaussian"])
    model.fit(X, y, w, groups if grouped else None)
    for (k, weights), score in model.curve_.stack().items():
        plain = neighbors.KNeighborsRegressor(k, weights=weights)
        held_out = cross_val_predict(
            plain, X, y, groups=groups, cv=LeaveOneGroupOut(), params={"sample_weight": w}
        )
        assert score == pytest.approx(r2_score(y, held_out, sample_weight=w))


def test_default_candidates_fit_a_small_table():
    model = neighbors.KNeighborsClassifierCV().fit(POINTS, [0, 0, 1, 1])
    assert_array_equal(model.curve_.index, [1, 2, 3])
    with pytest.raises(ValueError, match="goes up to 9"):
        model.set_params(n_neighbors=[9]).fit(POINTS, [0, 0, 1, 1])


@pytest.mark.parametrize("kind", ["KNeighborsRegressor", "RadiusNeighborsRegressor"])
def test_weights_reach_a_model_through_meta_estimators(kind):
    X, y, w, model = [[0.0], [0.5]], [0.0, 8], [1, 3], getattr(neighbors, kind)(2)
    by_step = {f"{kind.lower()}__sample_weight": w}
    assert make_pipeline(model).fit(X, y, **by_step).predict(X)[0] == 6
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True)
        assert make_pipeline(model).fit(X, y, sample_weight=w).predict(X)[0] == 6
        several = MultiOutputRegressor(model).fit(X, np.c_[y, y], sample_weight=w)
        assert several.predict(X)[0].tolist() == [6, 6]
    with pytest.raises(TypeError, match="sample_wieght"):
        model.fit(X, y, sample_wieght=w)
