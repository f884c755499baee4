"""`OutlierDetector`: the mean distance to the nearest rows [1], or the local outlier factor [2].

[1] Angiulli and Pizzuti (2002), "Fast outlier detection in high dimensional spaces", PKDD.
[2] Breunig, Kriegel, Ng and Sander (2000), "LOF: identifying density-based local outliers", SIGMOD.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import OutlierMixin

from nearkin.arrays import Floats, Longs
from nearkin.neighbors.lof import Density
from nearkin.parameters import Rule, one_of
from nearkin.search import Index, Neighbors, leave_out_own_rows
from nearkin.table.base import UnsupervisedModel
from nearkin.table.columns.encoder import Encoder, scaled_encoder
from nearkin.table.columns.kinds import Column
from nearkin.table.inspection.explanation import Explanation
from nearkin.table.inspection.novelty import ConstantColumns
from nearkin.table.model.rows import Rows, StoredTable
from nearkin.table.model.training_set import Hardware, TrainingSet
from nearkin.table.model.updates import TableUpdate
from nearkin.table.ordering import EqualRows
from nearkin.table.state import SearchState

_FENCE = 3.0  # interquartile ranges below the lower quartile: Tukey's "far out"
_LEAST_ODD = 1.5  # times the usual score, or an even table would have a fence that flags anything
_CHANGED = 2.0  # times the offset, for a change in a constant column, so that it is always flagged


class OutlierState(SearchState):
    """The stored rows, their scores, and the scale on which new rows are scored."""

    def __init__(self, table: StoredTable, encoder: Encoder, model: "OutlierDetector") -> None:
        if len(table.values) < 2:
            raise ValueError("Outliers need at least 2 rows to compare, but there is 1 sample.")
        stored = TrainingSet(table.values, encoder, None, Hardware(model.n_jobs, model.device))
        super().__init__(table, stored)
        varies = np.fmin.reduce(table.values) < np.fmax.reduce(table.values)
        unvaried = [table.used[position].name for position in np.flatnonzero(~varies)]
        self.constants = ConstantColumns(table, also=unvaried)  # an array's are all in use
        self.k = min(model.n_neighbors, len(table.values) // 2)
        found = stored.index.query(None, self.k)
        mean_distances = _nonzero_mean_distances(stored, found)
        self.usual_distance = float(np.median(mean_distances))
        self.density = Density.of(stored.index, found) if model.method == "local" else None
        scores = self.score(found)
        self.scores = scores[np.argsort(stored.first_rows)]
        if isinstance(model.contamination, str):
            usual = scores if self.density else -mean_distances / self.usual_distance
            low, high = np.quantile(usual, [0.25, 0.75])
            self.offset = float(min(low - _FENCE * (high - low), -_LEAST_ODD))
        else:
            self.offset = float(np.quantile(scores, model.contamination))

    def score(self, found: Neighbors) -> Floats:
        if self.density is None:
            return -found.distances.mean(axis=1) / self.usual_distance
        return -self.density.factors(found)

    def search(
        self, frame: pd.DataFrame, values: Floats, *, stored_rows: bool
    ) -> tuple[Neighbors, dict[Any, Floats]]:
        """Return each row's neighbours, and what a change in each constant column adds to them.

        A stored row leaves itself out, and a new row one stored row that it matches exactly.
        """
        stored = self.training_set
        distances, rows = stored.index.query(stored.encoder.encode(values).points, self.k + 1)
        if stored_rows:
            own = np.argsort(stored.first_rows)
        else:
            own = np.where(distances[:, 0] == 0, rows[:, 0], -1)
        distances, rows = leave_out_own_rows(own, distances, rows)
        added = {}
        for name, changed in self.constants.changes(frame).items():
            usual: Any = self.usual_distance
            if self.density:
                usual = self.density.mean_reachabilities[rows].max(axis=1)
            added[name] = np.where(changed, _CHANGED * max(-self.offset, _LEAST_ODD) * usual, 0)
        return Neighbors(distances + np.reshape(sum(added.values()), (-1, 1)), rows), added


@dataclass(eq=False, repr=False)
class OutlierDetector(OutlierMixin, UnsupervisedModel[OutlierState]):
    """Score how odd each row of a raw table is, and name the columns that make it so.

    Parameters
    ----------
    n_neighbors : int, default 20
        How many neighbours a row is compared with; at most half of the rows are.
    method : {"distance", "local"}, default "distance"
        "distance" is the mean distance to the neighbours, over that of a usual row. "local" is
        the local outlier factor, which compares a row with its own neighbours instead.
    contamination : "auto" or float, default "auto"
        The share of stored rows to flag. "auto" flags scores beyond Tukey's far fence.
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
    >>> import nearkin
    >>> nearkin.OutlierDetector(2).fit_predict([[1], [2], [3], [4], [5], [6], [7], [50]]).tolist()
    [1, 1, 1, 1, 1, 1, 1, -1]
    """

    n_neighbors: int = 20
    _: KW_ONLY
    method: str = "distance"
    contamination: str | float = "auto"
    metric: str = "euclidean"

    @property
    def scores_(self) -> Floats:
        """Each stored row's score against the others: about -1 if ordinary, and lower if odd."""
        return self._fitted().scores.copy()

    @property
    def offset_(self) -> float:
        """The score below which a row is flagged."""
        return self._fitted().offset

    def score_samples(self, X: Any = None) -> Floats:
        """Score rows. A stored row is never its own neighbour.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array, optional
            New rows. By default, the stored ones.

        Returns
        -------
        ndarray of shape (rows,)
            About -1 for an ordinary row, and lower for an odd one.

        Examples
        --------
        >>> import nearkin
        >>> detector = nearkin.OutlierDetector(2).fit([[1], [2], [3], [4], [5], [6], [7], [50]])
        >>> detector.score_samples([[4], [20]]).round(1).tolist()
        [-1.0, -13.5]
        """
        return self._score(self._fitted(), X)

    def decision_function(self, X: Any = None) -> Floats:
        """Return `score_samples` less `offset_`.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array, optional
            New rows. By default, the stored ones.

        Returns
        -------
        ndarray of shape (rows,)
            Negative for outliers.
        """
        state = self._fitted()
        return self._score(state, X) - state.offset

    def predict(self, X: Any = None) -> Longs:
        """Flag the outliers.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array, optional
            New rows. By default, the stored ones.

        Returns
        -------
        ndarray of shape (rows,)
            -1 for each outlier, and 1 for the rest.

        Examples
        --------
        >>> import nearkin
        >>> detector = nearkin.OutlierDetector(2).fit([[1], [2], [3], [4], [5], [6], [7], [50]])
        >>> detector.predict([[4], [20]]).tolist()
        [1, -1]
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any = None) -> list[Explanation]:
        """Return each row's score and neighbours.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array, optional
            New rows. By default, the stored ones.

        Returns
        -------
        list of Explanation
            The `prediction` of each is the score, and its `differences` rank the odd columns.

        Examples
        --------
        >>> import nearkin
        >>> detector = nearkin.OutlierDetector(2).fit([[1], [2], [3], [4], [5], [6], [7], [50]])
        >>> detector.explain([[20]])[0].rows.tolist()
        [[7], [6]]
        """
        state = self._fitted()
        table = state.table
        frame, values = (table.rows.frame, table.values) if X is None else self._read(X, table)
        found, added = state.search(frame, values, stored_rows=X is None)
        explanations = []
        for row, score in enumerate(state.score(found).tolist()):
            verdict = "An outlier" if score < state.offset else "Not an outlier"
            details = {
                "headline": f"{verdict}: score {score:.3g}; rows below {state.offset:.3g} are.",
                "added_distances": {name: by_row[row] for name, by_row in added.items()},
                "prediction": score,
            }
            own = Neighbors(found.distances[row], state.training_set.first_rows[found.indices[row]])
            explanations.append(state.explanation(frame, values, row, own, **details))
        return explanations

    def _score(self, state: OutlierState, X: Any) -> Floats:
        if X is None:
            return state.scores.copy()
        found, _ = state.search(*self._read(X, state.table), stored_rows=False)
        return state.score(found)

    def _check_parameters(self, **rules: Rule) -> None:
        super()._check_parameters(method=one_of("distance", "local"))

    def _learn(self, rows: Rows, earlier: Sequence[Column] = ()) -> OutlierState:
        table = self._table(rows, earlier)
        encoder = scaled_encoder(table.used, table.values, self.metric, robust=True)
        return OutlierState(table, encoder, self)

    def _updated(self, update: TableUpdate) -> OutlierState:
        return OutlierState(update.after, update.applied_to(self.state_.training_set.encoder), self)


def _nonzero_mean_distances(stored: TrainingSet, found: Neighbors) -> Floats:
    """Return each row's mean distance to its neighbours, as a measure of what is usual.

    Where all of those are equal to it, that is 0 and measures nothing. The distance to the nearest
    different row stands in, up to one standard deviation, since that row may be the outlier.
    """
    means = found.distances.mean(axis=1)
    if means.all():
        return means
    values = stored.values[stored.first_rows]
    equal = EqualRows.of(list(values.T))
    gaps = np.ones(len(equal.sizes()))
    if len(gaps) > 1:
        points = stored.encoder.encode(values[equal.firsts()]).points
        index = Index(points, stored.encoder.metric, n_jobs=stored.index.n_jobs)
        gaps = index.query(None, 1).distances[:, 0]
    return np.where(means > 0, means, np.where((gaps > 0) & (gaps < 1), gaps, 1)[equal.numbers()])
