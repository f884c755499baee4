"""`OutlierDetector`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import OutlierMixin

from nearkin.arrays import Floats, Longs
from nearkin.neighbors.density import Density
from nearkin.parameters import Rule, one_of, store_parameters
from nearkin.search import Index, Neighbors
from nearkin.table.columns.constants import Constants
from nearkin.table.columns.kinds import Constant
from nearkin.table.inspection.explanation import Explanation
from nearkin.table.model.rows import StoredTable
from nearkin.table.model.training_set import TrainingSet
from nearkin.table.ordering import number_equal
from nearkin.table.unlabelled import Unlabelled, UnlabelledState

_FENCE = 3.0  # quartile ranges beyond the odder quartile: Tukey's "far out"
_LEAST_ODD = 1.5  # times the usual score
_CHANGED = 2.0  # a change in a constant column scores at least this many times the offset


class _Scorer(NamedTuple):
    k: int
    density: Density | None
    usual_distance: float
    constants: Constants
    stored: Floats  # the scores, by row
    offset: float

    def of(self, found: Neighbors) -> Floats:
        if self.density is None:
            return -found.distances.mean(axis=1) / self.usual_distance
        return -self.density.factors(found)

    def surcharges(self, found: Neighbors) -> Floats:
        """Return the distance that a change in a constant column adds, for each query."""
        usual = np.full(len(found.distances), self.usual_distance)
        if self.density is not None:
            usual = self.density.spacings[found.indices].max(axis=1)
        return _CHANGED * max(-self.offset, _LEAST_ODD) * usual


class _Searched(NamedTuple):
    frame: pd.DataFrame
    values: Floats
    found: Neighbors
    surcharges: dict[Any, Floats]  # by constant column, for each row; `found` includes them


class OutlierDetector(OutlierMixin, Unlabelled[_Scorer]):
    """Score how odd each row of a raw table is, and name the columns that make it so.

    Parameters
    ----------
    n_neighbors : int, default 20
    method : {"distance", "local"}, default "distance"
        "distance" is the mean distance to the neighbours, over that of a usual row. "local" is
        the local outlier factor, which compares a row with its own neighbours instead.
    contamination : "auto" or float, default "auto"
        The share of stored rows to flag. "auto" flags scores beyond Tukey's far fence.
    metric : {"euclidean", "manhattan", "cosine"}, default "euclidean"
    columns, n_jobs, device
        As for `Classifier`.
    """

    n_neighbors: int
    method: str
    contamination: Any

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        method: str = "distance",
        contamination: str | float = "auto",
        metric: str = "euclidean",
        columns: Mapping[Any, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    @property
    def scores_(self) -> Floats:
        """Each stored row's score against the others: about -1 if ordinary, and lower if odd."""
        return self._fitted().derived.stored.copy()

    @property
    def offset_(self) -> float:
        """Rows that score below this are flagged."""
        return self._fitted().derived.offset

    def score_samples(self, X: Any = None) -> Floats:
        """Score new rows, or without `X` the stored ones. A stored row never vouches for itself."""
        return self._score(self._fitted(), X)

    def decision_function(self, X: Any = None) -> Floats:
        """Return `score_samples` less `offset_`, which is negative for outliers."""
        state = self._fitted()
        return self._score(state, X) - state.derived.offset

    def predict(self, X: Any = None) -> Longs:
        """Return -1 for each outlier, and 1 for the rest."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any = None) -> list[Explanation]:
        """Return each row's score and neighbours. Its `differences` rank the odd columns."""
        state = self._fitted()
        table, stored, scorer = state
        frame, values, found, surcharges = self._search(state, X)
        explanations = []
        for row, score in enumerate(scorer.of(found).tolist()):
            verdict = "An outlier" if score < scorer.offset else "Not an outlier"
            explanations.append(
                Explanation(
                    table,
                    stored.encoder,
                    frame.iloc[row : row + 1].copy(),
                    values[row],
                    stored.members[found.indices[row]],
                    found.distances[row],
                    _headline=f"{verdict}: score {score:.3g}; rows below {scorer.offset:.3g} are.",
                    _surcharges={name: each[row] for name, each in surcharges.items()},
                    prediction=score,
                )
            )
        return explanations

    def _score(self, state: UnlabelledState[_Scorer], X: Any) -> Floats:
        scorer = state.derived
        return scorer.stored.copy() if X is None else scorer.of(self._search(state, X).found)

    def _search(self, state: UnlabelledState[_Scorer], X: Any) -> _Searched:
        table, stored, scorer = state
        frame, values = (table.rows.frame, table.values) if X is None else self._read(X, table)
        own = np.argsort(stored.members) if X is None else None
        found = _neighbours(stored, values, scorer.k, own)
        surcharges = {
            name: np.where(changed, scorer.surcharges(found), 0)
            for name, changed in scorer.constants.changes(frame).items()
        }
        distances = found.distances + np.reshape(sum(surcharges.values()), (-1, 1))
        return _Searched(frame, values, Neighbors(distances, found.indices), surcharges)

    def _check_parameters(self, **rules: Rule) -> None:
        super()._check_parameters(method=one_of("distance", "local"))

    def _derive(self, table: StoredTable, stored: TrainingSet) -> _Scorer:
        if len(table.values) < 2:
            raise ValueError("Outliers need at least 2 rows to compare, but there is 1 sample.")
        k = min(self.n_neighbors, max(len(table.values) // 2, 1))
        found = stored.index.query(None, k)
        sparseness = _sparseness(stored, found)
        density = Density.of(stored.index, found) if self.method == "local" else None
        constants = Constants.of(table.rows.frame, self._constant_columns(table))
        scorer = _Scorer(k, density, float(np.median(sparseness)), constants, sparseness, 0.0)
        scores = scorer.of(found)
        if isinstance(self.contamination, str):
            usual = scores if density else -sparseness / scorer.usual_distance
            low, high = np.quantile(usual, [0.25, 0.75])
            offset = min(low - _FENCE * (high - low), -_LEAST_ODD)
        else:
            offset = np.quantile(scores, self.contamination)
        return scorer._replace(stored=scores[np.argsort(stored.members)], offset=float(offset))

    def _constant_columns(self, table: StoredTable) -> list[Any]:
        """Name those that were left out as constant, and those of an array, which never are."""
        varied = np.fmin.reduce(table.values) < np.fmax.reduce(table.values)
        used = [each.name for each, varies in zip(table.used, varied, strict=True) if not varies]
        return [column.name for column in table.columns if isinstance(column, Constant)] + used


def _sparseness(stored: TrainingSet, found: Neighbors) -> Floats:
    """Return each row's mean distance to its neighbours, as a measure of what is usual.

    Where all of those are equal to it, that is 0 and measures nothing. The distance to the nearest
    different row stands in, up to one standard deviation, since that row may be the outlier.
    """
    means = found.distances.mean(axis=1)
    if means.all():
        return means
    values = stored.values[stored.members]
    numbers = number_equal(list(values.T), len(values))
    firsts, gaps = np.unique(numbers, return_index=True)[1], np.ones(numbers.max() + 1)
    if len(firsts) > 1:
        points = stored.encoder.embed(values[firsts])[0]
        index = Index(points, stored.encoder.metric, n_jobs=stored.index.n_jobs)
        gaps = index.query(None, 1).distances[:, 0]
    return np.where(means > 0, means, np.where((gaps > 0) & (gaps < 1), gaps, 1)[numbers])


def _neighbours(stored: TrainingSet, values: Floats, k: int, own: Longs | None) -> Neighbors:
    """Leave out each query's `own` row, or if that is unknown, one that it matches exactly."""
    distances, rows = stored.index.query(stored.encoder.embed(values)[0], k + 1)
    itself = distances == 0 if own is None else rows == own[:, None]
    dropped = np.where(itself.any(axis=1), itself.argmax(axis=1), k)
    kept = np.arange(k + 1) != dropped[:, None]
    return Neighbors(distances[kept].reshape(-1, k), rows[kept].reshape(-1, k))
