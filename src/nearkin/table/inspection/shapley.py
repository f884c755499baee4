"""Each stored row's exact share of a plain vote's score: KNN-Shapley.

Jia et al. (2019), "Efficient task-specific data valuation for nearest neighbor algorithms",
Proceedings of the VLDB Endowment 12(11).
"""

import numpy as np

from nearkin.arrays import Array, Floats, Longs, Mask
from nearkin.parallel import block_slices
from nearkin.search import Index, leave_out
from nearkin.table.model.training_set import TrainingSet
from nearkin.table.ordering import are_classes, content_order

_MOST_PAIRS = 10**8  # of a stored row and a test row: some seconds of sorting
_BLOCK_PAIRS = 1 << 21  # bounds each array at 16 MB


def shapley_in_order(gains: Floats, k: int) -> Floats:
    """Return the Shapley value of each row, given test rows x stored rows, nearest first.

    A set of rows is worth the sum of the gains of its `k` nearest, over `k`. Swapping two adjacent
    rows changes a set's worth only where one is among the k nearest, which gives the recurrence
    `s[i] = s[i + 1] + (gains[i] - gains[i + 1]) / max(k, i)`, counting from 1.
    """
    steps = -np.diff(gains, axis=1, append=0) / np.maximum(k, np.arange(1, gains.shape[1] + 1))
    return np.cumsum(steps[:, ::-1], axis=1)[:, ::-1]


def shapley_values(
    stored: TrainingSet, targets: Array, groups: Longs, k: int, test: tuple[Floats, Array] | None
) -> Floats:
    """Average each stored row's value over the test rows, given as their values and targets.

    Targets are class numbers, or floats. Without a `test`, stored rows take turns, each with its
    group left out. Ties go by the order of the rows' content.
    """
    order = content_order(stored.values, targets).rows
    targets, groups = targets[order], groups[order]
    points = stored.encoder.encode(stored.values[order]).points
    index = Index(points, stored.encoder.metric, "auto", stored.index.n_jobs, stored.index.device)
    rows = len(order)
    if test is None:
        queries, truths = points[: max(_MOST_PAIRS // rows, 100)], targets
    else:
        test_values, truths = test
        queries = stored.encoder.encode(test_values).points
    usual_gap = np.abs(targets - np.median(targets)).mean() or 1.0
    totals = np.zeros(rows)
    for block in block_slices(len(queries), _BLOCK_PAIRS // rows):
        nearest = index.query(queries[block], rows).indices
        left_out: Mask | bool = False
        if test is None:  # last in order and with no gain, a row changes no value and has none
            own_group = groups[nearest] == groups[block, None]
            nearest, left_out = leave_out(own_group, rows, nearest, own_group)
        gaps = np.abs(targets[nearest] - truths[block, None])
        gains = gaps == 0 if are_classes(targets) else 1 - gaps / usual_gap
        values = shapley_in_order(np.where(left_out, 0.0, gains), k)
        totals += np.bincount(nearest.ravel(), values.ravel(), rows)
    return totals[np.argsort(order)] / len(queries)
