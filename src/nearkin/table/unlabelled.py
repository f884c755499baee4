"""What the models without a target share: the scaled distance, with each row standing alone."""

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from nearkin.arrays import Floats
from nearkin.table.base import TableModel
from nearkin.table.columns.encoder import Encoder, scaled_encoder
from nearkin.table.columns.kinds import Column
from nearkin.table.model.encoder_updates import Update
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.model.training_set import TrainingSet
from nearkin.table.ordering import content_order

Derived = TypeVar("Derived")


class UnlabelledState(NamedTuple, Generic[Derived]):
    table: StoredTable
    training_set: TrainingSet
    derived: Derived  # whatever the model works out from its rows


class Unlabelled(TableModel[UnlabelledState[Derived]]):
    metric: str

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store a copy of the table. `y` is ignored."""
        self._check_parameters()
        self._state = self._learn(self._first_rows(X))
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Store more rows, and scale the columns anew if they call for it. If unfitted, fit."""
        return self._add_unlabelled(X)

    def _learn(self, rows: Rows, earlier: Sequence[Column] = ()) -> UnlabelledState[Derived]:
        table = self._unlabelled_table(rows, earlier)
        order, weights = content_order(table.values).columns, self._column_weights(table)
        encoder = scaled_encoder(table.used, order, table.values, self.metric, weights, robust=True)
        return self._built(table, encoder)

    def _updated(self, update: Update) -> UnlabelledState[Derived]:
        return self._built(update.after, update.applied_to(self._state.training_set.encoder))

    def _built(self, table: StoredTable, encoder: Encoder) -> UnlabelledState[Derived]:
        stored = TrainingSet(table.values, encoder, None, self.n_jobs, self.device)
        return UnlabelledState(table, stored, self._derive(table, stored))

    def _column_weights(self, table: StoredTable) -> Floats:
        return np.ones(len(table.used))

    def _derive(self, table: StoredTable, stored: TrainingSet) -> Derived:
        raise NotImplementedError
