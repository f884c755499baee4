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
from nearkin.search.id_validation import check_allowed, check_distinct_ids, check_ordered_ids
from nearkin.search.query import Query
from nearkin.search.results import Neighbors, check_results_fit
from nearkin.search.segments import SegmentSet
from nearkin.search.validation import check_k, check_radii, check_shape
from nearkin.threads import thread_count

_FEW_RESULTS = 1 << 20


class Index:
    """Exact nearest-neighbour search over the rows of an array.

    The engine, the batch and the number of threads change only the time taken, never a bit of
    the answer. An index owns a copy of its rows, and threads can share it, as can forks
    unless it is on a GPU.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, columns)
        Finite real numbers. It may have no rows yet. Rows of float16, int8 or uint8 are stored as
        they are, and booleans take one bit each under "hamming", "jaccard" and their like.
    metric : str or callable, default "euclidean"
        One of "euclidean", "manhattan", "chebyshev", "minkowski", "seuclidean", "mahalanobis",
        "cosine", "inner_product", "hamming", "jaccard" and the others that `docs/search.md` lists,
        in scikit-learn's or SciPy's spelling. Or a function of two rows, which is fast if made with
        `numba.njit`. The distance of "inner_product" is the product negated.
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
    ids : array-like of int, of shape (rows,), optional
        Your own ids, which must be distinct and not negative. By default, they count up from 0.
    packed : bool, default False
        Whether rows and queries are bytes of eight bits each, as `numpy.packbits` makes them.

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
        ids: ArrayLike | None = None,
        packed: bool = False,
    ) -> None:
        config, rows = IndexConfig.fit(
            X, metric, algorithm, n_jobs, device, p, metric_params, packed
        )
        own_ids = None if ids is None else check_distinct_ids(ids, rows.shape[0])
        self._start(SegmentSet.of(config, rows, own_ids), ArrayOrigin.of(X), ids is not None)

    def _start(self, state: SegmentSet, origin: ArrayOrigin, has_own_ids: bool) -> None:
        self.metric = state.config.given_metric
        self._state = state
        self._origin = origin
        self._has_own_ids = has_own_ids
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
        allowed : array-like of int or of bool, optional
            Only these ids can be found. A mask has a place for each id from 0, and allows none
            beyond its end. Ids that are not stored are passed over.
        max_distance : float, or array-like of shape (queries,), optional
            Only rows at this distance or less can be found.

        Returns
        -------
        distances : float64 array of shape (queries, k)
            Nearest first. Where `allowed` or `max_distance` leaves fewer than `k` rows, the last
            places hold infinity.
        indices : int64 array of shape (queries, k)
            The rows' ids, with equal distances in order of insertion. Empty places hold -1.

        Examples
        --------
        >>> index = Index([[0, 0], [3, 4], [6, 8]])
        >>> index.query([[0, 0]], k=3, max_distance=6)
        Neighbors(distances=array([[ 0.,  5., inf]]), indices=array([[ 0,  1, -1]]))
        """
        if isinstance(Q, list):
            Q = self._state.config.check(Q, self._query_name)
        ids = None if allowed is None else check_allowed(allowed, own_ids=self._has_own_ids)
        is_plain = type(k) is int and max_distance is None
        if type(Q) is np.ndarray and is_plain and (found := self._state.search_prepared(Q, k, ids)):
            return found
        if isinstance(Q, np.ndarray) and type(k) is int and k <= len(self):
            check_shape(Q, self._query_name)
            _check_neighbors_fit(len(Q), k)  # before a mapped file of queries is read
        state, query = self._make_query(Q, ids)
        query = query._replace(k=check_k(k, state.size, own_row_left_out=Q is None))
        _check_neighbors_fit(query.size, query.k)
        if max_distance is not None:
            query = self._with_radii(query, max_distance, "max_distance")
        if state.needs_flush(query):
            state = self._flushed(state)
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
        allowed : array-like of int or of bool, optional
            Only these ids can be found. A mask has a place for each id from 0, and allows none
            beyond its end. Ids that are not stored are passed over.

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
        state, query = self._make_query(Q, check_allowed(allowed, own_ids=self._has_own_ids))
        query = self._with_radii(query, r, "r")
        return self._convert(self._flushed(state).search_radius(query), Q)

    def add(self, X: ArrayLike, ids: ArrayLike | None = None) -> Longs:
        """Store more rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            Dense or sparse, as the first rows were.
        ids : array-like of int, of shape (rows,), optional
            If one is repeated or already stored, that is an error, and nothing changes. By default,
            ids count up from above the highest that the index has ever held.

        Returns
        -------
        int64 array of shape (rows,)
            Their ids.

        Examples
        --------
        >>> Index([[0, 0], [3, 4]]).add([[6, 8]])
        array([2])
        """
        rows = self._state.config.check_added(X)
        added = None if ids is None else check_distinct_ids(ids, rows.shape[0])
        with self._updating:
            state = self._state
            if added is None:
                added = state.new_ids(rows.shape[0])
            else:
                state.check_unused(added)
            self._state = state.with_rows(rows, added)
            self._has_own_ids |= ids is not None
        return added

    def update(self, ids: ArrayLike, X: ArrayLike) -> None:
        """Replace the rows with these ids, in one step. They then count as the latest inserted.

        Parameters
        ----------
        ids : int, or array-like of int
            If one is repeated or not stored, that is an error, and nothing changes.
        X : array-like or sparse matrix of shape (rows, columns)
            A row for each id.

        Examples
        --------
        >>> index = Index([[0, 0], [3, 4]], ids=[700, 30])
        >>> index.update([700], [[6, 8]])
        >>> index.query([[9, 9]], k=2).indices
        array([[700,  30]])
        """
        rows = self._state.config.check_added(X)
        changed = check_distinct_ids(ids, rows.shape[0])
        with self._updating:
            self._state = self._state.without(changed).with_rows(rows, changed)

    def remove(self, ids: ArrayLike) -> None:
        """Forget the rows with these ids.

        Parameters
        ----------
        ids : int, or array-like of int
            If one is repeated or not stored, that is an error, and nothing changes.

        Examples
        --------
        >>> index = Index([[0, 0], [3, 4], [6, 8]])
        >>> index.remove(1)
        >>> index.ids
        array([0, 2])
        """
        removed = check_distinct_ids(ids)
        with self._updating:
            self._state = self._state.without(removed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows, their ids, the metric and the engine to one file, for `nearkin.load`.

        An index that has changed is first rebuilt as one piece, so no removed row is in the file.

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
        contents = self._contents(to_map=True)
        write_archive(path, contents, mappable="storage" in contents)

    def stored_rows(self, ids: ArrayLike | None = None) -> Matrix:
        """Copy rows out.

        Parameters
        ----------
        ids : int, or array-like of int, optional
            Which rows, all of which must be stored. By default, all, in the order of `Index.ids`.

        Returns
        -------
        ndarray or CSR array of shape (rows, columns)
            Dense, sparse or packed, as they came. Dense rows of bool, int8, uint8 and float16 keep
            that dtype, and all others are float32 or float64.

        Examples
        --------
        >>> Index([[0, 0], [3, 4]], ids=[700, 30]).stored_rows([30])
        array([[3., 4.]])
        """
        return self._state.rows(None if ids is None else check_ordered_ids(ids))

    @property
    def ids(self) -> Longs:
        """The ids of the stored rows, in order of insertion."""
        return self._state.ids()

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
        """Pickle the arrays that a model file holds."""
        return self._unpickled, (self._contents(to_map=False), self.device)

    def _contents(self, *, to_map: bool) -> dict[str, Any]:
        contents = serialization.to_contents(self._compacted(), to_map=to_map)
        return contents | {"own_ids": self._has_own_ids}

    @classmethod
    def _unpickled(cls, contents: dict[str, Any], device: str, mapped: bool = False) -> Self:
        try:
            check_device(device)
        except DeviceError as error:
            warnings.warn(f"This index is loaded on the CPU. {error}", stacklevel=2)
            device = "cpu"
        index = cls.__new__(cls)
        state = serialization.from_contents(contents, device, mapped=mapped)
        index._start(state, ArrayOrigin(), bool(contents.get("own_ids")))
        return index

    def _make_query(self, Q: ArrayLike | None, allowed: Longs | None) -> tuple[SegmentSet, Query]:
        state = self._state if Q is not None else self._compacted()
        config = state.config
        threads = thread_count(config.n_jobs)
        if Q is not None:
            return state, Query(
                config.check(Q, self._query_name, threads), 1, threads, allowed=allowed
            )
        query = state.segments[0].backend.stored_rows() if state.size else Query(state.rows())
        return state, query._replace(threads=threads, allowed=allowed, is_self_query=True)

    def _with_radii(self, query: Query, given: Any, name: str) -> Query:
        signed = self._state.config.metric.spec.signed
        return query._replace(radii=check_radii(given, query.size, name, signed=signed))

    def _flushed(self, state: SegmentSet) -> SegmentSet:
        """Flush for a query, without waiting. That stays, unless an update is under way."""
        if state.buffer is not None:
            with self._updating.if_free() as is_held:
                if is_held and self._state is state:
                    self._state = state = state.flushed()
        return state.flushed(merging=False)

    def _compacted(self) -> SegmentSet:
        """Rebuild as one segment. That stays for later queries, unless an update has come first."""
        old = self._state
        new = old.compacted()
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


def _check_neighbors_fit(queries: int, k: int) -> None:
    if queries * k > _FEW_RESULTS:
        check_results_fit(queries * k, f"{queries:,} x {k:,} neighbours")


def state_of(index: Index) -> SegmentSet:
    """Return the segments and the configuration of an index, as they are now."""
    return index._flushed(index._state)


def tree_of(index: Index) -> tuple[Any, Integers]:
    """Return a tree's arrays, as `kernels.tree_bounds` has them, and the row at each position."""
    match state_of(index).segments[0].backend:
        case CpuBackend(engine=TreeEngine() as engine):
            return engine.tree, engine.storage.rows
    raise ValueError("Only an index with algorithm='kd_tree' or 'ball_tree' has leaves.")


def index_from_contents(contents: dict[str, Any], device: str, *, mapped: bool) -> Index:
    """Rebuild an index from what `save` kept."""
    return Index._unpickled(contents, device, mapped)
