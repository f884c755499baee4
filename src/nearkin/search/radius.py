"""Radius queries, as k-nearest queries with a largest distance.

Each query gets a k, guessed from a few pilot queries. One that fills its k places is asked again
with more. So every engine serves both kinds of query with one kernel.
"""

from collections.abc import Callable, Iterator

import numpy as np

from nearkin.arrays import Array, Longs, golden_ratio_order
from nearkin.parallel import block_slices
from nearkin.search.query import Query
from nearkin.search.results import Hits, Neighbors, check_results_fit

_ROUND_RESULTS = 1 << 21  # held at once, over all the queries of a round: 32 MB
_SPARE_ROUNDS = 8  # a search stops while there is still memory for so many
_LEAST_K = 32
_GROWTH = 8  # so that the searches that overflowed cost little beside the last
_PILOTS, _UNUSUAL_PILOTS = 24, 4  # those with the most hits may stand for few other queries

# A k-nearest search that writes how many rows each query found. It need not pad the results.
CountingSearch = Callable[[Query, Longs], Neighbors]


def search_by_growing_k(
    search_for: Callable[[int, int], CountingSearch], stored_rows: int, query: Query
) -> Iterator[Hits]:
    """`search_for(queries, k)` gives the search to use for a batch of about that size."""

    def answer(search: CountingSearch, asked: Array, k: int) -> Iterator[Hits]:
        while len(asked):
            k = min(k, stored_rows)
            overflowing = []
            for block in block_slices(len(asked), _ROUND_RESULTS // k):
                numbers = asked[block]
                counts = np.empty(len(numbers), np.int64)
                if k > _LEAST_K:  # in case the pilots missed the queries that find the most
                    check_results_fit(
                        _SPARE_ROUNDS * len(numbers) * k, "More rows within the radii"
                    )
                distances, rows = search(query.take(numbers)._replace(k=k), counts)
                is_whole = (counts < k) | (k == stored_rows)
                overflowing.append(numbers[~is_whole])
                kept = np.arange(k) < np.where(is_whole, counts, 0)[:, None]
                yield Hits(numbers[is_whole], counts[is_whole], distances[kept], rows[kept])
            asked = np.concatenate(overflowing)
            k *= _GROWTH

    pilots = golden_ratio_order(query.size, _PILOTS)
    pilot_hits = list(answer(search_for(0, 1), pilots, _ROUND_RESULTS // _PILOTS // _GROWTH))
    yield from pilot_hits
    if query.size > _PILOTS:
        counts = np.sort(np.concatenate([hits.counts for hits in pilot_hits]))
        usual, foreseen = (
            int(counts[-3]),
            int(counts[:-_UNUSUAL_PILOTS].sum()) * query.size / _PILOTS,
        )
        check_results_fit(foreseen, f"The {foreseen:,.0f} or more rows within these radii")
        search = search_for(query.size, max(usual, 1))
        for block in block_slices(query.size, _ROUND_RESULTS // _LEAST_K):
            others = np.setdiff1d(np.arange(block.start, block.stop), pilots, assume_unique=True)
            yield from answer(search, others, _LEAST_K + 2 * usual)
