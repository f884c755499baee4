"""Estimate how well a kd-tree would prune, from a small imitation of one in NumPy.

The number of columns says little about that: real data often has a low intrinsic dimension, or
lies in clusters. The trial calls no kernel, so nothing is loaded or compiled for a tree that is
then rejected.
"""

import numpy as np

from nearkin.arrays import Array, Floats, golden_ratio_order
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.kernels.reduced_distances import LargestAbsolute, Reduced
from nearkin.parallel import block_slices
from nearkin.search.cpu.partition import halve_at_medians
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import BLOCK_VALUES

_QUERIES = 12
_SAMPLE_FRACTION, _SAMPLE_VALUES = 40, 1 << 21  # a trial must cost little beside the build
_LEAF_ROWS, _LEAST_LEVELS = 24, 4  # leaves are as full as a real tree's
_LOOKED_AT = 12  # points, to tell the widest axis
_SEARCHED_LEAVES = 3  # where a tree prunes at all, these hold the nearest row or one nearly as near


def estimate_tree_work(table: Array, metric: Metric) -> float:
    """Return the `tree_work` of `table`, which needs at least 400 rows, for the cost model.

    A query takes `w` reduced distances in a tree that has `t` to take. On data of any dimension,
    `1 / w - 1 / t` turns out to change only slowly with the number of rows, and the work among
    endless rows is its inverse. The trial asks for one neighbour, as a sample thins out the
    clusters that hold ten. The last two factors, which are fitted, lead to `USUAL_K` and all rows.
    """
    count, columns = table.shape
    wanted = min(count // _SAMPLE_FRACTION, _SAMPLE_VALUES // columns)
    levels = max((wanted // _LEAF_ROWS).bit_length() - 1, _LEAST_LEVELS)
    size = _LEAF_ROWS << levels
    sample = metric.transform(table[golden_ratio_order(count, size + _QUERIES)])
    points = sample[_QUERIES:].astype(metric.transform.dtype, copy=False)
    _, leaves = halve_at_medians(points, levels, _LOOKED_AT)
    queries = sample[:_QUERIES].astype(np.float64)
    visited = _count_visits(points[leaves.T], queries, metric.bounds.reduced) / _QUERIES
    unpruned = min(visited / len(leaves), 0.999)
    return visited * PANEL_ROWS / (1 - unpruned) * 2.6 * (count / size) ** 0.1


def _count_visits(leaves: Array, queries: Floats, reduced: Reduced) -> int:
    """Count the leaves (rows x leaves x axes) whose boxes are as near as each query's neighbour."""

    def total(gaps: Floats) -> Floats:
        terms = reduced.accumulate(0.0, gaps)
        return terms.max(axis=-1) if isinstance(reduced, LargestAbsolute) else terms.sum(axis=-1)

    lows, highs = leaves.min(axis=0), leaves.max(axis=0)
    visits = 0
    with np.errstate(all="ignore"):
        for block in block_slices(len(queries), BLOCK_VALUES // leaves[:, :_SEARCHED_LEAVES].size):
            asked = queries[block, None]
            bounds = total(np.minimum(np.maximum(asked, lows), highs) - asked)
            searched = bounds.argpartition(_SEARCHED_LEAVES)[:, :_SEARCHED_LEAVES]
            nearest = total(leaves[:, searched] - asked).min(axis=(0, 2))
            visits += int(np.count_nonzero(bounds <= nearest[:, None]))
    return visits
