"""The stored rows as points, and the search for those that vote.

Rows with the same values and class form one *unique row*, so that thousands of equal rows cost no
more than one. Rows tied at the k-th distance share the last places, so no order among them matters.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.neighbors.groups import nearest_outside
from nearkin.parallel import block_slices
from nearkin.search import Index
from nearkin.table.columns.encoder import Encoder
from nearkin.table.ordering import content_order, number_runs, runs_of_equal

_TIED = 1e-9  # distances this close differ only by rounding
_BLOCK_VALUES = 1 << 19


class Voters(NamedTuple):
    """Some queries' nearest unique rows."""

    asked: Longs
    distances: Floats
    uniques: Longs
    counts: Longs  # how many rows of each vote
    places: Floats  # 1 within the k nearest rows, 0 outside, and a share for ties at the edge
    bandwidths: Floats  # the distance to the first row outside


class TrainingSet:
    """Never changed once built, so that an update can replace it in one step."""

    def __init__(
        self,
        values: Floats,
        encoder: Encoder,
        labels: Longs | None,
        n_jobs: int | None,
        device: str,
    ) -> None:
        """Index the rows' `values`. With `labels`, equal rows with one label are merged.

        Without, each row stands alone, in the order of their content, which then breaks ties.
        """
        self.values, self.encoder = values, encoder
        if labels is None:
            self.members, self.starts = content_order(values).rows, np.arange(len(values) + 1)
        else:
            self.members, self.starts = runs_of_equal([labels, *values.T], len(values))
        self.counts, self.firsts = np.diff(self.starts), self.members[self.starts[:-1]]
        points, self.baseline = encoder.embed(values[self.firsts])
        self.index = Index(points, encoder.metric, n_jobs=n_jobs, device=device)

    def by_unique(self, amounts: Any, combine: np.ufunc = np.add) -> Any:
        """Combine one amount for each row into one for each unique row."""
        return combine.reduceat(amounts[self.members], self.starts[:-1])

    def uniques_by_row(self) -> Longs:
        return number_runs(self.members, self.starts)

    def members_of(self, uniques: Longs) -> tuple[Longs, Longs]:
        """Return the rows of some unique rows, and for each which of those it belongs to."""
        counts = self.counts[uniques]
        owners = np.arange(len(uniques)).repeat(counts)
        offsets = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        return self.members[self.starts[uniques][owners] + offsets], owners

    def voters(self, points: Floats, k: int, held: "HeldOut | None" = None) -> Iterator[Voters]:
        """Find each query's `k` nearest rows and all that tie with the last, a block at a time."""
        total, k = len(self.counts), min(k, len(self.members))
        pending, width = np.arange(len(points)), k + 1
        while len(pending):
            width, unfinished = min(width, total), []
            for block in block_slices(len(pending), _BLOCK_VALUES // width):
                asked = pending[block]
                if held is None:
                    distances, found = self.index.query(points[asked], width)
                    counts = self.counts[found]
                else:
                    distances, found, counts = held.take(asked).search(points[asked], width)
                places, bandwidths = _share_places(distances, counts, k)
                whole = (places[:, -1] == 0) | (width == total)
                unfinished.append(asked[~whole])
                if whole.any():
                    voters = asked, distances, found, counts, places, bandwidths
                    yield Voters._make(voters if whole.all() else (v[whole] for v in voters))
            pending, width = np.concatenate(unfinished), 4 * width


class HeldOut(NamedTuple):
    """Keeps the stored rows of each query's own group out of its vote.

    A unique row may span several groups. Each *part* is the rows that it has in one of them.
    """

    training_set: TrainingSet
    own: Longs  # by query: its group
    sole: Longs  # by unique row: its group, or one that no query has if it spans several
    keys: Longs  # by part, rising: its group and its unique row
    parts: Longs  # by stored row
    counts: Longs  # by part

    @classmethod
    def of(cls, training_set: TrainingSet, groups: Longs) -> "HeldOut":
        """Return the stored rows, in these groups, as the queries."""
        lowest, highest = (training_set.by_unique(groups, f) for f in (np.minimum, np.maximum))
        sole = np.where(lowest == highest, lowest, groups.max() + 1)
        by_row = groups * len(sole) + training_set.uniques_by_row()
        keys, parts, counts = np.unique(by_row, return_inverse=True, return_counts=True)
        return cls(training_set, groups, sole, keys, parts, counts)

    def take(self, queries: Any) -> "HeldOut":
        return self._replace(own=self.own[queries])

    def by_part(self, amounts: Floats) -> Any:
        return np.bincount(self.parts, amounts)

    def within_group(self, by_part: Any, uniques: Longs) -> Any:
        """Return how much of each unique row's amount belongs to the query's own group."""
        wanted = self.own[:, None] * len(self.sole) + uniques
        found = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        return np.where(self.keys[found] == wanted, by_part[found], 0)

    def search(self, points: Floats, width: int) -> tuple[Floats, Longs, Longs]:
        """Return distances, unique rows and their counts. Padding is empty, and farthest."""
        stored = self.training_set
        distances, found = nearest_outside(stored.index, points, self.own, self.sole, width)
        padding = found < 0
        farthest = distances.max(axis=1, where=~padding, initial=0, keepdims=True)
        found = np.where(padding, found[:, :1], found)
        counts = stored.counts[found] - self.within_group(self.counts, found)
        return np.where(padding, farthest, distances), found, np.where(padding, 0, counts)


def _share_places(distances: Floats, counts: Longs, k: int) -> tuple[Floats, Floats]:
    lines, running = np.arange(len(distances)), np.cumsum(counts, axis=1)
    ks = np.minimum(running[:, -1], k)
    last = distances[lines, (running >= ks[:, None]).argmax(axis=1), None]
    margin = _TIED * last + _TIED**2
    inside, outside = distances < last - margin, distances > last + margin
    tied = ~(inside | outside) & (counts > 0)
    left, claims = ks - counts.sum(axis=1, where=inside), counts.sum(axis=1, where=tied)
    beyond = distances[lines, outside.argmax(axis=1)]
    bandwidths = np.where(outside[:, -1], beyond, last[:, 0] * (1 + 1 / ks))
    return inside + tied * (left / claims)[:, None], bandwidths
