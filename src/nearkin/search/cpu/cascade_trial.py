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

_QUERIES, _SAMPLE_ROWS = 32, 2048
_AXIS_COUNTS = 8, 16, 24, 32, 48, 64, 96, 128, 192, 256  # each includes the remainder's length
_MARGIN = 1.03  # about what rounding to bytes adds to a query's reach
_TRIAL_SHARE = 0.15  # of the workload's time, at most, for a trial that may find nothing
_LEAST_GAIN = 0.9  # estimates are rough
# Rings exclude next to nothing if neighbours are farther than this, over the usual distance.
_LEAST_CONTRAST = 0.55
_UNORDERED = 2.5  # times as many rows survive, if the nearest do not come first
_LEAST_LIST, _LEAST_LISTS, _MOST_LISTS = 128, 8, 4096
_LIST_SHARE = 0.2  # of the time that they might save, at most, for lists that may save nothing
_RING_ROWS = 256


class Stages(NamedTuple):
    projection: Projection | None
    centres: Array  # one, if there are no lists


class _Sample(NamedTuple):
    """Queries and rows as 16-bit codes."""

    queries: Array
    rows: Array
    neighbours: Longs  # for each query, the row that stands for its k-th neighbour
    reaches: Floats  # the distances to those
    weight: float  # turns a count of the sample's rows within reach into one of all the rows
    may_skip: bool  # whether neighbours are near enough for rings to exclude much


def plain_stages(codes: Array) -> Stages:
    return Stages(None, _mean(codes))


def choose_stages(codes: Array, costs: CostModel, batch: Workload) -> Stages:
    """Take codes that are in golden-ratio order, so that any run of them is a sample."""
    budget = _TRIAL_SHARE * batch.queries * costs.rows * costs.filtering(costs.axes)
    size = min(len(codes) // 2, _SAMPLE_ROWS)
    if size < _RING_ROWS or budget < 1e6 + size * costs.projecting(_QUERIES):
        return plain_stages(codes)
    queries, rows = codes[-_QUERIES:], codes[:size]
    products = products_with(rows, make_factors(queries))[:, :_QUERIES].T.astype(np.float64)
    squares = squared_lengths(queries)[:, None] + squared_lengths(rows) - 2 * products
    rank = min(math.ceil(batch.k * size / len(codes)), size)
    neighbours = squares.argpartition(rank - 1)[:, rank - 1]
    reaches = np.sqrt(squares[np.arange(_QUERIES), neighbours])
    # That row may stand for many more than k neighbours, though not for as many more survivors.
    weight = math.sqrt(batch.k * len(codes) / (rank * size))
    may_skip = bool(np.mean(reaches / np.sqrt(squares.mean(axis=1) + 1)) < _LEAST_CONTRAST)
    sample = _Sample(queries, rows, neighbours, reaches * _MARGIN, weight, may_skip)

    counts = [count for count in _AXIS_COUNTS if count <= 0.75 * costs.axes]
    counts = [count for count in counts if _fitting_time(costs, count) < 2 * budget]
    if counts and _effective_rank(products, rows) < min(costs.axes / 3, counts[-1]):
        with one_blas_thread():
            return _stages_on_axes(codes, sample, costs, batch, counts)
    if not may_skip:
        return plain_stages(codes)
    centres, _ = _choose_lists(codes, None, sample, costs, batch)
    return Stages(None, centres)


def _stages_on_axes(
    codes: Array, sample: _Sample, costs: CostModel, batch: Workload, counts: list[int]
) -> Stages:
    """The more that lists skip, the more axes pay. So the lists are tried in between."""
    fitting = codes[len(sample.rows) :][: max(1024, 4 * counts[-1])].astype(np.float32)
    axes = principal_axes(fitting - fitting.mean(axis=0), counts[-1] - 1)
    measuring = {
        count: survivors * costs.measuring()
        for count, survivors in zip(counts, _count_survivors(sample, axes, counts), strict=True)
    }

    def best_count(share: float, factor: float) -> int:
        """Return 0 if the axes are best left as they are."""
        times = {
            count: (1 + costs.rows / batch.queries) * costs.projecting(count)
            + share * costs.rows * costs.filtering(count)
            + factor * measuring[count]
            for count in counts
        }
        plain = share * costs.rows * costs.filtering(costs.axes)
        times[0] = _LEAST_GAIN * (plain + 3 * factor * batch.k * costs.measuring())
        return min(times, key=times.__getitem__)

    def project(count: int) -> Projection | None:
        return Projection.onto(axes[: count - 1]) if count else None

    count = best_count(1.0, _UNORDERED)
    projection, ordering = project(count), (_UNORDERED - 1) * measuring.get(count, 0.0)
    lists, share = _choose_lists(codes, projection, sample, costs, batch, ordering)
    if len(lists) > 1 and (better := best_count(share, 1.0)) != count:
        projection = project(better)
        lists = _fit_centres(codes, projection, len(lists))
    return Stages(projection, lists)


def _fitting_time(costs: CostModel, count: int) -> float:
    return 1e6 + 8 * 1024 * costs.projecting(count) + count**3


def _effective_rank(products: Floats, rows: Array) -> float:
    """Estimate the participation ratio `trace(C)^2 / trace(C^2)` of the covariance `C`.

    Independent rows' products have a variance of `trace(C^2)`.
    """
    trace = float(rows[:256].var(axis=0).sum())
    return trace**2 / (float(products.var(axis=1).mean()) + 1)


def _count_survivors(sample: _Sample, axes: Floats, counts: list[int]) -> list[float]:
    """Estimate, for each count of axes, how many of all the rows a query would not exclude."""
    points = np.r_[sample.queries, sample.rows].astype(np.float32)
    projected = points @ axes.T.astype(np.float32)
    lengths = np.einsum("ij,ij->i", points, points)
    kept = np.cumsum(projected**2, axis=1)
    survivors = []
    for count in counts:
        remainders = np.sqrt(np.maximum(lengths - kept[:, count - 2], 0))
        mapped = np.c_[projected[:, : count - 1], remainders]
        squares = lengths[_QUERIES:] - 2 * mapped[:_QUERIES] @ mapped[_QUERIES:].T
        passing = squares <= (sample.reaches**2 - lengths[:_QUERIES])[:, None]
        survivors.append(sample.weight * int(np.count_nonzero(passing)) / _QUERIES)
    return survivors


def _choose_lists(
    codes: Array,
    projection: Projection | None,
    sample: _Sample,
    costs: CostModel,
    batch: Workload,
    ordering: float = 0.0,
) -> tuple[Array, float]:
    """Return centres, and the share of the rows that their rings leave a query to filter.

    Ever more lists are tried until they cost more than the best so far takes in all. `ordering` is
    the time that a query saves if the lists can show it its neighbours first.
    """
    queries, rows = _points(sample.queries, projection), _points(sample.rows, projection)
    axes, best = rows.shape[1], _mean(rows)
    filtering = costs.rows * costs.filtering(axes)
    best_share, _ = _try_lists(queries, rows, best, sample)
    best_time = _LEAST_GAIN * best_share * filtering + ordering
    count = max(math.isqrt(len(codes)) // 12, _LEAST_LISTS)
    while count <= min(len(codes) // _LEAST_LIST, _MOST_LISTS) and (sample.may_skip or ordering):
        assigning = costs._replace(axes=axes).projecting(count)
        building = (costs.rows + 4 * kmeans.SAMPLED_PER_LIST * count) * assigning / batch.queries
        if building + costs.probing(count, axes, 0) > _LIST_SHARE * best_time:
            break
        centres = _fit_centres(codes, projection, count)
        share, early = _try_lists(queries, rows, centres, sample)
        time = building + costs.probing(count, axes, share) + share * filtering
        time += ordering * (1 - early)
        if time < best_time:
            best, best_share, best_time = centres, share, time
        if not sample.may_skip:
            break
        count *= 4
    return best, best_share


def _points(codes: Array, projection: Projection | None) -> Array:
    return codes if projection is None else projection.apply(codes, threads=1)


def _fit_centres(codes: Array, projection: Projection | None, count: int) -> Array:
    fitting = codes[-_QUERIES - kmeans.SAMPLED_PER_LIST * count : -_QUERIES]
    return kmeans.fit_centres(_points(fitting, projection), count)


def _try_lists(queries: Array, rows: Array, centres: Array, sample: _Sample) -> tuple[float, float]:
    """Return the share of rows in rings within reach, and of neighbours in the nearest list."""
    points = np.r_[queries, rows[sample.neighbours], rows[:_RING_ROWS]]
    products = products_with(points, make_factors(centres))[:, : len(centres)]
    squares = squared_lengths(points)[:, None] + squared_lengths(centres) - 2.0 * products
    to_queries, to_neighbours, to_rows = np.split(np.sqrt(squares), [_QUERIES, 2 * _QUERIES])
    gaps = np.abs(to_queries[:, to_rows.argmin(axis=1)] - to_rows.min(axis=1))
    early = to_queries.argmin(axis=1) == to_neighbours.argmin(axis=1)
    return float(np.mean(gaps <= sample.reaches[:, None])), float(early.mean())


def _mean(codes: Array) -> Array:
    return np.rint(codes[:1024].mean(axis=0, keepdims=True)).astype(np.int16)
