"""The stored rows as points, and the search for those that vote.

Rows with the same values and class form one *unique row*, so that thousands of equal rows cost no
more than one. Rows tied at the k-th distance each vote in part, so no order among them matters:
for k = 5, with 3 rows nearer and 8 tied, each of the 8 has a *membership* of 2 / 8.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Longs
from nearkin.neighbors.queries import nearest_outside
from nearkin.parallel import block_slices
from nearkin.search import Index
from nearkin.table.columns.encoder import Encoder
from nearkin.table.ordering import EqualRows, content_order

_TIED = 1e-9  # distances with this relative difference differ only by rounding
_BLOCK_VALUES = 1 << 19  # neighbours in one batch, which bounds each array at 4 MB


class Hardware(NamedTuple):
    """Where a model's searches run."""

    n_jobs: int | None
    device: str


class Voters(NamedTuple):
    """Some queries' nearest unique rows."""

    queries: Longs
    distances: Floats
    uniques: Longs
    counts: Longs  # how many rows of each unique row vote
    memberships: Floats  # 1 within the k nearest rows, 0 outside, and between for ties at the edge
    bandwidths: Floats  # the distance to the first row outside


class TrainingSet:
    """An index of the rows' `values`. It never changes, so an update replaces it in one step.

    With `labels`, equal rows with one label are merged. Without, each row stands alone, in the
    order of their content, which then breaks ties.
    """

    def __init__(
        self, values: Floats, encoder: Encoder, labels: Longs | None, on: Hardware
    ) -> None:
        self.values = values
        self.encoder = encoder
        if labels is None:
            self.uniques = EqualRows(content_order(values).rows, np.arange(len(values) + 1))
        else:
            self.uniques = EqualRows.of([labels, *values.T])
        self.counts = self.uniques.sizes()
        self.first_rows = self.uniques.firsts()  # the stored row behind each row of the index
        points, self.baselines = encoder.encode(values[self.first_rows])
        self.index = Index(points, encoder.metric, n_jobs=on.n_jobs, device=on.device)

    def rows_of(self, uniques: Longs) -> tuple[Longs, Longs]:
        """Return the rows of some unique rows, and for each which of those it belongs to."""
        counts = self.counts[uniques]
        owners = np.arange(len(uniques)).repeat(counts)
        offsets = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        return self.uniques.order[self.uniques.starts[uniques][owners] + offsets], owners

    def voters(self, points: Floats, k: int, held_out: "HeldOut | None") -> Iterator[Voters]:
        """Find each query's `k` nearest rows and all that tie with the last, a block at a time.

        A query whose last result is still among the ties is asked again, for four times as many.
        """
        k = min(k, len(self.values))
        pending = np.arange(len(points))
        width = k + 1
        while len(pending):
            width = min(width, len(self.counts))
            unfinished = []
            for block in block_slices(len(pending), _BLOCK_VALUES // width):
                queries = pending[block]
                if held_out is None:
                    distances, found = self.index.query(points[queries], width)
                    counts = self.counts[found]
                else:
                    distances, found, counts = held_out.take(queries).search(points[queries], width)
                memberships, bandwidths = _share_ties(distances, counts, k)
                voters = Voters(queries, distances, found, counts, memberships, bandwidths)
                done = (memberships[:, -1] == 0) | (width == len(self.counts))
                unfinished.append(queries[~done])
                if done.any():
                    yield voters if done.all() else Voters._make(field[done] for field in voters)
            pending = np.concatenate(unfinished)
            width *= 4


class HeldOut(NamedTuple):
    """Keeps the stored rows of each query's own group out of its vote.

    A unique row may have rows in several groups. Each *part* is its rows in one of them.
    """

    training_set: TrainingSet
    query_groups: Longs
    unique_groups: Longs  # one that no query has, for a unique row in several
    part_keys: Longs  # rising: group * unique rows + unique row
    parts: Longs  # by stored row
    part_counts: Longs

    @classmethod
    def of(cls, training_set: TrainingSet, groups: Longs) -> "HeldOut":
        """Return the stored rows, in these groups, as the queries."""
        lowest = training_set.uniques.reduce(groups, np.minimum)
        highest = training_set.uniques.reduce(groups, np.maximum)
        unique_groups = np.where(lowest == highest, lowest, groups.max() + 1)
        row_keys = groups * len(unique_groups) + training_set.uniques.numbers()
        keys, parts, counts = np.unique(row_keys, return_inverse=True, return_counts=True)
        return cls(training_set, groups, unique_groups, keys, parts, counts)

    def take(self, queries: Longs | slice) -> "HeldOut":
        return self._replace(query_groups=self.query_groups[queries])

    def within_group(self, by_part: Array, uniques: Longs) -> Array:
        """Return how much of each unique row's amount belongs to the query's own group."""
        wanted = self.query_groups[:, None] * len(self.unique_groups) + uniques
        found = np.minimum(np.searchsorted(self.part_keys, wanted), len(self.part_keys) - 1)
        return np.where(self.part_keys[found] == wanted, by_part[found], 0)

    def search(self, points: Floats, width: int) -> tuple[Floats, Longs, Longs]:
        """Return distances, unique rows and their counts. Padding is empty, and farthest."""
        distances, found = nearest_outside(
            self.training_set.index, points, self.query_groups, self.unique_groups, width
        )
        padding = found < 0
        farthest = distances.max(axis=1, where=~padding, initial=0, keepdims=True)
        found = np.where(padding, found[:, :1], found)
        counts = self.training_set.counts[found] - self.within_group(self.part_counts, found)
        return np.where(padding, farthest, distances), found, np.where(padding, 0, counts)


def _share_ties(distances: Floats, counts: Longs, k: int) -> tuple[Floats, Floats]:
    """Return the memberships of the neighbours, and each query's bandwidth."""
    queries = np.arange(len(distances))
    running = np.cumsum(counts, axis=1)
    ks = np.minimum(running[:, -1], k)
    kth = distances[queries, (running >= ks[:, None]).argmax(axis=1), None]
    margin = _TIED * kth + _TIED**2
    inside, outside = distances < kth - margin, distances > kth + margin
    tied = ~(inside | outside) & (counts > 0)
    tie_shares = (ks - counts.sum(axis=1, where=inside)) / counts.sum(axis=1, where=tied)
    first_outside = distances[queries, outside.argmax(axis=1)]
    bandwidths = np.where(outside[:, -1], first_outside, kth[:, 0] * (1 + 1 / ks))
    return np.where(tied, tie_shares[:, None], inside), bandwidths
