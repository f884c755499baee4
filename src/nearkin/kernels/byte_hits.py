"""Turn a query's hits in a block into *survivors*, which wait in a queue to be measured.

Until a query has a short reach, nearly every row passes. Measuring the best k first then excludes
most of the others. To find those without sorting, each of a few *seeds* keeps the lowest key among
its own rows, and the k-th lowest seed is nearly the k-th lowest key.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.kernels import candidates, simd
from nearkin.kernels.byte_bounds import (
    BLOCK_PANELS,
    PANELS_AT_ONCE,
    QUERY_SQUARE,
    QUERY_STEP,
    Filtering,
    panel_bounds,
    passing_rows,
)
from nearkin.kernels.byte_codes import (
    STEP,
    ByteLists,
)
from nearkin.kernels.candidates import MOST_PUSHED
from nearkin.kernels.quantized_scan import TILE_QUERIES
from nearkin.kernels.registry import inline
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.simd import Vector, convert, load, movemask, store

_INFINITE_BITS = 0x7F800000


class Hits(NamedTuple):
    """One query's hits in the block that starts at the panel `first`."""

    query: int
    member: int
    first: int
    panels: int


@inline
def _keys(lists: ByteLists, work: Filtering, hits: Hits, panel: int) -> Vector:
    at = (panel * TILE_QUERIES + hits.member) * work.sums.shape[2]
    sums = simd.load_as(work.sums, at, simd.byte_lanes(0))
    unit = work.terms[hits.query, QUERY_STEP] * (2 << lists.format.shift)
    unit *= lists.panels[STEP, hits.first + panel]
    squares = load(lists.squares, (hits.first + panel) * lists.squares.shape[1], sums)
    return squares - (convert(sums, np.float32) + lists.format.deficit) * unit


@inline
def _queue_band(
    lists: ByteLists, work: Filtering, hits: Hits, band: Any, queued: int, most: int
) -> int:
    """Queue the rows that pass, with keys in the `band`. Stop once the queue has over `most`."""
    low, high = band
    panels = hits.panels
    while panels and queued <= most:
        panel = simd.trailing_zeros(panels)
        panels &= panels - 1
        keys = _keys(lists, work, hits, panel)
        passing = passing_rows(lists, work, hits.query, hits.first + panel, keys)
        passing &= movemask((keys > low) & (keys <= high))
        while passing:
            slot = (hits.first + panel) * lists.squares.shape[1] + simd.trailing_zeros(passing)
            passing &= passing - 1
            store(work.queue, 2 * queued, hits.query)
            store(work.queue, 2 * queued + 1, slot)
            queued += 1
    return queued


@inline
def _set_seeds(lists: ByteLists, work: Filtering, hits: Hits) -> None:
    """Seeds are the bits of squared distances, which order alike. Keep each panel's minimum."""
    seeds, width, panels = work.seeds, lists.squares.shape[1], hits.panels
    seed_count, offset = len(seeds) - MOST_PUSHED, work.terms[hits.query, QUERY_SQUARE]
    for at in range(0, seed_count, MOST_PUSHED):
        store(seeds, at, simd.splat(np.int32(_INFINITE_BITS), MOST_PUSHED))
    at = 0
    while panels:
        panel = simd.trailing_zeros(panels)
        panels &= panels - 1
        keys = _keys(lists, work, hits, panel)
        store(work.minima, panel, simd.reduce_min(keys))
        bits = simd.reinterpret(simd.maximum(keys + offset, 0.0), np.int32)
        store(seeds, at, simd.minimum(bits, load(seeds, at, bits)))
        at = at + width if at + width < seed_count else 0


@inline
def _key_at_rank(work: Filtering, query: int, rank: int) -> float:
    """The result is raised a little, so that rounding does not drop the very keys that gave it."""
    seeds, offset = work.seeds, work.terms[query, QUERY_SQUARE]
    bits = min(candidates.kth_lowest(seeds, 0, len(seeds) - MOST_PUSHED, rank), _INFINITE_BITS)
    return simd.reinterpret(np.int32(bits), np.float32) * (1 + 2.0**-20) - offset * (1 - 2.0**-20)


@inline
def _still_passing(lists: ByteLists, work: Filtering, hits: Hits) -> Hits:
    panels = 0
    for panel in range(0, BLOCK_PANELS, PANELS_AT_ONCE):
        if (hits.panels >> panel) & (2**PANELS_AT_ONCE - 1):
            highest, _ = panel_bounds(lists, work, hits.query, hits.first + panel)
            panels |= movemask(load(work.minima, panel, PANELS_AT_ONCE) <= highest) << panel
    return Hits(hits.query, hits.member, hits.first, hits.panels & panels)


@inline
def queue_survivors(
    lists: ByteLists, work: Filtering, measure: BoundKernel, hits: Hits, queued: int
) -> int:
    """Add a query's survivors to the `queued` ones, and return how many wait then.

    While they are many, the best are measured at once. The first k may fail to shorten the reach,
    if some are hidden, so each turn takes four times as many.
    """
    low, rank = -np.inf, work.k
    while True:
        most = queued + 4 * rank + 32
        longer = _queue_band(lists, work, hits, (low, np.inf), queued, most)
        if longer <= most:
            return longer
        if rank == work.k:
            _set_seeds(lists, work, hits)
        high = _key_at_rank(work, hits.query, rank)
        lowest = movemask(load(work.minima, 0, BLOCK_PANELS) <= high)
        best = Hits(hits.query, hits.member, hits.first, hits.panels & lowest)
        simd.call_kernel(
            measure, _queue_band(lists, work, best, (low, high), queued, len(work.queue))
        )
        hits = _still_passing(lists, work, hits)
        low, rank, queued = high, 4 * rank, 0
