"""The screen's kernels.

A *tile* of six queries by one panel of rows computes its `scores` in registers, and compares them
there with the lowest that each query's cut-off allows. The few rows that pass go on the shortlist,
with the floor and ceiling that `codes` derives.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import MOST_OFFERED, Batch
from nearkin.search.collecting.shortlist import (
    allowed,
    close_list,
    key_of,
    lower_cutoff,
    nth_lowest,
    offer_row,
    open_list,
    review,
)
from nearkin.search.engines.codes import Coded, Grid
from nearkin.search.engines.scores import add_word, origin_of, score_of, spans_of, start_of
from nearkin.search.engines.words import TILE_BYTES
from nearkin.search.metrics.estimates import from_span, to_span
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import Lanes, bits, convert, minimum, where
from nearkin.search.runtime.memory import (
    is_raised,
    load_bytes,
    load_where,
    read,
    write,
)
from nearkin.search.runtime.scalars import first_bit

Words = NDArray[Any]

TILE_QUERIES = 6
_CACHED_BYTES = 192 << 10  # every query passes over this many bytes of codes before the next lot
_ALL_PASS, NONE_PASS = -(2**31), 2**31 - 1  # the lowest scores that let all rows pass, and none


class Screen(NamedTuple):
    """The stored points' codes."""

    scoring: Any
    grid: Grid
    words: Words  # panels x words of a point x positions
    starts: Words  # the score that each position starts from
    moved: NDArray[np.float32]  # by position, rounded up
    rounding: float  # the largest of any point


class Asking(NamedTuple):
    """The queries' side of the screen."""

    coded: Coded
    words: Words  # queries x words, padded to whole tiles
    lowest_scores: Words
    scores: Words  # one tile's, for reading one at a time
    seeds: NDArray[np.int32]  # for one tile: negated scores, and room for `nth_lowest`
    seeding: int  # how many panels to seed cut-offs from
    patience: int  # how many rows a query may measure before it is given up


@kernel
def pack(coded: Coded, words: Words, first: int, screen: Screen) -> None:
    """Put points into the panels, from position `first` on."""
    length, width = screen.words.shape[1:]
    for point in range(len(words)):
        position = first + point
        at = position // width * length * width + position % width
        for word in range(length):
            value = read(words, point * words.shape[1] + word) ^ screen.scoring.row_flip
            write(screen.words, at + word * width, value)
        write(screen.starts, position, start_of(screen.scoring, coded.squares[point]))
        write(screen.moved, position, coded.moved[point] * (1 + 2.0**-23))


@inline
def _origin(screen: Screen, asking: Asking, query: int) -> float:
    coded = asking.coded
    return origin_of(screen.scoring, read(coded.squares, query), read(coded.sums, query))


@inline
def _set_lowest_score(batch: Batch, screen: Screen, asking: Asking, query: int) -> None:
    state = batch.lists.states[query]
    reach = to_span(batch.gauge.estimator, state.cutoff) / screen.grid.step
    reach += screen.rounding + read(asking.coded.rounding, query)
    lowest = max(
        score_of(screen.scoring, _origin(screen, asking, query), reach) - 1, float(_ALL_PASS)
    )
    # No floor is above the grid's span, so a query farther outside than that excludes nothing.
    near = read(asking.coded.moved, query) < 4 * screen.grid.highest * len(screen.grid.centre)
    patient = near and state.measured <= asking.patience
    write(asking.lowest_scores, query, np.int64(lowest) if patient else NONE_PASS)


@inline
def _passing(scores: Lanes, asking: Asking, query: int) -> int:
    return bits(scores >= read(asking.lowest_scores, query))


@inline
def _score_tile(screen: Screen, asking: Asking, panel: int, tile: int) -> tuple[Lanes, ...]:
    """Score a panel against the six queries from `tile` on."""
    scoring, own = screen.scoring, asking.words
    length, width = screen.words.shape[1:]
    step = own.shape[1]
    a = b = c = d = e = f = load_bytes(screen.starts, panel * width, TILE_BYTES)
    for word in range(length):
        rows = load_bytes(screen.words, (panel * length + word) * width, TILE_BYTES)
        at = tile * step + word
        a = add_word(scoring, a, rows, read(own, at))
        b = add_word(scoring, b, rows, read(own, at + step))
        c = add_word(scoring, c, rows, read(own, at + 2 * step))
        d = add_word(scoring, d, rows, read(own, at + 3 * step))
        e = add_word(scoring, e, rows, read(own, at + 4 * step))
        f = add_word(scoring, f, rows, read(own, at + 5 * step))
    return a, b, c, d, e, f


@inline
def _sift_tile(screen: Screen, asking: Asking, panel: int, tile: int) -> int:
    """Return a bit for each query that some row passed, and if any did, keep the scores."""
    tile_scores, passed = _score_tile(screen, asking, panel, tile), 0
    for member, scores in enumerate(tile_scores):
        passed |= int(_passing(scores, asking, tile + member) != 0) << member
    if passed:
        for member, scores in enumerate(tile_scores):
            write(asking.scores, member * screen.words.shape[2], scores)
    return passed


@inline
def _seed_tile(
    batch: Batch, screen: Screen, asking: Asking, first: int, last: int, tile: int
) -> None:
    """Give six queries a first cut-off from the panels `first` to `last`, without listing a row.

    Each of a few times k *seeds* keeps the best score among its own rows, which takes no branch.
    The k-th best seed is nearly the k-th best row. Masked rows are left out, and so are clipped
    ones, whose scores bound nothing from above.
    """
    seeds, width = asking.seeds, screen.words.shape[2]
    count, at = seeds.shape[1] - MOST_OFFERED, 0
    seeds[:] = NONE_PASS
    for panel in range(first, last):
        tile_scores = _score_tile(screen, asking, panel, tile)
        everyone = tile_scores[0] == tile_scores[0]
        unclipped = load_where(screen.moved, panel * width, everyone) <= screen.rounding
        usable = unclipped & (load_where(batch.stored.rows, panel * width, everyone) >= 0)
        for member, scores in enumerate(tile_scores):
            place = member * seeds.shape[1] + at
            keys = where(usable, 0 - convert(scores, np.int32), NONE_PASS)
            write(seeds, place, minimum(keys, load_where(seeds, place, everyone)))
        at = at + width if at + width < count else 0
    for query in range(tile, min(tile + TILE_QUERIES, len(batch.queries.lines))):
        key = nth_lowest(seeds, (query - tile) * seeds.shape[1], count, batch.lists.wanted)
        if key != NONE_PASS:
            high = spans_of(screen.scoring, _origin(screen, asking, query), -key)[1]
            high += screen.rounding + read(asking.coded.moved, query)
            ceiling = from_span(batch.gauge.estimator, high * screen.grid.step)
            lower_cutoff(batch, query, key_of(ceiling) + 1)


@inline
def _offer_passing(batch: Batch, screen: Screen, asking: Asking, panel: int, query: int) -> None:
    width, step = screen.words.shape[2], screen.grid.step
    estimator, scores = batch.gauge.estimator, query % TILE_QUERIES * width
    chosen = _passing(load_bytes(asking.scores, scores, TILE_BYTES), asking, query)
    chosen = allowed(batch, chosen, panel * width, len(screen.moved))
    while chosen:
        lane = first_bit(chosen)
        chosen &= chosen - 1
        position = panel * width + lane
        score, moved = read(asking.scores, scores + lane), read(screen.moved, position)
        low, high = spans_of(screen.scoring, _origin(screen, asking, query), score)
        low -= min(moved, screen.rounding) + read(asking.coded.rounding, query)
        high += moved + read(asking.coded.moved, query)
        floor = from_span(estimator, max(low, 0.0) * step)
        offer_row(batch.lists, query, floor, from_span(estimator, high * step), position)
    review(batch, query)
    _set_lowest_score(batch, screen, asking, query)


@kernel
def scan(batch: Batch, screen: Screen, asking: Asking, first: int, last: int) -> int:
    """Search the panels `first` to `last`, and count the queries given up.

    Those keep a lowest score of `NONE_PASS`.
    """
    queries, given_up = len(batch.queries.lines), 0
    for at in range(queries * asking.words.shape[1] if screen.scoring.query_flip else 0):
        write(asking.words, at, read(asking.words, at) ^ screen.scoring.query_flip)
    for query in range(queries):
        open_list(batch, query, query)
    for tile in range(0, queries if asking.seeding else 0, TILE_QUERIES):
        _seed_tile(batch, screen, asking, first, first + asking.seeding, tile)
    for query in range(queries):
        _set_lowest_score(batch, screen, asking, query)
    together = max(1, _CACHED_BYTES // (screen.words.shape[1] * TILE_BYTES))
    for block in range(first, last, together):
        if is_raised(batch.stop):
            return 0
        for tile in range(0, queries, TILE_QUERIES):
            for panel in range(block, min(block + together, last)):
                passed = _sift_tile(screen, asking, panel, tile)
                while passed:
                    _offer_passing(batch, screen, asking, panel, tile + first_bit(passed))
                    passed &= passed - 1
    for query in range(queries):
        if asking.lowest_scores[query] == NONE_PASS:
            given_up += 1
        else:
            close_list(batch, query)
    return given_up
