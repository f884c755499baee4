"""For one column: the model that predicts it from the others, and the donor rows that vote.

This is nearest-neighbour imputation [1], but with a distance learned for each column.

[1] Troyanskaya et al. (2001), "Missing value estimation methods for DNA microarrays",
    Bioinformatics 17(6).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs, Mask
from nearkin.table.columns.duplicates import number_copies
from nearkin.table.columns.encoder import Encoder
from nearkin.table.columns.kinds import BooleanColumn, Category, UsedColumn
from nearkin.table.imputation.gaussian import GaussianModel, correlations
from nearkin.table.learning.folds import LearningOptions, make_learning_set
from nearkin.table.learning.plan import TrainingBudget, learn
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.training_set import Hardware
from nearkin.table.model.updates import TableUpdate
from nearkin.table.model.vote import make_vote
from nearkin.table.model.vote_rule import Tuning

_BUDGET = TrainingBudget(rows=10_000, folds=2, steps=80, k=70)  # small, as each column pays it
_MOST_PREDICTORS = 48  # the most correlated; or the cost would grow as the columns squared


class ColumnModel(NamedTuple):
    """What was learned for one column. Its features are numbered as the whole table's are."""

    gaussian: GaussianModel
    encoder: Encoder
    tuning: Tuning

    def after(self, update: TableUpdate) -> "ColumnModel":
        gaussian = self.gaussian.without(update.removed, update.after.values)
        return ColumnModel(gaussian, update.applied_to(self.encoder), self.tuning)


class Donors:
    """The stored rows that have a value in one of the columns in use, ready to vote on it."""

    def __init__(
        self, model: ColumnModel, table: StoredTable, missing: Mask, column: int, on: Hardware
    ) -> None:
        self.column = column
        self.gaussian = model.gaussian
        self.rows, weights = _donor_rows(missing, column)
        self.classes, targets = _targets(table.used[column], table.values[self.rows, column])
        values = self.prepared(table.values, self.rows)
        rule = model.tuning.rule
        self.vote = make_vote(values, model.encoder, rule, targets, weights, on)

    def prepared(self, values: Floats, rows: Longs | Mask) -> Floats:
        """Return a copy of some rows, ready to be compared."""
        return _prepare(values[rows], self.gaussian, self.column)

    def estimates(self, values: Floats, rows: Mask) -> Floats:
        """Return the column's value for some rows."""
        found = self.vote.predict(self.prepared(values, rows))
        return found if self.classes is None else self.classes[found.astype(np.int64)]


def learn_column(
    table: StoredTable, missing: Mask, ranks: Longs, column: int, options: LearningOptions
) -> ColumnModel:
    """Learn from a sample of the donors: those whose `ranks` are lowest."""
    columns = table.used
    donors, weights = _donor_rows(missing, column)
    chosen = np.argsort(ranks[donors])[: _BUDGET.rows]
    sample, weights = table.values[donors[chosen]], weights[chosen]
    others = np.delete(np.arange(len(columns)), column)
    if len(others) > _MOST_PREDICTORS:
        relevance = np.abs(correlations(sample[:2000], slice(column, column + 1))[others, 0])
        others = np.sort(others[np.argsort(-relevance, kind="stable")[:_MOST_PREDICTORS]])
    numeric = np.array([not isinstance(columns[other], Category) for other in others], bool)
    gaussian = GaussianModel.of(sample, others[numeric])
    if len(sample) == 1:  # a lone donor stands in for the second row that learning needs
        sample, weights = sample.repeat(2, axis=0), weights.repeat(2)
    _, targets = _targets(columns[column], sample[:, column])
    others = others if len(others) else np.array([column])
    predictors = [columns[other] for other in others]
    copies = number_copies(predictors, sample[:, others], targets)
    sample = _prepare(sample, gaussian, column)[:, others]
    data = make_learning_set(predictors, sample, targets, weights, copies)
    encoder, tuning = learn(data, options, _BUDGET)
    features = [feature.renumbered(others) for feature in encoder.features]
    return ColumnModel(gaussian, replace(encoder, features=features), tuning)


def _donor_rows(missing: Mask, column: int) -> tuple[Longs, Floats]:
    """Return the rows that can give this column, and their weights.

    A donor's weight falls with its share of missing values. A row with under half the usual number
    of other values is no donor.
    """
    others = np.where(missing[:, column], -1.0, missing.shape[1] - 1 - missing.sum(axis=1))
    donors = np.flatnonzero(others >= np.median(others[others >= 0]) / 2)
    return donors, ((others[donors] + 1) / missing.shape[1]) ** 2


def _targets(column: UsedColumn, values: Floats) -> tuple[Floats | None, Array]:
    """Return a column's classes and their numbers; or None, and its amounts."""
    if isinstance(column, Category | BooleanColumn):
        return np.unique(values, return_inverse=True)
    return None, values.copy()


def _prepare(values: Floats, gaussian: GaussianModel, column: int) -> Floats:
    """In place, guess the other missing values and blank the column to fill."""
    gaussian.fill(values)
    values[:, column] = 0
    return values
