"""Run every engine and kind of query once, so that each kernel that a metric needs gets loaded.

That is how the variants to build ahead are found: no list of them can fall out of date.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nearkin.arrays import Array, golden_ratio_order
from nearkin.kernels.reduced_distances import NegatedProduct, SumOfAbsolutes, SumOfSquares
from nearkin.search.bounding_box import BoundingBox
from nearkin.search.cpu.cascade import CascadeEngine
from nearkin.search.cpu.cascade_trial import Stages
from nearkin.search.cpu.encoding import encode_rows
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.cpu.flat import FlatEngine
from nearkin.search.cpu.kmeans import fit_centres
from nearkin.search.cpu.projection import Projection
from nearkin.search.cpu.quantized import QuantizedEngine
from nearkin.search.cpu.tree import LEAST_FOR_PACKETS
from nearkin.search.index import Index
from nearkin.search.metrics.registry import find_spec, fit_metric
from nearkin.search.query import Query
from nearkin.search.storage import DistinctRows

_ROWS = 1 << 15  # enough to be dealt into buckets
_COPIES = 1 << 10  # enough to be merged
_FLUSHING = 32  # queries; enough to make the write buffer a segment


def rehearse(metric: str | Callable[..., float], dtype: DTypeLike) -> None:
    """Search made-up rows of `dtype` in every way that `metric` allows."""
    spec = find_spec(metric)
    rows = np.random.default_rng(0).random((_ROWS + _COPIES, 2)).astype(dtype)
    rows[:_COPIES] = rows[0]
    queries, allowed = rows[-2:], np.arange(len(rows)) > 0
    DistinctRows.of(rows.astype(np.float16), np.dtype(np.float16))
    # Each kind of p has its own kernels: those that are summed, and those too high for that.
    every_params: list[dict[str, Any]] = [{"p": 3}, {"p": 100}] if "p" in spec.parameters else [{}]
    for params in every_params:
        for algorithm in *spec.trees, "brute":
            index = Index(rows, metric, algorithm, n_jobs=1, metric_params=params)
            for asked in queries, rows[:_COPIES]:
                index.query(asked, 1, allowed=allowed)
            index.query(queries, 1, allowed=[0])
            index.stored_rows()
            if box := BoundingBox.around(index):
                box.may_hold(queries, 1.0)
            index.update([0, 1], queries)
            index.query(queries, 1)
            index.query(rows[-_FLUSHING:], 1)
        if "kd_tree" in spec.trees:  # a radius changes how packets are refined
            distinct = rows[-LEAST_FOR_PACKETS:]
            index = Index(distinct, metric, "kd_tree", n_jobs=1, metric_params=params)
            for radius in None, 1.0:
                index.query(distinct, 1, max_distance=radius)
        for table in rows[-_COPIES:], rows[-_COPIES:].astype(np.float16):
            for engine in _scans(table, metric, params):
                engine.search(Task.alone(Query(queries)))
    if spec.counts_bits:
        Index(queries > 0.5, metric, n_jobs=1).query(None, 1)
    if spec.sparse_factory is not None:
        from scipy import sparse

        Index(sparse.csr_array(queries), metric, n_jobs=1).query(queries, 1)


def _scans(rows: Array, given: Any, params: dict[str, Any]) -> Iterator[Engine]:
    """Yield each scan that serves the metric, with all of its stages."""
    metric = fit_metric(given, rows, params)
    dtype = np.dtype(np.float64) if callable(given) else rows.dtype
    storage = DistinctRows(rows, dtype).store(golden_ratio_order(len(rows)), threads=1)
    yield FlatEngine.build(storage, metric, threads=1)
    if isinstance(metric.bounds.reduced, SumOfSquares | SumOfAbsolutes):
        yield QuantizedEngine.build(storage, metric, threads=1)
    if isinstance(metric.bounds.reduced, SumOfSquares | NegatedProduct):
        fine = encode_rows(storage.table(), metric, threads=1)
        projection = Projection.onto(np.eye(7, fine.codes.shape[1]))
        stages = Stages(
            projection, fit_centres(projection.apply(fine.codes, threads=1), 2, threads=1)
        )
        yield CascadeEngine.build(storage, metric, fine, stages, threads=1)
