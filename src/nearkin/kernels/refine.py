"""What an engine calls to start a query, and to refine its candidates with exact distances."""

import numpy as np

from nearkin.kernels import candidates
from nearkin.kernels.arguments import QueryBlock, Refiner
from nearkin.kernels.candidates import Candidates
from nearkin.kernels.error_bounds import threshold_for_distance
from nearkin.kernels.registry import inline, subroutine
from nearkin.kernels.simd import call_kernel, read

_POSITION_BITS = 2**31 - 1


@inline
def start_query(lists: Candidates, slot: int, queries: QueryBlock, query: int) -> None:
    """Give a query an empty list, with the threshold that its radius allows."""
    error = read(queries.absolute_errors, query)
    threshold = np.inf
    if len(queries.radii):
        threshold = threshold_for_distance(lists.bounds, read(queries.radii, query), error)
    candidates.reset(lists, slot, query, threshold, error)


@inline
def _rank(lists: Candidates, slot: int, refiner: Refiner, is_final: bool) -> int:
    state = lists.states[slot]
    state.refined += state.count
    start = candidates.field_start(lists.entries, slot, candidates.POSITION)
    return call_kernel(refiner.rank, state.query, start, state.count, is_final)


@subroutine
def resolve_near_ties(lists: Candidates, slot: int, refiner: Refiner) -> None:
    """Cut a crowded list down to k rows, by their exact distances."""
    state = lists.states[slot]
    start = _rank(lists, slot, refiner, False)
    upper, error = np.inf, state.absolute_error
    for rank in range(lists.k):
        upper = threshold_for_distance(lists.bounds, read(refiner.distances, start + rank), error)
        position = read(refiner.labels, start + rank) & _POSITION_BITS
        upper_key = candidates.key_of(upper) + 1
        candidates.set_entry(lists.entries, slot, rank, candidates.LOWEST_KEY, upper_key, position)
    state.count = lists.k
    state.threshold = min(state.threshold, upper)


@inline
def finish_query(lists: Candidates, slot: int, refiner: Refiner) -> None:
    """Refine what is left of the list, and write the query's results."""
    candidates.prune(lists, slot)
    _rank(lists, slot, refiner, True)
