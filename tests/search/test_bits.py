"""Boolean rows are stored at a bit each, and answer as the same rows of floats do."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from inspecting import backend_of
from numpy.testing import assert_array_equal
from oracle import assert_nearest, assert_within, ranked
from scipy import sparse

from nearkin import Index
from nearkin.search.cpu import backend

METRICS = ["hamming", "jaccard", "dice"]


def bit_tables(rng, rows, columns):
    for density in 0.02, 0.5, 0.97:
        yield rng.random((rows, columns)) < density
    yield rng.random((rows, columns)) < rng.random((rows, 1)) ** 3  # from empty to full
    families = rng.random((7, columns)) < 0.2
    yield families[rng.integers(0, 7, rows)] ^ (rng.random((rows, columns)) < 0.5 / columns)
    yield np.ones((rows, columns), bool)


@pytest.mark.parametrize("columns", [1, 8, 15, 16, 64, 166, 256, 1030])
@pytest.mark.parametrize("metric", METRICS)
def test_booleans_of_any_width_and_density(rng, metric, columns):
    for table in bit_tables(rng, 1310, columns):
        X, Q = table[10:], np.r_[table[:12], [[False] * columns, [True] * columns]]
        index, expected = Index(X, metric), ranked(X, Q, metric)
        assert backend_of(index).engine.name == "bits"
        for k in (1, 7, 600, len(X)):
            assert_nearest(index.query(Q, k), expected)
        radii = expected[0][np.arange(len(Q)), np.arange(len(Q)) * 40]
        assert_within(index.query_radius(Q, radii), expected, radii)
        assert_array_equal(index.stored_rows(), X, strict=True)


@settings(max_examples=60)
@given(
    st.integers(0, 99),
    st.integers(1, 1100),
    st.integers(1, 9),
    st.sampled_from(METRICS),
    st.floats(0, 1),
)
def test_any_packed_table(seed, rows, width, metric, density):
    rng = np.random.default_rng(seed)
    bits = rng.random((rows + 3, 8 * width)) < density
    packed, k = np.packbits(bits, axis=1), int(rng.integers(1, min(rows, 20), endpoint=True))
    index = Index(packed[3:], metric, packed=True)
    assert_nearest(index.query(packed[:5], k), ranked(bits[3:], bits[:5], metric))
    assert index.shape == (rows, width)
    some = rng.integers(0, rows, 9)
    assert_array_equal(index.stored_rows(some), packed[3:][some], strict=True)


@pytest.mark.parametrize(
    "metric", ["rogerstanimoto", "russellrao", "sokalsneath", "yule", *METRICS]
)
def test_queries_and_added_rows_need_not_be_bits(rng, metric):
    X, Q = rng.random((700, 40)) < 0.3, rng.choice([0, 0, 1, 1, 2, -0.5], (20, 40))
    index, floats = Index(X, metric), Index(X * 1.0, metric)
    assert_nearest(index.query(Q, 9), floats.query(Q, 9))
    assert_nearest(index.query(sparse.csr_array(Q), 9), floats.query(Q, 9))
    index.add(Q), floats.add(Q)
    assert_nearest(index.query(None, 9), floats.query(None, 9))
    assert_array_equal(index.stored_rows(), floats.stored_rows())


@pytest.mark.parametrize("way", ["copy", "hide"])
@pytest.mark.parametrize("metric", METRICS)
def test_filters_removals_and_threads(rng, metric, way, monkeypatch):
    monkeypatch.setattr(backend, "plan_filter", lambda *_: way)
    monkeypatch.setattr(backend, "WORTH_A_THREAD", 1)
    X, Q = np.split(rng.random((9004, 24)) < 0.3, [9000])
    index = Index(np.packbits(X, axis=1), metric, n_jobs=3, packed=True)
    index.remove(np.arange(0, len(X), 3))
    alive = np.arange(len(X)) % 3 > 0
    for allowed in None, np.arange(len(X)) % 1500 < 4, rng.random(len(X)) < 0.5:
        ids = np.flatnonzero(alive if allowed is None else alive & allowed)
        distances, rows = ranked(X[ids], Q, metric)
        found = index.query(np.packbits(Q, axis=1), 10, allowed=allowed)
        assert_nearest(found, (distances, ids[rows]))


def test_bits_take_little_more_than_their_own_size(rng):
    X = rng.random((20_000, 1024)) < 0.05
    assert len(pickle.dumps(Index(X, "tanimoto"))) < 1.1 * X.size / 8


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.ones((2, 2), bool), {}, "must hold bytes.*bool"),
        (np.ones((2, 2)), {}, "must hold bytes.*float64"),
        ([[1, 256]], {}, "256 at row 0, column 1"),
        (sparse.eye_array(2, dtype=np.uint8), {}, "sparse"),
        ([[1, 2]], {"metric": "cosine"}, "Packed bits take.*This is cosine"),
        (np.zeros((1, 2**20 + 1), np.uint8), {}, "limit is 8,388,608"),
    ],
)
def test_what_is_not_packed_bits_is_refused(X, options, message):
    with pytest.raises(ValueError, match=message):
        Index(X, **{"metric": "hamming"} | options, packed=True)


def test_unpacked_queries_of_a_packed_index_are_refused():
    index = Index([[1, 2]], "hamming", packed=True)
    with pytest.raises(ValueError, match="Q has 16 columns"):
        index.query(np.ones((1, 16), bool), 1)
    with pytest.raises(ValueError, match="Q must hold bytes"):
        index.query(np.ones((1, 2)), 1)
