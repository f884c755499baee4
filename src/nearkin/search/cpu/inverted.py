"""The engine for sparse rows: an inverted index, which lists the rows that use each column.

A query touches only its own columns' posting lists, and adds to an accumulator for each row (Zobel
and Moffat, "Inverted Files for Text Search Engines", 2006). Columns that many rows use are kept
dense instead, and summed in vectors. `kernels/inverted_scan.py` gives the arithmetic.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from nearkin.arrays import Array, Floats, Longs, Matrix, aligned_empty
from nearkin.kernels.arguments import Batch, RowShare
from nearkin.kernels.inverted_scan import BLOCK_ROWS, RUN_ROWS, Postings, QueryTerms, scan_postings
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.kernels.reduced_distances import NegatedProduct, SumOfAbsolutes
from nearkin.search import saved
from nearkin.search.cpu.cost_model import CostModel
from nearkin.search.cpu.engine import RefiningEngine
from nearkin.search.metrics.metric import Metric
from nearkin.search.metrics.transforms import EPSILON, most_entries
from nearkin.search.storage import Storage

_COMMON = 1 / 12  # from this fraction of the rows, a dense column is quicker than its list


class Vocabulary(NamedTuple):
    """Hashed features have millions of columns, so only those in use get a list."""

    columns: Longs  # rising, and then one past the last column
    list_starts: Longs  # where each one's postings begin
    dense_numbers: Longs  # its number among the dense columns, or -1


class InvertedEngine(RefiningEngine):
    name = "inverted"
    storage_name = "sparse"

    def __init__(
        self, storage: Storage, metric: Metric, costs: CostModel, words: Vocabulary, lists: Postings
    ) -> None:
        super().__init__(storage, metric, costs)
        self.vocabulary = words
        self.postings = lists

    @classmethod
    def build(cls, storage: Storage, metric: Metric) -> Self:
        from scipy import sparse

        points = metric.transform(storage.table()).astype(np.float64, copy=False)
        row_count = points.shape[0]
        used, renumbered = _columns_in_use(points)
        shape = row_count, len(used) + 1
        lists = sparse.csr_array((points.data, renumbered, points.indptr), shape).tocsc()
        counts = np.diff(lists.indptr)
        is_common = counts >= _COMMON * max(row_count, BLOCK_ROWS)
        vocabulary = Vocabulary(
            columns=np.append(used, points.shape[1]),
            list_starts=np.r_[0, np.cumsum(np.where(is_common, 0, counts))],
            dense_numbers=np.where(is_common, np.cumsum(is_common) - 1, -1),
        )
        is_listed = ~is_common.repeat(counts)
        squares, untouched_tie = _traits(metric)
        postings = Postings(
            rows=lists.indices[is_listed].astype(np.int32),
            values=lists.data[is_listed],
            dense=_dense_columns(lists, np.flatnonzero(is_common)),
            norms=np.append(_norms(points, squares), np.zeros(PANEL_ROWS)),
            squares=squares,
            untouched_tie=untouched_tie,
        )
        # A query like the stored rows meets each column's list as often as that list is long.
        frequencies = counts / row_count
        meetings = float((frequencies * np.minimum(frequencies, _COMMON)).sum())
        costs = CostModel(row_count, 1, 0.3 + meetings, 30 + 6 * lists.nnz / row_count)
        return cls(storage, metric, costs, vocabulary, postings)

    def bind(self, batch: Batch, share: RowShare) -> Callable[[], None]:
        """The result serves once, as it uses up the terms' cursors."""
        queries = batch.queries._replace(points=self._terms(batch.queries.points))
        sums = aligned_empty((BLOCK_ROWS,), np.float64)
        first, last = share.of(len(self.postings.dense))
        return scan_postings.bind(batch._replace(queries=queries), self.postings, sums, first, last)

    def estimate_cost(self, k: int) -> float:
        return self.costs.flat_query(k)

    def to_arrays(self) -> dict[str, Any]:
        lists = {"vocabulary": self.vocabulary._asdict(), "postings": self.postings._asdict()}
        return lists | {"costs": self.costs._asdict()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        size, words, lists = storage.position_count, arrays["vocabulary"], arrays["postings"]
        rows = saved.offsets(lists, "rows", np.int32, range(size), None)
        shape = -(-size // BLOCK_ROWS), BLOCK_ROWS // RUN_ROWS, None, RUN_ROWS
        dense = saved.on_cache_lines(saved.array(lists, "dense", np.float64, *shape))
        norms = saved.array(lists, "norms", np.float64, size + PANEL_ROWS)
        values = saved.array(lists, "values", np.float64, len(rows))
        columns = saved.array(words, "columns", np.int64, None)
        starts = saved.offsets(
            words, "list_starts", np.int64, range(len(rows) + 1), len(columns) + 1
        )
        numbers = saved.offsets(
            words, "dense_numbers", np.int64, range(-1, dense.shape[2]), len(columns)
        )
        is_whole = columns[-1] == metric.axes_of(storage.table()) and (np.diff(columns) > 0).all()
        # A list that went back to an earlier row would be added outside its block's sums.
        falls = np.flatnonzero(rows[1:] <= rows[:-1]) + 1
        is_rising = (np.diff(starts) >= 0).all() and starts[-1] == len(rows)
        saved.require(
            is_whole and is_rising and (starts[starts.searchsorted(falls)] == falls).all(),
            "postings",
        )
        costs = CostModel(
            size, 1, float(arrays["costs"]["reduced"]), float(arrays["costs"]["exact"])
        )
        postings = Postings(rows, values, dense, norms, *_traits(metric))
        return cls(storage, metric, costs, Vocabulary(columns, starts, numbers), postings)

    def _terms(self, points: Matrix) -> QueryTerms:
        """Look each query's columns up, and put the common ones first."""
        columns, list_starts, dense_numbers = self.vocabulary
        count = points.shape[0]
        owners = np.arange(count).repeat(np.diff(points.indptr))
        lists = np.searchsorted(columns, points.indices)
        is_known = columns[lists] == points.indices
        is_common = is_known & (dense_numbers[lists] >= 0)
        order = np.lexsort((~is_common, owners))
        starts = points.indptr.astype(np.int64)
        sum_error = self.metric.bounds.relative_error + most_entries(points) * EPSILON
        return QueryTerms(
            starts=starts,
            rare_starts=starts[:-1] + np.bincount(owners[is_common], minlength=count),
            untouched=np.zeros(count, np.int64),
            norms=_norms(points, self.postings.squares),
            values=points.data[order],
            cursors=np.where(is_common, dense_numbers[lists], list_starts[lists])[order],
            ends=list_starts[np.where(is_known, lists + 1, lists)][order],
            relative_error=4 * sum_error,  # for two norms, the overlap and the subtraction
        )


def _traits(metric: Metric) -> tuple[bool, bool]:
    """Return `squares` and `untouched_tie`, for `Postings`."""
    reduced = metric.bounds.reduced
    untouched_tie = isinstance(reduced, NegatedProduct) or not metric.transform.is_identity
    return not isinstance(reduced, SumOfAbsolutes), untouched_tie


def _columns_in_use(points: Matrix) -> tuple[Array, Array]:
    """Return the columns that hold values, and each value's column numbered among those."""
    if points.shape[1] > points.nnz:
        return np.unique(points.indices, return_inverse=True)
    is_used = np.bincount(points.indices, minlength=1) > 0
    return np.flatnonzero(is_used), (np.cumsum(is_used, dtype=np.int32) - 1)[points.indices]


def _dense_columns(lists: Matrix, columns: Longs) -> Floats:
    blocks, runs = -(-lists.shape[0] // BLOCK_ROWS), BLOCK_ROWS // RUN_ROWS
    dense = aligned_empty((blocks, runs, len(columns), RUN_ROWS), np.float64)
    for number, column in enumerate(columns):
        entries = slice(lists.indptr[column], lists.indptr[column + 1])
        values = np.full(blocks * BLOCK_ROWS, -0.0)
        values[lists.indices[entries]] = lists.data[entries]
        dense[:, :, number] = values.reshape(blocks, runs, RUN_ROWS)
    return dense


def _norms(points: Matrix, squares: bool) -> Floats:
    return np.asarray((points.power(2) if squares else abs(points)).sum(axis=1), np.float64)
