"""The sparse scan: an inverted index lists, for each column, the rows that have a value in it.

A query touches only its own columns' lists. Columns that many rows use are kept dense instead,
and summed a panel at a time. With `size` the estimate from a point to the origin,

    estimate(x, q) = size(x) + size(q) - overlap(x, q)

where the overlap sums `2 x q`, or for absolute values `|x| + |q| - |x - q|`, over shared columns.
That subtraction cancels for near rows, so it gives only a floor and a ceiling: each sum is off by
at most its number of terms, in ulps of `size(x) + size(q)`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Batch, Floats, Longs
from nearkin.search.collecting.shortlist import allowed, close_list, offer_row, open_list, review
from nearkin.search.engines.costs import Costs
from nearkin.search.engines.engine import Binder, Engine, Job
from nearkin.search.engines.panels import PANEL
from nearkin.search.metrics.embeddings import EPSILON
from nearkin.search.metrics.estimates import Squares
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import absolute, bits, reinterpret, splat
from nearkin.search.runtime.memory import aligned_empty, is_raised, load, read, write
from nearkin.search.runtime.scalars import first_bit
from nearkin.search.stored import SparseStored

_BLOCK = 1024  # rows that every query meets before the next lot, so that they stay in cache
_RUN = 64  # rows whose sums stay in registers
_COMMON = 1 / 12  # from this share of the rows, a dense column is quicker than its list
_UNTOUCHED = -(2**63)  # the bits of -0.0, which no sum with a term in it returns to


class Postings(NamedTuple):
    rows: NDArray[np.int32]  # column by column, in order
    values: Floats
    common: Floats  # blocks x runs x common columns x rows of a run; -0.0 where there is none
    sizes: Floats  # by row, padded to whole panels
    squares: bool
    unit_rows: bool  # every row that shares no column with a query is then at the same distance


class Terms(NamedTuple):
    """The queries' values, and the part of the postings that each has yet to meet."""

    starts: Longs  # by query
    rare_starts: Longs  # its terms in common columns come before these
    untouched: Longs  # how many rows that share no column with it have been offered
    sizes: Floats
    values: Floats  # by term
    cursors: Longs  # for a common column, its number
    ends: Longs
    error: float


class InvertedScan(Engine):
    algorithm = "brute"

    def __init__(self, stored: SparseStored, metric: Metric) -> None:
        from scipy import sparse

        points: Any = metric.embedding(stored.table()).astype(np.float64, copy=False)
        squares = isinstance(metric.gauge.estimator, Squares)
        # Hashed features have millions of columns, so only those in use get a list.
        used, renumbered = _in_use(points)
        self.used = np.append(used, points.shape[1])  # and one past the last, for `searchsorted`
        shape = points.shape[0], len(self.used)
        lists = sparse.csr_array((points.data, renumbered, points.indptr), shape).tocsc()
        counts = np.diff(lists.indptr)
        is_common = counts >= _COMMON * max(shape[0], _BLOCK)
        self.common_numbers = np.where(is_common, np.cumsum(is_common) - 1, -1)
        blocks, runs = -(-shape[0] // _BLOCK), _BLOCK // _RUN
        common = aligned_empty((blocks, runs, int(is_common.sum()), _RUN), np.float64)
        for number, column in enumerate(np.flatnonzero(is_common)):
            own, line = slice(*lists.indptr[column : column + 2]), np.full(blocks * _BLOCK, -0.0)
            line[lists.indices[own]] = lists.data[own]
            common[:, :, number] = line.reshape(blocks, runs, _RUN)
        rare, self.starts = ~is_common.repeat(counts), np.r_[0, np.cumsum(counts * ~is_common)]
        sizes = np.append(_sizes(points, squares), np.zeros(PANEL))
        listed = lists.indices[rare].astype(np.int32), lists.data[rare]
        self.postings = Postings(*listed, common, sizes, squares, metric.embedding.moves_rows())
        # A query like the stored rows meets each column's list as often as that list is long.
        shares = counts / shape[0]
        meetings = float((shares * np.minimum(shares, _COMMON)).sum())
        costs = Costs(shape[0], 1, 0.3 + meetings, 30 + 6 * lists.nnz / shape[0])
        super().__init__(stored, metric, costs)

    def plan(self, job: Job, bind: Binder) -> Callable[[], None]:
        """This plan serves once, as it uses up the terms' cursors."""
        job = job._replace(queries=job.queries._replace(points=self._terms(job.queries.points)))
        batch, overlaps = self.batch(job, len(job.queries.lines)), aligned_empty((_BLOCK,), float)
        return bind(_scan, batch, self.postings, overlaps, *job.share.of(len(self.postings.common)))

    def _terms(self, points: Any) -> Terms:
        lists, lengths = np.searchsorted(self.used, points.indices), np.diff(points.indptr)
        known, owners = self.used[lists] == points.indices, np.arange(len(lengths)).repeat(lengths)
        common = known & (self.common_numbers[lists] >= 0)
        order, starts = np.lexsort((~common, owners)), points.indptr.astype(np.int64)
        return Terms(
            starts,
            starts[:-1] + np.bincount(owners[common], minlength=len(lengths)),
            np.zeros(len(lengths), np.int64),
            _sizes(points, self.postings.squares),
            points.data[order],
            np.where(common, self.common_numbers[lists], self.starts[lists])[order],
            self.starts[lists + known][order],
            float(4 * (self.metric.gauge.estimator.error + lengths.max() * EPSILON)),
        )

    def cost(self, k: int) -> float:
        return self.costs.direct_scan(k)


def _in_use(points: Any) -> tuple[Any, Any]:
    """Return the columns that hold values, and each value's column numbered among those."""
    if points.shape[1] > points.nnz:
        return np.unique(points.indices, return_inverse=True)
    is_used = np.bincount(points.indices, minlength=1) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[points.indices]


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
def _start_overlaps(postings: Postings, terms: Terms, query: int, block: int, sums: Floats) -> None:
    first, last, width = terms.starts[query], terms.rare_starts[query], postings.common.shape[2]
    for at in range(0, _BLOCK, _RUN):
        total, origin = splat(-0.0, _RUN), (block * _BLOCK + at) * width
        for term in range(first, last):
            value = read(terms.values, term)
            stored = load(postings.common, origin + read(terms.cursors, term) * _RUN, _RUN)
            if postings.squares:
                total += stored * (2.0 * value)
            else:
                total += absolute(stored) + abs(value) - absolute(stored - value)
        write(sums, at, total)


@inline
def _add_overlaps(postings: Postings, terms: Terms, term: int, first: int, sums: Floats) -> None:
    at, end, value = read(terms.cursors, term), read(terms.ends, term), read(terms.values, term)
    while at < end and read(postings.rows, at) < first + _BLOCK:
        place, stored = read(postings.rows, at) - first, read(postings.values, at)
        if postings.squares:
            overlap = stored * (2.0 * value)
        else:
            overlap = abs(stored) + abs(value) - abs(stored - value)
        write(sums, place, read(sums, place) + overlap)
        at += 1
    write(terms.cursors, term, at)


@inline
def _offer_block(batch: Batch, postings: Postings, query: int, first: int, sums: Floats) -> None:
    """Where all rows that share no column with a query tie, the first `wanted` beat the rest."""
    terms, state = batch.queries.points, batch.lists.states[query]
    stop = min(first + _BLOCK, len(batch.stored.rows))
    for start in range(first, stop, PANEL):
        sizes = load(postings.sizes, start, PANEL) + terms.sizes[query]
        shared = load(sums, start - first, PANEL)
        chosen = bits(sizes * (1 - terms.error) - shared <= state.cutoff)
        if chosen == 0:
            continue
        touched = bits(reinterpret(shared, np.int64) != _UNTOUCHED)
        if postings.unit_rows and terms.untouched[query] >= batch.lists.wanted:
            chosen &= touched
        chosen = allowed(batch, chosen, start, stop)
        while chosen:
            lane = first_bit(chosen)
            chosen &= chosen - 1
            terms.untouched[query] += ~touched >> lane & 1
            size = read(postings.sizes, start + lane) + terms.sizes[query]
            estimate, error = size - read(sums, start - first + lane), size * terms.error
            floor = max(estimate - error, 0.0)
            offer_row(batch.lists, query, floor, estimate + error, start + lane)
        review(batch, query)


@kernel
def _scan(batch: Batch, postings: Postings, sums: Floats, first: int, last: int) -> None:
    """Search the blocks `first` to `last`."""
    terms, queries = batch.queries.points, len(batch.queries.lines)
    for query in range(queries):
        open_list(batch, query, query)
        for term in range(terms.rare_starts[query], terms.starts[query + 1] * (first > 0)):
            _skip_to(postings, terms, term, first * _BLOCK)
    for block in range(first, last):
        if is_raised(batch.stop):
            return
        for query in range(queries):
            _start_overlaps(postings, terms, query, block, sums)
            for term in range(terms.rare_starts[query], terms.starts[query + 1]):
                _add_overlaps(postings, terms, term, block * _BLOCK, sums)
            _offer_block(batch, postings, query, block * _BLOCK, sums)
    for query in range(queries):
        close_list(batch, query)
