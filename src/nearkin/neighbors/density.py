"""The local outlier factor, as a pure function of neighbours, and its guard against duplicates.

A row's *reach* is its distance to its k-th neighbour. A query's *spacing* is its mean distance to
its neighbours, each taken as at least that neighbour's reach. The factor is the mean ratio of its
spacing to theirs: about 1 amid a crowd, and more the more it stands apart. It has no unit.

A *pile* is more than k copies of a row. Its reach would be zero, and the factor of every row beside
it infinite. So a pile's reach is its distance to the k-th row outside it, limited so that a few
wild rows cannot stretch it and then seem ordinary.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.neighbors.searches import Search
from nearkin.search import Neighbors
from nearkin.voting import Floats, Longs

_PILED = 1e-6  # rows nearer than this share of a usual reach are copies of each other
_REACH_WITHOUT_SCALE = 1e-10  # scikit-learn's; for when no distance is known but 0


class Density(NamedTuple):
    reaches: Floats
    spacings: Floats

    @classmethod
    def of(cls, search: Search, found: Neighbors) -> "Density":
        """Measure the stored rows, given their own neighbours."""
        reaches = _reaches(search, found)
        return cls(reaches, _spacings(reaches, found))

    def factors(self, found: Neighbors) -> Floats:
        """Return the outlier factor of each query with these neighbours."""
        spacings = _spacings(self.reaches, found)
        return (spacings[:, None] / self.spacings[found.indices]).mean(axis=1)


def _spacings(reaches: Floats, found: Neighbors) -> Floats:
    return np.maximum(found.distances, reaches[found.indices]).mean(axis=1)


def _reaches(search: Search, found: Neighbors) -> Floats:
    """Return each row's reach. That of a pile is measured among the rows outside it."""
    reaches, k = found.distances[:, -1].copy(), found.indices.shape[1]
    spread = np.sort(reaches[(reaches > 0) & (reaches < np.inf)])[:-k]  # k rows may all be wild
    usual = float(np.quantile(spread, 0.9)) if len(spread) else 0.0
    near = _PILED * usual
    piled = np.flatnonzero(reaches <= near)
    if len(piled):
        around, in_pile = _around_piles(search, found, piled, near)
        measured = _pile_reaches(around, in_pile, near)
        reaches[piled] = np.where(measured > 0, measured, usual or _REACH_WITHOUT_SCALE)
    return reaches


def _around_piles(
    search: Search, found: Neighbors, piled: Longs, near: float
) -> tuple[Neighbors, NDArray[np.bool_]]:
    """Find the k + 1 nearest to each `piled` row, when one row stands for each pile.

    Also return a mask of the stored rows that are in a pile.
    """
    table: Any = search.stored_rows()
    count, k = found.indices.shape
    around = Neighbors(np.empty((len(piled), k + 1)), np.empty((len(piled), k + 1), np.int64))
    standing, in_pile = np.ones(count, bool), np.zeros(count, bool)
    pending, distances, rows = np.arange(len(piled)), found.distances[piled], found.indices[piled]
    while len(pending):
        # Each round, a row gives way to any copy with a lower number, which thins piles quickly.
        asked = piled[pending]
        members = np.column_stack([asked, np.where(distances <= near, rows, asked[:, None])])
        present = np.where(standing[members], members, count)
        standing[members[members > present.min(axis=1, keepdims=True)]] = False
        in_pile[members] = True
        distances, rows = search.query(table[asked], k + 1, allowed=standing)
        around.distances[pending], around.indices[pending] = distances, rows
        crowded = distances[:, 1] <= near
        pending, distances, rows = pending[crowded], distances[crowded], rows[crowded]
    return around, in_pile


def _pile_reaches(around: Neighbors, in_pile: NDArray[np.bool_], near: float) -> Floats:
    """Return the reach of each piled row, or 0 if no row is known outside its pile."""
    k = around.indices.shape[1] - 1
    distances = np.where(around.distances > near, around.distances, np.inf)
    next_pile = np.where(in_pile[around.indices], distances, np.inf).min(axis=1)
    # Another pile has more than k rows, so it fills all the remaining places.
    outside = np.minimum(np.sort(distances, axis=1)[:, :k], next_pile[:, None])
    # A sparse graph may list fewer than k rows, so the farthest that is known stands for the k-th.
    farthest = np.where(outside < np.inf, outside, 0).max(axis=1)
    # Even along a line, evenly spread rows put the k-th at only twice the distance of the middle
    # one. Anything farther is across a gap, and may be a wild row.
    reaches = np.minimum(farthest, 2 * outside[:, (k - 1) // 2])
    piled_rows = np.count_nonzero(in_pile)
    other_rows = len(in_pile) - piled_rows
    if other_rows <= k:  # too few to fill each other's neighbourhoods, so they set no scale
        alone = (next_pile == np.inf) & (farthest > 0)
        reaches[alone] = outside[alone, 0] * other_rows / piled_rows
    return reaches
