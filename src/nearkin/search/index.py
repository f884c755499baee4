"""`Index`, the public face of search."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.search import auto
from nearkin.search.metrics.catalogue import make_metric, standard_name
from nearkin.search.radius import find_within
from nearkin.search.request import Request
from nearkin.search.running import find_nearest
from nearkin.search.runtime.threads import check_n_jobs, thread_count
from nearkin.search.validation import as_count, as_mask, as_radii, as_rows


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
    X : array-like or sparse matrix of shape (rows, columns)
        Finite real numbers.
    metric : str or callable, default "euclidean"
        "euclidean", "manhattan", "chebyshev", "minkowski", "seuclidean", "mahalanobis", "cosine",
        "hamming", "haversine", or another that `docs/search.md` lists, in scikit-learn's or
        SciPy's spelling; or a function of two rows, which is fast if made with `numba.njit`.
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

    query_name = "Q"  # what errors call the queries

    def __init__(
        self,
        X: ArrayLike,
        metric: str | Callable[..., float] = "euclidean",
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
        self._allow_nan = not callable(metric) and standard_name(metric) == "nan_euclidean"
        rows = as_rows(X, "X", threads, allow_nan=self._allow_nan)
        if 0 in rows.shape:
            raise ValueError(
                f"X needs at least one row and one column, but has shape {rows.shape}."
            )
        fitted = make_metric(metric, p, metric_params, rows)
        if fitted.check is not None:
            fitted.check(rows, "X")
        threads = 1 if fitted.holds_the_lock else threads
        self._choice = auto.choose_engine(algorithm, rows, fitted, threads)
        self._engine = self._choice.engine

    def query(
        self,
        Q: ArrayLike | None = None,
        k: int = 5,
        *,
        allowed: ArrayLike | None = None,
        max_distance: ArrayLike | None = None,
    ) -> Neighbors:
        """Find the `k` nearest stored rows to each row of `Q`.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (queries, columns), or None
            None asks for each stored row in turn, with that row itself left out.
        k : int, default 5
        allowed : boolean array of shape (rows,), optional
            Only these rows can be found.
        max_distance : float, or array-like of shape (queries,), optional
            Only rows at this distance or less can be found.

        Returns
        -------
        distances : float64 array of shape (queries, k)
        indices : int64 array of shape (queries, k)
            Where `allowed` or `max_distance` leaves fewer than `k` rows, the last places hold
            infinity and -1.
        """
        threads = thread_count(self.n_jobs)
        request = self._request(Q, threads)
        k = as_count(k, len(self), own_row_left_out=Q is None)
        if max_distance is not None:
            request = request._replace(radii=as_radii(max_distance, request.size, "max_distance"))
        engine = self._choice.engine_for(request.size, k, as_mask(allowed, len(self)), threads)
        found = find_nearest(engine, request, k, threads)
        if len(found.counts):
            found.pad(-1)
        return Neighbors(found.distances, found.rows)

    def query_radius(
        self, Q: ArrayLike | None, r: ArrayLike, *, allowed: ArrayLike | None = None
    ) -> Neighbors:
        """Find every stored row at distance `r` or less from each row of `Q`.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (queries, columns), or None
            None asks for each stored row in turn, with that row itself left out.
        r : float, or array-like of shape (queries,)
        allowed : boolean array of shape (rows,), optional
            Only these rows can be found.

        Returns
        -------
        distances, indices : object arrays of shape (queries,)
            One sorted array for each query, which may be empty.
        """
        threads, mask = thread_count(self.n_jobs), as_mask(allowed, len(self))
        request = self._request(Q, threads)
        request = request._replace(radii=as_radii(r, request.size))
        engine = self._engine if mask is None else self._engine.among(mask)
        return Neighbors(*find_within(engine, request, threads))

    def stored_rows(self) -> Any:
        """Return a copy of the rows, as float32 or float64, dense or sparse as they came."""
        return self._engine.stored.table()[self._engine.stored.positions()]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of stored rows and columns."""
        return len(self), self._engine.stored.columns

    @property
    def metric_params(self) -> dict[str, Any]:
        """A copy of the metric's parameters, with any that were estimated from the rows."""
        return copy.deepcopy(self._engine.metric.params)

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
        options: dict[str, Any] = {
            "metric": self.metric,
            "metric_params": self.metric_params,
            "algorithm": self._asked_algorithm,
            "n_jobs": self.n_jobs,
        }
        return functools.partial(type(self), **options), (self.stored_rows(),)

    def _request(self, Q: ArrayLike | None, threads: int) -> Request:
        stored, metric = self._engine.stored, self._engine.metric
        if Q is None:
            own_rows = np.arange(len(self), dtype=np.int32)
            return Request(stored.table(), stored.positions(), own_rows=own_rows)
        queries = as_rows(Q, self.query_name, threads, allow_nan=self._allow_nan)
        if queries.shape[1] != stored.columns:
            raise ValueError(
                f"{self.query_name} has {queries.shape[1]} columns, but the index was built on "
                f"{stored.columns}."
            )
        if metric.check is not None:
            metric.check(queries, self.query_name)
        return Request(queries)
