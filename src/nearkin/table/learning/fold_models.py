"""Learn a distance without each fold of the rows, and from those the model's own.

A fold model has never seen its held-out rows, so they give an honest view of it. They decide when
learning stops and how neighbours vote, and they calibrate sets and intervals.

Random folds leave out few rows, so their models are averaged. Forward folds leave out the latest
rows, which matter most, so one more model learns from all the rows and is the one that is kept.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.parallel import one_blas_thread, run_tasks
from nearkin.table.columns.encoder import Encoder
from nearkin.table.learning.folds import Fold
from nearkin.table.learning.inputs import make_channels
from nearkin.table.learning.learning_set import Training
from nearkin.table.learning.nca import Objective
from nearkin.table.learning.optimizer import descend, step_count
from nearkin.table.learning.splines import Sample, make_sample
from nearkin.table.progress import Progress

_WORTH_THREADS = 4000  # values; with fewer, fold models only queue for Python's lock


class Learned(NamedTuple):
    encoder: Encoder
    fold_models: list[tuple[Encoder, Fold]]
    share: float = 0.0  # of the baseline's difference that adjusts a neighbour's target
    logarithm: bool = False  # whether the baseline models the target's logarithm


def learn_encoder(
    training: Training,
    folds: list[Fold],
    metric: str,
    most_steps: int,
    threads: int,
    progress: Progress,
) -> Learned:
    """Learn the distance. This takes about 0.8 of `progress`."""
    splits = _splits(training, folds)
    positive = training.classes == 0 and training.targets.min() > 0
    logarithms, stop = (False, True) if positive else (False,), np.zeros(1, np.uint8)

    def prepare(model: int) -> Any:
        made = make_channels(splits[model][0], logarithms)
        progress.advance(0.2 / len(splits))
        return made

    def train(model: int) -> Any:
        channels, as_queries = prepared[model][logarithm]
        part, held_out = splits[model]
        objective, stops = Objective(part, channels, logarithm), []
        rows = (part, channels.of(part)), (part, as_queries), (held_out, channels.of(held_out))
        stored, asked, judged = (objective.rows(*pair) for pair in rows)
        steps = min(step_count(len(part.targets)), most_steps)
        for reached in descend(objective, stored, asked, judged, steps, seed=model):
            if stop[0]:
                break
            stops += [reached] if reached else []
            progress.advance(0.6 / len(splits) / steps)
        return objective, *zip(*stops, strict=True)

    if len(training.values) * len(splits[0][0].features) < _WORTH_THREADS:
        threads = 1
    # The models run side by side. One thread each keeps their sums the same on any machine size.
    with one_blas_thread():
        prepared = run_tasks(prepare, range(len(splits)), threads, stop)
        errors = np.sum([[each.additive.error for each, _ in made] for made in prepared], axis=0)
        logarithm = bool(errors.argmin())
        trained = run_tasks(train, range(len(splits)), threads, stop)
    best = np.sum([losses for _, losses, _ in trained[: len(folds)]], axis=0).argmin()
    encoders = [objective.encoder(path[best], metric) for objective, _, path in trained]
    share = float(np.mean([path[best].share for _, _, path in trained]))
    kept = _average(encoders, trained[0][0].outputs) if training.times is None else encoders.pop()
    return Learned(kept, list(zip(encoders, folds, strict=True)), share, logarithm)


def _splits(training: Training, folds: list[Fold]) -> list[tuple[Sample, Sample]]:
    """Return the rows that each model learns from, and those that it is scored on."""
    whole = make_sample(training)
    if training.times is None:
        return [(whole.take(fold.learning), whole.take(fold.held_out)) for fold in folds]
    splits = []
    for fold in folds:  # later rows fall beyond the knots of earlier ones, as new rows will
        sample = make_sample(training, fold.learning)
        splits.append((sample.take(fold.learning), sample.take(fold.held_out)))
    return [*splits, (whole, whole.take(folds[-1].held_out))]


def _average(encoders: list[Encoder], outputs: int) -> Encoder:
    """Average the models' tables. Projections have no common order, so all of them are kept."""
    first, count = encoders[0], len(encoders)
    shrink = count if first.metric == "manhattan" else count**0.5
    additive = np.mean([each.shared[:, :outputs] for each in encoders], axis=0)
    baselines = np.array([each.baseline for each in encoders])
    return replace(
        first,
        own=[np.mean(each, axis=0) for each in zip(*(each.own for each in encoders), strict=True)],
        mismatches=np.mean([each.mismatches for each in encoders], axis=0),
        shared=np.hstack([additive, *(each.shared[:, outputs:] / shrink for each in encoders)]),
        baseline=None if first.baseline is None else baselines.mean(axis=0),
    )
