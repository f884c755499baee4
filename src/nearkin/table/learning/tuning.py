"""Choose the vote, and calibrate it, on rows that the distance was not learned from."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from nearkin.arrays import Floats, Longs
from nearkin.neighbors.groups import nearest_outside
from nearkin.search import Index
from nearkin.table.learning.fold_models import Learned
from nearkin.table.learning.folds import Fold
from nearkin.table.learning.learning_set import Training
from nearkin.table.model.conformal import Calibration
from nearkin.table.model.vote_rule import Falloff, Rule, local_spread

_KS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 140)
_CAUTION = 2.5  # holds each setting near its start, against the held-out rows' whole loss


class Tuned(NamedTuple):
    rule: Rule
    ks: Any
    losses: Floats  # for each k: log loss, or root mean squared error
    calibration: Calibration

    @property
    def loss(self) -> float:
        return float(self.losses[list(self.ks).index(self.rule.k)])


def _judged(training: Training, fold: Fold) -> tuple[Longs, Longs, int]:
    """Return the held-out rows that have any voter, the voters, and the fewest that one has."""
    voters = np.arange(len(training.groups)).repeat(training.repeats)
    if training.times is not None and fold.before is not None:
        voters = voters[training.times[voters] < fold.before]
    sizes = np.bincount(training.groups[voters], minlength=len(training.groups))
    others = len(voters) - sizes[training.groups[fold.held_out]]
    return fold.held_out[others > 0], voters, int(others[others > 0].min(initial=len(voters)))


class _Trial:
    """The held-out rows' neighbours, each under the distance that never saw that row."""

    def __init__(self, training: Training, learned: Learned, k: int, n_jobs: int | None) -> None:
        judged = [(encoder, *_judged(training, fold)) for encoder, fold in learned.fold_models]
        judged = [each for each in judged if len(each[1])]
        if not judged:
            raise ValueError(
                "No row can be checked against earlier rows outside its own group. Leave out "
                "groups or time."
            )
        width, found = min(k + 1, *(fewest for _, _, _, fewest in judged)), []
        for encoder, held_out, voters, _ in judged:
            points, baseline = encoder.embed(training.values)
            queries = points[held_out]
            if not np.array_equal(voters, np.arange(len(points))):
                points = points[voters]
            index = Index(points, encoder.metric, n_jobs=n_jobs)
            own, groups = training.groups[held_out], training.groups[voters]
            distances, nearest = nearest_outside(index, queries, own, groups, width)
            rows = voters[nearest]
            found.append((held_out, distances, rows, baseline[held_out, None] - baseline[rows]))
            del points, index
        asked, distances, rows, gaps = map(np.concatenate, zip(*found, strict=True))
        self.classes, self.truth = training.classes, training.targets[asked]
        self.importance, self.width = training.weights[asked], width
        self.range = training.targets.min(), training.targets.max()
        self.unit = 1.0 if self.classes else float(training.targets.std()) or 1.0
        targets = training.targets[rows]
        self.targets = targets == self.truth[:, None] if self.classes else targets
        self.distances, self.gaps = distances.astype(np.float32), gaps
        sample_weights = training.weights[rows] / training.repeats[rows]
        self.sample_weights = np.maximum(sample_weights, 1e-30).astype(np.float32)

    def vote(self, rule: Rule) -> tuple[Floats, Floats, Floats]:
        """Return each own class's probability, or each value; and the weights and targets."""
        k, distances = rule.k, self.distances
        bandwidths = distances[:, k] if k < self.width else distances[:, -1] * (1 + 1 / k)
        weights = rule.weigh(distances[:, :k], self.sample_weights[:, :k], bandwidths)
        targets = self.targets[:, :k]
        if self.classes:
            prior = rule.prior_share(np.einsum("ij,ij->i", weights, weights).astype(np.float64))
            own = (weights * targets).sum(axis=1)
            return own * (1 - prior) + prior / self.classes, weights, targets
        targets = np.clip(targets + rule.shifts(targets, self.gaps[:, :k]), *self.range)
        # From the range's low end, so that float32 weights do not blur a large offset.
        return (
            self.range[0] + np.einsum("ij,ij->i", weights, targets - self.range[0]),
            weights,
            targets,
        )

    def loss(self, rule: Rule) -> float:
        results = self.vote(rule)[0]
        losses = -np.log(results) if self.classes else (results - self.truth) ** 2
        return float(np.average(losses, weights=self.importance) ** (1 if self.classes else 0.5))

    def deviance(self, rule: Rule) -> float:
        """Return minus the log likelihood of one row, less a constant."""
        return self.loss(rule) if self.classes else np.log(self.loss(rule) / self.unit + 1e-9)


def tune(
    training: Training,
    learned: Learned,
    k: int | None,
    highest_k: int,
    weighting: Any,
    n_jobs: int | None,
) -> Tuned:
    """Choose whichever of k and the weighting the user left open."""
    trial = _Trial(training, learned, k or highest_k, n_jobs)
    most = min(k or highest_k, trial.width)
    ks = [*(each for each in _KS if each < most), most]
    rule = Rule(most, weighting, 0.1, learned.share, learned.logarithm)
    if k is None and weighting != "auto":
        rule = min((rule._replace(k=each) for each in ks), key=trial.loss)
    rule = _optimise(trial, rule, trained=learned.encoder.learned)
    losses = np.array([trial.loss(rule._replace(k=each)) for each in ks])
    rule = rule._replace(k=most if k else ks[int(np.round(losses / trial.unit, 6).argmin())])
    results, weights, targets = trial.vote(rule)
    if training.classes:
        calibration = Calibration.of_classes(results, training.class_order[trial.truth])
    else:
        spreads = local_spread(weights, (targets - results[:, None]) ** 2)
        calibration = Calibration.of_errors(np.abs(results - trial.truth), spreads, trial.unit)
    return Tuned(rule._replace(k=k or rule.k), np.array([*ks[:-1], k or most]), losses, calibration)


def _optimise(trial: _Trial, start: Rule, *, trained: bool) -> Rule:
    """Set the prior or the share, and the falloff if the weighting is "auto"."""
    near = trial.distances[:, min(10, trial.width - 1)]
    usual = float(np.median(near) or trial.distances.mean() or 1.0)
    # A learned distance comes in the units of its own vote; a scaled one has none.
    sharpness = 1.0 if trained else 2 / float(np.mean(near - trial.distances[:, 0]) or usual)

    def rule_at(moves: Floats) -> Rule:
        first, *rest = moves.tolist()
        if trial.classes:
            rule = start._replace(prior=start.prior * float(np.exp(3 * first)))
        else:
            rule = start._replace(share=(start.share + first / 3) * trained)
        if not rest:
            return rule
        falloff = Falloff(sharpness * float(np.exp(rest[0])), rest[1], 0.05 * usual)
        return rule._replace(weighting=falloff)

    bounds = [(-2.0, 1.5) if trial.classes else (-3 * start.share, 3 * (1.2 - start.share))]
    bounds += [(-3.0, 3.0), (0.0, 4.0)] * (start.weighting == "auto")
    result = optimize.minimize(
        lambda moves: trial.deviance(rule_at(moves)) + _CAUTION * moves @ moves / len(near),
        np.zeros(len(bounds)),
        method="L-BFGS-B",
        bounds=bounds,
        options={"eps": 1e-2, "maxfun": 28, "gtol": 1e-3},
    )
    return rule_at(result.x)
