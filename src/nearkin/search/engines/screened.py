"""The screened scan, for metrics whose estimate is a sum of squares.

Points are rounded to 8- or 16-bit `codes`, whose dot products are exact and several times faster
than float32's. For codes `X` and `Q`, the tile computes a *score* in registers,

    score = X.Q - floor(|X|^2 / 2),  so that  |X - Q|^2 = |Q|^2 - 2 * score + (0 or 1),

and compares it with the lowest score that the query's cut-off allows. The few rows that pass go
on the shortlist with the floor and ceiling that `codes` derives. A query that the codes cannot
serve, because it is far outside the grid or among rows closer than a step, is handed to the
direct scan before it has wasted much.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Batch
from nearkin.search.collecting.shortlist import close_list, offer_row, open_list, review
from nearkin.search.engines import costs
from nearkin.search.engines.codes import Coded, Grid, encode, fit_grid
from nearkin.search.engines.direct import scan_without_panels
from nearkin.search.engines.engine import Engine, Job, Work
from nearkin.search.engines.products import TILE_ROWS, add_products
from nearkin.search.metrics.catalogue import Metric
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import Lanes, bits, first_bit
from nearkin.search.runtime.memory import aligned_empty, is_raised, load, read, write
from nearkin.search.runtime.threads import run_tasks, spans
from nearkin.search.stored import BLOCK_VALUES, Stored

Integers = NDArray[np.int32]

TILE_QUERIES = 6
_SAMPLE_VALUES = 1 << 17
_CACHED_BYTES = 192 << 10  # every query passes over this many bytes of codes before the next lot
_UNSIGNED = np.int32(-0x7F7F7F80)  # flips each byte's top bit, which adds 128 to it
_ALL, _NONE = -(2**31), 2**31 - 1  # the lowest scores that let all rows pass, and none


class Screen(NamedTuple):
    """The stored points' codes, in panels of `TILE_ROWS` positions."""

    grid: Grid
    words: Integers  # panels x words of a point x positions
    starts: Integers  # -floor(|X|^2 / 2), by position
    moved: NDArray[np.float32]  # by position, rounded up
    rounding: float  # the largest of any point
    bias: float  # what was added to each code, to make it unsigned


class Asking(NamedTuple):
    """The queries' side of the screen."""

    coded: Coded
    words: Integers  # queries x words, padded to whole tiles
    lowest_scores: Integers
    scores: Integers  # one tile's, for reading one at a time
    patience: int  # how many rows a query may measure before it is given up


class ScreenedScan(Engine):
    algorithm = "brute"

    def __init__(
        self, stored: Stored, metric: Metric, code_type: type[np.signedinteger[Any]], threads: int
    ) -> None:
        """Encode rows that are stored in scattered order, so that the first ones are a sample."""
        self.metric, self.stored, self.code_type = metric, stored, code_type
        table = stored.table()
        sample = metric.embedding(table[: max(256, min(4096, _SAMPLE_VALUES // stored.columns))])
        grid, self.axes = fit_grid(sample, code_type), sample.shape[1]
        panels, length = -(-len(table) // TILE_ROWS), -(-self.axes * code_type().itemsize // 4)
        words = aligned_empty((panels, length, TILE_ROWS), np.int32)
        starts, moved = aligned_empty((panels * TILE_ROWS,), np.int32), np.empty(len(table), np.float32)
        words[-1], starts[len(table) :] = 0, 0
        unsigned = code_type is np.int8

        def fill(block: slice) -> float:
            coded = encode(metric.embedding(table[block]), grid, code_type)
            flip = _UNSIGNED if unsigned else np.int32(0)
            _pack(coded, flip, block.start, words, starts, moved)
            return float(coded.rounding.max())

        rounding = max(run_tasks(fill, spans(len(table), BLOCK_VALUES // self.axes), threads))
        self.screen = Screen(grid, words, starts, moved, rounding, 128.0 * unsigned)

    def search(self, job: Job) -> Work:
        count, (first, last) = len(job.queries.lines), job.share.of(len(self.screen.words))
        start, stop = first * TILE_ROWS, min(last * TILE_ROWS, len(self.stored.rows))
        coded = encode(job.queries.points, self.screen.grid, self.code_type)
        padded, length = -(-count // TILE_QUERIES) * TILE_QUERIES, self.screen.words.shape[1]
        words = np.zeros((padded, length), np.int32)
        words[:count] = coded.codes.view(np.int32)[:, :length]
        asking = Asking(
            coded,
            words,
            np.full(padded, _NONE, np.int32),
            np.empty((TILE_QUERIES, TILE_ROWS), np.int32),
            costs.patience(self.metric, stop - start, self.axes, job.wanted),
        )
        batch = self.batch(job, count)
        _scan(batch, self.screen, asking, first, last)
        measured = int(batch.lists.states["measured"].sum())
        given_up = np.flatnonzero(asking.lowest_scores[:count] == _NONE)
        if len(given_up) == 0 or job.stop[0]:
            return Work(0, measured)
        again = scan_without_panels(self, job._replace(queries=job.queries.take(given_up)), start, stop)
        return Work(again.estimated, measured + again.measured)

    def cost(self, k: int) -> float:
        code_bytes = self.code_type().itemsize
        return costs.screened_scan(self.metric, len(self.stored.rows), self.axes, code_bytes, k)


@kernel
def _pack(
    coded: Coded, flip: int, first: int, words: Integers, starts: Integers, moved: NDArray[np.float32]
) -> None:
    length = words.shape[1]
    for point in range(len(coded.codes)):
        position, own = first + point, coded.codes[point].view(np.int32)
        at = position // TILE_ROWS * length * TILE_ROWS + position % TILE_ROWS
        for word in range(length):
            write(words, at + word * TILE_ROWS, read(own, word) ^ flip)
        starts[position] = -(np.int64(coded.squares[point]) >> 1)
        moved[position] = coded.moved[point] * (1 + 2.0**-23)


@inline
def _origin(screen: Screen, asking: Asking, query: int) -> float:
    """Return what `|X - Q|^2 + 2 * score` rounds down to, with the bias that scores carry."""
    return read(asking.coded.squares, query) + 2 * screen.bias * read(asking.coded.sums, query)


@inline
def _set_lowest_score(batch: Batch, screen: Screen, asking: Asking, query: int) -> None:
    state = batch.lists.states[query]
    reach = math.sqrt(state.cutoff) / screen.grid.step
    reach += screen.rounding + read(asking.coded.rounding, query)
    lowest = np.int64(max((_origin(screen, asking, query) - reach * reach) / 2 - 1, float(_ALL)))
    write(asking.lowest_scores, query, lowest if state.measured <= asking.patience else _NONE)


@inline
def _passing(scores: Lanes, asking: Asking, query: int) -> int:
    return bits(scores >= read(asking.lowest_scores, query))


@inline
def _score_tile(screen: Screen, asking: Asking, panel: int, query: int) -> int:
    """Score a panel against six queries. Return a bit for each query that some row passed."""
    length, kind, own = screen.words.shape[1], asking.coded.codes, asking.words
    a = b = c = d = e = f = load(screen.starts, panel * TILE_ROWS, TILE_ROWS)
    for word in range(length):
        words = load(screen.words, (panel * length + word) * TILE_ROWS, TILE_ROWS)
        at = query * length + word
        a = add_products(kind, a, words, read(own, at))
        b = add_products(kind, b, words, read(own, at + length))
        c = add_products(kind, c, words, read(own, at + 2 * length))
        d = add_products(kind, d, words, read(own, at + 3 * length))
        e = add_products(kind, e, words, read(own, at + 4 * length))
        f = add_products(kind, f, words, read(own, at + 5 * length))
    passed = 0
    for member, scores in enumerate((a, b, c, d, e, f)):
        passed |= np.int64(_passing(scores, asking, query + member) != 0) << member
    if passed:
        for member, scores in enumerate((a, b, c, d, e, f)):
            write(asking.scores, member * TILE_ROWS, scores)
    return passed


@inline
def _offer_passing(batch: Batch, screen: Screen, asking: Asking, panel: int, query: int) -> None:
    scores, step = query % TILE_QUERIES * TILE_ROWS, screen.grid.step
    chosen = _passing(load(asking.scores, scores, TILE_ROWS), asking, query)
    while chosen:
        lane = first_bit(chosen)
        chosen &= chosen - 1
        position = panel * TILE_ROWS + lane
        if position < len(screen.moved):
            squared = _origin(screen, asking, query) - 2.0 * read(asking.scores, scores + lane)
            moved = np.float64(read(screen.moved, position))
            low = math.sqrt(max(squared, 0.0)) - min(moved, screen.rounding)
            low = max(low - read(asking.coded.rounding, query), 0.0) * step
            high = (math.sqrt(squared + 1.0) + moved + read(asking.coded.moved, query)) * step
            offer_row(batch.lists, query, low * low, high * high, position)
    review(batch, query)
    _set_lowest_score(batch, screen, asking, query)


@kernel
def _scan(batch: Batch, screen: Screen, asking: Asking, first: int, last: int) -> None:
    """Search the panels `first` to `last`. A query given up keeps a lowest score of `_NONE`."""
    queries = len(batch.queries.lines)
    for query in range(queries):
        open_list(batch, query, query)
        _set_lowest_score(batch, screen, asking, query)
    together = max(1, _CACHED_BYTES // (4 * screen.words.shape[1] * TILE_ROWS))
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
