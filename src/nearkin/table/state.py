"""What a fitted predictor holds, and what one search tells it about some rows."""

from typing import Any, NamedTuple

import pandas as pd

from nearkin.arrays import Floats, Mask
from nearkin.table.inspection.novelty import Novelty
from nearkin.table.learning.tuning import Tuned
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.training_set import TrainingSet
from nearkin.table.model.vote import Vote


class State(NamedTuple):
    table: StoredTable
    vote: Vote
    tuned: Tuned
    novelty: Novelty
    classes: Any  # in order, or None for regression
    measured: dict[str, Floats]  # what is slow to measure, once it has been asked for

    @property
    def training_set(self) -> TrainingSet:
        return self.vote.training_set


class Assessment(NamedTuple):
    state: State
    frame: pd.DataFrame
    values: Floats
    outputs: Floats  # each class's probability; or the prediction and the local spread
    nearest: Floats

    def unfamiliar(self) -> Mask:
        return self.state.novelty.flags(self.frame, self.values, self.nearest)

    def reason(self, row: int) -> str:
        cells = self.frame.iloc[row : row + 1]
        return self.state.novelty.reason(cells, self.values[row], self.nearest[row])
