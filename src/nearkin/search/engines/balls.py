"""The ball tree's bounds: a centre and a radius around each child of a node."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.parallel import run_tasks
from nearkin.search.collecting.batch import Floats
from nearkin.search.engines.nodes import FAN, Nodes
from nearkin.search.engines.panels import PANEL, panel_at
from nearkin.search.metrics.estimates import estimate, from_spans, to_span, to_spans
from nearkin.search.metrics.groups import Panel
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import (
    Lanes,
    bits,
    convert,
    highest,
    lane_numbers,
    lane_sum,
    minimum,
    splat,
    where,
)
from nearkin.search.runtime.memory import aligned_empty, load
from nearkin.search.runtime.scalars import count_bits

_HIGHEST_ESTIMATE = 1e307
_TASK_VALUES = 1 << 21


class Balls(NamedTuple):
    centres: NDArray[Any]  # nodes x axes x children
    radii: Floats  # nodes x children, as spans, rounded up

    def lower_bounds(self, estimator: Any, node: int, point: Floats) -> Lanes:
        """Return the estimate for the span to each centre, less the radius.

        That is the triangle inequality, which true spans obey. The span to the centre is first
        shrunk by four times its possible error: for the sum, for the root, for the power that
        undoes the root, and for the row's own estimate. Balls that hold the query get negative
        bounds, which put the nearest centre first.
        """
        radii = load(self.radii, node * FAN, FAN)
        real = count_bits(bits(radii >= 0.0))
        centres = Panel(self.centres, node * len(point) * FAN, FAN, real, splat(0.0, FAN))
        total = minimum(estimate(estimator, centres, point), _HIGHEST_ESTIMATE)
        gaps = to_spans(estimator, total) * (1 - 4 * estimator.error) - radii
        return where(
            gaps > 0.0, from_spans(estimator, gaps), -1.0 / (total + 1 / _HIGHEST_ESTIMATE)
        )


def make_balls(points: NDArray[Any], nodes: Nodes, metric: Metric, threads: int) -> Balls:
    """Centre a ball on the mean of each child's points."""
    count = len(nodes.edges)
    balls = Balls(
        aligned_empty((count, len(points), FAN), points.dtype),
        aligned_empty((count, FAN), np.float64),
    )
    effort = np.cumsum(np.diff(nodes.edges).ravel(), dtype=np.int64) * len(points) // _TASK_VALUES
    breaks = [0, *(np.flatnonzero(np.diff(effort)) + 1).tolist(), count * FAN]

    def enclose(task: int) -> None:
        centre = np.empty(len(points))
        with metric.in_use() as gauge:
            _enclose(points, nodes, gauge.estimator, breaks[task], breaks[task + 1], centre, balls)

    run_tasks(enclose, range(len(breaks) - 1), threads)
    return balls


@inline
def _mean(line: NDArray[Any], start: int, stop: int) -> float:
    total = splat(0.0, PANEL)
    for at in range(start, stop, PANEL):
        real = lane_numbers(np.int64, PANEL) < stop - at
        total += where(real, convert(load(line, at, PANEL), np.float64), 0.0)
    return lane_sum(total) / max(stop - start, 1)


@kernel
def _enclose(
    points: NDArray[Any],
    nodes: Nodes,
    estimator: Any,
    first: int,
    last: int,
    centre: Floats,
    balls: Balls,
) -> None:
    for ball in range(first, last):
        node, child = ball // FAN, ball % FAN
        start, stop = np.int64(nodes.edges[node, child]), np.int64(nodes.edges[node, child + 1])
        for axis in range(len(points)):
            balls.centres[node, axis, child] = _mean(points[axis], start, stop)
            centre[axis] = balls.centres[node, axis, child]  # as stored, perhaps in float32
        farthest = 0.0
        for at in range(start, stop, PANEL):
            real = lane_numbers(np.int64, PANEL) < stop - at
            estimates = estimate(
                estimator, panel_at(points, at, points.shape[1], stop - at), centre
            )
            farthest = max(farthest, highest(where(real, estimates, 0.0)))
        radius = to_span(estimator, farthest) * (1 + 2 * estimator.error) + 4 * estimator.floor
        balls.radii[node, child] = radius if start < stop else -np.inf
