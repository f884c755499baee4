"""What a metric can do, and a metric that has been fitted to the stored rows."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from nearkin.arrays import Floats, Matrix
from nearkin.kernels.distances import Formula
from nearkin.kernels.error_bounds import ErrorBounds
from nearkin.search.metrics.transforms import Transform


@dataclass(frozen=True, eq=False)
class MetricSpec:
    """All that the rest of nearkin knows of a metric. The defaults promise nothing.

    Attributes
    ----------
    factory, sparse_factory
        `factory(spec, rows, **parameters)` fits the metric. Without the second, rows must be dense.
    aliases
        The other spellings that scikit-learn and SciPy accept, separated by spaces.
    parameters
        The keys that `metric_params` may have.
    power
        For a member of the Minkowski family, the `p` that its name implies.
    estimates
        What is estimated from all the rows, if no parameter gives it.
    check
        Refuses rows outside the metric's domain. It takes them and their name.
    trees
        The trees whose bounds hold. A kd-tree needs a reduced distance that goes axis by axis,
        and a ball tree needs the triangle inequality.
    signed
        Whether distances can be negative.
    counts_bits
        Whether its formula has `from_counts`, so that boolean rows can be stored packed.
    gpu
        The formula in `gpu/distances.py` that serves it.
    column_cost, product_cost
        The nanoseconds that an exact distance takes for each column, and for each column and axis.
    """

    name: str
    factory: Callable[..., "Metric"]
    sparse_factory: Callable[..., "Metric"] | None = None
    aliases: str = ""
    parameters: tuple[str, ...] = ()
    power: float | None = None
    estimates: Literal["variances", "covariance"] | None = None
    allows_nan: bool = False
    check: Callable[[Matrix, str], None] | None = None
    trees: tuple[str, ...] = ()
    signed: bool = False
    counts_bits: bool = False
    gpu: str | None = None
    column_cost: float = 0.15
    product_cost: float = 0.0


@dataclass(frozen=True, eq=False)
class Metric:
    spec: MetricSpec
    formula: Formula
    bounds: ErrorBounds
    transform: Transform
    params: dict[str, Any] = field(default_factory=dict)  # with whatever was estimated
    concavity: float = 1.0  # p, where p < 1
    holds_gil: bool = False  # so that a second thread gains nothing
    packed: bool = False  # whether rows and queries come as bytes of eight columns each

    def transform_queries(self, values: Matrix) -> tuple[Matrix, Floats]:
        """Return float64 queries' points, and each one's absolute error for `error_bounds`."""
        points = self.transform(values)
        underflow = self.bounds.underflow * max(1.0, self.bounds.scale)
        if type(self.transform) is Transform:  # which has no error
            return points, np.array([underflow * self.bounds.factor]).repeat(values.shape[0])
        errors = self.transform.absolute_errors(values, points)
        if self.concavity < 1:  # the distance between points is a sum of powers; so is its error
            errors = points.shape[1] * errors**self.concavity
        return points, (errors + underflow) * self.bounds.factor

    def axes_of(self, table: Matrix) -> int:
        """Return how many axes the points of these rows have."""
        return self.transform(table[:1]).shape[1]

    def in_use(self) -> AbstractContextManager["Metric"]:
        """Lend the metric to one thread, for the kernels that it calls within the block."""
        return nullcontext(self)
