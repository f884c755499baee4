"""Metrics without a reduced distance, users' own metrics, and distances that are given."""

import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import all_distances, assert_nearest, assert_within, ranked
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import nan_euclidean_distances

from nearkin import Index
from nearkin.search import Precomputed

BOOLEAN = ["jaccard", "dice", "sokalsneath", "rogerstanimoto", "russellrao", "yule"]


def assert_matches_matrix(index, Q, expected):
    distances, rows = index.query(Q, len(index))
    assert_allclose(distances, np.take_along_axis(expected, rows, 1), rtol=1e-9, atol=1e-12)
    assert_array_equal(np.lexsort((rows, distances)), np.indices(rows.shape)[1])
    assert_nearest(index.query(Q, 7), (distances, rows))


@pytest.mark.parametrize("algorithm", ["auto", "ball_tree"])
@pytest.mark.parametrize("metric", ["canberra", "braycurtis", "correlation", *BOOLEAN])
def test_metrics_mean_what_they_do_in_scipy(rng, metric, algorithm):
    X = rng.random((700, 24)) < 0.5 if metric in BOOLEAN else rng.normal(size=(700, 4))
    index = Index(X[20:], metric, algorithm)
    assert_matches_matrix(index, X[:20], cdist(X[:20], X[20:], metric))


def test_nan_euclidean_puts_rows_with_nothing_in_common_last(rng):
    X = np.where(rng.random((600, 3)) < 0.4, np.nan, rng.normal(size=(600, 3)))
    expected = np.nan_to_num(nan_euclidean_distances(X[:20] + 0.5, X), nan=np.inf)
    assert_matches_matrix(Index(X, "nan_euclidean"), X[:20] + 0.5, expected)


def manhattan(first, second, scale=1.0):
    total = 0.0
    for column in range(len(first)):
        total += abs(first[column] - second[column]) * scale
    return total


@pytest.mark.parametrize("algorithm", ["auto", "ball_tree"])
@pytest.mark.parametrize("metric", [manhattan, numba.njit(manhattan)], ids=["plain", "jitted"])
def test_a_users_metric_with_parameters(rng, metric, algorithm):
    X, Q = rng.normal(size=(700, 3)).astype("f4"), rng.normal(size=(9, 3))
    index = Index(X, metric, algorithm, metric_params={"scale": 2.0})
    expected = ranked(X, Q, "manhattan", w=[2, 2, 2])
    assert_nearest(index.query(Q, 20), expected)
    assert_within(index.query_radius(Q, 2), expected, 2)


def test_a_users_metric_may_be_negative_and_break_the_triangle_inequality(rng):
    X = rng.integers(-5, 6, (900, 3)) * 1.0
    distances, rows = Index(X, lambda a, b: -(a @ b)).query(X[:5], 4)
    assert_array_equal(rows, np.argsort(-X[:5] @ X.T, axis=1, kind="stable")[:, :4])
    assert_array_equal(distances, np.sort(-X[:5] @ X.T)[:, :4])


def failing(first, second):
    if second[0] == 7:
        raise KeyError("seven")
    return np.nan if second[0] == -7 else abs(first[0] - second[0])


@pytest.mark.parametrize("metric", [failing, numba.njit(failing)], ids=["plain", "jitted"])
def test_a_users_metric_that_fails_is_reported(metric):
    X = np.arange(50.0)[:, None]
    with pytest.raises(KeyError, match="seven"):
        Index(X, metric).query([[0]], 1)
    with pytest.raises(ValueError, match="returned NaN"):
        Index(-X, metric).query([[0]], 1)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "manhattan", "cosine"])
def test_sparse_rows_give_the_dense_answer_to_the_bit(rng, metric, monkeypatch):
    monkeypatch.setattr("nearkin.search.cpu.backend.WORTH_A_THREAD", 1)
    present = rng.random((9000, 30)) < np.r_[0.4, 0.2, [0.04] * 28]  # two columns are kept dense
    near = (rng.random(30) < 0.3) * (1e9 + rng.normal(size=present.shape))
    for X in (present * rng.normal(size=present.shape), present * np.float32(1), near):
        Q = np.r_[X[:12], np.zeros((1, 30)), np.ones((1, 30))]
        index, expected = Index(sparse.coo_matrix(X), metric, n_jobs=3), ranked(X, Q, metric)
        for k in (1, 20, 2000):
            assert_nearest(index.query(sparse.csr_array(Q), k), expected)
        assert_within(index.query_radius(Q, expected[0][:, 30]), expected, expected[0][:, 30])
        small = pickle.loads(pickle.dumps(Index(sparse.csr_array(X[:200]), metric)))
        assert_nearest(small.query(None, 9), ranked(X[:200], None, metric))
        assert_nearest(Index(X, metric).query(sparse.csc_array(Q), 3), expected)


def test_sparse_rows_are_never_made_dense():
    wide = sparse.csr_array(([1.0, 2, 2.5], ([0, 1, 2], [5, 2**30, 2**30])), (3, 2**30 + 1))
    assert Index(wide).query(None, 1).indices.tolist() == [[1], [2], [1]]
    assert Index(wide, "cosine").query(wide, 1).indices.tolist() == [[0], [1], [1]]
    with pytest.raises(ValueError, match="this is chebyshev"):
        Index(wide, "chebyshev")
    with pytest.raises(ValueError, match="NaN at row 1, column 2"):
        Index(sparse.csr_array([[0, 0, 1], [0, 0, np.nan]]))


def test_given_distances_follow_the_tie_rule(rng):
    X, Q = rng.integers(0, 4, (90, 2)), rng.integers(0, 4, (12, 2))
    square, lines = all_distances(X, X), all_distances(X, Q)
    for search, asked in (Precomputed(square, 2), lines), (Precomputed(X, 2, cdist), Q):
        assert_nearest(search.query(asked, 9), ranked(X, Q))
        assert_nearest(search.query(None, 9), ranked(X, None))
        assert_within(search.query_radius(asked, 1), ranked(X, Q), 1)
