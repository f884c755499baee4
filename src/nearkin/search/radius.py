"""Radius queries, as nearest-neighbour queries with a largest distance.

Each query gets room for some number of answers, guessed from a few pilot queries. One that fills
its room is asked again with more. So every engine serves both kinds of query with one kernel.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nearkin.search.engines.engine import Engine
from nearkin.search.request import Request
from nearkin.search.running import find_nearest
from nearkin.search.runtime.threads import spans
from nearkin.search.stored import scattered

_ROOM = 1 << 21  # answers held at once, over all the queries of a round: 32 MB
_LEAST_ROOM = 32
_GROWTH = 8
_PILOTS = 24


class _Answers(NamedTuple):
    distances: NDArray[np.object_]
    rows: NDArray[np.object_]


def find_within(engine: Engine, request: Request, threads: int) -> _Answers:
    """Return the distances and rows within each query's radius, as arrays of arrays."""
    answers = _Answers(np.empty(request.size, object), np.empty(request.size, object))
    if request.size == 0:
        return answers
    pilots = scattered(request.size, _PILOTS)
    _answer(engine, request, pilots, _ROOM // _PILOTS // _GROWTH, answers, threads)
    if request.size > _PILOTS:
        usual = sorted(map(len, answers.rows[pilots]))[-3]
        for block in spans(request.size, _ROOM // _LEAST_ROOM):
            others = np.setdiff1d(np.arange(block.start, block.stop), pilots, assume_unique=True)
            _answer(engine, request, others, _LEAST_ROOM + 2 * usual, answers, threads)
    return answers


def _answer(
    engine: Engine,
    request: Request,
    asked: NDArray[Any],
    room: int,
    answers: _Answers,
    threads: int,
) -> None:
    stored = engine.stored.row_count
    while len(asked):
        room, overflowing = min(room, stored), []
        for block in spans(len(asked), max(_ROOM // room, threads)):
            queries = asked[block]
            found = find_nearest(engine, request.take(queries), room, threads)
            whole = (found.counts < room) | (room == stored)
            overflowing.append(queries[~whole])
            lines = np.flatnonzero(whole)
            kept = list(zip(lines.tolist(), found.counts[lines].tolist(), strict=True))
            for results, padded in zip(answers, (found.distances, found.rows), strict=True):
                copies = (padded[line, :count].copy() for line, count in kept)
                results[queries[lines]] = np.fromiter(copies, object, len(kept))
        asked, room = np.concatenate(overflowing), room * _GROWTH
