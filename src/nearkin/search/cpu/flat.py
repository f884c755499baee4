"""The flat engine: a brute-force scan that computes every row's reduced distance.

Rows are stored in golden-ratio order, so that sorted data cannot make each row nearer than the
last.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from nearkin.arrays import Array, Floats, Longs, aligned_empty
from nearkin.kernels.arguments import Batch, RowShare
from nearkin.kernels.flat_scan import scan_panels
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.parallel import block_slices, run_tasks
from nearkin.search.cpu.engine import Engine
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import BLOCK_VALUES, Storage

_CACHED_BYTES = 24 << 10  # most of a level-1 cache


class FlatEngine(Engine):
    name = "flat"

    def __init__(self, storage: Storage, metric: Metric, panels: Array) -> None:
        super().__init__(storage, metric)
        self.panels = panels  # panels x axes x PANEL_ROWS

    @classmethod
    def build(cls, storage: Storage, metric: Metric, threads: int) -> Self:
        table = storage.table()
        panels = _empty_panels(table, metric)

        def fill(block: slice) -> None:
            _pack(metric.transform(table[block]), panels[block.start // PANEL_ROWS :])

        run_tasks(fill, _blocks(table), threads)
        return cls(storage, metric, panels)

    def bind(self, batch: Batch, share: RowShare) -> Callable[[], None]:
        first, last = share.of(len(self.panels))
        panels = self.panels[first:last]
        queries, block = np.arange(len(batch.queries.destinations)), _cache_block(panels)
        return scan_panels.bind(batch, queries, panels, first * PANEL_ROWS, block, True, True)

    def estimate_cost(self, k: int) -> float:
        return self.costs.flat_query(k)

    def to_arrays(self) -> dict[str, Any]:
        return {"panels": self.panels}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        return cls(storage, metric, arrays["panels"])


def scan_without_panels(engine: Engine, batch: Batch, chosen: Longs, start: int, stop: int) -> None:
    """Scan the positions `start` to `stop` of any dense engine, for the `chosen` queries.

    Panels are made a block at a time.
    """
    table = engine.storage.table()[start:stop]
    blocks = _blocks(table)
    panels = _empty_panels(table[blocks[0]], engine.metric)
    for block in blocks:
        if not batch.cancelled[0]:
            packed = _pack(engine.metric.transform(table[block]), panels)
            ends = block is blocks[0], block is blocks[-1]
            scan_panels(batch, chosen, packed, start + block.start, _cache_block(panels), *ends)


def _cache_block(panels: Array) -> Floats:
    """Allocate room for the panels that every query passes over before the next lot."""
    axes = panels.shape[1]
    count = max(1, _CACHED_BYTES // (8 * PANEL_ROWS * axes))
    return aligned_empty((count, axes, PANEL_ROWS), np.float64)


def _blocks(table: Array) -> list[slice]:
    whole_panels = max(1, BLOCK_VALUES // (PANEL_ROWS * table.shape[1]))
    return block_slices(len(table), PANEL_ROWS * whole_panels)


def _empty_panels(table: Array, metric: Metric) -> Array:
    axes = metric.transform(table[:1]).shape[1]
    return aligned_empty((-(-len(table) // PANEL_ROWS), axes, PANEL_ROWS), metric.transform.dtype)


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
