"""A user's own metric, called from the kernels through a C function pointer.

One compiled kernel therefore serves every such metric. The pointer leads to a loop over a group
of rows: compiled, if the user's function is, and otherwise a Python callback. The function gets
copies, so it cannot alter the index. If it fails, the rest of the job is skipped, and the error is
raised once the kernel has returned.
"""

import ctypes
import functools
import inspect
import math
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba.core.errors import NumbaError
from numba.extending import intrinsic, is_jitted

from nearkin.search.metrics.embeddings import Embedding, Floats
from nearkin.search.metrics.estimates import Exact
from nearkin.search.metrics.gauge import Gauge
from nearkin.search.metrics.groups import Panel
from nearkin.search.metrics.metric import Metric
from nearkin.search.runtime.lanes import Lanes
from nearkin.search.runtime.memory import load, read, write

Function = Callable[..., float]

_MOST_LANES = 32
_ERROR = 1e-6  # how far a ball tree lets the triangle inequality fail: float32 arithmetic might


@intrinsic
def _call(_typing: Any, address: Any, table: Any, count: Any, columns: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        data = context.make_array(table)(context, builder, values[1]).data
        signature = ir.FunctionType(ir.VoidType(), [data.type, values[2].type, values[3].type])
        builder.call(builder.inttoptr(values[0], signature.as_pointer()), [data, *values[2:]])

    return numba.void(numba.int64, table, numba.int64, numba.int64), emit


class Called(NamedTuple):
    """The formula. Its `table` is laid out as `_parts` reads it."""

    address: int
    table: Floats

    def measure(self, group: Panel, query: Floats) -> Lanes:
        columns = len(query)
        write(self.table, 1, group.zeros + np.inf)
        if not read(self.table, 0):
            for column in range(columns):
                write(self.table, _HEAD + column, read(query, column))
            for lane in range(group.real):
                start, line = group.start + lane, _HEAD + (lane + 1) * columns
                for column in range(columns):
                    value = read(group.values, start + column * group.column_step)
                    write(self.table, line + column, value)
            _call(self.address, self.table, group.real, columns)
        return load(self.table, 1, group.zeros)

    def span_of(self, distance: float) -> float:
        return max(distance, 0.0)


_HEAD = 1 + _MOST_LANES


def _parts(table: Floats, columns: int) -> tuple[Floats, Floats, Floats]:
    """Split a table into its failure mark (the lane, plus 1), the distances, and the rows.

    The first row is the query.
    """
    return table[:1], table[1:_HEAD], table[_HEAD:].reshape(-1, columns)


def _table_size(columns: int) -> int:
    return _HEAD + (_MOST_LANES + 1) * columns


@functools.lru_cache(maxsize=32)
def _compiled_loop(function: Any, pickled_arguments: bytes) -> Any:
    arguments = pickle.loads(pickled_arguments)  # made by our caller, as a key for the cache
    parts, table_size = numba.njit(_parts), numba.njit(_table_size)
    call = numba.njit(lambda query, row: function(query, row, *arguments))

    @numba.cfunc(numba.void(numba.types.CPointer(numba.float64), numba.int64, numba.int64))
    def loop(pointer: Any, count: int, columns: int) -> None:
        failure, distances, rows = parts(numba.carray(pointer, table_size(columns)), columns)
        for lane in range(count):
            try:
                distance = float(call(rows[0], rows[lane + 1]))
            except Exception:  # compiled code cannot tell which; `in_use` calls again to see
                distance = math.nan
            if math.isnan(distance):
                failure[0] = lane + 1
                return
            distances[lane] = distance

    return loop


@dataclass(frozen=True, kw_only=True)
class CallableMetric(Metric):
    function: Function
    columns: int
    compiled: Any

    @contextmanager
    def in_use(self) -> Iterator[Gauge]:
        table = np.zeros(_table_size(self.columns))
        failure, distances, rows = _parts(table, self.columns)
        errors: list[BaseException] = []

        @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        def python_loop(_table: int, count: int, _columns: int) -> None:
            try:
                query, *others = rows[: count + 1].copy()
                distances[:count] = [self._distance(query, row) for row in others]
            except BaseException as error:  # Ctrl-C too, which ctypes would swallow
                failure[0] = 1
                errors.append(error)

        pointer: Any = ctypes.cast(python_loop, ctypes.c_void_p).value
        address = self.compiled.address if self.compiled else pointer
        formula = Called(address, table)
        yield self.gauge._replace(formula=formula, estimator=Exact(formula, _ERROR))
        if errors:
            raise errors[0]
        if failure[0]:
            self._distance(rows[0], rows[int(failure[0])])
            raise ValueError("The metric failed on a pair of rows, but not when called again.")

    def __reduce__(self) -> tuple[Any, ...]:
        return callable_metric, (self.function, self.params, self.columns)

    def _distance(self, query: Floats, row: Floats) -> float:
        distance = float(self.function(query, row, **self.params))
        if math.isnan(distance):
            raise ValueError(f"The metric returned NaN for the rows {query} and {row}.")
        return distance


def callable_metric(function: Function, params: Mapping[str, Any], columns: int) -> Metric:
    """Wrap `function(query, row, **params)`. Only a ball tree assumes anything of it."""
    compiled = None
    if is_jitted(function):
        bound = inspect.signature(function).bind(None, None, **params)
        bound.apply_defaults()
        try:
            compiled = _compiled_loop(function, pickle.dumps(bound.args[2:]))
        except NumbaError as error:
            raise ValueError(
                "The compiled metric must take two 1-D float64 arrays and return a number."
            ) from error
    unbound = Called(0, np.empty(0))
    return CallableMetric(
        Gauge(unbound, Exact(unbound, _ERROR), 1 + 4 * _ERROR, 1.0),
        Embedding(np.dtype(np.float64)),
        dict(params),
        trees=("ball_tree",),
        holds_the_lock=compiled is None,
        function=function,
        columns=columns,
        compiled=compiled,
    )
