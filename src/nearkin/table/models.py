"""`Classifier` and `Regressor`: neighbours on a raw table, with k chosen by leave-one-out."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d

from nearkin import voting
from nearkin.search.index import Index
from nearkin.table.encoding import Encoding, Floats, as_frame

_CANDIDATES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100)
_SCORED_ROWS = 10_000


class _TableModel(BaseEstimator):
    def __init__(self, n_jobs: int | None = None) -> None:
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Store the rows, and choose k from one search of each row's neighbours."""
        frame, targets = as_frame(X), column_or_1d(np.asarray(y))
        if len(frame) != len(targets) or len(frame) < 2:
            raise ValueError(
                f"Fitting needs 2 or more rows and a target for each; got {len(frame)} rows and "
                f"{len(targets)} targets."
            )
        if len(missing := np.flatnonzero(pd.isna(targets))):
            raise ValueError(f"The target is missing in rows {list(frame.index[missing[:5]])}.")
        self._encoding = Encoding(frame)
        points, targets = self._encoding(frame), self._encode_targets(targets)
        # Ties go to the lowest row, so a table sorted by its target must not keep its order.
        order = np.lexsort([targets, *points.T])[np.random.default_rng(0).permutation(len(frame))]
        points, self._targets = points[order], targets[order]
        self._index = Index(points, "manhattan", n_jobs=self.n_jobs)
        self.sweep_ = self._sweep(points[:_SCORED_ROWS])
        self.k_, self.left_out_ = int(self.sweep_.idxmin()), self._encoding.left_out
        return self

    def _sweep(self, points: Floats) -> pd.Series:
        most = min(_CANDIDATES[-1], len(self._index) - 1)
        distances, rows = self._index.query(points, most + 1)
        others = np.argsort(rows == np.arange(len(rows))[:, None], axis=1, kind="stable")
        distances, rows = (np.take_along_axis(found, others, 1) for found in (distances, rows))
        losses = {
            k: self._loss(voting.cast_ballots(distances[:, :k], rows[:, :k], "distance"))
            for k in _CANDIDATES
            if k <= most
        }
        return pd.Series(losses, name="loss").rename_axis("k")

    def _ballots(self, X: Any) -> voting.Ballots:
        check_is_fitted(self)
        distances, rows = self._index.query(self._encoding(as_frame(X)), self.k_)
        return voting.cast_ballots(distances, rows, "distance")

    def _encode_targets(self, targets: NDArray[Any]) -> NDArray[Any]:
        raise NotImplementedError

    def _loss(self, ballots: voting.Ballots) -> float:
        raise NotImplementedError


class Classifier(ClassifierMixin, _TableModel):
    """Predict a class from a raw table, by the vote of its nearest rows."""

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's share of the vote, in the order of `classes_`."""
        return self._shares(self._ballots(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the class with the largest share."""
        chances = self.predict_proba(X)
        return self.classes_[chances.argmax(axis=1)]

    def _shares(self, ballots: voting.Ballots) -> Floats:
        return voting.shares(voting.tally(ballots, self._targets, len(self.classes_)))

    def _encode_targets(self, targets: NDArray[Any]) -> NDArray[Any]:
        self.classes_, labels = np.unique(targets, return_inverse=True)
        return labels

    def _loss(self, ballots: voting.Ballots) -> float:
        errors = self._shares(ballots)
        errors[np.arange(len(errors)), self._targets[: len(errors)]] -= 1
        return float((errors**2).sum(axis=1).mean())


class Regressor(RegressorMixin, _TableModel):
    """Predict a number from a raw table, as the weighted mean of its nearest rows."""

    def predict(self, X: Any) -> Floats:
        """Return the weighted mean of the neighbours' targets."""
        return self._means(self._ballots(X))

    def _means(self, ballots: voting.Ballots) -> Floats:
        return voting.mean(voting.weighted_sum(ballots, self._targets), ballots.totals())

    def _encode_targets(self, targets: NDArray[Any]) -> NDArray[Any]:
        return _finite(targets)

    def _loss(self, ballots: voting.Ballots) -> float:
        means = self._means(ballots)
        return float(((means - self._targets[: len(means)]) ** 2).mean())


def _finite(targets: NDArray[Any]) -> Floats:
    values = targets.astype(np.float64)
    if np.isinf(values).any():
        raise ValueError(f"The target is infinite at row {np.isinf(values).argmax()}.")
    return values
