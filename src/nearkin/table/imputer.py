"""`Imputer`. `imputation/column_models.py` describes the method."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from nearkin.parameters import COUNT, one_of
from nearkin.table.base import UnsupervisedModel
from nearkin.table.columns.kinds import Column, Number
from nearkin.table.frames import as_frame, listed
from nearkin.table.imputation import writing
from nearkin.table.learning.folds import LearningOptions
from nearkin.table.model.rows import Rows
from nearkin.table.model.updates import TableUpdate, positions_of
from nearkin.table.model.vote import votes_by_row
from nearkin.table.progress import Progress
from nearkin.table.state import ImputerState


@dataclass(eq=False, repr=False)
class Imputer(OneToOneFeatureMixin, TransformerMixin, UnsupervisedModel[ImputerState]):
    """Fill the missing cells of a raw table from the most similar rows that have a value there.

    Each column learns its own distance. Types, order and observed cells stay as they were. Cells
    stay missing only in columns that were empty, or that `columns_` lists as ignored.

    Parameters
    ----------
    n_neighbors : int or "auto", default "auto"
        How many donor rows vote on a cell. "auto" chooses that for each column.
    columns : dict, optional
        Overrules what is done with a column: "number", "category", "date", "latitude" with
        "longitude", "groups", "ignored", or a list of its levels in order.
    n_jobs : int, optional
        Threads to use. The default is every core that the process is allowed.
    device : str, default "cpu"
        "cuda" searches on a GPU, with the same answers.

    Examples
    --------
    >>> import pandas as pd
    >>> import nearkin
    >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
    >>> homes["kind"] = ["flat", None, "flat", "house", "house", "house"]
    >>> nearkin.Imputer().fit_transform(homes).kind.tolist()
    ['flat', 'flat', 'flat', 'house', 'house', 'house']
    """

    n_neighbors: int | str = "auto"

    def fit(self, X: Any, y: None = None) -> Self:
        """Store a copy of the table, and learn how to fill the columns that have missing values.

        Any other column is learned when it is first needed.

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
        >>> homes["kind"] = ["flat", None, "flat", "house", "house", "house"]
        >>> nearkin.Imputer().fit(homes).columns_.kind.to_dict()
        {'area': 'number', 'kind': 'category'}
        """
        self._check_parameters(n_neighbors=COUNT | one_of("auto"))
        state = self._learn(Rows.of(X))
        fillable = np.flatnonzero(state.missing.any(axis=0) & ~state.missing.all(axis=0)).tolist()
        with Progress("Learning each column", len(fillable)) as progress:
            for position in fillable:
                state.model(position, self._options())
                progress.advance(1)
        self.state_ = state
        return self

    def transform(self, X: Any) -> Any:
        """Return a copy of the table with its missing values filled.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.

        Returns
        -------
        table
            In the library of `X`. Under `set_output`, its columns are those of
            `get_feature_names_out`, in that order.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> homes["kind"] = ["flat", None, "flat", "house", "house", "house"]
        >>> imputer = nearkin.Imputer().fit(homes)
        >>> imputer.transform(pd.DataFrame({"area": [125], "kind": [None]})).kind.tolist()
        ['house']
        """
        state = self._fitted()
        table = state.table
        given, origin = as_frame(X)
        frame, values = self._read(X if origin.is_array else given, table)
        result = frame.copy()
        with Progress("Filling each column", values.shape[1]) as progress:
            for position, column in enumerate(table.used):
                missing = column.missing(frame[column.name], values[:, position])
                if missing.any() and (known := ~state.missing[:, position]).any():
                    donors = state.donors(position, self._options(), self._hardware())
                    stored = table.rows.frame[column.name][known], table.values[known, position]
                    cells = writing.cells_for(donors.estimates(values, missing), *stored, column)
                    result[column.name] = writing.filled(frame[column.name], missing, cells, column)
                progress.advance(1)
        result = origin.rows(result.set_axis(given.columns, axis=1))
        by_name = not (origin.is_array or table.rows.origin.is_array)
        return _with_columns(result, table.rows.frame) if by_name and self._is_renamed() else result

    def donors(self, X: Any, row: Hashable, column: Hashable) -> Any:
        """Name the stored rows behind one filled cell.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            Rows with the training table's columns.
        row, column : label
            Those of a missing cell in `X`.

        Returns
        -------
        frame
            `row`, `distance`, `weight` and `value`, nearest first. For numbers, `adjusted_value`
            allows for how the rows differ, and its weighted sum is the estimate.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> homes["kind"] = ["flat", None, "flat", "house", "house", "house"]
        >>> nearkin.Imputer(2).fit(homes).donors(homes, 1, "kind").value.tolist()
        ['flat', 'flat']
        """
        state = self._fitted()
        table = state.table
        names = [each.name for each in table.used]
        frame, values = self._read(X, table)
        asked = positions_of(frame.index, [row])
        if column not in names or state.missing[:, names.index(column)].all():
            raise ValueError(f"Column {column!r} is not one that gets filled: {listed(names)} are.")
        position = names.index(column)
        kind = table.used[position]
        if len(asked) > 1 or not kind.missing(frame[column], values[:, position])[asked]:
            raise ValueError(f"Row {row!r}, column {column!r} is not one missing cell.")
        donors = state.donors(position, self._options(), self._hardware())
        (vote,) = votes_by_row(donors.vote, donors.prepared(values, asked))
        cells = table.rows.frame[column].iloc[donors.rows[vote.rows]]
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

    def _options(self) -> LearningOptions:
        return LearningOptions(self.n_neighbors, n_jobs=self.n_jobs)

    def _learn(self, rows: Rows, earlier: Sequence[Column] = ()) -> ImputerState:
        return ImputerState(self._table(rows, earlier, constants=True), {})

    def _updated(self, update: TableUpdate) -> ImputerState:
        models = self.state_.models.copy()  # which another thread's `transform` may be adding to
        return ImputerState(update.after, {at: each.after(update) for at, each in models.items()})


def _with_columns(result: Any, training: pd.DataFrame) -> Any:
    """Give a table exactly the training columns. One that it lacks is missing throughout."""
    if isinstance(result, pd.DataFrame):
        return result.reindex(columns=training.columns)
    wrapped = nw.from_native(result)
    absent = [nw.lit(None).alias(name) for name in training if name not in wrapped.columns]
    return wrapped.with_columns(absent).select(list(training)).to_native()
