"""Compile a loop around a user's `numba.njit` metric, as a C function that kernels can call."""

import functools
import inspect
import math
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numba
from numba.core.errors import NumbaError
from numba.extending import is_jitted

from nearkin.kernels.user_distance import buffer_size, split_buffer


def compile_user_metric(function: Callable[..., float], params: Mapping[str, Any]) -> Any:
    """Return an object with the loop's `address`, or None for a plain Python function."""
    if not is_jitted(function):
        return None
    arguments = inspect.signature(function).bind(None, None, **params)
    arguments.apply_defaults()
    _query, _row, *others = arguments.args
    try:
        return _compile_loop(function, pickle.dumps(tuple(others)))
    except NumbaError as error:
        raise ValueError(
            "The compiled metric must take two 1-D float64 arrays and return a number."
        ) from error


@functools.lru_cache(maxsize=32)
def _compile_loop(function: Any, pickled_arguments: bytes) -> Any:
    arguments = pickle.loads(pickled_arguments)  # made by our caller, as a key for the cache
    split, size = numba.njit(split_buffer), numba.njit(buffer_size)
    call = numba.njit(lambda query, row: function(query, row, *arguments))

    @numba.cfunc(numba.void(numba.types.CPointer(numba.float64), numba.int64, numba.int64))
    def loop(pointer: Any, count: int, columns: int) -> None:
        failure, distances, rows = split(numba.carray(pointer, size(columns)), columns)
        for lane in range(count):
            try:
                distance = float(call(rows[0], rows[lane + 1]))
            except Exception:  # compiled code cannot tell which; Python calls again to see
                distance = math.nan
            if math.isnan(distance):
                failure[0] = lane + 1
                return
            distances[lane] = distance

    return loop
