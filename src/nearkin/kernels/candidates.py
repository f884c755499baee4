"""The rows that may yet be a query's neighbours, and the threshold that they imply.

A row is pushed with a lower and an upper bound on its reduced distance. The k-th lowest upper bound
gives the *threshold*, and a row is dropped once its lower bound is above that. So rows that are
later overtaken are never fetched: usually only k are left to refine. This is the filter step of the
VA-file (Weber, Schek and Blott, "A Quantitative Analysis and Performance Study for
Similarity-Search Methods in High-Dimensional Spaces", 1998), and every engine uses it.

Bounds are kept as *keys*: the upper 32 bits of a float64, with all but the sign inverted if it is
negative. They order as the floats do, and sixteen fit in one register. For k up to 16, that *top-k
register* holds the lowest upper bounds, sorted. For more, the k-th lowest is found by bisection
each time the list has grown enough.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers
from nearkin.kernels import simd
from nearkin.kernels.error_bounds import ErrorBounds, threshold_for_reduced
from nearkin.kernels.registry import inline, subroutine
from nearkin.kernels.simd import Vector, load, movemask, read, reinterpret, splat, store
from nearkin.kernels.tombstones import Tombstones, first_live, hides_any

REGISTER_KEYS = 16
MOST_PUSHED = 64  # an engine pushes at most this many rows between updates of the threshold
LOWER, UPPER, POSITION = range(3)  # the fields of an entry
LOWEST_KEY = -(2**31)

_INFINITE_KEY = 0x7FF00000
_HIGHEST_KEY = 2**31 - 1
_STATE = np.dtype(
    [
        ("query", np.int64),
        ("count", np.int64),  # rows on the list
        ("limit", np.int64),  # the count at which to make room
        ("refined", np.int64),  # exact distances computed so far
        ("upper_key", np.int64),  # a key that k rows are known not to exceed
        ("threshold", np.float64),  # no row with a higher reduced distance can be a neighbour
        ("absolute_error", np.float64),
    ]
)


class Candidates(NamedTuple):
    """A list for each of the queries that are searched at once, which are numbered by *slot*."""

    k: int
    bounds: ErrorBounds
    rows: Integers  # the row number at each position, or -1 where it is hidden
    masked: bool  # whether any is hidden
    next_duplicate: Integers  # by row number, as `duplicates` links them; or empty
    tombstones: Tombstones  # these hide rows too
    states: Array
    registers: Integers  # slots x REGISTER_KEYS
    entries: Integers  # slots x fields x capacity
    spill: Integers  # for reading a vector's lanes one at a time


def list_capacity(k: int, stored_rows: int) -> int:
    """Leave room for near-ties, and for enough new rows to pay for each pruning."""
    return min(8 * k + 128, stored_rows + 1) + 2 * MOST_PUSHED


def empty_candidates(
    slots: int, k: int, bounds: ErrorBounds, layout: tuple[Integers, bool, Integers, Tombstones]
) -> Candidates:
    states = np.empty(slots, _STATE)
    registers = np.empty((slots, REGISTER_KEYS), np.int32)
    entries = np.empty((slots, 3, list_capacity(k, len(layout[0]))), np.int32)
    spill = np.empty(MOST_PUSHED, np.int32)
    return Candidates(k, bounds, *layout, states, registers, entries, spill)


@inline
def _in_order(upper_bits: Any) -> Any:
    return upper_bits ^ ((upper_bits >> 31) & _HIGHEST_KEY)


@inline
def key_of(value: float) -> int:
    """Round a reduced distance down to a key. One more than this is an upper bound."""
    return _in_order(reinterpret(value, np.int64) >> 32)


@inline
def _least_with_key(key: Any) -> float:
    bits = key << 32
    return reinterpret(bits ^ ((bits >> 63) & (2**63 - 1)), np.float64)


@inline
def field_start(entries: Integers, slot: int, field: int) -> int:
    return (slot * 3 + field) * entries.shape[2]


@inline
def _room(entries: Integers) -> int:
    return entries.shape[2] - 2 * MOST_PUSHED


@inline
def reset(lists: Candidates, slot: int, query: int, threshold: float, error: float) -> None:
    """Start an empty list for a query with this absolute `error`."""
    state = lists.states[slot]
    state.query = query
    state.count = state.refined = 0
    state.upper_key = _INFINITE_KEY
    state.threshold = threshold
    state.absolute_error = error
    room = _room(lists.entries)
    state.limit = room if lists.k <= REGISTER_KEYS else min(lists.k, room)
    store(lists.registers, slot * REGISTER_KEYS, splat(np.int32(_INFINITE_KEY), REGISTER_KEYS))


@inline
def set_entry(entries: Integers, slot: int, at: int, lower: int, upper: int, position: Any) -> None:
    store(entries, field_start(entries, slot, LOWER) + at, lower)
    store(entries, field_start(entries, slot, UPPER) + at, upper)
    store(entries, field_start(entries, slot, POSITION) + at, position)


@inline
def _insert(register: Vector, key: int) -> Vector:
    """Insert into a sorted register: each lane keeps its key, takes this one, or the one below."""
    return simd.minimum(register, simd.maximum(simd.shift_lanes_up(register, LOWEST_KEY), key))


@inline
def visible(lists: Candidates, chosen: int, first: int, stop: int) -> int:
    """Clear the bits of positions, counted from `first`, that are hidden or not before `stop`."""
    if lists.masked:
        real = simd.lane_indices(np.int32, MOST_PUSHED) < stop - first
        chosen &= movemask(simd.masked_load(lists.rows, first, real) >= 0)
    chosen &= ~(-2 << (min(stop - first, MOST_PUSHED) - 1))
    unseen = chosen if hides_any(lists.tombstones) else 0
    while unseen:
        lane = simd.trailing_zeros(unseen)
        unseen &= unseen - 1
        chosen ^= int(not is_visible(lists, first + lane)) << lane
    return chosen


@inline
def is_visible(lists: Candidates, position: int) -> bool:
    return first_live(lists.tombstones, lists.next_duplicate, read(lists.rows, position)) >= 0


@inline
def push_row(lists: Candidates, slot: int, lower: float, upper: float, position: int) -> None:
    """Push one row whose reduced distance is known only to lie between two values."""
    state = lists.states[slot]
    upper_key = key_of(upper) + 1
    set_entry(lists.entries, slot, state.count, key_of(lower), upper_key, position)
    state.count += 1
    register = load(lists.registers, slot * REGISTER_KEYS, REGISTER_KEYS)
    store(lists.registers, slot * REGISTER_KEYS, _insert(register, upper_key))


@inline
def push_panel(lists: Candidates, slot: int, reduced: Vector, first: int, size: int) -> bool:
    """Push those of the `size` rows from position `first` whose `reduced` distances pass.

    Returns what `update_threshold` does.
    """
    state = lists.states[slot]
    chosen = movemask(reduced <= state.threshold) & ((1 << size) - 1)
    if not chosen:
        return False
    chosen = visible(lists, chosen, first, first + size)
    store(lists.spill, 0, simd.convert(reinterpret(reduced, np.int64) >> 32, np.int32))
    register = load(lists.registers, slot * REGISTER_KEYS, REGISTER_KEYS)
    count = state.count
    while chosen:
        lane = simd.trailing_zeros(chosen)
        chosen &= chosen - 1
        key = _in_order(read(lists.spill, lane))
        set_entry(lists.entries, slot, count, key, key + 1, first + lane)
        register = _insert(register, key + 1)
        count += 1
    store(lists.registers, slot * REGISTER_KEYS, register)
    state.count = count
    return update_threshold(lists, slot)


@inline
def update_threshold(lists: Candidates, slot: int) -> bool:
    """Bring the threshold up to date after pushing, and keep room for more.

    Returns True if the list is crowded with rows that their bounds cannot tell apart. The caller
    must then call `refine.resolve_near_ties` before it pushes again.
    """
    if lists.k <= REGISTER_KEYS:
        kth_key = read(lists.registers, slot * REGISTER_KEYS + lists.k - 1)
        lower_threshold(lists, slot, np.int64(kth_key))
    state = lists.states[slot]
    return state.count >= state.limit and _make_room(lists, slot)


@inline
def lower_threshold(lists: Candidates, slot: int, upper_key: Any) -> None:
    """Use the knowledge that k rows have reduced distances no higher than `upper_key`."""
    state = lists.states[slot]
    if upper_key < state.upper_key:
        state.upper_key = upper_key
        upper = _least_with_key(upper_key)
        threshold = threshold_for_reduced(lists.bounds, upper, state.absolute_error)
        state.threshold = min(state.threshold, threshold)


@subroutine
def kth_lowest(keys: Integers, start: int, count: int, k: int) -> int:
    """Return, by bisection, a key that `k` of the keys do not exceed, and at most 3% more.

    It overwrites the `MOST_PUSHED` places after the keys.
    """
    store(keys, start + count, splat(np.int32(_HIGHEST_KEY), MOST_PUSHED))
    low, high = LOWEST_KEY, _HIGHEST_KEY
    while low < high:
        middle = (low + high) >> 1
        within = 0
        for at in range(start, start + count, MOST_PUSHED):
            within += simd.popcount(movemask(load(keys, at, MOST_PUSHED) <= middle))
        if within < k:
            low = middle + 1
        elif within <= k + (k >> 5):
            return middle
        else:
            high = middle
    return high


@inline
def prune(lists: Candidates, slot: int) -> None:
    """Drop the rows that have been overtaken."""
    state, entries = lists.states[slot], lists.entries
    lowers, uppers = field_start(entries, slot, LOWER), field_start(entries, slot, UPPER)
    positions = field_start(entries, slot, POSITION)
    count = state.count
    if REGISTER_KEYS < lists.k <= count:
        lower_threshold(lists, slot, kth_lowest(entries, uppers, count, lists.k))
    highest = key_of(state.threshold)
    kept = 0
    for first in range(0, count, MOST_PUSHED):
        real = simd.lane_indices(np.int32, MOST_PUSHED) < count - first
        staying = movemask(real & (load(entries, lowers + first, MOST_PUSHED) <= highest))
        while staying:
            at = first + simd.trailing_zeros(staying)
            staying &= staying - 1
            lower, upper = read(entries, lowers + at), read(entries, uppers + at)
            set_entry(entries, slot, kept, lower, upper, read(entries, positions + at))
            kept += 1
    state.count = kept


@subroutine
def _make_room(lists: Candidates, slot: int) -> bool:
    """Prune the list, and tell whether it is still crowded. Prune again once it grows by half."""
    prune(lists, slot)
    state, room = lists.states[slot], _room(lists.entries)
    is_crowded = state.count > max(lists.k, (lists.k + room) // 2)
    if lists.k > REGISTER_KEYS:
        kept = lists.k if is_crowded else state.count
        state.limit = min(kept + max(kept, lists.k) // 2, room)
    return is_crowded
