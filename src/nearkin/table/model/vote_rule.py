"""The vote itself, as functions of arrays of queries x neighbours.

Prediction (`vote.py`) and tuning with calibration (`learning/tuning.py`) find their neighbours in
different ways, and then both vote here. With weights `w` that sum to 1::

    probability of class c = (1 - prior) * sum(w[i] for i of class c) + prior / classes
    predicted value        = sum(w[i] * (target[i] + shift[i]))

A neighbour may stand for `counts` equal rows, which then divide its weight among them.
"""

from typing import NamedTuple

import numpy as np

from nearkin import voting
from nearkin.arrays import Array, Floats, Longs
from nearkin.table.model.conformal import Calibration
from nearkin.voting import Weighting

_LEAST_PRIOR = 0.02  # a vote counts as at most 50 rows: even a crowd that agrees can be wrong


class Falloff(NamedTuple):
    """Weights of `exp(-sharpness * distance) / (distance + softening) ** spike`."""

    sharpness: float
    spike: float  # favours near-copies, without starving the rest where there are none
    softening: float

    def __call__(self, distances: Floats) -> Floats:
        nearest = distances[:, :1]  # gets a weight of 1, so that no query's weights all underflow
        ratios = (distances + self.softening) / (nearest + self.softening)
        return np.exp((nearest - distances) * self.sharpness - np.log(ratios) * self.spike)


class VoteRule(NamedTuple):
    k: int
    weighting: Falloff | Weighting
    prior: float = 0.0  # for classes: a pseudo-count of rows, which all classes share equally
    adjustment: float = 0.0  # for numbers: how much of a gap in the baseline shifts a target
    logarithm: bool = False  # whether the baseline models the logarithm, so shifts are factors

    def weigh(self, distances: Array, sample_weights: Array, bandwidths: Array) -> Floats:
        """Return weights that sum to 1 for each query. Sample weights multiply them first."""
        if isinstance(self.weighting, Falloff):
            return voting.shares(self.weighting(distances) * sample_weights)
        no_rows = np.empty(distances.shape, np.int64)
        weighed = voting.weigh_neighbors(distances, no_rows, self.weighting, bandwidths)
        weights = weighed.weights.reshape(distances.shape) * sample_weights
        if (weights < 0).any() or not weights.any(axis=1).all():
            raise ValueError("The weights function must give some neighbour a weight above zero.")
        return voting.shares(weights)

    def prior_shares(self, squared_weights: Floats) -> Floats:
        """Return the share of each query's vote that is prior: more, the fewer rows carry it.

        `squared_weights` is their sum over the rows, which is 1 over the rows' effective number.
        """
        odds = self.prior * (squared_weights + _LEAST_PRIOR)
        return odds / (1 + odds)

    def probabilities(self, votes: Floats, classes: int, squared_weights: Floats) -> Floats:
        """Smooth `votes`, which are the summed weights of some or all of the classes."""
        prior = self.prior_shares(squared_weights)[:, None]
        return votes * (1 - prior) + prior / classes

    def shifts(self, targets: Floats, baseline_gaps: Floats, down: Floats, up: Floats) -> Floats:
        """Return how to move neighbours' targets, given the query's baseline less theirs.

        No shift goes below `down` or above `up`, which keep a target within the stored range.
        """
        gaps = self.adjustment * baseline_gaps
        return np.clip(targets * np.expm1(gaps) if self.logarithm else gaps, down, up)


class Tuning(NamedTuple):
    """A rule that was chosen on held-out rows, and what those rows showed."""

    rule: VoteRule
    ks: Longs
    losses: Floats  # for each k: log loss, or root mean squared error
    calibration: Calibration

    @property
    def loss(self) -> float:
        return float(self.losses[list(self.ks).index(self.rule.k)])


def weighted_mean(weights: Floats, targets: Floats, origin: float = 0.0) -> Floats:
    """Sum from an `origin` near the targets, if float32 weights would blur a large offset."""
    return origin + (weights * (targets - origin)).sum(axis=1)


def local_spread(weights: Floats, squared_errors: Floats, counts: Longs | int = 1) -> Floats:
    """Return the neighbours' root mean squared distance from a prediction.

    The weights are flattened by a square root, since a spread needs more rows than a mean does.
    """
    return np.sqrt((voting.shares(np.sqrt(weights * counts)) * squared_errors).sum(axis=1))
