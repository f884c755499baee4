"""For one column: the vote that predicts it from the others, and the rows that give to it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs, Mask
from nearkin.table.columns.duplicates import number_copies
from nearkin.table.columns.encoder import Encoder
from nearkin.table.columns.kinds import Boolean, Category, UsedColumn
from nearkin.table.imputation.gaussian import Completer, correlations
from nearkin.table.learning.learning_set import make_training
from nearkin.table.learning.plan import Budget, Choices, learn
from nearkin.table.learning.tuning import Tuned
from nearkin.table.model.encoder_updates import Update
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.vote import Vote, make_vote

_BUDGET = Budget(rows=10_000, folds=2, steps=80, k=70)
_MOST_PREDICTORS = 48


class Filler(NamedTuple):
    """What was learned for one column. Its features are numbered as the whole table's are."""

    completer: Completer
    encoder: Encoder
    tuned: Tuned

    def after(self, update: Update) -> "Filler":
        completer = self.completer.without(update.removed, update.after.values)
        return Filler(completer, update.applied_to(self.encoder), self.tuned)


class Donors(NamedTuple):
    """The stored rows that have a value in one column, ready to vote on it."""

    column: int  # among those in use
    rows: Longs
    completer: Completer
    vote: Vote
    classes: Floats | None  # the values that the vote's class numbers stand for

    def as_queries(self, values: Floats) -> Floats:
        return _prepared(values.copy(), self.completer, self.column)

    def estimates(self, values: Floats) -> Floats:
        """Return the column's value for these rows."""
        found = self.vote.predictions(self.as_queries(values))
        return found if self.classes is None else self.classes[found.astype(np.int64)]


def learn_filler(
    table: StoredTable, missing: Mask, turns: Longs, column: int, choices: Choices
) -> Filler:
    """Learn from a sample of the rows, taken by their `turns`."""
    columns, (donors, weights) = table.used, _donors(missing, column)
    chosen = np.argsort(turns[donors])[: _BUDGET.rows]
    sample, weights = table.values[donors[chosen]], weights[chosen]
    others = np.delete(np.arange(len(columns)), column)
    if len(others) > _MOST_PREDICTORS:
        ties = np.abs(correlations(sample[:2000], slice(column, column + 1))[others, 0])
        others = np.sort(others[np.argsort(-ties, kind="stable")[:_MOST_PREDICTORS]])
    numeric = np.array([not isinstance(columns[other], Category) for other in others], bool)
    completer = Completer.of(sample, others[numeric])
    if len(sample) == 1:  # a lone donor stands in for the second row that learning needs
        sample, weights = sample.repeat(2, axis=0), weights.repeat(2)
    targets = _targets(columns[column], sample[:, column])[1]
    others = others if len(others) else np.array([column])
    predictors = [columns[other] for other in others]
    copies = number_copies(predictors, sample[:, others], targets)
    sample = _prepared(sample, completer, column)[:, others]
    encoder, tuned = learn(
        make_training(predictors, sample, targets, weights, copies), choices, _BUDGET
    )
    features = [feature.renumbered(others) for feature in encoder.features]
    return Filler(completer, replace(encoder, features=features), tuned)


def gather_donors(
    filler: Filler, table: StoredTable, missing: Mask, column: int, n_jobs: int | None, device: str
) -> Donors:
    rows, weights = _donors(missing, column)
    classes, targets = _targets(table.used[column], table.values[rows, column])
    values = _prepared(table.values[rows], filler.completer, column)
    vote = make_vote(values, filler.encoder, filler.tuned.rule, targets, weights, n_jobs, device)
    return Donors(column, rows, filler.completer, vote, classes)


def _donors(missing: Mask, column: int) -> tuple[Longs, Floats]:
    """Return the rows that can give this column, and their weights.

    A donor's weight falls with its share of missing values. A row with under half the usual number
    of other values is no donor.
    """
    others = np.where(missing[:, column], -1.0, missing.shape[1] - 1 - missing.sum(axis=1))
    donors = np.flatnonzero(others >= np.median(others[others >= 0]) / 2)
    return donors, ((others[donors] + 1) / missing.shape[1]) ** 2


def _targets(column: UsedColumn, values: Floats) -> tuple[Floats | None, Any]:
    """Return a column's classes and their numbers; or None, and its amounts."""
    if isinstance(column, Category | Boolean):
        return np.unique(values, return_inverse=True)
    return None, values.copy()


def _prepared(values: Floats, completer: Completer, column: int) -> Floats:
    """In place, guess the other missing values and blank the column to fill."""
    completer(values)
    values[:, column] = 0
    return values
