"""Regression by the mean of the k nearest rows, or of all within a radius."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from nearkin import voting
from nearkin.neighbors.polling import Count, Polling, PollsNearest, PollsWithin
from nearkin.parameters import store_parameters
from nearkin.scoring import Regressing
from nearkin.voting import Floats, NeighborWeights


class _Regressor(Regressing, Polling):
    def predict(self, X: Any) -> NDArray[Any]:
        """Return the weighted mean of the neighbours' targets.

        `X=None` predicts each training row from the others.
        """
        totals, sums = self._poll(X)
        if not totals.all():
            warnings.warn(
                "One or more samples have no neighbors within specified radius; predicting NaN.",
                stacklevel=2,
            )
        means = voting.mean(sums, totals).reshape(-1, *self._targets.shape[1:])
        return self._in_kind(X, means.astype(self._targets.dtype, copy=False))

    def _learn(self, targets: NDArray[Any], weights: Floats | None) -> Floats | None:
        self._targets = check_array(
            targets, dtype=[np.float64, np.float32], ensure_2d=False, copy=True, input_name="y"
        )
        return weights

    def _sums(self, ballots: NeighborWeights) -> Count:
        outputs = self._targets.reshape(len(self._targets), -1).T
        sums = np.array([voting.weighted_sum(ballots, output) for output in outputs])
        return [ballots.totals()[:, None], sums.T]


class KNeighborsRegressor(PollsNearest, _Regressor):
    """Predict the mean target of the k nearest training rows.

    The parameters are those of `KNeighborsClassifier`, less `class_weight`.

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.4]])
    array([15.])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: voting.Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())


class RadiusNeighborsRegressor(PollsWithin, _Regressor):
    """Predict the mean target of the training rows within a radius, or NaN if there are none.

    The parameters are those of `RadiusNeighborsClassifier`, less the two about classes.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: voting.Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())
