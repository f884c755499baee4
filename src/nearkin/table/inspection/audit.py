"""Judge the training rows: who is contradicted, whose duplicate disagrees, and who helps.

How much a row helps is its exact share of a plain vote's score, by KNN-Shapley [1].

[1] Jia et al. (2019), "Efficient task-specific data valuation for nearest neighbor algorithms",
    Proceedings of the VLDB Endowment 12(11).
"""

import numpy as np
import pandas as pd

from nearkin.arrays import Array, Floats, Longs, Mask
from nearkin.parallel import block_slices
from nearkin.search import Index, leave_out
from nearkin.table.model.grouping import group_rows
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.training_set import HeldOut, TrainingSet
from nearkin.table.model.vote import Vote
from nearkin.table.ordering import EqualRows, are_classes, content_order

USUAL_K = 10  # of the plain vote whose score the Shapley values divide
_CONTRADICTING_SPREADS = 3.0  # an error that under 1% of normal ones reach
_CONTRADICTING_SHORTFALL = 0.5  # of the usual support in its class, so that a near tie is none
_MOST_PAIRS = 10**8  # of a stored row and a test row: some seconds of sorting
_BLOCK_PAIRS = 1 << 21  # bounds each array at 16 MB


def audit_rows(
    table: StoredTable, vote: Vote, least_spread: float, k: int, test: tuple[Floats, Array] | None
) -> pd.DataFrame:
    """Return a predictor's audit, indexed by position. A `test` is values and coded targets."""
    targets = vote.targets
    groups = group_rows(table).numbers
    if not groups.any():
        raise ValueError("An audit judges each row by other rows, but there are none.")
    outputs = vote(table.values, HeldOut.of(vote.training_set, groups)).outputs
    predictions = vote.decide(outputs)
    if table.rows.classifying:
        predictions = table.rows.classes()[predictions]
        suspicion, contradicted = _within_each_class(outputs, targets)
    else:
        _, spreads = outputs.T
        suspicion = np.abs(targets - predictions) / (spreads + least_spread)
        contradicted = suspicion > _CONTRADICTING_SPREADS
    report = {
        "row": table.rows.frame.index.to_flat_index(),
        "target": table.rows.targets,
        "prediction": predictions,
        "suspicion": suspicion,
        "contradicted": contradicted,
        "conflicting_duplicate": _conflicting_duplicates(table.values, targets),
        "shapley": _shapley_values(vote.training_set, targets, groups, k, test),
    }
    return pd.DataFrame(report).sort_values("suspicion", ascending=False, kind="stable")


def _within_each_class(probabilities: Floats, classes: Longs) -> tuple[Floats, Mask]:
    """Compare each row's support with the median in its class, which is low for a rare one."""
    support = probabilities[np.arange(len(classes)), classes]
    usual = pd.Series(support).groupby(classes).transform("median").to_numpy()
    shortfall = np.maximum(1 - support / usual, 0)
    outvoted = support < probabilities.max(axis=1)
    return shortfall, outvoted & (shortfall > _CONTRADICTING_SHORTFALL)


def _conflicting_duplicates(values: Floats, targets: Array) -> Mask:
    """Mark the rows that equal another in every column used, but not in the target."""
    equal = EqualRows.of(list(values.T))
    differ = equal.reduce(targets, np.minimum) < equal.reduce(targets, np.maximum)
    return differ[equal.numbers()]


def _shapley_in_order(gains: Floats, k: int) -> Floats:
    """Return the Shapley value of each row, given test rows x stored rows, nearest first.

    A set of rows is worth the sum of the gains of its `k` nearest, over `k`. Swapping two adjacent
    rows changes a set's worth only where one is among the k nearest, which gives the recurrence
    `s[i] = s[i + 1] + (gains[i] - gains[i + 1]) / max(k, i)`, counting from 1.
    """
    steps = -np.diff(gains, axis=1, append=0) / np.maximum(k, np.arange(1, gains.shape[1] + 1))
    return np.cumsum(steps[:, ::-1], axis=1)[:, ::-1]


def _shapley_values(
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
        values = _shapley_in_order(np.where(left_out, 0.0, gains), k)
        totals += np.bincount(nearest.ravel(), values.ravel(), rows)
    return totals[np.argsort(order)] / len(queries)
