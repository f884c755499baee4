"""The latest rows added to an index, which are simply measured, since they are few."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import Floats, Longs
from nearkin.search.engines.panels import PANEL, panel_at
from nearkin.search.metrics.formulas import measure
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.compiling import kernel
from nearkin.search.runtime.lanes import bits
from nearkin.search.runtime.memory import read, write
from nearkin.search.runtime.scalars import first_bit
from nearkin.search.validation import is_sparse


class Recent(NamedTuple):
    """Rows with the highest ids. Appending writes past `size`, which older holders never read."""

    values: Floats  # columns x room, and a panel to spare
    size: int = 0

    @classmethod
    def empty(cls, columns: int, room: int) -> "Recent":
        return cls(np.zeros((columns, room + PANEL)))

    @property
    def room(self) -> int:
        return self.values.shape[1] - PANEL - self.size

    def appended(self, rows: NDArray[Any]) -> "Recent":
        self.values[:, self.size : self.size + len(rows)] = rows.T
        return Recent(self.values, self.size + len(rows))

    def table(self) -> Floats:
        return self.values[:, : self.size].T

    def improve(self, found: tuple[Any, Any], table: Any, metric: Metric, next_id: int) -> None:
        """Put any of these rows that are near enough into the answers for a table of queries."""
        queries = np.array(table.toarray() if is_sparse(table) else table, float, order="C")
        first, spill = next_id - self.size, np.empty(PANEL)
        with metric.in_use() as gauge:
            _insert_nearer(gauge.formula, *self, first, queries, *found, spill)


@kernel
def _insert_nearer(
    formula: Any,
    values: Floats,
    count: int,
    first_id: int,
    queries: Floats,
    distances: Floats,
    ids: Longs,
    spill: Floats,
) -> None:
    """Put rows into sorted answers. Their ids are the highest, so they lose every tie."""
    last = distances.shape[1] - 1
    for query in range(len(queries)):
        for start in range(0, count, PANEL):
            panel = panel_at(values, start, values.shape[1], count - start)
            measured = measure(formula, panel, queries[query])
            nearer = bits(measured < distances[query, last]) & ((1 << panel.real) - 1)
            if nearer:
                write(spill, 0, measured)
            while nearer:
                lane, place = first_bit(nearer), last + 1
                nearer &= nearer - 1
                distance = read(spill, lane)
                while place > 0 and distance < distances[query, place - 1]:
                    place -= 1
                    if place < last:
                        distances[query, place + 1] = distances[query, place]
                        ids[query, place + 1] = ids[query, place]
                if place <= last:
                    distances[query, place], ids[query, place] = distance, first_id + start + lane
