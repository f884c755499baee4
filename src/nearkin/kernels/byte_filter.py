"""The first stage of the cascade: find the rows of a list that bytes cannot exclude.

A list is taken a *block* of panels at a time, which stays in cache while all the queries that need
it pass over it, a tile at a time. `byte_bounds` derives what passes.
"""

from typing import Any

import numpy as np

from nearkin.kernels import simd
from nearkin.kernels.byte_bounds import (
    BLOCK_PANELS,
    QUERY_ERROR,
    QUERY_SQUARE,
    QUERY_STEP,
    QUEUED_AT_ONCE,
    Filtering,
    set_limits,
)
from nearkin.kernels.byte_codes import (
    ByteLists,
    Residual,
    error_bound,
    extents,
    round_residual,
    smallest_step,
)
from nearkin.kernels.byte_hits import Hits, queue_survivors
from nearkin.kernels.byte_tile import (
    add_section,
    section_sums,
    set_member,
    set_query,
)
from nearkin.kernels.quantized_scan import TILE_QUERIES
from nearkin.kernels.registry import dot_product_kernel, inline
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.simd import Vector, load, movemask, read, store

_CACHED_BYTES = 192 << 10  # of codes, which fit a level-2 cache while every query passes over them
_PREFETCHED_PAIRS = 2048  # ahead, for a query that has the codes to itself


@inline
def _order_queries(lists: ByteLists, work: Filtering, count: int, first: int, size: int) -> int:
    """Sort the queries that need a block by their first panel, so that a tile's skip alike."""
    counts, active = work.counts, 0
    store(counts, 0, simd.splat(np.int32(0), BLOCK_PANELS))
    for query in work.chosen[:count]:
        needed = work.needed[query] = set_limits(lists, work, query, first, size)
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
            earlier = simd.load_as(work.sums, first + member * stride, own)
            total = add_section(form, section, earlier, own)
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

    `measure` takes the length of the queue, empties it, and shortens the reaches.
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
                hits = Hits(query, member, first, panels & work.needed[query])
                queued = queue_survivors(lists, work, measure, hits, queued)
                if queued >= QUEUED_AT_ONCE:
                    simd.call_kernel(measure, queued)
                    queued = 0
            done += members
        simd.call_kernel(measure, queued)
