"""From a query's neighbours to its probabilities, or to its value."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nearkin import voting
from nearkin.arrays import Floats, Longs
from nearkin.parallel import block_slices
from nearkin.table.columns.encoder import Encoder
from nearkin.table.model.training_set import HeldOut, TrainingSet, Voters
from nearkin.table.model.vote_rule import Rule, local_spread

_BLOCK_VALUES = 1 << 22


class Neighbours(NamedTuple):
    """Some queries' voters, with all that the vote needs of them."""

    voters: Voters
    weights: Floats  # they sum to 1 for each query
    targets: Any  # for a value, the mean target of each unique row's voting rows
    baselines: Floats  # of the queries


class Vote:
    """The stored rows with their targets, and the rule that weighs them."""

    width: int  # of each query's outputs

    def __init__(
        self, training_set: TrainingSet, rule: Rule, targets: Any, sample_weights: Floats
    ) -> None:
        self.training_set, self.rule = training_set, rule
        self.row_targets, self.row_weights = targets, sample_weights
        self.sample_weights = training_set.by_unique(sample_weights)

    def neighbours(self, values: Floats, held: HeldOut | None = None) -> Iterator[Neighbours]:
        """Search for the queries, and yield them in batches, in no set order."""
        stored, rule = self.training_set, self.rule
        own = None if held is None else self._by_part(held)
        for block in block_slices(len(values), _BLOCK_VALUES // stored.index.shape[1]):
            points, baselines = stored.encoder.embed(values[block])
            for found in stored.voters(points, rule.k, held and held.take(block)):
                voters = found._replace(asked=found.asked + block.start)
                sample_weights, targets = self._voting(voters, held, own)
                weights = rule.weigh(
                    voters.distances, voters.places * sample_weights, voters.bandwidths
                )
                yield Neighbours(voters, weights, targets, baselines[found.asked])

    def outputs(self, values: Floats, held: HeldOut | None = None) -> tuple[Floats, Floats]:
        """Return each query's outputs, and its distance to the nearest stored row."""
        outputs, nearest = np.empty((len(values), self.width)), np.empty(len(values))
        for neighbours in self.neighbours(values, held):
            outputs[neighbours.voters.asked] = self.tally(neighbours)
            nearest[neighbours.voters.asked] = neighbours.voters.distances[:, 0]
        return outputs, nearest

    def predictions(self, values: Floats) -> Floats:
        """Return only the class numbers or the values, which unlike all probabilities are few."""
        predictions = np.empty(len(values))
        for neighbours in self.neighbours(values):
            predictions[neighbours.voters.asked] = self.decide(self.tally(neighbours))
        return predictions

    def tally(self, neighbours: Neighbours) -> Floats:
        """Return each query's outputs."""
        raise NotImplementedError

    def decide(self, outputs: Floats) -> Any:
        """Return each query's class number, or its value."""
        raise NotImplementedError

    def _by_part(self, held: HeldOut) -> list[Floats]:
        return [held.by_part(self.row_weights)]

    def _voting(self, voters: Voters, held: HeldOut | None, own: Any) -> tuple[Floats, Any]:
        """Return the sample weight of each unique row's voting rows, and any mean target."""
        sample_weights = self.sample_weights[voters.uniques]
        if held is None:
            return sample_weights, None
        inside = held.take(voters.asked).within_group(own[0], voters.uniques)
        return np.maximum(sample_weights - inside, 1e-12 * sample_weights), None


class ClassVote(Vote):
    """Outputs are each class's probability. Targets are class numbers from 0."""

    def __init__(
        self, training_set: TrainingSet, rule: Rule, targets: Longs, sample_weights: Floats
    ) -> None:
        super().__init__(training_set, rule, targets, sample_weights)
        self.width, self.targets = int(targets.max()) + 1, targets[training_set.firsts]

    def prior_shares(self, neighbours: Neighbours) -> Floats:
        """Return the share of each query's vote that all classes get equally."""
        counts = np.maximum(neighbours.voters.counts, 1)
        return self.rule.prior_share((neighbours.weights**2 / counts).sum(axis=1))

    def tally(self, neighbours: Neighbours) -> Floats:
        prior = self.prior_shares(neighbours)[:, None]
        ballots = voting.from_weights(neighbours.voters.uniques, neighbours.weights)
        votes = voting.tally(ballots, self.targets, self.width)
        # Rounded, so that classes which tie but for the order of a sum do tie.
        return votes.round(14) * (1 - prior) + prior / self.width

    def decide(self, outputs: Floats) -> Longs:
        return outputs.argmax(axis=1)


class ValueVote(Vote):
    """Outputs are the weighted mean of the adjusted targets, and their local spread."""

    width = 2

    def __init__(
        self, training_set: TrainingSet, rule: Rule, targets: Floats, sample_weights: Floats
    ) -> None:
        super().__init__(training_set, rule, targets, sample_weights)
        self.lows = training_set.by_unique(targets, np.minimum)
        self.highs = training_set.by_unique(targets, np.maximum)
        self.range = float(targets.min()), float(targets.max())
        # Sums start from each unique row's lowest target, so that equal targets stay exact.
        self._above = targets - self.lows[training_set.uniques_by_row()]
        self._sums = training_set.by_unique(self._above * sample_weights)
        squares = training_set.by_unique(self._above**2 * sample_weights) / self.sample_weights
        self.variances = np.maximum(squares - (self._sums / self.sample_weights) ** 2, 0)

    def shifts(self, neighbours: Neighbours) -> Floats:
        """Return how far to move each unique row's targets, all within the stored range."""
        uniques = neighbours.voters.uniques
        gaps = neighbours.baselines[:, None] - self.training_set.baseline[uniques]
        shifts = self.rule.shifts(neighbours.targets, gaps)
        low, high = self.range
        return np.clip(shifts, low - self.lows[uniques], high - self.highs[uniques])

    def tally(self, neighbours: Neighbours) -> Floats:
        voters, weights = neighbours.voters, neighbours.weights
        adjusted = neighbours.targets + self.shifts(neighbours)
        predictions = np.clip((weights * adjusted).sum(axis=1), *self.range)
        gaps = (adjusted - predictions[:, None]) ** 2 + self.variances[voters.uniques]
        return np.column_stack([predictions, local_spread(weights, gaps, voters.counts)])

    def decide(self, outputs: Floats) -> Floats:
        return outputs[:, 0].copy()

    def _by_part(self, held: HeldOut) -> list[Floats]:
        return [*super()._by_part(held), held.by_part(self._above * self.row_weights)]

    def _voting(self, voters: Voters, held: HeldOut | None, own: Any) -> tuple[Floats, Any]:
        sample_weights, _ = super()._voting(voters, held, own)
        sums = self._sums[voters.uniques]
        if held is not None:
            sums = sums - held.take(voters.asked).within_group(own[1], voters.uniques)
        return sample_weights, self.lows[voters.uniques] + sums / sample_weights


def make_vote(
    values: Floats,
    encoder: Encoder,
    rule: Rule,
    targets: Any,
    sample_weights: Floats,
    n_jobs: int | None,
    device: str,
) -> Vote:
    """Index the rows for a vote on their targets, which are class numbers or floats."""
    classifying = targets.dtype.kind == "i"
    labels = targets if classifying else np.zeros(len(values), np.int64)
    kind = ClassVote if classifying else ValueVote
    return kind(TrainingSet(values, encoder, labels, n_jobs, device), rule, targets, sample_weights)
