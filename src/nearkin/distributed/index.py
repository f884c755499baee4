"""`nearkin.distributed.Index`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from nearkin.distributed import answering
from nearkin.distributed.answering import Batch
from nearkin.distributed.shards import estimate_spread, make_shards
from nearkin.distributed.sources import (
    as_table,
    chunks_of,
    cut,
    is_lazy,
    opened,
    selected,
    with_lengths,
)
from nearkin.distributed.tasks import Lazy, constant, fetch, keep, task, thread_total
from nearkin.search.asking import check_k, check_mask, check_radii
from nearkin.search.building import Builder
from nearkin.search.results import Neighbors

_MOST_REGROUPED_COLUMNS = 24  # with more, a query is usually within reach of every region
_BATCH_VALUES = 1 << 23  # a batch's queries and answers
_LEAST_BATCH = 1 << 14  # queries
_TASKS_PER_THREAD = 4  # no more, since the queries of a larger batch share more leaves in cache
_USUAL_WITHIN = 100  # rows in a radius, for sizing batches


class Index:
    """Exact search over rows that Dask holds, with the answers of one `nearkin.Index` on them all.

    It uses the current Dask client, or Dask's local threads if there is none.

    Parameters
    ----------
    X : Dask array, Dask frame, or the path of a folder of Parquet files
        Rows are numbered in order. Dask reads them again to replace a lost shard, so they must not
        change while the index is in use.
    metric, algorithm, device, p, metric_params
        As for `nearkin.Index`.
    n_jobs : int, default 1
        Threads for each task. Dask already runs a task on every thread that it has.
    columns : list, optional
        Which of a frame's columns to search. By default, all.
    regroup : bool or "auto", default "auto"
        Whether to move rows between chunks so that each shard covers its own region, and can be
        skipped by queries elsewhere. "auto" does for up to 24 columns.
    """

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
        _targets: Any = None,
    ) -> None:
        if regroup not in (True, False, "auto"):
            raise ValueError(f"regroup must be True, False or 'auto'; got {regroup!r}.")
        X = opened(X)
        if columns is not None and not hasattr(X, "columns"):
            raise ValueError("columns names those of a frame, but X is an array.")
        X = selected(X, None if columns is None else list(columns), "X")
        self._names = list(X.columns) if hasattr(X, "columns") else None
        self._table = table = as_table(X, "X")
        if _targets is not None and len(_targets) != len(table):
            raise ValueError(f"X has {len(table):,} rows, but y has {len(_targets):,}.")
        # The client only checks rows, so it needs no GPU, and none of them but their shape.
        self.metric, self._build = metric, Builder(metric, algorithm, n_jobs, "cpu")
        stand_in = np.zeros((min(len(table), 1), table.shape[1]), table.dtype)
        self._build.start(stand_in, p, metric_params)
        estimated = self._build.name in ("seuclidean", "mahalanobis")
        if estimated and all(value is None for value in (metric_params or {}).values()):
            full = self._build.name == "mahalanobis"
            self._build.start(stand_in, p, {"V": estimate_spread(table, self._build, full=full)})
        if regroup == "auto":
            regroup = table.shape[1] <= _MOST_REGROUPED_COLUMNS
        regroup = bool(regroup) and "kd_tree" in self._build.metric.trees
        options: dict[str, Any] = {"metric": metric, "metric_params": self.metric_params}
        options |= {"algorithm": algorithm, "n_jobs": n_jobs, "device": device}
        self._shards = make_shards(table, _targets, self._build, options, regroup=regroup)
        self._regions, self._checker = keep([constant(self._shards.regions), constant(self._build)])

    def query(
        self, Q: Any = None, k: int = 5, *, allowed: Any = None, max_distance: Any = None
    ) -> Neighbors:
        """Find the `k` nearest stored rows to each row of `Q`, as `nearkin.Index.query` does.

        If `Q` is a Dask collection, a path or None, the results are Dask arrays, which are not
        computed until asked for. Compute both in one call of `dask.compute`, to search once.
        """
        answers = self._nearest(Q, k, allowed, max_distance)
        fields = ("distances", np.float64), ("ids", np.int64)
        return Neighbors(*self._gathered(Q, answers, fields, (k,)))

    def query_radius(self, Q: Any, r: Any, *, allowed: Any = None) -> Neighbors:
        """Find every stored row at distance `r` or less, as `nearkin.Index.query_radius` does."""
        mask = self._mask(allowed)
        answers = [
            (answering.within(self._shards, self._regions, batch, mask), size)
            for batch, size in self._batches(Q, _USUAL_WITHIN, r, "r")
        ]
        return Neighbors(*self._gathered(Q, answers, (("distances", object), ("ids", object)), ()))

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of stored rows and columns."""
        return self._table.shape

    @property
    def metric_params(self) -> dict[str, Any]:
        """The metric's parameters, with any that were estimated from all the rows."""
        return self._build.frozen_params()

    def __len__(self) -> int:
        return len(self._table)

    def __repr__(self) -> str:
        (rows, columns), shards = self.shape, len(self._shards.held)
        return f"<Index of {rows:,} x {columns:,} rows, {self.metric}, in {shards:,} shards>"

    def _nearest(
        self, Q: Any, k: int, allowed: Any = None, limits: Any = None, name: str = "Q"
    ) -> list[tuple[Lazy, int]]:
        """Return each batch's `Answer`, and its number of queries."""
        k, mask = check_k(k, len(self), own_row_left_out=Q is None), self._mask(allowed)
        answers = []
        for batch, size in self._batches(Q, k, limits, "max_distance", name):
            answer = answering.nearest(self._shards, self._regions, batch, k + (Q is None), mask)
            answers.append(
                (task(answering.without_own, batch, answer) if Q is None else answer, size)
            )
        return answers

    def _batches(
        self, Q: Any, k: int, limits: Any, limit_name: str, name: str = "Q"
    ) -> list[tuple[Lazy, int]]:
        table = self._table if Q is None else as_table(selected(opened(Q), self._names, name), name)
        self._build.checked(np.empty((0, table.shape[1])), name, 1)
        batches = -(-_TASKS_PER_THREAD * thread_total() // len(self._shards.held))
        shared = max(-(-len(table) // batches), _LEAST_BATCH)
        table = cut(table, min(shared, _BATCH_VALUES // (table.shape[1] + 2 * k)))
        own_limits = [None] * table.npartitions
        if limits is not None or limit_name == "r":
            if not (is_lazy(limits) and limits.shape == (len(table),)):
                radii = check_radii(limits, len(table), limit_name)
                limits = da.from_array(radii, name=False) if np.ndim(limits) else radii[:1].sum()
            limits = da.broadcast_to(limits, (len(table),)).rechunk((table.chunks[0],))
            own_limits = limits.to_delayed().ravel()
        return [
            (task(_batch, self._checker, rows, first, own, Q is None, name, limit_name), size)
            for (rows, first), own, size in zip(
                chunks_of(table), own_limits, table.chunks[0], strict=True
            )
        ]

    def _mask(self, allowed: Any) -> Lazy:
        if is_lazy(allowed):
            return task(
                check_mask, with_lengths(allowed).rechunk(-1).to_delayed().flat[0], len(self)
            )
        return None if allowed is None else constant(check_mask(allowed, len(self)))

    def _gathered(
        self, Q: Any, answers: list[tuple[Lazy, int]], fields: Any, shape: tuple[int, ...]
    ) -> list[Any]:
        parts = [
            [(task(operator.attrgetter(name), answer), size) for answer, size in answers]
            for name, _ in fields
        ]
        return gathered(Q, parts, [np.empty((0, *shape), dtype) for _, dtype in fields])


def gathered(Q: Any, results: list[list[tuple[Lazy, int]]], likes: list[Any]) -> list[Any]:
    """Join the batches of each result: lazily for lazy queries, and otherwise here and now."""
    if Q is None or is_lazy(Q):
        return [
            da.concatenate(
                [da.from_delayed(part, (n, *like.shape[1:]), meta=like) for part, n in parts]
            )
            for parts, like in zip(results, likes, strict=True)
        ]
    fetched = iter(fetch([part for parts in results for part, _ in parts]))
    return [np.concatenate([next(fetched) for _ in parts]) for parts in results]


def _batch(
    build: Builder, rows: Any, first: int, limits: Any, own: bool, name: str, limit_name: str
) -> Batch:
    rows = build.checked(rows, f"The chunk of {name} from row {first}" if first else name, 1)
    limits = None if limits is None else check_radii(limits, len(rows), limit_name)
    return Batch(rows, limits, first if own else None)
