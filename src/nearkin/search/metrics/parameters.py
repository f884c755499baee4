"""Checks on the parameters of metrics. Each returns a copy that the metric can own."""

import math
from numbers import Real
from typing import Any

import numpy as np

from nearkin.arrays import Floats, on_host
from nearkin.search.validation import LARGEST_VALUE


def check_power(p: Any, columns: int) -> float:
    """Check the exponent of a Minkowski distance."""
    if not isinstance(p, Real) or not float(p) > 0:
        raise ValueError(f"p must be a number above 0, or infinity; got {p!r}.")
    least = math.log(max(columns, 2)) / math.log(LARGEST_VALUE)
    if float(p) < least:
        raise ValueError(
            f"With p={p!r}, distances over {columns} columns overflow. Use p above {least:.3g}."
        )
    return float(p)


def check_per_column(given: Any, columns: int, name: str) -> Floats:
    """Check one non-negative number for each column."""
    values = _numbers(given, (columns,), name)
    _check_range(values, values, name)
    return values


def check_weights(given: Any, columns: int, p: float) -> Floats:
    """Check column weights, whose `p`-th roots scale the columns."""
    name = "w (the column weights)"
    values = check_per_column(given, columns, name)
    with np.errstate(over="ignore", under="ignore"):
        _check_range(values, values ** (1 / p), name)
    return values


def check_square_matrix(given: Any, columns: int, name: str) -> Floats:
    """Check a matrix with a row and a column for each column of the data."""
    if columns == 1 and np.ndim(given) == 0:  # what numpy.cov returns for one column
        given = [[given]]
    return _numbers(given, (columns, columns), name)


def _numbers(given: Any, shape: tuple[int, ...], name: str) -> Floats:
    try:
        values = np.array(on_host(given), np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match X, but has {values.shape}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} holds NaN or infinity.")
    return values


def _check_range(values: Floats, effects: Floats, name: str) -> None:
    usable = (values > 0) & (effects >= 1 / LARGEST_VALUE) & (effects <= LARGEST_VALUE)
    for column in np.flatnonzero(~usable & (values != 0)):
        problem = "negative" if values[column] < 0 else "too extreme for float64 distances"
        raise ValueError(f"{name} is {values[column]:g} for column {column}, which is {problem}.")
