"""Judge the training rows: who is contradicted, whose duplicate disagrees, and who helps."""

from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Floats, Longs, Mask
from nearkin.table.inspection.shapley import shapley_values
from nearkin.table.model.grouping import group_rows
from nearkin.table.model.training_set import HeldOut
from nearkin.table.ordering import runs_of_equal
from nearkin.table.state import State

USUAL_K = 10
_CONTRADICTING_SPREADS = 3.0
_CONTRADICTING_SHORTFALL = 0.5  # of the support that is usual in the row's class


def audit_report(state: State, k: int, test: tuple[Floats, Any] | None = None) -> pd.DataFrame:
    """Return a predictor's audit, indexed by position. A `test` is values and targets."""
    table, vote, targets = state.table, state.vote, state.vote.row_targets
    groups = group_rows(table, targets).numbers
    if not groups.any():
        raise ValueError("An audit judges each row by other rows, but there are none.")
    outputs = vote.outputs(table.values, HeldOut.of(vote.training_set, groups))[0]
    predictions = vote.decide(outputs)
    if state.classes is None:
        spreads = outputs[:, 1] + state.tuned.calibration.least_spread
        suspicion = np.abs(targets - predictions) / spreads
        contradicted = suspicion > _CONTRADICTING_SPREADS
    else:
        predictions = state.classes[predictions]
        suspicion, contradicted = _within_each_class(outputs, targets)
    report = {
        "row": table.rows.frame.index.to_flat_index(),
        "target": table.rows.targets,
        "prediction": predictions,
        "suspicion": suspicion,
        "contradicted": contradicted,
        "conflicting_duplicate": _conflicting_duplicates(table.values, targets),
        "shapley": shapley_values(vote.training_set, targets, groups, k, test),
    }
    return pd.DataFrame(report).sort_values("suspicion", ascending=False, kind="stable")


def _within_each_class(probabilities: Floats, classes: Longs) -> tuple[Floats, Mask]:
    """Compare each row's support with the median in its class, which is low for a rare one."""
    support = probabilities[np.arange(len(classes)), classes]
    usual = pd.Series(support).groupby(classes).transform("median").to_numpy()
    shortfall = np.maximum(1 - support / usual, 0)
    outvoted = support < probabilities.max(axis=1)
    return shortfall, outvoted & (shortfall > _CONTRADICTING_SHORTFALL)


def _conflicting_duplicates(values: Floats, targets: Any) -> Mask:
    """Mark the rows that equal another in every column used, but not in the target."""
    members, starts = runs_of_equal(list(values.T), len(values))
    ordered, marks = targets[members], np.empty(len(values), bool)
    differ = np.minimum.reduceat(ordered, starts[:-1]) < np.maximum.reduceat(ordered, starts[:-1])
    marks[members] = differ.repeat(np.diff(starts))
    return marks
