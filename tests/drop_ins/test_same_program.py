"""On data without ties, a changed import changes no result."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.impute
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.cluster import DBSCAN
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.manifold import TSNE, Isomap
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.pipeline import make_pipeline

import nearkin.impute
import nearkin.neighbors

BOTH = (nearkin.neighbors, sklearn.neighbors)


def falling(distances):
    return 1 / (1 + distances)


@pytest.mark.parametrize("weights", ["uniform", "distance", falling])
@pytest.mark.parametrize("outputs", [(), (2,)])
@pytest.mark.parametrize("kind", ["KNeighbors", "RadiusNeighbors"])
def test_predictions(rng, kind, outputs, weights, monkeypatch):
    monkeypatch.setattr("nearkin.neighbors.base.BLOCK_NEIGHBORS", 200)
    X, y, Q = rng.random((300, 3)), rng.integers(0, 3, (300, *outputs)) * 1.0, rng.random((150, 3))
    for task, method in [
        ("Classifier", "predict"),
        ("Classifier", "predict_proba"),
        ("Regressor", "predict"),
    ]:
        ours, theirs = (getattr(each, kind + task)(weights=weights).fit(X, y) for each in BOTH)
        ours = pickle.loads(pickle.dumps(ours))
        for asked in (Q, None):
            assert_allclose(getattr(ours, method)(asked), getattr(theirs, method)(asked))


@pytest.mark.parametrize(
    ("metric", "prepare"),
    [
        ("precomputed", pairwise_distances),
        ("precomputed", lambda X: sklearn.neighbors.kneighbors_graph(X, 9, mode="distance")),
        ("cosine", sparse.csr_matrix),
        (lambda a, b: abs(a - b).sum(), sparse.csr_array),
        (DistanceMetric.get_metric("chebyshev"), np.asarray),
    ],
)
def test_other_ways_to_give_a_distance(rng, metric, prepare):
    X, y = prepare(rng.random((30, 4))), rng.random(30)
    ours, theirs = (each.KNeighborsRegressor(metric=metric).fit(X, y) for each in BOTH)
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_graphs_feed_other_estimators(rng):
    X = rng.normal(size=(120, 3))

    def results(each):
        radius = each.RadiusNeighborsTransformer(radius=0.7)
        nearest = each.KNeighborsTransformer(n_neighbors=20)
        layout = TSNE(metric="precomputed", init="random", perplexity=5, max_iter=250)
        return (
            make_pipeline(radius, DBSCAN(0.7, metric="precomputed")).fit_predict(X),
            make_pipeline(nearest, Isomap(metric="precomputed")).fit(X)[-1].dist_matrix_,
            make_pipeline(nearest, layout).fit_transform(X).shape,
            each.kneighbors_graph(X, 3, include_self="auto").toarray(),
            each.radius_neighbors_graph(X, 0.5, mode="distance").toarray(),
        )

    for ours, theirs in zip(*map(results, BOTH), strict=True):
        assert_allclose(ours, theirs)


@pytest.mark.parametrize("name", ["KDTree", "BallTree"])
def test_trees(rng, name):
    X, Q, radii = rng.random((200, 2)), rng.random((90, 2)), rng.random(90) / 4
    ours, theirs = (getattr(each, name)(X, metric="minkowski", p=3) for each in BOTH)
    ours = pickle.loads(pickle.dumps(ours))
    assert_allclose(ours.query(Q, 3), theirs.query(Q, 3))
    assert_array_equal(ours.data, X)
    assert_array_equal(*(tree.query_radius(Q, radii, count_only=True) for tree in (ours, theirs)))
    found = (tree.query_radius(Q, 0.1, True, sort_results=True) for tree in (ours, theirs))
    for our_part, their_part in zip(*found, strict=True):
        assert_allclose(np.concatenate(our_part), np.concatenate(their_part))
    adopted = nearkin.neighbors.NearestNeighbors().fit(ours)
    assert_allclose(adopted.kneighbors(Q), theirs.query(Q, 5))


def test_outlier_factors(rng):
    X, Q = rng.standard_t(3, (300, 2)), rng.standard_t(2, (50, 2))
    ours, theirs = (
        each.LocalOutlierFactor(novelty=True, contamination=0.1).fit(X) for each in BOTH
    )
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_, rtol=1e-8)
    assert_allclose(ours.decision_function(Q), theirs.decision_function(Q), atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "distance", "add_indicator": True},
        {"weights": falling, "keep_empty_features": True, "missing_values": -1},
    ],
)
def test_imputed_values(rng, options):
    X = rng.random((400, 6))
    X[rng.random(X.shape) < [0, 0.1, 0.1, 0.5, 0.97, 1]] = options.get("missing_values", np.nan)
    X[0] = X[0, -1]
    frame = pd.DataFrame(X, columns=list("abcdef"))
    ours = nearkin.impute.KNNImputer(**options).set_output(transform="pandas").fit_transform(frame)
    assert_allclose(ours, sklearn.impute.KNNImputer(**options).fit_transform(frame))
    assert list(ours)[:5] == list("abcde")


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("options", [{}, {"max_samples": 0.6, "max_features": 2}])
@pytest.mark.parametrize("kind", ["KNeighbors", "RadiusNeighbors"])
def test_bagging(rng, kind, options, routing):
    X, y, Q = rng.random((90, 3)), rng.integers(0, 3, 90) * 1.0, rng.random((60, 3))
    for task, bagging, method in [
        ("Classifier", BaggingClassifier, "predict_proba"),
        ("Regressor", BaggingRegressor, "predict"),
    ]:
        models = (getattr(each, kind + task)(weights="distance") for each in BOTH)
        with sklearn.config_context(enable_metadata_routing=routing):
            ours, theirs = (
                getattr(bagging(model, 6, random_state=0, **options).fit(X, y), method)(Q)
                for model in models
            )
        assert_allclose(ours, theirs)
