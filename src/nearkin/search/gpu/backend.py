"""The GPU backend: each round of queries meets each shard of the rows in turn."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nearkin.arrays import Array, Longs, Matrix, as_dense, on_host
from nearkin.kernels.tombstones import Tombstones
from nearkin.search.gpu.device import Device
from nearkin.search.gpu.distances import ABSENT, GpuFormula, distances_of
from nearkin.search.gpu.refine import ShardSearch, TopK
from nearkin.search.gpu.shards import DeviceShard, make_shards
from nearkin.search.metrics.metric import Metric
from nearkin.search.query import Query
from nearkin.search.radius import search_by_growing_k
from nearkin.search.results import Hits, Neighbors
from nearkin.search.validation import storage_dtype

_BYTES_PER_COLUMN, _BYTES_PER_NEIGHBOR = 64, 128  # of a query, with all that is made from each


class GpuBackend(NamedTuple):
    device: Device
    formula: GpuFormula
    shards: list[DeviceShard]
    row_count: int
    dtype: np.dtype[Any]  # as rows are given back
    hiding: list[tuple[Longs, list[DeviceShard]]]  # the last version of tombstones, and its shards
    algorithm: str = "brute"

    @classmethod
    def build(cls, rows: Matrix, metric: Metric, device_name: str) -> "GpuBackend":
        device = Device.named(device_name)
        with device.in_use():
            formula = GpuFormula.of(metric, rows, device)
            shards, dtype = make_shards(rows, formula, device), storage_dtype(on_host(rows[:1]))
            return cls(device, formula, shards, len(rows), dtype, [])

    def take(self, rows: Longs) -> Array:
        order, parts = rows.argsort(), []
        for shard in self.shards:
            first, last = rows[order].searchsorted([shard.first_row, shard.first_row + shard.size])
            parts.append(shard.take(rows[order[first:last]] - shard.first_row))
        return np.concatenate(parts)[order.argsort()].astype(self.dtype, copy=False)

    def _visible_to(self, query: Query) -> "GpuBackend":
        """Hide the rows that a query must not find. Tombstones are sent once for each version."""
        if query.allowed is not None:
            mask = Tombstones.on_all_but(query.allowed, self.row_count).live_mask(self.row_count)
            return self._replace(shards=[shard.restricted(mask) for shard in self.shards])
        if not (version := query.tombstones.version)[0]:
            return self
        known = [shards for each, shards in list(self.hiding) if each is version]
        if not known:
            mask = query.tombstones.live_mask(self.row_count)
            known = [[shard.restricted(mask) for shard in self.shards]]
            self.hiding[:] = [(version, known[0])]
        return self._replace(shards=known[0])

    def stored_rows(self) -> Query:
        rows = torch.cat([shard.rows().cpu() for shard in self.shards]).numpy()
        return Query(rows, selection=np.arange(len(rows)))

    def search(self, query: Query) -> Neighbors:
        return self._visible_to(query).search_visible(query)

    def search_visible(self, query: Query) -> Neighbors:
        """A round that runs out of memory is tried again in smaller pieces."""
        is_tensor = isinstance(query.table, Tensor)
        origin = query.table.device if is_tensor else torch.device("cpu")
        distances: Matrix = torch.empty((query.size, query.k), dtype=torch.float64, device=origin)
        rows: Matrix = torch.empty((query.size, query.k), dtype=torch.int64, device=origin)
        query_bytes = _BYTES_PER_COLUMN * query.table.shape[1] + _BYTES_PER_NEIGHBOR * query.k
        device = self.device.within_free_memory()
        first = 0
        while first < query.size:
            block = slice(first, first + max(device.budget // query_bytes, 1))
            with device.in_use(), contextlib.suppress(torch.cuda.OutOfMemoryError):
                distances[block], rows[block] = self._search_round(query.take(block), device)
                first = block.stop
                continue
            device = device.after_running_out()
        found = Neighbors(distances, rows)
        return found if is_tensor else Neighbors(*map(on_host, found))

    def search_radius(self, query: Query) -> Iterator[Hits]:
        visible = self._visible_to(query)

        def search(asked: Query, counts: Longs) -> Neighbors:
            found = Neighbors(*map(on_host, visible.search_visible(asked)))
            counts[:] = np.count_nonzero(found.indices >= 0, axis=1)
            return found

        return search_by_growing_k(lambda *_: search, self.row_count, query)

    def _search_round(self, query: Query, device: Device) -> tuple[Tensor, Tensor]:
        queries = device.fetch(as_dense(query.values()), torch.float64)
        given = query.radii if len(query.radii) else np.full(query.size, math.inf)
        radii = limits = device.fetch(given, torch.float64)
        best = TopK(*queries.new_full((2, query.size, query.k), ABSENT, dtype=torch.int64))
        for shard in self.shards:
            for piece in shard.visits(device):
                search = ShardSearch(device, self.formula, piece, min(query.k, piece.size))
                keys, rows = search.nearest(queries, limits)
                rows += piece.first_row
                joined = TopK(torch.cat([best.keys, keys], 1), torch.cat([best.rows, rows], 1))
                best = joined.first(query.k)
                limits = torch.fmin(limits, distances_of(best.keys[:, -1]))
                del search, piece  # so that one visitor has left before the next arrives
        distances = distances_of(best.keys)
        found = distances <= radii[:, None]  # the key of an absent row is a NaN
        return torch.where(found, distances, math.inf), torch.where(found, best.rows, -1)
