"""The arrays that one call of a search kernel reads and writes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.ordering import RUN
from nearkin.search.metrics.gauge import Gauge
from nearkin.search.runtime.memory import aligned_empty
from nearkin.search.stored import Stored

Floats = NDArray[np.float64]
Longs = NDArray[np.int64]

RUNGS = 16
GROUP = 8  # rows measured at once
MOST_OFFERED = 64  # an engine adds at most this many rows between reviews

_STATE = np.dtype(
    [
        ("query", np.int64),
        ("count", np.int64),  # rows on the list
        ("limit", np.int64),  # the count at which to make room
        ("measured", np.int64),  # exact distances computed so far
        ("ceiling", np.int64),  # a key that `wanted` rows are known not to exceed
        ("cutoff", np.float64),  # no row with a higher estimate can be a neighbour
        ("slack", np.float64),
    ]
)


class Queries(NamedTuple):
    values: Any  # a float64 array, or a `Csr`
    points: Any  # embedded
    slack: Floats
    radii: Floats  # empty if there is no largest distance
    own_rows: Longs  # the row that each query leaves out; empty if none
    lines: Longs  # where in `Found` each answer goes

    def take(self, chosen: Longs) -> "Queries":
        return Queries._make(field[chosen] if len(field) else field for field in self)


class Found(NamedTuple):
    """Answers, a line for each query. Only the first `counts` places of a line are written."""

    distances: Floats
    rows: Longs
    counts: Longs  # empty if every line is sure to be full

    @classmethod
    def empty(cls, lines: int, k: int, *, counted: bool = False) -> "Found":
        counts = np.empty(lines * counted, np.int64)
        return cls(np.empty((lines, k)), np.empty((lines, k), np.int64), counts)

    def pad(self) -> None:
        """Fill the places after each line's count with infinity and -1."""
        unused = np.arange(self.rows.shape[1]) >= self.counts[:, None]
        self.distances[unused], self.rows[unused] = np.inf, -1


class Shortlists(NamedTuple):
    """Working space for as many queries as are open at once, a *slot* for each."""

    wanted: int  # k, and one more if the query's own row may be among them
    states: NDArray[np.void]
    ladders: NDArray[np.int32]  # slots x RUNGS: the lowest ceilings, in order
    entries: NDArray[np.int32]  # slots x (floors, ceilings, positions) x capacity
    spill: NDArray[np.int32]  # for reading Lanes one at a time
    distances: Floats  # for sorting
    labels: Longs
    panel: NDArray[Any]  # columns x GROUP, for measuring


class Batch(NamedTuple):
    gauge: Gauge
    stored: Any  # `Stored` or `SparseStored`
    queries: Queries
    found: Found
    lists: Shortlists
    stop: NDArray[np.uint8]  # raised by Ctrl-C


def list_capacity(wanted: int, stored_rows: int) -> int:
    """Leave room for near-ties, and for enough new rows to pay for each clearing."""
    return min(8 * wanted + 128, stored_rows + 1) + 2 * MOST_OFFERED


def _panel_for(stored: Any) -> NDArray[Any]:
    if not isinstance(stored, Stored):
        return np.empty(0)
    empty = aligned_empty if stored.columns > 2 * GROUP else np.empty  # aligning takes a moment
    return empty((stored.columns * GROUP,), stored.values.dtype)


def make_shortlists(slots: int, wanted: int, stored: Any) -> Shortlists:
    capacity = list_capacity(wanted, len(stored.rows))
    return Shortlists(
        wanted,
        np.empty(slots, _STATE),
        np.empty((slots, RUNGS), np.int32),
        np.empty((slots, 3, capacity), np.int32),
        np.empty(MOST_OFFERED, np.int32),
        np.empty(2 * (capacity + RUN)),
        np.empty(2 * (capacity + RUN), np.int64),
        _panel_for(stored),
    )
