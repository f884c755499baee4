"""`Lookalikes`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Floats, Mask
from nearkin.parameters import COUNT, MAPPING, NONE, Rule, number
from nearkin.search import Neighbors, leave_out, top_k_order
from nearkin.table.base import UnsupervisedModel
from nearkin.table.columns.encoder import scaled_encoder
from nearkin.table.columns.inference import category
from nearkin.table.columns.kinds import Column, Constant, UsedColumn
from nearkin.table.frames import listed
from nearkin.table.inspection.explanation import Explanation
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.model.updates import TableUpdate, positions_of
from nearkin.table.state import SearchState

_WEIGHT = number(lambda weight: 0 <= weight < 1e50, "from 0 up")  # so that no square overflows


@dataclass(eq=False, repr=False, kw_only=True)
class Lookalikes(UnsupervisedModel[SearchState]):
    """Find the rows of a raw table that are most like a new row, or a stored one.

    Parameters
    ----------
    weights : dict, optional
        By column name: how much a difference counts. The default is 1, and 0 leaves it out.
    metric : {"euclidean", "manhattan", "cosine"}, default "euclidean"
        How the scaled rows are compared.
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
    >>> homes = pd.DataFrame({"area": [50, 60, 70, 110], "town": ["Ayr", "Bath", "Ayr", "Bath"]})
    >>> finder = nearkin.Lookalikes(weights={"town": 0}).fit(homes)
    >>> finder.find(rows=[0], k=2)[0].neighbors.row.tolist()
    [1, 2]
    """

    weights: Mapping[Any, float] | None = None
    metric: str = "euclidean"

    def find(
        self, X: Any = None, k: int = 5, *, rows: Any = None, where: Any = None
    ) -> list[Explanation]:
        """Return each row's `k` lookalikes, or all that there are if fewer.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array, optional
            New rows. Without it, stored rows are asked about, each with itself left out.
        k : int, default 5
            How many to find for each row.
        rows : label, or list of labels, optional
            Which stored rows to ask about. By default, all.
        where : dict, array of bool, or callable, optional
            Which stored rows can be found: `{"in_stock": True, "size": ["S", "M"]}`; a mask; or a
            function from the stored table to a mask.

        Returns
        -------
        list of Explanation
            The `neighbors` of each give the labels and distances, and its `rows` the cells.

        Examples
        --------
        >>> import pandas as pd
        >>> import nearkin
        >>> homes = pd.DataFrame({"area": [50, 60, 70, 110, 120, 130]})
        >>> finder = nearkin.Lookalikes().fit(homes)
        >>> (found,) = finder.find(pd.DataFrame({"area": [80]}), k=2, where=homes.area > 100)
        >>> found.rows.area.tolist()
        [110, 120]
        """
        COUNT.check("k", k, "find")
        state = self._fitted()
        table, stored = state.table, state.training_set
        if X is not None and rows is not None:
            raise ValueError("Give new rows as X, or the labels of stored ones as rows; not both.")
        if X is None:
            labels = table.rows.frame.index
            own = np.arange(len(labels)) if rows is None else positions_of(labels, rows)
            frame, values = table.rows.frame.iloc[own], table.values[own]
        else:
            frame, values = self._read(X, table)
            own = np.full(len(values), -1)
        allowed = None if where is None else _allowed_rows(table.rows, where)[stored.first_rows]
        points = stored.encoder.encode(values).points
        width = min(k + 1, len(stored.index))
        distances, nearest = stored.index.query(points, width, allowed=allowed)
        positions = stored.first_rows[nearest]
        excluded = (nearest < 0) | (positions == own[:, None])
        distances, positions, excluded = leave_out(excluded, k, distances, positions, excluded)
        explanations = []
        for row, kept in enumerate(~excluded):
            order = top_k_order(distances[row, kept], positions[row, kept])
            found = Neighbors(distances[row, order], positions[row, order])
            explanations.append(state.explanation(frame, values, row, found))
        return explanations

    def _check_parameters(self, **rules: Rule) -> None:
        super()._check_parameters(weights=MAPPING | NONE)

    def _learn(self, rows: Rows, earlier: Sequence[Column] = ()) -> SearchState:
        table = self._table(rows, earlier)
        weights = self._column_weights(table)
        encoder = scaled_encoder(table.used, table.values, self.metric, None, weights, robust=True)
        return SearchState.of(table, encoder, self._hardware())

    def _updated(self, update: TableUpdate) -> SearchState:
        encoder = update.applied_to(self.state_.training_set.encoder)
        return SearchState.of(update.after, encoder, self._hardware())

    def _column_weights(self, table: StoredTable) -> Floats:
        given = self.weights or {}
        columns = {column.name: column for column in table.columns}
        for name, weight in given.items():
            _WEIGHT.check(f"weights[{name}]", weight, "Lookalikes")
            if name not in columns:
                raise ValueError(f"weights names {name!r}, which the table does not have.")
            if weight and not isinstance(columns[name], UsedColumn | Constant):
                raise ValueError(
                    f"weights names {name!r}, which is left out ({columns[name].note}). To use it, "
                    "give its kind in columns."
                )
        weights = np.array([given.get(column.name, 1.0) for column in table.used], float)
        if not weights.any():
            raise ValueError("Every column has weight 0, which leaves nothing to compare.")
        return weights


def _allowed_rows(rows: Rows, where: Any) -> Mask:
    frame = rows.frame
    if isinstance(where, Mapping):
        if absent := [name for name in where if name not in frame.columns]:
            raise ValueError(f"where names {listed(absent)}, which the table does not have.")
        matches = (_matches(frame[name], wanted) for name, wanted in where.items())
        return np.all([np.ones(len(frame), bool), *matches], axis=0)
    mask = where(rows.origin.rows(frame.copy())) if callable(where) else where
    if isinstance(mask, pd.Series) and not mask.index.equals(frame.index):
        raise ValueError("where has other row labels, or another order, than the stored table.")
    mask = pd.array(mask if isinstance(mask, pd.Series) else np.asarray(mask))
    if mask.dtype.kind != "b" or len(mask) != len(frame):
        raise ValueError(f"where must give True or False for each of the {len(frame):,} rows.")
    return mask.to_numpy(bool, na_value=False)


def _matches(cells: pd.Series, wanted: Any) -> Mask:
    """Match exactly, or if nothing does, without regard to case, spaces or type."""
    matched = np.zeros(len(cells), bool)
    for value in wanted if pd.api.types.is_list_like(wanted) else [wanted]:
        equal = cells.isin([value]).to_numpy(bool)
        if not equal.any():
            equal = category(cells.name, pd.Series([value])).locate(cells) == 0
        matched |= equal
    return matched
