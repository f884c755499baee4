"""An index that has been updated, saved and loaded answers as a fresh one does."""

import pickle
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from numpy.testing import assert_array_equal
from oracle import assert_nearest, assert_within, ranked
from scipy import sparse

import nearkin
from nearkin.arrays import as_dense
from nearkin.search.segments import SegmentSet

FORMS = {
    "floats": np.asarray,
    "halves": np.float16,
    "bytes": np.int8,
    "sparse": sparse.csr_array,
    "booleans": lambda rows: rows != 0,
    "packed": lambda rows: np.packbits(rows != 0, axis=1),
}
KINDS = [
    *((metric, "floats") for metric in ("euclidean", "cosine", "inner_product")),
    *((metric, "sparse") for metric in ("euclidean", "jaccard", "inner_product")),
    ("euclidean", "bytes"),
    ("cosine", "halves"),
    ("jaccard", "booleans"),
    ("hamming", "packed"),
]


class Growing(RuleBasedStateMachine):
    """The model is the live rows and their ids, in order of insertion. Rows often tie."""

    @initialize(
        seed=st.integers(0, 99),
        kind=st.sampled_from(KINDS),
        algorithm=st.sampled_from(["auto", "kd_tree"]),
        count=st.sampled_from([0, 40, 1500]),
        own_ids=st.booleans(),
    )
    def build(self, seed, kind, algorithm, count, own_ids):
        self.rng, (self.metric, self.form) = np.random.default_rng(seed), kind
        self.folder, self.ids = tempfile.TemporaryDirectory(), np.empty(0, np.int64)
        self.rows = self.draw(count)
        self.ids = self.unused_ids(count) if own_ids else np.arange(count)
        self.next_id = int(self.ids.max(initial=-1)) + 1
        options = {"ids": self.ids if own_ids else None, "packed": self.form == "packed"}
        self.index = nearkin.Index(self.given(self.rows), self.metric, algorithm, **options)
        self.new_filter(0.5, is_mask=False)

    def teardown(self):
        if hasattr(self, "index"):
            del self.index
            self.folder.cleanup()

    def draw(self, count):
        if self.form in ("booleans", "packed"):
            return self.rng.integers(0, 2, (count, 8)) * 1.0
        scale = self.rng.choice([1, 3]) if self.form in ("floats", "sparse") else 1
        return self.rng.integers(-1, 3, (count, 3)) / scale

    def given(self, rows):
        return FORMS[self.form](rows)

    def unused_ids(self, count):
        """These include removed ones."""
        unused = np.setdiff1d(np.r_[: 2 * (len(self.ids) + count), 10**15, 2**62], self.ids)
        return self.rng.choice(unused, count, replace=False)

    def some(self, share):
        return self.rng.permutation(np.flatnonzero(self.rng.random(len(self.ids)) < share))

    def change(self, gone, rows, ids):
        self.rows = np.r_[np.delete(self.rows, gone, axis=0), rows]
        self.ids = np.r_[np.delete(self.ids, gone), ids]
        self.next_id = max(self.next_id, int(ids.max(initial=-1)) + 1)

    def expected(self, Q, allowed=None):
        kept = np.ones(len(self.ids), bool) if allowed is None else np.isin(self.ids, allowed)
        distances, rows = ranked(self.rows[kept], Q, self.metric)
        padding = (0, 0), (0, len(self.ids) - kept.sum())
        ids = np.pad(self.ids[kept][rows], padding, constant_values=-1)
        return np.pad(distances, padding, constant_values=np.inf), ids

    @rule(
        count=st.sampled_from([0, 1, 5, 70, 600]),
        room=st.sampled_from([8, 1000]),
        own=st.booleans(),
    )
    def add(self, count, room, own):
        more = self.draw(count)
        ids = self.unused_ids(count) if own else self.next_id + np.arange(count)
        self.index._state.config._buffer_capacity = room
        assert_array_equal(self.index.add(self.given(more), ids if own else None), ids)
        self.change([], more, ids)

    @rule(share=st.sampled_from([0.002, 0.02, 0.3, 0.7, 1]))
    def remove(self, share):
        gone = self.some(share)
        self.index.remove(self.ids[gone])
        self.change(gone, self.rows[:0], self.ids[:0])

    @rule(share=st.sampled_from([0.002, 0.02, 0.6]))
    def update(self, share):
        changed = self.some(share)
        rows = self.draw(len(changed))
        self.index.update(self.ids[changed], self.given(rows))
        self.change(changed, rows, self.ids[changed])

    @precondition(lambda self: len(self.ids))
    @rule()
    def refused_updates(self):
        known, (unknown,), rows = (
            self.rng.choice(self.ids),
            self.unused_ids(1),
            self.given(self.draw(2)),
        )
        for update, message in [
            (lambda: self.index.add(rows, [unknown, known]), f"already has the id {known}"),
            (lambda: self.index.add(rows, [unknown, unknown]), "more than once"),
            (lambda: self.index.update([known, unknown], rows), f"has the id {unknown}"),
            (lambda: self.index.update([known, known], rows), "more than once"),
            (lambda: self.index.remove([known, unknown]), f"has the id {unknown}"),
            (lambda: self.index.stored_rows([known, unknown]), f"has the id {unknown}"),
        ]:
            with pytest.raises(ValueError, match=message):
                update()

    @rule(how=st.sampled_from(["read", "mapped", "pickled"]))
    def save_and_load(self, how):
        """Each save replaces the file, which the index may be mapping."""
        if how == "pickled":
            self.index = pickle.loads(pickle.dumps(self.index))
            return
        self.index.save(path := Path(self.folder.name, "index"))
        self.index = nearkin.load(path, mmap=how == "mapped")

    @rule(share=st.sampled_from([0.01, 0.5, 1]), is_mask=st.booleans())
    def new_filter(self, share, is_mask):
        """It is kept through later updates."""
        self.allowed = self.filter = np.r_[self.ids[self.some(share)], self.next_id + np.arange(3)]
        if is_mask:
            self.allowed = self.allowed[self.allowed < 5000]
            self.filter = np.isin(np.arange(self.allowed.max(initial=0) + 1), self.allowed)

    @invariant()
    def holds_the_rows(self):
        assert len(self.index) == len(self.ids)
        assert_array_equal(self.index.ids, self.ids)
        some = self.some(0.1)
        for ids, rows in (None, self.rows), (self.ids[some], self.rows[some]):
            assert_array_equal(as_dense(self.index.stored_rows(ids)), as_dense(self.given(rows)))

    @precondition(lambda self: len(self.ids))
    @rule(k=st.integers(1, 50), count=st.sampled_from([1, 4, 30]), filtered=st.booleans())
    def query(self, k, count, filtered):
        Q, k, allowed = self.draw(count), min(k, len(self.ids)), self.filter if filtered else None
        distances, ids = self.expected(Q, self.allowed if filtered else None)
        assert_nearest(self.index.query(self.given(Q), k, allowed=allowed), (distances, ids))
        radii = np.minimum(distances[:, k // 2], 99)
        is_far = distances > radii[:, None]
        found = self.index.query(self.given(Q), k, allowed=allowed, max_distance=radii)
        assert_nearest(found, (np.where(is_far, np.inf, distances), np.where(is_far, -1, ids)))

    @rule(filtered=st.booleans())
    def query_radius(self, filtered):
        Q, radius = self.draw(5), -1 if self.metric == "inner_product" else 0.4
        found = self.index.query_radius(
            self.given(Q), radius, allowed=self.filter if filtered else None
        )
        assert_within(found, self.expected(Q, self.allowed if filtered else None), radius)

    @precondition(lambda self: 1 < len(self.ids) < 700)
    @rule()
    def query_each_row(self):
        assert_nearest(self.index.query(None, 1), self.expected(None))


TestGrowing = Growing.TestCase
TestGrowing.settings = settings(max_examples=120, stateful_step_count=25, phases=[Phase.generate])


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
        (index.remove, [0, 0], "id 0 is given more than once"),
        (index.remove, [-1], "got -1"),
        (index.remove, np.uint64([2**63]), f"got {2**63}"),
        (lambda ids: index.add(np.eye(3), ids), [7, 8], "3 rows, but there are 2 ids"),
        (lambda ids: index.add(np.eye(3), ids), {7, 8, 9}, "cannot be a set"),
        (index.stored_rows, {0, 1}, "cannot be a set"),
        (index.add, pd.Series(list(np.eye(3))), r"numpy.stack\(X\)"),
        (lambda rows: index.update([0], rows), [[0, np.inf, 0]], "infinity"),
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


def test_a_query_beside_updates_always_finds_each_id_once(rng):
    index, query = nearkin.Index(rng.random((3000, 2)), ids=np.arange(3000) * 7), np.zeros((1, 2))
    moved = np.arange(0, 210, 7)

    def update():
        for _ in range(400):
            index.update(rng.permutation(moved)[:9], rng.random((9, 2)))

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(update)
        while not writer.done():
            for asked in query, query.repeat(20, axis=0):
                assert_array_equal(np.sort(index.query(asked, 30, allowed=moved).indices[0]), moved)
            assert_array_equal(np.sort(index.query(query, 3000).indices[0]), np.arange(3000) * 7)
    writer.result()


def test_an_update_that_fails_midway_leaves_no_trace(rng, monkeypatch):
    X = rng.normal(size=(300, 2))
    index = nearkin.Index(X[:200])
    index.add(X[200:])

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SegmentSet, "with_rows", interrupt)
    with pytest.raises(KeyboardInterrupt):
        index.update([5, 250], X[:2])
    index.remove([6, 7, 8, 260, 261, 262])
    ids = np.delete(np.arange(300), [6, 7, 8, 260, 261, 262])
    distances, rows = ranked(X[ids], X[[5, 250]])
    assert_nearest(index.query(X[[5, 250]], 9), (distances, ids[rows]))


@pytest.mark.parametrize("own_ids", [False, True])
def test_small_changes_and_filters_allocate_nothing_in_proportion_to_the_index(rng, own_ids):
    X = rng.random((1_000_000, 2), np.float32)
    index = nearkin.Index(X, ids=rng.permutation(len(X)) if own_ids else None)

    def work(first):
        index.remove(first), index.update(first + 1, X[:1]), index.stored_rows(first + 2)
        index.query(X[:1], 3), index.query(X[:3], 3, allowed=np.arange(100) * 999)

    work(0)
    tracemalloc.start()
    work(10)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(X) / 10


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.float32])
def test_added_rows_take_the_dtype_of_the_first_unless_that_would_change_them(dtype):
    for start in np.empty((0, 2), dtype), np.ones((3, 2), dtype):
        index = nearkin.Index(start)
        index.add([[0, 1]]), index.add(np.ones((30_000, 2)))
        assert index.stored_rows().dtype == dtype
        (added,) = index.add([[0.1, -300]])
        assert index.query(None, 1).distances[-1] == np.sqrt(0.1**2 + 301**2)
        assert index.stored_rows(added).tolist() == [[0.1, -300]]


def test_an_empty_index_keeps_the_dtype_of_what_is_added():
    index = nearkin.Index(np.empty((0, 4)))
    assert [len(each) for each in index.query_radius([[0, 0, 0, 0]], 9).indices] == [0]
    with pytest.raises(ValueError, match="holds 0 rows"):
        index.query([[0, 0, 0, 0]], 1)
    index.add(np.eye(4, dtype=np.int8))
    assert index.stored_rows().dtype == np.int8


def test_the_highest_id_leaves_none_to_give():
    index = nearkin.Index([[0]], ids=[2**63 - 2])
    assert index.add([[1]]).tolist() == [2**63 - 1]
    with pytest.raises(ValueError, match="Pass ids"):
        index.add([[2]])
    assert pickle.loads(pickle.dumps(index)).query([[1]], 1).indices.item() == 2**63 - 1
