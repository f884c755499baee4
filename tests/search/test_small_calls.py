"""Prepared queries give the same answers and errors as any other."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from inspecting import prepared_queries
from oracle import assert_nearest, ranked

from nearkin import Index


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_repeated_small_calls(build, is_dense_engine, rng, metric):
    X, Q = rng.normal(size=(700, 9)), rng.normal(size=(24, 2, 9))
    Q[20, 1], Q[21] = 1e7, 1e60  # one that codes cannot serve, and some that need the full checks
    index = build(X, metric)
    answers = [index.query(pair, 3) for pair in Q]
    assert bool(prepared_queries(index)) == is_dense_engine
    for pair, found in zip(Q, answers, strict=True):
        assert_nearest(found, ranked(X, pair, metric))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_repeated_small_calls_on_bits(rng, metric, packed):
    X, Q = rng.random((700, 72)) < 0.3, rng.random((20, 2, 72)) < rng.random((20, 2, 1)) ** 2
    pack = partial(np.packbits, axis=1) if packed else np.asarray
    index = Index(pack(X[:690]), metric, packed=packed)
    index.add(pack(X[690:]))
    for pair in Q:
        alive = index.ids
        distances, rows = ranked(X[alive], pair, metric)
        for asked in pack(pair), pack(pair).astype(int):
            assert_nearest(index.query(asked, 3), (distances, alive[rows]))
        assert len(prepared_queries(index)) == 1
        index.remove(alive[rows[0, 0]])


def test_a_prepared_query_refuses_what_the_long_way_does(rng):
    index = Index(rng.normal(size=(50, 2)), "cosine")
    index.query(np.ones((1, 2)), 1), index.query(np.ones((1, 2), int), 1)
    assert len(prepared_queries(index)) == 2
    for bad, k, message in [
        ([[0, np.nan]], 1, "NaN at row 0, column 1"),
        ([[1e-200, 0]], 1, "too short"),
        ([[2**60 + 1, 0]], 1, "would round"),
        ([[1.0, 1.0]], True, "whole number"),
        ([[1.0, 1.0]], 0, "at least 1"),
        ([[1.0, 1.0]], 51, "more than there are"),
        ([[1.0]], 1, "has 1 columns"),
        ([1.0, 1.0], 1, "must be 2-D"),
        ([["1", "1"]], 1, "real numbers"),
        ([[1j, 1]], 1, "real numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            index.query(np.array(bad), k)


def test_changing_shapes_keep_few_prepared_queries(rng):
    X = rng.normal(size=(200, 2))
    index = Index(X)
    for count in range(1, 40):
        assert_nearest(index.query(X[:count].tolist(), 3), ranked(X, X[:count]))
        assert 1 <= len(prepared_queries(index)) <= 8


def test_queries_between_adds_see_every_row(rng, monkeypatch):
    monkeypatch.setattr("nearkin.search.config.IndexConfig.buffer_capacity", lambda _: 25)
    X, Q = rng.integers(0, 9, (2, 150, 2))
    index, served = Index(X[:30]), 0
    for count in range(31, len(X)):
        index.add(X[count - 1 : count])
        if count % 60 == 0:
            assert len(index.ids) == count  # which flushes the write buffer
        served += bool(prepared_queries(index))
        assert_nearest(index.query(Q[[count]], 4), ranked(X[:count], Q[[count]]))
    assert served


def test_a_prepared_query_does_not_outlast_an_update(rng):
    index, query = Index(1 + rng.random((50, 2))), np.zeros((1, 2))
    for _ in range(3):
        (added,) = index.add(query)
        assert {index.query(query, 1).indices.item() for _ in range(20)} == {added}
        index.remove(added)
        assert all(index.query(query, 1).distances.item() > 1 for _ in range(20))


def test_threads_do_not_share_a_prepared_query(rng):
    X, Q = rng.normal(size=(3000, 3)), rng.normal(size=(2000, 3))
    index = Index(X)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda query: index.query(query[None], 5), Q))
    assert_nearest([np.vstack(each) for each in zip(*found, strict=True)], index.query(Q, 5))
