"""Learn several distances, each without one fold of the rows, and average them.

A member has never seen its fold, so those rows give an honest view of it. They decide when
learning stops and how neighbours vote, and they calibrate sets and intervals.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from nearkin.search.runtime.threads import run_tasks
from nearkin.table.learning.channels import make_channels
from nearkin.table.learning.descent import descend, step_count
from nearkin.table.learning.objective import Objective
from nearkin.table.learning.sample import Training, make_sample
from nearkin.table.progress import Progress
from nearkin.table.space import Space
from nearkin.voting import Longs

_MOST_VALUES = 1 << 24
_WORTH_THREADS = 4000  # values; with fewer, members only queue for Python's lock
_FOLD_SHARE, _LARGEST_FOLD, _HELD_OUT = 0.2, 1000, 2000


class Effort(NamedTuple):
    """Upper limits on the work of learning."""

    rows: int = 50_000  # learned from; all rows are stored, and vote
    folds: int = 5
    steps: int = 600
    k: int = 200


class Learned(NamedTuple):
    space: Space
    members: list[tuple[Space, slice]]  # each with its fold
    share: float = 0.0
    logarithm: bool = False  # whether the guide models the target's logarithm


def sample_size(training: Training, effort: Effort) -> int:
    rows, columns = training.values.shape
    return min(rows, effort.rows, max(_MOST_VALUES // columns, 2000))


def make_folds(groups: Longs, most: int) -> list[slice]:
    """Cut the first rows into folds, between groups."""
    size = min(len(groups) * _FOLD_SHARE, _LARGEST_FOLD)
    cuts = np.ceil(np.arange(1, min(most, np.ceil(_HELD_OUT / size)) + 1) * size).astype(int)
    edges = np.unique(
        [0, *np.searchsorted(groups, groups[np.minimum(cuts, len(groups)) - 1], "right")]
    )
    if len(edges) == 2 and edges[1] == len(groups):
        edges = np.unique([0, np.searchsorted(groups, groups[-1]), len(groups)])
    return [slice(start, stop) for start, stop in pairwise(edges.tolist())]


def learn_space(
    training: Training, metric: str, effort: Effort, threads: int, progress: Progress
) -> Learned:
    """Learn the distance. This takes about 0.8 of `progress`."""
    sample = make_sample(training, sample_size(training, effort))
    folds = make_folds(sample.groups, effort.folds)
    parts = [sample.take(np.r_[: fold.start, fold.stop : len(sample.targets)]) for fold in folds]
    positive = training.classes == 0 and training.targets.min() > 0
    logarithms, stop = (False, True) if positive else (False,), np.zeros(1, np.uint8)

    def prepare(member: int) -> Any:
        made = make_channels(parts[member], logarithms)
        progress.advance(0.2 / len(folds))
        return made

    def train(member: int) -> Any:
        channels, as_queries = prepared[member][logarithm]
        part, held_out = parts[member], sample.take(folds[member])
        objective, stops = Objective(part, channels, logarithm), []
        rows = (part, channels.of(part)), (part, as_queries), (held_out, channels.of(held_out))
        stored, asked, judged = (objective.rows(*pair) for pair in rows)
        steps = min(step_count(len(part.targets)), effort.steps)
        for reached in descend(objective, stored, asked, judged, steps, seed=member):
            if stop[0]:
                break
            stops += [reached] if reached else []
            progress.advance(0.6 / len(folds) / steps)
        return objective, *zip(*stops, strict=True)

    if sample.lines.size < _WORTH_THREADS:
        threads = 1
    # Members run side by side. One thread each also keeps their sums the same on any machine size.
    with threadpool_limits(1, "blas"):
        prepared = run_tasks(prepare, range(len(folds)), threads, stop)
        errors = np.sum([[each.additive.error for each, _ in made] for made in prepared], axis=0)
        logarithm = bool(errors.argmin())
        trained = run_tasks(train, range(len(folds)), threads, stop)
    best = np.sum([losses for _, losses, _ in trained], axis=0).argmin()
    spaces = [objective.space(path[best], metric) for objective, _, path in trained]
    share = float(np.mean([path[best].share for _, _, path in trained]))
    members = list(zip(spaces, folds, strict=True))
    return Learned(_average(spaces, trained[0][0].outputs), members, share, logarithm)


def _average(spaces: list[Space], outputs: int) -> Space:
    """Average the members' tables. Projections have no common order, so all of them are kept."""
    guides, shrink = [space.guide for space in spaces], len(spaces) ** 0.5
    shrink = len(spaces) if spaces[0].metric == "manhattan" else shrink
    additive = np.mean([space.shared[:, :outputs] for space in spaces], axis=0)
    return replace(
        spaces[0],
        own=[np.mean(each, axis=0) for each in zip(*(space.own for space in spaces), strict=True)],
        mismatches=np.mean([space.mismatches for space in spaces], axis=0),
        shared=np.hstack([additive, *(space.shared[:, outputs:] / shrink for space in spaces)]),
        guide=None if guides[0] is None else np.mean(np.array(guides), axis=0),
    )
