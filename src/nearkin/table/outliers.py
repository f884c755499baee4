"""`OutlierDetector`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin

from nearkin.neighbors.density import Density
from nearkin.parameters import Rule, one_of, store_parameters
from nearkin.search.index import Neighbors
from nearkin.table.columns import Column
from nearkin.table.explanations import Explanation
from nearkin.table.memory import Memory, Rows
from nearkin.table.space import Space
from nearkin.table.unlabelled import State, Unlabelled
from nearkin.voting import Floats

_FENCE = 3.0  # quartile ranges beyond the odder quartile: Tukey's "far out"
_LEAST_ODD = 1.5  # times the usual score


class _Scores(NamedTuple):
    k: int
    density: Density | None
    usual_distance: float
    stored: Floats  # by row
    offset: float

    def of(self, found: Neighbors) -> Floats:
        if self.density is None:
            return -found.distances.mean(axis=1) / self.usual_distance
        return -self.density.factors(found)


class OutlierDetector(OutlierMixin, Unlabelled):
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

    def predict(self, X: Any = None) -> NDArray[np.int64]:
        """Return -1 for each outlier, and 1 for the rest."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def explain(self, X: Any = None) -> list[Explanation]:
        """Return each row's score and neighbours. Its `differences` rank the odd columns."""
        memory, _, scores = self._fitted()
        frame, values = (memory.rows.frame, memory.values) if X is None else self._read(X, memory)
        own = np.argsort(memory.members) if X is None else None
        found, explanations = _neighbours(memory, values, scores.k, own), []
        for row, score in enumerate(scores.of(found).tolist()):
            verdict = "An outlier" if score < scores.offset else "Not an outlier"
            explanations.append(
                Explanation(
                    memory,
                    frame.iloc[row : row + 1].copy(),
                    values[row],
                    memory.members[found.indices[row]],
                    found.distances[row],
                    _headline=f"{verdict}: score {score:.3g}; rows below {scores.offset:.3g} are.",
                    prediction=score,
                )
            )
        return explanations

    def _score(self, state: State, X: Any) -> Floats:
        memory, _, scores = state
        if X is None:
            return scores.stored.copy()
        return scores.of(_neighbours(memory, self._read(X, memory)[1], scores.k))

    def _check_parameters(self, **rules: Rule) -> None:
        super()._check_parameters(method=one_of("distance", "local"))

    def _stocked(
        self, rows: Rows, columns: list[Column], space: Space, values: Floats, settings: Any
    ) -> State:
        if len(values) < 2:
            raise ValueError("Outliers need at least 2 rows to compare, but there is 1 sample.")
        memory = super()._stocked(rows, columns, space, values, settings).memory
        k = min(self.n_neighbors, max(len(values) // 2, 1))
        found = memory.index.query(None, k)
        means = found.distances.mean(axis=1)
        usual = float(np.median(means[means > 0])) if means.any() else 1.0
        density = Density.of(memory.index, found) if self.method == "local" else None
        scores = _Scores(k, density, usual, means, 0.0)
        stored = scores.of(found)[np.argsort(memory.members)]
        if isinstance(self.contamination, str):
            low, high = np.quantile(stored[stored < 0] if stored.any() else stored, [0.25, 0.75])
            offset = min(low - _FENCE * (high - low), -_LEAST_ODD)
        else:
            offset = np.quantile(stored, self.contamination)
        return State(memory, None, scores._replace(stored=stored, offset=float(offset)))


def _neighbours(memory: Memory, values: Floats, k: int, own: Any = None) -> Neighbors:
    """Leave out each query's `own` entry, or if that is unknown, one that it matches exactly."""
    distances, entries = memory.index.query(memory.space.embed(values)[0], k + 1)
    itself = distances == 0 if own is None else entries == own[:, None]
    dropped = np.where(itself.any(axis=1), itself.argmax(axis=1), k)
    kept = np.arange(k + 1) != dropped[:, None]
    return Neighbors(distances[kept].reshape(-1, k), entries[kept].reshape(-1, k))
