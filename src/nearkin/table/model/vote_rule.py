"""How a table model weighs its neighbours. Learning and predicting both go through these."""

from typing import Any, NamedTuple

import numpy as np

from nearkin import voting
from nearkin.arrays import Floats

_LEAST_PRIOR = 0.02  # as a share of one voter's: even a crowd that agrees can be wrong


class Falloff(NamedTuple):
    """Weights of `exp(-sharpness * distance) / (distance + softening) ** spike`."""

    sharpness: float
    spike: float  # favours near-copies, without starving the rest where there are none
    softening: float

    def __call__(self, distances: Floats) -> Floats:
        nearest = distances[:, :1]
        ratios = (distances + self.softening) / (nearest + self.softening)
        return np.exp((nearest - distances) * self.sharpness - np.log(ratios) * self.spike)


class Rule(NamedTuple):
    k: int
    weighting: Any  # a `Falloff`, or whatever `voting` takes
    prior: float = 0.0  # for classes: how many voters' worth is shared equally beforehand
    share: float = 0.0  # for numbers: how much of the baseline's difference adjusts a target
    logarithm: bool = False  # whether the adjustment is a factor

    def weigh(self, distances: Any, sample_weights: Any, bandwidths: Any = None) -> Floats:
        """Return weights that sum to 1 for each query. Sample weights multiply them first."""
        if isinstance(self.weighting, Falloff):
            return voting.shares(self.weighting(distances) * sample_weights)
        places = np.empty(distances.shape, np.int64)
        ballots = voting.weigh_neighbors(distances, places, self.weighting, bandwidths)
        weights = ballots.weights.reshape(distances.shape) * sample_weights
        if (weights < 0).any() or not weights.any(axis=1).all():
            raise ValueError("The weights function must give some neighbour a weight above zero.")
        return voting.shares(weights)

    def prior_share(self, squared_weights: Floats) -> Floats:
        """Return the share of each query's vote that is prior: more, the fewer rows carry it."""
        odds = self.prior * (squared_weights + _LEAST_PRIOR)
        return odds / (1 + odds)

    def shifts(self, targets: Floats, gaps: Floats) -> Floats:
        """Return how to move neighbours' targets, given the query's baseline less theirs."""
        return targets * np.expm1(self.share * gaps) if self.logarithm else self.share * gaps


def local_spread(weights: Floats, squared_gaps: Floats, counts: Any = 1) -> Floats:
    """Return the spread of neighbours around a prediction, from more of them than carry it."""
    return np.sqrt((voting.shares(np.sqrt(weights * counts)) * squared_gaps).sum(axis=1))
