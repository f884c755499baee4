"""What bytes can exclude, and the working space of the filter that applies it.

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

For inner products there is one list, around the origin, and a row matters only if its component
along the query is at least `PRODUCT_SHIFT - reach`. Squares and inner radii are then stored as 0,
so that `key = -2 X.Q`. With `t` less that shift, Cauchy-Schwarz gives both tests::

    -|X| <= t                                which skips all the short rows
    key <= 2 t |q| + 2 |X| eq
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers, Longs, Singles, aligned_empty
from nearkin.kernels import simd
from nearkin.kernels.byte_codes import (
    ERROR,
    INNER_RADIUS,
    OUTER_RADIUS,
    STEP,
    ByteLists,
)
from nearkin.kernels.byte_tile import (
    ByteQueries,
    Tile,
    as_word,
)
from nearkin.kernels.candidates import MOST_PUSHED
from nearkin.kernels.inheritance import Inheritance
from nearkin.kernels.quantized_scan import TILE_QUERIES
from nearkin.kernels.registry import inline
from nearkin.kernels.simd import Vector, convert, load, movemask, read, store

BLOCK_PANELS = 64  # at most, so that a word has a bit for each
PANELS_AT_ONCE = 16
QUEUED_AT_ONCE = 1024  # survivors wait until there are this many, so that fetching them overlaps
DISTANCE, QUERY_STEP, QUERY_ERROR, QUERY_SQUARE = range(4)  # the fields that describe a query
PRODUCT_SHIFT = 2.0**16  # longer than any code, so that a reach is never negative

_SLACK = 2.0**-19
_RING_SLACK = 2.0**-3  # radii and distances are under 2**16, where a rounding is under 2**-8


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
    seeds: Integers  # see `byte_hits`, as for the next
    minima: Singles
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
    seed_count = -(-min(4 * k, block_rows) // MOST_PUSHED) * MOST_PUSHED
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
        minima=np.zeros(BLOCK_PANELS, np.float32),
        queue=np.empty((QUEUED_AT_ONCE + block_rows, 2), np.int32),
        scanned=np.zeros(1, np.int64),
        heirs=heirs,
        k=k,
        cancelled=cancelled,
    )


@inline
def _highest_keys(
    lists: ByteLists, work: Filtering, query: int, within: Any, outer: Any
) -> tuple[Any, Any]:
    """Return both bounds on a key, for `t = within` and `|X| <= outer`. Either may be a vector."""
    distance, error = work.terms[query, DISTANCE], work.terms[query, QUERY_ERROR]
    if lists.by_product:
        slack = (within + outer + PRODUCT_SHIFT) * ((distance + error) * 2 * _SLACK)
        highest = (within - PRODUCT_SHIFT) * (distance + distance) + outer * (error + error) + slack
        return highest, highest
    largest = within + outer + (error + distance)
    slack = largest * largest * _SLACK
    by_triangle = (within + error) * (within + error) - work.terms[query, QUERY_SQUARE]
    by_product = within * within - distance * distance + outer * (error + error)
    return by_triangle + slack, by_product + slack


@inline
def panel_bounds(lists: ByteLists, work: Filtering, query: int, first: int) -> tuple[Vector, int]:
    """Return the highest keys for a vector of panels, and a bit for each ring within reach."""
    reaches = simd.splat(read(work.reaches, query), PANELS_AT_ONCE)
    if len(work.heirs.entries):
        reaches = simd.maximum(reaches, load(work.heirs.panel_reaches, first, PANELS_AT_ONCE))
    inner, outer = _field(lists, INNER_RADIUS, first), _field(lists, OUTER_RADIUS, first)
    within, distance = _field(lists, ERROR, first) + reaches, work.terms[query, DISTANCE]
    gaps = simd.maximum(inner - distance, distance - outer)
    if lists.by_product:
        gaps = PRODUCT_SHIFT - outer
    by_triangle, by_product = _highest_keys(lists, work, query, within, outer)
    return simd.minimum(by_triangle, by_product), movemask(gaps <= within + _RING_SLACK)


@inline
def _field(lists: ByteLists, field: int, first: int) -> Vector:
    return load(lists.panels, field * lists.panels.shape[1] + first, PANELS_AT_ONCE)


@inline
def set_limits(lists: ByteLists, work: Filtering, query: int, first: int, size: int) -> int:
    """Work out what passes in each of a block's panels, and return which of them are needed."""
    form, needed = lists.format, 0
    unit = work.terms[query, QUERY_STEP] * (2 << form.shift)
    widest = 2.0**30 if form.lane_pairs == 2 else 2.0**15 - 1
    for panel in range(0, size, PANELS_AT_ONCE):
        highest, rings = panel_bounds(lists, work, query, first + panel)
        needed |= rings << panel
        inner = _field(lists, INNER_RADIUS, first + panel)
        lowest = (inner * inner - highest) / (_field(lists, STEP, first + panel) * unit)
        limits = simd.maximum(simd.minimum(lowest - (2 + form.deficit), widest), -widest - 1)
        store(work.limits, query * BLOCK_PANELS + panel, as_word(convert(limits, np.int32), form))
    return needed & ~(-2 << (size - 1))


@inline
def passing_rows(lists: ByteLists, work: Filtering, query: int, panel: int, keys: Vector) -> int:
    """Return a bit for each row within the query's reach or, in a self-join, within its own."""
    error, outer = lists.panels[ERROR, panel], lists.panels[OUTER_RADIUS, panel]
    reach = read(work.reaches, query)
    if len(work.heirs.entries):
        reaches = simd.maximum(
            load(work.heirs.reaches, panel * lists.squares.shape[1], keys), reach
        )
        by_triangle, by_product = _highest_keys(lists, work, query, reaches + error, outer)
        return movemask(keys <= simd.minimum(by_triangle, by_product))
    return movemask(keys <= min(_highest_keys(lists, work, query, reach + error, outer)))
