"""scikit-learn's `KNNImputer`, on nearkin's search: k-nearest-neighbour imputation [1].

A row with a missing value is a *receiver*. Its *donors* for that column are the nearest training
rows that have a value there, and it gets their weighted mean.

References
----------
.. [1] Troyanskaya et al. (2001). Missing value estimation methods for DNA microarrays.
   Bioinformatics 17(6), 520-525.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.metrics import pairwise_distances
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin import voting
from nearkin.arrays import Array, Floats, Longs, Matrix, on_host
from nearkin.devices import require_cpu
from nearkin.parallel import block_slices
from nearkin.parameters import COUNT, FUNCTION, check_parameters, one_of
from nearkin.search import Index, Neighbors, Precomputed, check_nothing_lost, leave_out

__all__ = ["KNNImputer"]

_BLOCK_NEIGHBORS = 1 << 20  # held at once, in 16 MB, and copied for each column


@dataclass(eq=False, repr=False, kw_only=True)
class KNNImputer(TransformerMixin, BaseEstimator):
    """Fill each missing number with the mean of the nearest rows that have one in its column.

    Parameters
    ----------
    missing_values : number, default NaN
        What stands for a missing value. `pandas.NA` and None mean NaN.
    n_neighbors : int, default 5
        How many rows are averaged.
    weights : str or callable, default "uniform"
        As for `nearkin.neighbors.KNeighborsClassifier`.
    metric : "nan_euclidean" or callable, default "nan_euclidean"
        A function takes two rows and the keyword `missing_values`.
    copy : bool, default True
        False lets `transform` fill a float array in place. `fit` always keeps its own copy.
    add_indicator : bool, default False
        Append a 0/1 column for each column that had missing values in `fit`.
    keep_empty_features : bool, default False
        Fill a column that was empty in `fit` with zeros, instead of dropping it.
    n_jobs : int, optional
        Threads to use. The default is every core that the process is allowed.
    device : str, default "cpu"
        Where to search. "cuda" uses a GPU, with the same answers.

    Examples
    --------
    >>> from nearkin.impute import KNNImputer
    >>> KNNImputer(n_neighbors=1).fit_transform([[1, 10], [2, float("nan")], [9, 90]])[1]
    array([ 2., 10.])
    """

    missing_values: Any = np.nan
    n_neighbors: int = 5
    weights: voting.Weighting = "uniform"
    metric: str | Callable[..., float] = "nan_euclidean"
    copy: bool = True
    add_indicator: bool = False
    keep_empty_features: bool = False
    n_jobs: int | None = None
    device: str = "cpu"

    def fit(self, X: Matrix, y: object = None) -> Self:
        """Store a copy of the rows of `X`, from which missing values will be filled.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            The training rows, which may have missing values of their own.
        y : None
            Ignored. Pipelines pass it.

        Returns
        -------
        self
            The fitted imputer.

        Examples
        --------
        >>> from nearkin.impute import KNNImputer
        >>> KNNImputer().fit([[1, 10], [2, float("nan")]]).n_features_in_
        2
        """
        check_parameters(self, n_neighbors=COUNT, metric=one_of("nan_euclidean") | FUNCTION)
        rows = self._validate(X)
        self._donors = self._with_nan(rows)
        self._present = ~np.isnan(self._donors)
        self._kept = self._present.any(axis=0) | self.keep_empty_features
        if callable(self.metric):
            require_cpu(self.device, "A function as the metric")
            pairwise = partial(_pairwise_by_function, self.metric, self._marker())
            self._search: Index | Precomputed = Precomputed(self._donors, self.n_jobs, pairwise)
        else:
            self._search = Index(self._donors, self.metric, n_jobs=self.n_jobs, device=self.device)
        self.indicator_ = None
        if self.add_indicator:
            indicator = MissingIndicator(missing_values=self._marker(), error_on_new=False)
            self.indicator_ = indicator.set_output(transform="default").fit(rows)
        return self

    def transform(self, X: Matrix) -> Array:
        """Fill the missing values of `X`.

        A row that has no column in common with any donor gets the column's mean.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
            The rows to fill.

        Returns
        -------
        ndarray of shape (rows, columns kept)
            The filled rows, and then any indicator columns.

        Examples
        --------
        >>> from nearkin.impute import KNNImputer
        >>> imputer = KNNImputer(n_neighbors=2).fit([[1, 10], [2, 20], [9, 90]])
        >>> imputer.transform([[0, float("nan")]])
        array([[ 0., 15.]])
        """
        check_is_fitted(self)
        filled = self._validate(X, reset=False, copy=self.copy, force_writeable=True)
        flags = None if self.indicator_ is None else self.indicator_.transform(filled)
        queries = self._with_nan(filled)
        has_donors = self._present.any(axis=0)
        missing = np.isnan(queries) & has_donors
        receivers = np.flatnonzero(missing.any(axis=1))
        width = self._search_width(np.flatnonzero(missing.any(axis=0)))
        for block in block_slices(len(receivers), _BLOCK_NEIGHBORS // width):
            rows = receivers[block]
            found = self._search.query(queries[rows], width)
            for column in np.flatnonzero(missing[rows].any(axis=0)).tolist():
                lacks = missing[rows, column]
                candidates = Neighbors(found.distances[lacks], found.indices[lacks])
                donors = self._find_donors(column, queries, rows[lacks], candidates)
                filled[rows[lacks], column] = self._average(column, donors)
        filled[:, ~has_donors & self._kept] = 0
        filled = filled if self._kept.all() else filled[:, self._kept]
        return filled if flags is None else np.hstack([filled, flags])

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns that `transform` returns.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the input columns. By default those seen in `fit`, or x0, x1 and so on.

        Returns
        -------
        ndarray of str
            The names of the columns that are kept, and then those of any indicator columns.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        flags = [] if self.indicator_ is None else self.indicator_.get_feature_names_out(names)
        return np.array([*names[self._kept], *flags], object)

    def _search_width(self, columns: Longs) -> int:
        """Return how many neighbours should hold the donors for nearly all of these columns.

        If a fraction f of the rows have a column, k donors take about k / f neighbours. Five more
        donors make a safety margin. A column with f under 1/4 would widen the search for every row,
        so it is left to the second search in `_find_donors`.
        """
        fraction = max(self._present.mean(axis=0)[columns].min(initial=1), 0.25)
        return min(math.ceil((self.n_neighbors + 5) / fraction), len(self._donors))

    def _find_donors(self, column: int, queries: Array, rows: Longs, near: Neighbors) -> Neighbors:
        """Pick the nearest that have this column, searching again where `near` has too few."""
        present = self._present[:, column]
        wanted = self.n_neighbors + 1 if voting.is_kernel(self.weights) else self.n_neighbors
        k = min(wanted, int(present.sum()))
        is_donor = present[near.indices]
        distances, donors = leave_out(~is_donor, k, *near)
        if (too_few := is_donor.sum(axis=1) < k).any():
            again = self._search.query(queries[rows[too_few]], k, allowed=present)
            distances[too_few], donors[too_few] = again
        return Neighbors(distances, donors)

    def _average(self, column: int, donors: Neighbors) -> Floats:
        """Return each receiver's weighted mean of its donors, or else the column's mean.

        A donor with no column in common is infinitely far. It is weighed as the farthest of the
        others, so that a kernel's bandwidth stays finite, and then its weight is set to 0.
        """
        k = min(self.n_neighbors, donors.indices.shape[1])
        comparable = np.isfinite(donors.distances)
        farthest = np.where(comparable, donors.distances, 0).max(axis=1, keepdims=True)
        distances = np.where(comparable, donors.distances, farthest)
        weighed = voting.weigh_nearest(distances, donors.indices, k, self.weights)
        weighed = weighed._replace(weights=np.where(comparable[:, :k].ravel(), weighed.weights, 0))
        values = self._donors[:, column]
        means = voting.mean(voting.weighted_sum(weighed, values), weighed.totals())
        if (no_donor := np.isnan(means)).any():
            means[no_donor] = np.nanmean(values, dtype=float)
        return means

    def _marker(self) -> Any:
        """Return the number that stands for a missing value."""
        if isinstance(self.missing_values, str):
            raise ValueError(f"missing_values must be a number; got {self.missing_values!r}.")
        return self.missing_values if isinstance(self.missing_values, Real) else np.nan

    def _validate(self, X: Matrix, **options: bool) -> Array:
        finite = "allow-nan" if math.isnan(self._marker()) else True
        floats = [np.float64, np.float32, np.float16]
        X = X if self.device == "cpu" else on_host(X)
        rows = validate_data(self, X, dtype=floats, ensure_all_finite=finite, **options)
        check_nothing_lost(X, rows, "X")
        return rows

    def _with_nan(self, rows: Array) -> Array:
        return np.where(rows == self._marker(), np.nan, rows)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = math.isnan(self._marker())
        return tags


def _pairwise_by_function(
    metric: Callable[..., float], marker: float, queries: Floats, rows: Floats
) -> Floats:
    """Call a user's metric with their own marker for missing values. Its NaN means no overlap."""
    pair = (np.where(np.isnan(table), marker, table) for table in (queries, rows))
    distances = pairwise_distances(
        *pair, metric=metric, missing_values=marker, ensure_all_finite="allow-nan"
    )
    return np.where(np.isnan(distances), np.inf, distances)
