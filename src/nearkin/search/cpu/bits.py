"""The engine for boolean rows: a scan of their packed bits, in `kernels/bit_scan.py`."""

import functools
import math
from typing import Any, Self

import numpy as np

from nearkin.arrays import Array, Integers, aligned_empty, as_dense
from nearkin.kernels import distances
from nearkin.kernels.bit_scan import (
    PANEL_BIT_ROWS,
    SECTION_BYTES,
    TILE_QUERIES,
    BitQueries,
    BitRows,
    scan_bits,
)
from nearkin.kernels.top_k import Heaps
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.cpu.cost_model import CostModel
from nearkin.search.cpu.engine import Engine, Task
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import BLOCK_VALUES, Storage

_DISCOUNTS = {distances.JACCARD: 1.0, distances.DICE: 0.0}  # see `bit_scan._set_limits`
_NO_COUNTS = np.empty(0, np.int32)
_TABLE_STARTS = 16 * np.stack(divmod(np.arange(256, dtype=np.int32), 16)[::-1], 1)  # low, high


class BitEngine(Engine):
    name = storage_name = "bits"

    def __init__(self, storage: Storage, metric: Metric, set_bits: Integers) -> None:
        count, width = storage.position_count, storage.values.shape[1]
        super().__init__(storage, metric, CostModel.of_bits(count, width))
        columns = 8 * width if metric.packed else storage.columns
        self.rows = BitRows(storage.values.view(np.int8), set_bits, count, columns)
        self.most_queries = max(TILE_QUERIES, min(self.most_queries, BLOCK_VALUES // width))

    @classmethod
    def build(cls, storage: Storage, metric: Metric, threads: int) -> Self:
        if _is_hamming(metric):
            return cls(storage, metric, _NO_COUNTS)
        panels = storage.values
        set_bits = np.empty((len(panels), PANEL_BIT_ROWS), np.int32)
        run_tasks(
            lambda block: np.bitwise_count(panels[block]).sum(1, np.int32, set_bits[block]),
            block_slices(len(panels), 4 * BLOCK_VALUES // panels[0].size),
            threads,
        )
        return cls(storage, metric, set_bits.ravel())

    def search(self, task: Task) -> None:
        query = task.query
        heaps = Heaps.empty(query.k, query.radii, task.destinations)
        asked, span = self._encode(as_dense(query.values())), task.share.of(len(self.rows.panels))
        formula, tombstones = self.metric.formula, query.tombstones
        scan_bits(formula, self.rows, tombstones, asked, heaps, task.results, span, task.cancelled)

    def estimate_cost(self, k: int) -> float:
        return self.costs.flat_query(k) + 30 * k * math.log2(2 * k)

    def is_brief(self, queries: int) -> bool:
        return super().is_brief(queries // 8)  # ties cost next to nothing

    def to_arrays(self) -> dict[str, Any]:
        return {"set_bits": self.rows.set_bits}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        saved.require(metric.spec.counts_bits, "bits")
        length = 0 if _is_hamming(metric) else len(storage.values) * PANEL_BIT_ROWS
        return cls(storage, metric, saved.array(arrays, "set_bits", np.int32, length))

    def _encode(self, values: Array) -> BitQueries:
        """Choose a table for each nibble. To Hamming, a value that is no bit differs from both."""
        count, width = len(values), self.rows.panels.shape[1]
        padded = count + -count % TILE_QUERIES
        ones = values if self.metric.packed else np.packbits(values != 0, axis=1)
        offsets = np.zeros((padded, width, 2), np.int32)
        offsets[:count] = _TABLE_STARTS.take(ones, axis=0)
        if _is_hamming(self.metric) and not self.metric.packed and values.dtype != bool:
            others = np.packbits((values != 0) & (values != 1), axis=1)
            offsets[:count] += 16 * _TABLE_STARTS.take(others, axis=0)
        return BitQueries(
            _tables(),
            offsets.reshape(-1, TILE_QUERIES, width, 2).swapaxes(1, 2).copy(),
            np.bitwise_count(ones).sum(axis=1, dtype=np.float64),
            -1.0 if _is_hamming(self.metric) else _DISCOUNTS.get(self.metric.formula, -1.0),
            np.empty(padded, np.int64),
            np.empty(padded),
            aligned_empty((-(-width // SECTION_BYTES), TILE_QUERIES, PANEL_BIT_ROWS), np.int8),
            np.empty(PANEL_BIT_ROWS, np.int32),
            np.empty(PANEL_BIT_ROWS),
        )


def _is_hamming(metric: Metric) -> bool:
    return isinstance(metric.formula, distances.Hamming)


@functools.cache
def _tables() -> Array:
    """Count unlike bits, by (the query's values that are no bits, its nibble, the row's nibble)."""
    others, asked, stored = np.ogrid[:16, :16, :16]
    tables = aligned_empty((16, 16, 16), np.int8)
    tables[:] = np.bitwise_count(others | (asked ^ stored))
    return tables
