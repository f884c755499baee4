"""From a table to its distance and its vote."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.parallel import thread_count
from nearkin.table.columns.encoder import Encoder, scaled_encoder
from nearkin.table.columns.kinds import Number
from nearkin.table.learning.fold_models import Learned, learn_encoder
from nearkin.table.learning.folds import Fold, make_folds
from nearkin.table.learning.learning_set import Training
from nearkin.table.learning.tuning import Tuned, tune
from nearkin.table.progress import Progress

_FEWEST_ROWS = 20  # to learn a distance from
_MOST_VALUES = 1 << 24
_WIDE = 64  # numbers; from here on, a plain distance is tried too
_WORTH_LEARNING = 1.01


class Choices(NamedTuple):
    """An estimator's parameters, as far as they bear on learning."""

    n_neighbors: Any = "auto"
    weights: Any = "auto"
    metric: str = "auto"
    learn: bool = True
    n_jobs: int | None = None


class Budget(NamedTuple):
    """Upper limits on the work of learning."""

    rows: int = 50_000  # learned from; all rows are stored, and vote
    folds: int = 5
    steps: int = 600
    k: int = 200


def learn(training: Training, choices: Choices, budget: Budget) -> tuple[Encoder, Tuned]:
    """Return the distance and the vote."""
    metric = "euclidean" if choices.metric == "auto" else choices.metric
    k = None if choices.n_neighbors in (None, "auto") else int(choices.n_neighbors)
    columns = training.columns
    sample = training.first(min(budget.rows, max(_MOST_VALUES // len(columns), 2000)))
    folds = make_folds(sample, budget.folds)
    learning = choices.learn and _can_learn(sample, folds)
    wide = len(columns) >= _WIDE and all(type(column) is Number for column in columns)
    plain = [metric] if wide or not learning else []
    if wide and choices.metric == "auto" and choices.learn:
        plain.append("cosine")

    def tuned_for(learned: Learned) -> Tuned:
        return tune(training, learned, k, budget.k, choices.weights, choices.n_jobs)

    candidates = []
    with Progress("Learning the distance") as progress:
        if learning:
            threads = thread_count(choices.n_jobs)
            learned = learn_encoder(sample, folds, metric, budget.steps, threads, progress)
            tuned = tuned_for(learned)
            candidates.append((tuned.loss * _WORTH_LEARNING, learned.encoder, tuned))
        for name in plain:
            progress.advance(0.1)
            encoder = scaled_encoder(columns, training.column_order, training.values, name)
            tuned = tuned_for(Learned(encoder, [(encoder, fold) for fold in _joined(folds)]))
            candidates.append((tuned.loss, encoder, tuned))
    _, encoder, tuned = min(candidates, key=lambda candidate: candidate[0])
    return encoder, tuned


def _can_learn(sample: Training, folds: list[Fold]) -> bool:
    """Tell whether the targets vary, and each row has enough others outside its own group."""
    rows = slice(None) if sample.times is None else folds[0].learning
    others = len(sample.groups[rows]) - np.bincount(sample.groups[rows]).max()
    return bool(others >= _FEWEST_ROWS - 1 and np.ptp(sample.targets[rows]) > 0)


def _joined(folds: list[Fold]) -> list[Fold]:
    """Join random folds for a distance that is not learned, so that one index serves them all."""
    if folds[0].before is not None:
        return folds
    return [Fold(np.empty(0, np.int64), np.concatenate([fold.held_out for fold in folds]))]
