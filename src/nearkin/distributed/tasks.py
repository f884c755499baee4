"""The few ways in which this package talks to Dask."""

import uuid
import warnings
from collections.abc import Callable
from typing import Any

import dask
from dask.base import get_scheduler
from dask.system import CPU_COUNT

Lazy = Any  # a `dask.delayed` value


def task(function: Callable[..., Any], *arguments: Any) -> Lazy:
    """Call `function` later.

    Pass lazy values one by one. Given a list of them, Dask copies all the tasks behind it, and
    lets go of the results that are being kept for them.
    """
    return dask.delayed(function, pure=False)(*arguments)


def constant(value: Any) -> Lazy:
    """Put a value in the graph once. Unlike a scattered one, it outlives every worker."""
    return dask.delayed(value, name=f"{type(value).__name__}-{uuid.uuid4().hex}", traverse=False)


def keep(values: list[Lazy]) -> list[Lazy]:
    """Start computing values, and hold them on the workers."""
    return _submit(dask.persist, values)


def fetch(values: list[Lazy]) -> list[Any]:
    """Compute values, and bring them to the client."""
    return _submit(dask.compute, values)


def _submit(submit: Callable[..., Any], values: list[Lazy]) -> list[Any]:
    with warnings.catch_warnings():  # its advice is to scatter: see `constant`
        warnings.filterwarnings("ignore", "Sending large graph")
        return list(submit(*values, optimize_graph=False))


def thread_total() -> int:
    """Return how many tasks can run at once."""
    client: Any = getattr(get_scheduler(), "__self__", None)
    return max(sum(client.nthreads().values()), 1) if hasattr(client, "nthreads") else CPU_COUNT


def chunk_bytes() -> int:
    """Return the size that the user's Dask settings ask arrays to be cut to."""
    return int(dask.utils.parse_bytes(dask.config.get("array.chunk-size")))
