"""A mask of allowed rows, and a largest distance."""

import numpy as np
import pytest
from inspecting import backend_of, engine_for
from oracle import assert_nearest, assert_within, ranked
from scipy import sparse

from nearkin import Index


def among(expected, allowed, largest=np.inf):
    """Move the rows that cannot be found to the end, as infinity and -1."""
    distances, rows = expected
    hidden = ~allowed[rows] | (distances > largest)
    order = np.argsort(hidden, axis=1, kind="stable")
    padded = np.where(hidden, np.inf, distances), np.where(hidden, -1, rows)
    return [np.take_along_axis(part, order, 1) for part in padded]


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 1])
def test_only_allowed_rows_are_found(build, rng, share):
    for X in (rng.normal(size=(3000, 4)), rng.integers(0, 2, (3000, 4)) * 1.0):
        Q, allowed = rng.normal(size=(30, 4)), rng.random(3000) < share
        index, expected = build(X), among(ranked(X, Q), allowed)
        for k in (1, 10, 40):
            assert_nearest(index.query(Q, k, allowed=allowed), expected)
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
    assert len(engine_for(backend_of(index).restricted(allowed), len(Q), 5).storage.rows) == 50
    distances, rows = ranked(X[allowed], Q)
    assert_nearest(index.query(Q, 5, allowed=allowed), (distances, rows * 1000))


def test_a_mask_on_sparse_rows(rng):
    X, allowed = (rng.random((500, 40)) < 0.05) * 1.0, rng.random(500) < 0.2
    found = Index(sparse.csr_array(X), "cosine").query(None, 12, allowed=allowed)
    assert_nearest(found, among(ranked(X, None, "cosine"), allowed))


def test_a_mask_must_be_one_boolean_for_each_row():
    with pytest.raises(ValueError, match="allowed must be 3 booleans"):
        Index(np.eye(3)).query(None, 1, allowed=[0, 2])
