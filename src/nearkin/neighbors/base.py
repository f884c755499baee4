"""What every drop-in shares: its search parameters, input validation, and the fitted search.

Programs filter and match scikit-learn's messages, so those here are worded as its own.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.metrics import DistanceMetric, pairwise_distances
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from nearkin import search
from nearkin.arrays import ArrayOrigin, Mask, Matrix, is_sparse, library_of, on_host
from nearkin.devices import require_cpu
from nearkin.parallel import block_slices
from nearkin.parameters import NONE, check_parameters, number
from nearkin.search import EstimatorIndex, Index, Neighbors, Precomputed

AnyIndex = Index | Precomputed
MetricLike: TypeAlias = str | Callable[..., float] | DistanceMetric
MetricParams = dict[str, Any] | None

# A caller that only sums its neighbours up holds this many at once: 64 MB of distances and rows.
BLOCK_NEIGHBORS = 1 << 22
_NAMED_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
_KD_TREE_METRICS = (*_NAMED_POWERS.values(), "minkowski", "p", "l1", "l2", "cityblock", "infinity")
_ANY_RADIUS = number(lambda value: not math.isnan(value), "of either sign") | NONE
_NO_TARGET = "no_validation"  # what `validate_data` takes for an absent y


@dataclass(frozen=True)
class FittedSearch:
    """The indexed training rows. As `queries`, None asks for each one's other neighbours."""

    index: AnyIndex
    allowed: Mask | None = None  # the rows whose sample weight is above 0, or None for all
    precomputed: bool = False  # whether a query is a row of distances to the training rows

    def available(self, *, own_row_left_out: bool = False) -> int:
        """Return how many neighbours a query can have."""
        rows = len(self.index) if self.allowed is None else int(np.count_nonzero(self.allowed))
        return rows - 1 if own_row_left_out else rows

    def refuse_signed(self, user: str) -> None:
        """Refuse inner products, for a `user` that needs distances from 0 up."""
        search.refuse_signed(getattr(self.index, "metric", None), user)

    def nearest(self, queries: Matrix | None, k: int | None, extra: int = 0) -> Neighbors:
        """Find `k` neighbours, and up to `extra` more if every query has them."""
        if not isinstance(k, Integral):
            raise TypeError(f"n_neighbors must be a whole number; got {k!r}.")
        k = int(k)
        if k < 1:
            raise ValueError(f"Expected n_neighbors > 0. Got {k}.")
        available = self.available(own_row_left_out=queries is None)
        if k > available:
            asked = len(self.index) if queries is None else queries.shape[0]
            removed = "" if self.allowed is None else " Rows of weight 0 do not count."
            raise ValueError(
                f"Expected n_neighbors {'<' if queries is None else '<='} n_samples_fit, but "
                f"n_neighbors = {k}, n_samples_fit = {self.available()}, "
                f"n_samples = {asked}.{removed}"
            )
        found = self.index.query(queries, min(k + extra, available), allowed=self.allowed)
        if not self.precomputed:
            return found
        fewest = int((found.indices >= 0).sum(axis=1).min())  # a sparse graph may list too few
        if fewest < k:
            raise ValueError(
                f"{k} neighbors per samples are required, but some samples have only {fewest} "
                "in the precomputed graph. Ask for fewer, or build the graph with more."
            )
        return Neighbors(found.distances[:, :fewest], found.indices[:, :fewest])

    def nearest_by_blocks(self, queries: Matrix | None, k: Any, extra: int) -> Iterator[Neighbors]:
        """Answer as `nearest` does, in blocks that hold about `BLOCK_NEIGHBORS` each."""
        if queries is None or not k or queries.shape[0] * k <= BLOCK_NEIGHBORS:
            yield self.nearest(queries, k, extra)
            return
        for block in block_slices(queries.shape[0], BLOCK_NEIGHBORS // k):
            yield self.nearest(queries[block], k, extra)

    def within(self, queries: Matrix | None, radii: Any) -> Neighbors:
        """Find the rows within one radius, or each query's own, nearest first."""
        return self.index.query_radius(queries, radii, allowed=self.allowed)

    def within_by_blocks(self, queries: Matrix | None, radii: Any) -> Iterator[Neighbors]:
        """Answer radius queries in blocks that hold about `BLOCK_NEIGHBORS` each.

        A radius may hold every row, so the first block is small. Each later one is sized by what
        the last one found, but is at most 16 times as long, in case those queries were unusual.
        """
        if queries is None:
            yield self.within(None, radii)
            return
        signed = search.is_signed(getattr(self.index, "metric", None))
        radii = search.check_radii(radii, queries.shape[0], signed=signed)
        block = slice(0, 64)
        while block.start < len(radii):
            found = self.within(queries[block], radii[block])
            yield found
            per_query = 1 + np.mean([len(rows) for rows in found.indices])
            size = min(16 * len(found.indices), 1 + int(BLOCK_NEIGHBORS / per_query))
            block = slice(block.stop, block.stop + size)


def make_index(
    rows: Matrix,
    metric: MetricLike,
    params: dict[str, Any],
    algorithm: str,
    n_jobs: int | None,
    device: str,
) -> AnyIndex:
    """Index the rows. Metrics that only scikit-learn can compute come a block at a time."""
    if rows.shape[0] == 0:
        raise ValueError(f"X needs at least one row, but has shape {tuple(rows.shape)}.")
    if metric == "pyfunc":
        params = dict(params)
        metric = params.pop("func", metric)
    if isinstance(metric, DistanceMetric):
        pairwise = metric.pairwise
    elif callable(metric) and is_sparse(rows):
        pairwise = partial(pairwise_distances, metric=metric, **params)
    elif metric == "precomputed":
        pairwise = None
    else:
        return EstimatorIndex(rows, metric, algorithm, n_jobs, device, metric_params=params)
    require_cpu(device, f"The metric {metric!r}")
    if pairwise is not None:
        search.check_rows(rows, "X", 1)
    return Precomputed(rows, n_jobs, pairwise)


class HasSearch:
    """An estimator or a tree. Passed to an unsupervised `fit`, it shares its search."""

    search_: FittedSearch


@dataclass(eq=False, repr=False, kw_only=True)
class SearchParameters(BaseEstimator):
    """The parameters that all the estimators have. `NearestNeighbors` describes them.

    Estimators are dataclasses, whose constructors only assign, as scikit-learn's contract asks.
    The defaults also serve a user's subclass that sets only scikit-learn's own parameters.
    """

    algorithm: str = "auto"
    leaf_size: int = 30
    metric: MetricLike = "minkowski"
    p: float | None = 2
    metric_params: MetricParams = None
    n_jobs: int | None = None
    device: str = "cpu"


class NeighborsBase(HasSearch, MultiOutputMixin, SearchParameters):
    """An estimator that holds a search over its training rows."""

    def _check_parameters(self) -> None:
        check_parameters(self, **{"radius": _ANY_RADIUS} if search.is_signed(self.metric) else {})

    def _fit_unsupervised(self, X: Any) -> None:
        self._check_parameters()
        if isinstance(X, HasSearch):
            self._resolve_metric()
            self.search_ = X.search_
            self.n_samples_fit_, self.n_features_in_ = self.search_.index.shape
        else:
            self._fit_search(validate_rows(self, X))

    def _fit_search(self, rows: Matrix, allowed: Mask | None = None) -> None:
        self._resolve_metric()
        precomputed = self.metric == "precomputed"
        if precomputed and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, but its shape is {rows.shape}.")
        if self.algorithm.endswith("tree"):
            self._check_tree(rows)
        metric, params = self.effective_metric_, self.effective_metric_params_
        if allowed is not None and metric in ("seuclidean", "mahalanobis"):
            # Rows of weight 0 must not count in the estimate of the covariance either.
            params = Index(on_host(rows)[allowed], metric, metric_params=params).metric_params
        index = make_index(rows, metric, params, self.algorithm, self.n_jobs, self.device)
        self.search_ = FittedSearch(index, allowed, precomputed)
        self.n_samples_fit_ = rows.shape[0]

    def _check_tree(self, rows: Matrix) -> None:
        """Object where scikit-learn does, so that a program can switch back."""
        params = self.effective_metric_params_ if self.effective_metric_ == "minkowski" else {}
        is_object = isinstance(self.metric, DistanceMetric)
        suits_kd_tree = is_object or self.effective_metric_ in _KD_TREE_METRICS
        if is_sparse(rows):
            warnings.warn("cannot use tree with sparse input: using brute force", stacklevel=4)
        elif (params.get("p") or 1) < 1:
            raise ValueError(
                f'algorithm="{self.algorithm}" does not support 0 < p < 1 for the Minkowski '
                'metric. To resolve this problem either set p >= 1 or algorithm="brute".'
            )
        elif self.algorithm == "kd_tree" and (params.get("w") is not None or not suits_kd_tree):
            raise ValueError(
                "algorithm='kd_tree' takes only Minkowski metrics without column weights. Use "
                "algorithm='auto', which takes a kd-tree wherever that is fastest."
            )

    def _resolve_metric(self) -> None:
        """Combine `metric`, `p` and `metric_params` into the two `effective_metric` attributes."""
        params = dict(self.metric_params or {})
        if "p" in params and self.p is not None:
            warnings.warn(
                "Parameter p is found in metric_params, so the estimator's own p is ignored.",
                SyntaxWarning,
                stacklevel=4,
            )
        self.effective_metric_ = self.metric
        self.effective_metric_params_ = params
        if self.metric == "minkowski":
            p = params.pop("p", self.p)
            w = params.pop("w", None)
            if w is None and p in _NAMED_POWERS:
                self.effective_metric_ = _NAMED_POWERS[p]
            else:
                params.update(p=p, w=w)

    def _validate_queries(self, X: Any) -> Matrix | None:
        """Check the queries. None, which stands for the training rows, passes through."""
        if not hasattr(self, "search_"):
            check_is_fitted(self)
        # scikit-learn's checks take longer than a small search, so skip them where they would pass.
        is_plain_array = (
            type(X) is np.ndarray
            and X.dtype.kind in "fiu"
            and X.shape[1:] == (self.n_features_in_,)
            and len(X) > 0
            and isinstance(self.search_.index, Index)
            and not hasattr(self, "feature_names_in_")
        )
        return X if X is None or is_plain_array else validate_rows(self, X, reset=False)

    def _to_origin(self, X: Any, result: Any) -> Any:
        """Convert an array, or a list or tuple of them, to the library and device of `X`."""
        if self.device == "cpu":
            return result
        convert = ArrayOrigin.of(X).convert
        several = isinstance(result, list | tuple)
        return type(result)(map(convert, result)) if several else convert(result)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "search_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


def validate_rows(model: NeighborsBase, X: Any, y: Any = _NO_TARGET, **options: Any) -> Any:
    """Check shapes and column names, and return what scikit-learn's `validate_data` would.

    The values are left for the search to check, since it can say which one is at fault. The
    training rows may also come inside a fitted estimator, or any library's tree.
    """
    is_training = options.get("reset", True)
    if is_training and isinstance(X, NeighborsBase):
        X = X.search_.index.stored_rows()
    elif is_training and hasattr(X, "query_radius") and hasattr(X, "data"):
        X = np.asarray(X.data)
    if model.device != "cpu" and library_of(X):
        if X.ndim == 2:  # the rows stay on the GPU, and a placeholder of their shape is checked
            placeholder = np.broadcast_to(np.float32(0), X.shape)
            checked = validate_rows(model, placeholder, on_host(y), **options)
            return X if y is _NO_TARGET else (X, checked[1])
        X = on_host(X)  # to be refused in the usual words
    precomputed = model.metric == "precomputed"
    if precomputed and is_sparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"Sparse distances in {X.format!r} format are not supported due to its handling "
            "of explicit zeros, which stand for neighbours at distance 0. Use CSR."
        )
    options.update(accept_sparse="csr", ensure_all_finite=precomputed)
    checked = validate_data(model, X, y, **options)
    rows = checked if y is _NO_TARGET else checked[0]
    search.check_nothing_lost(X, rows, "X")
    if precomputed:
        check_non_negative(rows, "precomputed distance matrix.")
    return checked
