"""The first stage of the cascade: find the rows of a list that bytes cannot exclude.

Let `x` and `q` be a row's and a query's residuals, `X` and `Q` those rounded to bytes and scaled
back, and `ex` and `eq` their errors. A row matters only if `|x - q|` is within the query's *reach*,
and so only if `|X - q| <= t`, with `t = reach + ex`. Three things follow. With
`key = |X|^2 - 2 X.Q`::

    | |X| - |q| | <= t                       the triangle inequality, about the centre
    key <= (t + eq)^2 - |Q|^2                the triangle inequality, about Q
    key <= t^2 - |q|^2 + 2 |X| eq            Cauchy-Schwarz, for X.(q - Q)

The first skips a panel, or a whole list: rows are sorted by `|X|`, so each panel is a thin *ring*.
The second is the sharper for a near row, and the third for a row near the centre. With the ring's
inner radius for `|X|`, the lower of those two gives the least dot product that can pass, which the
tile compares in registers. A panel with any such product is a *hit*, and its rows get exact keys.

All of this is float32. No term exceeds `(t + eq + |q| + |X|)^2`, and a test involves under 32
roundings, so `_SLACK` times that square covers them all.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers, Longs, Singles, aligned_empty
from nearkin.kernels import candidates, simd
from nearkin.kernels.byte_codes import (
    ERROR,
    INNER_RADIUS,
    OUTER_RADIUS,
    STEP,
    ByteLists,
    Residual,
    error_bound,
    extents,
    round_residual,
    smallest_step,
)
from nearkin.kernels.byte_tile import (
    ByteQueries,
    Tile,
    add_section,
    as_word,
    section_sums,
    set_member,
    set_query,
)
from nearkin.kernels.candidates import MOST_PUSHED
from nearkin.kernels.inheritance import Inheritance
from nearkin.kernels.quantized_scan import TILE_QUERIES
from nearkin.kernels.registry import dot_product_kernel, inline
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.simd import Vector, convert, load, movemask, read, store

BLOCK_PANELS = 64  # at most, so that a word has a bit for each
PANELS_AT_ONCE = 16
QUEUED_AT_ONCE = 1024  # survivors wait until there are this many, so that fetching them overlaps
DISTANCE, QUERY_STEP, QUERY_ERROR, QUERY_SQUARE = range(4)  # the fields that describe a query

_SLACK = 2.0**-19
_RING_SLACK = 2.0**-3  # radii and distances are under 2**16, where a rounding is under 2**-8
_CACHED_BYTES = 192 << 10  # of codes, which fit a level-2 cache while every query passes over them
_PREFETCHED_PAIRS = 2048  # ahead, for a query that has the codes to itself
_HIGHEST_SEED = 2**31 - 1


class Filtering(NamedTuple):
    """The queries, and the working space. A *block* is the panels that are filtered together."""

    points: Array  # queries x axes, in 16 bits
    reaches: Singles  # by query; negative once it is given up
    chosen: Integers  # the queries for this list
    terms: Singles  # queries x fields. The caller sets the distance to the centre
    codes: ByteQueries
    pairs: Array
    needed: Longs  # by query: a bit for each of the block's panels that it cannot skip
    limits: Integers  # queries x block: the highest dot product that does not
    order: Integers  # the queries that need the block, padded to whole tiles
    counts: Integers  # for sorting those
    tile: Tile
    tile_limits: Integers  # members x block
    hits: Array  # by panel of the block: a byte with a bit for each member
    sums: Array  # block x members x a panel's, as pairs of bytes
    seeds: Integers
    queue: Integers  # survivors x (query, slot)
    scanned: Longs  # one count of the panels that queries needed
    heirs: Inheritance
    k: int
    cancelled: Array


def empty_filtering(
    lists: ByteLists, points: Array, heirs: Inheritance, k: int, cancelled: Array
) -> Filtering:
    (count, axes), (_, length, stride) = points.shape, lists.words.shape
    block_rows = BLOCK_PANELS * lists.members.shape[1]
    seed_count = -(-min(3 * k, block_rows) // MOST_PUSHED) * MOST_PUSHED
    starts = np.empty((count, lists.format.sections), np.int32)
    return Filtering(
        points=points,
        reaches=np.empty(count, np.float32),
        chosen=np.empty(count, np.int32),
        terms=np.empty((count, 4), np.float32),
        codes=ByteQueries(np.empty((count, length), np.int32), starts),
        pairs=np.empty(axes // 2, np.int16),
        needed=np.empty(count, np.int64),
        limits=np.empty((count, BLOCK_PANELS), np.int32),
        order=np.empty(count, np.int32),
        counts=np.empty(BLOCK_PANELS, np.int32),
        tile=Tile(
            *(np.zeros((size, TILE_QUERIES), np.int32) for size in (length, lists.format.sections))
        ),
        tile_limits=np.zeros((TILE_QUERIES, BLOCK_PANELS), np.int32),
        hits=np.empty(BLOCK_PANELS, np.int8),
        sums=aligned_empty((BLOCK_PANELS, TILE_QUERIES, stride), np.int16),
        seeds=np.empty(seed_count + MOST_PUSHED, np.int32),
        queue=np.empty((QUEUED_AT_ONCE + block_rows, 2), np.int32),
        scanned=np.zeros(1, np.int64),
        heirs=heirs,
        k=k,
        cancelled=cancelled,
    )


@inline
def _highest_keys(work: Filtering, query: int, within: Any, outer: Any) -> tuple[Any, Any]:
    """Return both bounds on a key, for `t = within` and `|X| <= outer`. Either may be a vector."""
    distance, error = work.terms[query, DISTANCE], work.terms[query, QUERY_ERROR]
    largest = within + outer + (error + distance)
    slack = largest * largest * _SLACK
    by_triangle = (within + error) * (within + error) - work.terms[query, QUERY_SQUARE]
    by_product = within * within - distance * distance + outer * (error + error)
    return by_triangle + slack, by_product + slack


@inline
def _set_limits(lists: ByteLists, work: Filtering, query: int, first: int, size: int) -> int:
    """Work out what passes in each of a block's panels, and return which of them are needed."""
    form, distance = lists.format, work.terms[query, DISTANCE]
    unit = work.terms[query, QUERY_STEP] * (2 << form.shift)
    widest = 2.0**30 if form.lane_pairs == 2 else 2.0**15 - 1
    stride, needed = lists.panels.shape[1], 0
    for panel in range(0, size, PANELS_AT_ONCE):
        at = first + panel
        reaches = simd.splat(read(work.reaches, query), PANELS_AT_ONCE)
        if len(work.heirs.entries):
            reaches = simd.maximum(reaches, load(work.heirs.panel_reaches, at, PANELS_AT_ONCE))
        inner = load(lists.panels, INNER_RADIUS * stride + at, PANELS_AT_ONCE)
        outer = load(lists.panels, OUTER_RADIUS * stride + at, PANELS_AT_ONCE)
        units = load(lists.panels, STEP * stride + at, PANELS_AT_ONCE) * unit
        within = load(lists.panels, ERROR * stride + at, PANELS_AT_ONCE) + reaches
        gaps = simd.maximum(inner - distance, distance - outer)
        needed |= movemask(gaps <= within + _RING_SLACK) << panel
        by_triangle, by_product = _highest_keys(work, query, within, outer)
        lowest = (inner * inner - simd.minimum(by_triangle, by_product)) / units
        limits = simd.maximum(simd.minimum(lowest - (2 + form.deficit), widest), -widest - 1)
        store(work.limits, query * BLOCK_PANELS + panel, as_word(convert(limits, np.int32), form))
    return needed & ~(-2 << (size - 1))


@inline
def _order_queries(lists: ByteLists, work: Filtering, count: int, first: int, size: int) -> int:
    """Sort the queries that need a block by their first panel, so that a tile's skip alike."""
    counts, active = work.counts, 0
    store(counts, 0, simd.splat(np.int32(0), BLOCK_PANELS))
    for query in work.chosen[:count]:
        needed = work.needed[query] = _set_limits(lists, work, query, first, size)
        if needed:
            counts[simd.trailing_zeros(needed)] += 1
            work.scanned[0] += simd.popcount(needed)
    for panel in range(size):
        counts[panel], active = active, active + counts[panel]
    for query in work.chosen[:count]:
        if work.needed[query]:
            panel = simd.trailing_zeros(work.needed[query])
            work.order[counts[panel]] = query
            counts[panel] += 1
    return active


@inline
def _keep_hits(lists: ByteLists, work: Filtering, panel: int, section: int, sums: Any) -> None:
    """Take one section's sums. After the last, note the members with a hit, and keep theirs."""
    form, stride, passed = lists.format, work.sums.shape[2], 0
    first = panel * TILE_QUERIES * stride
    if form.shift:
        for member, own in enumerate(sums):
            total = add_section(
                form, section, simd.load_as(work.sums, first + member * stride, own), own
            )
            store(work.sums, first + member * stride, simd.reinterpret(total, np.int16))
            passed |= _passes(work, member, panel, total)
    else:
        for member, own in enumerate(sums):
            passed |= _passes(work, member, panel, own)
        if passed:
            for member, own in enumerate(sums):
                store(work.sums, first + member * stride, simd.reinterpret(own, np.int16))
    store(work.hits, panel, passed)


@inline
def _passes(work: Filtering, member: int, panel: int, sums: Vector) -> int:
    limit = simd.byte_lanes(read(work.tile_limits, member * BLOCK_PANELS + panel))
    return int(simd.any_above(sums, limit)) << member


@dot_product_kernel
def filter_tile(lists: ByteLists, work: Filtering, first: int, start: int, members: int) -> None:
    """Find the hits in the block from panel `first`, for the queries at `start` in the order."""
    needed = 0
    for member in range(members):
        query = work.order[start + member]
        needed |= work.needed[query]
        set_member(work.tile, member, work.codes, query)
        limits = load(work.limits, query * BLOCK_PANELS, BLOCK_PANELS)
        store(work.tile_limits, member * BLOCK_PANELS, limits)
    while needed:
        panel = simd.trailing_zeros(needed)
        needed &= needed - 1
        for section in range(lists.format.sections):
            if members == 1:  # LLVM drops the other five sums, so this is as fast as memory
                sums = section_sums(lists, first + panel, work.tile, section, _PREFETCHED_PAIRS)
                _keep_hits(lists, work, panel, section, (sums[0],))
            else:
                sums = section_sums(lists, first + panel, work.tile, section, 0)
                _keep_hits(lists, work, panel, section, sums)


class _Hits(NamedTuple):
    """One query's hits in the block that starts at the panel `first`."""

    query: int
    member: int
    first: int
    panels: int


@inline
def _keys(lists: ByteLists, work: Filtering, hits: _Hits, panel: int) -> Vector:
    at = (panel * TILE_QUERIES + hits.member) * work.sums.shape[2]
    sums = simd.load_as(work.sums, at, simd.byte_lanes(0))
    unit = work.terms[hits.query, QUERY_STEP] * (2 << lists.format.shift)
    unit *= lists.panels[STEP, hits.first + panel]
    squares = load(lists.squares, (hits.first + panel) * lists.squares.shape[1], sums)
    return squares - (convert(sums, np.float32) + lists.format.deficit) * unit


@inline
def _passing(lists: ByteLists, work: Filtering, query: int, panel: int, keys: Vector) -> int:
    """Return a bit for each row within the query's reach or, in a self-join, within its own."""
    error, outer = lists.panels[ERROR, panel], lists.panels[OUTER_RADIUS, panel]
    reach = read(work.reaches, query)
    if len(work.heirs.entries):
        reaches = simd.maximum(
            load(work.heirs.reaches, panel * lists.squares.shape[1], keys), reach
        )
        by_triangle, by_product = _highest_keys(work, query, reaches + error, outer)
        return movemask(keys <= simd.minimum(by_triangle, by_product))
    return movemask(keys <= min(_highest_keys(work, query, reach + error, outer)))


@inline
def _queue_survivors(
    lists: ByteLists, work: Filtering, hits: _Hits, band: Any, queued: int, most: int
) -> int:
    """Queue the rows that pass, with keys in the `band`. Stop once the queue has over `most`."""
    low, high = band
    panels = hits.panels
    while panels and queued <= most:
        panel = simd.trailing_zeros(panels)
        panels &= panels - 1
        keys = _keys(lists, work, hits, panel)
        passing = _passing(lists, work, hits.query, hits.first + panel, keys)
        passing &= movemask((keys > low) & (keys <= high))
        while passing:
            slot = (hits.first + panel) * lists.squares.shape[1] + simd.trailing_zeros(passing)
            passing &= passing - 1
            store(work.queue, 2 * queued, hits.query)
            store(work.queue, 2 * queued + 1, slot)
            queued += 1
    return queued


@inline
def _kth_key(lists: ByteLists, work: Filtering, hits: _Hits) -> float:
    """Return about the k-th lowest key: each *seed* keeps the lowest among its own rows."""
    seeds, width, panels = work.seeds, lists.squares.shape[1], hits.panels
    seed_count, offset = len(seeds) - MOST_PUSHED, work.terms[hits.query, QUERY_SQUARE]
    for at in range(0, seed_count, MOST_PUSHED):
        store(seeds, at, simd.splat(np.int32(_HIGHEST_SEED), MOST_PUSHED))
    at = 0
    while panels:
        squares = simd.maximum(_keys(lists, work, hits, simd.trailing_zeros(panels)) + offset, 0.0)
        panels &= panels - 1
        bits = simd.reinterpret(squares, np.int32)  # which order as the floats do
        store(seeds, at, simd.minimum(bits, load(seeds, at, bits)))
        at = at + width if at + width < seed_count else 0
    kth = min(candidates.kth_lowest(seeds, 0, seed_count, work.k), 0x7F800000)
    return simd.reinterpret(np.int32(kth), np.float32) - offset


@dot_product_kernel
def filter_list(
    lists: ByteLists,
    work: Filtering,
    filter_tile: BoundKernel,
    measure: BoundKernel,
    number: int,
    count: int,
    start: int,
    stop: int,
) -> None:
    """Show the panels `start` to `stop` of a list to the first `count` chosen queries.

    `measure` takes the length of the queue, empties it, and shortens the reaches. Where a query has
    many times k survivors, the best k go first, as they will exclude most of the others.
    """
    for query in work.chosen[:count]:
        residual = Residual(work.points, query, lists.centres, number)
        largest, longest = extents(residual, lists.format)
        step = smallest_step(largest, longest, lists.format, lists.format.highest_query)
        squares, errors = round_residual(residual, 1 / step, work.pairs)
        set_query(work.codes, query, lists.format, work.pairs)
        work.terms[query, QUERY_STEP] = step
        work.terms[query, QUERY_ERROR] = error_bound(errors, step)
        work.terms[query, QUERY_SQUARE] = squares * (step * step)
    most_panels = max(4, min(_CACHED_BYTES // lists.words.strides[0], BLOCK_PANELS))
    blocks = (stop - start + most_panels - 1) // most_panels
    for block in range(blocks):
        if simd.is_set(work.cancelled):
            return
        first = start + (stop - start) * block // blocks
        size = start + (stop - start) * (block + 1) // blocks - first
        active = _order_queries(lists, work, count, first, size)
        queued = done = 0
        while done < active:
            members = min(active - done, TILE_QUERIES) if active - done > 2 else 1
            simd.call_kernel(filter_tile, first, done, members)
            for member in range(members):
                query = int(work.order[done + member])
                panels = movemask(load(work.hits, 0, BLOCK_PANELS) & (1 << member) != 0)
                hits = _Hits(query, member, first, panels & work.needed[query])
                most = queued + 4 * work.k + 32
                longer = _queue_survivors(lists, work, hits, (-np.inf, np.inf), queued, most)
                if longer > most:
                    kth, unlimited = float(_kth_key(lists, work, hits)), len(work.queue)
                    longer = _queue_survivors(lists, work, hits, (-np.inf, kth), queued, unlimited)
                    simd.call_kernel(measure, longer)
                    longer = _queue_survivors(lists, work, hits, (kth, np.inf), 0, unlimited)
                queued = longer
                if queued >= QUEUED_AT_ONCE:
                    simd.call_kernel(measure, queued)
                    queued = 0
            done += members
        simd.call_kernel(measure, queued)
