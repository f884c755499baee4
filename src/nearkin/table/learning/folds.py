"""Choose the rows that each fold model learns from, and those that it is judged on."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.table.learning.learning_set import Training

_FOLD_SHARE, _LARGEST_FOLD, _HELD_OUT = 0.2, 1000, 2000
_FORWARD_STARTS = (5 / 8, 6 / 8, 7 / 8)  # as shares of the rows, in the order of their times


class Fold(NamedTuple):
    learning: Longs
    held_out: Longs
    before: float | None = None  # if given, only rows earlier than this time vote


def make_folds(sample: Training, most: int) -> list[Fold]:
    if sample.times is None:
        return _random_folds(sample.groups, most)
    return _forward_folds(sample.times)


def forward_starts(times: Floats, shares: tuple[float, ...]) -> Floats:
    """Return the times at which the held-out spans start. Rows of one time stay together."""
    ordered = np.sort(times)
    later = ordered[ordered > ordered[0]]
    if len(later) == 0:
        raise ValueError("All rows have the same time, so none comes before the others.")
    positions = (np.array(shares) * len(ordered)).astype(int)
    return np.unique(np.maximum(ordered[positions], later[0]))


def _random_folds(groups: Longs, most: int) -> list[Fold]:
    """Cut the first rows, which are as if shuffled, into folds between groups."""
    size = min(len(groups) * _FOLD_SHARE, _LARGEST_FOLD)
    cuts = np.ceil(np.arange(1, min(most, np.ceil(_HELD_OUT / size)) + 1) * size).astype(int)
    edges = np.unique(
        [0, *np.searchsorted(groups, groups[np.minimum(cuts, len(groups)) - 1], "right")]
    )
    if len(edges) == 2 and edges[1] == len(groups):
        edges = np.unique([0, np.searchsorted(groups, groups[-1]), len(groups)])
    return [
        Fold(np.r_[:start, stop : len(groups)], np.arange(start, stop))
        for start, stop in pairwise(edges.tolist())
    ]


def _forward_folds(times: Floats) -> list[Fold]:
    """Hold out each of the latest spans in turn, and learn from all that came before it."""
    starts = forward_starts(times, _FORWARD_STARTS)
    return [
        Fold(
            np.flatnonzero(times < start),
            np.flatnonzero((start <= times) & (times < stop))[: _HELD_OUT // len(starts)],
            start,
        )
        for start, stop in pairwise([*starts.tolist(), np.inf])
    ]
