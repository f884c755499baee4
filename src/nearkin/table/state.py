"""All that a fitted table model holds. An update builds a new state, so no query sees a mix.

The models keep theirs as `state_`. That is how the command line, the explorer, evaluation and the
model file get at a model's insides; it is no part of the public API.
"""

from typing import Any, Self

import numpy as np
import pandas as pd

from nearkin.arrays import Array, Floats, Mask
from nearkin.search import Neighbors
from nearkin.table.columns.encoder import Encoder
from nearkin.table.imputation.column_models import ColumnModel, Donors, learn_column
from nearkin.table.inspection.audit import USUAL_K, audit_rows
from nearkin.table.inspection.explanation import Explanation
from nearkin.table.inspection.importances import column_importances
from nearkin.table.inspection.novelty import Novelty
from nearkin.table.learning.folds import LearningOptions
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.training_set import Hardware, TrainingSet
from nearkin.table.model.vote import make_vote
from nearkin.table.model.vote_rule import Tuning
from nearkin.table.ordering import content_order

_KEPT_VALUES = 1 << 21  # with more, over all columns, an imputer drops each index after use


class FittedState:
    def __init__(self, table: StoredTable) -> None:
        self.table = table


class SearchState(FittedState):
    """Stored rows with one distance between them."""

    def __init__(self, table: StoredTable, training_set: TrainingSet) -> None:
        super().__init__(table)
        self.training_set = training_set

    @classmethod
    def of(cls, table: StoredTable, encoder: Encoder, on: Hardware) -> Self:
        return cls(table, TrainingSet(table.values, encoder, None, on))

    def explanation(
        self, frame: pd.DataFrame, values: Floats, row: int, found: Neighbors, **details: Any
    ) -> Explanation:
        """Explain one of some rows, given the positions of the stored rows that were `found`."""
        query = frame.iloc[row : row + 1].copy(), values[row]
        encoder = self.training_set.encoder
        return Explanation(self.table, encoder, *query, found.indices, found.distances, **details)


class PredictorState(SearchState):
    """The rows of a classifier or regressor, indexed under a learned distance and vote."""

    def __init__(
        self, table: StoredTable, encoder: Encoder, tuning: Tuning, weights: Floats, on: Hardware
    ) -> None:
        targets = table.rows.coded_targets()
        self.vote = make_vote(table.values, encoder, tuning.rule, targets, weights, on)
        super().__init__(table, self.vote.training_set)
        self.tuning = tuning
        self.classes = table.rows.classes()
        self.novelty = Novelty(table, self.training_set)
        self._importances: Floats | None = None

    def importances(self) -> Floats:
        """Return those of the columns in use. They are slow to measure, so they are kept."""
        if self._importances is None:
            self._importances = column_importances(self.table, self.vote)
        return self._importances

    def audit(self, k: int = USUAL_K, test: tuple[Floats, Array] | None = None) -> pd.DataFrame:
        return audit_rows(self.table, self.vote, self.tuning.calibration.least_spread, k, test)


class ImputerState(FittedState):
    """A model and an index for each column in use, each made when it is first needed."""

    def __init__(self, table: StoredTable, models: dict[int, ColumnModel]) -> None:
        super().__init__(table)
        self.models = models
        columns = zip(table.used, table.values.T, strict=True)
        missing = [column.missing(table.rows.frame[column.name], own) for column, own in columns]
        self.missing: Mask = np.array(missing).T
        self._ranks = np.argsort(content_order(table.values).rows)
        self._donors: dict[int, Donors] = {}

    def model(self, column: int, options: LearningOptions) -> ColumnModel:
        if column not in self.models:
            model = learn_column(self.table, self.missing, self._ranks, column, options)
            self.models[column] = model
        return self.models[column]

    def donors(self, column: int, options: LearningOptions, on: Hardware) -> Donors:
        donors = self._donors.get(column)
        if donors is None:
            model = self.model(column, options)
            donors = Donors(model, self.table, self.missing, column, on)
            if self.table.values.size * (len(self._donors) + 1) < _KEPT_VALUES:
                self._donors[column] = donors
        return donors

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the indexes, which are rebuilt when needed."""
        return self.__dict__ | {"_donors": {}}
