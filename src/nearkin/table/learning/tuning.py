"""Choose the vote, and calibrate it, on rows that the distance was not learned from.

The held-out rows' neighbours are found once, for the largest k. Every rule is then tried on those
arrays, with the functions of `model/vote_rule.py` that predictions use.
"""

from collections.abc import Iterator

import numpy as np
from scipy import optimize

from nearkin.arrays import Array, Floats, Longs
from nearkin.neighbors.queries import nearest_outside
from nearkin.search import Index
from nearkin.table.columns.encoder import Encoder
from nearkin.table.learning.fold_models import LearnedDistance
from nearkin.table.learning.folds import LearningOptions, LearningSet
from nearkin.table.model.conformal import Calibration
from nearkin.table.model.vote_rule import Falloff, Tuning, VoteRule, local_spread, weighted_mean

_KS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 140)  # geometric, as the loss flattens with k
_PENALTY = 2.5  # L2, against the summed loss, so that few held-out rows cannot move a setting far


class _HeldOutVote:
    """The held-out rows' neighbours, each under the distance that never saw that row."""

    def __init__(
        self, data: LearningSet, learned: LearnedDistance, k: int, n_jobs: int | None
    ) -> None:
        queries, distances, rows, self.baseline_gaps = _search_folds(data, learned, k + 1, n_jobs)
        self.distances = distances.astype(np.float32)
        self.width = distances.shape[1]
        self.classes = data.classes
        self.truth = data.targets[queries]
        self.query_weights = data.weights[queries]
        self.lowest = data.targets.min()
        self.unit = 1.0 if self.classes else float(data.targets.std()) or 1.0
        targets = data.targets[rows]
        self.targets = targets == self.truth[:, None] if self.classes else targets
        self.room = self.lowest - targets, data.targets.max() - targets  # to shift down, and up
        sample_weights = data.weights[rows] / data.repeats[rows]
        self.sample_weights = np.maximum(sample_weights, 1e-30).astype(np.float32)

    def weights(self, rule: VoteRule) -> Floats:
        k = rule.k
        bandwidths = self.distances[:, k] if k < self.width else self.distances[:, -1] * (1 + 1 / k)
        return rule.weigh(self.distances[:, :k], self.sample_weights[:, :k], bandwidths)

    def own_probabilities(self, rule: VoteRule) -> Floats:
        """Return the probability of each held-out row's own class."""
        weights = self.weights(rule)
        votes = (weights * self.targets[:, : rule.k]).sum(axis=1, keepdims=True)
        squares = np.einsum("ij,ij->i", weights, weights).astype(np.float64)
        return rule.probabilities(votes, self.classes, squares)[:, 0]

    def values(self, rule: VoteRule) -> tuple[Floats, Floats]:
        """Return each held-out row's predicted value, and its neighbours' adjusted targets."""
        targets, gaps = self.targets[:, : rule.k], self.baseline_gaps[:, : rule.k]
        adjusted = targets + rule.shifts(targets, gaps, *(each[:, : rule.k] for each in self.room))
        return weighted_mean(self.weights(rule), adjusted, origin=self.lowest), adjusted

    def loss(self, rule: VoteRule) -> float:
        """Return the log loss, or the root mean squared error."""
        if self.classes:
            losses = -np.log(self.own_probabilities(rule))
            return float(np.average(losses, weights=self.query_weights))
        predictions, _ = self.values(rule)
        return float(np.average((predictions - self.truth) ** 2, weights=self.query_weights) ** 0.5)

    def deviance(self, rule: VoteRule) -> float:
        """Return minus the log likelihood of one row, less a constant."""
        return self.loss(rule) if self.classes else np.log(self.loss(rule) / self.unit + 1e-9)


def tune(
    data: LearningSet, learned: LearnedDistance, options: LearningOptions, highest_k: int
) -> Tuning:
    """Choose whichever of k and the weighting the user left open, and calibrate the result."""
    k = None if options.n_neighbors in (None, "auto") else int(options.n_neighbors)
    vote = _HeldOutVote(data, learned, k or highest_k, options.n_jobs)
    most = min(k or highest_k, vote.width)
    ks = [*(each for each in _KS if each < most), most]
    rule = VoteRule(most, options.weights, 0.1, learned.adjustment, learned.logarithm)
    if k is None and options.weights != "auto":
        rule = min((rule._replace(k=each) for each in ks), key=vote.loss)
    rule = _optimize(vote, rule, learned=learned.encoder.learned)
    losses = np.array([vote.loss(rule._replace(k=each)) for each in ks])
    rule = rule._replace(k=most if k else ks[int(np.round(losses / vote.unit, 6).argmin())])
    if data.classes:
        classes = data.class_order[vote.truth]
        calibration = Calibration.of_classes(vote.own_probabilities(rule), classes)
    else:
        predictions, adjusted = vote.values(rule)
        spreads = local_spread(vote.weights(rule), (adjusted - predictions[:, None]) ** 2)
        calibration = Calibration.of_errors(np.abs(predictions - vote.truth), spreads, vote.unit)
    ks[-1] = k or most  # a k that was asked for stands, even if the folds had fewer voters
    return Tuning(rule._replace(k=k or rule.k), np.array(ks), losses, calibration)


def _search_folds(
    data: LearningSet, learned: LearnedDistance, k: int, n_jobs: int | None
) -> Iterator[Array]:
    """Return the held-out rows; and their neighbours' distances, rows and gaps in the baseline.

    All get as many neighbours as the one with the fewest possible voters, up to `k`.
    """
    searches = []
    for encoder, fold in learned.fold_models:
        voters = np.arange(len(data.groups)).repeat(data.repeats)
        if data.times is not None and fold.before is not None:
            voters = voters[data.times[voters] < fold.before]
        group_sizes = np.bincount(data.groups[voters], minlength=len(data.groups))
        outside = len(voters) - group_sizes[data.groups[fold.held_out]]
        if outside.any():
            k = min(k, int(outside[outside > 0].min()))
            searches.append((encoder, fold.held_out[outside > 0], voters))
    if not searches:
        raise ValueError(
            "No row can be checked against earlier rows outside its own group. Leave out "
            "groups or time."
        )

    def search(encoder: Encoder, held_out: Longs, voters: Longs) -> tuple[Array, ...]:
        points, baselines = encoder.encode(data.values)
        queries = points[held_out]
        if not np.array_equal(voters, np.arange(len(points))):  # spare a copy, where all vote once
            points = points[voters]
        index = Index(points, encoder.metric, n_jobs=n_jobs)
        found = nearest_outside(index, queries, data.groups[held_out], data.groups[voters], k)
        rows = voters[found.indices]
        return held_out, found.distances, rows, baselines[held_out, None] - baselines[rows]

    return map(np.concatenate, zip(*(search(*each) for each in searches), strict=True))


def _optimize(vote: _HeldOutVote, start: VoteRule, *, learned: bool) -> VoteRule:
    """Set the prior or the adjustment, and the falloff if the weighting is "auto".

    The search is over moves from the start, scaled so that one penalty suits them all. Its finite
    differences are coarse, because the weights are float32, and it stops early, because each try
    is a whole vote.
    """
    near = vote.distances[:, min(10, vote.width - 1)]
    usual = float(np.median(near) or vote.distances.mean() or 1.0)
    # A learned distance comes in the units of its own vote; a scaled one has none.
    sharpness = 1.0 if learned else 2 / float(np.mean(near - vote.distances[:, 0]) or usual)

    def rule_at(moves: Floats) -> VoteRule:
        move, *falloff_moves = moves.tolist()
        rule = start
        if vote.classes:
            rule = rule._replace(prior=start.prior * float(np.exp(3 * move)))
        elif learned:
            rule = rule._replace(adjustment=start.adjustment + move / 3)
        if falloff_moves:
            log_factor, spike = falloff_moves
            falloff = Falloff(sharpness * float(np.exp(log_factor)), spike, softening=0.05 * usual)
            rule = rule._replace(weighting=falloff)
        return rule

    adjustment_bounds = -3 * start.adjustment, 3 * (1.2 - start.adjustment)  # from 0 to 1.2
    bounds = [(-2.0, 1.5) if vote.classes else adjustment_bounds]
    if start.weighting == "auto":
        bounds += [(-3.0, 3.0), (0.0, 4.0)]
    result = optimize.minimize(
        lambda moves: vote.deviance(rule_at(moves)) + _PENALTY * moves @ moves / len(near),
        np.zeros(len(bounds)),
        method="L-BFGS-B",
        bounds=bounds,
        options={"eps": 1e-2, "maxfun": 28, "gtol": 1e-3},
    )
    return rule_at(result.x)
