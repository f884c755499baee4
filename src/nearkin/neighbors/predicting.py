"""Classification and regression by the k nearest rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin import voting
from nearkin.search.index import Index
from nearkin.search.validation import check_nothing_lost


class _KNeighbors(BaseEstimator):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.weights, self.algorithm = n_neighbors, weights, algorithm
        self.leaf_size, self.p, self.metric = leaf_size, p, metric
        self.metric_params, self.n_jobs = metric_params, n_jobs

    def _fit(self, X: ArrayLike, y: ArrayLike) -> NDArray[Any]:
        if self.weights not in ("uniform", "distance"):
            raise ValueError(f"weights must be 'uniform' or 'distance'; got {self.weights!r}.")
        rows, targets = validate_data(self, X, y, ensure_all_finite=False)
        check_nothing_lost(X, rows, "X")
        p = self.p if self.metric == "minkowski" else None
        self._index = Index(
            rows, self.metric, self.algorithm, self.n_jobs, p=p, metric_params=self.metric_params
        )
        self.n_samples_fit_ = len(rows)
        return targets.copy()

    def kneighbors(self, X: ArrayLike | None = None, n_neighbors: int | None = None) -> Any:
        """Return the distances and row numbers of each row's nearest training rows."""
        check_is_fitted(self)
        queries = (
            None if X is None else validate_data(self, X, reset=False, ensure_all_finite=False)
        )
        if queries is not None:
            check_nothing_lost(X, queries, "X")
        return self._index.query(queries, self.n_neighbors if n_neighbors is None else n_neighbors)

    def _ballots(self, X: ArrayLike | None) -> voting.Ballots:
        distances, rows = self.kneighbors(X)
        return voting.cast_ballots(distances, rows, self.weights)


class KNeighborsClassifier(ClassifierMixin, _KNeighbors):
    """Predict the class that the k nearest training rows vote for."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        labels = self._fit(X, y)
        check_classification_targets(labels)
        self.classes_, self._labels = np.unique(labels, return_inverse=True)
        return self

    def predict_proba(self, X: ArrayLike | None) -> NDArray[np.float64]:
        return voting.shares(voting.tally(self._ballots(X), self._labels, len(self.classes_)))

    def predict(self, X: ArrayLike | None) -> NDArray[Any]:
        chances = self.predict_proba(X)
        return self.classes_[chances.argmax(axis=1)]


class KNeighborsRegressor(RegressorMixin, _KNeighbors):
    """Predict the mean target of the k nearest training rows."""

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        self._targets = self._fit(X, y).astype(np.float64)
        return self

    def predict(self, X: ArrayLike | None) -> NDArray[np.float64]:
        return voting.mean(self._ballots(X), self._targets)
