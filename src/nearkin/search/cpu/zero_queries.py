"""Queries of zeros, such as a recommender has for its new users.

Such a query's inner product with every row is 0, and its cosine distance to every row is 1, but for
other rows of zeros. No bound can exclude a row from that tie. But ties go to the earliest rows, so
only those need be measured.
"""

import numpy as np

from nearkin.arrays import Longs, as_dense
from nearkin.parallel import block_slices
from nearkin.search.metrics.metric import Metric
from nearkin.search.metrics.transforms import ForProducts, Normalizing
from nearkin.search.query import Query
from nearkin.search.storage import BLOCK_VALUES, Storage


def ties_at_zero(metric: Metric, storage: Storage) -> bool:
    """Tell whether such a query would be refined against every row."""
    return storage.name == "dense" and isinstance(metric.transform, ForProducts | Normalizing)


def find(query: Query) -> Longs:
    """Return the numbers of the queries of zeros, looking only at those that start with one."""
    starts = as_dense(query.table[:, :1])[:, 0]
    (numbers,) = ((starts if query.selection is None else starts[query.selection]) == 0).nonzero()
    zeros = [numbers[:0]]
    for block in block_slices(len(numbers), BLOCK_VALUES // query.table.shape[1]):
        values = as_dense(query.take(numbers[block]).values())
        zeros.append(numbers[block][~values.any(axis=1)])
    return np.concatenate(zeros)


def earliest_rows(query: Query, row_count: int) -> Longs:
    """Return the first k rows that a query may find."""
    if query.allowed is not None:
        return np.sort(query.allowed)[: query.k]
    removed = int(query.tombstones.version[0])
    count = min(query.k + removed, row_count)
    rows = np.flatnonzero(query.tombstones.live_mask(count)) if removed else np.arange(count)
    return rows[: query.k]
