"""The rows that may yet be a query's neighbours, and the cut-off that they imply.

A row is listed with a *floor* and a *ceiling* on its estimate. The k-th lowest ceiling gives the
cut-off, and a row is dropped once its floor is above that. So rows that are later overtaken are
never fetched or measured: usually only k are, when the list is closed.

Floors and ceilings are *keys*, the upper 32 bits of a float64. They order as the floats do, and
sixteen fit in one register. For k up to 16, that register is a sorted *ladder* of the lowest
ceilings. For more, the k-th lowest is found by bisection each time the list has grown enough.
"""

import numpy as np
from numpy.typing import NDArray

from nearkin.search.collecting.batch import MOST_OFFERED, RUNGS, Batch, Shortlists
from nearkin.search.collecting.settling import settle, write_answer
from nearkin.search.metrics.gauge import cutoff_for_distance, cutoff_for_estimate
from nearkin.search.runtime.compiling import inline, subroutine
from nearkin.search.runtime.lanes import (
    Lanes,
    bits,
    convert,
    lane_numbers,
    maximum,
    minimum,
    reinterpret,
    shift_up,
    splat,
)
from nearkin.search.runtime.memory import load, load_where, prefetch, read, write
from nearkin.search.runtime.scalars import count_bits, first_bit

_INFINITE = 0x7FF00000  # the key of infinity
_BEYOND = 2**31 - 1
_FLOORS, _CEILINGS, _POSITIONS = range(3)


@inline
def key_of(estimate: float) -> int:
    """Round an estimate down to a key. One more than this is a ceiling."""
    return reinterpret(estimate, np.int64) >> 32


@inline
def _start(lists: Shortlists, slot: int, field: int) -> int:
    return (slot * 3 + field) * lists.entries.shape[2]


@inline
def _room(lists: Shortlists) -> int:
    return lists.entries.shape[2] - 2 * MOST_OFFERED


@inline
def open_list(batch: Batch, slot: int, query: int) -> None:
    """Start an empty list for a query."""
    lists, queries, state = batch.lists, batch.queries, batch.lists.states[slot]
    state.query, state.count, state.measured, state.ceiling = query, 0, 0, _INFINITE
    state.limit = _room(lists) if lists.wanted <= RUNGS else min(lists.wanted, _room(lists))
    state.slack, state.cutoff = read(queries.slack, query), np.inf
    if len(queries.radii):
        state.cutoff = cutoff_for_distance(batch.gauge, read(queries.radii, query), state.slack)
    write(lists.ladders, slot * RUNGS, splat(np.int32(_INFINITE), RUNGS))
    answer = read(queries.lines, query) * batch.found.rows.shape[1]
    for place in (answer, answer + 8):
        prefetch(batch.found.distances, place)
        prefetch(batch.found.rows, place)


@inline
def _enter(
    lists: Shortlists, slot: int, place: int, floor: int, ceiling: int, position: int
) -> None:
    write(lists.entries, _start(lists, slot, _FLOORS) + place, floor)
    write(lists.entries, _start(lists, slot, _CEILINGS) + place, ceiling)
    write(lists.entries, _start(lists, slot, _POSITIONS) + place, position)


@inline
def _climb(ladder: Lanes, ceiling: int) -> Lanes:
    """Insert into a sorted ladder: each rung keeps its key, takes this one, or the one below."""
    return minimum(ladder, maximum(shift_up(ladder), ceiling))


@inline
def allowed(batch: Batch, chosen: int, first: int, stop: int) -> int:
    """Clear the bits of positions, counted from `first`, that are masked or not before `stop`."""
    real = lane_numbers(np.int32, MOST_OFFERED) < stop - first
    if batch.stored.masked:
        return chosen & bits(real & (load_where(batch.stored.rows, first, real) >= 0))
    return chosen & bits(real)


@inline
def offer_row(lists: Shortlists, slot: int, floor: float, ceiling: float, position: int) -> None:
    """List one row whose estimate is known only to lie between two values."""
    state, ceiling_key = lists.states[slot], key_of(ceiling) + 1
    _enter(lists, slot, state.count, key_of(floor), ceiling_key, position)
    state.count += 1
    write(
        lists.ladders, slot * RUNGS, _climb(load(lists.ladders, slot * RUNGS, RUNGS), ceiling_key)
    )


@inline
def offer_lanes(lists: Shortlists, slot: int, estimates: Lanes, chosen: int, first: int) -> None:
    """List the rows whose bits are set in `chosen`; lane 0 is at position `first`."""
    write(lists.spill, 0, convert(reinterpret(estimates, np.int64) >> 32, np.int32))
    ladder, count = load(lists.ladders, slot * RUNGS, RUNGS), lists.states[slot].count
    while chosen:
        lane = first_bit(chosen)
        chosen &= chosen - 1
        key = np.int64(read(lists.spill, lane))
        _enter(lists, slot, count, key, key + 1, first + lane)
        ladder = _climb(ladder, key + 1)
        count += 1
    write(lists.ladders, slot * RUNGS, ladder)
    lists.states[slot].count = count


@inline
def review(batch: Batch, slot: int) -> None:
    """Bring the cut-off up to date after an offer, and keep room for the next."""
    lists = batch.lists
    if lists.wanted <= RUNGS:
        lower_cutoff(batch, slot, np.int64(read(lists.ladders, slot * RUNGS + lists.wanted - 1)))
    if lists.states[slot].count >= lists.states[slot].limit:
        _make_room(batch, slot)


@inline
def close_list(batch: Batch, slot: int) -> None:
    """Write the query's answer."""
    _prune(batch, slot)
    state = batch.lists.states[slot]
    write_answer(batch, state.query, _settle_list(batch, slot), state.count)


@inline
def lower_cutoff(batch: Batch, slot: int, ceiling: int) -> None:
    """Use the knowledge that `wanted` rows have estimates no higher than the key `ceiling`."""
    state = batch.lists.states[slot]
    if ceiling < state.ceiling:
        state.ceiling, estimate = ceiling, reinterpret(ceiling << 32, np.float64)
        state.cutoff = min(state.cutoff, cutoff_for_estimate(batch.gauge, estimate, state.slack))


@subroutine
def nth_lowest(keys: NDArray[np.int32], start: int, count: int, wanted: int) -> int:
    """Return a key that `wanted` of the keys do not exceed, and few more than that.

    It overwrites the `MOST_OFFERED` places after the keys.
    """
    write(keys, start + count, splat(np.int32(_BEYOND), MOST_OFFERED))
    low, high = -_BEYOND - 1, _BEYOND
    while low < high:
        middle, within = (low + high) >> 1, 0
        for at in range(start, start + count, MOST_OFFERED):
            within += count_bits(bits(load(keys, at, MOST_OFFERED) <= middle))
        if within < wanted:
            low = middle + 1
        elif within <= wanted + (wanted >> 5):
            return middle
        else:
            high = middle
    return high


@inline
def _prune(batch: Batch, slot: int) -> None:
    """Drop the rows that have been overtaken."""
    lists, state = batch.lists, batch.lists.states[slot]
    floors, ceilings = _start(lists, slot, _FLOORS), _start(lists, slot, _CEILINGS)
    if RUNGS < lists.wanted <= state.count:
        lower_cutoff(batch, slot, nth_lowest(lists.entries, ceilings, state.count, lists.wanted))
    positions, entries = _start(lists, slot, _POSITIONS), lists.entries
    highest, count, kept = key_of(state.cutoff), state.count, 0
    for first in range(0, count, MOST_OFFERED):
        real = lane_numbers(np.int32, MOST_OFFERED) < count - first
        staying = bits(real & (load(entries, floors + first, MOST_OFFERED) <= highest))
        while staying:
            at = first + first_bit(staying)
            staying &= staying - 1
            floor, ceiling = read(entries, floors + at), read(entries, ceilings + at)
            _enter(lists, slot, kept, floor, ceiling, read(entries, positions + at))
            kept += 1
    state.count = kept


@inline
def _settle_list(batch: Batch, slot: int) -> int:
    lists, state = batch.lists, batch.lists.states[slot]
    state.measured += state.count
    positions = lists.entries[slot, _POSITIONS, : state.count]
    rows = batch.gauge.formula, batch.stored, batch.queries.values, state.query
    return settle(*rows, positions, lists)


@subroutine
def _make_room(batch: Batch, slot: int) -> None:
    """Prune the list. If estimates are too close to thin it, let exact distances decide."""
    lists, state = batch.lists, batch.lists.states[slot]
    _prune(batch, slot)
    if state.count > max(lists.wanted, (lists.wanted + _room(lists)) // 2):
        start = _settle_list(batch, slot)
        ceiling = np.inf
        for place in range(lists.wanted):
            ceiling = cutoff_for_distance(batch.gauge, lists.distances[start + place], state.slack)
            position = lists.labels[start + place] & _BEYOND
            _enter(lists, slot, place, 0, key_of(ceiling) + 1, position)
        state.count, state.cutoff = lists.wanted, min(state.cutoff, ceiling)
    if lists.wanted > RUNGS:
        state.limit = min(state.count + max(state.count, lists.wanted) // 2, _room(lists))
