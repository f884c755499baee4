"""Rough times for each engine, in nanoseconds on one core.

They decide which engine `auto` takes, and whether a job is worth a second thread; they never
affect an answer. The constants are least-squares fits to timings of normal data, from 2 to 128
columns and 1,000 to 256,000 rows, on a processor with 64-byte registers. Only their ratios matter.
"""

import math
from typing import NamedTuple

from nearkin.arrays import Array
from nearkin.kernels.reduced_distances import ExactDistance, SumOfPowers
from nearkin.kernels.registry import processor
from nearkin.search.metrics.metric import Metric

USUAL_K = 10
_PYTHON_CALL = 3000.0
# Integer products, by a register's bytes. Some processors take 64 in two halves, and some at once.
_BYTE_TIME = {16: 2.0, 32: 1.0, 64: 0.8}


class Workload(NamedTuple):
    queries: int
    k: int
    threads: int


class CostModel(NamedTuple):
    rows: int
    axes: int
    reduced: float  # one row's reduced distance, in a panel that is in cache
    exact: float  # one row's exact distance

    @classmethod
    def of(cls, metric: Metric, table: Array) -> "CostModel":
        rows, columns = table.shape
        axes = metric.axes_of(table)
        per_column = metric.spec.column_cost + metric.spec.product_cost * axes
        exact = _PYTHON_CALL if metric.holds_gil else 10 + per_column * columns
        if isinstance(metric.bounds.reduced, ExactDistance):
            return cls(rows, axes, exact, exact)
        per_axis = 0.4 if isinstance(metric.bounds.reduced, SumOfPowers) else 0.05
        return cls(rows, axes, (0.13 + per_axis * axes) * _registers_per_64_bytes(), exact)

    @classmethod
    def of_bits(cls, rows: int, bits: int) -> "CostModel":
        """For queries that have half of the bits set. `exact` is for copying a row out."""
        return cls(
            rows, bits, (0.03 + 0.0008 * bits) * math.sqrt(_registers_per_64_bytes()), bits / 8
        )

    def worst_query(self) -> float:
        """One query that ties with every row."""
        return self.rows * (self.exact + 30)

    def refining(self, k: int) -> float:
        """What every engine spends on refining and sorting one query's neighbours."""
        return 200 + k * (self.exact + 2 * math.log2(k))

    def flat_query(self, k: int) -> float:
        pushing = 200 + 15 * k * math.log1p(self.rows / k)  # so many rows are the best so far
        return self.rows * self.reduced + pushing + self.refining(k)

    def quantized_query(self, k: int) -> float:
        scoring = self.rows * (0.12 + 0.0125 * self.axes) * _BYTE_TIME[processor().register_bytes]
        pushing = 500 + 50 * k * (1 + math.log1p(scoring / (100 * k)))
        seeding = min(scoring, 200 * k)
        return self.axes + scoring + seeding + pushing + self.refining(k)

    def filtering(self, axes: int) -> float:
        """One row's share of a tile of bytes."""
        return (0.08 + 0.006 * axes) * _BYTE_TIME[processor().register_bytes]

    def measuring(self) -> float:
        """Fetching a row that the bytes did not exclude, and measuring it in 16 bits."""
        return 25 + 0.09 * self.axes

    def projecting(self, axes: int) -> float:
        """One 16-bit code's products with `axes` others."""
        return axes * (0.3 + 0.011 * self.axes * _BYTE_TIME[processor().register_bytes])

    def probing(self, lists: int, axes: int, share: float) -> float:
        """Ranking the lists, and rounding the query's residual for each that it visits."""
        return lists * (15 + 0.05 * axes + min(1.5 * share, 1) * (80 + 1.2 * axes))

    def listed_query(self, k: int, queries: int, row_bytes: float) -> float:
        """Measuring all these rows where they lie. The `queries` share the fetching of each."""
        pushing = 30 * k * math.log2(2 * k) * math.log1p(self.rows / k)
        return self.rows * (self.exact + self.fetching(row_bytes) / max(queries, 1)) + pushing

    def fetching(self, size: float) -> float:
        """Reading so many bytes in a row, from memory."""
        return 10 + size / 7

    def subset_build(self) -> float:
        """Copying these rows out of a larger engine, and building whichever suits them."""
        return 3e5 + self.rows * (60 + 10 * self.exact)

    def masking(self) -> float:
        """Writing which rows are hidden into an engine's own order."""
        return 3.0 * self.rows

    def cascade_query(self, k: int, filtering: float | None = None, passing: float = 6) -> float:
        """`passing` rows are measured for each neighbour. The defaults are for plain noise."""
        if filtering is None:
            filtering = self.rows * self.filtering(self.axes)
        measuring = min(passing * k, self.rows) * self.measuring()
        pushing = 600 + 25 * k * (1 + math.log1p(self.rows / 2000))
        return 2 * self.axes + filtering + measuring + pushing + self.refining(k)

    def passing_on(self, entries: int) -> float:
        """Keeping a row's nearest `entries` in a self-join, as they come in no useful order."""
        return entries * math.log1p(self.rows / entries) * (2 * entries + 20 + self.measuring() / 2)

    def cascade_build(self) -> float:
        return 1e6 + self.rows * (60 + 2.5 * self.axes)

    def tree_query(self, k: int, tree_work: float) -> float:
        """`tree_work` is how many reduced distances a query for `USUAL_K` needs in endless rows."""
        work = 1 / (1 / (tree_work * math.sqrt(k / USUAL_K) + 2 * k) + 1 / (1.5 * self.rows))
        # A walk reads its leaves one query at a time, from ever farther caches.
        fetching = 0.07 * self.axes * (1 + min(work * self.axes / 6e4, 6))
        return work * (0.5 + self.reduced + fetching) + 15 * k + self.refining(k)

    def usual_tree_work(self) -> float:
        """The `tree_work` of data that fills all of its axes."""
        return 22 * 2.15 ** min(self.axes, 64)

    def tree_build(self) -> float:
        return 2e5 + self.rows * math.log2(2 + self.rows / 24) * (1 + 0.5 * self.axes)

    def scan_build(self, *, quantized: bool) -> float:
        return (6.5e5 if quantized else 5e4) + self.rows * (15 + 1.5 * self.axes)

    def waste(self, refined: Array, k: int, given_up: Array | None) -> float:
        """What near-ties add to each of some queries, which `refined` so many rows or gave up."""
        needless = max(int(refined.sum()) - len(refined) * k, 0)
        waste = needless * (self.exact + 100)  # several are pushed for each that is refined
        if given_up is not None:
            waste += len(given_up) * self.flat_query(USUAL_K)
        return waste / len(refined)

    def most_refined(self, rows: int, k: int) -> int:
        """How many rows a quantized query may refine before a flat scan of `rows` is better."""
        return int(8 * k + 256 + 0.2 * rows * self.reduced / (self.exact + 40))


def _registers_per_64_bytes() -> float:
    return 64 / processor().register_bytes
