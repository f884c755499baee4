"""`Imputer`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from nearkin.arrays import Longs, Mask
from nearkin.parameters import COUNT, one_of, store_parameters
from nearkin.table.base import TableModel
from nearkin.table.columns.kinds import Column, Number
from nearkin.table.frames import as_frame, listed
from nearkin.table.imputation import writing
from nearkin.table.imputation.column_models import Donors, Filler, gather_donors, learn_filler
from nearkin.table.inspection.voters import retrace
from nearkin.table.learning.plan import Choices
from nearkin.table.model.encoder_updates import Update
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.model.updates import positions_of
from nearkin.table.ordering import content_order
from nearkin.table.progress import Progress

_KEPT_VALUES = 1 << 21  # with more, over all columns, each one's index is dropped after use


class ImputerState(NamedTuple):
    """The two dicts, by column in use, fill up as columns are first needed."""

    table: StoredTable
    missing: Mask  # rows x columns in use
    turns: Longs  # each row's position in the order of their content
    fillers: dict[int, Filler]
    donors: dict[int, Donors]

    @classmethod
    def of(cls, table: StoredTable, fillers: dict[int, Filler]) -> "ImputerState":
        pairs = zip(table.used, table.values.T, strict=True)
        missing = [column.missing(table.rows.frame[column.name], own) for column, own in pairs]
        turns = np.argsort(content_order(table.values).rows)
        return cls(table, np.array(missing).T, turns, fillers, {})


class Imputer(OneToOneFeatureMixin, TransformerMixin, TableModel[ImputerState]):
    """Fill the missing cells of a raw table from the most similar rows that have a value there.

    Each column learns its own distance. Types, order and observed cells stay as they were. Cells
    stay missing only in columns that `columns_` lists as ignored, such as identifiers.

    Parameters
    ----------
    n_neighbors : int or "auto", default "auto"
    columns, n_jobs, device
        As for `Classifier`.
    """

    n_neighbors: int | str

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
        """Store a copy of the table, and learn how to fill the columns that have missing values."""
        self._check_parameters(n_neighbors=COUNT | one_of("auto"))
        state = self._learn(self._first_rows(X))
        needy = np.flatnonzero(state.missing.any(axis=0) & ~state.missing.all(axis=0)).tolist()
        with Progress("Learning each column", len(needy)) as progress:
            for position in needy:
                self._filler(state, position)
                progress.advance(1)
        self._state = state
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Store more donors, and learn again if they call for it. If not yet fitted, fit."""
        return self._add_unlabelled(X)

    def transform(self, X: Any) -> Any:
        """Return a copy of the table, in the same library, with its missing values filled.

        Under `set_output`, its columns are those of `get_feature_names_out`, in that order.
        """
        state, (given, origin) = self._fitted(), as_frame(X)
        table = state.table
        frame, values = self._read(given if origin.library != "array" else X, table)
        result = frame.copy()
        with Progress("Filling each column", values.shape[1]) as progress:
            for position, column in enumerate(table.used):
                missing = column.missing(frame[column.name], values[:, position])
                if missing.any() and (known := ~state.missing[:, position]).any():
                    estimates = self._donors(state, position).estimates(values[missing])
                    stored = table.rows.frame[column.name][known], table.values[known, position]
                    cells = writing.cells_for(estimates, *stored, column)
                    result[column.name] = writing.filled(frame[column.name], missing, cells, column)
                progress.advance(1)
        result = origin.rows(result.set_axis(given.columns, axis=1))
        by_name = "array" not in (origin.library, table.rows.origin.library)
        return _with_columns(result, table.rows.frame) if by_name and self._is_renamed() else result

    def donors(self, X: Any, row: Any, column: Any) -> Any:
        """Name the stored rows behind one filled cell of `X`, given its row label and column.

        Returns a frame of `row`, `distance`, `weight` and `value`, nearest first. For numbers,
        `adjusted_value` allows for how the rows differ, and its weighted sum is the estimate.
        """
        state = self._fitted()
        table, names = state.table, [each.name for each in state.table.used]
        frame, values = self._read(X, table)
        asked = positions_of(frame.index, [row])
        if column not in names or state.missing[:, names.index(column)].all():
            raise ValueError(f"Column {column!r} is not one that gets filled: {listed(names)} are.")
        position = names.index(column)
        kind = table.used[position]
        if len(asked) > 1 or not kind.missing(frame[column], values[:, position])[asked]:
            raise ValueError(f"Row {row!r}, column {column!r} is not one missing cell.")
        donors = self._donors(state, position)
        (vote,) = retrace(donors.vote, donors.as_queries(values[asked]))
        cells = table.rows.frame[column].iloc[donors.rows[vote.positions]]
        found = {
            "row": cells.index.to_flat_index(),
            "distance": vote.distances,
            "weight": vote.weights / vote.weights.sum(),
            "value": cells.array,
        }
        if isinstance(kind, Number) and vote.adjusted_targets is not None:
            found["adjusted_value"] = vote.adjusted_targets
        return table.rows.origin.result(pd.DataFrame(found))

    def _is_renamed(self) -> bool:
        """Tell whether scikit-learn will put the training names on the output, by position."""
        own = getattr(self, "_sklearn_output_config", {})
        return bool(own.get("transform", get_config()["transform_output"]) != "default")

    def _filler(self, state: ImputerState, position: int) -> Filler:
        if position not in state.fillers:
            choices = Choices(self.n_neighbors, n_jobs=self.n_jobs)
            state.fillers[position] = learn_filler(
                state.table, state.missing, state.turns, position, choices
            )
        return state.fillers[position]

    def _donors(self, state: ImputerState, position: int) -> Donors:
        donors = state.donors.get(position)
        if donors is None:
            filler, table = self._filler(state, position), state.table
            donors = gather_donors(filler, table, state.missing, position, self.n_jobs, self.device)
            if table.values.size * (len(state.donors) + 1) < _KEPT_VALUES:
                state.donors[position] = donors
        return donors

    def _learn(self, rows: Rows, earlier: Sequence[Column] = ()) -> ImputerState:
        return ImputerState.of(self._unlabelled_table(rows, earlier, keep_constants=True), {})

    def _updated(self, update: Update) -> ImputerState:
        fillers = dict(self._state.fillers)
        return ImputerState.of(
            update.after, {at: each.after(update) for at, each in fillers.items()}
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the indexes, which are rebuilt when needed."""
        kept = dict(super().__getstate__())
        return kept | ({"_state": self._state._replace(donors={})} if "_state" in kept else {})


def _with_columns(result: Any, training: pd.DataFrame) -> Any:
    """Give a table exactly the training columns. One that it lacks is missing throughout."""
    if isinstance(result, pd.DataFrame):
        return result.reindex(columns=training.columns)
    wrapped = nw.from_native(result)
    absent = [nw.lit(None).alias(name) for name in training if name not in wrapped.columns]
    return wrapped.with_columns(absent).select(list(training)).to_native()
