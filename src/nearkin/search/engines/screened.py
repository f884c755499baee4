"""The screened scan, for metrics whose estimate is a sum of squares or of absolute values.

Points are rounded to 8- or 16-bit `codes`, on which arithmetic is exact and several times faster
than on float32. `tiles` holds the kernels.

A query that the codes cannot serve, because it is far outside the grid or among rows closer than
a step, is handed to the direct scan before it has wasted much.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin.parallel import block_slices, run_tasks
from nearkin.search.collecting.batch import MOST_OFFERED, RUNGS, Batch
from nearkin.search.engines.codes import empty_codes, encode, fit_grid, read_only
from nearkin.search.engines.costs import USUAL_K
from nearkin.search.engines.direct import scan_without_panels
from nearkin.search.engines.engine import Binder, Engine, Job
from nearkin.search.engines.scores import Coding
from nearkin.search.engines.tiles import NONE_PASS, TILE_QUERIES, Asking, Screen, pack, scan
from nearkin.search.engines.words import TILE_BYTES
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.memory import (
    aligned_empty,
)
from nearkin.search.stored import BLOCK_VALUES, Stored

_SAMPLE_VALUES = 1 << 16
_SEEDING_BYTES = 24 << 10  # for each neighbour: scoring these costs what listing a few rows does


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
            pack(coded, coded.codes.view(coding.word_type), block.start, self.screen)
            return float(coded.rounding.max())

        roundings = run_tasks(fill, block_slices(len(table), BLOCK_VALUES // axes), threads)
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
        scanning = bind(scan, batch, self.screen, asking, *job.share.of(len(self.screen.words)))

        def screen() -> tuple[Any, Batch]:
            encoding()
            return np.flatnonzero(
                asking.lowest_scores[:count] == NONE_PASS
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
            coded, words, np.full(padded, NONE_PASS, word_type), scores, seeds, seeding, patience
        )
