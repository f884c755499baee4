"""Share a request's queries, or its rows, among threads, in pieces of bounded size."""

import numpy as np

from nearkin.parallel import block_slices, run_tasks
from nearkin.search.collecting.batch import Found, Longs, Queries
from nearkin.search.collecting.ordering import merge_parts
from nearkin.search.engines.engine import Engine, Job, Share
from nearkin.search.metrics.metric import Metric
from nearkin.search.request import Request

_ROUND_VALUES = 1 << 21  # queries are fetched and put in order this many values at a time
_ROUND_QUERIES = 1 << 19
WORTH_A_THREAD = 60e3  # nanoseconds; waking one costs about half of this
_QUERIES_PER_THREAD = 6  # with fewer, threads share out the rows instead
_LEAST_SHARE = 1024
_FIRST_LINE = np.zeros(1, np.int64)


def find_nearest(engine: Engine, request: Request, k: int, threads: int) -> Found:
    """Return the `k` nearest rows to each query.

    A radius or a mask may leave fewer, so `counts` is returned then, and is otherwise empty.
    """
    found = Found.empty(request.size, k, counted=len(request.radii) > 0 or engine.stored.masked)
    if request.size == 1 and engine.known_cost(k) < WORTH_A_THREAD and engine.is_brief(1):
        with engine.metric.in_use() as gauge:  # with nothing to share out or put in order
            queries = make_queries(engine.metric, request, _FIRST_LINE)
            engine.search(Job(gauge, queries, found))
        return found
    size = min(_ROUND_QUERIES, max(_ROUND_VALUES // engine.stored.columns, 1024 * threads))
    for lines in block_slices(request.size, size):
        answers = Found(found.distances[lines], found.rows[lines], found.counts[lines])
        _run_round(engine, request.take(lines), answers, threads)
    return found


def make_queries(metric: Metric, request: Request, lines: Longs) -> Queries:
    """Convert and embed a request whose answers go to `lines`."""
    radii, own_rows = request.radii.copy(), request.own_rows.astype(np.int64)
    return Queries(*metric.prepare(request.values()), radii, own_rows, lines)


def _run_round(engine: Engine, request: Request, found: Found, threads: int) -> None:
    count, k, rows = request.size, found.rows.shape[1], len(engine.stored.rows)
    cost = engine.known_cost(k)
    useful = 1 if engine.metric.holds_the_lock else int(count * cost / WORTH_A_THREAD)
    threads = max(1, min(threads, useful))
    stop = np.zeros(1, np.uint8)
    parts = 1
    if count < _QUERIES_PER_THREAD * threads and cost > WORTH_A_THREAD / 4:
        parts = max(1, min(threads, rows // max(_LEAST_SHARE, 16 * k)))
    order = engine.order(request, threads)
    # Equal jobs, a whole number to each thread.
    lanes = threads if parts == 1 else 1
    jobs = -(-count // (engine.queries_per_job(k) * lanes)) * lanes
    answers = [found] if parts == 1 else [Found.empty(count, k, counted=True) for _ in range(parts)]

    def search(task: tuple[slice, int]) -> None:
        block, part = task
        chosen = block if order is None else order[block]
        lines = (
            np.arange(block.start, block.stop) if order is None else order[block].astype(np.int64)
        )
        queries = make_queries(engine.metric, request.take(chosen), lines)
        with engine.metric.in_use() as gauge:
            engine.search(Job(gauge, queries, answers[part], Share(part, parts), stop))

    tasks = [
        (block, part) for block in block_slices(count, -(-count // jobs)) for part in range(parts)
    ]
    run_tasks(search, tasks, threads, stop, brief=engine.is_brief(count))
    if parts > 1:
        _merge(answers, found)


def _merge(parts: list[Found], found: Found) -> None:
    k = found.rows.shape[1]
    for part in parts:
        part.pad()
    distances, rows, counts = zip(*parts, strict=True)
    found.distances[:], found.rows[:] = merge_parts(np.hstack(distances), np.hstack(rows), k)
    found.counts[:] = np.minimum(sum(counts), k)[: len(found.counts)]
