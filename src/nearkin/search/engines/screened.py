"""The screened scan, for metrics whose estimate is a sum of squares or of absolute values.

Points are rounded to 8- or 16-bit `codes`, on which arithmetic is exact and several times faster
than on float32. A *tile* of six queries by one panel of rows computes its `scores` in registers,
and compares them there with the lowest that each query's cut-off allows. The few rows that pass
go on the shortlist, with the floor and ceiling that `codes` derives.

A query that the codes cannot serve, because it is far outside the grid or among rows closer than
a step, is handed to the direct scan before it has wasted much.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Batch
from nearkin.search.collecting.shortlist import close_list, offer_row, open_list, review
from nearkin.search.engines import costs
from nearkin.search.engines.codes import Coded, Grid, encode, fit_grid
from nearkin.search.engines.direct import scan_without_panels
from nearkin.search.engines.engine import Engine, Job, Work
from nearkin.search.engines.scores import Coding, add_word, origin_of, score_of, spans_of, start_of
from nearkin.search.engines.words import TILE_BYTES
from nearkin.search.metrics.catalogue import Metric
from nearkin.search.metrics.estimates import from_span, to_span
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import Lanes, bits, first_bit
from nearkin.search.runtime.memory import aligned_empty, is_raised, load_bytes, read, write
from nearkin.search.runtime.threads import run_tasks, spans
from nearkin.search.stored import BLOCK_VALUES, Stored

Words = NDArray[Any]

TILE_QUERIES = 6
_SAMPLE_VALUES = 1 << 16
_CACHED_BYTES = 192 << 10  # every query passes over this many bytes of codes before the next lot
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
    patience: int  # how many rows a query may measure before it is given up


class ScreenedScan(Engine):
    algorithm = "brute"

    def __init__(self, stored: Stored, metric: Metric, coding: Coding, threads: int) -> None:
        """Encode rows that are stored in scattered order, so that the first ones are a sample."""
        self.metric, self.stored, self.coding, table = metric, stored, coding, stored.table()
        sample = metric.embedding(table[: max(256, min(4096, _SAMPLE_VALUES // stored.columns))])
        self.axes, word_bytes = sample.shape[1], coding.word_type.itemsize
        width, length = TILE_BYTES // word_bytes, -(-self.axes * coding.code_type.itemsize // word_bytes)
        words = aligned_empty((-(-len(table) // width), length, width), coding.word_type)
        starts = aligned_empty((len(words), width), coding.word_type)
        words[-1] = starts[-1] = 0
        grid, moved = fit_grid(sample, coding.code_type), np.empty(len(table), np.float32)
        self.screen = Screen(coding.scoring, grid, words, starts, moved, 0.0)

        def fill(block: slice) -> float:
            coded = self._encode(metric.embedding(table[block]))
            _pack(coded, coded.codes.view(coding.word_type), block.start, self.screen)
            return float(coded.rounding.max())

        roundings = run_tasks(fill, spans(len(table), BLOCK_VALUES // self.axes), threads)
        self.screen = self.screen._replace(rounding=max(roundings))

    def search(self, job: Job) -> Work:
        panels, _, width = self.screen.words.shape
        count, (first, last) = len(job.queries.lines), job.share.of(panels)
        start, stop = first * width, min(last * width, len(self.stored.rows))
        patience = costs.patience(self.metric, stop - start, self.axes, job.wanted)
        batch, asking = self.batch(job, count), self._ask(job.queries.points, patience)
        _scan(batch, self.screen, asking, first, last)
        measured = int(batch.lists.states["measured"].sum())
        given_up = np.flatnonzero(asking.lowest_scores[:count] == _NONE)
        if len(given_up) == 0 or job.stop[0]:
            return Work(0, measured)
        again = job._replace(queries=job.queries.take(given_up))
        direct = scan_without_panels(self, again, start, stop)
        return Work(direct.estimated, measured + direct.measured)

    def cost(self, k: int) -> float:
        return costs.screened_scan(self.metric, len(self.stored.rows), self.axes, self.coding.code_type.itemsize, k)

    def _encode(self, points: NDArray[Any]) -> Coded:
        return encode(points, self.screen.grid, self.coding.code_type, self.metric.gauge.estimator)

    def _ask(self, points: NDArray[Any], patience: int) -> Asking:
        coded, word_type = self._encode(points), self.coding.word_type
        padded = -(-len(points) // TILE_QUERIES) * TILE_QUERIES
        _, length, width = self.screen.words.shape
        words = np.zeros((padded, length), word_type)
        words[: len(points)] = coded.codes.view(word_type)[:, :length]
        words ^= self.coding.scoring.query_flip
        scores = np.empty((TILE_QUERIES, width), word_type)
        return Asking(coded, words, np.full(padded, _NONE, word_type), scores, patience)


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
    patient = state.measured <= asking.patience
    write(asking.lowest_scores, query, np.int64(lowest) if patient else _NONE)


@inline
def _passing(scores: Lanes, asking: Asking, query: int) -> int:
    return bits(scores >= read(asking.lowest_scores, query))


@inline
def _score_tile(screen: Screen, asking: Asking, panel: int, query: int) -> int:
    """Score a panel against six queries. Return a bit for each query that some row passed."""
    scoring, own = screen.scoring, asking.words
    length, width = screen.words.shape[1:]
    a = b = c = d = e = f = load_bytes(screen.starts, panel * width, TILE_BYTES)
    for word in range(length):
        rows = load_bytes(screen.words, (panel * length + word) * width, TILE_BYTES)
        at = query * length + word
        a = add_word(scoring, a, rows, read(own, at))
        b = add_word(scoring, b, rows, read(own, at + length))
        c = add_word(scoring, c, rows, read(own, at + 2 * length))
        d = add_word(scoring, d, rows, read(own, at + 3 * length))
        e = add_word(scoring, e, rows, read(own, at + 4 * length))
        f = add_word(scoring, f, rows, read(own, at + 5 * length))
    passed = 0
    for member, scores in enumerate((a, b, c, d, e, f)):
        passed |= np.int64(_passing(scores, asking, query + member) != 0) << member
    if passed:
        for member, scores in enumerate((a, b, c, d, e, f)):
            write(asking.scores, member * width, scores)
    return passed


@inline
def _offer_passing(batch: Batch, screen: Screen, asking: Asking, panel: int, query: int) -> None:
    width, step = screen.words.shape[2], screen.grid.step
    estimator, scores = batch.gauge.estimator, query % TILE_QUERIES * width
    chosen = _passing(load_bytes(asking.scores, scores, TILE_BYTES), asking, query)
    while chosen:
        lane = first_bit(chosen)
        chosen &= chosen - 1
        position = panel * width + lane
        if position < len(screen.moved):
            score, moved = read(asking.scores, scores + lane), read(screen.moved, position)
            low, high = spans_of(screen.scoring, _origin(screen, asking, query), score)
            low -= min(moved, screen.rounding) + read(asking.coded.rounding, query)
            high += moved + read(asking.coded.moved, query)
            floor = from_span(estimator, max(low, 0.0) * step)
            offer_row(batch.lists, query, floor, from_span(estimator, high * step), position)
    review(batch, query)
    _set_lowest_score(batch, screen, asking, query)


@kernel
def _scan(batch: Batch, screen: Screen, asking: Asking, first: int, last: int) -> None:
    """Search the panels `first` to `last`. A query given up keeps a lowest score of `_NONE`."""
    queries = len(batch.queries.lines)
    for query in range(queries):
        open_list(batch, query, query)
        _set_lowest_score(batch, screen, asking, query)
    together = max(1, _CACHED_BYTES // (screen.words.shape[1] * TILE_BYTES))
    for block in range(first, last, together):
        if is_raised(batch.stop):
            return
        for tile in range(0, queries, TILE_QUERIES):
            for panel in range(block, min(block + together, last)):
                passed = _score_tile(screen, asking, panel, tile)
                while passed:
                    _offer_passing(batch, screen, asking, panel, tile + first_bit(passed))
                    passed &= passed - 1
    for query in range(queries):
        if asking.lowest_scores[query] != _NONE:
            close_list(batch, query)
