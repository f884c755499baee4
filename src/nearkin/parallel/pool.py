"""How many threads a job may use, and the pool that runs its tasks.

Numba's own `parallel=True` kills a forked child or aborts when two threads enter it, so kernels
release the interpreter lock and run on these plain threads instead.
"""

import functools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypeVar

import joblib  # not on first use, when a fork could leave its import lock held

from nearkin.arrays import Array
from nearkin.parallel.locks import in_forked_child

Task = TypeVar("Task")
Result = TypeVar("Result")

_LIMITS = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS")  # joblib sets both in its worker processes
_idle: list["_Worker"] = []
in_forked_child(_idle.clear)  # a child inherits no threads


def check_n_jobs(n_jobs: object) -> None:
    """Refuse an `n_jobs` that means nothing."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(
            f"n_jobs must be None or -1 (all cores), a number of threads, or -2 for all cores "
            f"but one; got {n_jobs!r}."
        )


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: a positive number stands, and the rest count back from what is allowed."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    allowed = _cores()
    for name in _LIMITS:
        limit = os.environ.get(name, "").partition(",")[0].strip()
        if limit.isdecimal() and int(limit) > 0:
            allowed = min(allowed, int(limit))
    return max(1, allowed + 1 + int(n_jobs or -1))


@functools.cache
def _cores() -> int:
    return int(joblib.cpu_count())  # it knows about affinity masks and container quotas


def block_slices(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into slices of at most `size`."""
    size = max(1, size)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def run_tasks(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    threads: int,
    cancelled: Array | None = None,
    *,
    brief: bool = True,
) -> list[Result]:
    """Return `work(task)` for each task, using up to `threads` threads.

    If the tasks' kernels are `brief`, the calling thread is one of those. Otherwise it only waits,
    so that Ctrl-C reaches it at once. Any error sets the flag `cancelled`, which kernels poll.
    """
    workers = min(threads, len(tasks)) - (1 if brief else 0)
    if workers <= 0:
        return [work(task) for task in tasks]

    pending = deque(enumerate(tasks))
    results: list[Any] = [None] * len(tasks)
    reports: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def drain() -> None:
        while True:
            try:
                number, task = pending.popleft()
            except IndexError:
                return
            results[number] = work(task)

    try:
        for _ in range(workers):
            _Worker.acquire().inbox.put((drain, reports))
        if brief:
            drain()
        for _ in range(workers):
            _await(reports)
    except BaseException:
        pending.clear()
        if cancelled is not None:
            cancelled[0] = 1
        raise
    return results


def _await(reports: "queue.SimpleQueue[BaseException | None]") -> None:
    while True:
        try:
            # Windows, and a signal delivered to another thread, do not end an untimed wait.
            error = reports.get(timeout=0.1)
        except queue.Empty:
            continue
        if error is not None:
            raise error
        return


class _Worker(threading.Thread):
    """A thread that runs one job at a time, and is listed as idle between jobs."""

    def __init__(self) -> None:
        super().__init__(name="nearkin", daemon=True)
        self.inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.start()

    @classmethod
    def acquire(cls) -> "_Worker":
        try:
            return _idle.pop()
        except IndexError:
            return cls()

    def run(self) -> None:
        while True:
            self._serve(*self.inbox.get())

    def _serve(self, job: Callable[[], None], reports: "queue.SimpleQueue[Any]") -> None:
        error = None
        try:
            job()
        except BaseException as raised:
            error = raised
        _idle.append(self)
        reports.put(error)
