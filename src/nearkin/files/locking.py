"""Let one process at a time read, change and replace a file, so that no update is lost."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_TRIES, _PAUSE = 20, 0.05


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Wait until nobody else holds the lock for `path`, and hold it until the block ends.

    Readers need no lock, since a file is replaced whole. The lock is the operating system's, so
    it ends with its process. It is held on an empty, hidden file beside the real one, which a
    kill leaves there until the next update. Blocks for the same file cannot be nested.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot update {path}: its folder does not exist.")
    lock = FileLock(target.with_name(f".{target.name[:100]}.lock"), mode=0o666)
    _acquire(lock, path)
    try:
        yield
    finally:
        # Removing it is safe only before the release: a waiter that then locks the removed file
        # sees that it has no name, and starts again. Windows refuses, and removes it on release.
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


def _acquire(lock: FileLock, path: str | os.PathLike[str]) -> None:
    """Retry a refusal: another user's new lock file is closed to us until they set its mode."""
    for _ in range(_TRIES):
        try:
            lock.acquire()
        except PermissionError:
            time.sleep(_PAUSE)
        else:
            return
    raise PermissionError(
        f"Cannot update {path}: no permission to use its lock file, {lock.lock_file}. Check that "
        "you may write in that folder. If the file is there and no update is running, delete it."
    )
