"""Retrace a vote from its unique rows to the user's own rows."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.search import top_k_order
from nearkin.table.model.vote import ClassVote, ValueVote, Vote


class Retraced(NamedTuple):
    """One query's vote, by stored row, nearest first."""

    positions: Longs
    distances: Floats
    weights: Floats  # with the prior, they sum to 1
    prior: float  # the share that all classes get equally; 0 for a value
    adjusted_targets: Floats | None  # for a value
    outputs: Floats


def retrace(vote: Vote, values: Floats) -> list[Retraced]:
    stored, found = vote.training_set, dict[int, Retraced]()
    for neighbours in vote.neighbours(values):
        voters, outputs = neighbours.voters, vote.tally(neighbours)
        priors = np.zeros(len(outputs))
        shifts: Any = vote.shifts(neighbours) if isinstance(vote, ValueVote) else None
        if isinstance(vote, ClassVote):
            priors = vote.prior_shares(neighbours)
        for line, query in enumerate(voters.asked.tolist()):
            voting = np.flatnonzero(voters.places[line] > 0)
            positions, owners = stored.members_of(voters.uniques[line, voting])
            distances = voters.distances[line, voting[owners]]
            order = top_k_order(distances, positions)
            positions, ranks = positions[order], voting[owners[order]]
            within = vote.row_weights[positions] / vote.sample_weights[voters.uniques[line, ranks]]
            adjusted = None
            if isinstance(vote, ValueVote):
                adjusted = np.clip(vote.row_targets[positions] + shifts[line, ranks], *vote.range)
            weights = neighbours.weights[line, ranks] * within * (1 - priors[line])
            found[query] = Retraced(
                positions, distances[order], weights, priors[line], adjusted, outputs[line]
            )
    return [found[query] for query in range(len(found))]
