"""The sparse scan: an inverted index lists, for each column, the rows that have a value in it.

A query touches only its own columns' lists. With `size` the estimate from a point to the origin,

    estimate(x, q) = size(x) + size(q) - overlap(x, q)

where the overlap sums `2 x q`, or for absolute values `|x| + |q| - |x - q|`, over shared columns.
That subtraction cancels for near rows, so it gives only a floor and a ceiling: each sum is off by
at most its number of terms, in ulps of `size(x) + size(q)`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Batch, Floats, Longs
from nearkin.search.collecting.shortlist import allowed, close_list, offer_row, open_list, review
from nearkin.search.engines.costs import Costs
from nearkin.search.engines.engine import Engine, Job
from nearkin.search.engines.panels import PANEL
from nearkin.search.metrics.embeddings import EPSILON
from nearkin.search.metrics.estimates import Squares
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import bits, first_bit, reinterpret, splat
from nearkin.search.runtime.memory import aligned_empty, is_raised, load, read, write
from nearkin.search.stored import SparseStored

_BLOCK = 8192  # rows whose overlaps are summed at once, so that they stay in cache
_UNTOUCHED = -(2**63)  # the bits of -0.0, which no sum with a term in it returns to


class Postings(NamedTuple):
    rows: NDArray[np.int32]  # column by column, in order
    values: Floats
    sizes: Floats  # by row, padded to whole panels
    squares: bool
    unit_rows: bool  # every row that shares no column with a query is then at the same distance


class Terms(NamedTuple):
    """The queries' values, and the part of the postings that each has yet to meet."""

    starts: Longs  # by query
    sizes: Floats
    values: Floats  # by term
    cursors: Longs
    ends: Longs
    error: float


class InvertedScan(Engine):
    algorithm = "brute"

    def __init__(self, stored: SparseStored, metric: Metric) -> None:
        from scipy import sparse

        points: Any = metric.embedding(stored.table()).astype(np.float64)
        squares = isinstance(metric.gauge.estimator, Squares)
        # Hashed features have millions of columns, so only those in use get a list.
        used, renumbered = np.unique(points.indices, return_inverse=True)
        self.used = np.append(used, points.shape[1])  # and one past the last, for `searchsorted`
        shape = points.shape[0], len(self.used)
        lists = sparse.csr_array((points.data, renumbered, points.indptr), shape).tocsc()
        self.starts = lists.indptr.astype(np.int64)
        sizes = np.append(_sizes(points, squares), np.zeros(PANEL))
        unit_rows = metric.embedding.moves_rows()
        self.postings = Postings(
            lists.indices.astype(np.int32), lists.data, sizes, squares, unit_rows
        )
        # A query like the stored rows meets each column's list as often as that list is long.
        meetings = float((np.diff(self.starts).astype(float) ** 2).sum()) / shape[0] ** 2
        costs = Costs(shape[0], 1, 0.3 + meetings, 30 + 6 * lists.nnz / shape[0])
        super().__init__(stored, metric, costs)

    def search(self, job: Job) -> None:
        points = job.queries.points
        lists = np.searchsorted(self.used, points.indices)
        known = self.used[lists] == points.indices
        error = 4 * (self.metric.gauge.estimator.error + np.diff(points.indptr).max() * EPSILON)
        terms = Terms(
            points.indptr.astype(np.int64),
            _sizes(points, self.postings.squares),
            points.data,
            self.starts[lists],
            self.starts[lists + known],
            float(error),
        )
        job = job._replace(queries=job.queries._replace(points=terms))
        overlaps = aligned_empty((_BLOCK,), np.float64)
        _scan(self.batch(job, 1), self.postings, overlaps, *job.share.of(self.costs.rows))

    def cost(self, k: int) -> float:
        return self.costs.direct_scan(k)


def _sizes(points: Any, squares: bool) -> Floats:
    return np.asarray((points.power(2) if squares else abs(points)).sum(axis=1), np.float64)


@inline
def _skip_to(postings: Postings, terms: Terms, term: int, row: int) -> None:
    low, high = terms.cursors[term], terms.ends[term]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if postings.rows[middle] < row else (low, middle)
    terms.cursors[term] = low


@inline
def _add_overlaps(
    postings: Postings, terms: Terms, term: int, first: int, stop: int, overlaps: Floats
) -> None:
    at, end, value = terms.cursors[term], terms.ends[term], terms.values[term]
    while at < end and read(postings.rows, at) < stop:
        place, stored = read(postings.rows, at) - first, read(postings.values, at)
        if postings.squares:
            overlap = 2.0 * value * stored
        else:
            overlap = abs(value) + abs(stored) - abs(value - stored)
        write(overlaps, place, read(overlaps, place) + overlap)
        at += 1
    terms.cursors[term] = at


@inline
def _offer_block(
    batch: Batch, postings: Postings, first: int, stop: int, overlaps: Floats, untouched: int
) -> int:
    """Offer a block of rows. Return how many that share no column have been offered so far.

    Where those all tie, the first `wanted` of them beat the rest.
    """
    terms, state = batch.queries.points, batch.lists.states[0]
    for start in range(first, stop, PANEL):
        sizes = load(postings.sizes, start, PANEL) + terms.sizes[state.query]
        shared = load(overlaps, start - first, PANEL)
        chosen = bits(sizes * (1 - terms.error) - shared <= state.cutoff)
        touched = bits(reinterpret(shared, np.int64) != _UNTOUCHED)
        if postings.unit_rows and untouched >= batch.lists.wanted:
            chosen &= touched
        chosen = allowed(batch, chosen, start, stop) if chosen else 0
        if chosen == 0:
            continue
        while chosen:
            lane = first_bit(chosen)
            chosen &= chosen - 1
            untouched += ~touched >> lane & 1
            size = read(postings.sizes, start + lane) + terms.sizes[state.query]
            estimate, error = size - read(overlaps, start - first + lane), size * terms.error
            offer_row(batch.lists, 0, max(estimate - error, 0.0), estimate + error, start + lane)
        review(batch, 0)
    return untouched


@kernel
def _scan(batch: Batch, postings: Postings, overlaps: Floats, start: int, stop: int) -> None:
    terms = batch.queries.points
    for query in range(len(batch.queries.lines)):
        open_list(batch, 0, query)
        own_terms, untouched = range(terms.starts[query], terms.starts[query + 1]), 0
        for term in own_terms:
            _skip_to(postings, terms, term, start)
        for first in range(start, stop, _BLOCK):
            if is_raised(batch.stop):
                return
            last = min(first + _BLOCK, stop)
            for at in range(0, last - first, PANEL):
                write(overlaps, at, splat(-0.0, PANEL))
            for term in own_terms:
                _add_overlaps(postings, terms, term, first, last, overlaps)
            untouched = _offer_block(batch, postings, first, last, overlaps, untouched)
        close_list(batch, 0)
