"""Classification and regression by the nearest rows in a cluster. Targets stay with their rows."""

from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from nearkin import voting
from nearkin.distributed.answering import Answer
from nearkin.distributed.index import Index, gathered
from nearkin.distributed.ordering import in_fixed_order
from nearkin.distributed.sources import (
    as_array,
    is_lazy,
    opened,
    plain_dtype,
    selected,
    with_lengths,
)
from nearkin.distributed.tasks import constant, fetch, task
from nearkin.parameters import COUNT, check_parameters, store_parameters
from nearkin.search.results import Neighbors
from nearkin.voting import Floats, NeighborWeights


class _Voting(BaseEstimator):
    n_neighbors: int
    weights: voting.Weighting

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: voting.Weighting = "uniform",
        algorithm: str = "auto",
        metric: Any = "minkowski",
        p: float | None = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = 1,
        device: str = "cpu",
        columns: Any = None,
        regroup: bool | str = "auto",
    ) -> None:
        store_parameters(locals())

    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows of `X`. `y` has one target for each, or names the column that does."""
        check_parameters(self, n_neighbors=COUNT)
        options, X = self.get_params(), opened(X)
        del options["n_neighbors"], options["weights"]
        X, y, _ = _apart(X, y, self.columns)
        self.index_ = Index(X, **options, _targets=self._learn(y))
        self.n_samples_fit_, self.n_features_in_ = self.index_.shape
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, or R². It brings the predictions and `y` to the client."""
        check_is_fitted(self, "index_")
        X, y, sample_weight = _apart(opened(X), y, self.index_._names, sample_weight)
        measure = accuracy_score if is_classifier(self) else r2_score
        weights = sample_weight.compute() if is_lazy(sample_weight) else sample_weight
        return measure(*dask.compute(y, self.predict(X)), sample_weight=weights)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None) -> Neighbors:
        """Return the distances and global row numbers of each row's nearest training rows."""
        check_is_fitted(self, "index_")
        return self.index_.query(X, self.n_neighbors if n_neighbors is None else n_neighbors)

    def _polled(self, X: Any, decide: Any, like: Any, *arguments: Any) -> Any:
        k = self.n_neighbors
        spare = voting.is_kernel(self.weights) and k < len(self.index_) - (X is None)
        parts = [
            (task(decide, answer, k, self.weights, *arguments), size)
            for answer, size in self.index_._nearest(X, k + spare, name="X")
        ]
        return gathered(X, [parts], [like])[0]

    def _learn(self, y: da.Array) -> da.Array:
        raise NotImplementedError


class KNeighborsClassifier(ClassifierMixin, _Voting):
    """Predict the class that the k nearest rows in a cluster vote for.

    `n_neighbors` and `weights` are as for `nearkin.neighbors.KNeighborsClassifier`, whose
    predictions these equal. The rest are as for `nearkin.distributed.Index`. Predictions for a Dask
    collection are a Dask array, and `X=None` predicts each training row from the others.
    """

    score = _Voting.score

    def predict(self, X: Any) -> Any:
        """Return the class with the most votes; of equals, the first in `classes_`."""
        check_is_fitted(self, "index_")
        return self._polled(X, _winners, self.classes_[:0], constant(self.classes_))

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote."""
        check_is_fitted(self, "index_")
        return self._polled(X, _chances, np.empty((0, len(self.classes_))), len(self.classes_))

    def _learn(self, y: da.Array) -> da.Array:
        seen = fetch([task(_classes_in, chunk) for chunk in y.to_delayed()])
        self.classes_ = np.unique(np.concatenate(seen))
        return y.map_blocks(self.classes_.searchsorted, meta=np.empty(0, np.intp))


class KNeighborsRegressor(RegressorMixin, _Voting):
    """Predict the mean target of the k nearest rows in a cluster. See `KNeighborsClassifier`."""

    score = _Voting.score

    def predict(self, X: Any) -> Any:
        """Return the weighted mean of the neighbours' targets."""
        check_is_fitted(self, "index_")
        return self._polled(X, _means, np.empty(0, self._dtype))

    def _learn(self, y: da.Array) -> da.Array:
        self._dtype = np.float32 if y.dtype == np.float32 else np.float64
        return y.map_blocks(_numbers_in, self._dtype, meta=np.empty(0, self._dtype))


def _apart(X: Any, y: Any, columns: Any, sample_weight: Any = None) -> tuple[Any, da.Array, Any]:
    """Return the features, the targets and any weights, with their rows in the same order."""
    named = np.isscalar(y) and hasattr(X, "columns")
    if named and columns is not None:  # so that a shuffle moves no other column
        X = selected(X, list(dict.fromkeys([*columns, y])), "X")
    together = [X] if named else [X, y]
    if is_lazy(sample_weight):
        *together, sample_weight = in_fixed_order(*together, sample_weight)
    else:
        together = in_fixed_order(*together)
    if named:
        X, y = together[0].drop(columns=[y], errors="ignore"), selected(together[0], [y], "X")[y]
    else:
        X, y = together
    if hasattr(y, "map_partitions"):
        y = as_array(y, _targets_in, plain_dtype(y.dtype) if y.ndim == 1 else object)
    y = with_lengths(y) if is_lazy(y) else da.from_array(np.asarray(y), -1, name=False)
    if y.ndim != 1:
        raise ValueError(f"y must hold one target for each row, but has shape {y.shape}.")
    return X, y, sample_weight


def _targets_in(part: Any, _first: int, dtype: Any) -> Any:
    own = plain_dtype(part.dtype)
    both_numbers = own.kind in "biuf" and np.dtype(dtype).kind in "biuf"
    return part.to_numpy(object if part.hasnans else dtype if both_numbers else own)


def _classes_in(chunk: Any) -> Any:
    if pd.isna(chunk).any():
        raise ValueError("y has a missing label. Drop those rows, or fill it in.")
    check_classification_targets(np.asarray(chunk))
    return np.unique(np.asarray(chunk))


def _numbers_in(chunk: Any, dtype: Any) -> Any:
    return check_array(chunk, dtype=dtype, ensure_2d=False, ensure_min_samples=0, input_name="y")


def _ballots(answer: Answer, k: int, weights: voting.Weighting) -> NeighborWeights:
    """Each ballot's row is its place in the flattened `answer.targets`."""
    places = np.arange(answer.ids.size).reshape(answer.ids.shape)
    ballots = voting.weigh_nearest(answer.distances, places, k, weights)
    voting.check_all_voted(ballots.totals()[:, None])
    return ballots


def _targets(answer: Answer) -> Any:
    return answer.ids.ravel() if answer.targets is None else answer.targets.ravel()  # if empty


def _chances(answer: Answer, k: int, weights: voting.Weighting, classes: int) -> Floats:
    return voting.shares(voting.tally(_ballots(answer, k, weights), _targets(answer), classes))


def _winners(answer: Answer, k: int, weights: voting.Weighting, classes: Any) -> Any:
    votes = voting.tally(_ballots(answer, k, weights), _targets(answer), len(classes))
    return classes[votes.argmax(axis=1)]


def _means(answer: Answer, k: int, weights: voting.Weighting) -> Any:
    ballots, targets = _ballots(answer, k, weights), _targets(answer)
    means = voting.mean(voting.weighted_sum(ballots, targets), ballots.totals())
    return means.astype(np.float32 if targets.dtype == np.float32 else np.float64)
