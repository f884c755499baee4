"""`Index`, the public face of search."""

import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nearkin.arrays import ArrayOrigin, on_host
from nearkin.devices import DeviceError, check_device
from nearkin.files.archive import write_archive
from nearkin.parallel import ForkSafeLock, thread_count
from nearkin.search import segments
from nearkin.search.asking import check_ids, check_k, check_mask, check_radii
from nearkin.search.building import Builder
from nearkin.search.contents import pack, unpack
from nearkin.search.desks import Desks
from nearkin.search.holdings import Holdings
from nearkin.search.request import Request
from nearkin.search.results import Neighbors
from nearkin.search.validation import is_sparse

_FEW_QUERIES, _FEW_NEIGHBOURS = 16, 256  # more repay an engine for the recent rows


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
        "euclidean", "manhattan", "chebyshev", "minkowski", "seuclidean", "mahalanobis", "cosine",
        "hamming", "haversine", or another that `docs/search.md` lists, in scikit-learn's or
        SciPy's spelling; or a function of two rows, which is fast if made with `numba.njit`.
    algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default "auto"
        "auto" tries a sample of the data, and takes the engine that should be fastest.
    n_jobs : int, optional
        Threads to use. The default, like -1, is every core that the process is allowed.
    device : str, default "cpu"
        "cuda", or such as "cuda:1", searches on that GPU. It then takes PyTorch and CuPy arrays
        too, and answers them in kind.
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
        self.metric, self._build = metric, Builder(metric, algorithm, n_jobs, device)
        self._holdings = Holdings.of(self._build.start(X, p, metric_params), self._build)
        self._home, self._updating = ArrayOrigin.of(X), ForkSafeLock()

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
        usual = type(Q) is np.ndarray and type(k) is int and allowed is max_distance is None
        held = self._holdings
        if usual and (at_once := held.desks.answer(Q, k, self.query_name)):
            if held.recent is not None:
                held.recent.improve(at_once, Q, self._build.metric, held.next_id)
            return tuple.__new__(Neighbors, at_once)
        threads = thread_count(self.n_jobs)
        held, request = self._request(Q, threads)
        k = check_k(k, held.size, own_row_left_out=Q is None)
        if max_distance is not None:
            request = request._replace(
                radii=check_radii(max_distance, request.size, "max_distance")
            )
        if held.recent is not None and not (
            allowed is None
            and max_distance is None
            and request.size <= _FEW_QUERIES
            and k <= min(_FEW_NEIGHBOURS, held.size - held.recent.size)
        ):
            held = self._tidied(held, Holdings.sealed)
        mask = check_mask(allowed, held.next_id)
        found = segments.nearest_of_all(held.segments, request, k, mask, threads)
        if held.recent is not None:
            held.recent.improve(found, request.table, self._build.metric, held.next_id)
        if usual and len(held.segments) == 1:
            held.desks.note(held.segments[0], Q, k)
        return self._answer(found, Q)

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
        held, request = self._request(Q, threads)
        request = request._replace(radii=check_radii(r, request.size))
        parts, mask = (
            self._tidied(held, Holdings.sealed).segments,
            check_mask(allowed, held.next_id),
        )
        return self._answer(segments.within_all(parts, request, mask, threads), Q)

    def add(self, X: ArrayLike) -> NDArray[np.int64]:
        """Store more rows, and return their ids. Ids count up from 0, and are never reused."""
        rows = self._build.checked(X, "X", 1)
        if is_sparse(rows) != self._build.sparse:
            kind = "sparse" if self._build.sparse else "dense"
            raise ValueError(f"The index holds {kind} rows, so X must be {kind} too.")
        with self._updating:
            self._holdings = held = self._holdings.with_rows(rows, self._build)
        return np.arange(held.next_id - rows.shape[0], held.next_id)

    def remove(self, ids: ArrayLike) -> None:
        """Forget the rows with these ids. If one of them is not stored, nothing changes."""
        gone = check_ids(ids)
        with self._updating:
            self._holdings = self._holdings.without(gone, self._build)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the rows, their ids and the metric to one file, for `nearkin.load`."""
        write_archive(path, self._contents())

    def stored_rows(self) -> Any:
        """Return a copy of the rows by id, as float32 or float64, dense or sparse as they came."""
        return self._tidied(self._holdings, Holdings.sealed).rows(self._build)

    @property
    def ids(self) -> NDArray[np.int64]:
        """The ids of the stored rows, in order."""
        return self._tidied(self._holdings, Holdings.sealed).ids()

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of stored rows and columns."""
        return len(self), self._build.columns

    @property
    def metric_params(self) -> dict[str, Any]:
        """A copy of the metric's parameters, with any that were estimated from the rows."""
        return self._build.frozen_params()

    @property
    def algorithm(self) -> str:
        """The engine that holds most rows: "kd_tree", "ball_tree" or "brute"."""
        parts = self._holdings.segments
        return parts[0].whole.algorithm if parts else "brute"

    @property
    def device(self) -> str:
        """Where searches run."""
        return self._build.device

    @property
    def n_jobs(self) -> int | None:
        """The threads to use. It can be set."""
        return self._build.n_jobs

    @n_jobs.setter
    def n_jobs(self, n_jobs: int | None) -> None:
        self._build.n_jobs = n_jobs

    def __len__(self) -> int:
        return self._holdings.size

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<Index of {rows:,} x {columns:,} rows, {self.metric}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the rows and the frozen metric, not a layout that is tuned to this processor."""
        return type(self)._unpickled, (self._contents(), self.device)

    @classmethod
    def _unpickled(cls, contents: dict[str, Any], device: str) -> Self:
        try:
            check_device(device)
        except DeviceError as error:
            warnings.warn(f"This index is loaded on the CPU. {error}", stacklevel=2)
            device = "cpu"
        return cls.from_contents(contents, device)

    @classmethod
    def from_contents(cls, contents: dict[str, Any], device: str = "cpu") -> Self:
        """Rebuild an index from what `save` or pickling kept."""
        rows, ids, next_id = unpack(contents)
        index = cls(rows, **contents["options"] | {"device": device})
        whole = index._holdings.segments[0].whole
        parts = (segments.Segment.of(whole, ids),) if len(ids) else ()
        index._holdings = Holdings(parts, None, len(ids), next_id, Desks())
        return index

    def _contents(self) -> dict[str, Any]:
        held = self._tidied(self._holdings, Holdings.sealed)
        options = {
            "metric": self.metric,
            "metric_params": self.metric_params,
            "algorithm": self._build.algorithm,
            "n_jobs": self.n_jobs,
        }
        return pack(options, held.rows(self._build), held.ids(), held.next_id)

    def _tidied(self, held: Holdings, tidy: Callable[[Holdings, Builder], Holdings]) -> Holdings:
        """Lay the same rows out anew, and keep that for later queries unless they have changed."""
        tidied = tidy(held, self._build)
        if tidied is not held:
            with self._updating:
                self._holdings = tidied if self._holdings is held else self._holdings
        return tidied

    def _request(self, Q: ArrayLike | None, threads: int) -> tuple[Holdings, Request]:
        if Q is not None:
            return self._holdings, Request(self._build.checked(Q, self.query_name, threads))
        held = self._tidied(self._holdings, Holdings.joined)
        if not held.size:
            return held, Request(self._build.zeros(0))
        own_rows = np.arange(held.size, dtype=np.int32)
        return held, held.segments[0].whole.own_rows()._replace(own_rows=own_rows)

    def _answer(self, found: tuple[Any, Any], Q: Any) -> Neighbors:
        if self.device == "cpu":
            return Neighbors(*found)
        return Neighbors(*map((self._home if Q is None else ArrayOrigin.of(Q)).convert, found))


class EstimatorIndex(Index):
    query_name = "X"

    def _answer(self, found: tuple[Any, Any], Q: Any) -> Neighbors:
        """Estimators count votes and build graphs with NumPy, wherever the queries are."""
        return Neighbors(on_host(found[0]), on_host(found[1]))
