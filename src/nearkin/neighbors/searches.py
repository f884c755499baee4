"""From scikit-learn's ways of naming a metric to a search that serves it."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import DistanceMetric, pairwise_distances

from nearkin.arrays import is_sparse
from nearkin.devices import require_cpu
from nearkin.search import EstimatorIndex, Index, Neighbors, Precomputed, check_radii, check_rows

Search = Index | Precomputed

BLOCK_NEIGHBOURS = 1 << 22  # neighbours held at once by a caller that only sums them up


def make_search(
    rows: Any, metric: Any, params: dict[str, Any], algorithm: str, n_jobs: int | None, device: str
) -> Search:
    """Index the rows. Metrics that only scikit-learn can compute come a block at a time."""
    if metric == "pyfunc":
        params = dict(params)
        metric = params.pop("func", metric)
    if isinstance(metric, DistanceMetric):
        pairwise = metric.pairwise
    elif callable(metric) and is_sparse(rows):
        pairwise = partial(pairwise_distances, metric=metric, **params)
    elif metric == "precomputed":
        pairwise = None
    else:
        return EstimatorIndex(rows, metric, algorithm, n_jobs, device, metric_params=params)
    require_cpu(device, f"The metric {metric!r}")
    if pairwise is not None:
        check_rows(rows, "X", 1)
    return Precomputed(rows, n_jobs, pairwise)


def within_by_blocks(
    search: Search, queries: Any, radii: Any, allowed: Any = None
) -> Iterator[Neighbors]:
    """Answer radius queries in blocks, each sized by how many rows the last one found."""
    radii, start, size = check_radii(radii, queries.shape[0]), 0, 64
    while start < len(radii):
        block = slice(start, start + size)
        found = search.query_radius(queries[block], radii[block], allowed=allowed)
        yield found
        usual = 1 + np.mean([len(rows) for rows in found.indices])
        start, size = block.stop, min(16 * size, 1 + int(BLOCK_NEIGHBOURS / usual))
