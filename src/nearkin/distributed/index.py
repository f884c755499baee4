"""`nearkin.distributed.Index`: it cuts queries into batches, and joins the batches' results."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from nearkin.arrays import Array
from nearkin.distributed import queries, sources
from nearkin.distributed.shards import check_chunk, estimate_covariance, make_shards
from nearkin.distributed.sources import as_table, is_lazy, opened, selected
from nearkin.distributed.tasks import Lazy, constant, fetch, keep, task, thread_total
from nearkin.search import IndexConfig, Neighbors, check_k, check_mask, check_radii

_MAX_REGROUPED_COLUMNS = 24  # with more, a query's radius usually meets every region
_BATCH_VALUES = 1 << 23  # a batch's queries and results, which then take 64 MB
_MIN_BATCH_QUERIES = 1 << 14  # fewer would not repay the several tasks that each shard gets
_TASKS_PER_THREAD = 4  # no more, since the queries of a larger batch share more leaves in cache
_ASSUMED_RADIUS_HITS = 100  # for each query; it is unknown beforehand, and only sizes the batches

Batches = list[tuple[Lazy, int]]  # a value for each batch of queries, and how many it has


class Index:
    """Exact search over rows that Dask holds, with the answers of one `nearkin.Index` on them all.

    It uses the current Dask client, or Dask's local threads if there is none.

    Parameters
    ----------
    X : Dask array, Dask frame, or the path of a folder of Parquet files
        Rows are numbered in order. Dask reads them again to replace a lost shard, so they must not
        change while the index is in use.
    metric, algorithm : optional
        As for `nearkin.Index`.
    n_jobs : int, default 1
        Threads for each task. Dask already runs a task on every thread that it has.
    device, p, metric_params : optional
        As for `nearkin.Index`.
    columns : list, optional
        Which of a frame's columns to search. By default, all.
    regroup : bool or "auto", default "auto"
        Whether to move rows between chunks so that each shard covers its own region, and can be
        skipped by queries elsewhere. "auto" does for up to 24 columns.

    Examples
    --------
    >>> import dask.array as da
    >>> from nearkin.distributed import Index
    >>> index = Index(da.arange(100.0, chunks=30)[:, None])
    >>> index.query([[70.4]], k=3).indices
    array([[70, 71, 69]])
    """

    _targets: da.Array | None = None  # for the shards to hold; see `IndexWithTargets`

    def __init__(
        self,
        X: Any,
        metric: str | Callable[..., float] = "euclidean",
        algorithm: str = "auto",
        n_jobs: int | None = 1,
        device: str = "cpu",
        *,
        p: float | None = None,
        metric_params: Mapping[str, Any] | None = None,
        columns: Sequence[Any] | None = None,
        regroup: bool | str = "auto",
    ) -> None:
        if regroup not in (True, False, "auto"):
            raise ValueError(f"regroup must be True, False or 'auto'; got {regroup!r}.")
        X = opened(X)
        if columns is not None and not hasattr(X, "columns"):
            raise ValueError("columns names those of a frame, but X is an array.")
        X = selected(X, None if columns is None else list(columns), "X")
        self._names = list(X.columns) if hasattr(X, "columns") else None
        self._table = table = as_table(X, "X")
        if self._targets is not None and len(self._targets) != len(table):
            raise ValueError(f"X has {len(table):,} rows, but y has {len(self._targets):,}.")
        self.metric = metric
        if len(table) == 0:
            raise ValueError(f"X needs at least one row, but has shape {table.shape}.")
        # The client only checks rows, so it needs no GPU, and none of them but their shape.
        placeholder = np.zeros((1, table.shape[1]), table.dtype)
        fit = functools.partial(IndexConfig.fit, placeholder, metric, algorithm, n_jobs, "cpu", p)
        self._config, _ = fit(metric_params)
        spec = self._config.metric.spec
        if spec.estimates and all(value is None for value in (metric_params or {}).values()):
            V = estimate_covariance(table, self._config, full=spec.estimates == "covariance")
            self._config, _ = fit({"V": V})
        if regroup == "auto":
            regroup = table.shape[1] <= _MAX_REGROUPED_COLUMNS
        regroup = bool(regroup) and "kd_tree" in spec.trees
        options: dict[str, Any] = {"metric": metric, "metric_params": self.metric_params}
        options |= {"algorithm": algorithm, "n_jobs": n_jobs, "device": device}
        self._shards = make_shards(table, self._targets, self._config, options, regroup=regroup)
        self._boxes, self._checker = keep([constant(self._shards.boxes), constant(self._config)])

    def query(
        self, Q: Any = None, k: int = 5, *, allowed: Any = None, max_distance: Any = None
    ) -> Neighbors:
        """Find the `k` nearest stored rows to each row of `Q`, as `nearkin.Index.query` does.

        If `Q` is a Dask collection, a path or None, the results are Dask arrays, which are not
        computed until asked for. Compute both in one call of `dask.compute`, to search once.

        Parameters
        ----------
        Q : array-like, frame or path, of shape (queries, columns), optional
            By default, each stored row in turn, with that row itself left out.
        k : int, default 5
            How many to find.
        allowed : NumPy or Dask array of int or of bool, optional
            Only these rows can be found: their positions, or a mask.
        max_distance : float, or array of shape (queries,), optional
            Only rows at this distance or less can be found.

        Returns
        -------
        distances : float64 array of shape (queries, k)
            Nearest first. Infinity fills any places that are left.
        indices : int64 array of shape (queries, k)
            Each neighbour's position among all the rows, or -1.

        Examples
        --------
        >>> import dask.array as da
        >>> from nearkin.distributed import Index
        >>> X = da.arange(4.0, chunks=2)[:, None]
        >>> Index(X).query(X + 0.75, k=1).indices.compute().ravel()
        array([1, 2, 3, 3])
        """
        results = self._nearest(Q, k, allowed, max_distance)
        return _as_neighbors(Q, results, np.empty((0, k)), np.empty((0, k), np.int64))

    def query_radius(self, Q: Any, r: Any, *, allowed: Any = None) -> Neighbors:
        """Find every stored row at distance `r` or less, as `nearkin.Index.query_radius` does.

        The results are Dask arrays whenever those of `query` would be.

        Parameters
        ----------
        Q : array-like, frame or path, of shape (queries, columns), or None
            None asks for each stored row in turn, with that row itself left out.
        r : float, or array of shape (queries,)
            The radius.
        allowed : NumPy or Dask array of int or of bool, optional
            Only these rows can be found: their positions, or a mask.

        Returns
        -------
        distances : object array of shape (queries,)
            For each query, an array of the distances to its neighbours, nearest first.
        indices : object array of shape (queries,)
            For each query, an array of their positions among all the rows.

        Examples
        --------
        >>> import dask.array as da
        >>> from nearkin.distributed import Index
        >>> Index(da.arange(100.0, chunks=30)[:, None]).query_radius([[29.6]], 1).indices[0]
        array([30, 29])
        """
        mask = self._mask(allowed)
        results = [
            (queries.within(self._shards, self._boxes, batch, mask), size)
            for batch, size in self._batches(Q, _ASSUMED_RADIUS_HITS, r, "r")
        ]
        return _as_neighbors(Q, results, np.empty(0, object), np.empty(0, object))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of stored rows and columns."""
        return self._table.shape

    @property
    def metric_params(self) -> dict[str, Any]:
        """The metric's parameters, with any that were estimated from all the rows."""
        return self._config.metric_params

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        rows, columns = self.shape
        shards = len(self._shards.held)
        return f"<Index of {rows:,} x {columns:,} rows, {self.metric}, in {shards:,} shards>"

    def _nearest(
        self, Q: Any, k: int, allowed: Any = None, radii: Any = None, name: str = "Q"
    ) -> Batches:
        """Return the task that gives each batch's `TopK`."""
        k = check_k(k, len(self), own_row_left_out=Q is None)
        mask = self._mask(allowed)
        width = k + 1 if Q is None else k
        results = []
        for batch, size in self._batches(Q, k, radii, "max_distance", name):
            result = queries.nearest(self._shards, self._boxes, batch, width, mask)
            if Q is None:
                result = task(queries.without_own_rows, batch, k, result)
            results.append((result, size))
        return results

    def _batches(self, Q: Any, k: int, radii: Any, radii_name: str, name: str = "Q") -> Batches:
        """Return the task that gives each `QueryBatch`. The two names are for errors."""
        table = self._table if Q is None else as_table(selected(opened(Q), self._names, name), name)
        self._config.check(np.empty((0, table.shape[1])), name)
        wanted = math.ceil(_TASKS_PER_THREAD * thread_total() / len(self._shards.held))
        longest = max(math.ceil(len(table) / wanted), _MIN_BATCH_QUERIES)
        table = sources.split_chunks(table, min(longest, _BATCH_VALUES // (table.shape[1] + 2 * k)))
        radius_chunks = [None] * table.npartitions
        if radii is not None or radii_name == "r":  # `r` is required, so its None is refused
            radius_chunks = _radius_chunks(
                radii, table, radii_name, self._config.metric.spec.signed
            )
        chunks = zip(sources.chunks_of(table), radius_chunks, table.chunks[0], strict=True)
        return [
            (task(_batch, self._checker, rows, first, r, Q is None, name, radii_name), size)
            for (rows, first), r, size in chunks
        ]

    def _mask(self, allowed: Any) -> Lazy:
        if is_lazy(allowed):
            (whole,) = sources.with_lengths(allowed).rechunk(-1).to_delayed().ravel()
            return task(check_mask, whole, len(self))
        return None if allowed is None else constant(check_mask(allowed, len(self)))


class IndexWithTargets(Index):
    """The estimators' index, whose shards hold a target beside each row."""

    def __init__(self, X: Any, targets: da.Array, **options: Any) -> None:
        self._targets = targets
        super().__init__(X, **options)
        del self._targets  # the shards have them now
        self.column_names = self._names

    def map_nearest(self, X: Any, k: int, meta: Array, *call: Any) -> Any:
        """Apply `call`, a function and its first arguments, to each batch's `TopK`, and join."""
        results = [(task(*call, result), size) for result, size in self._nearest(X, k, name="X")]
        return _join(X, [results], [meta])[0]


def _as_neighbors(Q: Any, results: Batches, *metas: Array) -> Neighbors:
    """Join the distances and the ids, which are the first two arrays in each batch's result."""
    fields = [[(task(operator.getitem, part, field), n) for part, n in results] for field in (0, 1)]
    return Neighbors(*_join(Q, fields, metas))


def _join(Q: Any, fields: list[Batches], metas: Sequence[Array]) -> list[Any]:
    """Join the batches of each field: lazily for lazy queries, and otherwise here and now.

    A *meta* is Dask's word for an empty array with the type and the width of the real one.
    """
    if Q is None or is_lazy(Q):
        return [
            da.concatenate([da.from_delayed(v, (n, *meta.shape[1:]), meta=meta) for v, n in parts])
            for parts, meta in zip(fields, metas, strict=True)
        ]
    fetched = iter(fetch([part for parts in fields for part, _ in parts]))
    return [np.concatenate([next(fetched) for _ in parts]) for parts in fields]


def _radius_chunks(radii: Any, table: da.Array, name: str, signed: bool) -> list[Lazy]:
    """Return the radii for each chunk of queries. Lazy ones are checked when they are read."""
    if not (is_lazy(radii) and radii.shape == (len(table),)):
        checked = check_radii(radii, len(table), name, signed=signed)
        # One radius for all stays one number in the graph. The sum is 0 if there are no queries.
        radii = da.from_array(checked, name=False) if np.ndim(radii) else checked[:1].sum()
    return list(da.broadcast_to(radii, (len(table),)).rechunk((table.chunks[0],)).to_delayed())


def _batch(
    config: IndexConfig,
    rows: Any,
    first: int,
    radii: Any,
    is_stored: bool,
    name: str,
    radii_name: str,
) -> queries.QueryBatch:
    rows = check_chunk(rows, first, config, name)
    if radii is not None:
        radii = check_radii(radii, len(rows), radii_name, signed=config.metric.spec.signed)
    return queries.QueryBatch(rows, radii, first + np.arange(len(rows)) if is_stored else None)
