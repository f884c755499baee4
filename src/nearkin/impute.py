"""scikit-learn's `KNNImputer`, on nearkin's search."""

import math
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.impute import MissingIndicator
from sklearn.metrics import pairwise_distances
from sklearn.utils.validation import check_is_fitted, validate_data

from nearkin import voting
from nearkin.arrays import on_host
from nearkin.devices import require_cpu
from nearkin.parallel import block_slices
from nearkin.parameters import COUNT, FUNCTION, check_parameters, one_of, store_parameters
from nearkin.search import Index, Neighbors, Precomputed, check_nothing_lost
from nearkin.voting import Floats

__all__ = ["KNNImputer"]

_BLOCK_NEIGHBOURS = 1 << 20


class KNNImputer(TransformerMixin, BaseEstimator):
    """Fill each missing number with the mean of the nearest rows that have one in its column.

    Parameters
    ----------
    missing_values : number, default NaN
        What stands for a missing value. `pandas.NA` and None mean NaN.
    n_neighbors : int, default 5
    weights : str or callable, default "uniform"
        As for `KNeighborsRegressor`.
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
        "cuda" searches on a GPU, with the same answers.

    Examples
    --------
    >>> KNNImputer(n_neighbors=1).fit_transform([[1, 10], [2, np.nan], [9, 90]])[1]
    array([ 2., 10.])
    """

    device: str = "cpu"

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: voting.Weighting = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        store_parameters(locals())

    def fit(self, X: Any, y: Any = None) -> Self:
        """Store a copy of the rows of `X`, as donors. `y` is ignored."""
        check_parameters(self, n_neighbors=COUNT, metric=one_of("nan_euclidean") | FUNCTION)
        rows = self._validated(X)
        self._donors = self._with_nan(rows)
        self._present = ~np.isnan(self._donors)
        self._kept = self._present.any(axis=0) | self.keep_empty_features
        self._search: Index | Precomputed
        if callable(self.metric):
            require_cpu(self.device, "A function as the metric")
            pairwise = partial(_by_function, self.metric, self._marker())
            self._search = Precomputed(self._donors, self.n_jobs, pairwise)
        else:
            self._search = Index(self._donors, self.metric, n_jobs=self.n_jobs, device=self.device)
        self.indicator_ = None
        if self.add_indicator:
            indicator = MissingIndicator(missing_values=self._marker(), error_on_new=False)
            self.indicator_ = indicator.set_output(transform="default").fit(rows)
        return self

    def transform(self, X: Any) -> NDArray[Any]:
        """Return `X` with its holes filled. A row with no donor gets the column's mean."""
        check_is_fitted(self)
        filled = self._validated(X, reset=False, copy=self.copy, force_writeable=True)
        flags = None if self.indicator_ is None else self.indicator_.transform(filled)
        queries, usable = self._with_nan(filled), self._present.any(axis=0)
        holes = np.isnan(queries) & usable
        receivers = np.flatnonzero(holes.any(axis=1))
        # One search, with some rows to spare, finds the donors for nearly all of a row's holes.
        common = max(self._present.mean(axis=0)[holes.any(axis=0)].min(initial=1), 0.25)
        width = min(math.ceil((self.n_neighbors + 5) / common), len(self._donors))
        for block in block_slices(len(receivers), _BLOCK_NEIGHBOURS // width):
            rows = receivers[block]
            found = self._search.query(queries[rows], width)
            for column in np.flatnonzero(holes[rows].any(axis=0)).tolist():
                needy = holes[rows, column]
                near = Neighbors(found.distances[needy], found.indices[needy])
                donors = self._donors_for(column, queries, rows[needy], near)
                filled[rows[needy], column] = self._average(column, donors)
        filled[:, ~usable & self._kept] = 0
        filled = filled if self._kept.all() else filled[:, self._kept]
        return filled if flags is None else np.hstack([filled, flags])

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Name the columns that `transform` returns."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        flags = [] if self.indicator_ is None else self.indicator_.get_feature_names_out(names)
        return np.array([*names[self._kept], *flags], object)

    def _donors_for(self, column: int, queries: Any, rows: Any, near: Neighbors) -> Neighbors:
        """Pick the nearest that have this column, searching again where `near` has too few."""
        present = self._present[:, column]
        k = min(self.n_neighbors + voting.is_kernel(self.weights), int(present.sum()))
        able = present[near.indices]
        order = np.argsort(~able, axis=1, kind="stable")[:, :k]
        distances, donors = (np.take_along_axis(part, order, 1) for part in near)
        if (short := able.sum(axis=1) < k).any():
            again = self._search.query(queries[rows[short]], k, allowed=present)
            distances[short], donors[short] = again
        return Neighbors(distances, donors)

    def _average(self, column: int, donors: Neighbors) -> Floats:
        distances, rows = donors
        k, values = min(self.n_neighbors, rows.shape[1]), self._donors[:, column]
        related = np.isfinite(distances)  # false for rows with no column in common
        farthest = np.where(related, distances, 0).max(axis=1, keepdims=True)
        ballots = voting.weigh_nearest(
            np.where(related, distances, farthest), rows, k, self.weights
        )
        ballots = ballots._replace(weights=ballots.weights * related[:, :k].ravel())
        means = voting.mean(voting.weighted_sum(ballots, values), ballots.totals())
        lonely = np.isnan(means)
        return np.where(lonely, np.nanmean(values, dtype=float), means) if lonely.any() else means

    def _marker(self) -> Any:
        if isinstance(self.missing_values, str):
            raise ValueError(f"missing_values must be a number; got {self.missing_values!r}.")
        return self.missing_values if isinstance(self.missing_values, Real) else np.nan

    def _validated(self, X: Any, **options: Any) -> NDArray[Any]:
        finite = "allow-nan" if math.isnan(self._marker()) else True
        floats = [np.float64, np.float32, np.float16]
        X = X if self.device == "cpu" else on_host(X)
        rows = validate_data(self, X, dtype=floats, ensure_all_finite=finite, **options)
        check_nothing_lost(X, rows, "X")
        return rows

    def _with_nan(self, rows: NDArray[Any]) -> NDArray[Any]:
        return np.where(rows == self._marker(), np.nan, rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = math.isnan(self._marker())
        return tags


def _by_function(metric: Any, marker: Any, queries: Floats, rows: Floats) -> Floats:
    pair = (np.where(np.isnan(table), marker, table) for table in (queries, rows))
    distances = pairwise_distances(
        *pair, metric=metric, missing_values=marker, ensure_all_finite="allow-nan"
    )
    return np.where(np.isnan(distances), np.inf, distances)
