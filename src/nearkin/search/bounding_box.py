"""A box around some rows, which tells from afar that a query can find nothing there."""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Mask
from nearkin.kernels.tree_bounds import distances_to_box, to_thresholds
from nearkin.kernels.tree_build import FAN_OUT
from nearkin.parallel import block_slices
from nearkin.search.index import Index, state_of
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import BLOCK_VALUES, DenseStorage


class BoundingBox(NamedTuple):
    """The box is around the metric's points, and bounds them as a kd-tree's box does."""

    metric: Metric
    sides: Floats  # (lows, highs) x axes

    @classmethod
    def around(cls, index: Index) -> "BoundingBox | None":
        """Enclose an index that has not grown, unless no box bounds its metric."""
        state = state_of(index)
        metric, (segment,) = state.config.metric, state.segments
        if "kd_tree" not in metric.spec.trees:
            return None
        table = segment.backend.stored_rows().table
        blocks = block_slices(len(table), BLOCK_VALUES // table.shape[1])
        points = (metric.transform(table[block]) for block in blocks)
        lows, highs = zip(*((each.min(axis=0), each.max(axis=0)) for each in points), strict=True)
        return cls(metric, np.array([np.min(lows, axis=0), np.max(highs, axis=0)], np.float64))

    def lower_bounds(self, queries: Array) -> Floats:
        """Return each query's reduced distance to the box, which ranks boxes by their nearness."""
        bounds, _ = self._lower_bounds_and_errors(queries)
        return bounds

    def may_hold(self, queries: Array, radii: Floats | float) -> Mask:
        """Tell, for each query, whether a row in the box could be within its radius."""
        bounds, errors = self._lower_bounds_and_errors(queries)
        thresholds = np.full(len(queries), radii, np.float64)
        to_thresholds(self.metric.bounds, errors, thresholds)
        return bounds <= thresholds

    def _lower_bounds_and_errors(self, queries: Array) -> tuple[Floats, Floats]:
        values, _ = DenseStorage.as_queries(queries)
        points, errors = self.metric.transform_queries(values)
        bounds = np.empty(len(points) + FAN_OUT)
        distances_to_box(self.metric.bounds, self.sides, points, bounds)
        return bounds[: len(points)], errors
