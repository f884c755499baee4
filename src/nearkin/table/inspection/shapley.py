"""Each stored row's exact share of a plain vote's score: KNN-Shapley (Jia et al., 2019)."""

from typing import Any

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.parallel import block_slices
from nearkin.search import Index
from nearkin.table.model.training_set import TrainingSet
from nearkin.table.ordering import content_order

_MOST_PAIRS = 10**8  # of a stored row and a test row: some seconds of sorting
_BLOCK_PAIRS = 1 << 21


def shapley_in_order(gains: Floats, k: int) -> Floats:
    """Return the Shapley value of each row, for lines of rows that are sorted nearest first.

    A set of rows is worth the sum of the gains of its `k` nearest, over `k`. Swapping two adjacent
    rows changes a set's worth only where one is among the k nearest, which gives the recurrence
    `s[i] = s[i + 1] + (gains[i] - gains[i + 1]) / max(k, i)`, counting from 1.
    """
    steps = -np.diff(gains, axis=1, append=0) / np.maximum(k, np.arange(1, gains.shape[1] + 1))
    return np.cumsum(steps[:, ::-1], axis=1)[:, ::-1]


def shapley_values(
    stored: TrainingSet, targets: Any, groups: Longs, k: int, test: tuple[Floats, Any] | None
) -> Floats:
    """Average each stored row's value over the test rows, given as their values and targets.

    Targets are class numbers, or floats. Without a `test`, stored rows take turns, each with its
    group left out. Ties go by the order of the rows' content.
    """
    order, encoder = content_order(stored.values, targets).rows, stored.encoder
    points, targets, groups = encoder.embed(stored.values[order])[0], targets[order], groups[order]
    index = Index(points, encoder.metric, "auto", stored.index.n_jobs, stored.index.device)
    rows = len(order)
    if test is None:
        queries, truths = points[: max(_MOST_PAIRS // rows, 100)], targets
    else:
        queries, truths = encoder.embed(test[0])[0], test[1]
    usual_gap = np.abs(targets - np.median(targets)).mean() or 1.0
    totals = np.zeros(rows)
    for block in block_slices(len(queries), _BLOCK_PAIRS // rows):
        nearest = index.query(queries[block], rows).indices
        left_out: Any = False
        if test is None:  # last in line and with no gain, a row changes no value and has none
            left_out = groups[nearest] == groups[block, None]
            moved = np.argsort(left_out, axis=1, kind="stable")
            nearest, left_out = (np.take_along_axis(each, moved, 1) for each in (nearest, left_out))
        gaps = np.abs(targets[nearest] - truths[block, None])
        gains = gaps == 0 if targets.dtype.kind == "i" else 1 - gaps / usual_gap
        values = shapley_in_order(np.where(left_out, 0.0, gains), k)
        totals += np.bincount(nearest.ravel(), values.ravel(), rows)
    return totals[np.argsort(order)] / len(queries)
