"""The local outlier factor (LOF) [1], with a guard against duplicate rows.

With N(p) the k nearest training rows to p, and d the distance:

    k-distance(o)                   the distance from o to its k-th neighbour
    reachability distance(p, o)     max(d(p, o), k-distance(o))
    lrd(p)                          1 / (mean over o in N(p) of the reachability distance(p, o))
    LOF(p)                          mean over o in N(p) of lrd(o) / lrd(p)

lrd is the local reachability density. The factor has no unit. It is about 1 inside a cluster, and
grows as a row stands apart. N(p) has exactly k rows, as in scikit-learn, even if more are tied.

A *duplicate set* is more than k copies of a row. Its k-distance would be 0, and the factor of every
row beside it infinite. So its k-distance is measured among the rows outside it, and is limited so
that a few outliers cannot inflate it and then seem ordinary. This part is not in the paper.

References
----------
.. [1] Breunig, Kriegel, Ng and Sander (2000). LOF: identifying density-based local outliers.
   Proceedings of ACM SIGMOD, 93-104.
"""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from nearkin.arrays import Array, Floats, Longs, Mask, Matrix
from nearkin.neighbors.base import AnyIndex
from nearkin.neighbors.queries import KNeighborsMixin
from nearkin.search import Neighbors

# Rows nearer than this fraction of a typical k-distance are copies. It is well above the rounding
# error of float64, and far below the gaps between distinct rows.
_DUPLICATE_TOLERANCE = 1e-6
_FALLBACK_K_DISTANCE = 1e-10  # what scikit-learn adds; used only if every known distance is 0
_AUTO_OFFSET = -1.5  # scikit-learn's threshold for contamination="auto"


class Density(NamedTuple):
    """What the factor needs to know about each training row."""

    k_distances: Floats
    mean_reachabilities: Floats  # 1 / lrd

    @classmethod
    def of(cls, index: AnyIndex, found: Neighbors) -> "Density":
        """Measure the stored rows, given their own neighbours."""
        k_distances = _k_distances(index, found)
        return cls(k_distances, _mean_reachability(k_distances, found))

    def factors(self, found: Neighbors) -> Floats:
        """Return the outlier factor of each query with these neighbours."""
        own = _mean_reachability(self.k_distances, found)
        return (own[:, None] / self.mean_reachabilities[found.indices]).mean(axis=1)


def _mean_reachability(k_distances: Floats, found: Neighbors) -> Floats:
    return np.maximum(found.distances, k_distances[found.indices]).mean(axis=1)


def _k_distances(index: AnyIndex, found: Neighbors) -> Floats:
    """Return each row's k-distance. That of a duplicate set is measured among the other rows.

    The typical k-distance is a high quantile, since near-copies may fill the low ones. The k
    largest are left out of it, since that many rows may all be outliers.
    """
    k = found.indices.shape[1]
    k_distances = found.distances[:, -1].copy()
    positive = np.sort(k_distances[(k_distances > 0) & (k_distances < np.inf)])[:-k]
    typical = float(np.quantile(positive, 0.9)) if len(positive) else 0.0
    tolerance = _DUPLICATE_TOLERANCE * typical
    duplicates = np.flatnonzero(k_distances <= tolerance)
    if len(duplicates):
        distinct, in_set = _distinct_neighbors(index, found, duplicates, tolerance)
        measured = _duplicate_k_distances(distinct, in_set, tolerance)
        k_distances[duplicates] = np.where(measured > 0, measured, typical or _FALLBACK_K_DISTANCE)
    return k_distances


def _distinct_neighbors(
    index: AnyIndex, found: Neighbors, duplicates: Longs, tolerance: float
) -> tuple[Neighbors, Mask]:
    """Find the k + 1 nearest to each of `duplicates`, when one row represents each duplicate set.

    Also return a mask of the stored rows that are in such a set. A row's neighbours show only k of
    its copies, so this takes rounds. In each, of the copies that a row sees, only the lowest stays
    a representative. A row is searched again until it sees just one.
    """
    stored = index.stored_rows()
    count, k = found.indices.shape
    distinct = Neighbors.padding(len(duplicates), k + 1)
    is_representative = np.ones(count, bool)
    in_set = np.zeros(count, bool)
    pending = np.arange(len(duplicates))
    distances, rows = found.distances[duplicates], found.indices[duplicates]
    while len(pending):
        asked = duplicates[pending]
        copies = np.column_stack([asked, np.where(distances <= tolerance, rows, asked[:, None])])
        lowest = np.where(is_representative[copies], copies, count).min(axis=1, keepdims=True)
        is_representative[copies[copies > lowest]] = False
        in_set[copies] = True
        distances, rows = index.query(stored[asked], k + 1, allowed=is_representative)
        distinct.distances[pending], distinct.indices[pending] = distances, rows
        again = distances[:, 1] <= tolerance
        pending, distances, rows = pending[again], distances[again], rows[again]
    return distinct, in_set


def _duplicate_k_distances(distinct: Neighbors, in_set: Mask, tolerance: float) -> Floats:
    """Return the k-distance of each duplicate, or 0 if no row is known outside its set."""
    k = distinct.indices.shape[1] - 1
    distances = np.where(distinct.distances > tolerance, distinct.distances, np.inf)
    to_next_set = np.where(in_set[distinct.indices], distances, np.inf).min(axis=1)
    # Another duplicate set has more than k rows, so it fills all the remaining places.
    outside = np.minimum(np.sort(distances, axis=1)[:, :k], to_next_set[:, None])
    # A sparse graph may list fewer than k rows, so the farthest that is known stands for the k-th.
    farthest = np.where(outside < np.inf, outside, 0).max(axis=1)
    # Even in one dimension, evenly spread rows put the k-th at only twice the distance of the
    # middle one. Anything farther is across a gap, and may be an outlier.
    k_distances = np.minimum(farthest, 2 * outside[:, (k - 1) // 2])
    duplicate_rows = np.count_nonzero(in_set)
    other_rows = len(in_set) - duplicate_rows
    if other_rows <= k:  # too few to fill each other's neighbourhoods, so they set no scale
        only_set = (to_next_set == np.inf) & (farthest > 0)
        k_distances[only_set] = outside[only_set, 0] * other_rows / duplicate_rows
    return k_distances


def _available_if_novelty(wanted: bool) -> Callable[..., Any]:
    def decorate(method: Callable[..., Any]) -> Any:
        def check(model: "LocalOutlierFactor") -> bool:
            if model.novelty != wanted:
                raise AttributeError(
                    f"{method.__name__} is not available when novelty={model.novelty}. Use "
                    "novelty=True to judge new rows, and False to judge the training rows."
                )
            return True

        return available_if(check)(method)

    return decorate


@dataclass(eq=False, repr=False)
class LocalOutlierFactor(OutlierMixin, KNeighborsMixin):
    """Flag rows whose local density is lower than that of their neighbours.

    Parameters
    ----------
    n_neighbors : int, default 20
        How many neighbours a row's density is measured from, and compared with.
    algorithm, leaf_size, metric, p, metric_params : optional
        As for `NearestNeighbors`.
    contamination : "auto" or float, default "auto"
        The fraction of the training rows to flag. "auto" flags a factor above 1.5.
    novelty : bool, default False
        True offers `predict`, `decision_function` and `score_samples`, for new rows. False offers
        `fit_predict`, for the training rows.
    n_jobs, device : optional
        As for `NearestNeighbors`.

    Attributes
    ----------
    negative_outlier_factor_ : ndarray of shape (rows,)
        About -1 for an ordinary training row, and lower for an outlier.
    offset_ : float
        Rows that score below this are flagged.
    n_neighbors_ : int
        The number in use, which is less than the number of rows.

    Examples
    --------
    >>> from nearkin.neighbors import LocalOutlierFactor
    >>> LocalOutlierFactor(2).fit_predict([[0], [1], [2], [3], [30]])
    array([ 1,  1,  1,  1, -1])
    """

    n_neighbors: int = 20
    _: KW_ONLY
    contamination: str | float = "auto"
    novelty: bool = False

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Index the rows of `X`, and score each against the others.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The training rows.
        y : None
            Ignored. Pipelines pass it.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from nearkin.neighbors import LocalOutlierFactor
        >>> LocalOutlierFactor(1).fit([[0], [1], [2], [12]]).negative_outlier_factor_
        array([ -1.,  -1.,  -1., -10.])
        """
        self._fit_unsupervised(X)
        self.search_.refuse_signed("LocalOutlierFactor")
        if self.n_neighbors > self.n_samples_fit_:
            warnings.warn(
                f"There are only {self.n_samples_fit_} rows, so n_neighbors will be set to "
                "(n_samples - 1).",
                stacklevel=2,
            )
        self.n_neighbors_ = max(1, min(self.n_neighbors, self.n_samples_fit_ - 1))
        found = self.search_.nearest(None, self.n_neighbors_)
        self._density = Density.of(self.search_.index, found)
        self.negative_outlier_factor_ = scores = _in_precision_of(X, -self._density.factors(found))
        self.offset_ = _AUTO_OFFSET
        if not isinstance(self.contamination, str):
            self.offset_ = np.quantile(scores, self.contamination)
        return self

    @_available_if_novelty(False)
    def fit_predict(self, X: Matrix, y: object = None) -> Longs:
        """Fit, and flag the outliers among the training rows. It needs `novelty=False`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The training rows.
        y : None
            Ignored. Pipelines pass it.

        Returns
        -------
        ndarray of shape (rows,)
            For each row, -1 if it is an outlier, and otherwise 1.

        Examples
        --------
        >>> from nearkin.neighbors import LocalOutlierFactor
        >>> LocalOutlierFactor(1).fit_predict([[0], [1], [2], [12]])
        array([ 1,  1,  1, -1])
        """
        self.fit(X)
        return self._to_origin(X, self._flags(self.negative_outlier_factor_))

    @_available_if_novelty(True)
    def predict(self, X: Matrix | None = None) -> Longs:
        """Flag the outliers among new rows. It needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns), optional
            By default, each training row, judged against the others.

        Returns
        -------
        ndarray of shape (queries,)
            For each row, -1 if it is an outlier, and otherwise 1.

        Examples
        --------
        >>> from nearkin.neighbors import LocalOutlierFactor
        >>> LocalOutlierFactor(1, novelty=True).fit([[0], [1], [2]]).predict([[1.5], [12]])
        array([ 1, -1])
        """
        return self._to_origin(X, self._flags(self._scores(X)))

    @_available_if_novelty(True)
    def decision_function(self, X: Matrix) -> Array:
        """Return `score_samples` less `offset_`. It needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns)
            The rows to judge.

        Returns
        -------
        ndarray of shape (queries,)
            Negative for outliers.
        """
        return self.score_samples(X) - self.offset_

    @_available_if_novelty(True)
    def score_samples(self, X: Matrix) -> Array:
        """Return minus the local outlier factor of each row. It needs `novelty=True`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (queries, columns)
            The rows to judge.

        Returns
        -------
        ndarray of shape (queries,)
            About -1 for an ordinary row, and lower for an outlier.

        Examples
        --------
        >>> from nearkin.neighbors import LocalOutlierFactor
        >>> LocalOutlierFactor(1, novelty=True).fit([[0], [1], [2]]).score_samples([[1.5], [12]])
        array([ -1., -10.])
        """
        return self._to_origin(X, self._scores(X))

    def _scores(self, X: Matrix | None) -> Array:
        queries = self._validate_queries(X)
        if queries is None:
            return self.negative_outlier_factor_.copy()
        found = self.search_.nearest(queries, self.n_neighbors_)
        return _in_precision_of(queries, -self._density.factors(found))

    def _flags(self, scores: Array) -> Longs:
        return np.where(scores < self.offset_, -1, 1)


def _in_precision_of(X: Matrix, scores: Floats) -> Array:
    return scores.astype(np.float32) if getattr(X, "dtype", None) == np.float32 else scores
