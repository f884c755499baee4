"""The scan of an inverted index, a term at a time, over one block of rows after another.

With `norm` the reduced distance from a point to the origin::

    reduced(x, q) = norm(x) + norm(q) - overlap(x, q)

The overlap sums `2 x q`, or for absolute values `|x| + |q| - |x - q|`, over the shared columns.
That subtraction cancels for near rows, so it gives only a lower and an upper bound: each sum is off
by at most its number of terms, in ulps of `norm(x) + norm(q)`. Inner products and sets
combine the same sums in their own ways, which are their reduced distances' `from_overlaps`.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Integers, Longs
from nearkin.kernels import candidates, simd
from nearkin.kernels.arguments import Batch
from nearkin.kernels.candidates import Candidates
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.kernels.reduced_distances import from_overlaps
from nearkin.kernels.refine import finish_query, resolve_near_ties, start_query
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.simd import Vector, absolute, load, movemask, read, store

BLOCK_ROWS = 1024  # every query meets these before the next lot, so that they stay in cache
RUN_ROWS = 64  # rows whose sums stay in registers
_UNTOUCHED = -(2**63)  # the bits of -0.0, which no sum with a term in it returns to


class Postings(NamedTuple):
    rows: Integers  # column by column, in order
    values: Floats
    dense: Floats  # blocks x runs x common columns x rows of a run; -0.0 where there is no value
    norms: Floats  # by row, padded to whole panels
    squares: bool  # or else absolute values
    untouched_tie: bool  # whether all rows that share no column with a query are equally far


class QueryTerms(NamedTuple):
    """The queries' values, and the part of the postings that each has yet to meet."""

    starts: Longs  # by query
    rare_starts: Longs  # its terms in common columns come before these
    untouched: Longs  # how many rows that share no column with it have been pushed
    norms: Floats
    values: Floats  # by term
    cursors: Longs  # for a common column, its number
    ends: Longs
    relative_error: float


@inline
def _skip_to(rows: Integers, terms: QueryTerms, term: int, row: int) -> None:
    low, high = terms.cursors[term], terms.ends[term]
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if rows[middle] < row else (low, middle)
    terms.cursors[term] = low


@inline
def _overlap(postings: Postings, stored: Vector, value: float) -> Vector:
    if postings.squares:
        return stored * (2.0 * value)
    return absolute(stored) + abs(value) - absolute(stored - value)


@inline
def _sum_dense(postings: Postings, terms: QueryTerms, query: int, first: int, sums: Floats) -> None:
    """Start the overlaps of the block from row `first`, with the query's common columns."""
    first_term, last_term = terms.starts[query], terms.rare_starts[query]
    for at in range(0, BLOCK_ROWS, RUN_ROWS):
        total = simd.splat(-0.0, RUN_ROWS)
        run = (first + at) * postings.dense.shape[2]
        for term in range(first_term, last_term):
            value = read(terms.values, term)
            stored = load(postings.dense, run + read(terms.cursors, term) * RUN_ROWS, RUN_ROWS)
            total += _overlap(postings, stored, value)
        store(sums, at, total)


@inline
def _add_term(postings: Postings, terms: QueryTerms, term: int, first: int, sums: Floats) -> None:
    at, end = read(terms.cursors, term), read(terms.ends, term)
    value = read(terms.values, term)
    while at < end and read(postings.rows, at) < first + BLOCK_ROWS:
        overlap = _overlap(postings, read(postings.values, at), value)
        place = read(postings.rows, at) - first
        store(sums, place, read(sums, place) + overlap)
        at += 1
    store(terms.cursors, term, at)


@inline
def _push_overlaps(
    lists: Candidates, postings: Postings, terms: QueryTerms, query: int, start: int, sums: Floats
) -> bool:
    """Push the rows of the panel at `start` that pass. Returns what `update_threshold` does.

    Where all rows that share no column with a query tie, the first k beat the rest.
    """
    in_block = start & (BLOCK_ROWS - 1)
    norms = load(postings.norms, start, PANEL_ROWS) + terms.norms[query]
    overlaps = load(sums, in_block, PANEL_ROWS)
    reduced, error = lists.bounds.reduced, terms.relative_error
    lowers = from_overlaps(reduced, norms * (1 - error), overlaps)
    chosen = movemask(lowers <= lists.states[query].threshold)
    if chosen == 0:
        return False
    touched = movemask(simd.reinterpret(overlaps, np.int64) != _UNTOUCHED)
    if postings.untouched_tie and terms.untouched[query] >= lists.k:
        chosen &= touched
    chosen = candidates.visible(lists, chosen, start, len(lists.rows))
    terms.untouched[query] += simd.popcount(chosen & ~touched)
    while chosen:
        lane = simd.trailing_zeros(chosen)
        chosen &= chosen - 1
        norm = read(postings.norms, start + lane) + terms.norms[query]
        overlap = read(sums, in_block + lane)
        lower = from_overlaps(reduced, norm * (1 - error), overlap)
        upper = from_overlaps(reduced, norm * (1 + error), overlap)
        candidates.push_row(lists, query, lower, upper, start + lane)
    return candidates.update_threshold(lists, query)


@kernel
def scan_postings(batch: Batch, postings: Postings, sums: Floats, first: int, last: int) -> None:
    """Search the blocks `first` to `last`. The queries' points are their `QueryTerms`."""
    queries, lists, refiner, _, cancelled = batch
    terms = queries.points
    query_count = len(queries.destinations)
    for query in range(query_count):
        start_query(lists, query, queries, query)
        if first > 0:
            for term in range(terms.rare_starts[query], terms.starts[query + 1]):
                _skip_to(postings.rows, terms, term, first * BLOCK_ROWS)
    for block in range(first * BLOCK_ROWS, last * BLOCK_ROWS, BLOCK_ROWS):
        if simd.is_set(cancelled):
            return
        for query in range(query_count):
            _sum_dense(postings, terms, query, block, sums)
            for term in range(terms.rare_starts[query], terms.starts[query + 1]):
                _add_term(postings, terms, term, block, sums)
            for start in range(block, min(block + BLOCK_ROWS, len(lists.rows)), PANEL_ROWS):
                if _push_overlaps(lists, postings, terms, query, start, sums):
                    resolve_near_ties(lists, query, refiner)
    for query in range(query_count):
        finish_query(lists, query, refiner)
