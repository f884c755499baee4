"""An index that grows and shrinks: a few fixed *segments*, and a write buffer.

This is the logarithmic method of Bentley and Saxe ("Decomposable Searching Problems I:
Static-to-Dynamic Transformation", 1980). Each segment is more than twice the size of the next, so a
row is rebuilt only a logarithmic number of times. A removed row gets a *tombstone*, which hides it
until half of its segment has gone. An updated row is removed, and added again.

Rows stay in their order of insertion, within each segment and from one to the next. So a tie goes
to the earlier segment, and within it to the lower row number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Longs, Matrix, is_sparse, on_host
from nearkin.kernels.top_k import merge_later
from nearkin.memory import check_fits
from nearkin.parallel import block_slices
from nearkin.search import results
from nearkin.search.backend import Backend
from nearkin.search.config import IndexConfig
from nearkin.search.cpu.backend import CpuBackend
from nearkin.search.ids import ROW_NUMBERS, RowIds, make_table
from nearkin.search.query import NO_RADII, Query
from nearkin.search.results import Hits, Neighbors
from nearkin.search.write_buffer import WriteBuffer, suits_buffer

_MERGED_RESULTS = 1 << 20  # from each segment at once: 16 MB
_MAPPED_AT_ONCE = 1 << 16  # row numbers that are turned into ids, so that no result is held twice
_LEAST_SEGMENT = 128  # rows; building on so few costs little more than building on one
_FEW_IDS = 1 << 13  # a longer filter is seldom for a prepared query, so is not looked up twice
_HIGHEST_ID = 2**63 - 1


class Segment(NamedTuple):
    backend: Backend
    ids: RowIds

    @classmethod
    def of(cls, backend: Backend, ids: Longs | None) -> "Segment":
        return cls(backend, RowIds.of(make_table(ids), backend.row_count))

    def take(self, rows: Longs) -> Matrix:
        return self.backend.take(rows)

    def own_query(self, query: Query) -> Query:
        """Put a query in the backend's terms."""
        if query.allowed is not None:
            return query._replace(allowed=self.ids.rows_among(query.allowed))
        return query._replace(tombstones=self.ids.tombstones) if self.ids.removed_count else query

    def search_prepared(self, queries: Array, k: int, allowed: Longs | None) -> Neighbors | None:
        backend, ids = self
        if type(backend) is not CpuBackend or (allowed is not None and len(allowed) > _FEW_IDS):
            return None
        rows = None if allowed is None else ids.rows_among(allowed)
        found = backend.search_prepared(queries, k, ids.tombstones, rows)
        if found is None or ids.table is ROW_NUMBERS:
            return found
        return Neighbors(found.distances, ids.ids_of(found.indices))

    def search(self, query: Query) -> Neighbors:
        """Take a query that is in the backend's terms."""
        distances, rows = self.backend.search(query)
        if query.is_self_query:
            distances, rows = results.leave_out_own_rows(np.arange(len(rows)), distances, rows)
        if self.ids.table is not ROW_NUMBERS:
            rows = on_host(rows)
            for block in block_slices(len(rows), _MAPPED_AT_ONCE // rows.shape[1]):
                rows[block] = self.ids.ids_of(rows[block])
        return Neighbors(distances, rows)


class SegmentSet(NamedTuple):
    """All the state of an index. An update replaces it whole, so that no query sees a mix."""

    config: IndexConfig
    segments: tuple[Segment, ...]
    size: int
    next_id: int  # above every id so far
    buffer: WriteBuffer | None = None

    @classmethod
    def of(
        cls, config: IndexConfig, rows: Matrix, ids: Longs | None, next_id: int = 0
    ) -> "SegmentSet":
        """Build on the rows that `config` was fitted to."""
        count = rows.shape[0]
        if count == 0:
            return cls(config, (), 0, next_id)
        next_id = max(next_id, count if ids is None else int(ids.max()) + 1)
        return cls(config, (Segment.of(config.build(rows, refit=False), ids),), count, next_id)

    def search(self, query: Query) -> Neighbors:
        """Find the k nearest. A self-query needs the set `compacted`; see `needs_flush` too."""
        if len(self.segments) == 1:
            (segment,) = self.segments
            asked = query._replace(k=query.k + 1) if query.is_self_query else query
            found = segment.search(segment.own_query(asked))
        else:
            found = Neighbors.padding(query.size, query.k)
            for segment in self.segments:
                _search_into(found, segment, query)
        if self.buffer is not None:
            metric = self.config.metric
            self.buffer.search_into(found, query.table, query.radii, query.allowed, metric)
        return found

    def search_prepared(self, queries: Array, k: int, allowed: Longs | None) -> Neighbors | None:
        """Answer a few unchecked queries through prepared ones, or return None if none can."""
        config, segments, size, _, buffer = self
        if not 0 < k <= size:
            return None
        if buffer is not None and not (queries.ndim and suits_buffer(len(queries), k)):
            return None
        found = None
        for segment in segments:
            if (part := segment.search_prepared(queries, k, allowed)) is None:
                return None
            if found is None:
                found = part
            else:
                merge_later(*found, *part)
        if buffer is None or found is None:
            return found
        if allowed is None:
            buffer.search_prepared(found, queries, config.metric)
        else:
            buffer.search_into(found, queries, NO_RADII, allowed, config.metric)
        return found

    def search_radius(self, query: Query) -> Neighbors:
        """Find the rows within each radius. The set must be `flushed`."""
        starts = np.cumsum([0, *(segment.ids.size for segment in self.segments)])

        def parts() -> Iterator[Hits]:
            """Number the rows of all the segments in one sequence, which settles ties."""
            for segment, start in zip(self.segments, starts, strict=False):
                for hits in segment.backend.search_radius(segment.own_query(query)):
                    yield hits._replace(rows=hits.rows + start) if start else hits

        def with_ids(hits: Hits) -> Hits:
            if len(self.segments) == 1:
                return hits._replace(rows=self.segments[0].ids.ids_of(hits.rows))
            ids = np.empty_like(hits.rows)
            for segment, start in zip(self.segments, starts, strict=False):
                own = (hits.rows >= start) & (hits.rows < start + segment.ids.size)
                ids[own] = segment.ids.ids_of(hits.rows[own] - start)
            return hits._replace(rows=ids)

        joined = parts() if len(self.segments) == 1 else [results.merge_hits(parts(), query.size)]
        own_ids = self.ids() if query.is_self_query else None
        return results.collect_hits(map(with_ids, joined), query.size, own_ids)

    def needs_flush(self, query: Query) -> bool:
        """Tell whether a k-nearest query is more than the write buffer's scan can serve well."""
        return self.buffer is not None and not suits_buffer(query.size, query.k)

    def new_ids(self, count: int) -> Longs:
        """Return ids for rows that bring none."""
        if self.next_id + count - 1 > _HIGHEST_ID:
            raise ValueError("Ids that count up from the highest so far would overflow. Pass ids.")
        return np.arange(self.next_id, self.next_id + count, dtype=np.int64)

    def check_unused(self, ids: Longs) -> None:
        for part in self._parts() if len(ids) and int(ids.min()) < self.next_id else ():
            if (is_stored := part.ids.find(ids) >= 0).any():
                raise ValueError(
                    f"A stored row already has the id {ids[is_stored.argmax()]}. To replace that "
                    "row, use update."
                )

    def with_rows(self, rows: Matrix, ids: Longs) -> "SegmentSet":
        """Add rows, under ids that no live row has."""
        count, capacity, buffer = len(ids), self.config.buffer_capacity(), self.buffer
        if count == 0:
            return self
        if buffer is not None and count > min(buffer.room, capacity):
            return self.flushed().with_rows(rows, ids)
        size, next_id = (
            self.size + count,
            max(self.next_id, int(ids[0] if count == 1 else ids.max()) + 1),
        )
        if count > capacity:
            return SegmentSet(self.config, self._extended(rows, ids), size, next_id)
        buffer = buffer or WriteBuffer.empty(self.config.columns, capacity)
        return SegmentSet(self.config, self.segments, size, next_id, buffer.appended(rows, ids))

    def without(self, ids: Longs) -> "SegmentSet":
        """Remove distinct ids, all of which must be there."""
        segments, buffer = [], self.buffer
        for part, rows, _ in self._locate(ids):
            kept = part._replace(ids=part.ids.without(rows)) if len(rows) else part
            if isinstance(kept, WriteBuffer):
                buffer = kept
            elif kept.ids.live_count > kept.ids.removed_count:
                segments.append(kept)
            elif kept.ids.live_count:
                segments.append(self._merged([kept]))
        return SegmentSet(self.config, tuple(segments), self.size - len(ids), self.next_id, buffer)

    def flushed(self, *, merging: bool = True) -> "SegmentSet":
        """Return the same rows, with none in the write buffer. Without `merging`, that is quick."""
        buffer, segments = self.buffer, self.segments
        if buffer is None:
            return self
        if buffer.ids.live_count:
            rows, ids = _live(buffer)
            segments = (
                self._extended(rows, ids) if merging else (*segments, self._merged([], (rows, ids)))
            )
        return self._replace(segments=segments, buffer=None)

    def compacted(self) -> "SegmentSet":
        """Return the same rows in at most one segment, without tombstones."""
        is_clean = all(each.ids.removed_count == 0 for each in self.segments)
        if self.buffer is None and len(self.segments) < 2 and is_clean:
            return self
        parts = [part for part in self._parts() if part.ids.live_count]
        return self._replace(segments=(self._merged(parts),) if parts else (), buffer=None)

    def ids(self) -> Longs:
        """Return the ids, in order of insertion."""
        parts = (part.ids.ids_of(part.ids.live_rows()) for part in self._parts())
        return np.concatenate([np.empty(0, np.int64), *parts])

    def rows(self, ids: Longs | None = None) -> Matrix:
        """Return a copy of the rows with these `ids`, or of all in order of insertion."""
        config, count = self.config, self.size if ids is None else len(ids)
        if not is_sparse(nothing := config.storage.zeros(0, config.columns).astype(config.dtype)):
            size = count * config.columns * config.dtype.itemsize
            check_fits(size, f"A copy of {count:,} rows", "Ask for fewer ids at a time.")
        if ids is None:
            tables = [_live(part)[0] for part in self._parts() if part.ids.live_count]
            return config.storage.concatenate(tables or [nothing])
        located = [each for each in self._locate(ids) if len(each[1])]
        rows = config.storage.concatenate([part.take(own) for part, own, _ in located] or [nothing])
        if len(located) < 2:
            return rows
        return rows[np.concatenate([places for *_, places in located]).argsort()]

    def _parts(self) -> tuple[Segment | WriteBuffer, ...]:
        return self.segments if self.buffer is None else (*self.segments, self.buffer)

    def _locate(self, ids: Longs) -> list[tuple[Segment | WriteBuffer, Longs, Longs]]:
        """Return each part with its rows for some stored `ids`, and their places among those."""
        located, found = [], 0
        for part in self._parts():
            rows = part.ids.find(ids) if found < len(ids) else ids[:0]
            (places,) = (rows >= 0).nonzero()
            located.append((part, rows[places], places))
            found += len(places)
        if found < len(ids):
            missing = np.delete(ids, np.concatenate([ids[:0], *(places for *_, places in located)]))
            raise ValueError(f"No stored row has the id {missing[0]}.")
        return located

    def _extended(self, rows: Matrix, ids: Longs) -> tuple[Segment, ...]:
        """Add a segment, which takes in the last ones unless those are much larger."""
        kept, count = len(self.segments), len(ids)
        while kept and self.segments[kept - 1].ids.live_count <= max(2 * count, _LEAST_SEGMENT):
            kept -= 1
            count += self.segments[kept].ids.live_count
        return *self.segments[:kept], self._merged(list(self.segments[kept:]), (rows, ids))

    def _merged(self, parts: list[Segment | WriteBuffer], *more: tuple[Matrix, Longs]) -> Segment:
        """Build one segment on the live rows of several parts, and any `more` with their ids."""
        config = self.config
        if config.storage.name == "dense":
            count = sum(part.ids.live_count for part in parts)
            size = 2 * count * config.columns * config.dtype.itemsize
            check_fits(size, f"Rebuilding {count:,} rows", "Do so on a machine with more.")
        tables, ids = map(list, zip(*map(_live, parts), *more, strict=True))
        rows = config.storage.concatenate(tables)
        del tables  # or the rows would be held three times
        return Segment.of(config.build(rows), np.concatenate(ids))


def _live(part: Segment | WriteBuffer) -> tuple[Matrix, Longs]:
    """Return a copy of the live rows, and their ids."""
    rows = part.ids.live_rows()
    return part.take(rows), part.ids.ids_of(rows)


def _search_into(found: Neighbors, segment: Segment, query: Query) -> None:
    """Merge one segment's nearest rows into those from the segments before it."""
    is_plain = type(query.table) is np.ndarray and not len(query.radii)
    if is_plain and (part := segment.search_prepared(query.table, query.k, query.allowed)):
        merge_later(*found, *part)
        return
    asked = segment.own_query(query)._replace(k=min(query.k, segment.ids.live_count))
    for block in block_slices(query.size, _MERGED_RESULTS // asked.k):
        distances, ids = map(on_host, segment.search(asked.take(block)))
        merge_later(found.distances[block], found.indices[block], distances, ids)
