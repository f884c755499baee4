"""The flat engine: a brute-force scan that computes every row's reduced distance.

Rows are stored in golden-ratio order, so that sorted data cannot make each row nearer than the
last.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from nearkin.arrays import Array, Floats, Longs, aligned_empty
from nearkin.kernels.arguments import Batch, RowShare
from nearkin.kernels.flat_scan import scan_panels
from nearkin.kernels.narrow import SPARE_BYTES, widen
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.cpu.engine import RefiningEngine
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import BLOCK_VALUES, Storage, dense_rows, empty_dense_rows

_CACHED_BYTES = 24 << 10  # most of a level-1 cache


class FlatEngine(RefiningEngine):
    name = "flat"

    def __init__(self, storage: Storage, metric: Metric, panels: Any = None) -> None:
        super().__init__(storage, metric)
        # Panels x axes x PANEL_ROWS, as `narrow.widen` reads them. Without, each scan makes them.
        self.panels = panels

    @classmethod
    def build(cls, storage: Storage, metric: Metric, threads: int) -> Self:
        table, is_identity = storage.table(), metric.transform.is_identity
        panels, filled = empty_dense_rows(_shape(table, metric), _panel_dtype(storage, metric))

        def fill(block: slice) -> None:
            points = table[block] if is_identity else metric.transform(table[block])
            _pack(points, filled[block.start // PANEL_ROWS :])

        run_tasks(fill, _blocks(table), threads)
        return cls(storage, metric, panels)

    def bind(self, batch: Batch, share: RowShare) -> Callable[[], None]:
        size, queries = self.storage.position_count, np.arange(len(batch.queries.destinations))
        first, last = share.of(-(-size // PANEL_ROWS))
        if self.panels is None:
            positions = first * PANEL_ROWS, min(last * PANEL_ROWS, size)
            return partial(scan_without_panels, self, batch, queries, *positions)
        block, span = _cache_block(self.costs.axes), (first, last, first * PANEL_ROWS)
        return scan_panels.bind(
            batch, queries, widen.bind(self.panels, block), span, block, True, True
        )

    def estimate_cost(self, k: int) -> float:
        return self.costs.flat_query(k)

    def to_arrays(self) -> dict[str, Any]:
        return {"panels": self.panels and self.panels.values}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        if arrays["panels"] is None:
            return cls(storage, metric)
        dtype, size = _panel_dtype(storage, metric), math.prod(_shape(storage.table(), metric))
        if dtype.itemsize < 4:
            values = saved.array(arrays, "panels", np.int8, size * dtype.itemsize + SPARE_BYTES)
        else:
            values = saved.array(arrays, "panels", dtype, size)
        return cls(storage, metric, dense_rows(saved.on_cache_lines(values), dtype, PANEL_ROWS))


def scan_without_panels(
    engine: RefiningEngine, batch: Batch, chosen: Longs, start: int, stop: int
) -> None:
    """Scan the positions `start` to `stop` of any dense engine, for the `chosen` queries.

    Panels are made a block at a time.
    """
    table, metric = engine.storage.table()[start:stop], engine.metric
    blocks, cached = _blocks(table), _cache_block(engine.costs.axes)
    panels, filled = empty_dense_rows(_shape(table[blocks[0]], metric), metric.transform.dtype)
    widening = widen.bind(panels, cached)
    for block in blocks:
        if not batch.cancelled[0]:
            span = 0, len(_pack(metric.transform(table[block]), filled)), start + block.start
            ends = block is blocks[0], block is blocks[-1]
            scan_panels(batch, chosen, widening, span, cached, *ends)


def _cache_block(axes: int) -> Floats:
    """Allocate room for the panels that every query passes over before the next lot."""
    count = max(1, _CACHED_BYTES // (8 * PANEL_ROWS * axes))
    return aligned_empty((count, axes, PANEL_ROWS), np.float64)


def _blocks(table: Array) -> list[slice]:
    whole_panels = max(1, BLOCK_VALUES // (PANEL_ROWS * table.shape[1]))
    return block_slices(len(table), PANEL_ROWS * whole_panels)


def _shape(table: Array, metric: Metric) -> tuple[int, int, int]:
    return -(-len(table) // PANEL_ROWS), metric.axes_of(table), PANEL_ROWS


def _panel_dtype(storage: Storage, metric: Metric) -> np.dtype[Any]:
    return storage.dtype if metric.transform.is_identity else metric.transform.dtype


def _pack(points: Array, panels: Array) -> Array:
    """Lay points out in the first of `panels`, and return the ones used."""
    whole, rest = divmod(len(points), PANEL_ROWS)
    shape = whole, PANEL_ROWS, points.shape[1]
    panels[:whole] = points[: whole * PANEL_ROWS].reshape(shape).swapaxes(1, 2)
    if not rest:
        return panels[:whole]
    panels[whole, :, :rest] = points[-rest:].T
    panels[whole, :, rest:] = 0
    return panels[: whole + 1]
