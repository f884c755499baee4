"""From a table to its distance and its vote: the candidates to try, and the choice among them."""

from typing import NamedTuple

import numpy as np

from nearkin.table.columns.encoder import Encoder, scaled_encoder
from nearkin.table.columns.kinds import Number
from nearkin.table.learning.fold_models import LearnedDistance, learn_distance
from nearkin.table.learning.folds import Fold, LearningOptions, LearningSet, make_folds
from nearkin.table.learning.tuning import tune
from nearkin.table.model.vote_rule import Tuning
from nearkin.table.progress import Progress

_FEWEST_ROWS = 20  # to learn a distance from; with fewer, a fold is too small to show overfitting
_MOST_VALUES = 1 << 24  # cells to learn from, which bounds a wide table's memory
_WIDE = 64  # numbers; so many may be an embedding, which already has a good plain distance
_WORTH_LEARNING = 1.01  # a learned distance must beat a plain one's loss by 1%, or that is kept


class TrainingBudget(NamedTuple):
    """Upper limits on the work of learning, so that its time levels off as a table grows."""

    rows: int = 50_000  # learned from; all rows are stored, and vote
    folds: int = 5
    steps: int = 600
    k: int = 200


def learn(
    data: LearningSet, options: LearningOptions, budget: TrainingBudget
) -> tuple[Encoder, Tuning]:
    """Return the distance and the vote."""
    metric = "euclidean" if options.metric == "auto" else options.metric
    sample = data.first(min(budget.rows, max(_MOST_VALUES // len(data.columns), 2000)))
    folds = make_folds(sample, budget.folds)
    learning = options.learn and _can_learn(sample, folds)
    wide = len(data.columns) >= _WIDE and all(type(column) is Number for column in data.columns)
    plain_metrics = [metric] if wide or not learning else []
    if wide and options.metric == "auto" and options.learn:
        plain_metrics.append("cosine")

    distances = []
    with Progress("Learning the distance") as progress:
        if learning:
            resolved = options._replace(metric=metric)
            distances.append(learn_distance(sample, folds, resolved, budget.steps, progress))
        for name in plain_metrics:
            progress.advance(0.1)
            encoder = scaled_encoder(data.columns, data.values, name, data.column_order)
            distances.append(LearnedDistance(encoder, [(encoder, fold) for fold in _joined(folds)]))
        tunings = [tune(data, distance, options, budget.k) for distance in distances]
    losses = [tuning.loss for tuning in tunings]
    if learning:
        losses[0] *= _WORTH_LEARNING
    best = losses.index(min(losses))
    return distances[best].encoder, tunings[best]


def _can_learn(sample: LearningSet, folds: list[Fold]) -> bool:
    """Tell whether the targets vary, and each row has enough others outside its own group."""
    rows = slice(None) if sample.times is None else folds[0].learning
    others = len(sample.groups[rows]) - np.bincount(sample.groups[rows]).max()
    return bool(others >= _FEWEST_ROWS - 1 and np.ptp(sample.targets[rows]) > 0)


def _joined(folds: list[Fold]) -> list[Fold]:
    """Join random folds for a distance that is not learned, so that one index serves them all."""
    if folds[0].before is not None:
        return folds
    return [Fold(np.empty(0, np.int64), np.concatenate([fold.held_out for fold in folds]))]
