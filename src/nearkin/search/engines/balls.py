"""The ball tree's bounds: a centre and a radius around each child of a node."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Floats
from nearkin.search.engines.nodes import FAN, Nodes
from nearkin.search.engines.panels import PANEL, estimate_panel
from nearkin.search.metrics.estimates import accumulate, from_spans, to_span, to_spans
from nearkin.search.runtime.compiling import inline, kernel
from nearkin.search.runtime.lanes import (
    Lanes,
    convert,
    highest,
    lane_numbers,
    lane_sum,
    maximum,
    minimum,
    splat,
    where,
)
from nearkin.search.runtime.memory import aligned_empty, load, read
from nearkin.search.runtime.threads import run_tasks

_HIGHEST_ESTIMATE = 1e308
_TASK_VALUES = 1 << 21


class Balls(NamedTuple):
    centres: NDArray[Any]  # nodes x axes x children
    radii: Floats  # nodes x children, as spans, rounded up

    def lower_bounds(self, estimator: Any, node: int, point: Floats) -> Lanes:
        """Return the estimate for the span to each centre, less the radius.

        That is the triangle inequality, which true spans obey. The span to the centre is first
        shrunk by four times its possible error: for the sum, for the root, for the power that
        undoes the root, and for the row's own estimate.
        """
        total = splat(0.0, FAN)
        for axis in range(len(point)):
            centres = load(self.centres, (node * len(point) + axis) * FAN, FAN)
            total = accumulate(estimator, total, convert(centres, np.float64) - read(point, axis))
        spans = to_spans(estimator, minimum(total, _HIGHEST_ESTIMATE)) * (1 - 4 * estimator.error)
        return from_spans(estimator, maximum(spans - load(self.radii, node * FAN, FAN), 0.0))


def make_balls(points: NDArray[Any], nodes: Nodes, estimator: Any, threads: int) -> Balls:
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
        _enclose(points, nodes, estimator, breaks[task], breaks[task + 1], centre, balls)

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
            estimates = estimate_panel(estimator, points, at, points.shape[1], centre)
            farthest = max(farthest, highest(where(real, estimates, 0.0)))
        radius = to_span(estimator, farthest) * (1 + 2 * estimator.error) + 4 * estimator.floor
        balls.radii[node, child] = radius if start < stop else -np.inf
