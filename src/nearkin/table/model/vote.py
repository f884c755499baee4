"""From queries to their probabilities or values: search the training set, and apply the rule."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin import voting
from nearkin.arrays import Array, Floats, Longs
from nearkin.parallel import block_slices
from nearkin.search import top_k_order
from nearkin.table.columns.encoder import Encoder
from nearkin.table.model.training_set import Hardware, HeldOut, TrainingSet, Voters
from nearkin.table.model.vote_rule import VoteRule, local_spread, weighted_mean
from nearkin.table.ordering import are_classes

_BLOCK_VALUES = 1 << 22  # coordinates of the queries that are encoded at once: at most 32 MB


class WeightedVoters(NamedTuple):
    voters: Voters
    weights: Floats  # they sum to 1 for each query
    means: list[Floats]  # of each `averaged` amount, over each unique row's rows that vote
    baselines: Floats  # of the queries

    def squared_weights(self) -> Floats:
        return (self.weights**2 / np.maximum(self.voters.counts, 1)).sum(axis=1)


class VoteResult(NamedTuple):
    outputs: Floats  # by query: each class's probability; or the prediction and the local spread
    nearest: Floats  # by query: the distance to the nearest stored row


class Vote:
    """The stored rows with their targets, and the rule that weighs them.

    The rows' sample `weights`, and any amounts to be `averaged` under them, are summed within each
    unique row. Holding a group out subtracts its part of each sum.
    """

    width: int  # of each query's outputs

    def __init__(
        self, stored: TrainingSet, rule: VoteRule, targets: Array, weights: Floats, *averaged: Array
    ) -> None:
        self.training_set = stored
        self.rule = rule
        self.targets = targets
        self._amounts = [weights, *(amounts * weights for amounts in averaged)]
        self._sums = [stored.uniques.reduce(amounts) for amounts in self._amounts]

    def __call__(self, values: Floats, held_out: HeldOut | None = None) -> VoteResult:
        result = VoteResult(np.empty((len(values), self.width)), np.empty(len(values)))
        for batch in self.search(values, held_out):
            result.outputs[batch.voters.queries] = self.tally(batch)
            result.nearest[batch.voters.queries] = batch.voters.distances[:, 0]
        return result

    def predict(self, values: Floats) -> Floats:
        """Return only the class numbers or the values, without holding all the probabilities."""
        predictions = np.empty(len(values))
        for batch in self.search(values):
            predictions[batch.voters.queries] = self.decide(self.tally(batch))
        return predictions

    def search(self, values: Floats, held_out: HeldOut | None = None) -> Iterator[WeightedVoters]:
        """Find and weigh the queries' voters, and yield them in batches, in no set order."""
        stored = self.training_set
        by_part = [np.bincount(held_out.parts, each) for each in self._amounts] if held_out else []
        for block in block_slices(len(values), _BLOCK_VALUES // stored.index.shape[1]):
            points, baselines = stored.encoder.encode(values[block])
            for found in stored.voters(points, self.rule.k, held_out and held_out.take(block)):
                voters = found._replace(queries=found.queries + block.start)
                totals, *sums = (each[voters.uniques] for each in self._sums)
                if held_out:
                    own = held_out.take(voters.queries)
                    own_totals, *own_sums = (own.within_group(x, voters.uniques) for x in by_part)
                    totals = np.maximum(totals - own_totals, 1e-12 * totals)
                    sums = list(map(np.subtract, sums, own_sums))
                sample_weights = voters.memberships * totals
                weights = self.rule.weigh(voters.distances, sample_weights, voters.bandwidths)
                means = [each / totals for each in sums]
                yield WeightedVoters(voters, weights, means, baselines[found.queries])

    def row_shares(self, rows: Longs, uniques: Longs) -> Floats:
        """Return each row's share of the sample weight of its unique row."""
        return self._amounts[0][rows] / self._sums[0][uniques]

    def tally(self, batch: WeightedVoters) -> Floats:
        """Return each query's outputs."""
        raise NotImplementedError

    def decide(self, outputs: Floats) -> Array:
        """Return each query's class number, or its value."""
        raise NotImplementedError


class ClassVote(Vote):
    """Outputs are each class's probability. Targets are class numbers from 0."""

    def __init__(
        self, stored: TrainingSet, rule: VoteRule, targets: Longs, weights: Floats
    ) -> None:
        super().__init__(stored, rule, targets, weights)
        self.width = int(targets.max()) + 1
        self._unique_classes = targets[stored.first_rows]

    def tally(self, batch: WeightedVoters) -> Floats:
        weighed = voting.from_weights(batch.voters.uniques, batch.weights)
        # Rounded, so that classes which tie but for the order of a sum do tie.
        votes = voting.tally(weighed, self._unique_classes, self.width).round(14)
        return self.rule.probabilities(votes, self.width, batch.squared_weights())

    def decide(self, outputs: Floats) -> Longs:
        return outputs.argmax(axis=1)


class ValueVote(Vote):
    """Outputs are the weighted mean of the adjusted targets, and their local spread.

    What is averaged within a unique row is the excess over its lowest target, so that equal
    targets stay exact.
    """

    width = 2

    def __init__(
        self, stored: TrainingSet, rule: VoteRule, targets: Floats, weights: Floats
    ) -> None:
        self.range = float(targets.min()), float(targets.max())
        self._lows = stored.uniques.reduce(targets, np.minimum)
        self._highs = stored.uniques.reduce(targets, np.maximum)
        excess = targets - self._lows[stored.uniques.numbers()]
        super().__init__(stored, rule, targets, weights, excess)
        totals, excess_sums = self._sums
        squares = stored.uniques.reduce(excess**2 * weights) / totals
        self._variances = np.maximum(squares - (excess_sums / totals) ** 2, 0)

    def targets_and_shifts(self, batch: WeightedVoters) -> tuple[Floats, Floats]:
        """Return each unique row's mean target, and how far to move its targets."""
        uniques = batch.voters.uniques
        (excess,) = batch.means
        targets = self._lows[uniques] + excess
        gaps = batch.baselines[:, None] - self.training_set.baselines[uniques]
        low, high = self.range
        room = low - self._lows[uniques], high - self._highs[uniques]
        return targets, self.rule.shifts(targets, gaps, *room)

    def tally(self, batch: WeightedVoters) -> Floats:
        adjusted = np.add(*self.targets_and_shifts(batch))
        predictions = np.clip(weighted_mean(batch.weights, adjusted), *self.range)
        errors = (adjusted - predictions[:, None]) ** 2 + self._variances[batch.voters.uniques]
        spreads = local_spread(batch.weights, errors, batch.voters.counts)
        return np.column_stack([predictions, spreads])

    def decide(self, outputs: Floats) -> Floats:
        return outputs[:, 0].copy()


def make_vote(
    values: Floats, encoder: Encoder, rule: VoteRule, targets: Array, weights: Floats, on: Hardware
) -> Vote:
    """Index the rows for a vote on their targets, which are class numbers or floats."""
    labels = targets if are_classes(targets) else np.zeros(len(values), np.int64)
    kind = ClassVote if are_classes(targets) else ValueVote
    return kind(TrainingSet(values, encoder, labels, on), rule, targets, weights)


class RowVotes(NamedTuple):
    """One query's vote, by stored row, nearest first."""

    rows: Longs
    distances: Floats
    weights: Floats  # with the prior, they sum to 1
    prior: float  # the share that all classes get equally; 0 for a value
    adjusted_targets: Floats | None  # for a value
    outputs: Floats


def votes_by_row(vote: Vote, values: Floats) -> list[RowVotes]:
    """Trace each query's vote from the unique rows back to the user's own rows."""
    traced = {}
    for batch in vote.search(values):
        voters = batch.voters
        outputs = vote.tally(batch)
        if isinstance(vote, ValueVote):
            priors = np.zeros(len(outputs))
            _, shifts = vote.targets_and_shifts(batch)
        else:
            priors = vote.rule.prior_shares(batch.squared_weights())
        for at, query in enumerate(voters.queries.tolist()):
            ranks = np.flatnonzero(voters.memberships[at] > 0)
            rows, owners = vote.training_set.rows_of(voters.uniques[at, ranks])
            order = top_k_order(voters.distances[at, ranks[owners]], rows)
            rows = rows[order]
            cells = at, ranks[owners[order]]  # where each row's unique row is in the batch
            shares = vote.row_shares(rows, voters.uniques[cells])
            weights = batch.weights[cells] * shares * (1 - priors[at])
            adjusted = None
            if isinstance(vote, ValueVote):
                adjusted = np.clip(vote.targets[rows] + shifts[cells], *vote.range)
            distances = voters.distances[cells]
            traced[query] = RowVotes(rows, distances, weights, priors[at], adjusted, outputs[at])
    return [traced[query] for query in range(len(values))]
