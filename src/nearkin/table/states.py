"""What a fitted predictor holds, and the weighted voters that it finds for some rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.search.runtime.threads import spans
from nearkin.table.familiarity import Familiarity
from nearkin.table.learning.tuning import Tuned
from nearkin.table.memory import Memory, Voters
from nearkin.voting import Floats, Longs

_BLOCK_VALUES = 1 << 22


class Settings(NamedTuple):
    tuned: Tuned
    importances: Floats  # by column in use
    classes: Any = None  # in order


class State(NamedTuple):
    memory: Memory
    settings: Settings
    familiarity: Familiarity
    row_masses: Floats  # each row's weight, times its class's
    masses: Floats  # their sum for each entry
    targets: Any  # by entry, in the subclass's own form


class Assessment(NamedTuple):
    """All that one search tells about some rows."""

    state: State
    frame: pd.DataFrame
    values: Floats
    results: Floats  # each class's chance; or the prediction and the local spread
    nearest: Floats

    def unfamiliar(self) -> Any:
        return self.state.familiarity.flags(self.values, self.nearest)

    def reason(self, row: int) -> str:
        cells = self.frame.iloc[row : row + 1]
        return self.state.familiarity.reason(self.values[row], self.nearest[row], cells)


def ballots(
    state: State, values: Floats, own: Longs | None = None
) -> Iterator[tuple[Voters, Floats, Floats]]:
    """Yield some queries' voters, the weights of those entries, and the queries' guide.

    With `own`, the queries are the stored rows, in these entries, and do not vote.
    """
    rule, memory = state.settings.tuned.rule, state.memory
    for block in spans(len(values), _BLOCK_VALUES // memory.index.shape[1]):
        points, guide = memory.space.embed(values[block])
        for voters in memory.voters(points, rule.k, None if own is None else own[block]):
            asked, masses = voters.asked + block.start, state.masses[voters.entries]
            if own is not None:
                masses -= (voters.entries == own[asked, None]) * state.row_masses[asked, None]
            weights = rule.weigh(voters.distances, voters.places * masses, voters.bandwidths)
            yield voters._replace(asked=asked), weights, guide[voters.asked]


def empty_results(state: State, rows: int) -> Floats:
    return np.empty((rows, 2 if state.settings.classes is None else len(state.settings.classes)))


def class_numbers(classes: Any, targets: Any) -> Longs:
    return pd.Index(classes).get_indexer(targets)
