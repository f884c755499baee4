"""Refine the keys of a packet's members, and write their results.

Both kernels take the packet's `first` query, and a bit for each of the `members` to answer.
"""

from typing import NamedTuple

import numpy as np

from nearkin.arrays import Floats, Longs
from nearkin.kernels import candidates, simd
from nearkin.kernels.arguments import Batch
from nearkin.kernels.distances import Formula, exact_distances
from nearkin.kernels.exact import DenseRows
from nearkin.kernels.packet_search import MEMBERS, NUMBERS, Packet, highest_keys
from nearkin.kernels.panels import PANEL_ROWS, Panel
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.simd import Vector, convert, gather, load, read, store, where
from nearkin.kernels.sorting import precedes


class Answers(NamedTuple):
    """Working space. The last dimension is the members."""

    distances: Floats  # (k + 1) x members
    rows: Longs
    asked: Floats  # columns x members
    differences: Floats
    zeros: Floats  # one for each column

    @classmethod
    def empty(cls, columns: int, k: int) -> "Answers":
        distances, rows = np.empty((k + 1, MEMBERS)), np.empty((k + 1, MEMBERS), np.int64)
        asked, differences = np.empty((2, columns, MEMBERS))
        return cls(distances, rows, asked, differences, np.zeros(columns))


@inline
def _positions(packet: Packet, keys: Vector) -> Vector:
    numbers = convert(keys & (NUMBERS - 1), np.int64)
    starts = gather(packet.starts, numbers >> simd.trailing_zeros(PANEL_ROWS), 0)
    return convert(starts, np.int64) + (numbers & (PANEL_ROWS - 1))


@kernel
def refine_each(batch: Batch, packet: Packet, first: int, members: int) -> None:
    """Hand one member after another to the ranking that every engine uses."""
    lists, highest = batch.candidates, highest_keys(packet)
    start = candidates.field_start(lists.entries, 0, candidates.POSITION)
    counts = simd.splat(np.int32(0), MEMBERS)
    for at in range(0, packet.keys.size, MEMBERS):
        keys = load(packet.keys, at, MEMBERS)
        counts = where(keys <= highest, counts + 1, counts)
        store(packet.keys, at, convert(_positions(packet, keys), np.int32))
    store(lists.spill, 0, counts)
    for member in range(MEMBERS):
        if members >> member & 1:
            count = read(lists.spill, member)
            for rank in range(count):
                store(lists.entries, start + rank, read(packet.keys, rank * MEMBERS + member))
            simd.call_kernel(batch.refiner.rank, first + member, start, count, True)


@inline
def _insert(answers: Answers, rank: int, distances: Vector, rows: Vector) -> None:
    """Insertion sort, for all members at once. Keys are so nearly in order that few ever move."""
    at = rank * MEMBERS
    while at > 0:
        earlier = load(answers.distances, at - MEMBERS, MEMBERS)
        earlier_rows = load(answers.rows, at - MEMBERS, MEMBERS)
        ahead = precedes(distances, rows, earlier, earlier_rows)
        if not simd.any_lane(ahead):
            break
        store(answers.distances, at, where(ahead, earlier, distances))
        store(answers.rows, at, where(ahead, earlier_rows, rows))
        distances, rows = where(ahead, distances, earlier), where(ahead, rows, earlier_rows)
        at -= MEMBERS
    store(answers.distances, at, distances)
    store(answers.rows, at, rows)


@kernel
def refine_together(
    formula: Formula,
    stored: DenseRows,
    batch: Batch,
    packet: Packet,
    answers: Answers,
    first: int,
    members: int,
) -> None:
    """Refine one rank of all the members at once. There must be no radii and no merged duplicates.

    The formula must depend on the differences alone. It is given those, and a query of zeros.
    """
    queries, lists, _, results, _ = batch
    k, highest = results.rows.shape[1], highest_keys(packet)
    numbers = simd.lane_indices(np.int64, MEMBERS) + first
    starts = simd.minimum(numbers, len(queries.destinations) - 1) * stored.columns
    for column in range(stored.columns):
        store(answers.asked, column * MEMBERS, gather(queries.values, starts, column))
    panel = Panel(answers.differences, 0, MEMBERS, MEMBERS, simd.splat(0.0, MEMBERS))
    for rank in range(k + 1):
        keys = load(packet.keys, rank * MEMBERS, MEMBERS)
        if not simd.any_lane(keys <= highest):
            break
        positions = _positions(packet, keys)
        for column in range(stored.columns):
            values = gather(stored.values, positions * stored.row_step, column * stored.column_step)
            asked = load(answers.asked, column * MEMBERS, MEMBERS)
            store(answers.differences, column * MEMBERS, convert(values, np.float64) - asked)
        distances = where(keys <= highest, exact_distances(formula, panel, answers.zeros), np.inf)
        _insert(answers, rank, distances, convert(gather(lists.rows, positions, 0), np.int64))
    for member in range(MEMBERS):
        if members >> member & 1:
            at = read(queries.destinations, first + member) * k
            for rank in range(k):
                store(
                    results.distances, at + rank, read(answers.distances, rank * MEMBERS + member)
                )
                store(results.rows, at + rank, read(answers.rows, rank * MEMBERS + member))
