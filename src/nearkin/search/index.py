"""`Index`, the public face of search."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from nearkin.arrays import ArrayOrigin, Integers, Longs, Matrix, on_host
from nearkin.devices import DeviceError, check_device
from nearkin.files.archive import write_archive
from nearkin.parallel import ForkSafeLock
from nearkin.search import serialization
from nearkin.search.config import IndexConfig
from nearkin.search.cpu.backend import CpuBackend
from nearkin.search.cpu.tree import TreeEngine
from nearkin.search.query import Query
from nearkin.search.results import Neighbors
from nearkin.search.segments import Segment, SegmentSet
from nearkin.search.storage import storage_for
from nearkin.search.validation import check_ids, check_k, check_mask, check_radii
from nearkin.threads import thread_count


class Index:
    """Exact nearest-neighbour search over the rows of an array.

    The engine, the batch and the number of threads change only the time taken, never a bit of
    the answer. An index owns a copy of its rows, and threads can share it, as can forks
    unless it is on a GPU.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, columns)
        Finite real numbers.
    metric : str or callable, default "euclidean"
        One of "euclidean", "manhattan", "chebyshev", "minkowski", "seuclidean", "mahalanobis",
        "cosine", "hamming", "haversine" and the others that `docs/search.md` lists, in
        scikit-learn's or SciPy's spelling. Or a function of two rows, which is fast if made with
        `numba.njit`.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default "auto"
        The engine. "auto" tries a sample of the data, and takes the one that should be fastest.
    n_jobs : int, optional
        Threads to use. The default, like -1, is every core that the process is allowed.
    device : str, default "cpu"
        With "cuda", or such as "cuda:1", it searches on that GPU. It then takes PyTorch and CuPy
        arrays too, and answers them in kind.
    p : float, optional
        The power of "minkowski", above 0. The default is 2.
    metric_params : dict, optional
        Column weights `w`, for the Minkowski family; variances `V`, for "seuclidean"; a covariance
        `V` or its inverse `VI`, for "mahalanobis". A missing `V` is estimated from `X`.

    Examples
    --------
    >>> index = Index([[0, 0], [3, 4], [6, 8]])
    >>> index.query([[3, 3]], k=2).indices
    array([[1, 0]])
    """

    _query_name: ClassVar[str] = "Q"  # what errors call the queries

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
        config, rows = IndexConfig.fit(X, metric, algorithm, n_jobs, device, p, metric_params)
        segment = Segment.of(config.build(rows, refit=False), None)
        self._start(SegmentSet.of(config, [segment], segment.size), ArrayOrigin.of(X))

    def _start(self, state: SegmentSet, origin: ArrayOrigin) -> None:
        self.metric = state.config.given_metric
        self._state = state
        self._origin = origin
        self._updating = ForkSafeLock()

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
            How many neighbours to find.
        allowed : array of bool, optional
            Only these ids can be found. It has a place for each id given so far.
        max_distance : float, or array-like of shape (queries,), optional
            Only rows at this distance or less can be found.

        Returns
        -------
        distances : float64 array of shape (queries, k)
            Nearest first. Where `allowed` or `max_distance` leaves fewer than `k` rows, the last
            places hold infinity.
        indices : int64 array of shape (queries, k)
            The rows' ids, with equal distances in order of id. Empty places hold -1.

        Examples
        --------
        >>> index = Index([[0, 0], [3, 4], [6, 8]])
        >>> index.query([[0, 0]], k=3, max_distance=6)
        Neighbors(distances=array([[ 0.,  5., inf]]), indices=array([[ 0,  1, -1]]))
        """
        if isinstance(Q, list):
            Q = self._state.config.check(Q, self._query_name)
        is_plain = type(Q) is np.ndarray and type(k) is int and allowed is max_distance is None
        if is_plain and (found := self._state.search_prepared(Q, k, self._query_name)):
            return found
        state, query = self._make_query(Q, allowed)
        query = query._replace(k=check_k(k, state.size, own_row_left_out=Q is None))
        if max_distance is not None:
            query = query._replace(radii=check_radii(max_distance, query.size, "max_distance"))
        if state.needs_flush(query):
            state = self._publish(state, state.flushed())
        return self._convert(state.search(query), Q)

    def query_radius(
        self, Q: ArrayLike | None, r: ArrayLike, *, allowed: ArrayLike | None = None
    ) -> Neighbors:
        """Find every stored row at distance `r` or less from each row of `Q`.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (queries, columns), or None
            None asks for each stored row in turn, with that row itself left out.
        r : float, or array-like of shape (queries,)
            The radius, which may differ between queries.
        allowed : array of bool, optional
            Only these ids can be found. It has a place for each id given so far.

        Returns
        -------
        distances : object array of shape (queries,)
            A sorted array for each query, which may be empty.
        indices : object array of shape (queries,)
            The ids of those rows.

        Examples
        --------
        >>> Index([[0, 0], [3, 4], [6, 8]]).query_radius([[0, 0]], r=5).indices[0]
        array([0, 1])
        """
        state, query = self._make_query(Q, allowed)
        query = query._replace(radii=check_radii(r, query.size))
        return self._convert(self._publish(state, state.flushed()).search_radius(query), Q)

    def add(self, X: ArrayLike) -> Longs:
        """Store more rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            Dense or sparse, as the first rows were.

        Returns
        -------
        int64 array of shape (rows,)
            Their ids. Ids count up from 0, and are never reused.

        Examples
        --------
        >>> Index([[0, 0], [3, 4]]).add([[6, 8]])
        array([2])
        """
        config = self._state.config
        rows = config.check(X, "X")
        if storage_for(rows) is not config.storage:
            kind = config.storage.name
            raise ValueError(f"The index holds {kind} rows, so X must be {kind} too.")
        with self._updating:
            self._state = state = self._state.with_rows(rows)
        return np.arange(state.next_id - rows.shape[0], state.next_id)

    def remove(self, ids: ArrayLike) -> None:
        """Forget the rows with these ids.

        Parameters
        ----------
        ids : int, or array-like of int
            If one of them is not stored, that is an error, and nothing changes.

        Examples
        --------
        >>> index = Index([[0, 0], [3, 4], [6, 8]])
        >>> index.remove(1)
        >>> index.ids
        array([0, 2])
        """
        removed = check_ids(ids)
        with self._updating:
            self._state = self._state.without(removed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows, their ids and the metric to one file, for `nearkin.load`.

        Parameters
        ----------
        path : str or path
            Where to write. A failure leaves any file that is there as it was.

        Examples
        --------
        >>> import nearkin, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Index([[0, 0], [3, 4]]).save(f"{folder}/points.nearkin")
        ...     nearkin.load(f"{folder}/points.nearkin")
        <Index of 2 x 2 rows, euclidean>
        """
        write_archive(path, serialization.to_contents(self._flushed()))

    def stored_rows(self) -> Matrix:
        """Copy the rows out.

        Returns
        -------
        ndarray or CSR array of shape (rows, columns)
            The rows in order of id, as float32 or float64, and dense or sparse as they came.
        """
        return self._flushed().rows()

    @property
    def ids(self) -> Longs:
        """The ids of the stored rows, in order."""
        return self._flushed().ids()

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of stored rows and columns."""
        return len(self), self._state.config.columns

    @property
    def metric_params(self) -> dict[str, Any]:
        """A copy of the metric's parameters, with any that were estimated from the rows."""
        return self._state.config.metric_params

    @property
    def algorithm(self) -> str:
        """The engine that holds most rows, which is "kd_tree", "ball_tree" or "brute".

        Under "auto", a batch that repays building a better one can change it.
        """
        segments = self._state.segments
        return segments[0].backend.algorithm if segments else "brute"

    @property
    def device(self) -> str:
        """Where searches run."""
        return self._state.config.device

    @property
    def n_jobs(self) -> int | None:
        """The threads to use, which can be set."""
        return self._state.config.n_jobs

    @n_jobs.setter
    def n_jobs(self, n_jobs: int | None) -> None:
        self._state.config.n_jobs = n_jobs

    def __len__(self) -> int:
        return self._state.size

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<Index of {rows:,} x {columns:,} rows, {self.metric}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows and the frozen metric, not a layout that is tuned to this processor."""
        return self._unpickled, (serialization.to_contents(self._flushed()), self.device)

    @classmethod
    def _unpickled(cls, contents: dict[str, Any], device: str) -> Self:
        try:
            check_device(device)
        except DeviceError as error:
            warnings.warn(f"This index is loaded on the CPU. {error}", stacklevel=2)
            device = "cpu"
        index = cls.__new__(cls)
        index._start(serialization.from_contents(contents, device), ArrayOrigin())
        return index

    def _make_query(self, Q: ArrayLike | None, allowed: Any) -> tuple[SegmentSet, Query]:
        state = self._state
        config = state.config
        threads = thread_count(config.n_jobs)
        if Q is not None:
            rows = config.check(Q, self._query_name, threads)
            return state, Query(rows, threads=threads, allowed=check_mask(allowed, state.next_id))
        mask = check_mask(allowed, state.next_id)
        state = self._publish(state, state.compacted())
        query = state.segments[0].backend.stored_rows() if state.size else Query(state.rows())
        return state, query._replace(threads=threads, allowed=mask, is_self_query=True)

    def _flushed(self) -> SegmentSet:
        state = self._state
        return self._publish(state, state.flushed())

    def _publish(self, old: SegmentSet, new: SegmentSet) -> SegmentSet:
        """Keep a new layout of the same rows for later queries, unless an update has come first."""
        if new is not old:
            with self._updating:
                if self._state is old:
                    self._state = new
        return new

    def _convert(self, found: Neighbors, Q: Any) -> Neighbors:
        if self._state.config.device == "cpu":
            return found
        origin = self._origin if Q is None else ArrayOrigin.of(Q)
        return Neighbors(*map(origin.convert, found))


class EstimatorIndex(Index):
    """An estimator's index. Its queries are called X, and its answers are always NumPy's."""

    _query_name = "X"

    def _convert(self, found: Neighbors, Q: Any) -> Neighbors:
        return Neighbors(*map(on_host, found))


def state_of(index: Index) -> SegmentSet:
    """Return the segments and the configuration of an index, as they are now."""
    return index._flushed()


def tree_of(index: Index) -> tuple[Any, Integers]:
    """Return a tree's arrays, as `kernels.tree_bounds` has them, and the row at each position."""
    match state_of(index).segments[0].backend:
        case CpuBackend(engine=TreeEngine() as engine):
            return engine.tree, engine.storage.rows
    raise ValueError("Only an index with algorithm='kd_tree' or 'ball_tree' has leaves.")


def index_to_contents(index: Index, *, with_engine: bool = False) -> dict[str, Any]:
    """Describe an index in plain values and arrays, as `serialization` does."""
    return serialization.to_contents(state_of(index), with_engine=with_engine)


def index_from_contents(contents: dict[str, Any], device: str = "cpu") -> Index:
    """Rebuild an index from what `save` or `index_to_contents` kept."""
    return Index._unpickled(contents, device)
