"""How many threads a job may use: `n_jobs`, within the limits that others have set.

`import nearkin` loads this, so that threadpoolctl knows of nearkin before its first search. It
therefore imports neither NumPy nor joblib, which takes longer to import than most searches take.
"""

import contextlib
import functools
import math
import os
import sys
import threading
from numbers import Integral
from typing import Any

import threadpoolctl

_VARIABLES = "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"  # joblib's loky sets both in its workers
_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")  # cgroup v2, v1
_CGROUP = "/sys/fs/cgroup"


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
    allowed = _allowed()
    if (parallel := sys.modules.get("joblib.parallel")) and hasattr(parallel, "Parallel"):
        backend, configured = parallel.get_active_backend()
        if _shares_cores_blindly(backend):
            return 1
        n_jobs = n_jobs or configured  # as in scikit-learn, None follows `parallel_config`
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), allowed)
    return max(1, allowed + 1 + int(n_jobs or -1))


def _shares_cores_blindly(backend: Any) -> bool:
    """Tell whether this is one of joblib's workers, and has not been told its share of the cores.

    Only loky tells them. `backend` is the one that nested work would get.
    """
    if type(backend).__name__ == "DaskDistributedBackend":
        try:
            sys.modules["distributed"].get_worker()
        except ValueError:
            return False
        return True
    if backend.nesting_level == 1:
        return not sys.modules["multiprocessing"].current_process().name.startswith("LokyProcess")
    return bool(backend.nesting_level)


def _allowed() -> int:
    limit = getattr(_ThreadpoolLimit.own, "limit", _ThreadpoolLimit.shared)
    return min(_allowed_by_environment(), limit)


def _allowed_by_environment() -> int:
    allowed = _cores()
    for name in _VARIABLES:
        limit = os.environ.get(name, "").partition(",")[0].strip()
        if limit.isdecimal() and int(limit) > 0:
            allowed = min(allowed, int(limit))
    return allowed


@functools.cache
def _cores() -> int:
    """Count the cores that the affinity mask and a container's quota allow, as joblib does."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # no such files, or a quota of "max"
            quota, period = map(int, " ".join(map(_read_cgroup, names)).split())
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    cap = os.environ.get("LOKY_MAX_CPU_COUNT", "")
    return max(1, min(cores, int(cap))) if cap.isdecimal() else cores


def _read_cgroup(name: str) -> str:
    with open(f"{_CGROUP}/{name}") as file:
        return file.read()


class _ThreadpoolLimit(threadpoolctl.LibController):
    """nearkin's threads, as threadpoolctl sees them.

    They count as OpenMP's, so that whatever limits scikit-learn's searches limits these too. The
    main thread's limit holds for every thread that has not set its own.
    """

    user_api = "openmp"
    internal_api = "nearkin"
    filename_prefixes = ("_multiarray_umath",)  # it must name a loaded library; this is NumPy's

    shared = sys.maxsize
    own = threading.local()

    def get_num_threads(self) -> int:
        return _allowed()

    def set_num_threads(self, num_threads: int) -> None:
        limit = max(1, num_threads) if num_threads < _allowed_by_environment() else sys.maxsize
        if threading.current_thread() is threading.main_thread():
            _ThreadpoolLimit.shared = limit
        elif limit == self.shared:  # as it is again when a block ends
            vars(self.own).pop("limit", None)
        else:
            self.own.limit = limit

    def get_version(self) -> None:
        return None


threadpoolctl.register(_ThreadpoolLimit)
