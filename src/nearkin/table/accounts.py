"""Retrace a prediction from its voting entries to the user's own rows."""

from collections.abc import Callable
from typing import Any

from nearkin.search.collecting.ordering import rank_parts
from nearkin.table.explanations import Explanation
from nearkin.table.states import Assessment, ballots


def explanations_of(assessed: Assessment, account: Callable[..., Any]) -> list[Explanation]:
    """`account` gives the fields that depend on the task."""
    state, memory = assessed.state, assessed.state.memory
    explanations: dict[int, Explanation] = {}
    for voters, weights, guide in ballots(state, assessed.values):
        for line, row in enumerate(voters.asked.tolist()):
            voting = voters.places[line] > 0
            entries = voters.entries[line, voting]
            positions, places = memory.members_of(entries)
            distances = voters.distances[line, voting][places]
            order = rank_parts(distances[None], positions[None], len(positions))[0]
            positions, places = positions[order], places[order]
            per_mass = weights[line, voting] / state.masses[entries]
            votes = {
                "weight": per_mass[places] * state.row_masses[positions],
                "target": memory.rows.targets[positions],
            }
            explanations[row] = Explanation(
                memory,
                assessed.frame.iloc[row : row + 1].copy(),
                assessed.values[row],
                positions,
                distances[order],
                unfamiliar=assessed.reason(row),
                **account(state, assessed.results[row], votes, entries[places], guide[line]),
            )
    return [explanations[row] for row in range(len(explanations))]
