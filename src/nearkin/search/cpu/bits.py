"""The engine for boolean rows: a scan of their packed bits, in `kernels/bit_scan.py`."""

import copy
import math
from typing import Any, Self

import numpy as np

from nearkin.arrays import Array, Longs, Mask, aligned_empty, as_dense
from nearkin.kernels import bit_scan, distances
from nearkin.kernels.bit_scan import BitQueries, BitRows, scan_bits
from nearkin.kernels.bit_slices import (
    ADDED_AT_ONCE,
    GROUP_ROWS,
    LEAST_PLANES,
    SLICE_WORDS,
    WAITING_CARRIES,
    count_set_bits,
)
from nearkin.kernels.runtime.blocks import BoundKernel
from nearkin.kernels.top_k import Heaps
from nearkin.parallel import block_slices, run_tasks
from nearkin.search import saved
from nearkin.search.cpu.cost_model import CostModel
from nearkin.search.cpu.engine import BRIEF_NANOSECONDS, Engine, Task
from nearkin.search.metrics.metric import Metric
from nearkin.search.storage import BLOCK_VALUES, Storage

_KINDS = {distances.JACCARD: bit_scan.JACCARD, distances.DICE: bit_scan.DICE}
_ALL_ALLOWED = np.empty(0, np.int64)


class BitEngine(Engine):
    name = storage_name = "bits"

    def __init__(self, storage: Storage, metric: Metric, set_bits: Longs) -> None:
        count, bits = storage.position_count, storage.values.shape[1] - 1
        super().__init__(storage, metric, CostModel.of_bits(count, bits))
        kind = bit_scan.HAMMING
        if not isinstance(metric.formula, distances.Hamming):
            kind = _KINDS.get(metric.formula, bit_scan.OTHER)
        columns = bits if metric.packed else storage.columns
        self.rows = BitRows(kind, storage.values, set_bits, _ALL_ALLOWED, count, columns)
        self.most_queries = max(1, min(self.most_queries, BLOCK_VALUES // bits))  # lists in cache

    @classmethod
    def build(cls, storage: Storage, metric: Metric, threads: int) -> Self:
        slices = storage.values
        set_bits = aligned_empty(_counts_shape(slices), np.int64)
        set_bits[:] = 0
        bits = slices.shape[1] - 1
        numbers = np.minimum(np.arange(bits + -bits % ADDED_AT_ONCE, dtype=np.int32), bits)
        run_tasks(
            lambda block: count_set_bits(
                slices[block], numbers * SLICE_WORDS, set_bits[block], _carries()
            ),
            block_slices(len(slices), 8 * BLOCK_VALUES // slices[0].size),
            threads,
        )
        return cls(storage, metric, set_bits)

    def restricted(self, allowed: Mask) -> Self:
        """Panels that have no allowed row are then skipped."""
        words = np.zeros(len(self.rows.slices) * SLICE_WORDS, np.int64)
        words.view(np.uint8)[: -(-len(allowed) // 8)] = np.packbits(allowed, bitorder="little")
        restricted = copy.copy(self)
        restricted.rows = self.rows._replace(allowed=words)
        return restricted

    def search(self, task: Task) -> None:
        _, scan = self.bind(task)
        scan()

    def bind(self, task: Task) -> tuple[Array, BoundKernel]:
        """Return the queries' packed bits, and a scan for what those hold at each call."""
        query = task.query
        heaps = Heaps.empty(query.k, query.radii, task.destinations)
        asked, span = self._encode(as_dense(query.values())), task.share.of(len(self.rows.slices))
        stored = self.metric.formula, self.rows, query.tombstones
        scan = scan_bits.bind(*stored, asked, heaps, task.results, span, task.cancelled)
        return asked.words.view(np.uint8)[:, 0, : self.costs.axes // 8], scan

    def estimate_cost(self, k: int) -> float:
        pushing = 30 * k * math.log2(2 * k) * math.log1p(self.costs.rows / k)
        return 2 * self.costs.axes + self.costs.rows * self.costs.reduced + pushing

    def is_brief(self, queries: int) -> bool:
        """Ties take little, and hardly more than a query with every bit set."""
        return queries * self.costs.rows * (2 * self.costs.reduced + 2) < BRIEF_NANOSECONDS

    def to_arrays(self) -> dict[str, Any]:
        return {"set_bits": self.rows.set_bits}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Any], storage: Storage, metric: Metric) -> Self:
        saved.require(metric.spec.counts_bits, "bits")
        set_bits = saved.array(arrays, "set_bits", np.int64, *_counts_shape(storage.values))
        return cls(storage, metric, set_bits)

    def _encode(self, values: Array) -> BitQueries:
        count, bits = len(values), self.costs.axes
        packed = np.zeros((count, 2, -(-bits // 64) * 8), np.uint8)
        ones, others = packed[:, 0, : bits // 8], packed[:, 1, : bits // 8]
        ones[:] = values if self.metric.packed else np.packbits(values != 0, axis=1)
        if self.rows.kind == bit_scan.HAMMING and not (self.metric.packed or values.dtype == bool):
            others[:] = ones & np.packbits(values != 1, axis=1)
            ones ^= others
        planes = self.rows.set_bits.shape[1] + bit_scan.SPARE_PLANES
        return BitQueries(
            packed.view(np.int64),
            np.empty((count, bits + 2 * ADDED_AT_ONCE), np.int32),
            np.empty(count, bit_scan.STATE),
            aligned_empty((count, planes, SLICE_WORDS), np.int64),
            _carries(),
            np.empty(SLICE_WORDS, np.int64),
            np.zeros((2, GROUP_ROWS), np.int32),
            np.empty(GROUP_ROWS),
        )


def _carries() -> Longs:
    return aligned_empty((WAITING_CARRIES, SLICE_WORDS), np.int64)


def _counts_shape(slices: Longs) -> tuple[int, int, int]:
    return len(slices), max((slices.shape[1] - 1).bit_length(), LEAST_PLANES), SLICE_WORDS
