"""What every table model shares: reading its table, reporting on columns, growing and saving."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from nearkin.arrays import Array, Floats
from nearkin.devices import check_device
from nearkin.files.archive import write_archive
from nearkin.parallel import ForkSafeLock
from nearkin.parameters import COUNT, MAPPING, NONE, Rule, check_parameters, one_of
from nearkin.table.columns.encoder import METRICS
from nearkin.table.columns.kinds import Column
from nearkin.table.columns.selection import choose_columns
from nearkin.table.frames import as_frame
from nearkin.table.model import updates
from nearkin.table.model.grouping import is_incomplete, without_unused_groups
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.model.training_file import TrainingFile
from nearkin.table.model.training_set import Hardware
from nearkin.table.model.updates import TableUpdate
from nearkin.table.serialization import pack_model
from nearkin.table.state import FittedState
from nearkin.threads import check_n_jobs

# Outside the models, which hold only plain values. A lock keeps any update from being lost.
_update_locks: WeakKeyDictionary[BaseEstimator, ForkSafeLock] = WeakKeyDictionary()

State = TypeVar("State", bound=FittedState)


@dataclass(eq=False, repr=False, kw_only=True)
class _TableParameters(BaseEstimator):
    """Models are dataclasses, whose constructors only assign, as scikit-learn's contract asks."""

    columns: Mapping[Any, Any] | None = None
    n_jobs: int | None = None
    device: str = "cpu"


class TableModel(_TableParameters, Generic[State]):
    """The base of the five table models. `state.py` describes `state_`."""

    state_: State
    source_: TrainingFile | None = None  # set by the command line
    class_weight: Any = None  # only a classifier takes it

    def remove(self, rows: Any) -> Self:
        """Forget the stored rows with these labels.

        Their cells leave the model. The weights that were learned with their help stay.

        Parameters
        ----------
        rows : label, or list of labels
            As in the training table's index; or without one, positions counted from 0.

        Returns
        -------
        self
            The model.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Classifier(3).fit(homes, ["flat"] * 3 + ["house"] * 3)
        >>> model.remove([0, 5]).n_samples_fit_
        4
        """
        with self._updating():
            before = self._fitted().table
            gone = np.zeros(len(before.values), bool)
            gone[updates.positions_of(before.rows.frame.index, rows)] = True
            after = updates.reread(before, updates.without_rows(before.rows, gone))
            self.state_ = self._updated(TableUpdate(before, after, before.values[gone]))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with all its stored rows, to one file for `nearkin.load`.

        Parameters
        ----------
        path : str or path
            The file to write. Any file there is replaced atomically.

        Examples
        --------
        >>> import tempfile
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> model = nearkin.Classifier(3).fit(homes, ["flat"] * 3 + ["house"] * 3)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/homes.nearkin")
        ...     nearkin.load(f"{folder}/homes.nearkin").n_samples_fit_
        6
        """
        # A user's subclass is saved as the model that it extends.
        ours = next(kind for kind in type(self).mro() if kind.__module__.startswith("nearkin."))
        contents = pack_model(ours.__name__, self.get_params(), self._fitted(), self.source_)
        write_archive(path, contents)

    @property
    def columns_(self) -> Any:
        """A frame of what was done with each column: its `kind`, and a `note` that says why."""
        table = self._fitted().table
        records = [(column.name, column.kind, column.note) for column in table.columns]
        report = pd.DataFrame(records, columns=["column", "kind", "note"])
        origin = table.rows.origin
        return report.set_index("column") if origin.schema is None else origin.result(report)

    @property
    def n_samples_fit_(self) -> int:
        """How many rows are stored."""
        return len(self._fitted().table.values)

    @property
    def n_features_in_(self) -> int:
        """How many columns the training table had, ignored ones included."""
        return len(self._fitted().table.columns)

    @property
    def feature_names_in_(self) -> Array:
        """The training table's column names, if they are all strings."""
        names = [column.name for column in self._fitted().table.columns]
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("The training table's columns had no names.")
        return np.array(names, object)

    def _fitted(self) -> State:
        if not self.__sklearn_is_fitted__():  # asked first, as scikit-learn's check is slow
            check_is_fitted(self)
        return self.state_

    def _hardware(self) -> Hardware:
        return Hardware(self.n_jobs, self.device)

    def _updating(self) -> ForkSafeLock:
        return _update_locks.setdefault(self, ForkSafeLock())

    def _check_parameters(self, **rules: Rule) -> None:
        usual = {"columns": MAPPING | NONE, "metric": one_of(*METRICS), "n_neighbors": COUNT}
        check_parameters(self, **usual | rules)
        check_n_jobs(self.n_jobs)
        check_device(self.device)

    def _read(self, X: Any, table: StoredTable) -> tuple[pd.DataFrame, Floats]:
        """Return rows under the training names, and their values. Without names, order decides."""
        frame, origin = as_frame(X)
        if origin.is_array or table.rows.origin.is_array:
            if frame.shape[1] != len(table.columns):
                raise ValueError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{len(table.columns)} features as input."
                )
            frame = frame.set_axis(table.rows.frame.columns, axis=1)
        return frame, table.read(frame)

    def _partial_fit(self, X: Any, *labels: Any) -> Self:
        """Store more rows, and learn again if they call for it. The arguments are `fit`'s."""
        with self._updating():
            if not self.__sklearn_is_fitted__():
                return self.fit(X, *labels)
            before = self.state_.table
            frame, _ = self._read(X, before)
            stored, added = self._stored_and_added(before.rows, Rows.of(frame), *labels)
            after = updates.reread(before, updates.with_rows(stored, added))
            if repeated := updates.count_repeated(after, len(added.frame)):
                warnings.warn(
                    f"{repeated:,} of the {len(added.frame):,} added rows repeat stored rows. Each "
                    "now counts once more; remove them if that was not meant.",
                    stacklevel=3,
                )
            new_groups = stored.groups is not before.rows.groups  # first named in this call
            new_times = stored.times is not before.rows.times
            if new_groups or new_times or updates.calls_for_relearning(after):
                if not is_incomplete(after.rows.groups):
                    rows = after.rows._replace(learned=len(after.values))
                    self.state_ = self._learn(rows, after.columns)
                    return self
                warnings.warn(
                    "The added rows call for learning again, but the model does not know the "
                    "groups of all its rows, so it keeps what it learned. Fit it again on the "
                    "whole table.",
                    stacklevel=3,
                )
            self.state_ = self._updated(TableUpdate(before, after, removed=before.values[:0]))
        return self

    def _stored_and_added(self, stored: Rows, added: Rows, *labels: Any) -> tuple[Rows, Rows]:
        """Give both sets of rows whatever else `partial_fit` was told."""
        return stored, added

    def _learn(self, rows: Rows, earlier: Sequence[Column] = ()) -> State:
        """Return the state that is learned from these rows. `earlier` is from before they grew."""
        raise NotImplementedError

    def _updated(self, update: TableUpdate) -> State:
        """Return the state after rows were added or removed, with what was learned kept."""
        raise NotImplementedError

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "state_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class UnsupervisedModel(TableModel[State]):
    """The base of the table models that take no target."""

    def fit(self, X: Any, y: None = None) -> Self:
        """Store a copy of the table, and scale its columns.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            The rows, as they are: with numbers, text, dates and missing values.
        y : None
            Ignored. A scikit-learn pipeline passes it.

        Returns
        -------
        self
            The model.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> nearkin.Lookalikes().fit(homes).columns_.kind.to_dict()
        {'area': 'number'}
        """
        self._check_parameters()
        self.state_ = self._learn(Rows.of(X))
        return self

    def partial_fit(self, X: Any, y: None = None) -> Self:
        """Store more rows, and learn again if they call for it. If not yet fitted, fit.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.
        y : None
            Ignored. A scikit-learn pipeline passes it.

        Returns
        -------
        self
            The model.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> nearkin.Lookalikes().fit(homes[:5]).partial_fit(homes[5:]).n_samples_fit_
        6
        """
        return self._partial_fit(X)

    def _table(self, rows: Rows, earlier: Sequence[Column], constants: bool = False) -> StoredTable:
        """Decide what each column is. Those of one value are used only with `constants`."""
        asked = self.columns or {}
        columns, values = choose_columns(
            rows.frame,
            asked,
            keep_all=rows.origin.is_array,
            keep_constants=constants,
            earlier=earlier,
        )
        return StoredTable(rows, without_unused_groups(columns, used=()), values)
