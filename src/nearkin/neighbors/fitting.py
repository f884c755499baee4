"""What every drop-in shares: checking rows as scikit-learn does, and indexing them."""

import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.metrics import DistanceMetric
from sklearn.utils.validation import check_is_fitted, check_non_negative, validate_data

from nearkin.arrays import ArrayOrigin, is_sparse, library_of, on_host
from nearkin.neighbors.searches import Search, make_search
from nearkin.neighbors.trees import Tree
from nearkin.parameters import check_parameters
from nearkin.search import Index, check_nothing_lost

_NAMED_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
_KD_TREE_METRICS = (*_NAMED_POWERS.values(), "minkowski", "p", "l1", "l2", "cityblock", "infinity")
_NO_TARGET = "no_validation"


class Searching(MultiOutputMixin, BaseEstimator):
    """An estimator that holds a search over its training rows."""

    algorithm: str
    device: str = "cpu"
    metric: Any
    metric_params: dict[str, Any] | None
    n_jobs: int | None
    p: float | None
    _search: Search
    _allowed: Any  # a mask of the rows that can be neighbours, or None for all

    def _fit(self, X: Any) -> None:
        """Index a table, or adopt the search of a tree or of another estimator."""
        check_parameters(self)
        if isinstance(X, Tree | Searching):
            self._name_metric()
            self._search, self._allowed = X._search, getattr(X, "_allowed", None)
            self.n_samples_fit_, self.n_features_in_ = self._search.shape
        else:
            self._index(self._validated(_rows_of(X)))

    def _validated_pair(self, X: Any, y: Any) -> tuple[Any, Any]:
        check_parameters(self)
        return self._validated(_rows_of(X), y, multi_output=True)

    def _index(self, rows: Any, allowed: Any = None) -> None:
        self._name_metric()
        if self.metric == "precomputed" and rows.shape[0] != rows.shape[1]:
            raise ValueError(f"Precomputed matrix must be square, but its shape is {rows.shape}.")
        if self.algorithm.endswith("tree"):
            self._check_tree(is_sparse(rows))
        metric, params = self.effective_metric_, self.effective_metric_params_
        if allowed is not None and metric in ("seuclidean", "mahalanobis"):
            params = Index(on_host(rows)[allowed], metric, metric_params=params).metric_params
        self._search = make_search(rows, metric, params, self.algorithm, self.n_jobs, self.device)
        self._allowed, self.n_samples_fit_ = allowed, rows.shape[0]

    def _check_tree(self, sparse_rows: bool) -> None:
        """Object where scikit-learn does, so that a program can switch back.

        Programs filter and match these messages, so they are worded as its own.
        """
        params = self.effective_metric_params_ if self.effective_metric_ == "minkowski" else {}
        boxed = self.effective_metric_ in _KD_TREE_METRICS or isinstance(
            self.metric, DistanceMetric
        )
        if sparse_rows:
            warnings.warn("cannot use tree with sparse input: using brute force", stacklevel=4)
        elif (params.get("p") or 1) < 1:
            raise ValueError(
                f'algorithm="{self.algorithm}" does not support 0 < p < 1 for the Minkowski '
                'metric. To resolve this problem either set p >= 1 or algorithm="brute".'
            )
        elif self.algorithm == "kd_tree" and (params.get("w") is not None or not boxed):
            raise ValueError(
                "algorithm='kd_tree' takes only Minkowski metrics without column weights. Use "
                "algorithm='auto', which takes a kd-tree wherever that is fastest."
            )

    def _name_metric(self) -> None:
        metric, params = self.metric, dict(self.metric_params or {})
        if "p" in params and self.p is not None:
            warnings.warn(
                "Parameter p is found in metric_params, so the estimator's own p is ignored.",
                SyntaxWarning,
                stacklevel=4,
            )
        if metric == "minkowski":
            p, w = params.pop("p", self.p), params.pop("w", None)
            if w is None and p in _NAMED_POWERS:
                metric = _NAMED_POWERS[p]
            else:
                params |= {"p": p, "w": w}
        self.effective_metric_, self.effective_metric_params_ = metric, params

    def _validated(self, X: Any, y: Any = _NO_TARGET, **options: Any) -> Any:
        """Check shapes and names. The search checks the values, and can say which is at fault."""
        if self.device != "cpu" and library_of(X):
            if X.ndim == 2:
                return self._validated_on_gpu(X, y, **options)
            X = on_host(X)  # to be refused in the usual words
        given = self.metric == "precomputed"
        if given and is_sparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
            raise TypeError(
                f"Sparse distances in {X.format!r} format are not supported due to its handling "
                "of explicit zeros, which stand for neighbours at distance 0. Use CSR."
            )
        checked = validate_data(self, X, y, accept_sparse="csr", ensure_all_finite=given, **options)
        rows = checked if y is _NO_TARGET else checked[0]
        check_nothing_lost(X, rows, "X")
        if given:
            check_non_negative(rows, "precomputed distance matrix.")
        return checked

    def _validated_on_gpu(self, X: Any, y: Any, **options: Any) -> Any:
        """Leave the rows where they are: scikit-learn checks a stand-in of the same shape."""
        stand_in = np.broadcast_to(np.float32(0), X.shape)
        checked = self._validated(stand_in, on_host(y), **options)
        return X if y is _NO_TARGET else (X, checked[1])

    def _in_kind(self, X: Any, answer: Any) -> Any:
        """Return an array, or a list or tuple of them, in the library of queries on a GPU."""
        if self.device == "cpu":
            return answer
        receive = ArrayOrigin.of(X).convert
        several = isinstance(answer, list | tuple)
        return type(answer)(map(receive, answer)) if several else receive(answer)

    def _queries(self, X: Any) -> Any:
        """Check a table of queries. None stands for the training rows."""
        if not hasattr(self, "_search"):
            check_is_fitted(self, "_search")
        if X is None or self._is_plain(X):
            return X
        return self._validated(X, reset=False)

    def _is_plain(self, X: Any) -> bool:
        """Tell an array that scikit-learn's checks, which outlast a search, would let through."""
        return (
            type(X) is np.ndarray
            and X.dtype.kind in "fiu"
            and X.shape[1:] == (self.n_features_in_,)
            and len(X) > 0
            and isinstance(self._search, Index)
            and not hasattr(self, "feature_names_in_")
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_search")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


def _rows_of(X: Any) -> Any:
    if isinstance(X, Searching):
        return X._search.stored_rows()
    return np.asarray(X.data) if hasattr(X, "query_radius") and hasattr(X, "data") else X
