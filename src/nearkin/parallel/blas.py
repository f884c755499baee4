"""Limit BLAS to one thread, from any number of threads at once.

A `threadpool_limits` block restores the limit that it found. Where the limit belongs to the whole
process, the later of two overlapping blocks finds 1, and so may leave 1 behind. Here the first
user sets the process's limit, and the last restores it.

The process's limit is changed from a short-lived thread, for two reasons. threadpoolctl ignores
changes to OpenBLAS while another thread that has limited it is alive. And some libraries, such as
MKL, have a limit for each thread, which no user should inherit from another. A user limits for
itself any library that the short-lived thread's change missed.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

from nearkin.parallel.locks import ForkSafeLock, hold_across_forks, in_forked_child

_lock = ForkSafeLock()
_users: list[int] = []  # the thread of each open block
_limiters: dict[str, Any] = {}  # by library file; each remembers the original limit


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run the block with BLAS on one thread. Blocks may nest, and overlap between threads."""
    user, own_limit = threading.get_ident(), contextlib.ExitStack()
    with _lock:
        _users.append(user)
    try:
        with _lock:
            libraries = ThreadpoolController().select(user_api="blas")
            _on_new_thread(lambda: _limit_process(libraries))
            missed = [each["filepath"] for each in libraries.info() if each["num_threads"] != 1]
            own_limit.enter_context(libraries.select(filepath=missed).limit(limits=1))
        yield
    finally:
        with _lock:
            own_limit.close()
            _users.remove(user)
            if not _users:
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
    _users[:] = [user for user in _users if user == threading.get_ident()]
    if not _users:
        _restore_process()


hold_across_forks([_lock])  # so that a child never inherits a limit that is not yet recorded
in_forked_child(_forget_other_threads)
