"""The stored rows, and the search for those that vote.

Rows with the same values and class form one *entry*, so that masses of copies cost no more than
one row. Rows tied at the k-th distance share the last places, so no order among them matters.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.search.index import Index
from nearkin.search.runtime.threads import spans
from nearkin.table.columns import Column
from nearkin.table.frames import Origin
from nearkin.table.ordering import content_order, mix
from nearkin.table.space import Space
from nearkin.voting import Floats, Longs

_TIED = 1e-9  # distances this close differ only by rounding
_BLOCK_VALUES = 1 << 19


class Rows(NamedTuple):
    """What the user gave."""

    frame: pd.DataFrame
    origin: Origin
    targets: Any  # an array, or None
    weights: Floats
    counted: int  # how many rows have ever been given, which labels those that bring no label

    def take(self, kept: Any) -> "Rows":
        targets = None if self.targets is None else self.targets[kept]
        return self._replace(frame=self.frame[kept], targets=targets, weights=self.weights[kept])


class Voters(NamedTuple):
    """Some queries' nearest entries."""

    asked: Longs
    distances: Floats
    entries: Longs
    places: Floats  # 1 within the k nearest rows, 0 outside, and a share for ties at the edge
    bandwidths: Floats  # the distance to the first row outside


def in_use(columns: list[Column]) -> list[Column]:
    return [column for column in columns if column.kind != "ignored"]


class Memory:
    """Never changed once built, so that an update can replace it in one step."""

    def __init__(
        self,
        rows: Rows,
        columns: list[Column],
        space: Space,
        values: Floats,
        labels: Longs | None,
        n_jobs: int | None,
        device: str,
    ) -> None:
        """Index the rows' `values`. With `labels`, equal rows with one label are merged.

        Without, entries are single rows in the order of their content, which then breaks ties.
        """
        self.rows, self.columns, self.space = rows, columns, space
        if labels is None:
            self.members, self.starts = content_order(values).rows, np.arange(len(values) + 1)
        else:
            self.members, self.starts = merge_equal(values, labels)
        self.counts, self.firsts = np.diff(self.starts), self.members[self.starts[:-1]]
        self.values = values
        points, self.guide = space.embed(values[self.firsts])
        self.index = Index(points, space.metric, n_jobs=n_jobs, device=device)

    def by_entry(self, amounts: Floats, combine: np.ufunc = np.add) -> Floats:
        """Combine one amount for each row into one for each entry."""
        return combine.reduceat(amounts[self.members], self.starts[:-1])

    def entries_by_row(self) -> Longs:
        return np.arange(len(self.counts)).repeat(self.counts)[np.argsort(self.members)]

    def members_of(self, entries: Longs) -> tuple[Longs, Longs]:
        """Return the rows of some entries, and for each row its entry's place among them."""
        counts = self.counts[entries]
        places = np.arange(len(entries)).repeat(counts)
        offsets = np.arange(len(places)) - (np.cumsum(counts) - counts)[places]
        return self.members[self.starts[entries][places] + offsets], places

    def voters(self, points: Floats, k: int, own: Longs | None = None) -> Iterator[Voters]:
        """Find each query's `k` nearest rows and all that tie with the last, a block at a time.

        With `own`, each query is a row of that entry, and takes none of the places itself.
        """
        entries, k = len(self.counts), min(k, len(self.members) - (own is not None))
        pending, width = np.arange(len(points)), k + 1 + (own is not None)
        while len(pending):
            width, unfinished = min(width, entries), []
            for block in spans(len(pending), _BLOCK_VALUES // width):
                asked = pending[block]
                distances, found = self.index.query(points[asked], width)
                counts = self.counts[found] - (own is not None and found == own[asked, None])
                if own is not None:  # an entry that is left empty stands as far as the farthest
                    distances = np.where(counts > 0, distances, distances[:, -1:])
                    order = np.argsort(counts == 0, axis=1, kind="stable")
                    distances, found, counts = (
                        np.take_along_axis(each, order, 1) for each in (distances, found, counts)
                    )
                places, bandwidths = _share_places(distances, counts, k)
                whole = (places[:, -1] == 0) | (width == entries)
                unfinished.append(asked[~whole])
                if whole.any():
                    voters = asked, distances, found, places, bandwidths
                    yield Voters._make(voters if whole.all() else (v[whole] for v in voters))
            pending, width = np.concatenate(unfinished), 4 * width


def _share_places(distances: Floats, counts: Longs, k: int) -> tuple[Floats, Floats]:
    lines = np.arange(len(distances))
    last = distances[lines, (np.cumsum(counts, axis=1) >= k).argmax(axis=1), None]
    margin = _TIED * last + _TIED**2
    inside, outside = distances < last - margin, distances > last + margin
    tied = ~(inside | outside)
    left, claims = k - counts.sum(axis=1, where=inside), counts.sum(axis=1, where=tied)
    beyond = distances[lines, outside.argmax(axis=1)]
    bandwidths = np.where(outside[:, -1], beyond, last[:, 0] * (1 + 1 / k))
    return inside + tied * (left / claims)[:, None], bandwidths


def merge_equal(values: Floats, labels: Longs) -> tuple[Longs, Longs]:
    """Return the rows in an order that puts equal ones together, and where each run starts."""
    hashes, columns = mix(labels), [labels, *(column.view(np.int64) for column in values.T)]
    for column in columns[1:]:
        hashes = mix(hashes + mix(column))
    members = np.argsort(hashes, kind="stable")
    repeats = np.flatnonzero(np.diff(hashes[members]) == 0) + 1
    for column in columns:  # equal hashes are only a hint
        repeats = repeats[column[members[repeats]] == column[members[repeats - 1]]]
    return members, np.delete(np.arange(len(members) + 1), repeats)
