"""Judge the training rows: who is contradicted, whose duplicate disagrees, and who helps."""

import numpy as np
import pandas as pd

from nearkin.arrays import Array, Floats, Longs, Mask
from nearkin.table.inspection.shapley import shapley_values
from nearkin.table.model.grouping import group_rows
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.training_set import HeldOut
from nearkin.table.model.vote import Vote
from nearkin.table.ordering import EqualRows

USUAL_K = 10  # of the plain vote whose score the Shapley values divide
_CONTRADICTING_SPREADS = 3.0  # an error that under 1% of normal ones reach
_CONTRADICTING_SHORTFALL = 0.5  # of the usual support in its class, so that a near tie is none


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


def _conflicting_duplicates(values: Floats, targets: Array) -> Mask:
    """Mark the rows that equal another in every column used, but not in the target."""
    equal = EqualRows.of(list(values.T))
    differ = equal.reduce(targets, np.minimum) < equal.reduce(targets, np.maximum)
    return differ[equal.numbers()]
