"""The screened scan, for metrics whose estimate is a sum of squares or of absolute values.

Points are rounded to 8- or 16-bit `codes`, on which arithmetic is exact and several times faster
than on float32. A *tile* of six queries by one panel of rows computes its `scores` in registers,
and compares them there with the lowest that each query's cut-off allows. The few rows that pass
go on the shortlist, with the floor and ceiling that `codes` derives.

A query that the codes cannot serve, because it is far outside the grid or among rows closer than
a step, is handed to the direct scan before it has wasted much.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import MOST_OFFERED, RUNGS, Batch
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
from nearkin.search.engines.codes import Coded, Grid, empty_codes, encode, fit_grid, read_only
from nearkin.search.engines.costs import USUAL_K
from nearkin.search.engines.direct import scan_without_panels
from nearkin.search.engines.engine import Binder, Engine, Job
from nearkin.search.engines.scores import Coding, add_word, origin_of, score_of, spans_of, start_of
from nearkin.search.engines.words import TILE_BYTES
from nearkin.search.metrics.estimates import from_span, to_span
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import Lanes, bits, convert, first_bit, minimum, where
from nearkin.search.runtime.memory import (
    aligned_empty,
    is_raised,
    load_bytes,
    load_where,
    read,
    write,
)
from nearkin.search.runtime.threads import run_tasks, spans
from nearkin.search.stored import BLOCK_VALUES, Stored

Words = NDArray[Any]

TILE_QUERIES = 6
_SAMPLE_VALUES = 1 << 16
_CACHED_BYTES = 192 << 10  # every query passes over this many bytes of codes before the next lot
_SEEDING_BYTES = 24 << 10  # for each neighbour: scoring these costs what listing a few rows does
_ALL, _NONE = -(2**31), 2**31 - 1  # the lowest scores that let all rows pass, and none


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


class ScreenedScan(Engine):
    algorithm = "brute"

    def __init__(self, stored: Stored, metric: Metric, coding: Coding, threads: int) -> None:
        """Encode rows that are stored in scattered order, so that the first ones are a sample."""
        super().__init__(stored, metric)
        self.coding, self.waste, self.tried_k, table = coding, 0.0, USUAL_K, stored.table()
        sample = metric.embedding(table[: max(256, min(4096, _SAMPLE_VALUES // stored.columns))])
        axes, word_bytes = self.costs.axes, coding.word_type.itemsize
        width, length = TILE_BYTES // word_bytes, -(-axes * coding.code_type.itemsize // word_bytes)
        words = aligned_empty((-(-len(table) // width), length, width), coding.word_type)
        starts = aligned_empty((len(words), width), coding.word_type)
        words[-1] = starts[-1] = 0
        grid, moved = fit_grid(sample, coding.code_type), np.empty(len(table), np.float32)
        self.screen = Screen(coding.scoring, grid, words, starts, moved, 0.0)

        def fill(block: slice) -> float:
            points = read_only(metric.embedding(table[block]))
            coded = empty_codes(len(points), grid, coding.code_type)
            encode(points, grid, metric.gauge.estimator, coded)
            _pack(coded, coded.codes.view(coding.word_type), block.start, self.screen)
            return float(coded.rounding.max())

        roundings = run_tasks(fill, spans(len(table), BLOCK_VALUES // axes), threads)
        self.screen = self.screen._replace(rounding=max(roundings) * (1 + 2.0**-21))

    def plan(self, job: Job, bind: Binder) -> Callable[[], None]:
        screen, (start, stop) = self._planned_screen(job, bind), self._positions(job)

        def search() -> None:
            given_up, _ = screen()
            if len(given_up) and not job.stop[0]:
                again = job._replace(queries=job.queries.take(given_up))
                scan_without_panels(self, again, start, stop)

        return search

    def cost(self, k: int) -> float:
        return self.costs.screened_scan(k, self.coding) + self.waste * (k / self.tried_k) ** 0.8

    def allow_for(self, trial: Job) -> None:
        """Find out, while building, what this data's near-ties will add to each query's cost."""
        given_up, batch = self._planned_screen(trial, functools.partial)()
        measured = int(batch.lists.states["measured"].sum())
        needless = max(measured - len(trial.queries.lines) * trial.wanted, 0)
        # Several rows are listed for each one that is measured.
        waste = needless * (self.costs.measuring + 100)
        waste += len(given_up) * self.costs.direct_scan(USUAL_K)
        self.waste, self.tried_k = waste / len(trial.queries.lines), trial.wanted

    def _positions(self, job: Job) -> tuple[int, int]:
        panels, _, width = self.screen.words.shape
        first, last = job.share.of(panels)
        return first * width, min(last * width, len(self.stored.rows))

    def _planned_screen(self, job: Job, bind: Binder) -> Callable[[], tuple[Any, Batch]]:
        """The result answers the queries that the codes serve, and returns the rest."""
        count, (start, stop) = len(job.queries.lines), self._positions(job)
        batch, asking = self.batch(job, count), self._asking(job, stop - start)
        points, estimator = read_only(job.queries.points), job.gauge.estimator
        encoding = bind(encode, points, self.screen.grid, estimator, asking.coded)
        scanning = bind(_scan, batch, self.screen, asking, *job.share.of(len(self.screen.words)))

        def screen() -> tuple[Any, Batch]:
            encoding()
            return np.flatnonzero(
                asking.lowest_scores[:count] == _NONE
            ) if scanning() else (), batch

        return screen

    def _asking(self, job: Job, rows: int) -> Asking:
        count, wanted, word_type = len(job.queries.lines), job.wanted, self.coding.word_type
        coded = empty_codes(count, self.screen.grid, self.coding.code_type, -count % TILE_QUERIES)
        words, padded = coded.codes.view(word_type), len(coded.codes)
        _, length, width = self.screen.words.shape
        scores = np.empty((TILE_QUERIES, width), word_type)
        seeding = min(rows // width, _SEEDING_BYTES * min(wanted, 128) // (length * TILE_BYTES))
        seed_count = -(-4 * wanted // MOST_OFFERED) * MOST_OFFERED
        if seeding * width < seed_count or (len(job.queries.radii) and wanted > RUNGS):
            seeding = seed_count = 0
        seeds = np.empty((TILE_QUERIES, seed_count + MOST_OFFERED), np.int32)
        patience = self.costs.patience(rows, wanted)
        return Asking(
            coded, words, np.full(padded, _NONE, word_type), scores, seeds, seeding, patience
        )


@kernel
def _pack(coded: Coded, words: Words, first: int, screen: Screen) -> None:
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
    lowest = max(score_of(screen.scoring, _origin(screen, asking, query), reach) - 1, float(_ALL))
    # No floor is above the grid's span, so a query farther outside than that excludes nothing.
    near = read(asking.coded.moved, query) < 4 * screen.grid.highest * len(screen.grid.centre)
    patient = near and state.measured <= asking.patience
    write(asking.lowest_scores, query, np.int64(lowest) if patient else _NONE)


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
    seeds[:] = _NONE
    for panel in range(first, last):
        tile_scores = _score_tile(screen, asking, panel, tile)
        everyone = tile_scores[0] == tile_scores[0]
        unclipped = load_where(screen.moved, panel * width, everyone) <= screen.rounding
        usable = unclipped & (load_where(batch.stored.rows, panel * width, everyone) >= 0)
        for member, scores in enumerate(tile_scores):
            place = member * seeds.shape[1] + at
            keys = where(usable, 0 - convert(scores, np.int32), _NONE)
            write(seeds, place, minimum(keys, load_where(seeds, place, everyone)))
        at = at + width if at + width < count else 0
    for query in range(tile, min(tile + TILE_QUERIES, len(batch.queries.lines))):
        key = nth_lowest(seeds, (query - tile) * seeds.shape[1], count, batch.lists.wanted)
        if key != _NONE:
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
def _scan(batch: Batch, screen: Screen, asking: Asking, first: int, last: int) -> int:
    """Search the panels `first` to `last`, and count the queries given up.

    Those keep a lowest score of `_NONE`.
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
        if asking.lowest_scores[query] == _NONE:
            given_up += 1
        else:
            close_list(batch, query)
    return given_up
