"""Refuse a request that cannot fit in memory, before any of it is done.

The system would grant the address space, and then kill the process, or another, as it was filled.
"""

import contextlib
import sys
from pathlib import Path

_ALWAYS_TRIED = 1 << 27  # bytes; asking the system takes longer than a small search
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def available_bytes() -> int:
    """Return what is free now, in memory and in swap, within any container's limit."""
    import psutil

    system = psutil.virtual_memory()
    if sys.platform == "darwin":  # which compresses memory, and makes swap as it is needed
        return int(system.total)
    available, own = system.available + psutil.swap_memory().free, psutil.Process().memory_info()
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no such file, or a limit of "max"
            limit = int(Path(path).read_text())
            available = min(available, max(limit - (own.rss - own.shared), 0))
    return int(available)


def check_fits(size: float, what: str, advice: str) -> None:
    """Raise `MemoryError` unless `size` more bytes can be had."""
    if size > _ALWAYS_TRIED and size > (available := available_bytes()):
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB of memory is "
            f"available. {advice}"
        )
