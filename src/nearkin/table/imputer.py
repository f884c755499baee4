"""`Imputer`."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from nearkin.parameters import COUNT, one_of, store_parameters
from nearkin.table import fillers, growing
from nearkin.table.accounts import explanations_of
from nearkin.table.columns import Column, read_columns
from nearkin.table.fillers import Filler
from nearkin.table.frames import as_frame, listed
from nearkin.table.memory import Rows, in_use
from nearkin.table.model import TableModel
from nearkin.table.ordering import content_order
from nearkin.table.predictor import Predictor
from nearkin.table.progress import Progress
from nearkin.voting import Floats

_KEPT_VALUES = 1 << 21  # with more, over all columns, each one's index is dropped after use


class _Stock(NamedTuple):
    rows: Rows
    columns: list[Column]
    values: Floats
    holes: Any
    turns: Any  # each row's place in the order of their content


class State(NamedTuple):
    """The two dicts, by column in use, fill up as columns are first needed."""

    memory: _Stock
    settings: dict[int, Filler]
    models: dict[int, Predictor]


class Imputer(OneToOneFeatureMixin, TransformerMixin, TableModel):
    """Fill the holes in a raw table from the most similar rows that have a value there.

    Each column learns its own distance. Types, order and observed cells stay as they were. Holes
    remain only in columns that `columns_` lists as ignored, such as identifiers and empty ones.

    Parameters
    ----------
    n_neighbors : int or "auto", default "auto"
    columns, n_jobs, device
        As for `Classifier`.
    """

    def __init__(
        self,
        n_neighbors: int | str = "auto",
        *,
        columns: Mapping[Any, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store a copy of the table, and learn how to fill the columns that have holes."""
        self._check_parameters(n_neighbors=COUNT | one_of("auto"))
        rows = self._first_rows(X)
        columns, values = self._profile(rows, keep_constants=True)
        state = self._stocked(rows, columns, None, values, {})
        holes = state.memory.holes
        needy = np.flatnonzero(holes.any(axis=0) & ~holes.all(axis=0)).tolist()
        with Progress("Learning each column", len(needy)) as progress:
            for place in needy:
                self._filler(state, place)
                progress.advance(1)
        self._state = state
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Store more donors, keeping what was learned. If not yet fitted, fit."""
        return self._add(self._more_rows(X)) if self.__sklearn_is_fitted__() else self.fit(X)

    def transform(self, X: Any) -> Any:
        """Return a copy of the table, in the same library, with its holes filled."""
        state, (given, origin) = self._fitted(), as_frame(X)
        stock, frame = state.memory, self._aligned(X, state.memory)
        values, result = read_columns(in_use(stock.columns), frame), frame.copy()
        with Progress("Filling each column", values.shape[1]) as progress:
            for place, column in enumerate(in_use(stock.columns)):
                holes = fillers.holes_of(column, frame[column.name], values[:, place])
                if holes.any() and (known := ~stock.holes[:, place]).any():
                    model, asked = self._asking(state, place, values[holes])
                    stored = stock.rows.frame[column.name][known], stock.values[known, place]
                    cells = fillers.cells_for(model._answers(asked), *stored, column)
                    result[column.name] = fillers.filled(frame[column.name], holes, cells)
                    del model
                progress.advance(1)
        return origin.rows(result.set_axis(given.columns, axis=1))

    def donors(self, X: Any, row: Any, column: Any) -> Any:
        """Name the stored rows behind one filled cell of `X`, given its row label and column.

        Returns a frame of `row`, `distance`, `weight` and `value`, nearest first. For numbers,
        `adjusted_value` allows for how the rows differ, and its weighted sum is the estimate.
        """
        state = self._fitted()
        frame, values = self._read(X, state.memory)
        names, position = (
            [c.name for c in in_use(state.memory.columns)],
            growing.positions_of(frame.index, [row]),
        )
        if column not in names or state.memory.holes[:, names.index(column)].all():
            raise ValueError(f"Column {column!r} is not one that gets filled: {listed(names)} are.")
        place = names.index(column)
        kind = in_use(state.memory.columns)[place]
        if (
            len(position) > 1
            or not fillers.holes_of(kind, frame[column], values[:, place])[position]
        ):
            raise ValueError(f"Row {row!r}, column {column!r} is not one missing cell.")
        model, asked = self._asking(state, place, values[position])
        assessed = model._assess_values(model._state, frame.iloc[position], asked)
        (why,) = explanations_of(assessed, model._account)
        found = why._neighbors().rename(
            columns={"target": "value", "adjusted_target": "adjusted_value"}
        )
        found["weight"] /= found.weight.sum()
        found["value"] = model._state.memory.rows.frame[column].iloc[why._positions].array
        if kind.kind != "number":
            found = found.drop(columns="adjusted_value", errors="ignore")
        return state.memory.rows.origin.result(found)

    def _filler(self, state: State, place: int) -> Filler:
        if place not in state.settings:
            _, columns, values, holes, turns = state.memory
            state.settings[place] = fillers.learn_filler(
                in_use(columns), values, holes, turns, place, self
            )
        return state.settings[place]

    def _asking(self, state: State, place: int, values: Floats) -> tuple[Predictor, Floats]:
        """Return the column's predictor, and the rows as it takes them."""
        filler, stock = self._filler(state, place), state.memory
        model = state.models.get(place)
        if model is None:
            model = fillers.stocked_model(filler, *stock[:4], place, self)
            if stock.values.size * (len(state.models) + 1) < _KEPT_VALUES:
                state.models[place] = model
        return model, fillers.prepare(values.copy(), filler.completer, place)

    def _restock(self, rows: Rows) -> None:
        before = self._state.memory.columns
        columns = growing.with_levels_of(rows.frame, before)
        learned = {
            place: filler._replace(space=growing.relevelled(filler.space, before, columns))
            for place, filler in dict(self._state.settings).items()
        }
        values = read_columns(in_use(columns), rows.frame)
        self._state = self._stocked(rows, columns, None, values, learned)

    def _stocked(
        self, rows: Rows, columns: list[Column], space: Any, values: Floats, settings: Any
    ) -> State:
        pairs = zip(in_use(columns), values.T, strict=True)
        holes = [fillers.holes_of(column, rows.frame[column.name], own) for column, own in pairs]
        turns = np.argsort(content_order(values).rows)
        return State(_Stock(rows, columns, values, np.array(holes).T, turns), settings, {})

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the indexes, which are rebuilt when needed."""
        kept = dict(super().__getstate__())
        return kept | ({"_state": self._state._replace(models={})} if "_state" in kept else {})
