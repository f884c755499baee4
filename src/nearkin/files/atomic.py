"""Write a file so that a kill or a full disk leaves the old one whole."""

import os
import secrets
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO

_ACL = "system.posix_acl_access"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yield a new file, which takes the place of `path` once it is complete.

    It also takes the old file's owner, group and permissions, as far as this process may give
    them. At no moment is it open to anyone else whom the old file kept out.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
    existing = target.exists()
    if existing and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not an ordinary file.")
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    # Private from the start, since a later chmod would not shut out someone who had opened it.
    opener = partial(os.open, mode=0o600 if existing else 0o666)
    try:
        with open(draft, "x+b", opener=opener) as file:
            if existing:
                _copy_access(target, file.fileno())
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(target: Path, draft: int) -> None:
    """Give the open file `draft` the owner, group, access control list and mode of `target`."""
    if sys.platform == "win32":  # where a file takes its folder's permissions
        return
    old, acl = target.stat(), _acl_of(target)
    with suppress(OSError):  # allowed to the group's members
        os.fchown(draft, -1, old.st_gid)
    mode = stat.S_IMODE(old.st_mode)
    if os.fstat(draft).st_gid != old.st_gid:
        # Members of the old group now count as others, and some others as the group. So both get
        # only what both had: 0o640 becomes 0o600, and 0o664 becomes 0o644. A list may have kept
        # out anyone, so without it they get nothing.
        common = 0 if acl else mode & (mode >> 3) & 0o7
        mode, acl = (mode & 0o700) | (common << 3) | common, None
    if sys.platform == "linux":
        if acl:
            os.setxattr(draft, _ACL, acl)
        elif _acl_of(draft):  # inherited from the folder
            os.removexattr(draft, _ACL)
    os.fchmod(draft, mode)
    with suppress(OSError):  # allowed to root; last, since only its owner may change a file's mode
        os.fchown(draft, old.st_uid, -1)


def _acl_of(file: Path | int) -> bytes | None:
    """Return a file's POSIX access control list, if it has one."""
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(file, _ACL)
    return None
