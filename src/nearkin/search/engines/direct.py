"""The direct scan: an estimate for every row, under any metric.

Rows are stored in scattered order, so that sorted data cannot make each row nearer than the last.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.parallel import block_slices, run_tasks
from nearkin.search.collecting.batch import Batch, Floats
from nearkin.search.collecting.shortlist import close_list, open_list
from nearkin.search.engines.engine import Binder, Engine, Job
from nearkin.search.engines.panels import PANEL, offer_panel, panel_at
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.compiling import kernel
from nearkin.search.runtime.lanes import convert
from nearkin.search.runtime.memory import aligned_empty, is_raised, load, write
from nearkin.search.stored import BLOCK_VALUES, Stored

_CACHED_BYTES = 24 << 10


class DirectScan(Engine):
    algorithm = "brute"

    def __init__(self, stored: Stored, metric: Metric, threads: int) -> None:
        super().__init__(stored, metric)
        table = stored.table()
        self.panels = _empty_panels(self, len(table))

        def fill(block: slice) -> None:
            _pack(metric.embedding(table[block]), self.panels[block.start // PANEL :])

        run_tasks(fill, _blocks(table), threads)

    def plan(self, job: Job, bind: Binder) -> Callable[[], None]:
        batch = self.batch(job, len(job.queries.lines))
        first, last = job.share.of(len(self.panels))
        panels = self.panels[first:last]
        return bind(_scan, batch, panels, first * PANEL, _block_for(panels), True, True)

    def cost(self, k: int) -> float:
        return self.costs.direct_scan(k)


def scan_without_panels(engine: Engine, job: Job, start: int, stop: int) -> None:
    """Scan positions `start` to `stop` of any engine, making panels a block at a time."""
    batch, table = engine.batch(job, len(job.queries.lines)), engine.stored.table()[start:stop]
    blocks = _blocks(table)
    panels = _empty_panels(engine, blocks[0].stop)
    for block in blocks:
        if not job.stop[0]:
            packed = _pack(engine.metric.embedding(table[block]), panels)
            opening, closing = block is blocks[0], block is blocks[-1]
            _scan(batch, packed, start + block.start, _block_for(panels), opening, closing)


def _block_for(panels: NDArray[Any]) -> Floats:
    """Allocate room for the panels that every query passes over before the next lot."""
    count = max(1, _CACHED_BYTES // (8 * PANEL * panels.shape[1]))
    return aligned_empty((count, *panels.shape[1:]), np.float64)


def _blocks(table: NDArray[Any]) -> list[slice]:
    return block_slices(len(table), PANEL * max(1, BLOCK_VALUES // (PANEL * table.shape[1])))


def _empty_panels(engine: Engine, rows: int) -> NDArray[Any]:
    shape = -(-rows // PANEL), engine.costs.axes, PANEL
    return aligned_empty(shape, engine.metric.embedding.dtype)


def _pack(points: NDArray[Any], panels: NDArray[Any]) -> NDArray[Any]:
    """Lay points out in the first of `panels`, and return the ones used."""
    whole, rest = divmod(len(points), PANEL)
    panels[:whole] = points[: whole * PANEL].reshape(whole, PANEL, points.shape[1]).swapaxes(1, 2)
    if rest:
        panels[whole, :, :rest], panels[whole, :, rest:] = points[-rest:].T, 0
    return panels[: whole + bool(rest)]


@kernel
def _scan(
    batch: Batch, panels: NDArray[Any], first: int, block: Floats, opening: bool, closing: bool
) -> None:
    """Offer each query the panels, which start at position `first`."""
    queries, size = len(batch.queries.lines), panels.shape[1] * PANEL
    for query in range(queries * opening):
        open_list(batch, query, query)
    for start in range(0, len(panels), len(block)):
        if is_raised(batch.stop):
            return
        count = min(len(block), len(panels) - start)
        for at in range(0, count * size, PANEL):  # widened once, for all the queries
            write(block, at, convert(load(panels, start * size + at, PANEL), np.float64))
        for query in range(queries):
            point = batch.queries.points[query]
            for panel in range(count):
                position = first + (start + panel) * PANEL
                rows = panel_at(block, panel * size, PANEL, len(batch.stored.rows) - position)
                offer_panel(batch, query, rows, position, point)
    for query in range(queries * closing):
        close_list(batch, query)
