"""Rough times for each engine, in nanoseconds on one core.

They decide which engine `auto` takes, and whether a job is worth a second thread; they never
affect an answer. The constants are least-squares fits to timings of normal data, from 2 to 128
columns and 1,000 to 256,000 rows, on a processor with 64-byte registers. Only their ratios matter.
"""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from nearkin.search.engines.scores import DIFFERENCES, Coding
from nearkin.search.engines.words import REGISTER_BYTES
from nearkin.search.metrics import estimates, formulas
from nearkin.search.metrics.metric import Metric

USUAL_K = 10
_NARROWNESS = 64 / REGISTER_BYTES


class Costs(NamedTuple):
    rows: int
    axes: int
    estimating: float  # one row, in a panel that is in cache
    measuring: float  # one row's exact distance

    @classmethod
    def of(cls, metric: Metric, table: NDArray[Any]) -> "Costs":
        (rows, columns), axes = table.shape, metric.embedding(table[:1]).shape[1]
        per_axis = 0.4 if isinstance(metric.gauge.estimator, estimates.Powers) else 0.05
        per_column = {
            formulas.Minkowski: 20.0,
            formulas.Haversine: 25.0,
            formulas.Mahalanobis: 0.25 * axes,
        }.get(type(metric.gauge.formula), 0.15)
        measuring = 3000.0 if metric.holds_the_lock else 10 + per_column * columns
        if isinstance(metric.gauge.estimator, estimates.Exact):
            return cls(rows, axes, measuring, measuring)
        return cls(rows, axes, (0.13 + per_axis * axes) * _NARROWNESS, measuring)

    def worst(self) -> float:
        """One query that ties with every row."""
        return self.rows * (self.measuring + 30)

    def answering(self, k: int) -> float:
        """What every engine spends on measuring and sorting one query's neighbours."""
        return 200 + k * (self.measuring + 2 * math.log2(k))

    def direct_scan(self, k: int) -> float:
        listing = 200 + 15 * k * math.log1p(self.rows / k)
        return self.rows * self.estimating + listing + self.answering(k)

    def screened_scan(self, k: int, coding: Coding) -> float:
        code_bytes = self.axes * coding.code_type.itemsize * (2 if coding is DIFFERENCES else 1)
        scoring = self.rows * (0.06 + 0.0036 * code_bytes) * _NARROWNESS
        listing = 500 + 50 * k * (1 + math.log1p(scoring / (100 * k)))
        return self.axes + scoring + min(scoring, 200 * k) + listing + self.answering(k)

    def tree(self, k: int, reach: float) -> float:
        """`reach` is how many estimates a query for `USUAL_K` would need among endless rows."""
        estimated = 1 / (1 / (reach * math.sqrt(k / USUAL_K) + 2 * k) + 1 / (1.5 * self.rows))
        # A walk reads its leaves one query at a time, from ever farther caches.
        fetching = 0.07 * self.axes * (1 + min(estimated * self.axes / 6e4, 6))
        return estimated * (0.5 + self.estimating + fetching) + 15 * k + self.answering(k)

    def usual_reach(self) -> float:
        """The reach of data that fills all of its axes."""
        return 22 * 2.15 ** min(self.axes, 64)

    def building_tree(self) -> float:
        return 2e5 + self.rows * math.log2(2 + self.rows / 24) * (1 + 0.5 * self.axes)

    def building_scan(self, *, screened: bool) -> float:
        return 5e4 + 6e5 * screened + self.rows * (15 + 1.5 * self.axes)

    def patience(self, rows: int, k: int) -> int:
        """How many rows a screened query may measure before a direct scan of `rows` is better."""
        return int(8 * k + 256 + 0.2 * rows * self.estimating / (self.measuring + 40))
