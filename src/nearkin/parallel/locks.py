"""Locks that a forked child can use.

A child has only the thread that forked, so a lock that any other thread held would stay locked
for ever. There are two remedies. `ForkSafeLock` frees the lock in the child, which suits state
that is replaced in one step. `hold_across_forks` makes the fork wait for the lock, which suits
state that is unusable while it is being changed.
"""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any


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
