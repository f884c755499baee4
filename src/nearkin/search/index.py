"""`Index`, the public face of search."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.search import auto
from nearkin.search.metrics.catalogue import make_metric
from nearkin.search.radius import find_within
from nearkin.search.request import Request
from nearkin.search.running import find_nearest
from nearkin.search.runtime.threads import check_n_jobs, thread_count
from nearkin.search.stored import distinct_rows
from nearkin.search.validation import as_count, as_radii, as_rows, storage_dtype


class Neighbors(NamedTuple):
    """What a search found: for each query, nearest first, and equal distances by row."""

    distances: NDArray[Any]
    indices: NDArray[Any]


class Index:
    """Exact nearest-neighbour search over the rows of an array.

    The engine, the batch and the number of threads change only the time taken, never a bit of
    the answer. An index owns a copy of its rows, and threads and forks can share it.

    Parameters
    ----------
    X : array-like of shape (rows, columns)
        Finite real numbers.
    metric : str, default "euclidean"
        "euclidean", "sqeuclidean", "manhattan", "chebyshev", "minkowski", "seuclidean",
        "mahalanobis", "cosine", "hamming" or "haversine", or scikit-learn's or SciPy's spelling.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default "auto"
        "auto" tries a sample of the data, and takes the engine that should be fastest.
    n_jobs : int, optional
        Threads to use. The default, like -1, is every core that the process is allowed.
    device : {"cpu"}, default "cpu"
    p : float, optional
        The power of "minkowski", above 0. The default is 2.
    metric_params : dict, optional
        `w`, column weights, for the Minkowski family; `V`, variances, for "seuclidean"; `V` or
        `VI`, a covariance or its inverse, for "mahalanobis". A missing `V` is estimated from `X`.

    Examples
    --------
    >>> index = Index([[0, 0], [3, 4], [6, 8]])
    >>> index.query([[3, 3]], k=2).indices
    array([[1, 0]])
    """

    def __init__(
        self,
        X: ArrayLike,
        metric: str = "euclidean",
        algorithm: str = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
        *,
        p: float | None = None,
        metric_params: Mapping[str, Any] | None = None,
    ) -> None:
        if algorithm not in auto.ALGORITHMS:
            raise ValueError(f"algorithm must be one of {auto.ALGORITHMS}; got {algorithm!r}.")
        if device != "cpu":
            raise ValueError(f"device must be 'cpu', the only one supported; got {device!r}.")
        check_n_jobs(n_jobs)
        self.metric, self.n_jobs, self._asked_algorithm = metric, n_jobs, algorithm
        threads = thread_count(n_jobs)
        rows = as_rows(X, "X", threads)
        if rows.size == 0:
            raise ValueError(
                f"X needs at least one row and one column, but has shape {rows.shape}."
            )
        dtype = storage_dtype(rows)
        fitted = make_metric(metric, p, metric_params, rows)
        if fitted.check is not None:
            fitted.check(rows, "X")
        self._choice = auto.choose_engine(algorithm, distinct_rows(rows, dtype), fitted, threads)
        self._engine = self._choice.engine

    def query(self, Q: ArrayLike | None = None, k: int = 5) -> Neighbors:
        """Find the `k` nearest stored rows to each row of `Q`.

        Parameters
        ----------
        Q : array-like of shape (queries, columns), or None
            None asks for each stored row in turn, with that row itself left out.
        k : int, default 5

        Returns
        -------
        distances : float64 array of shape (queries, k)
        indices : int64 array of shape (queries, k)
        """
        threads = thread_count(self.n_jobs)
        request = self._request(Q, threads)
        k = as_count(k, len(self), own_row_left_out=Q is None)
        found = find_nearest(self._choice.engine_for(request.size, k, threads), request, k, threads)
        return Neighbors(found.distances, found.rows)

    def query_radius(self, Q: ArrayLike | None, r: ArrayLike) -> Neighbors:
        """Find every stored row at distance `r` or less from each row of `Q`.

        Parameters
        ----------
        Q : array-like of shape (queries, columns), or None
            None asks for each stored row in turn, with that row itself left out.
        r : float, or array-like of shape (queries,)

        Returns
        -------
        distances, indices : object arrays of shape (queries,)
            One sorted array for each query, which may be empty.
        """
        threads = thread_count(self.n_jobs)
        request = self._request(Q, threads)
        request = request._replace(radii=as_radii(r, request.size))
        return Neighbors(*find_within(self._engine, request, threads))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of stored rows and columns."""
        return len(self), self._engine.stored.columns

    @property
    def algorithm(self) -> str:
        """The engine that holds the rows: "kd_tree", "ball_tree" or "brute"."""
        return self._engine.algorithm

    def __len__(self) -> int:
        return self._engine.stored.row_count

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<Index of {rows:,} x {columns:,} rows, {self.metric}, {self.algorithm}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows and the frozen metric, not a layout that is tuned to this processor."""
        stored = self._engine.stored
        options: dict[str, Any] = {
            "metric": self.metric,
            "metric_params": self._engine.metric.params,
            "algorithm": self._asked_algorithm,
            "n_jobs": self.n_jobs,
        }
        return functools.partial(type(self), **options), (stored.table()[stored.positions()],)

    def _request(self, Q: ArrayLike | None, threads: int) -> Request:
        stored, metric = self._engine.stored, self._engine.metric
        if Q is None:
            own_rows = np.arange(len(self), dtype=np.int32)
            return Request(stored.table(), stored.positions(), own_rows=own_rows)
        queries = as_rows(Q, "Q", threads)
        if queries.shape[1] != stored.columns:
            raise ValueError(
                f"Q has {queries.shape[1]} columns, but the index was built on {stored.columns}."
            )
        if metric.check is not None:
            metric.check(queries, "Q")
        return Request(queries)
