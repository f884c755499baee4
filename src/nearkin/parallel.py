"""Threads that stay right under forks: locks, the pool that runs tasks, and limits on BLAS.

Numba's own `parallel=True` kills a forked child or aborts when two threads enter it, so kernels
release the interpreter lock and run on these plain threads instead.

A forked child has only the thread that forked, so a lock that any other thread held would stay
locked for ever. There are two remedies. `ForkSafeLock` frees the lock in the child, which suits
state that is replaced in one step. `hold_across_forks` makes the fork wait for the lock, which
suits state that is unusable while it is being changed.
"""

import contextlib
import os
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from nearkin.arrays import Array


class ForkSafeLock:
    """A re-entrant lock that is free in a forked child, unless the forking thread holds it.

    The child sees the guarded state as the holder left it at the fork. So prepare a new state on
    the side, and publish it with one assignment.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _every_lock.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_error: object) -> None:
        self._lock.release()

    @contextlib.contextmanager
    def if_free(self) -> Iterator[bool]:
        """Hold the lock unless another thread does, and tell which it is."""
        lock = self._lock
        is_held = lock.acquire(blocking=False)
        try:
            yield is_held
        finally:
            if is_held:
                lock.release()

    def _free_if_orphaned(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


def in_forked_child(action: Callable[[], object]) -> None:
    """Run `action` in the child of every later fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def hold_across_forks(locks: Sequence[AbstractContextManager[Any]]) -> None:
    """Make every later fork take these re-entrant locks in order, and release them on both sides.

    Whoever holds the first may add others to the list.
    """

    def acquire() -> None:
        for lock in locks:
            lock.__enter__()

    def release() -> None:
        for lock in reversed(locks):
            lock.__exit__(None, None, None)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=acquire, after_in_parent=release, after_in_child=release)


def _free_orphaned_locks() -> None:
    for lock in _every_lock:
        lock._free_if_orphaned()


_every_lock: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()
in_forked_child(_free_orphaned_locks)


Task = TypeVar("Task")
Result = TypeVar("Result")

_idle: list["_Worker"] = []
in_forked_child(_idle.clear)  # a child inherits no threads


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


_blas_lock = ForkSafeLock()
_blas_users: list[int] = []  # the thread of each open block
_limiters: dict[str, Any] = {}  # by library file; each remembers the original limit


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run the block with BLAS on one thread. Blocks may nest, and overlap between threads.

    A `threadpool_limits` block restores the limit that it found. Where the limit belongs to the
    whole process, the later of two overlapping blocks finds 1, and so may leave 1 behind. Here the
    first user sets the process's limit, and the last restores it.

    The process's limit is changed from a short-lived thread, for two reasons. threadpoolctl ignores
    changes to OpenBLAS while another thread that has limited it is alive. And some libraries, such
    as MKL, have a limit for each thread, which no user should inherit from another. A user limits
    for itself any library that the short-lived thread's change missed.
    """
    user, own_limit = threading.get_ident(), contextlib.ExitStack()
    with _blas_lock:
        _blas_users.append(user)
    try:
        with _blas_lock:
            libraries = ThreadpoolController().select(user_api="blas")
            _on_new_thread(lambda: _limit_process(libraries))
            missed = [each["filepath"] for each in libraries.info() if each["num_threads"] != 1]
            own_limit.enter_context(libraries.select(filepath=missed).limit(limits=1))
        yield
    finally:
        with _blas_lock:
            own_limit.close()
            _blas_users.remove(user)
            if not _blas_users:
                _on_new_thread(_restore_process)


def _limit_process(libraries: Any) -> None:
    """Limit each library that is not limited yet. One may have been loaded since the first user."""
    for path in (library["filepath"] for library in libraries.info()):
        if path not in _limiters:
            _limiters[path] = libraries.select(filepath=path).limit(limits=1)


def _restore_process() -> None:
    while _limiters:
        with _limiters.popitem()[1]:  # leaving the block restores the limit
            pass


def _on_new_thread(action: Callable[[], None]) -> None:
    thread = threading.Thread(target=action, name="nearkin-blas")
    thread.start()
    thread.join()


def _forget_other_threads() -> None:
    _blas_users[:] = [user for user in _blas_users if user == threading.get_ident()]
    if not _blas_users:
        _restore_process()


hold_across_forks([_blas_lock])  # so that a child never inherits a limit that is not yet recorded
in_forked_child(_forget_other_threads)
