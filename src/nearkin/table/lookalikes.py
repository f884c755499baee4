"""`Lookalikes`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nearkin.arrays import Floats
from nearkin.parameters import COUNT, MAPPING, NONE, Rule, number, store_parameters
from nearkin.search import top_k_order
from nearkin.table.columns.inference import category
from nearkin.table.columns.kinds import Constant, UsedColumn
from nearkin.table.frames import listed
from nearkin.table.inspection.explanation import Explanation
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.model.training_set import TrainingSet
from nearkin.table.model.updates import positions_of
from nearkin.table.unlabelled import Unlabelled


class Lookalikes(Unlabelled[None]):
    """Find the rows of a raw table that are most like a new row, or a stored one.

    Parameters
    ----------
    weights : dict, optional
        By column name: how much a difference counts. The default is 1, and 0 leaves it out.
    metric : {"euclidean", "manhattan", "cosine"}, default "euclidean"
    columns, n_jobs, device
        As for `Classifier`.
    """

    weights: Any

    def __init__(
        self,
        *,
        weights: Mapping[Any, float] | None = None,
        metric: str = "euclidean",
        columns: Mapping[Any, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    def find(
        self, X: Any = None, k: int = 5, *, rows: Any = None, where: Any = None
    ) -> list[Explanation]:
        """Return each row's `k` lookalikes, or all that there are if fewer.

        Parameters
        ----------
        X : table, optional
            New rows. Without it, stored rows are asked about, each with itself left out.
        k : int, default 5
        rows : a label or several, optional
            Which stored rows to ask about. By default, all.
        where : dict, boolean array or callable, optional
            Which stored rows can be found: `{"in_stock": True, "size": ["S", "M"]}`; a mask; or a
            function from the stored table to a mask.
        """
        COUNT.check("k", k, "find")
        table, stored, _ = self._fitted()
        if X is not None and rows is not None:
            raise ValueError("Give new rows as X, or the labels of stored ones as rows; not both.")
        frame, values = table.rows.frame, table.values
        if X is None:
            own = np.arange(len(values)) if rows is None else positions_of(frame.index, rows)
            frame, values = frame.iloc[own], values[own]
        else:
            frame, values = self._read(X, table)
            own = np.full(len(values), -1)
        allowed = None if where is None else _mask(table.rows, where)[stored.members]
        width = min(k + 1, len(stored.index))
        distances, nearest = stored.index.query(
            stored.encoder.embed(values)[0], width, allowed=allowed
        )
        positions = np.where(nearest < 0, -1, stored.members[nearest])
        explanations = []
        for row, (near, found) in enumerate(zip(distances, positions, strict=True)):
            kept = np.flatnonzero((found >= 0) & (found != own[row]))[:k]
            kept = kept[top_k_order(near[kept], found[kept], k)]
            query = frame.iloc[row : row + 1].copy()
            explanations.append(
                Explanation(table, stored.encoder, query, values[row], found[kept], near[kept])
            )
        return explanations

    def _check_parameters(self, **rules: Rule) -> None:
        super()._check_parameters(weights=MAPPING | NONE)

    def _derive(self, table: StoredTable, stored: TrainingSet) -> None:
        return None

    def _column_weights(self, table: StoredTable) -> Floats:
        given, kinds = self.weights or {}, {column.name: column for column in table.columns}
        for name, weight in given.items():
            number(lambda w: 0 <= w < 1e50, "from 0 up").check(
                f"weights[{name}]", weight, "Lookalikes"
            )
            if name not in kinds:
                raise ValueError(f"weights names {name!r}, which the table does not have.")
            if weight and not isinstance(kinds[name], UsedColumn | Constant):
                raise ValueError(
                    f"weights names {name!r}, which is left out ({kinds[name].note}). To use it, "
                    "give its kind in columns."
                )
        weights = np.array([given.get(column.name, 1.0) for column in table.used], float)
        if not weights.any():
            raise ValueError("Every column has weight 0, which leaves nothing to compare.")
        return weights


def _mask(rows: Rows, where: Any) -> Any:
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


def _matches(cells: pd.Series, wanted: Any) -> Any:
    """Match exactly, or if nothing does, without regard to case, spaces or type."""
    matched = np.zeros(len(cells), bool)
    for value in wanted if pd.api.types.is_list_like(wanted) else [wanted]:
        equal = cells.isin([value]).to_numpy(bool)
        if not equal.any():
            equal = category(cells.name, pd.Series([value])).locate(cells) == 0
        matched |= equal
    return matched
