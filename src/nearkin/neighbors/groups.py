"""Neighbours from outside a row's own group, for rows that must not vouch for each other."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.neighbors.searches import BLOCK_NEIGHBOURS, Search
from nearkin.parallel import block_slices
from nearkin.search import Neighbors

Longs = NDArray[np.int64]


def number_groups(groups: Any, rows: int) -> Longs:
    """Check one group label for each row, and number them."""
    import pandas as pd

    labels = np.asarray(groups)
    if labels.shape != (rows,):
        raise ValueError(f"groups has shape {labels.shape}, but there are {rows} rows.")
    numbers = pd.factorize(labels)[0].astype(np.int64)
    if numbers.min() < 0:
        raise ValueError(f"groups is missing at row {numbers.argmin()}.")
    if numbers.max() == 0:
        raise ValueError("All rows are in one group, so none is left to check them against.")
    return numbers


def nearest_outside(
    search: Search, queries: Any, own: Longs, groups: Longs, k: int, allowed: Any = None
) -> Neighbors:
    """Find the `k` nearest rows whose group is not the query's `own`, padded as `Index` does.

    Queries from small groups ask for enough extra rows to drop their own. A large group is worth
    a search with a mask.
    """
    sizes = np.maximum(np.bincount(groups, minlength=own.max(initial=0) + 1)[own], 1)
    found = Neighbors(np.empty((len(own), k)), np.empty((len(own), k), np.int64))
    large = sizes > max(4 * k, math.isqrt(len(groups)))
    for group in np.unique(own[large]):
        asked, others = np.flatnonzero(own == group), groups != group
        answer = search.query(
            queries[asked], k, allowed=others if allowed is None else others & allowed
        )
        found.distances[asked], found.indices[asked] = answer
    extras = 2 ** np.ceil(np.log2(sizes)).astype(int)
    for extra in np.unique(extras[~large]):
        alike, width = np.flatnonzero((extras == extra) & ~large), min(k + extra, len(groups))
        for block in block_slices(len(alike), BLOCK_NEIGHBOURS // width):
            asked = alike[block]
            distances, rows = search.query(queries[asked], width, allowed=allowed)
            inside = groups[rows] == own[asked, None]
            distances[inside], rows[inside] = np.inf, -1
            order = np.argsort(inside, axis=1, kind="stable")[:, :k]
            found.distances[asked] = np.take_along_axis(distances, order, 1)
            found.indices[asked] = np.take_along_axis(rows, order, 1)
    return found
