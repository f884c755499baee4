"""The arguments that all search kernels share.

A *row number* is a row's place among those that the engine was built on. A *position* is its place
in the engine's own order. A *point* is a row after the metric's transform, and has *axes* where
the row has columns.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs
from nearkin.kernels.candidates import Candidates
from nearkin.kernels.runtime.blocks import BoundKernel

NO_COUNTS = np.empty(0, np.int64)


class QueryBlock(NamedTuple):
    values: Any  # a float64 array, or `exact.SparseRows`
    points: Any
    absolute_errors: Floats  # see `error_bounds`
    radii: Floats  # empty if there is no largest distance
    destinations: Longs  # where in `Results` each query's answer goes


class Results(NamedTuple):
    """Queries x k. Short answers are padded with infinity and -1, unless `counts` is there."""

    distances: Floats
    rows: Longs
    counts: Longs  # how many rows each query found; or empty

    @classmethod
    def empty(cls, queries: int, k: int, counts: Longs = NO_COUNTS) -> "Results":
        return cls(np.empty((queries, k)), np.empty((queries, k), np.int64), counts)


class Refiner(NamedTuple):
    """What an engine needs to turn candidates into exact, sorted results.

    The formula and the stored rows are behind a bound kernel, so one variant serves them all.
    """

    rank: BoundKernel  # `ranking.rank_candidates`
    distances: Floats  # where that leaves its results
    labels: Longs


class RowShare(NamedTuple):
    """One of `parts` disjoint shares of the stored rows, for one thread to search."""

    part: int = 0
    parts: int = 1

    def of(self, total: int) -> tuple[int, int]:
        return total * self.part // self.parts, total * (self.part + 1) // self.parts


class Batch(NamedTuple):
    """One thread's work. Only entry points take all of it; each helper takes what it uses."""

    queries: QueryBlock
    candidates: Candidates
    refiner: Refiner
    results: Results
    cancelled: Array  # a flag that Ctrl-C sets
