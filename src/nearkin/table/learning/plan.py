"""From a table in any order to its distance and its vote."""

from typing import Any

import numpy as np

from nearkin.search.runtime.threads import thread_count
from nearkin.table.columns import Column
from nearkin.table.learning.members import Effort, Learned, learn_space, make_folds, sample_size
from nearkin.table.learning.sample import Training
from nearkin.table.learning.tuning import Tuned, tune
from nearkin.table.ordering import content_order
from nearkin.table.progress import Progress
from nearkin.table.space import Space, scaled_space
from nearkin.voting import Floats

_FEWEST_ROWS = 20  # to learn a distance from
_WIDE = 64  # numbers; from here on, a plain distance is tried too
_WORTH_LEARNING = 1.01


def in_content_order(
    columns: list[Column], values: Floats, targets: Any, weights: Any, groups: Any
) -> Training:
    """Order the rows, columns and classes by their content. Targets are class numbers or floats."""
    classifying = targets.dtype.kind == "i"
    targets = np.unique(targets, return_inverse=True)[1] if classifying else targets
    rows, column_order, classes = content_order(values, targets, weights, groups)
    changes = np.ones(len(rows), bool) if groups is None else np.diff(groups[rows], prepend=-1) != 0
    return Training(
        columns,
        column_order,
        values.T[:, rows].T,
        np.argsort(classes)[targets[rows]] if classifying else targets[rows],
        len(classes),
        weights[rows] / weights[rows].mean(),
        np.cumsum(changes) - 1,
    )


def learn(training: Training, options: Any, effort: Effort) -> tuple[Space, Tuned]:
    """Return the distance and the vote, under an estimator's parameters."""
    metric = "euclidean" if options.metric == "auto" else options.metric
    k = None if options.n_neighbors in (None, "auto") else int(options.n_neighbors)
    rows, groups = sample_size(training, effort), training.groups
    learning = (
        options.learn
        and rows - np.bincount(groups[:rows]).max() >= _FEWEST_ROWS - 1
        and np.ptp(training.targets[:rows]) > 0
    )
    wide = len(training.columns) >= _WIDE and all(c.kind == "number" for c in training.columns)
    plain = [metric] if wide or not learning else []
    plain += ["cosine"] * (wide and options.metric == "auto" and bool(options.learn))
    candidates = []
    with Progress("Learning the distance") as progress:
        if learning:
            learned = learn_space(training, metric, effort, thread_count(options.n_jobs), progress)
            tuned = tune(training, learned, k, effort.k, options)
            candidates.append((tuned.loss * _WORTH_LEARNING, learned.space, tuned))
        for name in plain:
            progress.advance(0.1)
            space = scaled_space(training.columns, training.column_order, training.values, name)
            members = [(space, slice(0, make_folds(groups[:rows], effort.folds)[-1].stop))]
            tuned = tune(training, Learned(space, members), k, effort.k, options)
            candidates.append((tuned.loss, space, tuned))
    return min(candidates, key=lambda candidate: candidate[0])[1:]
