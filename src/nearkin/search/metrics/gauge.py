"""The error margins that let an estimate exclude a row.

For a query and any stored row, let `s` be the span of the estimate that an engine computes, and
`g = unit * span_of(distance)` what it would be without error. Every metric guarantees

    s <= stretch * g + slack    and    g <= stretch * s + slack

where `stretch` covers relative errors (rounding in the sums), and the query's `slack` covers
absolute ones (rounding in the embedding, and underflow). Both cut-offs below follow by
substitution, and a row is dropped only when its estimate is strictly above one of them.
"""

from typing import Any, NamedTuple

from nearkin.search.metrics.estimates import from_span, to_span
from nearkin.search.metrics.formulas import span_of
from nearkin.search.runtime.compiling import inline


class Gauge(NamedTuple):
    """A metric as kernels see it."""

    formula: Any
    estimator: Any
    stretch: float
    unit: float


@inline
def cutoff_for_distance(gauge: Gauge, distance: float, slack: float) -> float:
    """Return the highest estimate that a row within `distance` can have."""
    span = gauge.unit * span_of(gauge.formula, distance)
    return from_span(gauge.estimator, gauge.stretch * span + slack)


@inline
def cutoff_for_estimate(gauge: Gauge, estimate: float, slack: float) -> float:
    """Return the highest estimate of a row that is truly no farther than one with `estimate`."""
    span = gauge.stretch * to_span(gauge.estimator, estimate) + slack
    return from_span(gauge.estimator, gauge.stretch * span + slack)
