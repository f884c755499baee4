"""Choose the cascade's optional stages, by what they would exclude of a sample.

A few of the rows stand for queries. Their distances to the sample come first, and are cheap. Only
if those show structure are principal axes or lists fitted, and each is kept only if the workload
repays building it. Nothing is timed, so the choice repeats.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs
from nearkin.parallel import one_blas_thread
from nearkin.search.cpu import kmeans
from nearkin.search.cpu.cost_model import CostModel, Workload
from nearkin.search.cpu.factors import make_factors, products_with, squared_lengths
from nearkin.search.cpu.projection import Projection, principal_axes

_QUERIES, _SAMPLE_ROWS, _FITTED_ROWS, _RING_ROWS = 32, 2048, 1024, 256
_AXIS_COUNTS = 8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512  # with the remainder's length
_MOST_PER_RANK = 24  # axes beyond this many times the effective rank hold little
_MARGIN = 1.05  # about what rounding to bytes adds to a query's reach
_TRIAL_SHARE = 0.05  # of the plain scan's time, at most, for a trial that may find nothing
_LEAST_GAIN = 0.9  # estimates are rough
# Rings exclude next to nothing if neighbours are farther than this, over the usual distance.
_LEAST_CONTRAST = 0.55
# What survivors cost, beside those of the final reach: if the nearest rows come early, and if not.
_ORDERED, _UNORDERED = 1.25, 3.0
_LEAST_LIST, _LEAST_LISTS, _MOST_LISTS = 128, 8, 4096


class Stages(NamedTuple):
    projection: Projection | None
    centres: Array  # one, if there are no lists


NO_STAGES = Stages(None, np.empty((0, 0), np.int16))  # for inner products, which take neither


def choose_stages(codes: Array, costs: CostModel, batch: Workload) -> Stages:
    """Take codes that are in golden-ratio order, so that any run of them is a sample."""
    # Most of a trial is on one thread, while the scan would be on all.
    budget = _TRIAL_SHARE * batch.queries * costs.rows * costs.filtering(costs.axes) / batch.threads
    if len(codes) < 2 * _RING_ROWS or budget < 3e5 + _SAMPLE_ROWS * costs.projecting(_QUERIES):
        return Stages(None, _mean(codes))
    trial = _Trial.of(codes, costs, batch)
    most = min(0.75 * costs.axes, _MOST_PER_RANK * trial.effective_rank, len(codes) // 2)
    counts = [each for each in _AXIS_COUNTS if each <= most and _fitting_time(costs, each) < budget]
    if counts and trial.effective_rank < min(costs.axes / 3, counts[-1]):
        with one_blas_thread():
            return trial.with_axes(counts)
    return Stages(None, trial.choose_lists(None)[0] if trial.may_skip else _mean(codes))


class _Trial(NamedTuple):
    codes: Array
    costs: CostModel
    batch: Workload
    queries: Array
    rows: Array
    neighbours: Longs  # for each query, the one of `rows` that stands for its k-th neighbour
    reaches: Floats  # the distances to those
    weight: float  # turns a count of `rows` within reach into one of all the rows
    may_skip: bool  # whether neighbours are near enough for rings to exclude much
    effective_rank: float

    @classmethod
    def of(cls, codes: Array, costs: CostModel, batch: Workload) -> "_Trial":
        """The effective rank is `trace(C)^2 / trace(C^2)`, for the covariance `C`.

        Its denominator is the variance of the product of two rows.
        """
        queries, rows = codes[-_QUERIES:], codes[: min(len(codes) // 2, _SAMPLE_ROWS)]
        products = products_with(rows, make_factors(queries))[:, :_QUERIES].T.astype(
            np.float64, "C"
        )
        lengths = squared_lengths(rows)
        squares = squared_lengths(queries)[:, None] + lengths - 2 * products
        rank = min(math.ceil(batch.k * len(rows) / len(codes)), len(rows))
        nearest = squares.argpartition(rank - 1)[:, rank - 1] if rank > 1 else squares.argmin(1)
        reaches = np.sqrt(squares[np.arange(_QUERIES), nearest])
        # That row may stand for many more than k neighbours, though not for as many more survivors.
        weight = math.sqrt(batch.k * len(codes) / (rank * len(rows)))
        may_skip = bool(np.mean(reaches / np.sqrt(squares.mean(axis=1) + 1)) < _LEAST_CONTRAST)
        spread = float(lengths.mean()) ** 2 / (float(products.var(axis=1).mean()) + 1)
        reaches *= _MARGIN
        return cls(codes, costs, batch, queries, rows, nearest, reaches, weight, may_skip, spread)

    def with_axes(self, counts: list[int]) -> Stages:
        """The more that lists skip, the more axes pay. So the lists are tried in between."""
        costs, batch = self.costs, self.batch
        fitting = self.codes[len(self.rows) :][:_FITTED_ROWS].astype(np.float32)
        axes = principal_axes(fitting - fitting.mean(axis=0), counts[-1] - 1)
        survivors = self._count_survivors(axes, counts) | {0: 3.0 * batch.k}

        def time(count: int, share: float, factor: float) -> float:
            """A count of 0 leaves the axes as they are."""
            building = (1 + costs.rows / batch.queries) * costs.projecting(count)
            filtering = share * costs.rows * costs.filtering(count or costs.axes)
            total = building + filtering + factor * survivors[count] * costs.measuring()
            return total if count else _LEAST_GAIN * total

        def project(count: int) -> Projection | None:
            return Projection.onto(axes[: count - 1]) if count else None

        first = min(survivors, key=lambda count: time(count, 1, _ORDERED))
        projection = project(first)
        ordering = (_UNORDERED - _ORDERED) * survivors[first] * costs.measuring()
        centres, share = self.choose_lists(projection, ordering)
        factor = _ORDERED if len(centres) > 1 else _UNORDERED
        second = min(survivors, key=lambda count: time(count, share, factor))
        if second != first:
            projection = project(second)
            centres = self._fit_centres(projection, len(centres))
        return Stages(projection, centres)

    def choose_lists(
        self, projection: Projection | None, ordering: float = 0
    ) -> tuple[Array, float]:
        """Return centres, and the share of the rows that their rings leave a query to filter.

        `ordering` is the time that a query saves if its neighbours come first. Ever more lists are
        tried while their own cost is small beside the best time so far, or the last ones gained.
        """
        costs, rows = self.costs, len(self.codes)
        chosen = np.r_[self.queries, self.rows[self.neighbours], self.rows[:_RING_ROWS]]
        points = self._project(chosen, projection)
        axes, best = points.shape[1], _mean(self._project(self.rows[:_FITTED_ROWS], projection))
        filtering = rows * costs.filtering(axes)
        best_share, _ = self._try_lists(points, best)
        best_time, affordable = _LEAST_GAIN * best_share * filtering + ordering, 0.2
        count = max(math.isqrt(rows) // 12, _LEAST_LISTS)
        while count <= min(rows // _LEAST_LIST, _MOST_LISTS):
            assigned = (rows + 3 * kmeans.SAMPLED_PER_LIST * count) / self.batch.queries
            building = assigned * costs._replace(axes=axes).projecting(count)
            if building + costs.probing(count, axes, 0) > affordable * best_time:
                break
            centres = self._fit_centres(projection, count)
            share, early = self._try_lists(points, centres)
            time = building + costs.probing(count, axes, share) + share * filtering
            time += ordering * max(1 - 2 * early, 0)  # the next few lists hold most of the others
            affordable = 0.5 if time < best_time else 0.2
            if time < best_time:
                best, best_share, best_time = centres, share, time
            if not self.may_skip:
                break
            count *= 3
        return best, best_share

    def _count_survivors(self, axes: Floats, counts: list[int]) -> dict[int, float]:
        """Estimate, for each count of axes, how many of all the rows a query would not exclude."""
        points = np.r_[self.queries, self.rows].astype(np.float32)
        projected = points @ axes.T.astype(np.float32)
        lengths = np.einsum("ij,ij->i", points, points)
        lowest = (lengths[:_QUERIES, None] + lengths[_QUERIES:] - self.reaches[:, None] ** 2) / 2
        survivors, left, done = {}, lengths, 0
        for count in counts:
            more, done = projected[:, done : count - 1], count - 1
            lowest -= more[:_QUERIES] @ more[_QUERIES:].T
            left = left - np.einsum("ij,ij->i", more, more)
            remainders = np.sqrt(np.maximum(left, 0))
            passing = np.outer(remainders[:_QUERIES], remainders[_QUERIES:]) >= lowest
            survivors[count] = self.weight * int(np.count_nonzero(passing)) / _QUERIES
        return survivors

    def _project(self, codes: Array, projection: Projection | None) -> Array:
        return codes if projection is None else projection.apply(codes, self.batch.threads)

    def _fit_centres(self, projection: Projection | None, count: int) -> Array:
        fitting = self.codes[-_QUERIES - kmeans.SAMPLED_PER_LIST * count : -_QUERIES]
        return kmeans.fit_centres(self._project(fitting, projection), count, self.batch.threads)

    def _try_lists(self, points: Array, centres: Array) -> tuple[float, float]:
        """Return the share of rows in rings within reach, and of neighbours in the nearest list."""
        products = products_with(points, make_factors(centres))[:, : len(centres)]
        squares = squared_lengths(points)[:, None] + squared_lengths(centres) - 2.0 * products
        to_queries, to_neighbours, to_rows = np.split(np.sqrt(squares), [_QUERIES, 2 * _QUERIES])
        gaps = np.abs(to_queries[:, to_rows.argmin(axis=1)] - to_rows.min(axis=1))
        early = to_queries.argmin(axis=1) == to_neighbours.argmin(axis=1)
        return float(np.mean(gaps <= self.reaches[:, None])), float(early.mean())


def _fitting_time(costs: CostModel, count: int) -> float:
    """Two steps of subspace iteration in float32, and their eigenvectors."""
    return 1e6 + 0.025 * 6 * _FITTED_ROWS * costs.axes * count + 200 * count**2


def _mean(codes: Array) -> Array:
    return np.rint(codes[:_FITTED_ROWS].mean(axis=0, keepdims=True)).astype(np.int16)
