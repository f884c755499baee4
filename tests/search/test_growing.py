"""An index that has grown, shrunk, been saved and been loaded answers as a fresh one does."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from numpy.testing import assert_array_equal
from oracle import assert_nearest, assert_within, ranked
from scipy import sparse

import nearkin


class Growing(RuleBasedStateMachine):
    @initialize(
        seed=st.integers(0, 99),
        metric=st.sampled_from(["euclidean", "cosine"]),
        form=st.sampled_from([np.asarray, np.asarray, sparse.csr_array]),
        algorithm=st.sampled_from(["auto", "kd_tree"]),
    )
    def build(self, seed, metric, form, algorithm):
        self.rng, self.metric, self.form = np.random.default_rng(seed), metric, form
        self.rows, self.alive = self.draw(40).astype("f4"), np.ones(40, bool)
        self.index = nearkin.Index(form(self.rows), metric, algorithm)

    def draw(self, count):
        return self.rng.integers(0, 4, (count, 3)) / self.rng.choice([1, 3])

    def expected(self, Q, allowed=True):
        ids = np.flatnonzero(self.alive & allowed)
        distances, rows = ranked(self.rows[ids], Q, self.metric)
        return distances, ids[rows]

    @rule(count=st.sampled_from([0, 1, 5, 70, 600]), room=st.sampled_from([8, 1000]))
    def add(self, count, room):
        more = self.draw(count)
        self.index._state.config._buffer_capacity = room
        assert_array_equal(self.index.add(self.form(more)), len(self.rows) + np.arange(count))
        self.rows, self.alive = np.r_[self.rows, more], np.r_[self.alive, np.ones(count, bool)]

    @rule(share=st.sampled_from([0.02, 0.3, 0.7, 1]))
    def remove(self, share):
        gone = self.alive & (self.rng.random(len(self.alive)) < share)
        self.index.remove(np.flatnonzero(gone))
        self.alive &= ~gone

    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as folder:
            self.index.save(Path(folder, "index"))
            self.index = nearkin.load(Path(folder, "index"))
        assert_array_equal(self.index.ids, np.flatnonzero(self.alive))

    @precondition(lambda self: self.alive.sum() > 1)
    @rule(k=st.integers(1, 50), count=st.sampled_from([1, 4, 30]))
    def query(self, k, count):
        Q = self.draw(count)
        assert_nearest(self.index.query(Q, min(k, len(self.index))), self.expected(Q))

    @precondition(lambda self: self.alive.sum() > 1)
    @rule()
    def other_queries(self):
        Q, allowed = self.draw(5), self.rng.random(len(self.alive)) < 0.5
        allowed[self.alive.argmax()] = True
        assert_within(self.index.query_radius(Q, 1, allowed=allowed), self.expected(Q, allowed), 1)
        assert_nearest(self.index.query(Q, 1, allowed=allowed), self.expected(Q, allowed))
        if len(self.index) < 700:
            assert_nearest(self.index.query(None, 1), self.expected(None))


TestGrowing = Growing.TestCase
TestGrowing.settings = settings(max_examples=40, stateful_step_count=25, phases=[Phase.generate])


def test_what_was_estimated_stays_frozen(rng):
    X, more = rng.normal(size=(50, 2)), rng.normal(size=(900, 2)) * 1e6
    index = nearkin.Index(X, "mahalanobis")
    fresh = nearkin.Index(np.r_[X, more], "mahalanobis", metric_params=index.metric_params)
    index.add(more)
    assert_nearest(index.query(more[:3], 5), fresh.query(more[:3], 5))
    assert_nearest(index.query(more, 5), fresh.query(more, 5))


def test_a_failed_update_changes_nothing():
    index = nearkin.Index(np.eye(3))
    index.remove(2)
    for update, given, message in [
        (index.add, [[0, 0, 0], [0, np.nan, 0]], "NaN at row 1"),
        (index.add, [[0, 0]], "2 columns"),
        (index.remove, [0, 2], "id 2"),
        (index.remove, [True, False], "whole numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            update(given)
    assert index.add([[1, 1, 1]]).tolist() == [3]
    assert index.ids.tolist() == [0, 1, 3]


def test_a_query_beside_updates_sees_each_whole(rng):
    index, batch = nearkin.Index(1 + rng.random((600, 2))), np.zeros((10, 2))

    def update():
        for _ in range(150):
            index.remove(index.add(batch))

    with ThreadPoolExecutor(2) as pool:
        writers, seen = [pool.submit(update) for _ in range(2)], set()
        while not all(writer.done() for writer in writers):
            seen.add(int((index.query(batch[:1], 25).distances == 0).sum()))
            seen.add(len(index.query_radius(batch[:1], 0).indices[0]))
    assert [writer.result() for writer in writers] == [None, None]
    assert seen <= {0, 10, 20}
    assert (len(index), index.add(batch[:1])[0]) == (600, 3600)
