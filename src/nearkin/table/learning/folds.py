"""What learning is given: its options, its rows, and the folds into which those are cut.

Learning sees a table in the order of its content, and with each copy counted once.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs
from nearkin.table.columns.kinds import UsedColumns
from nearkin.table.ordering import EqualRows, are_classes, content_order
from nearkin.voting import Weighting

_FOLD_SHARE = 0.2  # as in five-fold cross-validation
_LARGEST_FOLD = 1000  # rows, so that a large table's fold models learn from nearly all of it
_HELD_OUT = 2000  # rows in all: they fix a coverage of 90% to a standard error of 0.7%
_FORWARD_STARTS = (5 / 8, 6 / 8, 7 / 8)  # of the rows, by time; each model learns from most


class LearningOptions(NamedTuple):
    """An estimator's parameters, as far as they bear on learning."""

    n_neighbors: int | str | None = "auto"
    weights: Weighting = "auto"
    metric: str = "auto"
    learn: bool = True
    n_jobs: int | None = None


class LearningSet(NamedTuple):
    columns: UsedColumns
    column_order: Longs
    class_order: Longs  # the caller's number for each class here; empty for regression
    values: Floats
    targets: Array  # floats, or class numbers with the commonest first
    weights: Floats  # with a mean of 1
    groups: Longs  # rising from 0; the rows of one are held out together
    repeats: Longs  # how many stored rows each stands for
    times: Floats | None

    @property
    def classes(self) -> int:
        return len(self.class_order)

    def first(self, rows: int) -> "LearningSet":
        """Return the first rows, which are a random sample of the groups."""
        return self._replace(
            values=self.values[:rows],
            targets=self.targets[:rows],
            weights=self.weights[:rows],
            groups=self.groups[:rows],
            repeats=self.repeats[:rows],
            times=None if self.times is None else self.times[:rows],
        )


def make_learning_set(
    columns: UsedColumns,
    values: Floats,
    targets: Array,
    weights: Floats,
    groups: Longs,
    times: Floats | None = None,
) -> LearningSet:
    """Order the rows, columns and classes by their content. Targets are class numbers or floats.

    `groups` numbers the rows from 0. Rows of one group that are alike in everything become one.
    """
    repeats = np.ones(len(values), np.int64)
    grouped = groups.max() + 1 < len(groups)
    if grouped:
        keys = [groups, targets, *values.T]
        equal = EqualRows.of(keys if times is None else [*keys, times])
        kept = equal.firsts()
        repeats = equal.sizes()
        weights = equal.reduce(weights)
        values, targets, groups = values.T[:, kept].T, targets[kept], groups[kept]
        times = None if times is None else times[kept]
    present = np.empty(0, np.int64)
    if are_classes(targets):
        present, targets = np.unique(targets, return_inverse=True)
    order = content_order(values, targets, weights, groups if grouped else None, times)
    rows = order.rows
    return LearningSet(
        columns,
        order.columns,
        present[order.classes],
        values.T[:, rows].T,  # each column stays together in memory
        np.argsort(order.classes)[targets[rows]] if len(present) else targets[rows],
        weights[rows] / weights[rows].mean(),
        np.cumsum(np.diff(groups[rows], prepend=-1) != 0) - 1,
        repeats[rows],
        None if times is None else times[rows],
    )


class Fold(NamedTuple):
    learning: Longs
    held_out: Longs
    before: float | None = None  # if given, only rows earlier than this time vote


def make_folds(sample: LearningSet, most: int) -> list[Fold]:
    """Return random folds; or with time, each of the latest periods and all that came before."""
    if sample.times is None:
        return _random_folds(sample.groups, most)
    folds = forward_folds(sample.times, _FORWARD_STARTS)
    return [fold._replace(held_out=fold.held_out[: _HELD_OUT // len(folds)]) for fold in folds]


def forward_folds(times: Floats, shares: Iterable[float]) -> list[Fold]:
    """Hold out periods that start at these shares of the rows. Rows of one time stay together.

    Rows whose time is NaN are in no fold.
    """
    ordered = np.sort(times[~np.isnan(times)])
    later = ordered[ordered > ordered[0]]
    if len(later) == 0:
        raise ValueError("All rows have the same time, so none comes before the others.")
    positions = [int(share * len(ordered)) for share in shares]
    starts = np.unique(np.maximum(ordered[positions], later[0]))
    return [
        Fold(np.flatnonzero(times < start), np.flatnonzero((start <= times) & (times < end)), start)
        for start, end in pairwise([*starts.tolist(), np.inf])
    ]


def _random_folds(groups: Longs, most: int) -> list[Fold]:
    """Cut the first rows, which are as if shuffled, into folds between groups."""
    size = min(len(groups) * _FOLD_SHARE, _LARGEST_FOLD)
    count = min(most, np.ceil(_HELD_OUT / size))
    cuts = np.minimum(np.ceil(np.arange(1, count + 1) * size).astype(int), len(groups))
    edges = np.unique([0, *np.searchsorted(groups, groups[cuts - 1], "right")])
    if len(edges) == 2 and edges[1] == len(groups):  # one fold took all, so split off a group
        edges = np.unique([0, np.searchsorted(groups, groups[-1]), len(groups)])
    return [
        Fold(np.r_[:start, stop : len(groups)], np.arange(start, stop))
        for start, stop in pairwise(edges.tolist())
    ]
