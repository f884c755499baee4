"""Estimates for 32 neighbouring positions at once: the inner loop of trees and the direct scan.

A *panel* keeps each axis of its points together, so one load fetches that axis for them all::

    start:             x0 x1 x2 ... x31
    start + step:      y0 y1 y2 ... y31
    start + 2 * step:  z0 z1 z2 ... z31
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Batch, Floats
from nearkin.search.collecting.shortlist import offer_lanes, review
from nearkin.search.metrics.estimates import accumulate
from nearkin.search.runtime.compiling import inline
from nearkin.search.runtime.lanes import Lanes, bits, convert, splat
from nearkin.search.runtime.memory import load, read

PANEL = 32


@inline
def estimate_panel(
    estimator: Any, points: NDArray[Any], start: int, step: int, point: Floats
) -> Lanes:
    """Return the estimate from `point` to each point of a panel."""
    total = splat(0.0, PANEL)
    for axis in range(len(point)):
        values = convert(load(points, start + axis * step, PANEL), np.float64)
        total = accumulate(estimator, total, values - read(point, axis))
    return total


@inline
def offer_panel(batch: Batch, slot: int, estimates: Lanes, first: int, stop: int) -> None:
    """Offer the positions from `first`, short of `stop`, that the cut-off does not exclude."""
    real = (1 << min(stop - first, PANEL)) - 1
    chosen = bits(estimates <= batch.lists.states[slot].cutoff) & real
    if chosen:
        offer_lanes(batch.lists, slot, estimates, chosen, first)
        review(batch, slot)
