"""The cascade: choose each query's lists, filter those in bytes, and measure the survivors.

Survivors are measured on their 16-bit codes, and become candidates with the bounds that `quantizer`
derives; `cascade_stored` serves where those codes are not kept. A query's *reach* is its threshold
as a distance between the points that the filter sees.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Longs, Singles
from nearkin.kernels import candidates, simd
from nearkin.kernels.arguments import Batch, Refiner, RowShare
from nearkin.kernels.byte_bounds import DISTANCE, PRODUCT_SHIFT, Filtering
from nearkin.kernels.byte_codes import ByteLists
from nearkin.kernels.candidates import Candidates
from nearkin.kernels.inheritance import NO_ENTRY, SLOT_BITS, Inheritance, pass_on
from nearkin.kernels.products import LINE_AXES, squared_distance
from nearkin.kernels.quantizer import Encoded, ScalarQuantizer
from nearkin.kernels.refine import finish_query, resolve_near_ties, start_query
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.simd import read, store
from nearkin.kernels.tombstones import hides_any

GIVEN_UP = -1.0  # as a reach

ENDLESS = 2.0**17  # a reach that excludes nothing
_PREFETCHED_AXES = 768  # about as many cache lines as a core can wait for at once
_RANKS = 1, 4  # a query's nearest list goes first, then its next three, then the others
_HIGHEST_KEY = 2**31 - 1


class FineRows(NamedTuple):
    """The stored rows' 16-bit codes."""

    quantizer: ScalarQuantizer
    codes: Array  # positions x axes; or none of the positions
    errors: Singles  # by position, rounded up; or empty, if none exceeds the next
    rounding: float  # the largest of any point
    projection_error: float  # how much farther apart the filter's points can be than these


class Measuring(NamedTuple):
    encoded: Encoded
    reaches: Singles
    squares: Longs  # by place in the queue
    measured: Longs  # by query: how many rows so far
    most_refined: int  # how many rows a query may refine before it is given up
    product_terms: Floats  # from `quantizer.encode_directions`; or empty, for distances


class Probing(NamedTuple):
    keys: Integers  # queries x lists, padded: half the squared distance to each centre
    cutoffs: Integers  # queries x rounds: the highest key of each round, after -1
    radii: Singles  # by list, rounded up


def empty_probing(queries: int, radii: Singles) -> Probing:
    keys = np.empty((queries, len(radii) + candidates.MOST_PUSHED), np.int32)
    return Probing(keys, np.empty((queries, len(_RANKS) + 2), np.int32), radii)


@inline
def _product_reach(rows: FineRows, asked: Measuring, query: int, highest: float) -> float:
    """Return the reach for rows whose negated product with the query is at most `highest`.

    In steps, a row is the centre plus `r`, and the query is `u`. Their codes are `R` and `U`, and
    `r.u <= R.U + rounding(r) |U| + |r| rounding(u)`. Clipped rows always pass the filter, and no
    other is longer than the quantizer's ball.
    """
    step, with_centre = asked.product_terms[query, 0], asked.product_terms[query, 1]
    steps = (highest + with_centre) / (rows.quantizer.step * step)
    steps += rows.quantizer.longest * read(asked.encoded.roundings, query)
    along = steps / math.sqrt(max(read(asked.encoded.squares, query), 1.0))
    return max(PRODUCT_SHIFT + along + rows.rounding, 0.0)


@inline
def _set_reach(lists: Candidates, rows: FineRows, asked: Measuring, query: int) -> None:
    state = lists.states[query]
    if len(asked.product_terms):  # the absolute error also covers the product with the centre
        reach = _product_reach(rows, asked, query, state.threshold + 2 * state.absolute_error)
    else:
        reach = math.sqrt(state.threshold) / rows.quantizer.step + rows.rounding
        reach += rows.projection_error + read(asked.encoded.roundings, query)
    reach = min(reach, ENDLESS) * (1 + 2.0**-22)
    store(asked.reaches, query, reach if state.refined <= asked.most_refined else GIVEN_UP)


@inline
def keep_visible(lists: Candidates, members: Integers, queue: Integers, count: int) -> int:
    """Drop hidden rows from the queue, and any padding that a damaged file lets through."""
    kept, may_hide = 0, lists.masked or hides_any(lists.tombstones)
    for at in range(count):
        position = read(members, read(queue, 2 * at + 1))
        store(queue, 2 * kept, simd.load(queue, 2 * at, 2))
        kept += position >= 0 and (not may_hide or candidates.is_visible(lists, position))
    return kept


@inline
def update_reach(
    lists: Candidates, refiner: Refiner, rows: FineRows, asked: Measuring, query: int
) -> None:
    """Follow the pushing of a row."""
    threshold = lists.states[query].threshold
    is_crowded = candidates.update_threshold(lists, query)
    if is_crowded:
        resolve_near_ties(lists, query, refiner)
    if is_crowded or lists.states[query].threshold < threshold:
        _set_reach(lists, rows, asked, query)


@inline
def _measure_queue(
    rows: FineRows, asked: Measuring, members: Integers, queue: Integers, count: int
) -> None:
    """Nothing here depends on an earlier row, so the fetching of several overlaps."""
    axes = rows.codes.shape[1]
    ahead = max(2, _PREFETCHED_AXES // max(axes, LINE_AXES))
    for at in range(-ahead, count):
        if at + ahead < count:
            coming = read(members, read(queue, 2 * (at + ahead) + 1))
            for axis in range(0, min(axes, _PREFETCHED_AXES), LINE_AXES):
                simd.prefetch(rows.codes, coming * axes + axis)
        if at >= 0:
            query, position = read(queue, 2 * at), read(members, read(queue, 2 * at + 1))
            store(
                asked.squares,
                at,
                squared_distance(rows.codes, position, asked.encoded.codes, query),
            )
            store(asked.measured, query, read(asked.measured, query) + 1)


@inline
def _push(
    lists: Candidates, rows: FineRows, asked: Measuring, query: int, position: int, square: int
) -> None:
    error = read(rows.errors, position) if len(rows.errors) else rows.rounding
    distance = math.sqrt(square)
    low = distance - min(error, rows.rounding) - read(asked.encoded.roundings, query)
    high = distance + error + read(asked.encoded.errors, query)
    lower, upper = max(low, 0.0) * rows.quantizer.step, high * rows.quantizer.step
    candidates.push_row(lists, query, lower * lower, upper * upper, position)


@kernel
def measure_survivors(
    lists: Candidates,
    refiner: Refiner,
    rows: FineRows,
    asked: Measuring,
    members: Integers,
    heirs: Inheritance,
    queue: Integers,
    count: int,
) -> None:
    """Push those of the queue's rows that their 16-bit codes do not exclude either."""
    kept = keep_visible(lists, members, queue, count)
    for at in range(kept):
        simd.prefetch(rows.codes, read(members, read(queue, 2 * at + 1)) * rows.codes.shape[1])
    _measure_queue(rows, asked, members, queue, kept)
    for at in range(kept):
        query, slot, square = read(queue, 2 * at), read(queue, 2 * at + 1), read(asked.squares, at)
        if len(heirs.entries):
            simd.prefetch(
                heirs.entries, read(queue, 2 * min(at + 4, kept - 1) + 1) * heirs.entries.shape[1]
            )
            pass_on(heirs, slot, query, square, rows.projection_error)
        reach = np.float64(read(asked.reaches, query))
        if square <= reach * abs(reach):
            _push(lists, rows, asked, query, read(members, slot), square)
            update_reach(lists, refiner, rows, asked, query)


@inline
def _rank_lists(centres: Array, points: Array, probing: Probing, query: int) -> None:
    first = query * probing.keys.shape[1]
    for number in range(len(centres)):
        store(probing.keys, first + number, squared_distance(centres, number, points, query) >> 1)
    probing.cutoffs[query, 0] = -1
    for turn, rank in enumerate(_RANKS):
        cutoff = _HIGHEST_KEY
        if rank < len(centres):
            cutoff = candidates.kth_lowest(probing.keys, first, len(centres), rank)
        probing.cutoffs[query, turn + 1] = cutoff
    probing.cutoffs[query, len(_RANKS) + 1] = _HIGHEST_KEY


@inline
def _choose_queries(
    centres: Array, work: Filtering, probing: Probing, number: int, turn: int
) -> int:
    """List the queries whose turn it is for a list, and that can reach its ball."""
    count = 0
    for query in range(len(work.reaches)):
        key, reach = probing.keys[query, number], np.float64(work.reaches[query])
        if probing.cutoffs[query, turn] < key <= probing.cutoffs[query, turn + 1]:
            farthest = reach + probing.radii[number]
            if (reach >= 0 and 2.0 * key <= farthest * farthest) or len(work.heirs.entries):
                square = squared_distance(centres, number, work.points, query)
                work.terms[query, DISTANCE] = math.sqrt(square)
                work.chosen[count] = query
                count += 1
    return count


@inline
def _queue_inherited(work: Filtering, query: int) -> int:
    queued = 0
    for entry in work.heirs.entries[work.heirs.first_slot + query]:
        work.queue[queued, 0], work.queue[queued, 1] = query, entry & (2**SLOT_BITS - 1)
        queued += entry != NO_ENTRY
    return queued


@kernel
def scan_lists(
    batch: Batch,
    rows: FineRows,
    asked: Measuring,
    lists: ByteLists,
    work: Filtering,
    probing: Probing,
    measure: BoundKernel,
    filter_list: BoundKernel,
    share: RowShare,
) -> int:
    """Search a share of each list, and count the queries given up."""
    queries, found, refiner, _, cancelled = batch
    for query in range(len(work.reaches)):
        start_query(found, query, queries, query)
        asked.measured[query] = 0
        _set_reach(found, rows, asked, query)
        # No lower bound exceeds the ball's size, so a query farther outside excludes nothing.
        if not asked.encoded.errors[query] < ENDLESS:
            asked.reaches[query] = GIVEN_UP
        _rank_lists(lists.centres, work.points, probing, query)
        if len(work.heirs.entries):
            simd.call_kernel(measure, _queue_inherited(work, query))
    for turn in range(len(_RANKS) + 1):
        for number in range(len(lists.centres)):
            count = _choose_queries(lists.centres, work, probing, number, turn)
            first = max(lists.starts[number], work.heirs.first_panel)
            panels = lists.starts[number + 1] - first
            start = first + panels * share.part // share.parts
            stop = first + panels * (share.part + 1) // share.parts
            if count and start < stop:
                simd.call_kernel(filter_list, number, count, start, stop)
            if simd.is_set(cancelled):
                return 0
    given_up = 0
    for query in range(len(work.reaches)):
        if asked.reaches[query] == GIVEN_UP:
            given_up += 1
        else:
            finish_query(found, query, refiner)
            _set_reach(found, rows, asked, query)
    return given_up
