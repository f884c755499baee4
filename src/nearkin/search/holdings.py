"""All that adding and removing rows changes. It is replaced whole, so no query sees a mix."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import on_host
from nearkin.search import segments
from nearkin.search.building import Builder
from nearkin.search.collecting.batch import Longs
from nearkin.search.desks import Desks
from nearkin.search.recent import Recent
from nearkin.search.segments import Segment, Segments


class Holdings(NamedTuple):
    segments: Segments
    recent: Recent | None
    size: int
    next_id: int
    desks: Desks  # for these segments; they last while only `recent` grows

    @classmethod
    def of(cls, rows: Any, build: Builder) -> "Holdings":
        count = rows.shape[0]
        return cls((Segment.of(build.first(rows), None),), None, count, count, Desks())

    def with_rows(self, rows: Any, build: Builder) -> "Holdings":
        """Add rows, under the next ids."""
        count, room = rows.shape[0], build.recent_room()
        parts, recent = self.segments, self.recent
        if recent is not None and count > min(recent.room, room):
            parts, recent = self.sealed(build).segments, None
        if count > room:
            ids = np.arange(self.next_id, self.next_id + count)
            parts = segments.extended(parts, rows, ids, build)
        elif count:
            recent = (recent or Recent.empty(build.columns, room)).appended(rows)
        # A desk that opened with no recent rows may serve batches too large to measure them for.
        desks = self.desks if self.recent is not None and parts is self.segments else Desks()
        return Holdings(parts, recent, self.size + count, self.next_id + count, desks)

    def without(self, ids: Longs, build: Builder) -> "Holdings":
        parts = segments.reduced(self.sealed(build).segments, ids, build)
        return Holdings(parts, None, self.size - len(ids), self.next_id, Desks())

    def sealed(self, build: Builder) -> "Holdings":
        """Return the same rows, with none recent."""
        if self.recent is None:
            return self
        rows = self.recent.table()
        with np.errstate(over="ignore"):
            narrow = rows.astype(build.metric.embedding.dtype)
        rows = narrow if np.array_equal(narrow, rows, equal_nan=True) else rows
        ids = np.arange(self.next_id - len(rows), self.next_id)
        parts = segments.extended(self.segments, rows, ids, build)
        return self._replace(segments=parts, recent=None, desks=Desks())

    def joined(self, build: Builder) -> "Holdings":
        """Return the same rows in one segment, with none hidden."""
        sealed = self.sealed(build)
        parts = sealed.segments and segments.rebuilt(sealed.segments, build)
        return sealed if parts is sealed.segments else sealed._replace(segments=parts)

    def ids(self) -> Longs:
        """The ids of sealed holdings, in order."""
        return np.concatenate([np.empty(0, np.int64), *(s.living_ids() for s in self.segments)])

    def rows(self, build: Builder) -> Any:
        """A copy of the rows of sealed holdings, in order."""
        tables = [segment.rows() for segment in self.segments]
        return on_host(segments.stack(tables)) if tables else build.zeros(0)
