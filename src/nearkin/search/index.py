"""`Index`, the public face of search."""

import copy
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.files.archive import write_archive
from nearkin.search import auto, segments
from nearkin.search.engines.panels import PANEL
from nearkin.search.metrics.catalogue import make_metric, standard_name
from nearkin.search.recent import Recent, insert_nearer
from nearkin.search.request import Request
from nearkin.search.runtime.threads import check_n_jobs, thread_count
from nearkin.search.segments import Segment, Segments
from nearkin.search.validation import as_count, as_ids, as_mask, as_radii, as_rows, is_sparse

_RECENT_NANOSECONDS = 150e3  # in `Costs.measuring`, which panels beat several times over
_FEW_QUERIES, _FEW_NEIGHBOURS = 16, 256  # more repay an engine for the recent rows


class _State(NamedTuple):
    """All that an update changes. It is replaced whole, so no query sees a mix."""

    segments: Segments
    recent: Recent | None
    size: int
    next_id: int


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
        self._allow_nan = not callable(metric) and standard_name(metric) == "nan_euclidean"
        rows = as_rows(X, "X", thread_count(n_jobs), allow_nan=self._allow_nan)
        if 0 in rows.shape:
            raise ValueError(
                f"X needs at least one row and one column, but has shape {rows.shape}."
            )
        self._metric = make_metric(metric, p, metric_params, rows)
        if self._metric.check is not None:
            self._metric.check(rows, "X")
        choice = self._build(rows, self._metric)
        self._columns, self._sparse = rows.shape[1], is_sparse(rows)
        self._recent_room = int(_RECENT_NANOSECONDS / choice.engine.costs.measuring)
        self._updating = threading.Lock()
        self._state = _State((Segment.of(choice, None),), None, rows.shape[0], rows.shape[0])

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
        allowed : boolean array, optional
            Only these ids can be found. It has a place for each id given so far.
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
        state, request = self._request(Q, threads)
        k = as_count(k, state.size, own_row_left_out=Q is None)
        if max_distance is not None:
            request = request._replace(radii=as_radii(max_distance, request.size, "max_distance"))
        recent = state.recent
        if recent is not None and not (
            allowed is None
            and max_distance is None
            and request.size <= _FEW_QUERIES
            and k <= min(_FEW_NEIGHBOURS, state.size - recent.size)
        ):
            state, recent = self._sealed(state), None
        mask = as_mask(allowed, state.next_id)
        distances, ids = segments.nearest_of_all(state.segments, request, k, mask, threads)
        if recent is not None:
            table = request.table
            queries = np.array(table.toarray() if is_sparse(table) else table, float, order="C")
            first, spill = state.next_id - recent.size, np.empty(PANEL)
            with self._metric.in_use() as gauge:
                insert_nearer(gauge.formula, *recent, first, queries, distances, ids, spill)
        return Neighbors(distances, ids)

    def query_radius(
        self, Q: ArrayLike | None, r: ArrayLike, *, allowed: ArrayLike | None = None
    ) -> Neighbors:
        """Find every stored row at distance `r` or less from each row of `Q`.

        Parameters
        ----------
        Q : array-like or sparse matrix of shape (queries, columns), or None
            None asks for each stored row in turn, with that row itself left out.
        r : float, or array-like of shape (queries,)
        allowed : boolean array, optional
            Only these ids can be found. It has a place for each id given so far.

        Returns
        -------
        distances, indices : object arrays of shape (queries,)
            One sorted array for each query, which may be empty.
        """
        threads = thread_count(self.n_jobs)
        state, request = self._request(Q, threads)
        request = request._replace(radii=as_radii(r, request.size))
        mask = as_mask(allowed, state.next_id)
        return Neighbors(*segments.within_all(self._sealed(state).segments, request, mask, threads))

    def add(self, X: ArrayLike) -> NDArray[np.int64]:
        """Store more rows, and return their ids. Ids count up from 0, and are never reused."""
        rows = self._checked(X, "X", 1)
        if is_sparse(rows) != self._sparse:
            kind = "sparse" if self._sparse else "dense"
            raise ValueError(f"The index holds {kind} rows, so X must be {kind} too.")
        with self._updating:
            state, count = self._state, rows.shape[0]
            ids = np.arange(state.next_id, state.next_id + count)
            parts, recent = state.segments, state.recent
            if recent is not None and count > min(recent.room, self._recent_room):
                parts, recent = self._with_recent(state), None
            if count > self._recent_room or (count and self._sparse):
                parts = segments.extended(parts, rows, ids, self._build)
            elif count:
                recent = (recent or Recent.empty(self._columns, self._recent_room)).appended(rows)
            self._state = _State(parts, recent, state.size + count, state.next_id + count)
        return ids

    def remove(self, ids: ArrayLike) -> None:
        """Forget the rows with these ids. If one of them is not stored, nothing changes."""
        gone = as_ids(ids)
        with self._updating:
            state = self._state
            parts = segments.reduced(self._with_recent(state), gone, self._build)
            self._state = _State(parts, None, state.size - len(gone), state.next_id)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows, their ids and the metric to one file, for `nearkin.load`."""
        write_archive(path, self._contents())

    def stored_rows(self) -> Any:
        """Return a copy of the rows by id, as float32 or float64, dense or sparse as they came."""
        return self._rows_of(self._sealed(self._state))

    @property
    def ids(self) -> NDArray[np.int64]:
        """The ids of the stored rows, in order."""
        return _ids_of(self._sealed(self._state))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of stored rows and columns."""
        return len(self), self._columns

    @property
    def metric_params(self) -> dict[str, Any]:
        """A copy of the metric's parameters, with any that were estimated from the rows."""
        return copy.deepcopy(self._metric.params)

    @property
    def algorithm(self) -> str:
        """The engine that holds most rows: "kd_tree", "ball_tree" or "brute"."""
        parts = self._state.segments
        return parts[0].whole.engine.algorithm if parts else "brute"

    def __len__(self) -> int:
        return self._state.size

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<Index of {rows:,} x {columns:,} rows, {self.metric}, {self.algorithm}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows and the frozen metric, not a layout that is tuned to this processor."""
        return type(self).from_contents, (self._contents(),)

    @classmethod
    def from_contents(cls, contents: dict[str, Any]) -> Self:
        """Rebuild an index from what `save` or pickling kept."""
        rows, ids, next_id = contents["rows"], contents["ids"], int(contents["next_id"])
        if isinstance(rows, dict):
            rows = _sparse_rows(**rows)
        if ids.shape != rows.shape[:1] or (np.diff(ids, prepend=-1, append=next_id) < 1).any():
            raise ValueError("its ids do not match its rows")
        # An empty index is built on a stand-in row, which is then left out.
        rows = rows if len(ids) else _zeros(1, rows.shape[1], is_sparse(rows))
        index = cls(rows, **contents["options"])
        parts = (Segment.of(index._state.segments[0].whole, ids),) if len(ids) else ()
        index._state = _State(parts, None, len(ids), next_id)
        return index

    def _contents(self) -> dict[str, Any]:
        state = self._sealed(self._state)
        rows = self._rows_of(state)
        if self._sparse:
            rows = {name: getattr(rows, name) for name in ("data", "indices", "indptr", "shape")}
        options = {
            "metric": self.metric,
            "metric_params": self.metric_params,
            "algorithm": self._asked_algorithm,
            "n_jobs": self.n_jobs,
        }
        ids = {"ids": _ids_of(state), "next_id": state.next_id}
        return {"kind": "Index", "options": options, "rows": rows, **ids}

    def _rows_of(self, state: _State) -> Any:
        tables = [segment.rows() for segment in state.segments]
        return segments.stack(tables) if tables else _zeros(0, self._columns, self._sparse)

    def _build(self, rows: Any, metric: Any = None) -> auto.Choice:
        """Build an engine. Its error margins depend on its rows, but its distances do not."""
        metric = metric or make_metric(self.metric, None, self._metric.params, rows)
        threads = 1 if metric.holds_the_lock else thread_count(self.n_jobs)
        return auto.choose_engine(self._asked_algorithm, rows, metric, threads)

    def _with_recent(self, state: _State) -> Segments:
        if state.recent is None:
            return state.segments
        rows = state.recent.table()
        with np.errstate(over="ignore"):
            narrow = rows.astype(self._metric.embedding.dtype)
        rows = narrow if np.array_equal(narrow, rows, equal_nan=True) else rows
        ids = np.arange(state.next_id - len(rows), state.next_id)
        return segments.extended(state.segments, rows, ids, self._build)

    def _sealed(self, state: _State, *, joined: bool = False) -> _State:
        """Return the same rows with none recent, and keep that layout for later queries."""
        parts = self._with_recent(state)
        parts = segments.rebuilt(parts, self._build) if joined and parts else parts
        if parts is state.segments:
            return state
        sealed = state._replace(segments=parts, recent=None)
        with self._updating:
            self._state = sealed if self._state is state else self._state
        return sealed

    def _request(self, Q: ArrayLike | None, threads: int) -> tuple[_State, Request]:
        if Q is not None:
            return self._state, Request(self._checked(Q, self.query_name, threads))
        state = self._sealed(self._state, joined=True)
        if not state.size:
            return state, Request(self._rows_of(state))
        stored = state.segments[0].whole.engine.stored
        own_rows = np.arange(state.size, dtype=np.int32)
        return state, Request(stored.table(), stored.positions(), own_rows=own_rows)

    def _checked(self, given: ArrayLike, name: str, threads: int) -> Any:
        rows = as_rows(given, name, threads, allow_nan=self._allow_nan)
        if rows.shape[1] != self._columns:
            raise ValueError(
                f"{name} has {rows.shape[1]} columns, but the index was built on {self._columns}."
            )
        if self._metric.check is not None:
            self._metric.check(rows, name)
        return rows


def _ids_of(state: _State) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *(each.living_ids() for each in state.segments)])


def _zeros(rows: int, columns: int, as_sparse: bool) -> Any:
    from scipy import sparse

    return sparse.csr_array((rows, columns)) if as_sparse else np.zeros((rows, columns))


def _sparse_rows(data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    from scipy import sparse

    rows = sparse.csr_array((data, indices, indptr), tuple(shape))
    rows.check_format()
    return rows
