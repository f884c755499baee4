"""What every table model shares: reading its table, reporting on columns, growing and saving."""

import os
import threading
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin.parameters import COUNT, MAPPING, NONE, Rule, check_parameters, one_of
from nearkin.search.devices import check_device
from nearkin.search.runtime.threads import check_n_jobs
from nearkin.table import growing
from nearkin.table.columns import Column, read_columns
from nearkin.table.frames import as_frame
from nearkin.table.kinds import profile
from nearkin.table.memory import Rows, in_use
from nearkin.table.space import METRICS, Space
from nearkin.voting import Floats

_updating = threading.RLock()  # one update at a time, so that none is lost


class TableModel(BaseEstimator):
    """`_state` holds all that is fitted. It is replaced whole, so no query sees a mix."""

    columns: Any
    n_jobs: int | None
    device: str = "cpu"
    _state: Any  # a named tuple with `settings`, and a `memory` of rows, columns and values

    def remove(self, rows: Any) -> Self:
        """Forget the stored rows with these labels. What was learned from them stays."""
        with _updating:
            self._restock(growing.without(self._fitted().memory.rows, rows))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with all its stored rows, to one file for `nearkin.load`."""
        from nearkin.table.saving import save_model  # which imports every model

        save_model(self, self._fitted(), path)

    @property
    def columns_(self) -> Any:
        """A frame of what was done with each column: its `kind`, and a `note` that says why."""
        memory = self._fitted().memory
        lines = [(column.name, column.kind, column.note) for column in memory.columns]
        report = pd.DataFrame(lines, columns=["column", "kind", "note"])
        origin = memory.rows.origin
        return report.set_index("column") if origin.schema is None else origin.result(report)

    @property
    def n_samples_fit_(self) -> int:
        return len(self._fitted().memory.values)

    @property
    def n_features_in_(self) -> int:
        return len(self._fitted().memory.columns)

    @property
    def feature_names_in_(self) -> Any:
        names = [column.name for column in self._fitted().memory.columns]
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("The training table's columns had no names.")
        return np.array(names, object)

    def _fitted(self) -> Any:
        if "_state" not in vars(self):
            check_is_fitted(self)
        return self._state

    def _check_parameters(self, **rules: Rule) -> None:
        usual = {"columns": MAPPING | NONE, "metric": one_of(*METRICS), "n_neighbors": COUNT}
        check_parameters(self, **usual | rules)
        check_n_jobs(self.n_jobs)
        check_device(self.device)

    def _first_rows(self, X: Any) -> Rows:
        frame, origin = as_frame(X)
        if len(frame) == 0:
            raise ValueError("The table has no rows.")
        return Rows(frame.copy(), origin, None, np.ones(len(frame)), len(frame))

    def _profile(self, rows: Rows, *, keep_constants: bool = False) -> tuple[list[Column], Floats]:
        plain = rows.origin.library == "array"
        columns = profile(rows.frame, self.columns or {}, plain, keep_constants)
        return columns, read_columns(in_use(columns), rows.frame)

    def _aligned(self, X: Any, memory: Any) -> pd.DataFrame:
        """Return a table under the training names. Where either lacks names, order decides."""
        frame, origin = as_frame(X)
        names = memory.rows.frame.columns
        if "array" not in (origin.library, memory.rows.origin.library):
            return frame
        if frame.shape[1] != len(names):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{len(names)} features as input."
            )
        return frame.set_axis(names, axis=1)

    def _read(self, X: Any, memory: Any) -> tuple[pd.DataFrame, Floats]:
        frame = self._aligned(X, memory)
        return frame, read_columns(in_use(memory.columns), frame)

    def _more_rows(self, X: Any) -> Rows:
        frame = self._read(X, self._state.memory)[0]
        return self._first_rows(frame)

    def _add(self, more: Rows) -> Self:
        with _updating:
            self._restock(growing.joined(self._state.memory.rows, more))
        return self

    def _restock(self, rows: Rows) -> None:
        memory = self._state.memory
        columns = growing.with_levels_of(rows.frame, memory.columns)
        space = growing.relevelled(memory.space, memory.columns, columns)
        values = read_columns(in_use(columns), rows.frame)
        self._state = self._stocked(rows, columns, space, values, self._state.settings)

    def _stocked(
        self, rows: Rows, columns: list[Column], space: Space, values: Floats, settings: Any
    ) -> Any:
        """Return the state for these rows. `settings` is whatever else was fixed by `fit`."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
