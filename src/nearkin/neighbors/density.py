"""The local outlier factor, as a pure function of neighbours, and its guard against duplicates.

A row's *reach* is its distance to its k-th neighbour. A query's *spacing* is its mean distance to
its neighbours, each taken as at least that neighbour's reach. The factor is the mean ratio of its
spacing to theirs: about 1 amid a crowd, and more the more it stands apart. It has no unit.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.neighbors.searches import Search
from nearkin.search.index import Neighbors
from nearkin.voting import Floats

_PILED = 1e-6  # rows nearer than this share of a usual reach are copies of each other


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
    """Return each row's reach, where a pile of more than k copies counts as one row.

    A pile would have a reach of zero, and make the factor of every row beside it infinite.
    """
    distances, rows = found
    reaches, k = distances[:, -1].copy(), rows.shape[1]
    spread = reaches[(reaches > 0) & (reaches < np.inf)]
    usual = float(np.quantile(spread, 0.9)) if len(spread) else 0.0
    near, piled = _PILED * usual, np.flatnonzero(reaches <= _PILED * usual)
    if len(piled) == 0:
        return reaches
    table: Any = search.stored_rows()
    standing, distances, rows = np.ones(len(reaches), bool), distances[piled], rows[piled]
    while len(piled):
        # Each round, a row gives way to any copy with a lower number, which thins piles quickly.
        copies = np.where(distances <= near, rows, piled[:, None])
        members = np.column_stack([piled, copies])
        present = np.where(standing[members], members, len(reaches))
        standing[members[members > present.min(axis=1, keepdims=True)]] = False
        distances, rows = search.query(table[piled], k + 1, allowed=standing)
        reaches[piled] = np.where(rows >= 0, distances, 0).max(axis=1)
        crowded = distances[:, -1] <= near
        piled, distances, rows = piled[crowded], distances[crowded], rows[crowded]
    return np.where(reaches > near, reaches, usual or reaches.max() or 1.0)
