"""Radius queries, as nearest-neighbour queries with a largest distance.

Each query gets room for some number of answers, guessed from a few pilot queries. One that fills
its room is asked again with more. So every engine serves both kinds of query with one kernel.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.parallel import block_slices
from nearkin.search.collecting.batch import Found
from nearkin.search.collecting.ordering import split_lines
from nearkin.search.request import Request
from nearkin.search.stored import scattered

_ROOM = 1 << 21  # answers held at once, over all the queries of a round: 32 MB
_LEAST_ROOM = 32
_GROWTH = 8
_PILOTS = 24

Nearest = Callable[[Request, int], Found]
Maker = Callable[[int, int], Nearest]  # for so many queries, with about so many answers each


class _Answers(NamedTuple):
    distances: NDArray[np.object_]
    rows: NDArray[np.object_]


def find_within(nearest_for: Maker, stored: int, request: Request) -> _Answers:
    """Return the distances and rows within each query's radius, as arrays of arrays."""
    answers = _Answers(np.empty(request.size, object), np.empty(request.size, object))
    if request.size == 0:
        return answers
    pilots = scattered(request.size, _PILOTS)
    _answer(nearest_for(0, 1), stored, request, pilots, _ROOM // _PILOTS // _GROWTH, answers)
    if request.size > _PILOTS:
        usual = sorted(map(len, answers.rows[pilots]))[-3]
        nearest = nearest_for(request.size, max(usual, 1))
        for block in block_slices(request.size, _ROOM // _LEAST_ROOM):
            others = np.setdiff1d(np.arange(block.start, block.stop), pilots, assume_unique=True)
            _answer(nearest, stored, request, others, _LEAST_ROOM + 2 * usual, answers)
    return answers


def _answer(
    nearest: Nearest,
    stored: int,
    request: Request,
    asked: NDArray[Any],
    room: int,
    answers: _Answers,
) -> None:
    while len(asked):
        room, overflowing = min(room, stored), []
        for block in block_slices(len(asked), _ROOM // room):
            queries = asked[block]
            found = nearest(request.take(queries), room)
            whole = (found.counts < room) | (room == stored)
            overflowing.append(queries[~whole])
            counts = np.where(whole, found.counts, 0)
            kept = np.arange(room) < counts[:, None]
            lines = split_lines(counts, found.distances[kept], found.rows[kept])
            answers.distances[queries], answers.rows[queries] = lines
        asked, room = np.concatenate(overflowing), room * _GROWTH
