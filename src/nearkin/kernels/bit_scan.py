"""The scan of rows of bits.

With `a` bits set in a row, `b` in the query and `c` in both, `u = a + b - 2 c` bits differ. Each
metric is a formula in those. For a whole panel, `bit_slices` adds up the *score*::

    2 c + FULL - (a >> shift)

where `FULL` has every bit that `a` can have. Only a group with a high enough score has its counts
unsliced, and its distances computed. For Hamming, the shift is 0 and the score is `FULL + b - u`.

The Dice distance is `u / (a + b)`. Jaccard's is at most `d` if Dice's is at most `d / (2 - d)`.
So both need `2 c >= s (a + b)` for some similarity `s`. As `c <= a`, that implies
`a >= s b / (2 - s)`, and with the least shift for which `2 ** -shift <= s`::

    2 c - (a >> shift)  >=  s b + (s - 2 ** -shift) s b / (2 - s)

Rows are met in order, so one that only ties with the k-th is never kept.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.arrays import Array, Floats, Integers, Longs
from nearkin.kernels import simd
from nearkin.kernels.arguments import Results
from nearkin.kernels.bit_slices import (
    ADDED_AT_ONCE,
    GROUP_ROWS,
    SLICE_ROWS,
    SLICE_WORDS,
    Addends,
    add_slices,
    as_numbers,
    at_least,
)
from nearkin.kernels.distances import Formula, distances_from_counts
from nearkin.kernels.registry import inline, kernel
from nearkin.kernels.simd import convert, load, movemask, read, splat, store
from nearkin.kernels.tombstones import Tombstones, is_hidden
from nearkin.kernels.top_k import Heaps, finish_heaps, offer, start_heaps

MOST_BITS = 1 << 23  # in a row; float32 then holds the sum of two counts exactly
SPARE_PLANES = 2  # a score can be three times the highest count
HAMMING, JACCARD, DICE, OTHER = range(4)  # how a distance limits the score; the last does not
STATE = np.dtype(
    [
        ("ones", np.int64),  # where the offsets of its set bits end
        ("others", np.int64),  # and of its values that are no bits, which differ from both
        ("set_bits", np.int64),  # `b`, which counts those too
        ("added", np.int64),  # how many offsets have been added for this panel
        ("shift", np.int64),
        ("least", np.int64),  # the lowest score that may pass
        ("most_dice", np.float64),
    ]
)

_SPARE_WORDS = SPARE_PLANES * SLICE_WORDS
_SECTION_WORDS = 256 * SLICE_WORDS  # these stay in a level-1 cache while every query adds them
_NONE_PASS = 2**40
_LANES = 8  # rows whose distances are computed together
_SAFETY = 2.0**-20  # covers rounding in float32


class BitRows(NamedTuple):
    kind: int
    slices: Longs  # panels x slices x words
    set_bits: Longs  # panels x planes x words
    allowed: Longs  # a bit for each row, in whole panels; or empty
    size: int
    columns: int


class BitQueries(NamedTuple):
    words: Longs  # queries x (set bits, values that are no bits) x words
    offsets: Integers  # queries x room for every slice, twice padded. The rest is working space too
    states: Array
    scores: Longs  # queries x planes x words: `SPARE_PLANES` more than `set_bits` has
    carries: Longs
    passing: Longs  # a word for each group
    counts: Integers  # (unlike, set) x the rows of a group
    distances: Floats


@inline
def _list_slices(rows: BitRows, words: Longs, offsets: Integers, start: int) -> tuple[int, int]:
    """List the slices of the set bits from `start` on. Return the padded end, and their number."""
    end = start
    for number in range(len(words)):
        word = words[number]
        while word:
            offsets[end] = (64 * number + simd.trailing_zeros(word)) * SLICE_WORDS
            word &= word - 1
            end += 1
    count = end - start
    while end & (ADDED_AT_ONCE - 1):
        offsets[end] = (rows.slices.shape[1] - 1) * SLICE_WORDS
        end += 1
    return end, count


@inline
def _full(rows: BitRows) -> int:
    return (1 << rows.set_bits.shape[1]) - 1


@inline
def _set_limits(rows: BitRows, asked: BitQueries, heaps: Heaps, query: int) -> None:
    """Turn the farthest that a row may be into the lowest score that it may have."""
    state, farthest = asked.states[query], min(heaps.limits[query], 1.0)
    is_full = heaps.sizes[query] == heaps.k
    dice = farthest / (2 - farthest) if rows.kind == JACCARD else farthest
    state.most_dice = (1.0 if rows.kind == OTHER else dice) * (1 + _SAFETY)
    state.shift = state.least = 0
    if is_full and farthest == 0:
        state.least = _NONE_PASS
    elif rows.kind == HAMMING:
        most_unlike = math.floor(farthest * rows.columns + 0.5) - is_full
        state.least = max(_full(rows) + state.set_bits - most_unlike, 0)
    elif rows.kind == OTHER or (farthest == 1 and not is_full):
        return
    elif state.set_bits == 0:  # only another empty row is nearer than 1
        state.least = _full(rows)
    else:
        similarity, fraction = max(1 - state.most_dice, 0.0), 1.0
        while fraction > similarity and state.shift < rows.set_bits.shape[1]:
            state.shift += 1
            fraction /= 2
        needed = similarity * state.set_bits
        needed += max(similarity - fraction, 0.0) * needed / (2 - similarity)
        state.least = _full(rows) + max(math.ceil(needed), 1)  # with no shared bit, it is at 1


@inline
def _start_scores(rows: BitRows, asked: BitQueries, panel: int, query: int) -> None:
    state, scores, depth = asked.states[query], asked.scores[query], rows.set_bits.shape[1]
    for plane in range(depth):
        bits = splat(0, SLICE_WORDS)
        if plane + state.shift < depth:
            at = (panel * depth + plane + state.shift) * SLICE_WORDS
            bits = load(rows.set_bits, at, SLICE_WORDS)
        store(scores, plane * SLICE_WORDS, bits ^ -1)
    store(scores, depth * SLICE_WORDS, splat(0, _SPARE_WORDS))
    state.added = 0


@inline
def _add_section(rows: BitRows, asked: BitQueries, panel: int, query: int, end: int) -> None:
    """Add the query's next slices, up to about the word `end`, and after the last, its others."""
    state, offsets = asked.states[query], asked.offsets[query]
    step = rows.slices.shape[1] * SLICE_WORDS
    start = stop = state.added
    while stop < state.ones and read(offsets, stop) < end:
        stop += ADDED_AT_ONCE
    state.added = stop
    for lowest in range(1, -1, -1):  # a set bit counts twice, and a value that is no bit once
        if start < stop:
            addends = Addends(rows.slices, panel * step, offsets, start, stop)
            add_slices(addends, asked.scores[query], lowest, asked.carries, 0 if query else step)
        start, stop = state.ones, state.others if end >= step - SLICE_WORDS else 0


@inline
def _is_searching(asked: BitQueries, query: int) -> bool:
    """Tell whether the planes can hold a score that passes."""
    return asked.states[query].least >> asked.scores.shape[1] == 0


@inline
def _unslice(rows: BitRows, asked: BitQueries, group: int, query: int, shift: int) -> int:
    """Put a group's counts in `counts`, and return a bit for each row that they do not exclude."""
    state, depth, word = asked.states[query], rows.set_bits.shape[1], group % SLICE_WORDS
    scores = as_numbers(asked.scores[query], word, asked.scores.shape[1])
    unlike = (_full(rows) + state.set_bits) - scores
    most = splat(np.float32(_full(rows) + state.set_bits - state.least), GROUP_ROWS)
    if rows.kind != HAMMING:
        set_bits = as_numbers(rows.set_bits, (group - word) * depth + word, depth)
        unlike += set_bits - (set_bits >> shift)
        store(asked.counts, GROUP_ROWS, set_bits)
        most = convert(set_bits + state.set_bits, np.float32) * state.most_dice
    store(asked.counts, 0, unlike)
    return movemask(convert(unlike, np.float32) <= most)


@inline
def _offer_rows(
    formula: Formula,
    rows: BitRows,
    tombstones: Tombstones,
    asked: BitQueries,
    heaps: Heaps,
    query: int,
    first: int,
    passing: int,
) -> None:
    """Offer the `passing` rows of the group that starts at the row `first`."""
    in_query, columns = float(asked.states[query].set_bits), float(rows.columns)
    passing &= ~(-2 << (min(rows.size - first, GROUP_ROWS) - 1))
    while passing:
        start = simd.trailing_zeros(passing) & -_LANES
        unlike = convert(load(asked.counts, start, _LANES), np.float64)
        set_bits = convert(load(asked.counts, GROUP_ROWS + start, _LANES), np.float64)
        distances = distances_from_counts(formula, unlike, set_bits, in_query, columns)
        chosen = (passing >> start) & (2**_LANES - 1)
        passing ^= chosen << start
        if heaps.sizes[query] == heaps.k:
            chosen &= movemask(distances < read(heaps.limits, query))
        store(asked.distances, 0, distances)
        while chosen:
            lane = simd.trailing_zeros(chosen)
            chosen &= chosen - 1
            if not is_hidden(tombstones, first + start + lane):
                offer(heaps, query, read(asked.distances, lane), first + start + lane)


@kernel
def scan_bits(
    formula: Formula,
    rows: BitRows,
    tombstones: Tombstones,
    asked: BitQueries,
    heaps: Heaps,
    results: Results,
    span: tuple[int, int],
    cancelled: Array,
) -> None:
    """Search a `span` of the panels."""
    start_heaps(heaps)
    for query in range(len(asked.states)):
        state, offsets = asked.states[query], asked.offsets[query]
        state.ones, ones = _list_slices(rows, asked.words[query, 0], offsets, 0)
        state.others, others = _list_slices(rows, asked.words[query, 1], offsets, state.ones)
        state.set_bits = ones + others
        _set_limits(rows, asked, heaps, query)
    for panel in range(span[0], span[1]):
        if simd.is_set(cancelled):
            return
        allowed = splat(-1, SLICE_WORDS)
        if len(rows.allowed):
            allowed = load(rows.allowed, panel * SLICE_WORDS, SLICE_WORDS)
        if not simd.any_lane(allowed != 0):
            continue
        for start in range(0, (rows.slices.shape[1] - 1) * SLICE_WORDS, _SECTION_WORDS):
            for query in range(len(asked.states)):
                if _is_searching(asked, query):
                    if start == 0:
                        _start_scores(rows, asked, panel, query)
                    _add_section(rows, asked, panel, query, start + _SECTION_WORDS)
        for query in range(len(asked.states)):
            if not _is_searching(asked, query):
                continue
            state = asked.states[query]
            passing = at_least(asked.scores[query], state.least) & allowed
            store(asked.passing, 0, passing)
            words, shift = movemask(passing != 0), state.shift
            while words:
                word = simd.trailing_zeros(words)
                words &= words - 1
                first = panel * SLICE_ROWS + word * GROUP_ROWS
                if first < rows.size:
                    chosen = _unslice(rows, asked, panel * SLICE_WORDS + word, query, shift)
                    chosen &= read(asked.passing, word)
                    _offer_rows(formula, rows, tombstones, asked, heaps, query, first, chosen)
                    _set_limits(rows, asked, heaps, query)
    finish_heaps(heaps, results)
