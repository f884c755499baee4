"""What `Index` accepts, and what it says about the rest."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.spatial.distance
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_nearest, ranked

from nearkin import Index

BIG = 2**53 + 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0, 1], [2, np.nan]], "NaN at row 1, column 1"),
        (np.array([[0, 1], [-np.inf, 2]], "f4"), "infinity at row 1, column 0"),
        (np.array([[0, 1], [np.inf, 2]], "f2"), "infinity at row 1, column 0"),
        ([[0, 1e200]], r"1e\+200 at row 0, column 1, beyond the limit"),
        (np.ma.array([[0, 1], [2, 3]], mask=[[0, 0], [1, 0]]), "masked cell at row 1, column 0"),
        (np.array([[0, BIG]]), f"integer {BIG} at row 0, column 1"),
        (np.array([[0, 2**64 - 1]], "u8"), "integer .* at row 0, column 1"),
        ([[0.5, BIG]], f"integer {BIG} at row 0, column 1"),
        ([[0, 10**400]], "integer .* at row 0, column 1"),
        (pd.DataFrame({"a": [0.5], "b": [BIG]}), f"integer {BIG} at row 0, column 1"),
        (pl.DataFrame({"a": [0.5], "b": [BIG]}), f"integer {BIG} at row 0, column 1"),
        (pd.DataFrame({"a": [1], "b": ["7"]}), "'7' at row 0, column 1, which is not a number"),
        ([[1, None]], "None at row 0, column 1"),
        ([[1j, 2]], "real numbers"),
        ([1, 2], "2-D"),
        ([[1, 2], [3]], "same number of values in every row"),
        (np.broadcast_to(0.0, (2**31, 2)), "limit"),
    ],
)
def test_bad_rows_are_named(rows, message):
    with pytest.raises(ValueError, match=f"X .*{message}"):
        Index(rows)
    with pytest.raises(ValueError, match=f"Q .*{message}"):
        Index([[0, 0]]).query(rows, 1)


def test_the_first_bad_cell_of_a_large_table_is_the_one_named():
    X = np.zeros((400_000, 3))
    X[[250_001, 399_999], 2] = np.nan
    with pytest.raises(ValueError, match="row 250001, column 2"):
        Index(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.query([[0, 0, 0]], 1), "3 columns, but the index was built on 2"),
        (lambda index: index.query([[0, 0]], 0), "at least 1"),
        (lambda index: index.query([[0, 0]], 1.5), "whole number"),
        (lambda index: index.query([[0, 0]], 3), "holds 2 rows"),
        (lambda index: index.query(None, 2), "leaves itself out"),
        (lambda index: index.query_radius([[0, 0]], -1), "0 or more"),
        (lambda index: index.query_radius([[0, 0]], np.nan), "0 or more"),
        (lambda index: index.query_radius([[0, 0]], [1, 2]), "one for each of the 1 queries"),
    ],
)
def test_bad_questions_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(Index(np.eye(2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "IP"}, "Did you mean 'inner_product'"),
        ({"metric": "eucledian"}, "Did you mean 'euclidean'"),
        ({"algorithm": "fast"}, "algorithm must be"),
        ({"device": "tpu"}, "device must be"),
        ({"n_jobs": 0}, "n_jobs must be"),
        ({"p": 3}, "use metric='minkowski'"),
        ({"metric": "minkowski", "p": 0}, "above 0"),
        ({"metric": "minkowski", "p": 1e-5}, "overflow"),
        ({"metric": "minkowski", "p": 1, "metric_params": {"p": 2}}, "contradicts"),
        ({"metric_params": {"w": [1]}}, r"shape \(2,\)"),
        ({"metric_params": {"w": [1, -1]}}, "column 1, which is negative"),
        ({"metric": "cosine", "metric_params": {"w": [1, 1]}}, "no parameter 'w'"),
        ({"metric": "mahalanobis", "metric_params": {"V": [[1, 2], [2, 1]]}}, "semi-definite"),
        ({"metric": "mahalanobis", "metric_params": {"V": np.eye(2), "VI": np.eye(2)}}, "not both"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        Index(np.eye(2), **options)


def test_rows_outside_a_metrics_domain_are_named():
    with pytest.raises(ValueError, match=r"radians, but X has 48\.8 at row 1, column 0"):
        Index([[0, 0], [48.8, 2.3]], "haversine")
    with pytest.raises(ValueError, match="radians, but Q has -74 at row 0, column 1"):
        Index([[0, 0]], "haversine").query([[1, -74]], 1)
    with pytest.raises(ValueError, match="2 columns"):
        Index(np.eye(3), "haversine")
    with pytest.raises(ValueError, match="Row 1 of X is shorter"):
        Index([[0, 0], [1e-200, 0]], "cosine")
    with pytest.raises(ValueError, match="at least one column"):
        Index(np.empty((2, 0)))
    with pytest.raises(ValueError, match="no rows to estimate the covariance"):
        Index(np.empty((0, 2)), "mahalanobis")


@pytest.mark.parametrize("algorithm", ["kd_tree", "brute"])
def test_any_dtype_and_layout_gives_the_same_answer(rng, algorithm):
    X = rng.integers(0, 200, (3000, 3))
    expected = ranked(X, X[:50])
    kinds = [X.astype(kind) for kind in ("u1", "i2", "u8", "f2", "f4", ">f8", "g", object)]
    layouts = [np.asfortranarray(X * 1.0), np.repeat(X, 2, 1)[:, ::2], X.tolist(), np.ma.array(X)]
    for same in [*kinds, *layouts, pd.DataFrame(X), pl.DataFrame(X)]:
        assert_nearest(Index(same, algorithm=algorithm).query(same[:50], 4), expected)


def test_large_integers_that_float64_holds_are_accepted():
    X = np.array([[2**60], [2**60 + 256], [2**60 + 1024]])
    assert Index(X).query(None, 1).distances.tolist() == [[256], [256], [768]]


@pytest.mark.parametrize(
    ("ours", "scipy_name"),
    [
        ("l2", "euclidean"),
        ("Euclid", "euclidean"),
        ("l1", "cityblock"),
        ("cityblock", "cityblock"),
        ("infinity", "chebyshev"),
        ("p", "minkowski"),
        ("sqeuclidean", "sqeuclidean"),
        ("cos", "cosine"),
        ("matching", "hamming"),
    ],
)
def test_spellings_mean_what_they_do_in_scipy(rng, ours, scipy_name):
    X = rng.integers(1, 4, (40, 5)) * 0.7
    expected = np.sort(scipy.spatial.distance.cdist(X[:9], X, scipy_name))
    assert_allclose(Index(X, ours).query(X[:9], 40).distances, expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis"])
def test_spread_is_estimated_from_the_stored_rows(rng, metric):
    X = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4)) * [1e-6, 1, 1, 1e6]
    spread = (
        {"V": X.var(0, ddof=1)} if metric == "seuclidean" else {"VI": np.linalg.inv(np.cov(X.T))}
    )
    expected = np.sort(scipy.spatial.distance.cdist(X[:9] * 2, X, metric, **spread))[:, :5]
    assert_allclose(Index(X, metric).query(X[:9] * 2, 5).distances, expected, rtol=1e-8)
    constant = np.c_[X, np.full(200, 0.1)]
    assert_allclose(
        Index(constant, metric).query(constant[:9] * 2, 5).distances, expected, rtol=1e-8
    )


def test_a_singular_covariance_ignores_the_redundant_column(rng):
    X = rng.normal(size=(80, 2))
    expected = Index(X, "mahalanobis").query(None, 5)
    found = Index(np.c_[X, X @ [0.3, 0.7]], "mahalanobis").query(None, 5)
    assert_array_equal(found.indices, expected.indices)
    assert_allclose(found.distances, expected.distances, rtol=1e-9)
    assert Index([[1, 2]], "mahalanobis").query([[5, 5]], 1).distances.item() == 0


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree", "brute"])
@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
def test_an_index_owns_its_data_and_survives_pickling(rng, algorithm, metric):
    X, Q, weights = rng.integers(0, 3, (2000, 2)) * 1.0, rng.normal(size=(9, 2)), np.array([1.0, 3])
    params = {"w": weights} if metric == "euclidean" else None
    index = Index(X, metric, algorithm, metric_params=params)
    expected = index.query(Q, 400)
    X[:], weights[:] = 0, 0
    assert_nearest(index.query(Q, 400), expected)
    copy = pickle.loads(pickle.dumps(index))
    assert_nearest(copy.query(Q, 400), expected)
    assert (copy.shape, copy.algorithm, copy.metric) == ((2000, 2), algorithm, metric)
