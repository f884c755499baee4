"""A box around an index's rows, which tells from afar that a query can find nothing there."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.parallel import block_slices
from nearkin.search.collecting.batch import Floats
from nearkin.search.index import Index
from nearkin.search.metrics.estimates import accumulate
from nearkin.search.metrics.gauge import Gauge, cutoff_for_distance
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.compiling import kernel
from nearkin.search.runtime.lanes import lane_numbers, maximum, splat, where
from nearkin.search.runtime.memory import gather, write
from nearkin.search.stored import BLOCK_VALUES

_STEP = 8


class Region(NamedTuple):
    """The box is around the metric's points, and bounds them as a kd-tree's box does."""

    metric: Metric | None = None  # None if no box bounds this metric
    sides: Any = None  # (lows, highs) x axes

    @classmethod
    def around(cls, index: Index) -> "Region":
        """Enclose an index that has not grown."""
        metric, (segment,) = index._build.metric, index._holdings.segments
        if "kd_tree" not in metric.trees:
            return cls()
        table = segment.whole.own_rows().table
        blocks = block_slices(len(table), BLOCK_VALUES // table.shape[1])
        points = (metric.embedding(table[block]) for block in blocks)
        corners = np.array([(each.min(axis=0), each.max(axis=0)) for each in points], np.float64)
        return cls(metric, np.array([corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)]))

    @property
    def bounded(self) -> bool:
        return self.metric is not None

    def gaps(self, queries: Any) -> Floats:
        """Rank regions by their nearness to each query. Without a box, this is infinite."""
        return self._measured(queries, 0.0)[0] if self.bounded else np.full(len(queries), np.inf)

    def reaches(self, queries: Any, limits: Any) -> NDArray[np.bool_]:
        """Tell, for each query, whether a row in here could be within its limit."""
        if not self.bounded:
            return np.ones(len(queries), bool)
        gaps, cutoffs = self._measured(queries, limits)
        return gaps <= cutoffs

    def _measured(self, queries: Any, limits: Any) -> tuple[Floats, Floats]:
        assert self.metric is not None
        _, points, slack = self.metric.prepare(queries)
        gaps, cutoffs = np.empty(len(points) + _STEP), np.full(len(points), limits, np.float64)
        _measure(self.metric.gauge, self.sides, points, slack, gaps, cutoffs)
        return gaps[: len(points)], cutoffs


@kernel
def _measure(
    gauge: Gauge, sides: Floats, points: Floats, slack: Floats, gaps: Floats, limits: Floats
) -> None:
    """Write each point's estimate to the box, and turn its limit into a cut-off."""
    count, axes = points.shape
    for first in range(0, count, _STEP):
        lines = lane_numbers(np.int64, _STEP) + first
        starts, total = where(lines < count, lines, first) * axes, splat(0.0, _STEP)
        for axis in range(axes):
            values = gather(points, starts, axis)
            outside = maximum(sides[0, axis] - values, values - sides[1, axis])
            total = accumulate(gauge.estimator, total, maximum(outside, 0.0))
        write(gaps, first, total)
    for line in range(count):
        limits[line] = cutoff_for_distance(gauge, limits[line], slack[line])
