"""Learn a distance without each fold of the rows, and from those the model's own.

A fold model has never seen its held-out rows, so they give an honest view of it. They decide when
learning stops and how neighbours vote, and they calibrate sets and intervals.

Random folds leave out few rows, so their models are averaged. Forward folds leave out the latest
rows, which matter most, so one more model learns from all the rows and is the one that is kept.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.parallel import one_blas_thread, run_tasks
from nearkin.table.columns.encoder import Encoder
from nearkin.table.learning.folds import Fold, LearningOptions, LearningSet
from nearkin.table.learning.inputs import NcaInputs, make_inputs
from nearkin.table.learning.nca import Objective
from nearkin.table.learning.optimizer import Checkpoint, minimize, step_count
from nearkin.table.learning.splines import SplineRows, locate_rows
from nearkin.table.progress import Progress
from nearkin.threads import thread_count

_WORTH_THREADS = 4000  # values; with fewer, fold models only queue for Python's lock


class LearnedDistance(NamedTuple):
    encoder: Encoder
    fold_models: list[tuple[Encoder, Fold]]
    adjustment: float = 0.0  # as in `VoteRule`
    logarithm: bool = False


def learn_distance(
    data: LearningSet,
    folds: list[Fold],
    options: LearningOptions,
    most_steps: int,
    progress: Progress,
) -> LearnedDistance:
    """Learn the distance. This takes about 0.8 of `progress`.

    All the fold models agree, by their summed held-out loss, on whether to model the logarithm of
    a positive target, and on the checkpoint at which to stop.
    """
    learning, held_out = zip(*_splits(data, folds), strict=True)
    models = range(len(learning))
    positive = data.classes == 0 and data.targets.min() > 0
    logarithms = (False, True) if positive else (False,)
    stop = np.zeros(1, np.uint8)

    def prepare(model: int) -> dict[bool, NcaInputs]:
        inputs = make_inputs(learning[model], logarithms)
        progress.advance(0.2 / len(models))
        return inputs

    def train(model: int) -> list[Checkpoint]:
        steps = min(step_count(len(learning[model].targets)), most_steps)
        checkpoints = []
        for checkpoint in minimize(objectives[model], held_out[model], steps, seed=model):
            if stop[0]:
                break
            if checkpoint:
                checkpoints.append(checkpoint)
            progress.advance(0.6 / len(models) / steps)
        return checkpoints

    small = len(data.values) * len(learning[0].features) < _WORTH_THREADS
    threads = 1 if small else thread_count(options.n_jobs)
    # The models run side by side. One thread each keeps their sums the same on any machine size.
    with one_blas_thread():
        inputs = run_tasks(prepare, models, threads, stop)
        errors = {way: sum(each[way].additive.error for each in inputs) for way in logarithms}
        logarithm = min(logarithms, key=errors.__getitem__)
        objectives = [Objective(learning[m], inputs[m][logarithm], logarithm) for m in models]
        paths = run_tasks(train, models, threads, stop)
    losses = [[checkpoint.held_out_loss for checkpoint in path] for path in paths[: len(folds)]]
    best = [path[np.sum(losses, axis=0).argmin()].parameters for path in paths]
    encoders = [objectives[model].encoder(best[model], options.metric) for model in models]
    adjustment = float(np.mean([parameters.adjustment for parameters in best]))
    kept = _average(encoders, objectives[0].outputs) if data.times is None else encoders.pop()
    return LearnedDistance(kept, list(zip(encoders, folds, strict=True)), adjustment, logarithm)


def _splits(data: LearningSet, folds: list[Fold]) -> Iterator[tuple[SplineRows, SplineRows]]:
    """Yield the rows that each model learns from, and those that it is scored on."""
    whole = locate_rows(data)
    for fold in folds:
        # With time, later rows fall beyond the knots of earlier ones, as new rows will.
        rows = whole if data.times is None else locate_rows(data, fold.learning)
        yield rows.take(fold.learning), rows.take(fold.held_out)
    if data.times is not None:
        yield whole, whole.take(folds[-1].held_out)


def _average(encoders: list[Encoder], outputs: int) -> Encoder:
    """Average the models' tables. Projections have no common order, so all of them are kept."""
    first = encoders[0]
    shrink = len(encoders) if first.metric == "manhattan" else len(encoders) ** 0.5
    additive = np.mean([each.shared[:, :outputs] for each in encoders], axis=0)
    baselines = np.array([each.baseline for each in encoders])
    return replace(
        first,
        own=[np.mean(each, axis=0) for each in zip(*(each.own for each in encoders), strict=True)],
        mismatches=np.mean([each.mismatches for each in encoders], axis=0),
        shared=np.hstack([additive, *(each.shared[:, outputs:] / shrink for each in encoders)]),
        baseline=None if first.baseline is None else baselines.mean(axis=0),
    )
