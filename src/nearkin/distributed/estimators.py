"""Classification and regression by the nearest rows in a cluster. Targets stay with their rows.

The workers count each batch's votes with `nearkin.voting`, as the drop-ins do on one machine.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import dask
import dask.array as da
import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from nearkin import voting
from nearkin.arrays import Array, Floats
from nearkin.distributed import sources
from nearkin.distributed.index import IndexWithTargets
from nearkin.distributed.ordering import in_fixed_order
from nearkin.distributed.queries import TopK
from nearkin.distributed.tasks import constant, fetch, task
from nearkin.parameters import COUNT, check_parameters
from nearkin.search import Neighbors, refuse_signed
from nearkin.voting import NeighborWeights, Weighting


@dataclass(eq=False, repr=False)
class _DistributedPredictor(BaseEstimator):
    n_neighbors: int = 5
    _: KW_ONLY
    weights: Weighting = "uniform"
    algorithm: str = "auto"
    metric: str | Callable[..., float] = "minkowski"
    p: float | None = None
    metric_params: dict[str, Any] | None = None
    n_jobs: int | None = 1
    device: str = "cpu"
    columns: Any = None
    regroup: bool | str = "auto"

    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows of `X`, with each target in the shard of its row.

        Parameters
        ----------
        X : Dask array, Dask frame, or the path of a folder of Parquet files
            The training rows.
        y : array or series of shape (rows,), or a column's name
            One target for each row, or the column of `X` that holds them.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import dask.dataframe as dd
        >>> from nearkin.distributed import KNeighborsRegressor
        >>> frame = dd.from_dict({"area": [30, 40, 90], "price": [3, 4, 9]}, npartitions=2)
        >>> KNeighborsRegressor(2).fit(frame, "price").n_features_in_
        1
        """
        check_parameters(self, n_neighbors=COUNT)
        if voting.needs_unsigned_distances(self.weights):
            refuse_signed(self.metric, f"weights={self.weights!r}")
        options = self.get_params()
        del options["n_neighbors"], options["weights"]
        X, y, _ = _aligned(sources.opened(X), y, self.columns)
        self.index_ = IndexWithTargets(X, self._fit_targets(y), **options)
        self.n_samples_fit_, self.n_features_in_ = self.index_.shape
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the predictions for `X`. This brings them, and `y`, to the client.

        Parameters
        ----------
        X : array-like, frame or path, of shape (rows, columns)
            The rows to predict.
        y : array or series of shape (rows,), or a column's name
            Their true targets.
        sample_weight : array or series of shape (rows,), optional
            How much each row counts in the score.

        Returns
        -------
        float
            A classifier's accuracy, or a regressor's R².
        """
        check_is_fitted(self, "index_")
        X, y, weights = _aligned(sources.opened(X), y, self.index_.column_names, sample_weight)
        measure = accuracy_score if is_classifier(self) else r2_score
        weights = weights.compute() if sources.is_lazy(weights) else weights
        return measure(*dask.compute(y, self.predict(X)), sample_weight=weights)

    def kneighbors(self, X: Any = None, n_neighbors: int | None = None) -> Neighbors:
        """Find each row's nearest training rows, as `Index.query` does.

        Parameters
        ----------
        X : array-like, frame or path, of shape (queries, columns), optional
            By default, each training row in turn, with that row itself left out.
        n_neighbors : int, optional
            How many to find. By default, the estimator's own number.

        Returns
        -------
        distances : array of shape (queries, n_neighbors)
            The distance to each neighbour.
        indices : array of shape (queries, n_neighbors)
            Each neighbour's position among all the training rows.

        Examples
        --------
        >>> import dask.array as da
        >>> from nearkin.distributed import KNeighborsRegressor
        >>> X = da.arange(100.0, chunks=30)[:, None]
        >>> KNeighborsRegressor(2).fit(X, X[:, 0]).kneighbors([[29.6]]).indices
        array([[30, 29]])
        """
        check_is_fitted(self, "index_")
        return self.index_.query(X, self.n_neighbors if n_neighbors is None else n_neighbors)

    def _predict(self, X: Any, meta: Array, decide: Callable[..., Array], argument: Any) -> Any:
        """Return `decide(neighbour weights, targets, argument)` for each batch, joined."""
        k = self.n_neighbors
        available = len(self.index_) - 1 if X is None else len(self.index_)
        width = k + 1 if voting.is_kernel(self.weights) and k < available else k
        return self.index_.map_nearest(X, width, meta, _vote, k, self.weights, decide, argument)

    def _fit_targets(self, y: da.Array) -> da.Array:
        raise NotImplementedError


class KNeighborsClassifier(ClassifierMixin, _DistributedPredictor):
    """Predict the class that the k nearest rows in a cluster vote for.

    The predictions are those of `nearkin.neighbors.KNeighborsClassifier` on all the rows.

    Parameters
    ----------
    n_neighbors, weights : optional
        As for `nearkin.neighbors.KNeighborsClassifier`.
    algorithm, metric, p, metric_params, n_jobs, device, columns, regroup : optional
        As for `nearkin.distributed.Index`.

    Attributes
    ----------
    classes_ : ndarray
        The classes, sorted.

    Examples
    --------
    >>> import dask.array as da
    >>> from nearkin.distributed import KNeighborsClassifier
    >>> X = da.arange(100.0, chunks=30)[:, None]
    >>> KNeighborsClassifier(3).fit(X, X[:, 0] > 50).score(X, X[:, 0] > 50)
    1.0
    """

    score = _DistributedPredictor.score  # and not that of the mixin, which comes first

    def predict(self, X: Any) -> Any:
        """Return the class with the most votes; of equals, the first in `classes_`.

        Parameters
        ----------
        X : array-like, frame or path, of shape (queries, columns), or None
            None predicts each training row from the others.

        Returns
        -------
        array of shape (queries,)
            A Dask array if `X` is a Dask collection, a path or None, and otherwise NumPy's.

        Examples
        --------
        >>> import dask.array as da
        >>> from nearkin.distributed import KNeighborsClassifier
        >>> X = da.arange(100.0, chunks=30)[:, None]
        >>> KNeighborsClassifier(3).fit(X, X[:, 0] > 50).predict([[3], [90]])
        array([False,  True])
        """
        check_is_fitted(self, "index_")
        return self._predict(X, self.classes_[:0], _winners, constant(self.classes_))

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, as an estimate of its probability.

        Parameters
        ----------
        X : array-like, frame or path, of shape (queries, columns), or None
            None predicts each training row from the others.

        Returns
        -------
        array of shape (queries, classes)
            The columns are in the order of `classes_`. It is a Dask array as for `predict`.

        Examples
        --------
        >>> import dask.array as da
        >>> from nearkin.distributed import KNeighborsClassifier
        >>> X = da.arange(100.0, chunks=30)[:, None]
        >>> KNeighborsClassifier(4).fit(X, X[:, 0] > 50).predict_proba([[49.5]])
        array([[0.75, 0.25]])
        """
        check_is_fitted(self, "index_")
        classes = len(self.classes_)
        return self._predict(X, np.empty((0, classes)), _probabilities, classes)

    def _fit_targets(self, y: da.Array) -> da.Array:
        seen = fetch([task(_classes_in, chunk) for chunk in y.to_delayed()])
        self.classes_ = np.unique(np.concatenate(seen))
        return y.map_blocks(self.classes_.searchsorted, meta=np.empty(0, np.intp))


class KNeighborsRegressor(RegressorMixin, _DistributedPredictor):
    """Predict the mean target of the k nearest rows in a cluster.

    The predictions are those of `nearkin.neighbors.KNeighborsRegressor` on all the rows.

    Parameters
    ----------
    n_neighbors, weights : optional
        As for `nearkin.neighbors.KNeighborsRegressor`.
    algorithm, metric, p, metric_params, n_jobs, device, columns, regroup : optional
        As for `nearkin.distributed.Index`.

    Examples
    --------
    >>> import dask.array as da
    >>> from nearkin.distributed import KNeighborsRegressor
    >>> X = da.arange(100.0, chunks=30)[:, None]
    >>> KNeighborsRegressor(1).fit(X, 2 * X[:, 0]).score(X, 2 * X[:, 0])
    1.0
    """

    score = _DistributedPredictor.score

    def predict(self, X: Any) -> Any:
        """Return the weighted mean of the neighbours' targets.

        Parameters
        ----------
        X : array-like, frame or path, of shape (queries, columns), or None
            None predicts each training row from the others.

        Returns
        -------
        array of shape (queries,)
            A Dask array if `X` is a Dask collection, a path or None, and otherwise NumPy's.

        Examples
        --------
        >>> import dask.array as da
        >>> from nearkin.distributed import KNeighborsRegressor
        >>> X = da.arange(100.0, chunks=30)[:, None]
        >>> KNeighborsRegressor(2).fit(X, 2 * X[:, 0]).predict([[29.6]])
        array([59.])
        """
        check_is_fitted(self, "index_")
        return self._predict(X, np.empty(0, self._dtype), _means, self._dtype)

    def _fit_targets(self, y: da.Array) -> da.Array:
        self._dtype = np.float32 if y.dtype == np.float32 else np.float64
        return y.map_blocks(_numbers_in, self._dtype, meta=np.empty(0, self._dtype))


def _aligned(X: Any, y: Any, columns: Any, sample_weight: Any = None) -> tuple[Any, da.Array, Any]:
    """Return the features, the targets and any weights, with their rows in the same order."""
    y_is_name = np.isscalar(y) and hasattr(X, "columns")
    if y_is_name and columns is not None:  # so that a shuffle moves no other column
        X = sources.selected(X, list(dict.fromkeys([*columns, y])), "X")
    together = [X] if y_is_name else [X, y]
    if sources.is_lazy(sample_weight):
        *together, sample_weight = in_fixed_order(*together, sample_weight)
    else:
        together = in_fixed_order(*together)
    if y_is_name:
        (frame,) = together
        X, y = frame.drop(columns=[y], errors="ignore"), sources.selected(frame, [y], "X")[y]
    else:
        X, y = together
    if hasattr(y, "map_partitions"):
        dtype = sources.plain_dtype(y.dtype) if y.ndim == 1 else object
        y = sources.as_array(y, _targets_in, dtype)
    is_lazy = sources.is_lazy(y)
    y = sources.with_lengths(y) if is_lazy else da.from_array(np.asarray(y), -1, name=False)
    if y.ndim != 1:
        raise ValueError(f"y must hold one target for each row, but has shape {y.shape}.")
    return X, y, sample_weight


def _targets_in(part: pd.Series, _first: int, dtype: DTypeLike) -> Array:
    """Convert a partition. Missing values stay as they are, to be refused by the next task."""
    if part.hasnans:
        return part.to_numpy(object)
    own = sources.plain_dtype(part.dtype)
    return part.to_numpy(dtype if own.kind in "biuf" and np.dtype(dtype).kind in "biuf" else own)


def _classes_in(chunk: Array) -> Array:
    if pd.isna(chunk).any():
        raise ValueError("y has a missing label. Drop those rows, or fill it in.")
    check_classification_targets(np.asarray(chunk))
    return np.unique(np.asarray(chunk))


def _numbers_in(chunk: Array, dtype: DTypeLike) -> Array:
    return check_array(chunk, dtype=dtype, ensure_2d=False, ensure_min_samples=0, input_name="y")


def _vote(
    k: int, weighting: Weighting, decide: Callable[..., Array], argument: Any, result: TopK
) -> Array:
    """Weigh a batch's neighbours. The "row" of each is its position among the batch's targets."""
    distances, ids, *targets = result
    positions = np.arange(ids.size).reshape(ids.shape)
    neighbors = voting.weigh_nearest(distances, positions, k, weighting)
    voting.check_all_voted(neighbors.totals()[:, None])
    # No shard is asked about an empty batch, so it has no targets. Its empty ids will do.
    return decide(neighbors, np.ravel(targets[0] if targets else ids), argument)


def _probabilities(neighbors: NeighborWeights, labels: Array, classes: int) -> Floats:
    return voting.shares(voting.tally(neighbors, labels, classes))


def _winners(neighbors: NeighborWeights, labels: Array, classes: Array) -> Array:
    return classes[voting.tally(neighbors, labels, len(classes)).argmax(axis=1)]


def _means(neighbors: NeighborWeights, targets: Array, dtype: DTypeLike) -> Array:
    return voting.mean(voting.weighted_sum(neighbors, targets), neighbors.totals()).astype(dtype)
