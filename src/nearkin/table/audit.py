"""Judge the training rows: who is contradicted, who has a twin that disagrees, and who helps."""

from typing import Any

import numpy as np
import pandas as pd

from nearkin.search.index import Index
from nearkin.search.runtime.threads import spans
from nearkin.table.memory import Memory, merge_equal
from nearkin.table.ordering import content_order
from nearkin.table.states import State, ballots, class_numbers, empty_results
from nearkin.voting import Floats, Longs

USUAL_K = 10
_MOST_PAIRS = 10**8  # of a stored row and a test row: some seconds of sorting
_BLOCK_PAIRS = 1 << 21


def audit_report(
    model: Any, state: State, k: int, test: tuple[Floats, Any] | None = None
) -> pd.DataFrame:
    """Return a predictor's audit, indexed by position. A `test` is values and targets."""
    memory, rows, classes = state.memory, state.memory.rows, state.settings.classes

    def numbered(targets: Any) -> Any:
        return targets if classes is None else class_numbers(classes, targets)

    own, results = memory.entries_by_row(), empty_results(state, len(memory.values))
    for voters, weights, guide in ballots(state, memory.values, own):
        results[voters.asked] = model._results(state, voters, weights, guide, own[voters.asked])
    targets = numbered(rows.targets)
    order = content_order(memory.values, targets).rows
    points = None if test is None else (memory.space.embed(test[0])[0], numbered(test[1]))
    report = pd.DataFrame({"row": rows.frame.index.to_flat_index(), "target": rows.targets})
    report = report.assign(
        **model._judge(state, results, targets),
        conflicting_duplicate=disagreeing_twins(memory.values, targets),
        shapley=shapley_values(memory, order, targets, k, points),
    )
    return report.sort_values("suspicion", ascending=False, kind="stable")


def disagreeing_twins(values: Floats, targets: Any) -> Any:
    """Mark the rows that equal another in every column used, but not in the target."""
    members, starts = merge_equal(values, np.zeros(len(values), int))
    ordered, marks = targets[members], np.empty(len(values), bool)
    differ = np.minimum.reduceat(ordered, starts[:-1]) < np.maximum.reduceat(ordered, starts[:-1])
    marks[members] = differ.repeat(np.diff(starts))
    return marks


def shapley_in_order(gains: Floats, k: int) -> Floats:
    """Return the Shapley value of each row, for lines of rows that are sorted nearest first.

    A set of rows is worth the sum of the gains of its `k` nearest, over `k`. Swapping two adjacent
    rows changes a set's worth only where one is among the k nearest, which gives the recurrence
    `s[i] = s[i + 1] + (gains[i] - gains[i + 1]) / max(k, i)`, counting from 1.
    """
    steps = -np.diff(gains, axis=1, append=0) / np.maximum(k, np.arange(1, gains.shape[1] + 1))
    return np.cumsum(steps[:, ::-1], axis=1)[:, ::-1]


def shapley_values(
    memory: Memory, order: Longs, targets: Any, k: int, test: tuple[Floats, Any] | None
) -> Floats:
    """Average each stored row's value over the test rows, with ties going by `order`.

    Targets are class numbers, or floats. Without a `test`, stored rows take turns, each left out.
    """
    points, targets = memory.space.embed(memory.values[order])[0], targets[order]
    index = Index(points, memory.space.metric, "auto", memory.index.n_jobs, memory.index.device)
    rows = len(order)
    turns = min(rows, max(_MOST_PAIRS // rows, 100))
    queries, truths = (points[:turns], targets) if test is None else test
    usual_gap = np.abs(targets - np.median(targets)).mean() or 1.0
    totals = np.zeros(rows)
    for block in spans(len(queries), _BLOCK_PAIRS // rows):
        nearest = index.query(queries[block], rows).indices
        if test is None:
            nearest = nearest[nearest != np.r_[block][:, None]].reshape(len(nearest), -1)
        gaps = np.abs(targets[nearest] - truths[block, None])
        gains = (gaps == 0) * 1.0 if targets.dtype.kind == "i" else 1 - gaps / usual_gap
        totals += np.bincount(nearest.ravel(), shapley_in_order(gains, k).ravel(), rows)
    return totals[np.argsort(order)] / len(queries)
