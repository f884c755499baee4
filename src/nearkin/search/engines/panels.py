"""Estimates for 32 neighbouring positions at once: the inner loop of trees and the direct scan."""

from typing import Any

from numpy.typing import NDArray

from nearkin.search.collecting.batch import Batch, Floats
from nearkin.search.collecting.shortlist import allowed, offer_lanes, review
from nearkin.search.metrics.estimates import estimate
from nearkin.search.metrics.groups import Panel
from nearkin.search.runtime.compiling import inline
from nearkin.search.runtime.lanes import bits, splat

PANEL = 32


@inline
def panel_at(points: NDArray[Any], start: int, step: int, remaining: int) -> Panel:
    """Describe the points from `start` on, of which `remaining` are real."""
    return Panel(points, start, step, min(remaining, PANEL), splat(0.0, PANEL))


@inline
def offer_panel(batch: Batch, slot: int, panel: Panel, first: int, point: Floats) -> None:
    """Offer the rows of a panel, from position `first`, that the cut-off does not exclude."""
    estimates = estimate(batch.gauge.estimator, panel, point)
    chosen = bits(estimates <= batch.lists.states[slot].cutoff) & ((1 << panel.real) - 1)
    if chosen:
        chosen = allowed(batch, chosen, first, first + panel.real)
        offer_lanes(batch.lists, slot, estimates, chosen, first)
        review(batch, slot)
