"""What every table model shares: reading its table, reporting on columns, growing and saving."""

import os
import warnings
from collections.abc import Sequence
from typing import Any, Generic, Protocol, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin.arrays import Floats
from nearkin.devices import check_device
from nearkin.parallel import ForkSafeLock, check_n_jobs
from nearkin.parameters import COUNT, MAPPING, NONE, Rule, check_parameters, one_of
from nearkin.table.columns.encoder import METRICS
from nearkin.table.columns.kinds import Column, read_columns
from nearkin.table.columns.selection import choose_columns
from nearkin.table.frames import as_frame
from nearkin.table.model import updates
from nearkin.table.model.encoder_updates import Update
from nearkin.table.model.grouping import is_incomplete, without_unused_groups
from nearkin.table.model.rows import Rows, StoredTable

# Outside the models, which hold only plain values. A lock keeps any update from being lost.
_update_locks: WeakKeyDictionary[Any, ForkSafeLock] = WeakKeyDictionary()


class _HasTable(Protocol):
    @property
    def table(self) -> StoredTable: ...


Fitted = TypeVar("Fitted", bound=_HasTable)


class TableModel(BaseEstimator, Generic[Fitted]):
    """`_state` holds all that is fitted. It is replaced whole, so no query sees a mix."""

    columns: Any
    n_jobs: int | None
    device: str = "cpu"
    _state: Fitted

    def remove(self, rows: Any) -> Self:
        """Forget the stored rows with these labels.

        Their cells leave the model. The weights that were learned with their help stay.
        """
        with self._updating():
            before = self._fitted().table
            gone = np.zeros(len(before.values), bool)
            gone[updates.positions_of(before.rows.frame.index, rows)] = True
            after = updates.reread(before, updates.without(before.rows, gone))
            self._state = self._updated(Update(before, after, before.values[gone]))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with all its stored rows, to one file for `nearkin.load`."""
        from nearkin.table.serialization import save_model  # which imports every model

        save_model(self, path)

    @property
    def columns_(self) -> Any:
        """A frame of what was done with each column: its `kind`, and a `note` that says why."""
        table = self._fitted().table
        lines = [(column.name, column.kind, column.note) for column in table.columns]
        report = pd.DataFrame(lines, columns=["column", "kind", "note"])
        origin = table.rows.origin
        return report.set_index("column") if origin.schema is None else origin.result(report)

    @property
    def n_samples_fit_(self) -> int:
        return len(self._fitted().table.values)

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted().table.columns)

    @property
    def feature_names_in_(self) -> Any:
        names = [column.name for column in self._fitted().table.columns]
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("The training table's columns had no names.")
        return np.array(names, object)

    def _fitted(self) -> Fitted:
        if "_state" not in vars(self):
            check_is_fitted(self)
        return self._state

    def _updating(self) -> ForkSafeLock:
        return _update_locks.setdefault(self, ForkSafeLock())

    def _check_parameters(self, **rules: Rule) -> None:
        usual = {"columns": MAPPING | NONE, "metric": one_of(*METRICS), "n_neighbors": COUNT}
        check_parameters(self, **usual | rules)
        check_n_jobs(self.n_jobs)
        check_device(self.device)

    def _first_rows(self, X: Any) -> Rows:
        frame, origin = as_frame(X)
        if len(frame) == 0:
            raise ValueError("The table has no rows.")
        return Rows(frame.copy(), origin, np.ones(len(frame)), len(frame), len(frame))

    def _unlabelled_table(
        self, rows: Rows, earlier: Sequence[Column], *, keep_constants: bool = False
    ) -> StoredTable:
        columns, values = choose_columns(
            rows.frame,
            self.columns or {},
            plain=rows.origin.library == "array",
            keep_constants=keep_constants,
            earlier=earlier,
        )
        return StoredTable(rows, without_unused_groups(columns, used=()), values)

    def _aligned(self, X: Any, table: StoredTable) -> pd.DataFrame:
        """Return a table under the training names. Where either lacks names, order decides."""
        frame, origin = as_frame(X)
        names = table.rows.frame.columns
        if "array" not in (origin.library, table.rows.origin.library):
            return frame
        if frame.shape[1] != len(names):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(names)} features as input."
            )
        return frame.set_axis(names, axis=1)

    def _read(self, X: Any, table: StoredTable) -> tuple[pd.DataFrame, Floats]:
        frame = self._aligned(X, table)
        return frame, read_columns(table.used, frame)

    def _more_rows(self, X: Any) -> Rows:
        return self._first_rows(self._read(X, self._state.table)[0])

    def _add_unlabelled(self, X: Any) -> Self:
        with self._updating():
            if not self.__sklearn_is_fitted__():
                return self.fit(X)
            return self._add(self._state.table, self._more_rows(X))

    def _add(self, before: StoredTable, more: Rows, *, relearn: bool = False) -> Self:
        """Store more rows, and learn again if they call for it. The caller holds the lock."""
        after = updates.reread(before, updates.joined(before.rows, more))
        targets, added = self._targets(after.rows), len(more.frame)
        if repeated := updates.count_repeated(after, targets, added):
            warnings.warn(
                f"{repeated:,} of the {added:,} added rows repeat stored rows. Each now counts "
                "once more; remove them if that was not meant.",
                stacklevel=4,
            )
        relearn = relearn or updates.calls_for_relearning(after, targets)
        if relearn and is_incomplete(after.rows.groups):
            relearn = False
            warnings.warn(
                "The added rows call for learning again, but the model does not know the groups "
                "of all its rows, so it keeps what it learned. Fit it again on the whole table.",
                stacklevel=4,
            )
        if relearn:
            self._state = self._learn(after.rows._replace(learned=len(after.values)), after.columns)
        else:
            self._state = self._updated(Update(before, after, before.values[:0]))
        return self

    def _targets(self, rows: Rows) -> Any:
        """Return the targets as class numbers or floats, if the model has any."""
        return None

    def _learn(self, rows: Rows, earlier: Sequence[Column] = ()) -> Fitted:
        """Return the state that is learned from these rows. `earlier` is from before they grew."""
        raise NotImplementedError

    def _updated(self, update: Update) -> Fitted:
        """Return the state after rows were added or removed, with what was learned kept."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
