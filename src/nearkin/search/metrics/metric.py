"""A metric fitted to the stored rows, as the Python side of a search sees it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nearkin.search.metrics.embeddings import Embedding, Floats
from nearkin.search.metrics.gauge import Gauge
from nearkin.search.validation import is_sparse

TREES = ("kd_tree", "ball_tree")


@dataclass(frozen=True)
class Metric:
    gauge: Gauge
    embedding: Embedding
    params: dict[str, Any] = field(default_factory=dict)  # with whatever was estimated
    check: Callable[[Any, str], None] | None = None  # refuses rows outside the metric's domain
    concavity: float = 1.0  # p, where p < 1
    trees: tuple[str, ...] = TREES  # the trees whose bounds hold for it
    holds_the_lock: bool = False  # Python's, so that a second thread gains nothing

    def prepare(self, queries: Any) -> tuple[Any, Any, Floats]:
        """Return queries' values and points as kernels take them, and each one's slack."""
        values = np.asarray(queries.toarray() if is_sparse(queries) else queries, float, "C")
        values = values if values.flags.behaved else values.copy()  # one type, for the kernels
        points = self.embedding(values)
        floor = self.gauge.estimator.floor * max(1.0, self.gauge.unit)
        if points is values:  # the identity has no error
            return values, points, np.array([floor * self.gauge.stretch]).repeat(len(values))
        slack = self.embedding.slack(values, points)
        if self.concavity < 1:  # the span is a sum of powers, and so is the error in it
            slack = points.shape[1] * slack**self.concavity
        return values, points, (slack + floor) * self.gauge.stretch

    def in_use(self) -> AbstractContextManager[Gauge]:
        """Lend the gauge to one thread, for the kernels that it calls within the block."""
        return nullcontext(self.gauge)
