"""Choose the rows that each fold model learns from, and those that it is judged on."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.table.learning.learning_set import LearningSet

_FOLD_SHARE = 0.2  # as in five-fold cross-validation
_LARGEST_FOLD = 1000  # rows, so that a large table's fold models learn from nearly all of it
_HELD_OUT = 2000  # rows in all: they fix a coverage of 90% to a standard error of 0.7%
_FORWARD_STARTS = (5 / 8, 6 / 8, 7 / 8)  # of the rows, by time; each model learns from most


class Fold(NamedTuple):
    learning: Longs
    held_out: Longs
    before: float | None = None  # if given, only rows earlier than this time vote


def make_folds(sample: LearningSet, most: int) -> list[Fold]:
    if sample.times is None:
        return _random_folds(sample.groups, most)
    return _forward_folds(sample.times)


def forward_starts(times: Floats, shares: tuple[float, ...]) -> Floats:
    """Return the times at which the held-out periods start. Rows of one time stay together."""
    ordered = np.sort(times)
    later = ordered[ordered > ordered[0]]
    if len(later) == 0:
        raise ValueError("All rows have the same time, so none comes before the others.")
    positions = (np.array(shares) * len(ordered)).astype(int)
    return np.unique(np.maximum(ordered[positions], later[0]))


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


def _forward_folds(times: Floats) -> list[Fold]:
    """Hold out each of the latest periods in turn, and learn from all that came before it."""
    starts = forward_starts(times, _FORWARD_STARTS)
    folds = []
    for start, stop in pairwise([*starts.tolist(), np.inf]):
        period = np.flatnonzero((start <= times) & (times < stop))
        folds.append(Fold(np.flatnonzero(times < start), period[: _HELD_OUT // len(starts)], start))
    return folds
