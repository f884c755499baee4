"""`LocalOutlierFactor`."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from nearkin.neighbors.density import Density
from nearkin.neighbors.finding import FindsNearest
from nearkin.parameters import store_parameters

_USUAL_OFFSET = -1.5


def _needs_novelty(wanted: bool) -> Callable[..., Any]:
    def offer(method: Callable[..., Any]) -> Any:
        def check(model: Any) -> bool:
            if model.novelty != wanted:
                raise AttributeError(
                    f"{method.__name__} is not available when novelty={model.novelty}. Use "
                    "novelty=True to judge new rows, and False to judge the training rows."
                )
            return True

        return available_if(check)(method)

    return offer


class LocalOutlierFactor(OutlierMixin, FindsNearest):
    """Flag rows that have more room around them than their neighbours do.

    Parameters
    ----------
    n_neighbors : int, default 20
    contamination : "auto" or float, default "auto"
        The share of training rows to flag. "auto" flags a factor above 1.5.
    novelty : bool, default False
        True offers `predict`, `decision_function` and `score_samples`, for new rows. False offers
        `fit_predict`, for the training rows.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, device
        As for `NearestNeighbors`.

    Attributes
    ----------
    negative_outlier_factor_ : array of shape (rows,)
        About -1 for an ordinary row, and lower for an odd one.
    offset_ : float
        Rows that score below this are flagged.
    n_neighbors_ : int
    """

    contamination: Any

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: str | float = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of `X`, and score each against the others. `y` is ignored."""
        self._fit(X)
        if self.n_neighbors > self.n_samples_fit_:
            warnings.warn(
                f"There are only {self.n_samples_fit_} rows, so n_neighbors will be set to "
                "(n_samples - 1).",
                stacklevel=2,
            )
        self.n_neighbors_ = max(1, min(self.n_neighbors, self.n_samples_fit_ - 1))
        found = self._nearest(None, self.n_neighbors_)
        self._density = Density.of(self._search, found)
        self.negative_outlier_factor_ = scores = _like(X, -self._density.factors(found))
        automatic = isinstance(self.contamination, str)
        self.offset_ = _USUAL_OFFSET if automatic else np.quantile(scores, self.contamination)
        return self

    @_needs_novelty(False)
    def fit_predict(self, X: Any, y: Any = None) -> NDArray[np.int64]:
        """Fit, and return -1 for each outlier among the rows of `X`, and 1 for the rest."""
        return self._in_kind(X, self.fit(X)._flags(self.negative_outlier_factor_))

    @_needs_novelty(True)
    def predict(self, X: Any = None) -> NDArray[np.int64]:
        """Return -1 for each outlier, and 1 for the rest. `X=None` judges the training rows."""
        return self._in_kind(X, self._flags(self._scores(X)))

    @_needs_novelty(True)
    def decision_function(self, X: Any) -> NDArray[Any]:
        """Return `score_samples` less `offset_`, which is negative for outliers."""
        return self.score_samples(X) - self.offset_

    @_needs_novelty(True)
    def score_samples(self, X: Any) -> NDArray[Any]:
        """Return minus the outlier factor of each row: lower is odder."""
        return self._in_kind(X, self._scores(X))

    def _scores(self, X: Any) -> NDArray[Any]:
        queries = self._queries(X)
        if queries is None:
            return self.negative_outlier_factor_.copy()
        return _like(queries, -self._density.factors(self._nearest(queries, self.n_neighbors_)))

    def _flags(self, scores: NDArray[Any]) -> NDArray[np.int64]:
        return np.where(scores < self.offset_, -1, 1)


def _like(X: Any, scores: NDArray[Any]) -> NDArray[Any]:
    return scores.astype(np.float32) if getattr(X, "dtype", None) == np.float32 else scores
