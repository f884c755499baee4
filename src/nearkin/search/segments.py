"""An index that grows and shrinks: a few fixed *segments*, and a write buffer.

This is the logarithmic method of Bentley and Saxe ("Decomposable Searching Problems I:
Static-to-Dynamic Transformation", 1980). Each segment is more than twice the size of the next, so a
row is rebuilt only a logarithmic number of times. A removed row gets a *tombstone*, which hides it
until half of its segment has gone.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs, Mask, Matrix, on_host
from nearkin.kernels.flat_scan import scan_write_buffer
from nearkin.kernels.panels import PANEL_ROWS
from nearkin.parallel import block_slices
from nearkin.search import results
from nearkin.search.backend import Backend
from nearkin.search.config import IndexConfig
from nearkin.search.cpu.prepared import PreparedQuery
from nearkin.search.metrics.metric import Metric
from nearkin.search.query import Query
from nearkin.search.results import Neighbors
from nearkin.search.storage import DenseStorage
from nearkin.search.validation import FEW_VALUES

_MERGED_RESULTS = 1 << 20  # from each segment at once: 16 MB
_BUFFER_QUERIES, _BUFFER_K = 16, 256  # a larger search repays an engine for the buffer's rows
_MOST_PREPARED = 8  # bounds the memory held for callers whose shapes keep changing


class WriteBuffer(NamedTuple):
    """The latest rows, with consecutive ids. They are few, so they are scanned without an engine.

    Appending writes past `size`, which older holders never read.
    """

    values: Floats  # columns x capacity, and a panel to spare
    first_id: int
    size: int = 0

    @classmethod
    def empty(cls, columns: int, capacity: int, first_id: int) -> "WriteBuffer":
        return cls(np.zeros((columns, capacity + PANEL_ROWS)), first_id)

    @property
    def room(self) -> int:
        return self.values.shape[1] - PANEL_ROWS - self.size

    def appended(self, rows: Array) -> "WriteBuffer":
        self.values[:, self.size : self.size + len(rows)] = rows.T
        return WriteBuffer(self.values, self.first_id, self.size + len(rows))

    def table(self, dtype: np.dtype[np.floating]) -> Array:
        """Return the rows, as `dtype` if that loses nothing."""
        rows = self.values[:, : self.size].T
        with np.errstate(over="ignore"):
            narrow = rows.astype(dtype)
        return narrow if np.array_equal(narrow, rows, equal_nan=True) else rows

    def search_into(self, found: Neighbors, queries: Matrix, metric: Metric) -> None:
        """Put any of these rows that are near enough into the results from the other rows."""
        _, values = DenseStorage.as_queries(queries)
        spill = np.empty(PANEL_ROWS)
        with metric.in_use() as lent:
            scan_write_buffer(lent.formula, (*self,), values, *found, spill)


class Segment(NamedTuple):
    backend: Backend
    ids: Longs | None  # by row number, rising; None if they are the row numbers
    tombstones: Mask | None  # by row number; None if there are none
    live: Backend  # the same rows, with the removed ones hidden

    @classmethod
    def of(cls, backend: Backend, ids: Longs | None) -> "Segment":
        are_row_numbers = ids is None or ids[-1] == len(ids) - 1
        return cls(backend, None if are_row_numbers else ids, None, backend)

    @property
    def size(self) -> int:
        return self.live.visible_rows

    def all_ids(self) -> Longs:
        return np.arange(self.backend.visible_rows) if self.ids is None else self.ids

    def live_ids(self) -> Longs:
        return self.all_ids() if self.tombstones is None else self.all_ids()[~self.tombstones]

    def live_rows(self) -> Matrix:
        rows = self.backend.stored_rows()
        return (rows if self.tombstones is None else rows.take(~self.tombstones)).values()

    def restricted(self, allowed: Mask | None) -> Backend:
        """Return a backend that finds the live rows whose ids are `allowed`."""
        if allowed is None:
            return self.live
        own = allowed[self.all_ids()]
        return self.backend.restricted(own if self.tombstones is None else own & ~self.tombstones)

    def to_ids(self, rows: Array) -> Array:
        """Turn the row numbers of a result into ids, in place."""
        if self.ids is not None:
            rows = on_host(rows)
            rows[:] = np.where(rows < 0, -1, self.ids[rows])
        return rows


class SegmentSet(NamedTuple):
    """All the state of an index. An update replaces it whole, so that no query sees a mix."""

    config: IndexConfig
    segments: tuple[Segment, ...]
    size: int
    next_id: int
    # Those that no thread is using, by shape, dtype and k. They last while only the buffer grows.
    prepared: dict[tuple[Any, ...], PreparedQuery]
    buffer: WriteBuffer | None = None

    @classmethod
    def of(cls, config: IndexConfig, segments: list[Segment], next_id: int) -> "SegmentSet":
        size = sum(segment.size for segment in segments)
        return cls(config, tuple(segments), size, next_id, {})

    def search(self, query: Query) -> Neighbors:
        """Find the k nearest. A self-query needs the set `compacted`; see `needs_flush` too."""
        if query.is_self_query:
            query = query._replace(k=query.k + 1)
        if len(self.segments) == 1:
            (segment,) = self.segments
            distances, rows = segment.restricted(query.allowed).search(query)
            if query.is_self_query:
                distances, rows = results.leave_out_own_rows(np.arange(self.size), distances, rows)
            found = Neighbors(distances, segment.to_ids(rows))
        else:
            backends = [segment.restricted(query.allowed) for segment in self.segments]
            found = Neighbors.padding(query.size, query.k)
            for block in block_slices(query.size, _MERGED_RESULTS // query.k):
                parts = []
                for segment, backend in zip(self.segments, backends, strict=True):
                    asked = query.take(block)._replace(k=min(query.k, segment.size))
                    distances, rows = map(on_host, backend.search(asked))
                    parts.append((distances, segment.to_ids(rows)))
                found.distances[block], found.indices[block] = results.merge_top_k(parts, query.k)
        if self.buffer is not None:
            self.buffer.search_into(found, query.table, self.config.metric)
        return found

    def search_prepared(self, queries: Any, k: int, name: str) -> Neighbors | None:
        """Answer a few unchecked queries through a prepared query, or return None if none can."""
        key = queries.shape, queries.dtype, k
        prepared = self.prepared.pop(key, None) or self._prepare(queries, k)
        if prepared is None:
            return None
        found = prepared.search(queries, name)
        self.prepared[key] = prepared
        if self.buffer is not None and found is not None:
            self.buffer.search_into(found, queries, self.config.metric)
        return found

    def _prepare(self, queries: Array, k: int) -> PreparedQuery | None:
        if len(self.segments) != 1 or queries.shape[1:] != (self.config.columns,):
            return None
        backend, ids, tombstones, _ = self.segments[0]
        is_small = 0 < queries.size <= FEW_VALUES and np.can_cast(queries.dtype, np.float64)
        is_usual = ids is None and tombstones is None and 0 < k <= self.size
        if not (is_small and is_usual) or self.needs_flush(Query(queries, k)):
            return None
        if len(self.prepared) >= _MOST_PREPARED:
            self.prepared.clear()
        return PreparedQuery.of(backend, len(queries), k)

    def search_radius(self, query: Query) -> Neighbors:
        """Find the rows within each radius. The set must be `flushed`."""
        parts = (
            hits._replace(rows=segment.to_ids(hits.rows))
            for segment in self.segments
            for hits in segment.restricted(query.allowed).search_radius(query)
        )
        joined = parts if len(self.segments) == 1 else [results.merge_hits(parts, query.size)]
        return results.collect_hits(joined, query.size, self.ids() if query.is_self_query else None)

    def needs_flush(self, query: Query) -> bool:
        """Tell whether a k-nearest query is more than the write buffer's scan can serve well."""
        if self.buffer is None:
            return False
        is_filtered = query.allowed is not None or len(query.radii) > 0
        most_k = min(_BUFFER_K, self.size - self.buffer.size)
        return is_filtered or query.size > _BUFFER_QUERIES or query.k > most_k

    def with_rows(self, rows: Matrix) -> "SegmentSet":
        """Add rows, under the next ids."""
        count, capacity = rows.shape[0], self.config.buffer_capacity()
        if count == 0:
            return self
        if self.buffer is not None and count > min(self.buffer.room, capacity):
            return self.flushed().with_rows(rows)
        size, next_id = self.size + count, self.next_id + count
        if count > capacity:
            return self._extended(rows, np.arange(self.next_id, next_id), next_id)
        buffer, prepared = self.buffer, self.prepared
        if buffer is None:  # queries that were prepared without one may be too large for its scan
            buffer = WriteBuffer.empty(self.config.columns, capacity, self.next_id)
            prepared = {}
        buffer = buffer.appended(rows)
        return SegmentSet(self.config, self.segments, size, next_id, prepared, buffer)

    def without(self, ids: Longs) -> "SegmentSet":
        """Remove distinct ids, all of which must be there."""
        segments = list(self.flushed().segments)
        found = np.zeros(len(ids), bool)
        for number, segment in enumerate(segments):
            own = segment.all_ids()
            rows = np.minimum(np.searchsorted(own, ids), len(own) - 1)
            dead = np.zeros(len(own), bool) if segment.tombstones is None else segment.tombstones
            is_here = (own[rows] == ids) & ~dead[rows]
            found |= is_here
            if is_here.any():
                dead = dead.copy()
                dead[rows[is_here]] = True
                live = segment.backend.restricted(~dead)
                segments[number] = segment._replace(tombstones=dead, live=live)
        if not found.all():
            raise ValueError(f"No stored row has the id {ids[found.argmin()]}.")
        kept = [
            each if 2 * each.size > each.backend.visible_rows else self._merged([each])
            for each in segments
            if each.size
        ]
        return SegmentSet.of(self.config, kept, self.next_id)

    def flushed(self) -> "SegmentSet":
        """Return the same rows, with none in the write buffer."""
        if self.buffer is None:
            return self
        rows = self.buffer.table(self.config.metric.transform.dtype)
        return self._extended(rows, np.arange(self.buffer.first_id, self.next_id), self.next_id)

    def compacted(self) -> "SegmentSet":
        """Return the same rows in at most one segment, without tombstones."""
        flushed = self.flushed()
        if len(flushed.segments) < 2 and all(each.tombstones is None for each in flushed.segments):
            return flushed
        return SegmentSet.of(self.config, [self._merged(list(flushed.segments))], self.next_id)

    def ids(self) -> Longs:
        """Return the ids of a flushed set, in order."""
        return np.concatenate([np.empty(0, np.int64), *(each.live_ids() for each in self.segments)])

    def rows(self) -> Matrix:
        """Return a copy of the rows of a flushed set, in order."""
        storage = self.config.storage
        if not self.segments:
            return storage.zeros(0, self.config.columns)
        return on_host(storage.concatenate([segment.live_rows() for segment in self.segments]))

    def _extended(self, rows: Matrix, ids: Longs, next_id: int) -> "SegmentSet":
        """Add a segment, which takes in the last ones unless those are much larger."""
        kept, count = len(self.segments), len(ids)
        while kept and self.segments[kept - 1].size <= 2 * count:
            kept -= 1
            count += self.segments[kept].size
        last = self._merged(list(self.segments[kept:]), (rows, ids))
        return SegmentSet.of(self.config, [*self.segments[:kept], last], next_id)

    def _merged(self, segments: list[Segment], *more: tuple[Matrix, Longs]) -> Segment:
        """Build one segment on the live rows of several, and any `more` rows with their ids."""
        parts = [(segment.live_rows(), segment.live_ids()) for segment in segments]
        tables, ids = zip(*parts, *more, strict=True)
        rows = self.config.storage.concatenate(list(tables))
        return Segment.of(self.config.build(rows), np.concatenate(ids))
