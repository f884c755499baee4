"""What the models without a target share: the scaled distance, and each row as its own entry."""

from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.table.columns import Column
from nearkin.table.memory import Memory, Rows, in_use
from nearkin.table.model import TableModel
from nearkin.table.ordering import content_order
from nearkin.table.space import Space, scaled_space
from nearkin.voting import Floats


class State(NamedTuple):
    memory: Memory
    settings: Any = None
    derived: Any = None  # whatever the model works out from its rows


class Unlabelled(TableModel):
    metric: str

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store a copy of the table. `y` is ignored."""
        self._check_parameters()
        rows = self._first_rows(X)
        columns, values = self._profile(rows)
        used = in_use(columns)
        order, weights = content_order(values).columns, self._column_weights(columns)
        space = scaled_space(used, order, values, self.metric, weights, robust=True)
        self._state = self._stocked(rows, columns, space, values, None)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Store more rows, keeping the columns' scales. If not yet fitted, fit."""
        return self._add(self._more_rows(X)) if self.__sklearn_is_fitted__() else self.fit(X)

    def _column_weights(self, columns: list[Column]) -> Floats:
        return np.ones(len(in_use(columns)))

    def _stocked(
        self, rows: Rows, columns: list[Column], space: Space, values: Floats, settings: Any
    ) -> State:
        return State(Memory(rows, columns, space, values, None, self.n_jobs, self.device))
