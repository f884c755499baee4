"""Graphs and outlier factors on tables that repeat their rows."""

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import pairwise_distances

from nearkin import OutlierDetector, neighbors

COPIES = np.array([[1.0, 2], [4, 4], [9, 0]])[[0, 1, 0, 0, 1, 0, 2, 0, 0]]


def listed(graph):
    return [edges.tolist() for edges in np.split(graph.indices, graph.indptr[1:-1])]


def self_first(distances, k=None, radius=np.inf):
    def ranked(row, to_others):
        order = sorted(
            range(len(to_others)), key=lambda other: (to_others[other], other != row, other)
        )
        return [other for other in order if to_others[other] <= radius][:k]

    return [ranked(row, to_others) for row, to_others in enumerate(distances)]


@pytest.mark.parametrize("k", [1, 3, 8])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, pd.DataFrame, "precomputed"])
def test_each_row_is_first_among_its_copies(form, mode, k):
    distances = pairwise_distances(COPIES, metric="manhattan")
    X, metric = (distances, form) if form == "precomputed" else (form(COPIES), "manhattan")
    options = {"mode": mode, "metric": metric}
    graph = neighbors.kneighbors_graph(X, k, include_self=True, **options)
    assert listed(graph) == self_first(distances, k)
    model = neighbors.KNeighborsTransformer(n_neighbors=k, **options)
    graph = model.fit_transform(X)
    assert listed(graph) == self_first(distances, k + (mode == "distance"))
    assert_array_equal(graph.data, model.transform(X).data)
    graph = neighbors.RadiusNeighborsTransformer(radius=k, **options).fit_transform(X)
    assert listed(graph) == self_first(distances, radius=k)


def test_a_row_is_not_put_where_it_is_no_neighbor():
    far_from_itself = np.eye(3)
    unlisted = sparse.csr_array((np.zeros(3), [1, 0, 0], [0, 1, 2, 3]), (3, 3))
    for X in far_from_itself, unlisted:
        graph = neighbors.kneighbors_graph(X, 1, metric="precomputed", include_self=True)
        assert listed(graph) == [[1], [0], [0]]
    weighted = neighbors.KNeighborsRegressor().fit(np.ones((3, 1)), [0, 0, 0], [1, 1, 0])
    assert listed(neighbors.kneighbors_graph(weighted, 1, include_self=True)) == [[0], [1], [0]]


ORDINARY = {
    "few values": lambda rng: np.c_[rng.choice([5.0, 10, 20], 300), rng.choice([1, 2], 300)],
    "identical": lambda rng: np.tile([5.0, 1], (300, 1)),
    "two values": lambda rng: np.repeat([[5.0, 1], [6, 1]], [270, 30], axis=0),
    "a rare value": lambda rng: np.repeat([[5.0, 1], [6, 1], [7, 1]], [146, 146, 8], axis=0),
}
EXTREME = {
    "one": [[9000, 40]],
    "two far apart": [[900, 40], [1e13, 1]],
    "three": [[9000, 40], [8000, 35], [-7000, 2]],
    "three copies": [[9000, 40]] * 3,
}


@pytest.mark.parametrize("k", [3, 20])
@pytest.mark.parametrize("extreme", EXTREME)
@pytest.mark.parametrize("ordinary", ORDINARY)
def test_extreme_rows_among_repeated_rows_are_the_only_outliers(rng, ordinary, extreme, k):
    X = np.r_[EXTREME[extreme], ORDINARY[ordinary](rng)]
    expected = np.where(np.arange(len(X)) < len(EXTREME[extreme]), -1, 1)
    model = neighbors.LocalOutlierFactor(k)
    assert_array_equal(model.fit_predict(X), expected)
    factors = model.negative_outlier_factor_
    assert_allclose(model.fit(X[::-1] * 2.0**-60).negative_outlier_factor_[::-1], factors, rtol=0.7)
    for seen in X, X[expected == 1]:
        judge = neighbors.LocalOutlierFactor(k, novelty=True).fit(seen)
        assert judge.predict([[400, -30], X[-1], X[5]]).tolist() == [-1, 1, 1]
    assert_array_equal(judge.predict(X), expected)


def test_an_extreme_row_does_not_set_the_scale_of_duplicates_with_few_rows_beside_it():
    X = np.r_[[9e3, 8e3, -7e3], np.zeros(280), np.ones(18)][:, None]
    assert np.flatnonzero(neighbors.LocalOutlierFactor().fit_predict(X) < 0).tolist() == [0, 1, 2]


@pytest.mark.parametrize("ordinary", ["few values", "identical"])
def test_the_local_detector_finds_an_extreme_row_among_repeated_rows(rng, ordinary):
    table = pd.DataFrame(np.r_[EXTREME["one"], ORDINARY[ordinary](rng)], columns=["fare", "bags"])
    assert np.flatnonzero(OutlierDetector(method="local").fit_predict(table) < 0).tolist() == [0]


def test_a_sparse_graph_that_lists_only_copies_still_shows_an_extreme_row(rng):
    X = np.r_[EXTREME["one"], ORDINARY["few values"](rng)]
    graph = neighbors.KNeighborsTransformer(n_neighbors=20).fit_transform(X)
    flags = neighbors.LocalOutlierFactor(metric="precomputed").fit_predict(graph)
    assert np.flatnonzero(flags < 0).tolist() == [0]


def test_up_to_k_copies_get_the_usual_factors(rng):
    X = rng.normal(size=(60, 2)).repeat(rng.integers(1, 6, 60), axis=0)
    ours, theirs = (each.LocalOutlierFactor(5).fit(X) for each in (neighbors, sklearn.neighbors))
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_, rtol=1e-6)
