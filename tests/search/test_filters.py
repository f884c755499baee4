"""Allowed ids, as a list or a mask, and a largest distance."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from inspecting import backend_of
from oracle import assert_nearest, assert_within, ranked
from scipy import sparse

from nearkin import Index
from nearkin.search.cpu import backend, cascade
from nearkin.search.cpu.planner import Workload, plan_filter


def among(expected, allowed, largest=np.inf):
    """Move the rows that cannot be found to the end, as infinity and -1."""
    distances, rows = expected
    hidden = ~allowed[rows] | (distances > largest)
    order = np.argsort(hidden, axis=1, kind="stable")
    padded = np.where(hidden, np.inf, distances), np.where(hidden, -1, rows)
    return [np.take_along_axis(part, order, 1) for part in padded]


@pytest.mark.parametrize("way", ["list", "copy", "hide"])
@pytest.mark.parametrize("share", [0, 0.002, 0.5, 1])
def test_only_allowed_rows_are_found(build, is_cpu_engine, rng, share, way, monkeypatch):
    if way != "hide" and not is_cpu_engine:
        pytest.skip("a GPU always hides the other rows")
    monkeypatch.setattr(backend, "plan_filter", lambda _, rows, __: way if rows else "list")
    monkeypatch.setattr(backend.CpuBackend, "search_prepared", lambda *_: None)
    for X in (rng.normal(size=(3000, 4)), rng.integers(0, 2, (3000, 4)) * 1.0):
        Q, allowed = rng.normal(size=(30, 4)), rng.random(3000) < share
        index, expected = build(X), among(ranked(X, Q), allowed)
        for k in (1, 10, 40):
            assert_nearest(index.query(Q, k, allowed=allowed), expected)
        assert_nearest(index.query(Q[:1], 10, allowed=allowed), [part[:1] for part in expected])
        assert_within(index.query_radius(Q, 1.5, allowed=allowed), expected, 1.5)
        assert_nearest(index.query(Q, 3), ranked(X, Q))


def test_a_largest_distance_pads_the_answer(build, rng):
    X, allowed = rng.integers(0, 30, (600, 2)), rng.random(600) < 0.5
    found = build(X).query(None, 6, allowed=allowed, max_distance=2)
    assert_nearest(found, among(ranked(X, None), allowed, 2))
    assert (found.indices == -1).any()


def test_a_strict_mask_on_a_large_batch_gets_an_engine_of_its_own(rng):
    X, Q, allowed = rng.normal(size=(50_000, 3)), rng.normal(size=(9000, 3)), np.zeros(50_000, bool)
    allowed[::1000] = True
    index = Index(X)
    assert plan_filter(backend_of(index).engine, 50, Workload(len(Q), 5, 1)) == "copy"
    distances, rows = ranked(X[allowed], Q)
    assert_nearest(index.query(Q, 5, allowed=allowed), (distances, rows * 1000))


def test_a_mask_on_sparse_rows(rng):
    X, allowed = (rng.random((500, 40)) < 0.05) * 1.0, rng.random(500) < 0.2
    found = Index(sparse.csr_array(X), "cosine").query(None, 12, allowed=allowed)
    assert_nearest(found, among(ranked(X, None, "cosine"), allowed))


def test_the_way_to_filter_follows_the_rows_allowed(rng):
    engine = backend_of(Index(rng.standard_normal((100_000, 64), np.float32))).engine
    for rows, queries, way in (100, 1, "list"), (3000, 1, "list"), (3000, 2000, "copy"):
        assert plan_filter(engine, rows, Workload(queries, 10, 1)) == way
    assert plan_filter(engine, 90_000, Workload(1, 10, 1)) == "hide"


@pytest.mark.parametrize("count", [1, 3, 200])
def test_a_long_list_is_shared_among_threads(rng, count, monkeypatch):
    monkeypatch.setattr(backend, "plan_filter", lambda *_: "list")
    X, Q = rng.integers(0, 3, (20_000, 40), np.int8), rng.integers(0, 3, (count, 40))
    ids = rng.permutation(len(X))
    found = Index(X, ids=ids, n_jobs=3).query(Q, 30, allowed=np.arange(15_000))
    distances, rows = ranked(X[ids < 15_000], Q[:3])
    assert_nearest([part[:3] for part in found], (distances, ids[ids < 15_000][rows]))


@pytest.mark.parametrize(
    "allowed",
    [
        [4, 2, 4, 77, 2**63 - 1],
        {2, 4},
        range(2, 5, 2),
        np.uint8([2, 4]),
        iter([2, 4]),
        [2, np.uint64(4), 2**62 + 1],
        pd.Series([2, 4], dtype=object),
        pd.Series([False, False, True, False, True], index=[9, 8, 7, 6, 5], dtype=object),
        [False, False, True, False, True],
        np.isin(np.arange(99), [2, 4, 98]),
    ],
)
def test_a_filter_in_any_form(allowed):
    found = Index(np.arange(9.0)[:, None]).query([[8]], 3, allowed=allowed)
    assert found.indices.tolist() == [[4, 2, -1]]


@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_column_of_booleans_is_not_mistaken_for_a_mask_of_own_ids(series):
    built, grown = Index([[0], [1], [2]], ids=[2, 1, 0]), Index(np.empty((0, 1)))
    grown.add([[0], [1], [2]], ids=[2, 1, 0])
    for index in built, grown, pickle.loads(pickle.dumps(built)):
        with pytest.raises(ValueError, match="by id, not by row"):
            index.query([[0]], 1, allowed=series([True, False, False]))
        with pytest.raises(ValueError, match="by id, not by row"):
            index.query_radius([[0]], 1, allowed=series([True, False, False]))
        assert index.query([[9]], 1, allowed=series([2])).indices == [[2]]


def test_a_filter_outlasts_updates():
    index, ids = Index(np.arange(9.0)[:, None]), np.array([1, 3, 5, 20])
    for allowed in ids, np.isin(np.arange(21), ids):
        assert index.query([[0]], 4, allowed=allowed).indices.tolist() == [[1, 3, 5, -1]]
    index.remove(1), index.update(3, [[7]]), index.add([[0], [0]], ids=[20, 21])
    for allowed in ids, np.isin(np.arange(21), ids):
        assert index.query([[0]], 4, allowed=allowed).indices.tolist() == [[20, 5, 3, -1]]
    assert index.query([[0]], 1, allowed=[]).indices.tolist() == [[-1]]


@pytest.mark.parametrize(
    ("allowed", "message"),
    [
        ([0.0, 2.0], "list of ids"),
        ([[0, 2]], r"shape \(1, 2\)"),
        ([[0, 2], [1]], "one flat list"),
        ([2, -1], "got -1"),
        ([2, 2**63], f"got {2**63}"),
        (2, "shape"),
        (pd.Series([1, None], dtype="Int64"), "missing value, at position 1"),
        (pd.Series([True, None], dtype="boolean"), "missing value, at position 1"),
        (pl.Series([True, None]), "missing value, at position 1"),
    ],
)
def test_a_filter_that_names_no_ids_is_refused(allowed, message):
    with pytest.raises(ValueError, match=message):
        Index(np.eye(3)).query(None, 1, allowed=allowed)


@pytest.mark.parametrize("metric", ["inner_product", "cosine"])
def test_a_query_of_zeros_finds_the_earliest_rows_that_it_may(build, is_dense_engine, rng, metric):
    if not is_dense_engine:
        pytest.skip("only dense rows on the CPU take a short cut")
    X, Q = rng.normal(size=(2000, 5)), rng.normal(size=(9, 5)) * (np.arange(9) % 3 == 1)[:, None]
    X[[3, 700, 1500, 1999]], Q[4, 0] = 0, 0
    index, expected, alive = build(X, metric), ranked(X, Q, metric), np.ones(len(X), bool)
    assert_nearest(index.query(None, 6), ranked(X, None, metric))
    for removed in [], [0, 2, 3, 5, 1500]:
        index.remove(removed)
        alive[removed] = False
        for k in 1, 6, 50:
            assert_nearest(index.query(Q, k), among(expected, alive))
            assert_nearest(index.query(sparse.csr_array(Q), k), among(expected, alive))
            assert_nearest(index.query(Q[:1], k), [part[:1] for part in among(expected, alive)])
        for allowed in rng.random(len(X)) < 0.5, np.arange(len(X)) > 1996, np.zeros(len(X), bool):
            assert_nearest(index.query(Q, 6, allowed=allowed), among(expected, alive & allowed))
        largest = np.linspace(0, 2, 9) - (metric == "inner_product")
        found = index.query(Q, 6, max_distance=largest)
        assert_nearest(found, among(expected, alive, largest[:, None]))


@pytest.mark.parametrize("metric", ["inner_product", "cosine", "correlation"])
def test_a_query_of_zeros_does_not_scan_every_row(rng, metric, monkeypatch):
    X = rng.normal(size=(30_000, 32))
    X[20_000] = 0
    index = Index(X, metric)
    assert backend_of(index).engine.name == "cascade"
    monkeypatch.delattr(cascade, "scan_without_panels")
    expected = [0, 1, 2] if metric == "inner_product" else [20_000, 0, 1]
    for count in 1, 100:
        assert index.query(np.zeros((count, 32)), 3).indices.tolist() == [expected] * count


@pytest.mark.parametrize("spacing", [1, 3, 10**12])
def test_a_long_list_of_own_ids_allows_the_right_rows(rng, spacing):
    X, ids = rng.normal(size=(12_000, 2)), rng.permutation(12_000) * spacing
    index, alive = Index(X, ids=ids), np.arange(len(X)) % 7 > 0
    index.remove(ids[~alive])
    allowed = (rng.random(len(X)) < 0.8) & (ids < 11_000 * spacing)
    distances, rows = among(ranked(X, X[:3]), allowed & alive)
    found = index.query(X[:3], 9000, allowed=np.r_[ids[allowed], 12_001 * spacing][::-1])
    assert_nearest(found, (distances, np.r_[ids, -1][rows]))
    assert_nearest(index.query(X[:3], 9000, allowed=ids[allowed]), found)
