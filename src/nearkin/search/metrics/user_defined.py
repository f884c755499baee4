"""A user's own metric: a Python function, or one made with `numba.njit`.

Kernels call it as `kernels/user_distance.py` describes. If it fails, the error is raised once
the kernel has returned.
"""

import ctypes
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.arrays import Floats
from nearkin.kernels.error_bounds import ErrorBounds
from nearkin.kernels.reduced_distances import ExactDistance
from nearkin.kernels.registry import load_compiler
from nearkin.kernels.user_distance import UserDistance, buffer_size, split_buffer
from nearkin.search.metrics.metric import Metric, MetricSpec
from nearkin.search.metrics.transforms import Transform

_ERROR = 1e-6  # how far a ball tree lets the triangle inequality fail: float32 arithmetic might


def _bounds(formula: UserDistance) -> ErrorBounds:
    return ErrorBounds(ExactDistance(formula), 1 + 4 * _ERROR, _ERROR)


@dataclass(frozen=True, eq=False, kw_only=True)
class UserMetric(Metric):
    function: Callable[..., float]
    columns: int
    compiled_loop: Any  # None for a Python function

    @contextmanager
    def in_use(self) -> Iterator[Metric]:
        buffer = np.zeros(buffer_size(self.columns))
        failure, distances, rows = split_buffer(buffer, self.columns)
        errors: list[BaseException] = []

        @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        def python_loop(_buffer: int, count: int, _columns: int) -> None:
            try:
                query, *others = rows[: count + 1].copy()
                distances[:count] = [self._distance(query, row) for row in others]
            except BaseException as error:  # Ctrl-C too, which ctypes would swallow
                failure[0] = 1
                errors.append(error)

        pointer: Any = ctypes.cast(python_loop, ctypes.c_void_p).value
        address = self.compiled_loop.address if self.compiled_loop else pointer
        formula = UserDistance(address, buffer)
        yield replace(self, formula=formula, bounds=_bounds(formula))
        if errors:
            raise errors[0]
        if failure[0]:
            self._distance(rows[0], rows[int(failure[0])])
            raise ValueError("The metric failed on a pair of rows, but not when called again.")

    def __reduce__(self) -> tuple[Any, ...]:
        return user_metric, (self.spec, self.function, self.params, self.columns)

    def _distance(self, query: Floats, row: Floats) -> float:
        distance = float(self.function(query, row, **self.params))
        if math.isnan(distance):
            raise ValueError(f"The metric returned NaN for the rows {query} and {row}.")
        return distance


def user_metric(
    spec: MetricSpec, function: Callable[..., float], params: Mapping[str, Any], columns: int
) -> Metric:
    """Wrap `function(query, row, **params)`. Only a ball tree assumes anything of it."""
    compiled_loop = None
    if sys.modules.get("numba"):  # or the function cannot be one of Numba's
        compiled_loop = load_compiler().user_metric.compile_user_metric(function, params)
    unbound = UserDistance(0, np.empty(0))
    return UserMetric(
        spec,
        unbound,
        _bounds(unbound),
        Transform(np.dtype(np.float64)),
        dict(params),
        holds_gil=compiled_loop is None,
        function=function,
        columns=columns,
        compiled_loop=compiled_loop,
    )
