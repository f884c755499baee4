"""The quantized scan.

A *tile* of six queries by one panel of rows computes its scores in registers, and compares them
there with the lowest that each query's threshold allows. The few rows that pass become candidates,
with the lower and upper bounds that `quantizer` derives.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.arrays import Array, Integers, Singles
from nearkin.kernels import candidates, quantizer, simd
from nearkin.kernels.arguments import Batch
from nearkin.kernels.candidates import MOST_PUSHED, Candidates
from nearkin.kernels.quantizer import Encoded, ScalarQuantizer, Scoring, add_word, distance_range
from nearkin.kernels.reduced_distances import from_distance, to_distance
from nearkin.kernels.refine import finish_query, resolve_near_ties, start_query
from nearkin.kernels.registry import dot_product_kernel, inline, kernel
from nearkin.kernels.simd import Vector, load_tile, masked_load, read, store
from nearkin.kernels.tombstones import hides_any

TILE_QUERIES = 6  # as many as keep their scores in registers
NONE_PASS = 2**31 - 1  # as a query's lowest score, it marks the query as given up
_ALL_PASS = -(2**31)
_CACHED_BYTES = 192 << 10  # of codes, which fit a level-2 cache while every query passes over them


class RowCodes(NamedTuple):
    scoring: Scoring
    quantizer: ScalarQuantizer
    words: Array  # panels x words of a point x positions
    biases: Array  # the score that each position starts from
    errors: Singles  # by position, rounded up
    rounding: float  # the largest of any point


class QueryCodes(NamedTuple):
    encoded: Encoded  # in words, and padded to whole tiles
    lowest_scores: Array
    scores: Array  # one tile's, for reading one at a time
    seeds: Integers  # for one tile: negated scores, and room for `kth_lowest`
    seeding_panels: int  # how many panels give the first thresholds
    most_refined: int  # how many rows a query may refine before it is given up


@kernel
def pack(encoded: Encoded, first: int, rows: RowCodes) -> None:
    """Put points that are encoded in words into the panels, from position `first` on."""
    words = encoded.codes
    _, length, width = rows.words.shape
    for point in range(len(words)):
        position = first + point
        at = position // width * length * width + position % width
        for word in range(length):
            value = read(words, point * words.shape[1] + word) ^ rows.scoring.flip
            store(rows.words, at + word * width, value)
        store(rows.biases, position, quantizer.row_bias(rows.scoring, encoded.squares[point]))
        store(rows.errors, position, encoded.errors[point] * (1 + 2.0**-23))


@inline
def _set_lowest_score(lists: Candidates, rows: RowCodes, codes: QueryCodes, query: int) -> None:
    """Turn the query's threshold into a score, or give the query up."""
    state = lists.states[query]
    farthest = to_distance(lists.bounds.reduced, state.threshold) / rows.quantizer.step
    farthest += rows.rounding + read(codes.encoded.roundings, query)
    score = quantizer.score_at(rows.scoring, read(codes.encoded.squares, query), farthest)
    lowest = np.int64(max(score - 1, float(_ALL_PASS)))
    # No lower bound exceeds the box's size, so a query farther outside than that excludes nothing.
    box_size = 4 * rows.quantizer.highest * len(rows.quantizer.centre)
    is_served = read(codes.encoded.errors, query) < box_size and state.refined <= codes.most_refined
    store(codes.lowest_scores, query, lowest if is_served else NONE_PASS)


@inline
def score_tile(rows: Any, query_words: Array, panel: int, tile: int) -> tuple[Vector, ...]:
    """Score a panel against the six queries from `tile` on."""
    _, length, width = rows.words.shape
    step = query_words.shape[1]
    a = b = c = d = e = f = load_tile(rows.biases, panel * width)
    for word in range(length):
        words = load_tile(rows.words, (panel * length + word) * width)
        at = tile * step + word
        a = add_word(rows.scoring, a, words, read(query_words, at))
        b = add_word(rows.scoring, b, words, read(query_words, at + step))
        c = add_word(rows.scoring, c, words, read(query_words, at + 2 * step))
        d = add_word(rows.scoring, d, words, read(query_words, at + 3 * step))
        e = add_word(rows.scoring, e, words, read(query_words, at + 4 * step))
        f = add_word(rows.scoring, f, words, read(query_words, at + 5 * step))
    return a, b, c, d, e, f


@inline
def _filter_tile(rows: RowCodes, codes: QueryCodes, panel: int, tile: int) -> int:
    """Return a bit for each query that some row passed, and if any did, keep the scores."""
    tile_scores = score_tile(rows, codes.encoded.codes, panel, tile)
    passed = 0
    for member, scores in enumerate(tile_scores):
        passing = simd.movemask(scores >= read(codes.lowest_scores, tile + member))
        passed |= int(passing != 0) << member
    if passed:
        for member, scores in enumerate(tile_scores):
            store(codes.scores, member * rows.words.shape[2], scores)
    return passed


@inline
def _seed_tile(lists: Candidates, rows: RowCodes, codes: QueryCodes, first: int, tile: int) -> None:
    """Give six queries a first threshold from the panels from `first` on, without pushing a row.

    Each of a few times k *seeds* keeps the best score among its own rows, which takes no branch.
    The k-th best seed is nearly the k-th best row. Hidden rows are left out, and so are clipped
    ones, whose scores bound nothing from above.
    """
    seeds, width = codes.seeds, rows.words.shape[2]
    seed_count = seeds.shape[1] - MOST_PUSHED
    seeds[:] = NONE_PASS
    at = 0
    for panel in range(first, first + codes.seeding_panels):
        tile_scores = score_tile(rows, codes.encoded.codes, panel, tile)
        every_lane = tile_scores[0] == tile_scores[0]
        unclipped = masked_load(rows.errors, panel * width, every_lane) <= rows.rounding
        usable = unclipped & (masked_load(lists.rows, panel * width, every_lane) >= 0)
        for member, scores in enumerate(tile_scores):
            place = member * seeds.shape[1] + at
            keys = simd.where(usable, 0 - simd.convert(scores, np.int32), NONE_PASS)
            store(seeds, place, simd.minimum(keys, masked_load(seeds, place, every_lane)))
        at = at + width if at + width < seed_count else 0
    for query in range(tile, min(tile + TILE_QUERIES, len(codes.encoded.errors))):
        key = candidates.kth_lowest(seeds, (query - tile) * seeds.shape[1], seed_count, lists.k)
        if key != NONE_PASS:
            _, high = distance_range(rows.scoring, read(codes.encoded.squares, query), -key)
            high += rows.rounding + read(codes.encoded.errors, query)
            upper = from_distance(lists.bounds.reduced, high * rows.quantizer.step)
            candidates.lower_threshold(lists, query, candidates.key_of(upper) + 1)


@inline
def _push_passing(
    lists: Candidates, rows: RowCodes, codes: QueryCodes, panel: int, query: int
) -> bool:
    """Push the rows of the last tile that passed. Returns what `update_threshold` does."""
    width = rows.words.shape[2]
    scores_start = query % TILE_QUERIES * width
    passing = load_tile(codes.scores, scores_start) >= read(codes.lowest_scores, query)
    chosen = candidates.visible(lists, simd.movemask(passing), panel * width, len(rows.errors))
    while chosen:
        lane = simd.trailing_zeros(chosen)
        chosen &= chosen - 1
        position = panel * width + lane
        offset = read(codes.encoded.squares, query)
        low, high = distance_range(rows.scoring, offset, read(codes.scores, scores_start + lane))
        error = read(rows.errors, position)
        low -= min(error, rows.rounding) + read(codes.encoded.roundings, query)
        high += error + read(codes.encoded.errors, query)
        lower = from_distance(lists.bounds.reduced, max(low, 0.0) * rows.quantizer.step)
        upper = from_distance(lists.bounds.reduced, high * rows.quantizer.step)
        candidates.push_row(lists, query, lower, upper, position)
    return candidates.update_threshold(lists, query)


@dot_product_kernel
def scan_codes(batch: Batch, rows: RowCodes, codes: QueryCodes, first: int, last: int) -> int:
    """Search the panels `first` to `last`, and count the queries given up."""
    queries, lists, refiner, _, cancelled = batch
    query_count = len(queries.destinations)
    if rows.scoring.flip:
        words = codes.encoded.codes
        for at in range(query_count * words.shape[1]):
            store(words, at, read(words, at) ^ rows.scoring.flip)
    for query in range(query_count):
        start_query(lists, query, queries, query)
    if codes.seeding_panels and not hides_any(lists.tombstones):
        for tile in range(0, query_count, TILE_QUERIES):
            _seed_tile(lists, rows, codes, first, tile)
    for query in range(query_count):
        _set_lowest_score(lists, rows, codes, query)
    block_panels = max(1, _CACHED_BYTES // rows.words.strides[0])
    for block in range(first, last, block_panels):
        if simd.is_set(cancelled):
            return 0
        for tile in range(0, query_count, TILE_QUERIES):
            members = (1 << min(query_count - tile, TILE_QUERIES)) - 1
            for panel in range(block, min(block + block_panels, last)):
                passed = _filter_tile(rows, codes, panel, tile) & members
                while passed:
                    query = tile + simd.trailing_zeros(passed)
                    passed &= passed - 1
                    if _push_passing(lists, rows, codes, panel, query):
                        resolve_near_ties(lists, query, refiner)
                    _set_lowest_score(lists, rows, codes, query)
    given_up = 0
    for query in range(query_count):
        if codes.lowest_scores[query] == NONE_PASS:
            given_up += 1
        else:
            finish_query(lists, query, refiner)
    return given_up
