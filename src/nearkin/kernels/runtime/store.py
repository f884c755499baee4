"""Objects on disk: those installed with the package, and those in the user's cache.

Both folders have one layout, and a file is the SHA-256 of its key and code, and then the code::

    <fingerprint of the kernels' sources>/<target>/<kernel>-<hash of its signature>.bin

So a file that is damaged, or was made for anything else, fails its check and counts as missing.
"""

import contextlib
import hashlib
import os
import sys
from pathlib import Path
from typing import NamedTuple

from nearkin.files.atomic import replacing

SOURCES = Path(__file__).parents[1]
INSTALLED = SOURCES.with_name("objects")
BOUNDS_CHECKED = os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")

_DIGEST_BYTES = 32


def _hash_sources() -> str:
    """Hash the whole `kernels` package, since any file of it may hold a helper or a constant."""
    digest = hashlib.sha256(f"{sys.platform} {BOUNDS_CHECKED}".encode())
    for path in sorted(SOURCES.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


FINGERPRINT = _hash_sources()  # at import, so that it is of the sources that this process runs


def cache_folder() -> Path:
    """Return `NEARKIN_CACHE_DIR`, or the system's place for this user's caches."""
    if named := os.environ.get("NEARKIN_CACHE_DIR"):
        return Path(named)
    import platformdirs  # only a process that misses the installed objects pays for this

    try:
        return platformdirs.user_cache_path("nearkin", appauthor=False)
    except RuntimeError as error:  # as in a container that is run under an arbitrary user id
        raise OSError("This user has no home folder. Set NEARKIN_CACHE_DIR.") from error


def installed_targets() -> list[str]:
    """Name the targets for which the package has objects from its present sources."""
    return [path.name for path in (INSTALLED / FINGERPRINT).glob("*")]


class ObjectKey(NamedTuple):
    target: str
    kernel: str
    signature: str

    def read(self) -> bytes | None:
        """Return the code from the package, or else from the cache, if either has it whole."""
        with contextlib.suppress(OSError):
            return self._read_from(INSTALLED)
        with contextlib.suppress(OSError):
            return self._read_from(cache_folder())
        return None

    def write(self, code: bytes) -> None:
        """Cache the code in one step, so that other processes find all of it or none."""
        if _hash_sources() != FINGERPRINT:  # so the code may mix old modules with later imports
            return
        path = self._path(cache_folder())
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(self._checksum(code) + code)

    def _read_from(self, folder: Path) -> bytes:
        content = self._path(folder).read_bytes()
        checksum, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
        if checksum != self._checksum(code):
            raise OSError("The object is damaged.")
        return code

    def _path(self, folder: Path) -> Path:
        variant = hashlib.sha256(self.signature.encode()).hexdigest()[:16]
        return folder / FINGERPRINT / self.target / f"{self.kernel}-{variant}.bin"

    def _checksum(self, code: bytes) -> bytes:
        return hashlib.sha256(repr((FINGERPRINT, *self)).encode() + code).digest()
